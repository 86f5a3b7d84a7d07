"""Between columns of JSON and columns of one Arrow type, for whatever needs the one or other."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._base.arrays import Spans, is_number, strings
from .._base.json_values import JsonType, encoded, is_json, parts_of
from .formats.jsonl.tape import scan
from .formats.jsonl.values import Values

_ANY_DEPTH = 1 << 20


def values_of(column: pa.Array, name: str) -> Values:
    """A column of JSON, scanned. Its faults go by row."""
    opener, closer, nothing, null = strings(['{"":', "}\n", "", "null"])
    lines = pc.binary_join_element_wise(opener, column.storage.fill_null(null), closer, nothing)
    data, _, ends = Spans.of(lines)
    tape, found = scan(data[: ends[-1] if len(ends) else 0], _ANY_DEPTH)
    return Values(tape, found.roots, np.arange(len(column)), {}, name).at([""])


def typed(column: pa.Array) -> pa.Array:
    """As structs, lists or numbers if all its values fit one type, and otherwise as it is."""
    if not is_json(column.type):
        return column
    values = values_of(column, "")
    result = values.to_arrow(column.type.usual)
    return column if values.faults else result


def as_numbers(column: pa.Array) -> pa.Array:
    """`typed`, unless a column of JSON holds any text or object."""
    if is_json(column.type) and pc.any(pc.match_substring_regex(column.storage, '["{]')).as_py():
        return column
    return typed(column)


def portable(table: pa.Table) -> pa.Table:
    """With Parquet's own type for JSON, which other programs know."""
    columns = [rewrapped(c, pa.json_()) if is_json(c.type) else c for c in table.columns]
    return pa.table(columns, table.column_names)


def rewrapped(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """From one type of JSON to another."""
    return pa.chunked_array([kind.wrap_array(each.storage) for each in column.chunks], kind)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """Match the columns by name. One whose types differ is widened if that is exact, or is JSON."""
    tables, first = list(tables), tables[0].schema
    if any(map(is_json, first.types)) or any(table.schema != first for table in tables):
        columns = [table.columns for table in tables]
        schemas = [table.schema for table in tables]
        for name in first.names:
            indices = enumerate(schema.get_field_index(name) for schema in schemas)
            places = [(table, at) for table, at in indices if at >= 0]
            agreeing = _agreeing([columns[table][at] for table, at in places])
            for (table, at), column in zip(places, agreeing, strict=False):
                columns[table][at] = column
        tables = [pa.table(own, schema.names) for own, schema in zip(columns, schemas, strict=True)]
    return pa.concat_tables(tables, promote_options="permissive")


def _agreeing(columns: Sequence[pa.ChunkedArray]) -> list[pa.Array]:
    """Columns to put in their place; none if Arrow can join them as they are."""
    kinds = [column.type for column in columns]
    usual = _widest([kind.usual if is_json(kind) else kind for kind in kinds])
    if not any(map(is_json, kinds)) and usual is not None:
        wholes = {sum(map(pa.types.is_integer, parts_of(kind))) for kind in kinds}
        floats = any(map(pa.types.is_floating, parts_of(usual)))
        if not floats or max(wholes) <= sum(map(pa.types.is_integer, parts_of(usual))):
            return []
    arrays = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in columns]
    if not all(is_json(part) or _is_plain(part) for kind in kinds for part in parts_of(kind)):
        return list(map(typed, arrays))
    kind = JsonType.usually(pa.null() if usual is None else _as_read(usual))
    return [
        kind.wrap_array(each.storage) if is_json(each.type) else encoded(each.to_pylist(), kind)
        for each in arrays
    ]


def _widest(kinds: Sequence[pa.DataType]) -> pa.DataType | None:
    with suppress(pa.ArrowException):
        schemas = [pa.schema({"": kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return None


def _is_plain(kind: pa.DataType) -> bool:
    nested = pa.types.is_list(kind) or pa.types.is_struct(kind)
    return nested or is_number(kind) or kind in (pa.null(), pa.string())


def _as_read(kind: pa.DataType) -> pa.DataType:
    """JSON has one size of whole number, and one of float."""
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _as_read(field.type) for field in kind})
    if pa.types.is_list(kind):
        return pa.list_(_as_read(kind.value_type))
    if pa.types.is_floating(kind):
        return pa.float64()
    return pa.int64() if pa.types.is_integer(kind) else kind
