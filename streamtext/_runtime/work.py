"""A worker's task: decode one block and run the row stages on it."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any, NamedTuple

import pyarrow as pa

from .._base.arrays import Array, Spans, digest, is_number, strings, to_arrow
from .._base.errors import StageError, quoted
from .._base.randomness import key, uniform
from .._sources.base import Block, Problem
from .._stages.recipe import Branch, Recipe, Split
from .._stages.rows.fusing import fuse
from .._stages.rows.words import ToIds
from .._stages.step import Context, Counts, RowStep, Step, new_counts, with_needs
from .cache import Hit, Miss

SECONDS = "seconds in "  # starts the names of the counts that are times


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
    batched: bool
    skips_bad_records: bool

    @classmethod
    def of(cls, branch: Branch, recipe: Recipe) -> "Program":
        cut = branch.cache.steps if branch.cache else 0
        return cls(
            branch.splits,
            fuse(branch.steps[:cut]),
            fuse(branch.steps[cut:]),
            tuple(recipe.window_steps),
            recipe.batching is not None and recipe.collated,
            branch.source.skips_bad_records,
        )

    @property
    def thread_safe(self) -> bool:
        return not any(step.foreign for step in (*self.cached_steps, *self.steps))

    def prepare(self) -> None:
        """Do now what each forked worker would otherwise do, in every epoch, and hold a copy of."""
        for step in (*self.cached_steps, *self.steps):
            if isinstance(step.run, ToIds):
                step.run.encoder.encode(Spans.of(strings([])))
            if step.foreign:
                pa.array([])  # the first call imports pandas

    def run(self, block: Block, place: tuple[Any, ...]) -> Chunk:
        counts, began = new_counts(), perf_counter()
        context = Context(counts, place)
        rows, positions, problems = block.decode()
        if problems and not self.skips_bad_records:
            return Chunk(None, 0, problems[:1], counts)
        counts[SECONDS + "parsing"] += perf_counter() - began
        if isinstance(block.decode, Hit):
            counts.update(block.decode.notes["counts"])
        else:
            rows = self._split(rows, positions, block.file)
            rows = _run_steps(self.cached_steps, rows, block.file, context)
        if isinstance(block.decode, Miss):
            kept = {name: n for name, n in counts.items() if not name.startswith(SECONDS)}
            block.decode.entry.write(block, rows, {"counts": kept, "problems": problems})
        rows = _run_steps(self.steps, rows, block.file, context)
        if not len(rows):
            return Chunk(None, 0, problems, counts)
        rows = self._checked(rows, block.file)
        checksum = sum(digest(column) for column in rows.columns)
        return Chunk(rows, checksum, problems, counts)

    def _split(self, rows: pa.RecordBatch, positions: Array, file: str) -> pa.RecordBatch:
        for split in self.splits:
            draws = uniform(key(split.seed, file), positions)
            kept = (split.low <= draws) & (draws < split.high)
            rows, positions = rows.filter(to_arrow(kept)), positions[kept]
        return rows

    def _checked(self, rows: pa.RecordBatch, file: str) -> pa.RecordBatch:
        for step in self.later:
            try:
                rows = with_needs(rows, step.needs)
            except ValueError as error:
                raise step.failure(error, file) from None
        for name, column in zip(rows.schema.names, rows.columns, strict=True):
            if self.batched and column.null_count and is_number(column.type):
                raise StageError(
                    f"{file}: column {quoted(name)} has null values, which a tensor cannot hold."
                    " Drop those rows with filter, fill them with map, or leave the column out."
                )
        return rows


def _run_steps(
    steps: Sequence[RowStep], rows: pa.RecordBatch, file: str, context: Context
) -> pa.RecordBatch:
    random_steps = 0  # numbering these alone keeps their draws the same however others are fused
    for step in steps:
        if not len(rows):
            break
        began = perf_counter()
        random_steps += step.random
        try:
            rows = with_needs(rows, step.needs)
            rows = step.run(rows, Context(context.counts, (*context.place, random_steps)))
        except Exception as error:
            raise step.failure(error, file) from error
        context.counts[SECONDS + step.label] += perf_counter() - began
    return rows
