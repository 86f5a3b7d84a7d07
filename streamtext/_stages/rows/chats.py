"""The row stage that turns chats into ids and labels."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import Lists, offsets_of, to_arrow, with_column
from ..._base.errors import DataWarning, Fault, at_least, listed, one_of
from ..._base.json_values import parts_of
from ..._base.names import Spellings, as_names
from ..._base.stopping import until_stopped
from ..._text.chat.forms import BESIDE, NoExample, Plain, Row, options_in, tools_in, with_system
from ..._text.chat.ids import Tokens
from ..._text.chat.messages import BadChat, Message, messages_of, shown, tools_of
from ..._text.chat.tokenizer import ChatText, ChatTokenizer
from ..._text.chat.turns import OTHER_TEMPLATE
from ..._text.subword.engine import digest
from ..call import Call
from ..columns import Column
from ..recipe import Recipe
from ..step import Context, Step
from .aligning import IGNORED, Labels

MARGIN = "chosen_margin"  # the column made for a preference. It is NaN if the row has no "margin"

_TEXT = (pa.string(), pa.large_string())


@dataclass(frozen=True)
class Form:
    """Where a row keeps its chats: one, or the two of a preference."""

    find: Callable[[Row], Sequence[list[Message] | Plain]]
    needs: tuple[str, ...]
    into: tuple[str, ...]  # a column for each chat
    optional: tuple[str, ...] = ()  # other columns that it reads, if they are there
    named: Mapping[str, str] = field(default_factory=dict)  # the user's column for a usual name
    spared: tuple[str, ...] = ()  # columns that are kept, and so may go unused

    @property
    def is_pair(self) -> bool:
        return len(self.into) == 2

    @classmethod
    def column(cls, name: str) -> "Form":
        return cls(_messages_in, as_names([name]), (name,), BESIDE, {"messages": name})


def _messages_in(row: Row) -> list[list[Message]]:
    return [with_system(row, messages_of(row.get("messages")))]


@dataclass(frozen=True)
class SharedTools:
    """The same for every chat."""

    schemas: list[Any]

    def __str__(self) -> str:
        return f"<{digest(repr(self.schemas))}>"


def tools_for(given: str | Sequence[Any] | None) -> str | SharedTools | None:
    """A column's name stays as it is."""
    if isinstance(given, str) or not given:
        return given or None  # type: ignore[return-value]
    from transformers.utils import get_json_schema

    schemas = tools_of([get_json_schema(each) if callable(each) else each for each in given])
    return SharedTools(schemas) if schemas else None


def add_tokenize_chat(
    recipe: Recipe,
    call: Call,
    column: str | tuple[str, ...],
    tokenizer: ChatTokenizer,
    tools: str | SharedTools | None,
    train_on: str,
    max_length: int | None,
    overlong: str,
    parse_special_tokens: bool,
    form: Form,
    date: str | None,
) -> Recipe:
    """`column` and `parse_special_tokens` are for a state, as `form` and `tokenizer` hold them."""
    one_of(("assistant", "last", "all"), train_on=train_on)
    one_of(("cut", "drop"), overlong=overlong)
    at_least(2, max_length=max_length)
    needs = (*form.needs, tools) if isinstance(tools, str) else form.needs
    known = recipe.require(call, needs, "unknown", "text", hint="It is tokenized already.")
    for name in form.into:
        labels = Column("ids", Labels(tokenizer.engine))
        known = known.updated({name: Column("ids", tokenizer.engine), f"{name}_labels": labels})
    if form.is_pair:
        known = known.updated({MARGIN: Column()})
    tokenizer.engine.fastest()  # chosen now, or each forked worker would do it in every epoch
    given = tools.schemas if isinstance(tools, SharedTools) else tools
    run = TokenizeChats(form, tokenizer.on(date), given, train_on, max_length, overlong == "cut")
    return recipe.with_row_step(Step(call, run, needs, takes_json=True), known)


@dataclass(frozen=True)
class TokenizeChats:
    form: Form
    tokenizer: ChatTokenizer
    tools: str | list[Any] | None  # a column, or the same for every chat
    train_on: str
    max_length: int | None
    cuts: bool

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        form = self.form
        written: list[ChatText] = []
        origins: list[int] = []
        margins = np.full(len(rows), np.nan, np.float32)
        tools_column = self.tools if isinstance(self.tools, str) else None
        for number, row in enumerate(until_stopped(as_dicts(rows, form, tools_column))):
            try:
                own = self._written(row)
                if form.is_pair:
                    margins[number] = _margin_in(row)
            except BadChat as error:
                context.bad_records[number] = fault_of(error, rows)
                continue
            written += own
            origins += [number] * (len(own) // len(form.into))
        tokens = self.tokenizer.tokens(written)
        sides = [tokens[side :: len(form.into)] for side in range(len(form.into))]
        kept = [n for n, row in enumerate(zip(*sides, strict=True)) if self._fits(row, context)]
        for name in form.into:  # a chat is not copied for each of its rows
            rows = with_column(rows, name, pa.nulls(len(rows)))
        if form.is_pair:
            rows = with_column(rows, MARGIN, to_arrow(margins))
        numbers = np.array(origins, np.int64)[kept]
        rows = rows.take(to_arrow(numbers))
        context.lineage.take(numbers)
        for name, side in zip(form.into, sides, strict=True):
            ids, labels = _columns([side[n] for n in kept], self.max_length)
            rows = with_column(with_column(rows, name, ids), f"{name}_labels", labels)
        return rows

    def _written(self, row: Row) -> list[ChatText]:
        tools = self.tools if isinstance(self.tools, list) else tools_in(row)
        options = options_in(row)
        chats = self.form.find(row)
        rows = [self.tokenizer.written(chat, tools, options, self.train_on) for chat in chats]
        if chats[1:] and any(each[1:] for each in rows):
            raise BadChat(
                "the chat template rewrites earlier turns, so an answer of several is not one row.",
                OTHER_TEMPLATE,
            )
        return [each for own in rows for each in own]

    def _fits(self, row: Sequence[Tokens], context: Context) -> bool:
        overlong = any(len(ids) > (self.max_length or len(ids)) for ids, _ in row)
        # Nothing predicts the first token.
        fits = (self.cuts or not overlong) and all(own[1 : self.max_length].any() for _, own in row)
        if overlong or not fits:
            context.counts["rows_truncated" if fits else "rows_dropped"] += 1
        if self.cuts and not fits:
            cause = "tokenize_chat drops chats whose answers lie beyond max_length."
            remedy = 'Raise it, or pass overlong="drop". loader.stats.rows_dropped counts them.'
            warnings.warn(DataWarning._of(cause, cause, remedy), stacklevel=1)
        return fits


def as_dicts(rows: pa.RecordBatch, form: Form, tools: str | None) -> list[Row]:
    """The columns that the form reads, under their usual names. `tools` is one more."""
    spellings = Spellings(rows.schema.names)
    columns = {name: name for name in form.optional if name not in form.named.values()}
    columns |= form.named
    if tools:
        columns["tools"] = tools
    spelt = {name: own for name, each in columns.items() if (own := spellings.of(each))}
    if form.is_pair:  # any text may be the question
        texts = (each.name for each in rows.schema if each.type in _TEXT)
        spelt = {name: name for name in texts if name not in spelt.values()} | spelt
    found = {name: rows[own] for name, own in spelt.items()}
    filled = {name: each for name, each in found.items() if each.null_count < len(rows)}
    read = pa.record_batch(filled).to_pylist() if filled else [{}] * len(rows)
    for name, column in filled.items():
        if any(map(pa.types.is_struct, parts_of(column.type))):
            for row in read:
                row[name] = _without_nulls(row[name])
    return read


def _margin_in(row: Row) -> float:
    margin = row.get("margin")
    try:
        return np.nan if margin is None or margin == "" else float(margin)
    except (TypeError, ValueError):
        raise BadChat(f'expected a number in "margin", found {shown(margin)}.') from None


def fault_of(error: BadChat, rows: pa.RecordBatch) -> Fault:
    """For a row with no example it lists the columns, but not those that were only declared."""
    fault = error.fault
    if not isinstance(error, NoExample):
        return fault
    names = [each.name for each in rows.schema if rows[each.name].null_count < len(rows)]
    return fault._replace(cause=f"{fault.cause[:-1]}; the columns are {listed(names) or 'empty'}.")


def _without_nulls(value: Any) -> Any:
    """A struct gives each object its neighbours' keys, which a template would write out."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _columns(rows: Sequence[Tokens], most: int | None) -> tuple[pa.Array, pa.Array]:
    ids = np.concatenate([np.empty(0, np.int32), *(own[:most] for own, _ in rows)])
    trained = np.concatenate([np.empty(0, np.bool_), *(own[:most] for _, own in rows)])
    offsets = offsets_of(np.array([len(own[:most]) for own, _ in rows], np.int64))
    labels = np.where(trained, ids, np.int32(IGNORED))
    return Lists(to_arrow(ids), offsets).to_arrow(), Lists(to_arrow(labels), offsets).to_arrow()
