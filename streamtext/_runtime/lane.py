"""One lane's chunks from one source, prepared ahead of their use."""

import math
import warnings
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from .._base.arrays import Lists
from .._base.errors import DataWarning, StageError
from .._base.randomness import key
from .._base.stopping import Stop
from .._base.threads import Background, Memo
from .._sources.advice import refusal, skipping
from .._sources.base import Files, Problem, Source, origin
from .._sources.origins import Address, Lost, Origins
from .._stages.step import Counts, SameColumns
from .._stages.windows.window import Grain
from . import budget
from .cache import through_cache
from .plan import UNDIVIDED, Plan, Portion
from .read import Marked, Readers, mark_last, read_lane
from .reporting.long_runs import LongRuns
from .state import Cursor
from .work import Chunk, Workers

_MOST_BLOCKS_AHEAD = 256
_KEPT_SIZE = 1 << 20
_MOST_WINDOWS_MISSED = 8  # by a source of a mix, one after another, without a warning

# A row costs memory whatever its length. So of rows that average under `_TINY_ROW` bytes, a window
# takes one for each `_ROW_COST` bytes of its size, or `_FEWEST_ROWS` if that is more.
_TINY_ROW, _ROW_COST, _FEWEST_ROWS = 8, 32, 1 << 20


class Piece(NamedTuple):
    """A chunk, or what an earlier window left of it."""

    rows: pa.RecordBatch | None
    size: int  # in tokens if `of_tokens`, or else in rows
    file: str
    fill: float  # the share of a window that its block takes up
    stored: int
    digest: int
    of_tokens: bool  # it divides between any two tokens, as packing does, and not between rows
    crowding: float = 0  # its share of the tiny rows that a window may hold
    met_json: bool = False
    origins: Origins | None = None

    def part(self, start: int, stop: int) -> "Piece":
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
    chunk: Future[Chunk] | None  # None marks the source's end
    after: Cursor
    file: str = ""
    size: int = 0
    stored: int = 0
    weight: int = 0  # the size, or more if the latest rows were tiny
    files: Files = ()
    portion: Portion = Portion()
    bundle: int = 0
    number: int = 0  # of the block in its bundle


class LaneReader:
    """Owns a thread that hands blocks to the workers. The batching thread takes the results."""

    def __init__(
        self,
        plan: Plan,
        branch: int,
        lane: int,
        cursor: Cursor,
        pool: Readers,
        workers: Workers,
        counts: Counts,
        stop: Stop,
        windows_ahead: float,
    ) -> None:
        self.cursor = cursor  # of what `take` gives next
        self._plan, self._branch, self._lane, self._counts = plan, branch, lane, counts
        self._source, self._sizes = plan.recipe.branches[branch].source, plan.sizes[branch]
        self._repeats = plan.recipe.mix is not None and plan.recipe.mix.exhausted == "repeat"
        self._latest: tuple[Cursor, Piece, Cursor] | None = None
        self._tokens_of = (plan.recipe.grain or Grain()).tokens_of
        self._steady = [step for step in plan.recipe.branches[branch].steps if step.same_columns]
        self._columns = SameColumns()
        self._given_back = self._undivided = False
        self._missed = 0  # how many of the latest windows of a mix had none of its rows
        self._draws_lots = self._sizes.small or bool(plan.recipe.mix and plan.recipe.mix.dither)
        self._pool, self._workers = pool, workers
        self._submitted: deque[tuple[Future[Chunk], int]] = deque()
        self._crowded = 0  # the weight of the latest chunk that is ready, if its rows are tiny
        # Fetching a few rows again for each of thousands of passes would hold up the whole mix.
        source, self._kept = self._source, None
        if self._repeats and source.unit == "B" and not source.local:
            self._kept = Memo[list[Marked]]() if source.size() <= _KEPT_SIZE else None
        self._warned: set[str] = set()
        self._stop = stop  # shared by all the readers, which end together
        least = self._sizes.window // _MOST_BLOCKS_AHEAD + 1
        self._windows_ahead = windows_ahead  # for its lane, of which `allow` gives it a part
        self._pending = Background(self._passes(cursor), 0, lambda each: max(each.weight, least))

    def rounding(self, window: int) -> float:
        """How much of a row may be beyond its source's due, and the row still join this window.

        Nothing is carried to the next, so only lots are fair to a source due less than a row.
        """
        lane = self._plan.global_lane(self._lane)
        return (
            key(self._plan.epoch, lane, self._branch, window) / 2**63 if self._draws_lots else 0.5
        )

    def note_window(self, had_rows: bool) -> None:
        """Of a full window of a mix, and this source's rows."""
        mix = self._plan.recipe.mix
        self._missed = 0 if had_rows or self._draws_lots else self._missed + 1
        if mix and self._missed == _MOST_WINDOWS_MISSED and self._plan.first_to_warn("behind"):
            warnings.warn(
                f"mix: {mix.describe(self._branch)} is falling behind its weight, as its share of a"
                " window is less than half of its next row. Pass dither=True to mix.",
                DataWarning,
                stacklevel=1,
            )

    def allow(self, weight: float, *, due: bool = False) -> None:
        """Read ahead by this part of the lane's budget, and if it is `due`, of a window at once."""
        size = weight * self._sizes.window
        self._pending.allow(math.ceil(size * self._windows_ahead), math.ceil(size * due))

    def _passes(self, cursor: Cursor) -> Generator[_Pending, None, None]:
        self._stop.heed()
        while cursor.cycle == 0 or self._repeats:
            yield from self._pass(cursor)
            cursor = Cursor(cycle=max(cursor.cycle + 1, UNDIVIDED * self._undivided))
            yield _Pending(None, cursor)

    def _pass(self, cursor: Cursor) -> Generator[_Pending, None, None]:
        """Hand the rest of the lane's share to the workers."""
        plan, workers, submitted = self._plan, self._workers, self._submitted
        owner = plan.global_lane(self._lane) if self._source.sharded else 0
        place = (plan.recipe.seed, plan.epoch, plan.number(self._branch), cursor.cycle, owner)
        share, size = plan.share(self._branch, self._lane, cursor.cycle), self._sizes.block
        reads = read_lane(
            share, cursor, plan.open_runs, size, self._open, self._pool, self._allowance
        )
        long_runs = LongRuns(plan, self._branch, share)
        with closing(reads):
            for block, run, number, after, portion in reads:
                long_runs.note(run, block)
                chunk = workers.submit(self._branch, block, (*place, run, number))
                weight = max(block.size, self._crowded)
                yield _Pending(chunk, after, *block[:3], weight, block.files, portion, run, number)
                # Blocks that wait long for a worker take up memory and leave the cache.
                submitted.append((chunk, block.size))
                while submitted and (
                    len(submitted) > workers.most_queued or submitted[0][0].done()
                ):
                    oldest, size = submitted.popleft()
                    if not self._stop.awaited(oldest).exception():
                        crowding = self._crowding(oldest.result(), size)
                        self._crowded = int(crowding * self._sizes.window)

    def _allowance(self) -> int:
        return self._pending.allowance

    def _open(self, bundle: int, start: int) -> Generator[Marked, None, None]:
        branch, block_size = self._plan.recipe.branches[self._branch], self._sizes.block
        runs = self._plan.runs_in(self._branch, bundle)

        def read_from(first: int) -> Generator[Marked, None, None]:
            return mark_last(self._source.read_bundle(runs, block_size), first, self._stop)

        if branch.cache:
            yield from through_cache(branch, runs, start, block_size, read_from)
        elif self._kept and not start:
            yield from self._kept.get(bundle, lambda: list(read_from(0)))
        else:
            yield from read_from(start)

    def take(self) -> Piece | None:
        """The next piece, or None each time that the source runs out."""
        before = self.cursor
        if self._given_back and self._latest:
            _, piece, after = self._latest
        elif before.cycle and not self._repeats:
            return None
        else:
            received, after = self._receive()
            if received is None:
                self.cursor = after
                return None
            piece = received
        self.cursor, self._latest, self._given_back = after, (before, piece, after), False
        return piece.part(before.skip, piece.size) if before.skip else piece

    def undivide(self) -> bool:
        """After a pass with no rows, see if the other lanes have some, and repeat those.

        It is false if the whole source has none.
        """
        if self._plan.shares(self._branch, self.cursor.cycle - 1) == 1:
            return False
        if not self._repeats:
            with closing(self._pass(Cursor(cycle=UNDIVIDED))) as whole:
                return any(self._chunk(each).rows for each in whole)
        self._undivided, self.cursor = True, Cursor(cycle=UNDIVIDED)
        while next(self._pending).after != self.cursor:  # what was read ahead of that
            pass
        return True

    def give_back(self, count: int) -> None:
        """Leave the last `count` rows or tokens of the latest piece for the next `take`."""
        if count:
            assert self._latest
            before, piece, after = self._latest
            self.cursor = before._replace(skip=piece.size - count)
            self._latest, self._given_back = (before, piece._replace(stored=0), after), True

    def _receive(self) -> tuple[Piece | None, Cursor]:
        if not self._pending.started:
            self.allow(1)
        pending = next(self._pending)
        if pending.chunk is None:
            return None, pending.after
        chunk, portion = self._chunk(pending), pending.portion
        if portion.low == 0:  # of lanes that divide a block, one speaks for it
            for name, count in chunk.counts.items():
                self._counts[name] += count
            self._counts["bytes"] += pending.stored
        if portion.low == 0 or not self._source.skips_bad_records:
            for problem in chunk.problems:
                self._report(problem, pending, gave_rows=chunk.rows is not None)
        piece = self._piece(chunk, pending)
        if portion.high - portion.low < portion.size:
            own = portion.of(piece.size)
            piece = piece.part(own.start, own.stop)
        return piece, pending.after

    def _chunk(self, pending: _Pending) -> Chunk:
        assert pending.chunk
        try:
            return self._stop.awaited(pending.chunk).result()
        except StageError as error:
            if error._position is None:
                raise
            file, position = origin(pending.files or [(pending.file, 0)], error._position)
            where, own = self._source.place(file, position), self._source.file_of(file, position)
            placed = StageError._in(str(error.stage), where, error.cause, own)
            placed.place = where.rpartition(", ")[2]
            raise placed from None

    def _piece(self, chunk: Chunk, pending: _Pending) -> Piece:
        rows, size, packed = chunk.rows, 0, self._tokens_of
        if rows is not None:
            self._check_columns(rows, pending.file)
            size = len(rows) if packed is None else len(Lists.of(rows[packed]).values)
        fill, of_tokens = pending.size / self._sizes.window, packed is not None
        piece = Piece(rows, size, pending.file, fill, pending.stored, chunk.digest, of_tokens)
        crowding, origins = self._crowding(chunk, pending.size), self._origins(chunk, pending)
        return piece._replace(crowding=crowding, met_json=chunk.met_json, origins=origins)

    def _origins(self, chunk: Chunk, pending: _Pending) -> Origins | None:
        if chunk.trace is None or chunk.rows is None:
            return None
        (lineage, digest), mix, source = chunk.trace, self._plan.recipe.mix, self._source
        name = mix.names[self._branch] if mix and mix.names else self._branch
        if lineage.positions is None:
            file = None if pending.files else source.file_of(pending.file, None)
            return Origins.lost(Lost(lineage.lost_by, name, file), len(chunk.rows))
        block = self._plan.runs_in(self._branch, pending.bundle), self._sizes.block, pending.number
        address = Address(source, name, *block, pending.file, pending.files, digest)
        return Origins.within(address, lineage.positions)

    def _check_columns(self, rows: pa.RecordBatch, file: str) -> None:
        """Here, as no worker process sees every block."""
        for step in self._steady:
            try:
                self._columns.check(rows.schema.names)
            except ValueError as error:
                raise step.failure(error, file, file) from None

    def _crowding(self, chunk: Chunk, size: int) -> float:
        rows = len(chunk.rows or ())
        if rows * _TINY_ROW <= size or self._source.unit != "B":
            return 0  # other sources' sizes are counts of rows already
        return rows / max(self._sizes.window // _ROW_COST, _FEWEST_ROWS)

    def _report(self, problem: Problem, pending: _Pending, gave_rows: bool) -> None:
        source, file, block_size = self._source, pending.file, self._sizes.block
        if pending.files:
            file, position = origin(pending.files, problem.position)
            problem = problem._replace(position=position)
        if not source.skips_bad_records:
            raise refusal(source, file, problem, block_size)
        self._counts["rows_skipped"] += problem.records
        if file not in self._warned:
            self._warned.add(file)
            warnings.warn(skipping(source, file, problem, block_size, gave_rows), stacklevel=1)

    def cancel(self) -> None:
        self._stop.set()
        self._pending.cancel()

    def close(self) -> None:
        self.cancel()
        for pending in self._pending.close():
            if pending.chunk:
                pending.chunk.cancel()
        self._latest = self._kept = None
        self._submitted.clear()


def _readers_for(source: Source, stop: Stop) -> Readers:
    count = source.readers()  # 1 for a function of the user's, which may be slow on any file
    return Readers(count, stop, local=count > 1 and source.local)


def open_lanes(
    stack: ExitStack,
    plan: Plan,
    cursors: Mapping[int, Sequence[Cursor]],
    workers: Workers,
    counts: Counts,
) -> dict[int, list[LaneReader]]:
    """Start a reader for each source in each of these lanes. The stack stops them all."""
    branches, stop = plan.recipe.branches, Stop()
    pools = [stack.enter_context(_readers_for(each.source, stop)) for each in branches]
    readers: dict[int, list[LaneReader]] = {lane: [] for lane in cursors}
    ahead = budget.windows_ahead(len(cursors))
    for lane, starts in cursors.items():
        for branch, cursor in enumerate(starts or [Cursor()] * len(branches)):
            readers[lane].append(
                LaneReader(plan, branch, lane, cursor, pools[branch], workers, counts, stop, ahead)
            )
            stack.callback(readers[lane][-1].close)
    for reader in chain.from_iterable(readers.values()):
        stack.callback(reader.cancel)  # tell them all before waiting for any
    for own in readers.values():
        for reader, weight in zip(own, budget.weights(plan), strict=True):
            if weight:
                reader.allow(weight)
    return readers
