"""Giving a built-in stage one type, where a column that it reads is JSON."""

from typing import Any

import pyarrow as pa

from .._base.arrays import with_column
from .._base.errors import Fault
from .._base.json_values import is_json
from .._sources.json_columns import values_of
from .batches.functions import Renaming
from .rows.columns import Select, rename
from .rows.lengths import FilterByLength, Truncate
from .step import Step
from .windows.bucket import Bucketing


def with_one_type(
    step: Step[Any], rows: pa.RecordBatch, *, as_read: bool
) -> tuple[pa.RecordBatch, dict[int, Fault]]:
    """The rows as the stage needs them, and why some do not fit, by number.

    Unless they are `as_read`, a function may have kept just those that are of an unusual type.
    """
    run, misfits = step.run, dict[int, Fault]()
    moves = isinstance(run, Select | Renaming) or getattr(run, "func", None) is rename
    if moves or step.takes_json:
        return rows, misfits
    measures = run is None or isinstance(run, FilterByLength | Truncate | Bucketing)
    for name in step.needs:
        if is_json(rows[name].type):
            column, faults = _converted(rows[name], name, rows[name].type.usual, measures)
            if not as_read and len(faults) == len(rows) - rows[name].null_count:
                column, faults = _converted(rows[name], name, pa.null(), measures)
            rows, misfits = with_column(rows, name, column), faults | misfits
    return rows, misfits


def _converted(
    column: pa.Array, name: str, usual: pa.DataType, measures: bool
) -> tuple[pa.Array, dict[int, Fault]]:
    """A stage that only `measures` or cuts lists takes whatever they hold."""
    values = values_of(column, name)
    if measures and pa.types.is_list(values.commonest(usual)):
        values.converted(list)
        return column, values.faults
    return values.to_arrow(usual), values.faults
