"""The row stages of prompts: a chat's ids up to where its answer would start, and a check."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ..._base.arrays import Lists, lengths_of, offsets_of, to_arrow, with_column
from ..._base.errors import Fault, RowError, quoted
from ..._base.names import spelling_of
from ..._base.stopping import until_stopped
from ..._text.chat import forms
from ..._text.chat.messages import BadChat
from ..._text.chat.tokenizer import ChatText, ChatTokenizer
from ..._text.subword.meant import Meant
from ..call import Call
from ..columns import Column
from ..recipe import Recipe
from ..step import Context, Step, with_needs
from .chats import Form, SharedTools, as_dicts, fault_of


def prompt_call(
    column: str,
    tokenizer: ChatTokenizer,
    tools: str | SharedTools | None,
    named: Mapping[str, str],
    keep: tuple[str, ...],
    parse_special_tokens: bool | None,
    date: str | None,
) -> Call:
    """`named` has the user's column for any of "messages", "prompt" and "system"."""
    options = dict(locals())
    defaults = {name for name, value in options.items() if not value}
    unchosen = set() if tokenizer.chose_date else {"date"}
    return Call("tokenize_prompt", options, frozenset(defaults | unchosen), bare=2)


def as_prompting(training: Call) -> Call:
    """For a call of `tokenize_chat`, the one that writes its chats' prompts in the same way."""
    options = training.options
    form: Form = options["form"]
    if form.is_pair:
        raise ValueError(
            "preprocessor: a preference may or may not have gone through the chat template, so it"
            " has no one kind of prompt. Use that of a prompt_pipeline."
        )
    named = {name: own for name, own in form.named.items() if name != "completion"}
    same = {name: options[name] for name in ("tokenizer", "tools", "parse_special_tokens", "date")}
    return prompt_call(column=form.into[0], named=named, keep=form.spared, **same)


def form_of_prompts(column: str, named: Mapping[str, str], keep: tuple[str, ...]) -> Form:
    """Once the user has named the column, those of other forms are passed over."""
    own: tuple[str, ...] = forms.QUESTIONS
    if "messages" in named:
        own = ()
    elif "prompt" in named:
        own = ("input", "instruction", "question")
    needs = tuple(named[name] for name in ("messages", "prompt") if name in named)
    optional = (*own, *forms.ADDITIONS, *forms.BESIDE)
    return Form(partial(forms.prompt_in, spared=keep), needs, (column,), optional, named, keep)


def add_tokenize_prompt(
    recipe: Recipe,
    call: Call,
    column: str,
    tokenizer: ChatTokenizer,
    tools: str | SharedTools | None,
    named: Mapping[str, str],
    keep: tuple[str, ...],
    parse_special_tokens: bool | None,
    date: str | None,
) -> Recipe:
    form = form_of_prompts(column, named, keep)
    beside = tuple(name for name in (named.get("system"), tools) if isinstance(name, str))
    needs = (*form.needs, *beside)
    known = recipe.require(call, needs, "unknown", "text", hint="It is tokenized already.")
    engine = tokenizer.engine
    engine.fastest()  # chosen now, or each forked worker would do it in every epoch
    opening = tuple(part for part, _ in engine.templates.single[:1] if part >= 0)
    known = known.updated({column: Column("ids", engine, opening)})
    meant = Meant.of(engine.specials) if parse_special_tokens is None else None
    run = TokenizePrompts(form, tokenizer.on(date), tools, beside, meant)
    return recipe.with_row_step(Step(call, run, form.needs, takes_json=True), known)


@dataclass(frozen=True)
class TokenizePrompts:
    form: Form
    tokenizer: ChatTokenizer
    tools: str | SharedTools | None
    beside: tuple[str, ...]  # columns that the user has named, and that a server's rows may lack
    meant: Meant | None  # finds prompts that have been through a template, unless the user decided

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        if not context.lenient:
            rows = with_needs(rows, self.beside)
            self._refuse_written(rows)
        tools_column = self.tools if isinstance(self.tools, str) else None
        written: list[ChatText] = []
        for number, row in enumerate(until_stopped(as_dicts(rows, self.form, tools_column))):
            try:
                written.append(self._written(row))
            except BadChat as error:
                context.bad_records[number] = fault_of(error, rows)
        each = [ids for ids, _ in self.tokenizer.tokens(written)]
        ids = np.concatenate([np.empty(0, np.int32), *each])
        lists = Lists(to_arrow(ids), offsets_of(np.array(list(map(len, each)), np.int64)))
        return with_column(_without_bad(rows, context), self.form.into[0], lists.to_arrow())

    def _written(self, row: forms.Row) -> ChatText:
        tools = self.tools.schemas if isinstance(self.tools, SharedTools) else forms.tools_in(row)
        [messages] = self.form.find(row)
        assert isinstance(messages, list)
        return self.tokenizer.prompt_for(messages, tools, forms.options_in(row))

    def _refuse_written(self, rows: pa.RecordBatch) -> None:
        name = spelling_of(self.form.named.get("prompt", "prompt"), rows.schema.names)
        is_read = name and "messages" not in self.form.named and rows[name].type == pa.string()
        if self.meant and is_read and (found := self.meant.first_among(rows[name])):
            row, token = found
            raise RowError(
                f"a text in {quoted(name)} holds {quoted(token)}, and seems to have been through a"
                f" template already. Pass text={quoted(name)} and parse_special_tokens=True to take"
                " it as it is, or parse_special_tokens=False to make it a user's message",
                row,
            )


def add_require_tokens(recipe: Recipe, call: Call, column: str) -> Recipe:
    step = Step(call, partial(_with_tokens, column), (column,))
    return recipe.with_row_step(step, recipe.require(call, [column], "ids"))


def _with_tokens(column: str, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    """A model would continue the padding of an empty prompt."""
    empty = np.flatnonzero(lengths_of(rows[column]) == 0).tolist()
    fault = Fault("the prompt is empty, so a model has nothing to continue.")
    context.bad_records.update(dict.fromkeys(empty, fault))
    return _without_bad(rows, context)


def _without_bad(rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    if not context.bad_records:
        return rows
    good = np.delete(np.arange(len(rows)), list(context.bad_records))
    context.lineage.take(good)
    return rows.take(to_arrow(good))
