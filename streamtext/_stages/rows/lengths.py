"""Stages that go by the length of a row's lists, or change it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import (
    Array,
    Lists,
    is_list,
    lengths_of,
    offsets_of,
    strings,
    to_arrow,
    to_numpy,
    with_column,
)
from ..._base.errors import at_least, one_of
from ..._base.json_values import encoded, is_json
from ..._base.ranges import Ranges
from ..._text.subword import Engine
from ..call import Call
from ..columns import Column, Columns
from ..recipe import Recipe
from ..step import Context, Step, present
from .functions import keep
from .subwords import Encode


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


Tokens = tuple[str | int | None, ...]


def add_truncate(
    recipe: Recipe,
    call: Call,
    columns: tuple[str, ...],
    length: int,
    side: str,
    literal: bool = False,
) -> Recipe:
    """`literal` cuts just these columns, special tokens and all, as a stored preprocessor may."""
    at_least(1, length=length)
    one_of(("left", "right"), side=side)
    known = recipe.require(call, columns, "tokens", "ids")
    ends = {} if literal else _ends(known, columns, side)
    leaders = {} if literal else _leaders(known, columns, ends)
    call = replace(call, traits=frozenset({"keeps ends"} if ends or leaders else ()))
    run = Truncate(columns, length, side, ends, leaders)
    return recipe.with_row_step(Step(call, run, columns, optional=columns), known)


def _ends(known: Columns, columns: Sequence[str], side: str) -> dict[str, Tokens]:
    """The special tokens on that side of each column that has any, from the outermost inwards."""

    def of(column: Column) -> Tokens:
        return column.opening if side == "left" else column.closing[::-1]

    ends = {name: of(known[name]) for name in columns if of(known[name])}
    subwords = [each for each in known.known.values() if isinstance(each.codec, Engine)]
    if not ends and subwords and subwords[-1].kind == "unknown" and of(subwords[-1]):
        # A function may have moved the ids to a column of another name.
        return {name: of(subwords[-1]) for name in columns[:1] if known[name] == Column()}
    return ends


def _leaders(known: Columns, columns: Sequence[str], ends: Mapping[str, Tokens]) -> dict[str, str]:
    """For each column that may have a value for each token, the column of those tokens."""
    leaders = {name: next(iter(ends)) for name in columns if ends and not known[name].codec}
    leaders = {name: leader for name, leader in leaders.items() if name not in ends}
    for leader in columns:
        ids = known[leader]
        if isinstance(ids.codec, Engine) and ids.family is not None:
            for name, each in known.known.items():
                if each.family == ids.family and not isinstance(each.codec, Engine):
                    leaders[name] = leader
    return leaders


@dataclass(frozen=True)
class Truncate:
    columns: Sequence[str]
    length: int
    side: str
    ends: Mapping[str, Tokens]
    leaders: Mapping[str, str]

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        given = rows
        shortened = np.zeros(len(rows), np.bool_)
        for name in present(list(dict.fromkeys([*self.columns, *self.leaders])), rows):
            if name not in self.columns and not is_list(rows[name].type):
                continue
            if is_json(rows[name].type):
                shortened |= lengths_of(rows[name]) > self.length
                kept = slice(-self.length, None) if self.side == "left" else slice(self.length)
                values = [each and each[kept] for each in rows[name].to_pylist()]
                rows = with_column(rows, name, encoded(values, rows[name].type))
                continue
            lists = Lists.of(rows[name])
            excess = np.maximum(lists.lengths - self.length, 0)
            if not excess.any():
                continue
            spared = self._spared(name, lists)
            leader = self.leaders.get(name)
            if leader and leader in given.schema.names and is_list(given[leader].type):
                ids = Lists.of(given[leader])
                lined_up = ids.lengths == lists.lengths
                spared = np.where(lined_up, self._spared(leader, ids), spared)
                if name not in self.columns:
                    excess = excess * lined_up
            rows = with_column(rows, name, self._cut(lists, excess, spared))
            shortened |= excess > 0
        context.counts["rows_truncated"] += int(shortened.sum())
        return rows

    def _spared(self, name: str, lists: Lists) -> Array:
        """How many special tokens each row has on the side that is cut."""
        counts = np.zeros(len(lists.lengths), np.int64)
        for depth, token in enumerate(self.ends.get(name, ())[: self.length]):
            counts += (counts == depth) & _holds(lists, token, depth, self.side)
        return counts

    def _cut(self, lists: Lists, excess: Array, spared: Array) -> pa.Array:
        starts = lists.offsets[:-1]
        lengths = lists.lengths - excess
        if not spared.any():
            return _rebuild(lists, starts + excess * (self.side == "left"), lengths)
        # Each row is the two ranges around its cut.
        before = spared if self.side == "left" else lengths - spared
        both_starts = np.column_stack([starts, starts + before + excess]).ravel()
        both_lengths = np.column_stack([before, lengths - before]).ravel()
        halves = _rebuild(lists, both_starts, both_lengths)
        return Lists(halves.values, offsets_of(lengths)).to_arrow()


def _holds(lists: Lists, token: str | int | None, depth: int, side: str) -> Array:
    """Whether each row has this token, `depth` places from that end."""
    holds = lists.lengths > depth
    if token is None or not holds.any():
        return holds
    places = lists.offsets[:-1] + depth if side == "left" else lists.offsets[1:] - 1 - depth
    found = lists.values.take(to_arrow(places[holds]))
    if isinstance(token, str) != pa.types.is_string(found.type):  # a function has changed them
        return np.zeros_like(holds)
    wanted = strings([token]) if isinstance(token, str) else to_arrow(np.array([token]))
    holds[holds.copy()] = to_numpy(pc.is_in(found, wanted).cast(pa.int8()))
    return holds


def add_ends(
    recipe: Recipe,
    call: Call,
    column: str,
    bos: str | int | None,
    eos: str | int | None,
    literal: bool = False,
) -> Recipe:
    """`literal` adds `eos` even to a row that has it, as a stored preprocessor may."""
    known = recipe.require(call, [column], "tokens", "ids")
    if bos is None and eos is None:
        raise ValueError(f"{call}: give bos, eos or both")
    own = known[column]
    first = own.spell(call, bos)
    last = own.spell(call, eos)
    surplus = 0
    # Columns beside the ids get their own call, so each must grow by one in every row.
    alone = (
        own.family is not None and [c.family for c in known.known.values()].count(own.family) == 1
    )
    if isinstance(own.codec, Engine) and isinstance(last, int) and alone and not literal:
        spelt = own.codec.parses_special or own.codec.decode([last]) in own.codec.matched
        surplus = spelt + (own.closing[-1:] == (last,))
        recipe = _refusing_spelt_end(recipe, own.codec, last)
    call = replace(call, traits=frozenset({"one end token"} if surplus else ()))
    opening = own.opening if first is None else (first, *own.opening)
    closed = last is None or (surplus and own.closing[-1:] == (last,))
    marked = replace(own, opening=opening, closing=own.closing if closed else (*own.closing, last))
    step = Step(call, AddTokens(column, first, last, surplus), (column,))
    return recipe.with_row_step(step, known.updated({column: marked}))


def _refusing_spelt_end(recipe: Recipe, engine: Engine, end: int) -> Recipe:
    def told(step: Step[Any]) -> Step[Any]:
        if isinstance(step.run, Encode) and step.run.engine.name == engine.name:
            return replace(step, run=step.run.ended_by(end))
        return step

    branches = (replace(each, steps=tuple(map(told, each.steps))) for each in recipe.branches)
    return replace(recipe, branches=tuple(branches))


@dataclass(frozen=True)
class AddTokens:
    column: str
    bos: str | int | None
    eos: str | int | None
    surplus: int = 0  # how often a row may end with `eos` already: by its text, and its tokenizer

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        lists = Lists.of(rows[self.column])
        had = np.zeros_like(lists.lengths)
        for depth in range(self.surplus):
            had += (had == depth) & _holds(lists, self.eos, depth, "right")
        result = _rebuild(lists, lists.offsets[:-1], lists.lengths - had, self.bos, self.eos)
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
