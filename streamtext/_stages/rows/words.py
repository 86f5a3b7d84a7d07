"""Stages that split text into words, and look them up or count them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ..._base.arrays import Lists, Spans, is_list, strings, to_arrow, with_column
from ..._base.errors import at_least, listed
from ..._base.names import call
from ..._text.subword import engine_of, is_subword
from ..._text.words.counting import TokenCounts
from ..._text.words.encoder import Encoder
from ..._text.words.tokenizers import Tokens, UnsplitRows, WordTokenizer
from ..columns import Column
from ..recipe import Recipe
from ..step import Context, Step
from .subwords import SubwordOptions, add_encode


def add_tokenize(
    recipe: Recipe, column: str, tokenizer: Any, lower: bool, ngrams: int, options: SubwordOptions
) -> Recipe:
    at_least(1, ngrams=ngrams)
    if is_subword(tokenizer):
        engine = engine_of(tokenizer, options.parse_special_tokens)
        if lower or ngrams > 1:
            raise ValueError("tokenize: lower and ngrams do not apply to a subword tokenizer")
        return add_encode(recipe, column, engine, options)
    label = call("tokenize", column, tokenizer, lower=lower or None, ngrams=ngrams > 1 and ngrams)
    for name in options.changed():
        raise ValueError(f"{label}: {name} needs a subword tokenizer")
    known = recipe.require(label, [column], "text", hint="It is tokenized already.")
    words = WordTokenizer(tokenizer, lower, ngrams, UnsplitRows(label))
    foreign, run = callable(tokenizer), Tokenize(column, words)
    step = Step(label, run, (column,), foreign, function=tokenizer if foreign else None)
    tokens = Column("unknown" if foreign else "tokens")
    return recipe.with_row_step(step, known.updated({column: tokens}))


@dataclass(frozen=True)
class Tokenize:
    column: str
    tokenizer: WordTokenizer

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        return with_column(rows, self.column, self.tokenizer(rows[self.column]))


def add_to_ids(recipe: Recipe, column: str, encoder: Encoder) -> Recipe:
    label = call("to_ids", column, encoder)
    known = recipe.require(label, [column], "text", "tokens", hint="It has ids already.")
    kinds: Mapping[str, Any] = {"tokens": "ids", "text": "label", "unknown": "unknown"}
    ids = replace(known[column], kind=kinds[known[column].kind], codec=encoder)
    step = Step(label, ToIds(column, encoder), (column,))
    return recipe.with_row_step(step, known.updated({column: ids}))


@dataclass(frozen=True)
class ToIds:
    column: str
    encoder: Encoder
    tokenizer: WordTokenizer | None = None  # set by fusing: the column is still text

    def prepare(self) -> None:
        self.encoder.encode(Spans.of(strings([])))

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


def add_count(recipe: Recipe, names: tuple[str, ...]) -> Recipe:
    label = f"build_vocab({listed(names)})"
    known = recipe.require(label, names, "text", "tokens", hint="Build it before to_ids.")
    return recipe.with_row_step(Step(label, CountTokens(dict.fromkeys(names)), names), known)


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
