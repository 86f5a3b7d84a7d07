"""The row stage that turns text into a subword tokenizer's ids."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import Array, Lists, is_list, offsets_of, strings, to_arrow, with_column
from ..._base.errors import RowError, at_least, one_of, quoted
from ..._base.names import as_names
from ..._text.subword import Engine, SubwordEncoder
from ..._text.subword.meant import Meant
from ..._text.subword.templates import FIRST, SECOND, Template
from ..call import Call
from ..columns import Codec, Column, Columns
from ..recipe import Recipe
from ..step import Context, Step
from .aligning import IGNORED, Labels, Words, texts_of
from .fitting import TRUNCATIONS, Placing, shortened, windows

_TWO_TEXTS = [pa.string(), pa.string()]


class SubwordOptions(NamedTuple):
    pair: str | None
    max_length: int | None
    add_special_tokens: bool
    parse_special_tokens: bool | None
    engine: str
    align: tuple[str, ...] | None
    word_index: bool
    stride: int | None
    truncation: str
    offsets: bool
    window_index: bool = False  # an earlier state's call lacks it


def add_encode(
    recipe: Recipe, call: Call, column: str, engine: Engine, options: SubwordOptions
) -> Recipe:
    if options.engine not in ("auto", "reference"):
        raise ValueError(f'{call}: engine must be "auto" or "reference", got {options.engine!r}')
    automatic = options.engine == "auto"
    if automatic and not options.offsets and (method := engine.fastest().method):
        call = replace(call, shown={"tokenizer": f"<{engine.name}, by {method}>"})
    align = options.align or ()
    names = as_names([column] if options.pair is None else [column, options.pair])
    needs = as_names([*names, *align])
    _check(call, engine, options)
    known = recipe.require(call, names, "text", "tokens", hint="It is tokenized already.")
    known = known.require(call, align, "ids")
    templates = (
        engine.templates if options.add_special_tokens else engine.templates.without_specials()
    )
    undecided = options.parse_special_tokens is None and not engine.parses_special
    run = Encode(
        names,
        engine,
        templates[len(names) - 1],
        options.max_length,
        automatic,
        align=align,
        word_index=options.word_index,
        stride=options.stride,
        truncation=options.truncation,
        offsets=options.offsets,
        window_index=options.window_index,
        meant=Meant.of(engine.specials) if undecided else None,
    )
    at_least(len(run.template), max_length=options.max_length)
    parts = [part for part, _ in run.template]
    opening = tuple(takewhile(lambda part: part >= 0, parts))
    closing = tuple(takewhile(lambda part: part >= 0, reversed(parts)))[::-1]
    if engine.eos_id is not None and engine.eos_id in closing:
        run = run.ended_by(engine.eos_id)
    ids = Column("ids", engine, opening, closing, family=len(recipe.calls))
    known = known.without(names[1:]).updated({column: ids})
    known = known.updated(_companions(run, known))
    if options.window_index:
        known = known.updated({f"{column}_window": Column()})
    foreign = engine.content is None
    step = Step(call, run, needs, foreign, by_row=options.stride is None, optional=align)
    return recipe.with_row_step(step, known)


def _check(call: Call, engine: Engine, options: SubwordOptions) -> None:
    at_least(0, stride=options.stride)
    one_of(TRUNCATIONS, truncation=options.truncation)
    for name in ("stride", "truncation"):
        if name not in call.defaults and options.max_length is None:
            raise ValueError(f"{call}: {name} needs max_length")
    if options.window_index and options.stride is None:
        raise ValueError(f"{call}: window_index needs stride, which makes the windows")
    if options.truncation == "only_second" and options.pair is None:
        raise ValueError(f"{call}: there is no second text to cut. Name one with pair=.")
    if options.offsets and (options.align or options.word_index):
        raise ValueError(f"{call}: offsets are for text. For lists of words, use word_index.")
    if options.offsets and (lacking := engine.offsets_lacking()):
        raise ValueError(f"{call}: {lacking}")


def _companions(run: "Encode", known: Columns) -> dict[str, Column]:
    """The other columns that have a value for each token."""
    pair = len(run.columns) == 2
    added: list[tuple[str, Codec, bool]] = [
        ("type_ids", TypeIds(), pair),
        ("starts", Offsets(), run.offsets),
        ("ends", Offsets(), run.offsets),
        ("sequence_ids", Labels(), run.offsets and pair),
        ("word_index", Labels(), run.word_index),
    ]
    codecs = {f"{run.columns[0]}_{name}": codec for name, codec, wanted in added if wanted}
    codecs |= {name: Labels(known[name].codec) for name in run.align}
    return {name: known[run.columns[0]].beside(codec) for name, codec in codecs.items()}


def _refuse_meant(meant: Meant, name: str, column: pa.Array) -> None:
    if is_list(column.type):
        words, offsets = Lists.of(column)
        if not len(words) or not len(meant.suspects(texts_of(words))):
            return
        lists = Lists(texts_of(words), offsets).to_arrow()
        column = pc.binary_join(lists, strings([" "])[0])
    if found := meant.first_among(texts_of(column)):
        row, token = found
        raise RowError(
            f"a text in {quoted(name)} seems to mean the special token {quoted(token)}, which"
            " would be cut up as ordinary text. Pass parse_special_tokens=True to give it its id,"
            " or parse_special_tokens=False to keep it as text",
            row,
        )


class TypeIds:
    """The codec of a pair's type ids."""

    pad_id = 0

    def __str__(self) -> str:
        return "<type ids>"

    def find(self, token: str) -> None:
        return None

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(map(str, ids))


class Offsets(TypeIds):
    def __str__(self) -> str:
        return "<offsets>"


class _Text(NamedTuple):
    """One column, tokenized: all its ids end to end, and how many each row has."""

    ids: Array
    lengths: Array
    edges: Array = np.empty((2, 0), np.int32)  # each token's start and end, if asked for
    words: Words | None = None


@dataclass(frozen=True)
class Encode:
    columns: tuple[str, ...]  # one, or a pair
    engine: Engine
    template: Template
    max_length: int | None
    automatic: bool = False  # whether to take the quickest way to the engine's ids
    align: tuple[str, ...] = ()
    word_index: bool = False
    stride: int | None = None
    truncation: str = "longest_first"
    offsets: bool = False
    window_index: bool = False
    meant: Meant | None = None  # finds the texts to refuse, unless the user has decided

    @property
    def encoder(self) -> SubwordEncoder:
        return self.engine.fastest() if self.automatic else self.engine

    @property
    def specials(self) -> int:
        return len(self.template) - len(self.columns)

    @property
    def type_column(self) -> str:
        return f"{self.columns[0]}_type_ids"

    def ended_by(self, end: int) -> "Encode":
        """A text that ends with that token would have it twice: in letters, and then as an id."""
        token = self.engine.decode([end]).strip()
        if self.meant is None or token not in self.meant.tokens:
            return self
        return replace(self, meant=replace(self.meant, end=token))

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        if self.meant and not context.lenient:
            for name in self.columns:
                _refuse_meant(self.meant, name, rows[name])
        texts = self._texts(rows)
        placing, origins = self._placing(np.array([text.lengths for text in texts]), context)
        column, words = self.columns[0], texts[0].words
        made = {column: placing.ids([text.ids for text in texts])}
        if len(texts) == 2:
            made[self.type_column] = placing.by_part([kind for _, kind in self.template])
        if self.offsets:
            for side, name in enumerate([f"{column}_starts", f"{column}_ends"]):
                made[name] = placing.values([text.edges[side] for text in texts], 0)
        if self.offsets and len(texts) == 2:
            numbers = [{FIRST: 0, SECOND: 1}.get(part, IGNORED) for part, _ in self.template]
            made[f"{column}_sequence_ids"] = placing.by_part(numbers)
        if words is not None:
            for name in self.align:
                if name in rows.schema.names:  # rows for prediction have no labels
                    made[name] = placing.values([words.aligned(name, rows[name])], IGNORED)
            if self.word_index:
                made[f"{column}_word_index"] = placing.values([words.places()], IGNORED)
        if len(texts) == 2:
            rows = rows.drop_columns(self.columns[1])
        if origins is not None:  # a long text is not copied for each of its windows
            rows = with_column(rows, column, pa.nulls(len(rows))).take(to_arrow(origins))
            context.lineage.take(origins)
            if self.window_index:
                places = np.arange(len(origins)) - origins.searchsorted(origins)
                made[f"{column}_window"] = to_arrow(places)
        for name, values in made.items():
            rows = with_column(rows, name, values)
        return rows

    def _texts(self, rows: pa.RecordBatch) -> list[_Text]:
        columns = [rows[name] for name in self.columns]
        plain = not (self.align or self.word_index or self.offsets)
        if not (plain and len(rows) == 1 and [each.type for each in columns] == _TWO_TEXTS):
            return list(map(self._encoded, self.columns, columns))
        # For one pair, as a server has, a call costs more than its texts.
        ids, lengths = self.encoder.encode_chunk(texts_of(pa.concat_arrays(columns)))
        return [_Text(ids[: lengths[0]], lengths[:1]), _Text(ids[lengths[0] :], lengths[1:])]

    def _encoded(self, name: str, column: pa.Array) -> _Text:
        if name == self.columns[0] and (self.align or self.word_index):
            if not (is_list(column.type) or pa.types.is_null(column.type)):
                raise TypeError(
                    f"{quoted(name)} holds {column.type} values, and align and word_index need"
                    ' lists of words. Split it first, as with tokenize(column, "whitespace")'
                )
        elif self.offsets:
            if is_list(column.type):
                raise TypeError(f"offsets need text, but {quoted(name)} holds lists. Join them")
            return _Text(*self.engine.encode_with_offsets(texts_of(column)))
        elif not is_list(column.type):
            return _Text(*self.encoder.encode_chunk(texts_of(column)))
        words = Words.of(column, self.engine, self.encoder)
        return _Text(words.ids, words.lengths, words=words)

    def _placing(self, lengths: Array, context: Context) -> tuple[Placing, Array | None]:
        """With windows, also the row that each is from. `lengths` is [texts, rows]."""
        kept, ends, origins = lengths, np.cumsum(lengths, axis=1), None
        skipped: Array | int = 0
        if self.max_length is not None:
            kept = shortened(lengths, self.max_length - self.specials, self.truncation)
            if self.stride is None:
                context.counts["rows_truncated"] += int((kept < lengths).any(axis=0).sum())
            else:
                origins, skipped = windows(lengths, kept, self.stride)
                lengths, ends = lengths[:, origins], ends[:, origins]
                kept = np.minimum(kept[:, origins], lengths - skipped)
        left = self.engine.truncation_side == "left"
        starts = ends - kept - skipped if left else ends - lengths + skipped
        offsets = offsets_of(kept.sum(axis=0) + self.specials, np.int64)
        if offsets[-1] >= 2**31:
            raise ValueError("the windows of one block hold over 2**31 tokens. Lower stride")
        return Placing(self.template, starts, kept, offsets.astype(np.int32)), origins
