"""The workers, which decode each block and run the row stages on it: threads, or processes.

Any worker may take any block, and results are used in the order asked, so the number of workers
cannot affect the batches.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import pyarrow as pa

from .._base.arrays import digest, is_number
from .._base.errors import StageError, quoted
from .._base.stopping import heeding
from .._base.threads import Cleanup, closed_at_exit, usable_cores
from .._sources.base import Block, Problem
from .._stages.recipe import Branch, Recipe, Split
from .._stages.rows.fusing import fuse
from .._stages.rows.split import own_part
from .._stages.step import SECONDS, Context, Counts, RowStep, Step, new_counts, with_needs
from .cache import Hit, Miss
from .processes import Processes, Setup, base_seed

# Beyond this, threads mostly wait for the GIL. Pinning them gains nothing.
_MOST_THREADS = 4
_QUEUED_PER_WORKER = 3


class Chunk(NamedTuple):
    rows: pa.RecordBatch | None  # None if no row is left
    digest: int
    problems: Sequence[Problem]
    counts: Counts


class Program(NamedTuple):
    """All that a worker needs to know of a branch. The source stays behind."""

    splits: tuple[Split, ...]
    cached_steps: tuple[RowStep, ...]
    steps: tuple[RowStep, ...]
    later: tuple[Step[Any], ...]  # window stages, whose needs are checked while the file is known
    makes_tensors: bool
    skips_bad_records: bool

    @classmethod
    def of(cls, branch: Branch, recipe: Recipe) -> "Program":
        cut = branch.cache.steps if branch.cache else 0
        later = (
            [Step("mix", None, (recipe.mix.column,))] if recipe.mix and recipe.mix.column else []
        )
        steps: list[Step[Any]] = [*recipe.window_steps, *recipe.layouts.values()]
        reshaping = next((n for n, step in enumerate(steps) if step.reshapes), len(steps))
        return cls(
            branch.splits,
            fuse(branch.steps[:cut]),
            fuse(branch.steps[cut:]),
            (*later, *steps[: reshaping + 1]),
            recipe.batching is not None and recipe.collated and reshaping == len(steps),
            branch.source.skips_bad_records,
        )

    @property
    def users_steps(self) -> list[RowStep]:
        return [step for step in (*self.cached_steps, *self.steps) if step.foreign]

    def prepare(self) -> None:
        """Do now what each forked worker would otherwise do, in every epoch, and hold a copy of."""
        for step in (*self.cached_steps, *self.steps):
            if hasattr(step.run, "prepare"):
                step.run.prepare()
            if step.foreign:
                pa.array([])  # the first call imports pandas

    def run(self, block: Block, place: tuple[Any, ...], turn: "_Turn | None" = None) -> Chunk:
        counts, began = new_counts(), perf_counter()
        context = Context(counts, place)
        rows, positions, problems = block.decode()
        if problems and not self.skips_bad_records:
            return Chunk(None, 0, problems[:1], counts)
        counts[SECONDS + "parsing"] += perf_counter() - began
        if isinstance(block.decode, Hit):
            counts.update(block.decode.notes["counts"])
        else:
            rows = own_part(self.splits, rows, positions, block.file)
            rows = _run_steps(self.cached_steps, rows, block.file, context, turn)
        if isinstance(block.decode, Miss):
            kept = {name: n for name, n in counts.items() if not name.startswith(SECONDS)}
            block.decode.entry.write(block, rows, {"counts": kept, "problems": problems})
        rows = _run_steps(self.steps, rows, block.file, context, turn)
        if not len(rows):
            return Chunk(None, 0, problems, counts)
        rows = self._checked(rows, block.file)
        checksum = sum(digest(column) for column in rows.columns)
        return Chunk(rows, checksum, problems, counts)

    def _checked(self, rows: pa.RecordBatch, file: str) -> pa.RecordBatch:
        for step in self.later:
            try:
                rows = with_needs(rows, step.needs)
            except ValueError as error:
                raise step.failure(error, file, file) from None
        for name, column in zip(rows.schema.names, rows.columns, strict=True):
            if self.makes_tensors and column.null_count and is_number(column.type):
                raise StageError._at(
                    file,
                    None,
                    f"column {quoted(name)} has null values, which a tensor cannot hold.",
                    "Drop those rows with filter, fill them with map, or leave the column out.",
                )
        return rows


def _run_steps(
    steps: Sequence[RowStep],
    rows: pa.RecordBatch,
    file: str,
    context: Context,
    turn: "_Turn | None",
) -> pa.RecordBatch:
    random_steps = 0  # numbering these alone keeps their draws the same however others are fused
    for step in steps:
        if not len(rows):
            break
        random_steps += step.random
        own = Context(context.counts, (*context.place, random_steps), step.label)
        run = partial(_run_step, step, rows, file, own)
        rows = turn.take(step, run) if turn and step.foreign else run()
    return rows


def _run_step(step: RowStep, rows: pa.RecordBatch, file: str, context: Context) -> pa.RecordBatch:
    with context.timing():
        try:
            return step.run(with_needs(rows, step.needs), context)
        except Exception as error:
            raise step.failure(error, file, file) from error


class _Turn:
    """A block's place in the queue for each of the user's functions.

    These may keep state or not be thread-safe, so each gets the blocks in order, on one thread.
    """

    def __init__(self, program: Program, before: "_Turn | None", thread: Executor) -> None:
        self._passed = {id(step): threading.Event() for step in program.users_steps}
        self._before: dict[int, threading.Event] = before._passed if before else {}
        self._program, self._thread = program, thread

    def run(self, block: Block, place: tuple[Any, ...]) -> Chunk:
        try:
            return self._program.run(block, place, self)
        finally:  # a block that skipped a function must not let a later one overtake
            for passed in self._before.values():
                passed.wait()

    def take(self, step: RowStep, run: Callable[[], pa.RecordBatch]) -> pa.RecordBatch:
        if self._before:
            self._before[id(step)].wait()
        rows = self._thread.submit(heeding(run)).result()
        self._passed[id(step)].set()
        return rows

    def end(self, _: Future[Chunk]) -> None:
        for passed in self._passed.values():
            passed.set()


class Workers:
    """Owns the threads or processes. Each `LaneReader`'s thread submits blocks to it."""

    def __init__(
        self,
        recipe: Recipe,
        processes: int = 0,
        context: Any = None,
        start: Callable[[int], None] | None = None,
        threads: int = _MOST_THREADS,
        *,
        epoch: int = 0,
        dataset: Any = None,
        prefetch: int | None = None,
    ) -> None:
        programs = [Program.of(branch, recipe) for branch in recipe.branches]
        self._run: Callable[..., Chunk] = partial(_run, programs)
        self._owner, self._processes = os.getpid(), None
        if processes:
            setup = Setup(processes, context, start, dataset, base_seed(epoch))
            for program in programs if setup.forks else ():
                program.prepare()
            # All are up before any thread of ours, so none is forked from the middle of a read.
            self._run = self._processes = Processes(self._run, setup)
            threads = 2 * processes  # one pickles while the other waits
        else:
            threads = min(usable_cores(), threads)  # built-in stages release the GIL
        self.most_queued = (processes or threads) * (prefetch or _QUEUED_PER_WORKER)
        self._pool = ThreadPoolExecutor(threads, "streamtext-worker")
        self._users_thread = ThreadPoolExecutor(1, "streamtext-function")
        self._queues = [bool(each.users_steps) and threads > 1 > processes for each in programs]
        self._programs, self._lock = programs, threading.Lock()
        self._latest: dict[int, _Turn] = {}  # by branch
        closed_at_exit(self)

    def submit(self, branch: int, block: Block, place: tuple[Any, ...]) -> Future[Chunk]:
        if not self._queues[branch]:
            return self._pool.submit(heeding(self._run), branch, block, place)
        with self._lock:
            turn = _Turn(self._programs[branch], self._latest.get(branch), self._users_thread)
            chunk = self._pool.submit(heeding(turn.run), block, place)
            self._latest[branch] = turn
        chunk.add_done_callback(turn.end)
        return chunk

    @property
    def broken(self) -> bool:
        """Whether a process has died."""
        return self._processes is not None and not self._processes.alive()

    def close(self) -> None:
        if os.getpid() == self._owner:
            self._owner = 0
            with Cleanup() as cleanup:
                cleanup.callback(self._users_thread.shutdown)
                cleanup.callback(self._pool.shutdown)
                if self._processes:
                    cleanup.callback(self._processes.close)
                cleanup.callback(self._pool.shutdown, wait=False, cancel_futures=True)


def _run(programs: Sequence[Program], branch: int, block: Block, place: tuple[Any, ...]) -> Chunk:
    return programs[branch].run(block, place)
