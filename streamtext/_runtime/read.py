"""A lane's chunks from one source: a `Feed` prepares them, and a `ChunkReader` takes them."""

import math
from collections import deque
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import closing
from typing import NamedTuple

import pyarrow as pa

from .._base.arrays import Lists
from .._base.errors import StageError
from .._base.threads import Background
from .._sources.origins import Origins
from .._stages.step import Counts
from .._stages.windows.window import Grain
from .cache import through_cache
from .fetch import BlockInfo, Fetched, FetchPool, Marked, fetch_blocks, mark_last, small_together
from .mixing.repeats import memo_for_repeats
from .plan import Plan
from .program import Outcome
from .reporting.blocks import Reporter
from .reporting.tracing import origins_of
from .state import Cursor
from .work import Workers

_MOST_BLOCKS_AHEAD = 256

# Each of a worker's tasks holds the GIL for a while, whatever its size. So small blocks share one.
_TASK = 3 << 19  # bytes

# A row costs memory whatever its length. So of rows that average under `_TINY_ROW` bytes, a window
# takes one for each `_ROW_COST` bytes of its size, or `_FEWEST_ROWS` if that is more.
_TINY_ROW = 8
_ROW_COST = 32
_FEWEST_ROWS = 1 << 20


class Chunk(NamedTuple):
    """A block after its row stages, or what an earlier window left of that."""

    rows: pa.RecordBatch | None
    size: int  # in tokens if `of_tokens`, or else in rows
    file: str
    fill: float  # the share of a window that its block takes up
    stored: int
    digest: int
    of_tokens: bool  # it divides between any two tokens, as packing does, and not between rows
    crowding: float = 0  # its share of the tiny rows that a window may hold
    origins: Origins | None = None

    def slice(self, start: int, stop: int) -> "Chunk":
        if self.rows is None:
            return self
        start = min(start, stop)  # a resumed block may have shrunk, which its digest will show
        if not self.of_tokens:
            origins = self.origins and self.origins[start:stop]
            return self._replace(rows=self.rows[start:stop], size=stop - start, origins=origins)
        columns = [Lists.of(each).between(start, stop).to_arrow() for each in self.rows.columns]
        rows = pa.RecordBatch.from_arrays(columns, self.rows.schema.names)
        return self._replace(rows=rows, size=stop - start)


class _Pending(NamedTuple):
    after: Cursor
    work: tuple[BlockInfo, Future[Outcome]] | None = None  # None marks the source's end
    weight: int = 0  # the block's size, or more if the latest rows were tiny


class Feed:
    """Owns the feeding thread, which hands blocks to the workers.

    That thread runs the private methods, and the batching thread calls the others.
    """

    def __init__(
        self, plan: Plan, branch: int, lane: int, start: Cursor, pool: FetchPool, workers: Workers
    ) -> None:
        self._plan = plan
        self._branch = branch
        self._lane = lane
        self._pool = pool
        self._workers = workers
        self._kept = memo_for_repeats(plan, branch)
        self._submitted: deque[tuple[Future[Outcome], int]] = deque()
        self._fed = 0  # the size of all its blocks so far
        self._crowded = 0  # the weight of the latest block that is ready, if its rows are tiny
        self._least_cycle = 0  # the one field that the batching thread writes
        least = plan.sizes[branch].window // _MOST_BLOCKS_AHEAD + 1
        cycles = self._cycles(start)
        self.pending = Background(cycles, 0, lambda each: max(each.weight, least), name="feeding")

    def _cycles(self, cursor: Cursor) -> Generator[_Pending, None, None]:
        self._pool.stop.heed()
        while cursor.cycle == 0 or self._plan.repeats:
            yield from self._cycle(cursor)
            cursor = Cursor(cycle=max(cursor.cycle + 1, self._least_cycle))
            yield _Pending(cursor)

    def _cycle(self, cursor: Cursor) -> Generator[_Pending, None, None]:
        """Hand the rest of the lane's share to the workers."""
        plan = self._plan
        branch = self._branch
        owner = plan.global_lane(self._lane) if plan.recipe.branches[branch].source.sharded else 0
        place = (plan.recipe.seed, plan.epoch, plan.number(branch), cursor.cycle, owner)
        share = plan.share(branch, self._lane, cursor.cycle)
        size = plan.sizes[branch].block
        blocks = fetch_blocks(
            share, cursor, plan.open_runs, size, self._open, self._pool, self._allowance
        )
        with closing(blocks):
            for several in small_together(map(self._as_unspilled, blocks), self._room_in_task):
                tasks = [(block, (*place, info.bundle, info.number)) for block, info, _ in several]
                futures = self._workers.submit(branch, tasks)
                for (_, info, after), future in zip(several, futures, strict=True):
                    self._fed += info.size
                    yield _Pending(after, (info, future), max(info.size, self._crowded))
                self._submitted.append((future, info.size))
                self._wait_for_workers()

    def _as_unspilled(self, fetched: Fetched) -> Fetched:
        block, info, after = fetched
        if piece := self._plan.piece(self._branch, info.bundle):
            info = info._replace(bundle=piece[0], number=piece[1])
        return block, info, after

    def _room_in_task(self) -> int:
        """It grows, so that the first batch does not wait, and a small corpus uses every core."""
        recipe = self._plan.recipe
        at_hand = self._pool.local and recipe.branches[self._branch].source.unit == "B"
        if self._crowded or not (at_hand and self._workers.takes_several(self._branch)):
            return 0
        if recipe.mix:  # it may use only some of the blocks, so each must keep its own counts
            return 0
        return min(_TASK, self._fed // (2 * self._workers.cores), self._allowance() // 4)

    def _wait_for_workers(self) -> None:
        """Blocks that wait long for a worker take up memory and leave the processor's cache."""
        submitted = self._submitted
        while submitted and (len(submitted) > self._workers.most_queued or submitted[0][0].done()):
            oldest, size = submitted.popleft()
            if not self._pool.stop.awaited(oldest).exception():
                crowding = _crowding(self._plan, self._branch, oldest.result(), size)
                self._crowded = int(crowding * self._plan.sizes[self._branch].window)

    def _allowance(self) -> int:
        return self.pending.allowance

    def _open(self, bundle: int, start: int) -> Generator[Marked, None, None]:
        branch = self._plan.recipe.branches[self._branch]
        block_size = self._plan.sizes[self._branch].block
        if piece := self._plan.piece(self._branch, bundle):
            yield from self._plan.spills[self._branch][piece[0]].read(branch, piece[1])
            return
        runs = self._plan.runs_in(self._branch, bundle)

        def read_from(first: int) -> Generator[Marked, None, None]:
            return mark_last(branch.source.read_bundle(runs, block_size), first, self._pool.stop)

        if branch.cache:
            yield from through_cache(branch, runs, start, block_size, read_from)
        elif self._kept and not start:
            yield from self._kept.get(bundle, lambda: list(read_from(0)))
        else:
            yield from read_from(start)

    def outcome(self, future: Future[Outcome]) -> Outcome:
        return self._pool.stop.awaited(future).result()

    def skip_to(self, cycle: int) -> None:
        self._least_cycle = cycle
        while next(self.pending).after != Cursor(cycle=cycle):  # what was read ahead of that
            pass

    def extra_cycle(self, cycle: int) -> Generator[_Pending, None, None]:
        """One more cycle, on the caller's thread, once the feeding thread has made its last."""
        return self._cycle(Cursor(cycle=cycle))

    def cancel(self) -> None:
        self._pool.stop.set()  # shared by all the feeds, which end together
        self.pending.cancel()

    def close(self) -> None:
        self.cancel()
        for pending in self.pending.close():
            if pending.work:
                pending.work[1].cancel()
        self._kept = None
        self._submitted.clear()


class ChunkReader:
    """Takes a feed's results in the order asked. Only the batching thread calls it."""

    def __init__(
        self, plan: Plan, branch: int, start: Cursor, feed: Feed, counts: Counts, ahead: float
    ) -> None:
        """`ahead` is how many windows its lane may read ahead."""
        self.cursor = start  # of what `take` gives next
        self._plan = plan
        self._branch = branch
        self._feed = feed
        self._ahead = ahead
        self._reporter = Reporter(plan, branch, counts)
        self._latest: tuple[Cursor, Chunk, Cursor] | None = None
        self._given_back = False

    def allow(self, weight: float, *, due: bool = False) -> None:
        """Read ahead by this share of the lane's budget. If `due`, of a whole window at once too.

        Only reading beyond the window being gathered is budgeted, so lanes do not slow each other.
        """
        size = weight * self._plan.sizes[self._branch].window
        self._feed.pending.allow(math.ceil(size * self._ahead), math.ceil(size) if due else 0)

    def take(self) -> Chunk | None:
        """The next chunk, or None each time that the source runs out."""
        before = self.cursor
        if self._given_back and self._latest:
            _, chunk, after = self._latest
        elif before.cycle and not self._plan.repeats:
            return None
        else:
            if not self._feed.pending.started:
                self.allow(1)
            after, work, _ = next(self._feed.pending)
            if work is None:
                self.cursor = after
                return None
            chunk = self._chunk(*work)
        self.cursor = after
        self._latest = before, chunk, after
        self._given_back = False
        return chunk.slice(before.skip, chunk.size) if before.skip else chunk

    def give_back(self, taken: list[Chunk], count: int) -> None:
        """Cut the last `count` rows or tokens off the last chunk taken, for the next `take`."""
        if count:
            assert self._latest
            before, chunk, after = self._latest
            self.cursor = before._replace(skip=chunk.size - count)
            self._latest = before, chunk._replace(stored=0), after
            self._given_back = True
            taken[-1] = taken[-1].slice(0, taken[-1].size - count)

    def skip_to(self, cycle: int) -> None:
        self.cursor = Cursor(cycle=cycle)
        self._feed.skip_to(cycle)

    def has_rows_in(self, cycle: int) -> bool:
        with closing(self._feed.extra_cycle(cycle)) as blocks:
            return any(self._outcome(*each.work).rows for each in blocks if each.work)

    def close(self) -> None:
        self._feed.close()
        self._latest = None

    def _outcome(self, block: BlockInfo, future: Future[Outcome]) -> Outcome:
        try:
            return self._feed.outcome(future)
        except StageError as error:
            if error._position is None:
                raise
            raise self._reporter.placed(error, block, error._position) from None

    def _chunk(self, block: BlockInfo, future: Future[Outcome]) -> Chunk:
        plan = self._plan
        outcome = self._outcome(block, future)
        self._reporter.report(block, outcome)
        rows = outcome.rows
        packed = (plan.recipe.grain or Grain()).tokens_of
        size = len(rows or ())
        if rows is not None and packed is not None:
            size = len(Lists.of(rows[packed]).values)
        chunk = Chunk(
            rows,
            size,
            block.file,
            fill=block.size / plan.sizes[self._branch].window,
            stored=block.stored,
            digest=outcome.digest,
            of_tokens=packed is not None,
            crowding=_crowding(plan, self._branch, outcome, block.size),
            origins=origins_of(plan, self._branch, block, outcome),
        )
        if block.share.high - block.share.low == block.share.size:
            return chunk
        # Lanes divide a block after its row stages, so that a cache cannot change the division.
        own = block.share.of(size)
        return chunk.slice(own.start, own.stop)


def _crowding(plan: Plan, branch: int, outcome: Outcome, size: int) -> float:
    rows = len(outcome.rows or ())
    if rows * _TINY_ROW <= size or plan.recipe.branches[branch].source.unit != "B":
        return 0  # other sources' sizes are counts of rows already
    return rows / max(plan.sizes[branch].window // _ROW_COST, _FEWEST_ROWS)
