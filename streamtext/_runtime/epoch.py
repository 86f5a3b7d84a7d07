"""One epoch on one rank: its lanes' batches, prepared on a thread and kept in step with others."""

import copy
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, count
from typing import Any, NamedTuple

from .._base.errors import DataWarning, StageError
from .._base.threads import Background, Cleanup, trimmed_afterwards
from .._stages.batches.batch import Batch
from .._stages.batches.collate import Item, one_by_one
from .._stages.step import Context, Counts, new_counts
from .deliver import Transfer, transfer_for, uses_accelerator
from .gather import gather
from .lane import LaneReader, open_lanes
from .plan import Plan
from .ranks.exchange import Exchange, Ranks
from .ranks.schedule import Entry, Schedule, WindowLog
from .reporting import tracing
from .state import Extent, LanePosition, Position
from .window import WindowBatches
from .work import Workers

# Enough batches wait to cover a change of window: up to this many, or this many cells.
_BATCHES_AHEAD, _CELLS_AHEAD = 256, 1 << 22
_FORGET_EVERY = 4096  # steps
_MOST_DROPPED = 0.05  # by drop_last without a warning, for each row kept


class _Unfinished(NamedTuple):
    """A batch whose last stages are left to the training thread."""

    value: Any
    lane: int
    number: int


class Epoch:
    """The training thread iterates it. It owns the lanes' readers, and the batching thread."""

    def __init__(
        self,
        plan: Plan,
        start: Position,
        ranks: Ranks,
        exchange: Exchange | None,
        uneven: str,
        counts: Counts,
        timeout: float | None = None,
    ) -> None:
        self._plan, self._start, self._ranks = plan, start, ranks
        self._exchange, self._counts, self._timeout = exchange, counts, timeout
        self._uneven = uneven if exchange else "allow"
        self._schedule = Schedule.of(ranks.rank, ranks.world, plan.lanes, start.dealt)
        self._log = WindowLog(start.lanes, exchange)
        self._known = 0  # batches that this rank's lanes are known to have left at the start
        self._batches = self._stored = 0  # in the windows read so far, and their listed bytes
        # Fillers repeat this rank's first batch of the epoch. A resumed epoch has to read that
        # again, so it settles for the first that it sees if the source may not allow a second pass.
        sources = [branch.source for branch in plan.recipe.branches]
        self._keeps_first = start.step == 0 or not all(source.sized for source in sources)
        self._spare: Item | None = None
        # Rows that go straight from one lane to the loop cross between threads many at a time.
        recipe, (lanes, peers, _) = plan.recipe, self._schedule
        staged = recipe.batching or recipe.batch_steps or recipe.traced or uses_accelerator(recipe)
        self._grouped = len(lanes) == peers == 1 and not staged and self._uneven != "fill"
        # The batch stages from this one on run on the training thread.
        late = (n for n, step in enumerate(recipe.batch_steps) if step.global_generators)
        self._first_late = next(late, None)
        self.steps = 0  # handed over

    def position(self, steps: int) -> Position:
        """Where all ranks stand after the latest step, or after the one before it."""
        start, world = self._start, self._ranks.world
        return start._replace(
            step=start.step + steps,
            dealt=start.dealt + steps * world,
            lanes=self._log.positions(steps, world),
        )

    def bytes_done(self) -> float:
        """Roughly how much of the whole input lies behind the steps taken."""
        dealt = self._start.dealt + self.steps * self._ranks.world
        return dealt * self._stored / max(self._batches, 1)

    def run(self, workers: Workers) -> Generator[tuple[Item, bool], None, None]:
        """Each step's item, and whether it is a filler."""
        exchange = None if self._uneven == "allow" else self._exchange
        try:
            with closing(self._steps(workers, exchange)) as steps:
                for step in steps:
                    self.steps += 1
                    yield step
                    if self.steps % _FORGET_EVERY == 0:
                        self._log.forget(self.steps)
        except GeneratorExit:
            if exchange:
                exchange.quit(self.steps)
            raise
        if exchange:
            exchange.check(self.steps)
            exchange.leave()

    def _steps(
        self, workers: Workers, exchange: Exchange | None
    ) -> Generator[tuple[Item, bool], None, None]:
        transfer = transfer_for(self._plan.recipe)
        with trimmed_afterwards(), Cleanup() as stack:
            items = self._start_threads(stack, workers, transfer)
            for item in items:
                if exchange and self._uneven == "drop" and not exchange.every_rank_has(self.steps):
                    self._drop([item.rows, *(rest.rows for rest in items)])
                    return
                yield item, False
        while exchange and self._uneven == "fill" and exchange.any_rank_has(self.steps):
            yield self._filler(workers, transfer), True

    def _start_threads(
        self, stack: ExitStack, workers: Workers, transfer: Transfer
    ) -> Iterator[Item]:
        # The readers must stop first, as the other threads may be waiting for them.
        threads = stack.enter_context(ExitStack())
        cursors = {lane: self._start.lanes[lane].cursors for lane in self._schedule.lanes}
        readers = open_lanes(stack, self._plan, cursors, workers, self._counts)
        least = _CELLS_AHEAD // _BATCHES_AHEAD

        def weight(item: Item) -> int:
            return item.rows * least if self._grouped else max(item.cells, least)

        items = Background(self._produce(readers), _CELLS_AHEAD, weight, self._timeout)
        threads.callback(items.close)
        if self._grouped:
            return chain.from_iterable(map(one_by_one, items))
        if self._first_late is not None:
            return (self._delivered(item, transfer) for item in items)
        return transfer.all(items, threads)

    def _produce(self, readers: dict[int, list[LaneReader]]) -> Generator[Item, None, None]:
        lanes = {lane: self._lane_items(lane, own) for lane, own in readers.items()}
        given = [lane.given for lane in self._start.lanes]
        dropped = self._counts["rows_unbatched"]
        for lane, number, item in self._schedule.draw(lanes, given):
            item = self._finished(item, lane, number)
            if self._spare is None and self._uneven == "fill" and self._keeps_first:
                self._spare = copy.deepcopy(item)  # the training loop may change what it is given
            yield item
        if self._exchange:
            self._exchange.report(self._schedule.steps(self._known), final=True)
        self._check_drop_last(int(self._counts["rows_unbatched"] - dropped))

    def _check_drop_last(self, dropped: int) -> None:
        """A user expects to lose one short batch, but each window has its own."""
        size, drop_last = self._plan.recipe.batch_size or (0, False)
        if drop_last and dropped > size * max(
            len(self._schedule.lanes), self._batches * _MOST_DROPPED
        ):
            warnings.warn(
                f"drop_last dropped {dropped:,} rows and kept {self._batches * size:,}, as each"
                " window ends with a short batch. Raise the reader's window_size or use fill=True.",
                DataWarning,
                stacklevel=1,
            )

    def _lane_items(self, lane: int, readers: Sequence[LaneReader]) -> Iterator[Item]:
        start = self._start.lanes[lane]
        given, first = start.given - start.offset, start.offset
        for number in count(start.window):
            cursors = tuple(reader.cursor for reader in readers)
            digest = start.digest if first else 0
            window = self._window(lane, number, given, readers, self._counts, digest)
            if first and not (window and window.matches(start.digest) and window.size >= first):
                raise StageError(
                    "the window being resumed holds other rows than when the state was saved. The"
                    " files' contents have changed, or an iterable or a function in the pipe is not"
                    " deterministic; for randomness, pass random=True to the stage."
                )
            if window is None:
                self._log.record(lane, Entry(LanePosition(given, number, 0, 0, cursors), None))
                return
            extent = Extent(window.size, window.rows, tuple(reader.cursor for reader in readers))
            position = LanePosition(given, number, 0, window.digest, cursors, extent)
            self._log.record(lane, Entry(position, window.size))
            self._known += window.size - first
            self._batches += window.size
            self._stored += window.stored
            if self._exchange:
                self._exchange.check(self.steps)
                self._exchange.report(self._schedule.steps(self._known), final=False)
            yield from window.row_groups(first) if self._grouped else window.items(first)
            given, first = given + window.size, 0
            del window  # before the next one is gathered

    def _window(
        self,
        lane: int,
        number: int,
        given: int,
        readers: Sequence[LaneReader],
        counts: Counts,
        digest: int = 0,
    ) -> WindowBatches | None:
        pieces = gather(self._plan.recipe, readers, digest)
        if pieces is None:
            return None
        return WindowBatches(self._plan, lane, number, pieces, counts, given)

    def _finished(self, item: Item, lane: int, number: int) -> Item:
        """Run the batch stages, but for any that are left to the training thread."""
        if not self._plan.recipe.batch_steps:
            return item
        value = self._staged(item.value, lane, number, slice(self._first_late))
        value = value if self._first_late is None else _Unfinished(value, lane, number)
        return Item(value, *item[1:])

    def _staged(self, value: Any, lane: int, number: int, stages: slice) -> Any:
        plan, traced = self._plan, self._plan.recipe.traced
        for index, step in list(enumerate(plan.recipe.batch_steps))[stages]:
            place = (plan.recipe.seed, plan.epoch, "batch", plan.global_lane(lane), number, index)
            context = Context(self._counts, place, step.label)
            with context.timing():
                try:
                    value = (
                        tracing.run(step, value, context) if traced else step.run(value, context)
                    )
                except Exception as error:
                    raise step.failure(error, "a batch") from error
        return value

    def _delivered(self, item: Item, transfer: Transfer) -> Item:
        """Do what remains for a batch, all on the training thread."""
        if isinstance(item.value, _Unfinished):
            item = item._replace(value=self._staged(*item.value, slice(self._first_late, None)))
        return transfer.one(item)

    def _filler(self, workers: Workers, transfer: Transfer) -> Item:
        self._spare = self._spare or self._first_item(workers)
        repeat = self._spare._replace(value=copy.deepcopy(self._spare.value))
        value = self._delivered(repeat, transfer).value
        if isinstance(value, Batch):
            value.is_filler = True
        return Item(value, 0, 0, 0, origins=self._spare.origins)

    def _first_item(self, workers: Workers) -> Item:
        """The batch that starts the epoch on this rank, or if it has none, on any lane."""

        def items(lane: int, readers: Sequence[LaneReader]) -> Iterator[Item]:
            given = 0
            for number in count():
                if not (window := self._window(lane, number, given, readers, new_counts())):
                    return
                yield from window.items(0)
                given += window.size

        ranks, lanes = self._ranks, self._plan.lanes
        own = [Schedule.of(ranks.rank, ranks.world, lanes, 0)] if self._start.step else []
        for schedule in own + [Schedule(range(lane, lane + 1), 1, 0) for lane in range(lanes)]:
            cursors = dict.fromkeys(schedule.lanes, ())
            with Cleanup() as stack:
                readers = open_lanes(stack, self._plan, cursors, workers, new_counts())
                drawn = schedule.draw(
                    {lane: items(lane, readers[lane]) for lane in readers}, [0] * lanes
                )
                for lane, number, item in drawn:
                    return self._finished(item, lane, number)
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
