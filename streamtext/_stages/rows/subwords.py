"""The row stage that turns text into a subword tokenizer's ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Lists, as_text, offsets_of, to_arrow, with_column
from ..._base.errors import at_least
from ..._base.names import Label, as_names, call
from ..._base.ranges import Ranges
from ..._text.subword import Encoder, Engine
from ..._text.subword.templates import FIRST, SECOND, Template, Templates
from ..columns import Column
from ..recipe import Recipe
from ..step import Context, Step


class SubwordOptions(NamedTuple):
    pair: str | None = None
    max_length: int | None = None
    add_special_tokens: bool = True
    parse_special_tokens: bool = False
    engine: str = "auto"

    def changed(self) -> dict[str, Any]:
        return {k: v for k, v in self._asdict().items() if v != self._field_defaults[k]}


def add_encode(recipe: Recipe, column: str, engine: Engine, options: SubwordOptions) -> Recipe:
    # `call` leaves out what is False, so the key has 0 for it.
    given = {name: 0 if value is False else value for name, value in options.changed().items()}
    automatic = given.pop("engine", None) is None  # it changes no id, so no key holds it
    key = call("tokenize", column, engine, **given)
    if options.engine not in ("auto", "reference"):
        raise ValueError(f'{key}: engine must be "auto" or "reference", got {options.engine!r}')
    method = engine.fastest().method if automatic else ""
    shown = given if automatic else given | {"engine": options.engine}
    text = call("tokenize", column, engine, **shown)
    text = text.replace(str(engine), f"<{engine.name}, by {method}>") if method else text
    label = Label.of(text.replace("add_special_tokens=0", "add_special_tokens=False"), key)
    names = as_names([column] if options.pair is None else [column, options.pair])
    known = recipe.require(label, names, "text", hint="It is tokenized already.")
    templates = (
        engine.templates if options.add_special_tokens else engine.templates.without_specials()
    )
    run = Encode(names, engine, templates[len(names) - 1], options.max_length, automatic)
    at_least(len(run.template), max_length=options.max_length)
    ends = {"left": run.template[0][0], "right": run.template[-1][0]}
    special_ends = tuple(side for side, part in ends.items() if part >= 0)
    known = known.without(names[1:]).updated({column: Column("ids", engine, special_ends)})
    if options.pair is not None:
        known = known.updated({run.type_column: Column("ids", TypeIds())})
    wrong = {
        "truncation side": options.max_length is not None and engine.truncation_side == "left",
        "type ids": options.pair is not None
        and (engine.mistyped_pairs if options.add_special_tokens else templates != Templates()),
    }
    corrections = tuple(name for name, applies in wrong.items() if applies)
    step = Step(
        label, run, names, engine.content is None, corrections=corrections, tokenizer=engine
    )
    return recipe.with_row_step(step, known)


class TypeIds:
    """The codec of a pair's type ids."""

    pad_id = 0

    def __str__(self) -> str:
        return "<type ids>"

    def find(self, token: str) -> None:
        return None

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(map(str, ids))


@dataclass(frozen=True)
class Encode:
    columns: tuple[str, ...]  # one, or a pair
    engine: Engine
    template: Template
    max_length: int | None
    automatic: bool = False  # whether to take the quickest way to the engine's ids

    @property
    def encoder(self) -> Encoder:
        return self.engine.fastest() if self.automatic else self.engine

    @property
    def specials(self) -> int:
        return len(self.template) - len(self.columns)

    @property
    def type_column(self) -> str:
        return f"{self.columns[0]}_type_ids"

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        texts = [self.encoder.encode_chunk(_texts(rows[name])) for name in self.columns]
        kept = lengths = np.stack([lengths for _, lengths in texts])  # [texts, rows]
        if self.max_length is not None:
            kept = _shortened(lengths, self.max_length - self.specials)
            context.counts["rows_truncated"] += int((kept < lengths).any(axis=0).sum())
        offsets = offsets_of(kept.sum(axis=0) + self.specials)
        ids = texts[0][0]
        if len(self.template) > 1 or offsets[-1] < len(ids):
            ids = self._filled(texts, kept, offsets)
        rows = with_column(rows, self.columns[0], Lists(to_arrow(ids), offsets).to_arrow())
        if len(self.columns) == 1:
            return rows
        types = Lists(to_arrow(self._type_ids(kept)), offsets).to_arrow()
        return with_column(rows.drop_columns(self.columns[1]), self.type_column, types)

    def _filled(self, texts: Sequence[tuple[Array, Array]], kept: Array, offsets: Array) -> Array:
        out, at = np.empty(int(offsets[-1]), np.int32), offsets[:-1].astype(np.int64)
        for part, _ in self.template:
            if part in (FIRST, SECOND):
                text = int(part == SECOND)
                ids, lengths = texts[text]
                back = kept[text] if self.engine.truncation_side == "left" else lengths
                Ranges.within(ids, np.cumsum(lengths) - back, kept[text]).copy(at, out)
                at += kept[text]
            else:
                out[at] = part
                at += 1
        return out

    def _type_ids(self, kept: Array) -> Array:
        sizes = dict(zip((FIRST, SECOND), kept, strict=True))
        runs = np.column_stack(
            [sizes.get(part, np.ones_like(kept[0])) for part, _ in self.template]
        )
        types = np.array([kind for _, kind in self.template], np.int8)
        return np.repeat(np.tile(types, len(runs)), runs.ravel())


def _texts(column: pa.Array) -> pa.Array:
    texts = as_text(column)
    return texts.fill_null("") if texts.null_count else texts


def _shortened(lengths: Array, room: int) -> Array:
    """Cut the longer of a pair first. If both must lose, the longer keeps any odd token."""
    if len(lengths) == 1:
        return np.minimum(lengths, room)
    shorter = np.minimum(lengths.min(axis=0), room // 2)
    longer = np.minimum(lengths.max(axis=0), room - shorter)
    return np.where(lengths[0] > lengths[1], [longer, shorter], [shorter, longer])
