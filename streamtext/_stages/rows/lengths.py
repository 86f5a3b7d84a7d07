"""Stages that go by the length of a row's lists, or change it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import (
    Array,
    Lists,
    lengths_of,
    offsets_of,
    strings,
    to_arrow,
    to_numpy,
    with_column,
)
from ..._base.errors import DataWarning, at_least, one_of
from ..._base.json_values import encoded, is_json
from ..._base.ranges import Ranges
from ..call import Call
from ..recipe import Recipe
from ..step import Context, Step, present
from .functions import keep


def add_filter_by_length(
    recipe: Recipe, call: Call, columns: tuple[str, ...], min_length: int, max_length: int | None
) -> Recipe:
    at_least(0, min_length=min_length)
    at_least(min_length, max_length=max_length)
    known = recipe.require(call, columns, "text", "tokens", "ids")
    step = Step(call, FilterByLength(columns, min_length, max_length), columns)
    return recipe.with_row_step(step, known)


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
        return rows if keeps.all() else keep(rows, to_arrow(keeps), context)


def add_truncate(
    recipe: Recipe, call: Call, columns: tuple[str, ...], length: int, side: str
) -> Recipe:
    at_least(1, length=length)
    one_of(("left", "right"), side=side)
    known = recipe.require(call, columns, "tokens", "ids")
    if any(side in known[name].special_ends for name in columns):
        warnings.warn(
            f"{call} cuts the special token off the {side} end of each long row. Pass"
            " max_length to tokenize instead, or truncate before add_tokens.",
            DataWarning,
            stacklevel=7,
        )
    step = Step(call, Truncate(columns, length, side), columns, optional=columns)
    return recipe.with_row_step(step, known)


@dataclass(frozen=True)
class Truncate:
    columns: Sequence[str]
    length: int
    side: str

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        shortened = np.zeros(len(rows), np.bool_)
        for name in present(self.columns, rows):
            if is_json(rows[name].type):
                shortened |= lengths_of(rows[name]) > self.length
                kept = slice(-self.length, None) if self.side == "left" else slice(self.length)
                values = [each and each[kept] for each in rows[name].to_pylist()]
                rows = with_column(rows, name, encoded(values, rows[name].type))
                continue
            lists = Lists.of(rows[name])
            excess = np.maximum(lists.lengths - self.length, 0)
            if excess.any():
                starts = lists.offsets[:-1] + excess * (self.side == "left")
                rows = with_column(rows, name, _rebuild(lists, starts, lists.lengths - excess))
                shortened |= excess > 0
        context.counts["rows_truncated"] += int(shortened.sum())
        return rows


def add_ends(
    recipe: Recipe, call: Call, column: str, bos: str | int | None, eos: str | int | None
) -> Recipe:
    known = recipe.require(call, [column], "tokens", "ids")
    sides = ("left",) * (bos is not None) + ("right",) * (eos is not None)
    if not sides:
        raise ValueError(f"{call}: give bos, eos or both")
    run = AddTokens(column, *(known[column].spell(call, token) for token in (bos, eos)))
    marked = replace(known[column], special_ends=known[column].special_ends + sides)
    return recipe.with_row_step(Step(call, run, (column,)), known.updated({column: marked}))


@dataclass(frozen=True)
class AddTokens:
    column: str
    bos: str | int | None
    eos: str | int | None

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        lists = Lists.of(rows[self.column])
        result = _rebuild(lists, lists.offsets[:-1], lists.lengths, self.bos, self.eos)
        return with_column(rows, self.column, result)


def _rebuild(
    lists: Lists,
    starts: Array,
    lengths: Array,
    first: str | int | None = None,
    last: str | int | None = None,
) -> pa.Array:
    """Lists of the values in the given ranges, between `first` and `last` where those are given."""
    ends = {place: token for place, token in [(0, first), (1, last)] if token is not None}
    added = _array_of(list(ends.values()), lists.values.type)
    values, offsets = lists.values.cast(added.type), offsets_of(lengths + len(ends))
    direct = pa.types.is_integer(values.type) and not values.null_count
    # Anything but ids is rearranged by its indices, with the added tokens numbered last.
    if direct:
        items, extra = to_numpy(values), to_numpy(added)
    else:
        items, extra = np.split(np.arange(len(values) + len(ends), dtype=np.int32), [len(values)])
    out = np.empty(int(offsets[-1]), items.dtype)
    Ranges.within(items, starts, lengths).copy(offsets[:-1] + (first is not None), out)
    for place, item in zip(ends, extra, strict=True):
        out[offsets[1:] - 1 if place else offsets[:-1]] = item
    result = to_arrow(out) if direct else pa.concat_arrays([values, added]).take(to_arrow(out))
    return Lists(result, offsets).to_arrow()


def _array_of(tokens: list[Any], kind: pa.DataType) -> pa.Array:
    """The usual cases come first, as `pa.array` imports pandas."""
    if pa.types.is_integer(kind) and all(type(token) is int for token in tokens):
        return to_arrow(np.array(tokens, np.int64)).cast(kind)
    if pa.types.is_string(kind) and all(type(token) is str for token in tokens):
        return strings(tokens)
    return pa.array(tokens, None if pa.types.is_null(kind) else kind)
