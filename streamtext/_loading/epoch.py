"""One epoch on one rank: its lanes' batches, prepared on a thread and kept in step with others."""

import copy
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from itertools import count
from time import perf_counter

from .._errors import DataWarning, StageError
from .._stages.batches import Batch, Item
from .._stages.step import Context, Counts, new_counts
from .._util.threads import Background
from .board import Board, Ranks
from .chunks import SECONDS
from .delivery import Courier, uses_accelerator
from .feed import Feed, open_feeds
from .gathering import gather
from .ledger import Entry, Ledger
from .plan import Plan
from .position import LanePosition, Position
from .schedule import Seat
from .windows import Window
from .workers import Workers

# Enough batches wait to cover a change of window: up to this many, or this many cells.
_BATCHES_AHEAD, _CELLS_AHEAD = 256, 1 << 22
_ON_DEVICE_AHEAD = 2


class Epoch:
    def __init__(
        self, plan: Plan, start: Position, ranks: Ranks, board: Board | None, counts: Counts
    ) -> None:
        self._plan, self._start, self._world = plan, start, ranks.world
        self._board, self._counts = board, counts
        self._seat = Seat.of(ranks.rank, ranks.world, plan.lanes, start.dealt)
        self._ledger = Ledger(start.lanes, board)
        self._known = 0  # batches that this rank's lanes are known to have left at the start
        self._stored = 0  # listed bytes behind those
        self._spare: Item | None = None  # what fillers repeat
        self.steps = 0  # handed over

    def position(self) -> Position:
        start = self._start
        lanes = self._ledger.positions(self.steps, self._world)
        dealt = start.dealt + self.steps * self._world
        return start._replace(step=start.step + self.steps, dealt=dealt, lanes=lanes)

    def bytes_done(self) -> float:
        """Roughly how much of the whole input lies behind the steps taken."""
        return self.steps * self._world * self._stored / max(self._known, 1)

    def run(self, workers: Workers, uneven: str) -> Generator[tuple[Item, bool], None, None]:
        """Each step's item, and whether it is a filler."""
        board, recipe = self._board, self._plan.recipe
        courier = Courier(recipe) if uses_accelerator(recipe) else None
        with ExitStack() as stack:
            items = self._start_threads(stack, workers, courier)
            for item in items:
                if board and uneven == "drop" and not board.every_rank_has(self.steps):
                    self._drop([item.rows, *(rest.rows for rest in items)])
                    break
                self.steps += 1
                yield item, False
        while board and uneven == "fill" and board.any_rank_has(self.steps):
            item = self._filler(workers, courier)
            self.steps += 1
            yield item, True
        if board and uneven != "allow":
            board.leave()

    def _start_threads(
        self, stack: ExitStack, workers: Workers, courier: Courier | None
    ) -> Iterator[Item]:
        # The feeds must stop first, as the other threads may be waiting for them.
        threads = stack.enter_context(ExitStack())
        cursors = {lane: self._start.lanes[lane].cursors for lane in self._seat.lanes}
        feeds = stack.enter_context(open_feeds(self._plan, cursors, workers, self._counts))
        least = _CELLS_AHEAD // _BATCHES_AHEAD
        items = Background(self._produce(feeds), _CELLS_AHEAD, lambda item: max(item.cells, least))
        threads.callback(items.close)
        if courier is None:
            return items
        sent = Background(((item, courier.send(item.value)) for item in items), _ON_DEVICE_AHEAD)
        threads.callback(sent.close)
        threads.callback(items.cancel)
        return (item._replace(value=courier.receive(*parcel)) for item, parcel in sent)

    def _produce(self, feeds: dict[int, list[Feed]]) -> Generator[Item, None, None]:
        lanes = {lane: self._lane_items(lane, own) for lane, own in feeds.items()}
        given = [lane.given for lane in self._start.lanes]
        for lane, number, item in self._seat.draw(lanes, given):
            item = self._finished(item, lane, number)
            if self._board and self._spare is None:
                self._spare = copy.deepcopy(item)  # the training loop may change what it is given
            yield item
        if self._board:
            self._board.report(self._seat.steps(self._known), final=True)

    def _lane_items(self, lane: int, feeds: Sequence[Feed]) -> Iterator[Item]:
        start = self._start.lanes[lane]
        given, first = start.given - start.offset, start.offset
        for number in count(start.window):
            cursors = tuple(feed.cursor for feed in feeds)
            window = self._window(lane, number, feeds, self._counts)
            if first and (window is None or window.digest != start.digest or window.size < first):
                raise StageError(
                    "the window being resumed holds other rows than when the state was saved. The"
                    " files' contents have changed, or an iterable or a function in the pipe is not"
                    " deterministic; for randomness, pass random=True to map or filter."
                )
            if window is None:
                self._ledger.record(lane, Entry(LanePosition(given, number, 0, 0, cursors), None))
                return
            entry = Entry(LanePosition(given, number, 0, window.digest, cursors), window.size)
            self._ledger.record(lane, entry)
            self._known += window.size - first
            self._stored += window.stored
            if self._board:
                self._board.report(self._seat.steps(self._known), final=False)
            yield from window.items(first)
            given, first = given + window.size, 0
            del window  # before the next one is gathered

    def _window(
        self, lane: int, number: int, feeds: Sequence[Feed], counts: Counts
    ) -> Window | None:
        pieces = gather(self._plan.recipe, feeds)
        return None if pieces is None else Window(self._plan, lane, number, pieces, counts)

    def _finished(self, item: Item, lane: int, number: int) -> Item:
        """Run the batch stages."""
        plan, value = self._plan, item.value
        if not plan.recipe.batch_steps:
            return item
        for index, step in enumerate(plan.recipe.batch_steps):
            began = perf_counter()
            place = (plan.recipe.seed, plan.epoch, "batch", plan.global_lane(lane), number, index)
            try:
                value = step.run(value, Context(self._counts, place))
            except Exception as error:
                raise step.failure(error, "a batch") from error
            self._counts[SECONDS + step.label] += perf_counter() - began
        return Item(value, *item[1:])

    def _filler(self, workers: Workers, courier: Courier | None) -> Item:
        self._spare = self._spare or self._borrow(workers)
        value = copy.deepcopy(self._spare.value)
        if isinstance(value, Batch):
            value.is_filler = True
        return Item(courier.receive(*courier.send(value)) if courier else value, 0, 0, 0)

    def _borrow(self, workers: Workers) -> Item:
        """For a rank that never had a batch: the first batch of any lane."""
        for lane in range(self._plan.lanes):
            with open_feeds(self._plan, {lane: ()}, workers, new_counts()) as feeds:
                for number in count():
                    window = self._window(lane, number, feeds[lane], new_counts())
                    if window is None:
                        break
                    for item in window.items(0):
                        return self._finished(item, lane, 0)
        raise RuntimeError(
            "this rank's shard of the iterable is empty, so it has no batch to repeat while the"
            ' other ranks finish. Give every rank some rows, or pass uneven="allow" and use Join.'
        )

    def _drop(self, sizes: Sequence[int]) -> None:
        self._counts["rows_dropped"] += sum(sizes)
        warnings.warn(
            f'uneven="drop" ended epoch {self._plan.epoch} with {sum(sizes):,} rows in'
            f' {len(sizes):,} batches left on this rank. The default, "fill", drops nothing.',
            DataWarning,
            stacklevel=1,
        )
