"""Row stages that make and edit lists of tokens or ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import (
    Array,
    Lists,
    is_list,
    offsets_of,
    strings,
    to_arrow,
    to_numpy,
    with_column,
)
from ..._base.ranges import Ranges
from ..._text.words.counting import TokenCounts
from ..._text.words.encoder import Encoder
from ..._text.words.tokenizers import Tokens, WordTokenizer
from ..step import Context


@dataclass(frozen=True)
class Tokenize:
    column: str
    tokenizer: WordTokenizer

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        return with_column(rows, self.column, self.tokenizer(rows[self.column]))


@dataclass(frozen=True)
class ToIds:
    column: str
    encoder: Encoder
    tokenizer: WordTokenizer | None = None  # set by fusing: the column is still text

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        array = rows[self.column]
        labels = self.tokenizer is None and not is_list(array.type)
        if labels and array.null_count:
            raise ValueError("a label is null. Drop those rows with filter, or fill them with map")
        tokens = _tokens(array, self.tokenizer)
        ids, unknown = self.encoder.encode(tokens.spans)
        if labels:
            return with_column(rows, self.column, to_arrow(ids))
        context.counts["words"] += len(ids)
        context.counts["unknown_words"] += unknown
        return with_column(rows, self.column, Lists(to_arrow(ids), tokens.offsets).to_arrow())


@dataclass(frozen=True)
class CountTokens:
    """Turns a chunk into its distinct tokens and their counts."""

    columns: Mapping[str, WordTokenizer | None]  # fusing sets the tokenizers

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        counts = TokenCounts()
        for name, tokenizer in self.columns.items():
            counts.add(_tokens(rows[name].drop_null(), tokenizer).spans)
        return counts.to_arrow()


def _tokens(array: pa.Array, tokenizer: WordTokenizer | None) -> Tokens:
    return Tokens.of(array) if tokenizer is None else tokenizer.split(array)


@dataclass(frozen=True)
class Truncate:
    columns: Sequence[str]
    length: int
    side: str

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        shortened = np.zeros(len(rows), np.bool_)
        for name in self.columns:
            lists = Lists.of(rows[name])
            excess = np.maximum(lists.lengths - self.length, 0)
            if excess.any():
                starts = lists.offsets[:-1] + excess * (self.side == "left")
                rows = with_column(rows, name, _rebuild(lists, starts, lists.lengths - excess))
                shortened |= excess > 0
        context.counts["rows_truncated"] += int(shortened.sum())
        return rows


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
