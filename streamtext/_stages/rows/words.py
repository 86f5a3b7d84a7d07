"""Stages that split text into words, and look them up or count them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Lists, Spans, is_list, strings, to_arrow, with_column
from ..._base.errors import RowError, at_least, listed, quoted
from ..._text.subword import Engine
from ..._text.words.counting import TokenCounts
from ..._text.words.encoder import Encoder, unknown_token
from ..._text.words.tokenizers import Tokens, UnsplitRows, WordTokenizer
from ..call import Call
from ..columns import Column
from ..recipe import Recipe
from ..step import Context, Step
from .subwords import SubwordOptions, add_encode


def add_tokenize(
    recipe: Recipe, call: Call, column: str, tokenizer: Any, lower: bool, ngrams: int, **others: Any
) -> Recipe:
    at_least(1, ngrams=ngrams)
    if isinstance(tokenizer, Engine):
        if lower or ngrams > 1:
            raise ValueError("tokenize: lower and ngrams do not apply to a subword tokenizer")
        return add_encode(recipe, call, column, tokenizer, SubwordOptions(**others))
    for name in sorted(others.keys() - call.defaults):
        raise ValueError(f"{call}: {name} needs a subword tokenizer")
    known = recipe.require(call, [column], "text", hint="It is tokenized already.")
    words = WordTokenizer(tokenizer, lower, ngrams, UnsplitRows(str(call)))
    foreign, run = callable(tokenizer), Tokenize(column, words)
    step = Step(call, run, (column,), foreign, function=tokenizer if foreign else None)
    tokens = Column("unknown" if foreign else "tokens")
    return recipe.with_row_step(step, known.updated({column: tokens}))


@dataclass(frozen=True)
class Tokenize:
    column: str
    tokenizer: WordTokenizer

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        return with_column(rows, self.column, self.tokenizer(rows[self.column]))


def add_to_ids(recipe: Recipe, call: Call, column: str, vocab: Encoder, multi_hot: bool) -> Recipe:
    known = recipe.require(call, [column], "text", "tokens", hint="It has ids already.")
    if multi_hot and (vocab.default or 0) not in range(len(vocab.tokens)):
        raise ValueError(f"{call}: the vocabulary is empty, or its default index lies outside it")
    kinds: Mapping[str, Any] = {"tokens": "ids", "text": "label", "unknown": "unknown"}
    kind: Any = "matrix" if multi_hot else kinds[known[column].kind]
    run = ToIds(column, vocab, multi_hot=multi_hot, words=known[column].kind == "tokens")
    ids = replace(known[column], kind=kind, codec=vocab)
    return recipe.with_row_step(Step(call, run, (column,)), known.updated({column: ids}))


@dataclass(frozen=True)
class ToIds:
    column: str
    encoder: Encoder
    tokenizer: WordTokenizer | None = None  # set by fusing: the column is still text
    multi_hot: bool = False
    words: bool = False  # otherwise lists may hold words or labels

    def prepare(self) -> None:
        self.encoder.encode(Spans.of(strings([])))

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        array = rows[self.column]
        labels = self.multi_hot or (self.tokenizer is None and not is_list(array.type))
        if labels and array.null_count:
            raise ValueError("a label is null. Drop those rows with filter, or fill them with map")
        # Lists of numbers may be ids already, which a default index would swallow in silence.
        tokens = _tokens(array, self.tokenizer, labels or self.encoder.default is None)
        ids, unknown = self.encoder.encode(tokens.spans, partial(self._unknown, labels, tokens))
        if self.multi_hot:
            return with_column(rows, self.column, self._marked(ids, tokens.offsets))
        if labels:
            return with_column(rows, self.column, to_arrow(ids))
        context.counts["words"] += len(ids)
        context.counts["unknown_words"] += unknown
        return with_column(rows, self.column, Lists(to_arrow(ids), tokens.offsets).to_arrow())

    def _marked(self, ids: Array, offsets: Array) -> pa.Array:
        marks = np.zeros((len(offsets) - 1, len(self.encoder.tokens)), np.float32)
        marks[np.repeat(np.arange(len(marks)), np.diff(offsets)), ids] = 1
        return pa.FixedSizeListArray.from_arrays(to_arrow(marks.ravel()), marks.shape[1])

    def _unknown(self, is_label: bool, tokens: Tokens, token: str, number: int) -> RowError:
        row = int(tokens.offsets.searchsorted(number, "right")) - 1
        remedy = "the vocabulary from all the rows, before any split, or drop these with filter"
        if is_label:
            known = listed(self.encoder.tokens.to_pylist(), 10) or "nothing"
            cause = f"the label {quoted(token)} is not in the vocabulary, which holds {known}"
            return RowError(f"{cause}. Build {remedy}", row)
        advice = "" if self.words else f". If it is a label, build {remedy}"
        return RowError(unknown_token(token) + advice, row)


def add_count(recipe: Recipe, names: tuple[str, ...], labels: bool) -> Recipe:
    call = Call("build_vocab", {"columns": names}, bare=1)
    known = recipe.require(call, names, "text", "tokens", hint="Build it before to_ids.")
    run = CountTokens(dict.fromkeys(names), labels)
    return recipe.with_row_step(Step(call, run, names), known)


@dataclass(frozen=True)
class CountTokens:
    """Turns a chunk into its distinct tokens and their counts."""

    columns: Mapping[str, WordTokenizer | None]  # fusing sets the tokenizers
    labels: bool = False

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        counts = TokenCounts()
        for name, tokenizer in self.columns.items():
            counts.add(_tokens(rows[name].drop_null(), tokenizer, self.labels).spans)
        return counts.to_arrow()


def add_count_values(recipe: Recipe, column: str) -> Recipe:
    call = Call("count", {"column": column}, bare=1)
    known = recipe.require(call, [column])
    return recipe.with_row_step(Step(call, partial(count_values, column), (column,)), known)


def count_values(column: str, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    """The distinct values of a chunk, or the distinct items of its lists, and their counts."""
    values = Lists.of(rows[column]).values if is_list(rows[column].type) else rows[column]
    return pa.RecordBatch.from_struct_array(values.value_counts())


def _tokens(array: pa.Array, tokenizer: WordTokenizer | None, labels: bool) -> Tokens:
    """Whole numbers and booleans are spelt out: in lists, only if those may hold `labels`."""
    if tokenizer is not None:
        return tokenizer.split(array)
    kind = array.type.value_type if labels and is_list(array.type) else array.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        array = array.cast(pa.list_(pa.string()) if is_list(array.type) else pa.string())
    return Tokens.of(array)
