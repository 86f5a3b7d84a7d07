"""The workers, which decode each block and run the row stages on it: threads, or processes.

Any worker may take any block, and results are used in the order asked, so the number of workers
cannot affect the batches.
"""

import os
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._base.arrays import digest, is_number, to_arrow
from .._base.errors import DataWarning, Fault, RowError, StageError, quoted
from .._base.json_values import has_json
from .._base.stopping import heeding
from .._base.threads import Cleanup, closed_at_exit
from .._recipe.fusing import fuse
from .._sources.base import Block, Problem
from .._sources.json_columns import as_numbers
from .._sources.origins import digest_of
from .._stages.call import Call
from .._stages.lineage import Lineage
from .._stages.one_type import with_one_type
from .._stages.recipe import Branch, Recipe, Split
from .._stages.rows.split import own_part
from .._stages.step import SECONDS, Context, Counts, RowStep, Step, new_counts, with_needs
from .cache import Hit, Miss
from .cores import own_cores
from .processes import Processes, Setup, base_seed

_QUEUED_PER_WORKER = 3


class Trace(NamedTuple):
    lineage: Lineage
    digest: int | None  # of the block's records, unless a cache stood in for them


class Outcome(NamedTuple):
    """What a worker made of a block."""

    rows: pa.RecordBatch | None  # None if no row is left
    digest: int
    problems: Sequence[Problem]
    counts: Counts
    trace: Trace | None = None


class Program(NamedTuple):
    """All that a worker needs to know of a branch. The source stays behind."""

    splits: tuple[Split, ...]
    cached_steps: tuple[RowStep, ...]
    steps: tuple[RowStep, ...]
    later: tuple[Step[Any], ...]  # window stages, whose needs are checked while the file is known
    makes_tensors: bool
    skips_bad_records: bool
    traced: bool

    @classmethod
    def of(cls, branch: Branch, recipe: Recipe) -> "Program":
        cut = branch.cache.steps if branch.cache else 0
        later = (
            [Step(Call("mix"), None, (recipe.mix.column,))]
            if recipe.mix and recipe.mix.column
            else []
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
            recipe.traced,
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

    def run(self, block: Block, place: tuple[Any, ...], turn: "_Turn | None" = None) -> Outcome:
        try:
            return self._run(block, place, turn)
        except StageError as error:
            for own in block.apart() if error._position is None else ():
                self._run(own, place, turn)  # to fail again, with the name of one file
            raise

    def _run(self, block: Block, place: tuple[Any, ...], turn: "_Turn | None") -> Outcome:
        counts, began = new_counts(), perf_counter()
        rows, positions, problems = records = block.decode()
        if problems and not self.skips_bad_records:
            return Outcome(None, 0, problems[:1], counts)
        counts[SECONDS + "parsing"] += perf_counter() - began
        hit = block.decode if isinstance(block.decode, Hit) else None
        context = Context(counts, place, lineage=hit.lineage() if hit else Lineage(positions))
        context.lineage.files = block.files or [(block.file, 0)]
        work = _Work(rows, list(problems), block.file, self.skips_bad_records, context)
        if hit:
            counts.update(hit.notes["counts"])
            work.met_json, work.as_read = hit.notes.get("met_json", False), False
        else:
            work.met_json = has_json(rows)
            work.rows, context.lineage.positions = own_part(self.splits, rows, positions, block)
            work.run(self.cached_steps, turn)
        if isinstance(block.decode, Miss) and not work.failed:
            kept = {name: n for name, n in counts.items() if not name.startswith(SECONDS)}
            bad = [problem._asdict() for problem in work.problems]
            notes = {"counts": kept, "problems": bad, "met_json": work.met_json}
            block.decode.entry.write(block, work.rows, context.lineage, notes)
        work.run(self.steps, turn)
        for step in self.later:
            work.meet_needs(step)
        if work.failed or not len(work.rows):
            return Outcome(None, 0, work.problems, counts)
        if self.makes_tensors:
            _refuse_null_numbers(work.rows, block.file)
        checksum = sum(digest(column) for column in work.rows.columns)
        trace = Trace(context.lineage, None if hit else digest_of(records)) if self.traced else None
        return Outcome(work.rows, checksum, work.problems, counts, trace)


def _refuse_null_numbers(rows: pa.RecordBatch, file: str) -> None:
    for name, column in zip(rows.schema.names, rows.columns, strict=True):
        if column.null_count and is_number(as_numbers(column).type):
            raise StageError._at(
                file,
                None,
                f"column {quoted(name)} has null values, which a tensor cannot hold.",
                "Drop those rows with filter, fill them with map, or leave the column out.",
            )


@dataclass
class _Work:
    """One block's rows, on their way through the stages."""

    rows: pa.RecordBatch
    problems: list[Problem]
    file: str
    skips: bool
    context: Context
    met_json: bool = False  # a column was JSON at some stage
    as_read: bool = True  # no function has had them, and no stage has changed their number

    @property
    def failed(self) -> bool:
        return bool(self.problems) and not self.skips

    def run(self, steps: Sequence[RowStep], turn: "_Turn | None") -> None:
        random_steps = 0  # numbering these alone keeps their draws the same under any fusing
        for step in steps:
            self.meet_needs(step)
            if self.failed or not len(self.rows):
                break
            random_steps += step.random
            place, lineage = (*self.context.place, random_steps), self.context.lineage
            own = Context(self.context.counts, place, step.label, lineage=lineage)
            run, given = (
                partial(_run_step, step, self.rows, self.file, own),
                Lineage(lineage.positions),
            )
            try:
                rows = turn.take(step, run) if turn and step.foreign else run()
            except StageError as error:
                if isinstance(error.__cause__, RowError):
                    error._position = given.of(error.__cause__.row)
                raise
            if own.bad_records:
                self._report(step, own.bad_records, given)
            lineage.check(step.label, len(rows))
            self.as_read &= not step.foreign and len(rows) == len(self.rows)
            self.rows = rows
            if step.foreign:
                self.met_json |= has_json(self.rows)

    def meet_needs(self, step: Step[Any]) -> None:
        """A record is bad if a stage needs a field to have one type, and it has another."""
        if self.failed or not len(self.rows):
            return
        try:
            self.rows = with_needs(self.rows, step.needs)
        except ValueError as error:
            raise step.failure(error, self.file, self.file) from None
        if not self.met_json:
            return
        self.rows, misfits = with_one_type(step, self.rows, as_read=self.as_read)
        if misfits:
            self._report(step, misfits, self.context.lineage, in_file=self.as_read)
            kept = to_arrow(~np.isin(np.arange(len(self.rows)), list(misfits)))
            self.rows = self.rows.filter(kept)
            self.context.lineage.filter(kept)

    def _report(
        self, step: Step[Any], faults: dict[int, Fault], lineage: Lineage, in_file: bool = True
    ) -> None:
        """Note these rows as bad. Unless the fault is `in_file`, a function may have made it."""
        if in_file and lineage.positions is not None:
            found = [Problem(int(lineage.positions[row]), *fault) for row, fault in faults.items()]
            self.problems = sorted(self.problems + found)
        elif self.skips:
            self.context.counts["rows_skipped"] += len(faults)
            effect = "Such rows are being skipped; loader.stats counts them."
            warning = DataWarning._at(self.file, None, str(faults[min(faults)]), effect)
            warnings.warn(warning, stacklevel=1)
        else:
            cause = str(faults[min(faults)]) + ("" if in_file else " Or give it one type with map.")
            failure = StageError._in(step.label, self.file, cause, self.file)
            failure._position = lineage.of(min(faults))
            raise failure


def _run_step(step: RowStep, rows: pa.RecordBatch, file: str, context: Context) -> pa.RecordBatch:
    with context.timing():
        try:
            return step.run(rows, context)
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

    def run(self, block: Block, place: tuple[Any, ...]) -> Outcome:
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

    def end(self, _: Future[Outcome]) -> None:
        for passed in self._passed.values():
            passed.set()


class Workers:
    """Owns the threads or processes. Each `Feed`'s thread submits blocks to it."""

    def __init__(
        self,
        recipe: Recipe,
        processes: int = 0,
        context: Any = None,
        start: Callable[[int], None] | None = None,
        cores: int | None = None,
        *,
        epoch: int = 0,
        dataset: Any = None,
        prefetch: int | None = None,
    ) -> None:
        self.cores = cores or own_cores()  # that this process may keep busy
        programs = [Program.of(branch, recipe) for branch in recipe.branches]
        self._run: Callable[..., Outcome] = partial(_run, programs)
        self._owner, self._processes = os.getpid(), None
        if processes:
            setup = Setup(processes, context, start, dataset, base_seed(epoch))
            for program in programs if setup.forks else ():
                program.prepare()
            # All are up before any thread of ours, so none is forked from the middle of a read.
            self._run = self._processes = Processes(self._run, setup)
            threads = 2 * processes  # one unpacks a result while the other sends a block
        else:
            threads = self.cores  # built-in stages release the GIL
        self.most_queued = (processes or threads) * (prefetch or _QUEUED_PER_WORKER)
        self._pool = ThreadPoolExecutor(threads, "streamtext-worker")
        self._users_thread = ThreadPoolExecutor(1, "streamtext-function")
        self._queues = [bool(each.users_steps) and threads > 1 > processes for each in programs]
        self._programs, self._lock = programs, threading.Lock()
        self._latest: dict[int, _Turn] = {}  # by branch
        closed_at_exit(self)

    def submit(self, branch: int, block: Block, place: tuple[Any, ...]) -> Future[Outcome]:
        if not self._queues[branch]:
            return self._pool.submit(heeding(self._run), branch, block, place)
        with self._lock:
            turn = _Turn(self._programs[branch], self._latest.get(branch), self._users_thread)
            outcome = self._pool.submit(heeding(turn.run), block, place)
            self._latest[branch] = turn
        outcome.add_done_callback(turn.end)
        return outcome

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


def _run(programs: Sequence[Program], branch: int, block: Block, place: tuple[Any, ...]) -> Outcome:
    return programs[branch].run(block, place)
