"""Running a recipe's row and batch stages on rows that are at hand, in the calling thread."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import from_rows, snapshot
from ..._base.errors import Fault, StageError, listed, no_such_column
from ..._base.json_values import has_json
from ..._base.names import spelling_of
from ..._recipe.fusing import fuse
from ..._stages.batches.batch import Batch
from ..._stages.batches.collate import StoredRows
from ..._stages.one_type import with_one_type
from ..._stages.recipe import Recipe
from ..._stages.step import Context, Step, new_counts, with_needs
from ..._stages.windows.window import Chunked, Grouping, Window

_WHERE = "the input"


class AtOnce:
    """A stage is passed over if the rows have none of its columns, as they may have no labels."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._row_steps = recipe, fuse(recipe.branches[0].steps)
        self.labels = [str(call) for call in recipe.calls[1:] if call is not recipe.batching]
        self._lock = threading.RLock()  # a user's function may not be thread-safe

    def __call__(self, given: Sequence[Mapping[str, Any]]) -> Any:
        if not given or not all(isinstance(row, Mapping) and row for row in given):
            raise TypeError(f"expected one or more strings or dicts, got {given!r:.60}")
        context, recipe = Context(new_counts(), (), lenient=True), self._recipe
        rows = self._rows(from_rows(snapshot(given)), context)
        columns = {name: Chunked(pa.chunked_array([rows[name]])) for name in rows.schema.names}
        window = Window(StoredRows(columns), np.arange(len(rows)), None)
        for step in recipe.window_steps[1:]:  # those that follow the batching
            window = self._run(step, window, context)
        whole = Grouping(window.order, np.array([0, len(rows)]))
        values = window.rows.collate(whole, recipe.layouts).values
        batch = Batch({name: next(iter(each)) for name, each in values.items()})
        for later in recipe.batch_steps:
            batch = self._run(later, batch, context)
        return batch

    def _rows(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        ran = False
        for step in self._row_steps:
            names = rows.schema.names
            present = [name for name in step.needs if spelling_of(name, names)]
            if step.needs and not present:
                continue
            for absent in sorted({*step.needs} - {*present, *step.optional}):
                raise StageError._in(step.label, _WHERE, no_such_column(absent, names))
            rows = with_needs(rows, present)
            if has_json(rows):
                needy = replace(step, needs=tuple(present))
                rows, misfits = with_one_type(needy, rows, as_read=False)
                _refuse(step, misfits)
            rows = self._run(step, rows, context)
            _refuse(step, context.bad_records)
            ran |= bool(present) and not set(step.needs) <= set(step.optional)
        if not ran and (needed := self._needed()):
            raise ValueError(
                f"the stages need a column such as {listed(needed)}, but the input gives"
                f" {listed(rows.schema.names)}"
            )
        if not len(rows):
            raise ValueError("the stages left no row to make a batch of")
        return rows

    def _needed(self) -> dict[str, None]:
        steps = self._row_steps
        return {name: None for step in steps for name in step.needs if name not in step.optional}

    def _run(self, step: Step[Any], value: Any, context: Context) -> Any:
        try:
            with self._lock if step.foreign else nullcontext():
                return step.run(value, context)
        except Exception as error:
            raise step.failure(error, _WHERE) from error


def _refuse(step: Step[Any], faults: Mapping[int, Fault]) -> None:
    """A caller needs a row for each input, so none is skipped."""
    for row, fault in faults.items():
        raise StageError._in(step.label, f"row {row + 1} of {_WHERE}", str(fault))
