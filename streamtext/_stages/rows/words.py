"""Stages that split text into words, and look them up or count them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Lists, Spans, is_list, is_number, strings, to_arrow, with_column
from ..._base.errors import RowError, at_least, listed, quoted
from ..._text.subword import Engine
from ..._text.words.classes import IGNORED, Classes
from ..._text.words.counting import TokenCounts
from ..._text.words.encoder import Encoder, unknown_token
from ..._text.words.tokenizers import Tokens, UnsplitRows, WordTokenizer
from ..call import Call
from ..columns import Column
from ..recipe import Recipe
from ..step import Context, Step
from .labels import absent, cells_of, label_ids, spelt_out, without
from .subwords import SubwordOptions, add_encode


def add_tokenize(
    recipe: Recipe, call: Call, column: str, tokenizer: Any, lower: bool, ngrams: int, **others: Any
) -> Recipe:
    at_least(1, ngrams=ngrams)
    if isinstance(tokenizer, Engine):
        if lower or ngrams > 1:
            raise ValueError("tokenize: lower and ngrams do not apply to a subword tokenizer")
        return add_encode(recipe, call, column, tokenizer, SubwordOptions(**others))
    harmless = set() if others["parse_special_tokens"] else {"parse_special_tokens"}
    for name in sorted(others.keys() - call.defaults - harmless):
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
        return with_column(rows, self.column, self.tokenizer(rows[self.column], context.lenient))


def is_tokenized(recipe: Recipe, column: str) -> bool:
    """If so it holds words. Otherwise it may hold words or labels."""
    made = (call.options["column"] for call in recipe.calls if call.name == "tokenize")
    return recipe.columns[column].kind == "tokens" or column in made


def add_to_ids(
    recipe: Recipe,
    call: Call,
    column: str,
    vocab: Encoder,
    multi_hot: bool,
    names: tuple[str, ...] | None = None,
) -> Recipe:
    known = recipe.require(call, [column], "text", "tokens", hint="It has ids already.")
    if multi_hot and (vocab.default or 0) not in range(len(vocab.tokens)):
        raise ValueError(f"{call}: the vocabulary is empty, or its default index lies outside it")
    kinds: Mapping[str, Any] = {"tokens": "ids", "text": "label", "unknown": "unknown"}
    kind: Any = "matrix" if multi_hot else kinds[known[column].kind]
    run = ToIds(
        column, vocab, multi_hot=multi_hot, words=is_tokenized(recipe, column), names=names or ()
    )
    opening, closing = (
        tuple(vocab.find(token) if isinstance(token, str) else None for token in tokens)
        for tokens in (known[column].opening, known[column].closing)
    )
    ids = Column(kind, vocab, opening, closing)
    return recipe.with_row_step(Step(call, run, (column,)), known.updated({column: ids}))


@dataclass(frozen=True)
class ToIds:
    column: str
    encoder: Encoder
    tokenizer: WordTokenizer | None = None  # set by fusing: the column is still text
    multi_hot: bool = False
    words: bool = False  # otherwise lists may hold words or labels
    names: tuple[str, ...] = ()  # what the column's numbers stand for

    def prepare(self) -> None:
        self.encoder.encode(Spans.of(strings([])))

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        array = rows[self.column]
        labels = self.multi_hot or (self.tokenizer is None and not is_list(array.type))
        # Lists of numbers may be ids already, which a default index would swallow in silence.
        tags = not self.words and self.tokenizer is None and self.encoder.default is None
        if labels or tags:
            return self._labelled(rows, labels, context)
        tokens = _tokens(array, self.tokenizer, self.encoder.default is None, context.lenient)
        ids, unknown = self.encoder.encode(tokens.spans, partial(self._unknown_word, tokens))
        context.counts["words"] += len(ids)
        context.counts["unknown_words"] += unknown
        return with_column(rows, self.column, Lists(to_arrow(ids), tokens.offsets).to_arrow())

    @cached_property
    def _classes(self) -> Classes:
        return Classes(self.encoder.tokens.to_pylist(), self.names)

    def _labelled(self, rows: pa.RecordBatch, labels: bool, context: Context) -> pa.RecordBatch:
        """Unless they are `labels` for whole rows, they are lists of tags or of words."""
        array = rows[self.column]
        cells, offsets = cells_of(array)
        ids = self._as_written(cells)
        faults = absent(array) if labels else {}
        if ids is None:
            ids, bad = label_ids(cells, offsets, self._classes, partial(self._unknown, labels))
            faults |= bad
        if self.multi_hot:
            column = self._marked(ids, offsets)
        elif labels:
            column = to_arrow(ids)
        else:
            context.counts["words"] += len(ids)
            column = Lists(to_arrow(ids), offsets).to_arrow()
        return without(with_column(rows, self.column, column), faults, context)

    def _as_written(self, cells: pa.Array) -> Array | None:
        """The ids, if the vocabulary has one for each label just as it is spelt."""
        if self.names:
            return None
        spans = Spans.of(spelt_out(cells)).padded()
        try:
            return self.encoder.encode(spans, lambda token, _: KeyError(token))[0]
        except KeyError:
            return None

    def _marked(self, ids: Array, offsets: Array) -> pa.Array:
        marks = np.zeros((len(offsets) - 1, len(self.encoder.tokens)), np.float32)
        real = ids != IGNORED
        marks[np.repeat(np.arange(len(marks)), np.diff(offsets))[real], ids[real]] = 1
        return pa.FixedSizeListArray.from_arrays(to_arrow(marks.ravel()), marks.shape[1])

    def _unknown_word(self, tokens: Tokens, token: str, number: int) -> RowError:
        return self._unknown(False, token, int(tokens.offsets.searchsorted(number, "right")) - 1)

    def _unknown(self, is_label: bool, token: str, row: int) -> RowError:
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
            column = rows[name].drop_null()
            if self.labels and tokenizer is None:
                column = cells_of(column).values.drop_null()
            counts.add(_tokens(column, tokenizer, self.labels, False).spans)
        return counts.to_arrow()


def add_count_values(recipe: Recipe, column: str) -> Recipe:
    call = Call("count", {"column": column}, bare=1)
    known = recipe.require(call, [column])
    return recipe.with_row_step(Step(call, partial(count_values, column), (column,)), known)


def count_values(column: str, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    """The distinct values of a chunk, or the distinct items of its lists, and their counts."""
    values = Lists.of(rows[column]).values if is_list(rows[column].type) else rows[column]
    return pa.RecordBatch.from_struct_array(values.value_counts())


def _tokens(
    array: pa.Array, tokenizer: WordTokenizer | None, labels: bool, lenient: bool
) -> Tokens:
    """Numbers and booleans are spelt out: in lists, only if those may hold `labels`."""
    if tokenizer is not None:
        return tokenizer.split(array, lenient)
    if not is_list(array.type):
        return Tokens.of(spelt_out(array))
    if labels and is_number(array.type.value_type):
        cells, offsets = Lists.of(array)
        return Tokens.of(Lists(spelt_out(cells), offsets).to_arrow())
    return Tokens.of(array)
