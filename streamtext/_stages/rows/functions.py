"""Row stages that choose rows and columns, or call the user's function."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import (
    admitted,
    as_text,
    from_rows,
    is_number,
    lengths_of,
    strings,
    to_arrow,
    with_column,
)
from ..._base.errors import quoted
from ..._base.stopping import until_stopped
from ..step import Context


@dataclass(frozen=True)
class UserFunction:
    function: Callable[..., Any]
    seed: int | None  # if not None, the function also takes a random generator

    def bind(self, context: Context) -> Callable[[Any], Any]:
        if self.seed is None:
            return self.function
        generator = context.generator(self.seed)
        return lambda value: self.function(value, generator)

    def on_each(self, rows: pa.RecordBatch, context: Context) -> list[Any]:
        function = self.bind(context)  # `map` would take its StopIteration for the end of the rows
        return [function(row) for row in until_stopped(rows.to_pylist())]


def map_rows(user: UserFunction, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    results = user.on_each(rows, context)
    for result in results:
        if not isinstance(result, Mapping) or not result:
            raise TypeError(f"the function must return the row as a dict, but gave {result!r:.60}")
    return from_rows(results)


def map_chunk(user: UserFunction, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    result = user.bind(context)(rows)
    if not isinstance(result, Mapping | pa.RecordBatch | pa.Table):
        raise TypeError(
            "the function must return a pyarrow RecordBatch or Table, or a dict of columns,"
            f" but gave a {type(result).__name__}"
        )
    table = pa.table(dict(result) if isinstance(result, Mapping) else result)
    if not table.num_columns:
        raise TypeError("the function gave no columns. It must return all those to keep")
    columns = [column.combine_chunks() for column in table.columns]
    return admitted(pa.RecordBatch.from_arrays(columns, table.column_names))


def filter_rows(user: UserFunction, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    keeps = np.fromiter(map(bool, user.on_each(rows, context)), np.bool_, len(rows))
    return _keep(rows, to_arrow(keeps), context)


def filter_chunk(user: UserFunction, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    return _keep(rows, user.bind(context)(rows), context)


def _keep(rows: pa.RecordBatch, keeps: Any, context: Context) -> pa.RecordBatch:
    kept = rows.filter(keeps.combine_chunks() if isinstance(keeps, pa.ChunkedArray) else keeps)
    context.counts["rows_filtered"] += len(rows) - len(kept)
    return kept


@dataclass(frozen=True)
class FilterByLength:
    columns: Sequence[str]
    shortest: int
    longest: int | None

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        lengths = np.stack([lengths_of(rows[name]) for name in self.columns])
        keeps = lengths.min(axis=0) >= self.shortest
        if self.longest is not None:
            keeps &= lengths.max(axis=0) <= self.longest
        return rows if keeps.all() else _keep(rows, to_arrow(keeps), context)


@dataclass(frozen=True)
class Select:
    columns: Sequence[str]

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        return rows.select(self.columns)


def rename(mapping: Mapping[str, str], rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    return rows.rename_columns(renamed(rows.schema.names, mapping))


def renamed(names: Sequence[str], mapping: Mapping[str, str]) -> list[str]:
    result = [mapping.get(name, name) for name in names]
    for name, count in Counter(result).items():
        if count > 1:
            raise ValueError(f"two columns would be named {quoted(name)}. Drop one with select")
    return result


@dataclass(frozen=True)
class JoinColumns:
    columns: Sequence[str]
    into: str
    separator: str
    keep: bool

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        parts = [rows[name] for name in self.columns]
        parts = [p.cast(pa.string()) if is_number(p.type) else as_text(p) for p in parts]
        [separator] = strings([self.separator])
        joined = pc.binary_join_element_wise(*parts, separator, null_handling="replace")
        if not self.keep:
            rows = rows.drop_columns([name for name in self.columns if name != self.into])
        return with_column(rows, self.into, joined)


def tidy_labels(column: str, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    """Spell " 3" and "3.0" as "3"."""
    labels = as_text(rows[column]).dictionary_encode()
    names = pc.utf8_trim_whitespace(labels.dictionary)
    names = pc.replace_substring_regex(names, r"^(-?\d+)\.0*$", r"\1")
    return with_column(rows, column, names.take(labels.indices))
