"""One epoch on one rank: its lanes' batches, prepared on a thread and kept in step with others."""

import copy
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, count
from typing import TypeVar

from .._base.errors import DataWarning, StageError
from .._base.threads import Background, Cleanup, trimmed_afterwards
from .._stages.batches.batch import Batch
from .._stages.batches.collate import Item, as_one, items_in
from .._stages.step import Counts, new_counts
from .batch_stages import BatchStages
from .collators import Collators, may_collate_ahead
from .deliver import CELLS_AHEAD, Delivery, delivery_for
from .plan import Plan
from .ranks.exchange import Exchange, Ranks
from .ranks.schedule import LoggedWindow, Schedule, WindowLog
from .state import Extent, LanePosition, Position
from .window import Lane, WindowBatches, open_lanes
from .work import Workers

T = TypeVar("T")

_FORGET_EVERY = 4096  # steps
_MOST_DROPPED = 0.05  # by drop_last without a warning, for each row kept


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
        self._plan = plan
        self._start = start
        self._ranks = ranks
        self._exchange = exchange
        self._counts = counts
        self._timeout = timeout
        self._uneven = uneven if exchange else "allow"
        self._schedule = Schedule.of(ranks.rank, ranks.world, plan.lanes, start.dealt)
        self._log = WindowLog(start.lanes, exchange, self._schedule.lanes)
        self._known = 0  # batches that this rank's lanes are known to have left at the start
        self._batches = self._stored = 0  # in the windows read so far, and their listed bytes
        # Fillers repeat this rank's first batch of the epoch. A resumed epoch has to read that
        # again, so it settles for the first that it sees if the source may not allow a second pass.
        sources = [branch.source for branch in plan.recipe.branches]
        self._keeps_first = start.step == 0 or not all(source.sized for source in sources)
        self._spare: Item | None = None
        self._stages = BatchStages(plan, counts)
        self.steps = 0  # handed over
        self.end: Position | None = None  # for a schedule, once it has run out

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
                        self._log.forget(self.steps, self._ranks.world)
        except GeneratorExit:
            if exchange:
                exchange.quit(self.steps)
            raise
        if self._plan.recipe.scheduled:
            # While the store is there. Of ranks that do not talk, another may have had a step more.
            self.end = self.position(self.steps + (exchange is None))
        if exchange:
            exchange.check(self.steps)
            exchange.leave()

    def _steps(
        self, workers: Workers, exchange: Exchange | None
    ) -> Generator[tuple[Item, bool], None, None]:
        alone = len(self._schedule.lanes) == self._schedule.peers == 1
        may_group = alone and self._uneven != "fill"
        delivery = delivery_for(self._plan.recipe, self._stages, may_group)
        with trimmed_afterwards(), Cleanup() as stack:
            items = self._start_threads(stack, workers, delivery)
            for item in items:
                if exchange and self._uneven == "drop" and not exchange.every_rank_has(self.steps):
                    self._drop([item.rows, *(rest.rows for rest in items)])
                    return
                yield item, not item.rows  # lanes in lockstep have fillers of their own
        while exchange and self._uneven == "fill" and exchange.any_rank_has(self.steps):
            yield self._filler(workers, delivery), True

    def _start_threads(
        self, stack: ExitStack, workers: Workers, delivery: Delivery
    ) -> Iterator[Item]:
        # The readers must stop first, as the other threads may be waiting for them.
        threads = stack.enter_context(ExitStack())
        cursors = {lane: self._start.lanes[lane].cursors for lane in self._schedule.lanes}
        lanes = open_lanes(stack, self._plan, cursors, workers, self._counts)
        dropped = self._counts["rows_unbatched"]
        if workers.cores > 1 and len(lanes) == 1 and may_collate_ahead(self._plan.recipe):
            [(number, lane)] = lanes.items()
            collators = Collators(workers.cores, threads)
            makers = collators.ahead(self._from_windows(lane, WindowBatches.makers))
            by_lane = {number: map(as_one, makers) if delivery.in_groups else items_in(makers)}
        else:
            take = WindowBatches.groups if delivery.in_groups else WindowBatches.items
            by_lane = {number: self._from_windows(lane, take) for number, lane in lanes.items()}
        made = self._produce(by_lane, dropped)
        items = Background(made, CELLS_AHEAD, delivery.weight, self._timeout)
        threads.callback(items.close)
        return delivery.all(items, threads)

    def _produce(
        self, items: dict[int, Iterator[Item]], dropped: float
    ) -> Generator[Item, None, None]:
        """All that the batching thread does. Earlier epochs `dropped` so many rows."""
        given = [lane.given for lane in self._start.lanes]
        for lane, number, item in self._schedule.draw(items, given):
            item = self._stages.early(item, lane, number)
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

    def _from_windows(
        self, lane: Lane, take: Callable[[WindowBatches, int], Iterator[T]]
    ) -> Iterator[T]:
        """What `take` makes of each window, given the number of its first step that is wanted."""
        start = self._start.lanes[lane.number]
        given = start.given - start.offset
        first = start.offset
        mixed = start.mixed
        for number in count(start.window):
            cursors = lane.cursors
            window = lane.window(number, given, mixed)
            if first and not (
                window and start.digest in (0, window.digest) and window.size >= first
            ):
                raise StageError(
                    "the window being resumed holds other rows than when the state was saved. The"
                    " files' contents have changed, or an iterable or a function in the pipe is not"
                    " deterministic; for randomness, pass random=True to the stage."
                )
            if window is None:
                end = LanePosition(given, number, 0, 0, cursors, mixed=mixed)
                self._log.record(lane.number, LoggedWindow(end, None))
                return
            extent = Extent(
                window.size, window.rows, lane.cursors, window.mixed, window.mixed_last()
            )
            position = LanePosition(given, number, 0, window.digest, cursors, extent, mixed)
            self._log.record(lane.number, LoggedWindow(position, window.size))
            self._known += window.size - first
            self._batches += window.size
            self._stored += window.stored
            if self._exchange:
                self._exchange.check(self.steps)
                self._exchange.report(self._schedule.steps(self._known), final=False)
            yield from take(window, first)
            given += window.size
            mixed += window.mixed
            first = 0
            del window  # before the next one is gathered

    def _filler(self, workers: Workers, delivery: Delivery) -> Item:
        self._spare = self._spare or self._first_item(workers)
        repeat = self._spare._replace(value=copy.deepcopy(self._spare.value))
        value = delivery.one(repeat).value
        if isinstance(value, Batch):
            value.is_filler = True
        return Item(value, 0, 0, 0, origins=self._spare.origins)

    def _first_item(self, workers: Workers) -> Item:
        """The batch that starts the epoch on this rank, or if it has none, on any lane."""

        ranks = self._ranks
        lanes = self._plan.lanes
        own = [Schedule.of(ranks.rank, ranks.world, lanes, 0)] if self._start.step else []
        for schedule in own + [Schedule(range(lane, lane + 1), 1, 0) for lane in range(lanes)]:
            cursors = dict.fromkeys(schedule.lanes, ())
            with Cleanup() as stack:
                opened = open_lanes(stack, self._plan, cursors, workers, new_counts())
                items = {
                    number: chain.from_iterable(window.items(0) for window in lane.windows())
                    for number, lane in opened.items()
                }
                for lane, number, item in schedule.draw(items, [0] * lanes):
                    return self._stages.early(item, lane, number)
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
