"""What a worker does with a block: it decodes it, and runs the row stages."""

import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._base.arrays import digest, is_number, to_arrow, with_column
from .._base.errors import DataWarning, Fault, RowError, StageError, quoted
from .._base.json_values import has_json
from .._base.stopping import heeding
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

Task = tuple[Block, tuple[Any, ...]]  # with its place, from which random stages draw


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

    def run(self, block: Block, place: tuple[Any, ...], turn: "Turn | None" = None) -> Outcome:
        try:
            return self.run_together([(block, place)], turn)[0]
        except StageError as error:
            for own in block.apart() if error._position is None else ():
                self.run_together([(own, place)], turn)  # to fail again, with the name of one file
            raise

    def run_together(self, tasks: Sequence[Task], turn: "Turn | None" = None) -> list[Outcome]:
        """What `run` gives for each, in less time. An error may name the wrong place."""
        works = [self._begun(block, place, turn) for block, place in tasks]
        for step in self.steps:
            if not (step.by_row and _run_as_one(step, works)):
                for work in works:
                    work.run(step, turn)
        return list(map(self._outcome, works))

    def _begun(self, block: Block, place: tuple[Any, ...], turn: "Turn | None") -> "_Work":
        """Up to where a cache stands."""
        counts = new_counts()
        began = perf_counter()
        rows, positions, problems = records = block.decode()
        hit = block.decode if isinstance(block.decode, Hit) else None
        context = Context(counts, place, lineage=hit.lineage() if hit else Lineage(positions))
        context.lineage.files = block.files or [(block.file, 0)]
        work = _Work(rows, list(problems), block.file, self.skips_bad_records, context)
        if work.failed:
            del work.problems[1:]
            return work
        counts[SECONDS + "parsing"] += perf_counter() - began

        if hit:
            counts.update(hit.notes["counts"])
            work.met_json = hit.notes.get("met_json", False)
            work.as_read = False
            return work
        work.digest = digest_of(records) if self.traced else None
        work.met_json = has_json(rows)
        work.rows, context.lineage.positions = own_part(self.splits, rows, positions, block)
        for step in self.cached_steps:
            work.run(step, turn)
        if isinstance(block.decode, Miss) and not work.failed:
            kept = {name: n for name, n in counts.items() if not name.startswith(SECONDS)}
            bad = [problem._asdict() for problem in work.problems]
            notes = {"counts": kept, "problems": bad, "met_json": work.met_json}
            block.decode.entry.write(block, work.rows, context.lineage, notes)
        return work

    def _outcome(self, work: "_Work") -> Outcome:
        for step in self.later:
            work.meet_needs(step)
        if work.ended:
            return Outcome(None, 0, work.problems, work.context.counts)
        if self.makes_tensors:
            _refuse_null_numbers(work.rows, work.file)
        checksum = sum(digest(column) for column in work.rows.columns)
        trace = Trace(work.context.lineage, work.digest) if self.traced else None
        return Outcome(work.rows, checksum, work.problems, work.context.counts, trace)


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
    random_steps: int = 0  # numbering these alone keeps their draws the same under any fusing
    digest: int | None = None  # as in a `Trace`

    @property
    def failed(self) -> bool:
        return bool(self.problems) and not self.skips

    @property
    def ended(self) -> bool:
        return self.failed or not len(self.rows)

    def run(self, step: RowStep, turn: "Turn | None") -> None:
        self.meet_needs(step)
        if self.ended:
            return
        self.random_steps += step.random
        lineage = self.context.lineage
        given = Lineage(lineage.positions)
        place = (*self.context.place, self.random_steps)
        own = Context(self.context.counts, place, step.label, lineage=lineage)
        run = partial(_run_step, step, self.rows, self.file, own)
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
        if self.ended:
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


def _run_as_one(step: RowStep, works: Sequence[_Work]) -> bool:
    """Call it once for the rows of them all, if they are alike. The first gets the counts."""
    if len(works) == 1 or any(work.met_json for work in works):
        return False
    for work in works:
        work.meet_needs(step)
    if any(work.ended for work in works):
        return False
    parts = [work.rows.select(step.needs) for work in works]
    if any(part.schema != parts[0].schema for part in parts):
        return False

    context = Context(works[0].context.counts, (), step.label)
    made = _run_step(step, pa.concat_batches(parts), works[0].file, context)
    columns = dict(zip(made.schema.names, made.columns, strict=True))
    gone = [name for name in step.needs if name not in columns]
    start = 0
    for work in works:
        size = len(work.rows)
        rows = work.rows.drop_columns(gone) if gone else work.rows
        for name, column in columns.items():
            rows = with_column(rows, name, column.slice(start, size))
        work.rows = rows
        start += size
    return True


def _run_step(step: RowStep, rows: pa.RecordBatch, file: str, context: Context) -> pa.RecordBatch:
    with context.timing():
        try:
            return step.run(rows, context)
        except Exception as error:
            raise step.failure(error, file, file) from error


class Turn:
    """A block's place in the queue for each of the user's functions.

    These may keep state or not be thread-safe, so each gets the blocks in order, on one thread.
    """

    def __init__(self, program: Program, before: "Turn | None", thread: Executor) -> None:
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
