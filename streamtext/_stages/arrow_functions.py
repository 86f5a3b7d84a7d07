"""A user's function of Arrow data gets structs in place of JSON. What it leaves alone is kept."""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence

import pyarrow as pa

from .._base.json_values import has_json, is_json
from .._sources.json_columns import typed


def as_structs(rows: pa.RecordBatch) -> pa.RecordBatch:
    if not has_json(rows):
        return rows
    return pa.RecordBatch.from_arrays(list(map(typed, rows.columns)), rows.schema.names)


def restored(result: pa.RecordBatch, given: pa.RecordBatch, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Put back the JSON of `rows` wherever the result has only values that it was `given`."""
    if given is rows:
        return result
    names, columns = result.schema.names, result.columns
    fields = set(zip(given.schema.names, given.schema.types, strict=True))
    shared = [n for n, c in zip(names, columns, strict=True) if (n, c.type) in fields]
    for name, exact, shown in zip(rows.schema.names, rows.columns, given.columns, strict=True):
        if not is_json(exact.type) or is_json(shown.type):
            continue
        for number, column in enumerate(result.columns):
            if _is_same(column, shown):
                columns[number] = exact
            elif names[number] == name and name in shared and columns[number].type == shown.type:
                # Rows were moved or dropped. The other columns tell apart 2 and 2.0, if they can.
                origins = rows_among(result, given, shared) or rows_among(result, given, [name])
                columns[number] = exact.take(origins) if origins else column
    return pa.RecordBatch.from_arrays(columns, names)


def stayed(result: pa.Table, given: pa.RecordBatch) -> bool:
    """Whether the rows are where they were, going by a column that was handed on untouched."""
    columns = [each.chunk(0) for each in result.columns if each.num_chunks == 1]
    kept = {_memory(each) for each in columns if any(each.buffers())}
    return not kept.isdisjoint(map(_memory, given.columns))


def _memory(column: pa.Array) -> Hashable:
    addresses = tuple(part.address for part in column.buffers() if part)
    return column.type.id, column.offset, len(column), addresses


def _is_same(column: pa.Array, other: pa.Array) -> bool:
    """By memory, as two columns may be equal as structs and not as JSON."""
    return column.type == other.type and _memory(column) == _memory(other)


def rows_among(result: pa.RecordBatch, given: pa.RecordBatch, names: Sequence[str]) -> list[int]:
    """The given row that each row of the result equals in these columns; empty if any is new."""
    places = defaultdict[str, deque[int]](deque)
    for number, row in enumerate(given.select(names).to_pylist()):
        places[repr(row)].append(number)
    origins = []
    for row in result.select(names).to_pylist():
        if not (alike := places[repr(row)]):
            return []
        origins.append(alike[0])
        alike.rotate(-1)
    return origins
