"""Writing a chat out with its template, and finding the assistant's turns in the text."""

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

from ..._base.errors import DataWarning, quoted
from .forms import ASSISTANT, BadChat, Message

Tools = list[Any] | None
Parts = list[str]  # one row's text. Those at odd places are trained on

_MARKS = re.compile(r"\{%-?\s*generation\s*-?%\}")
OTHER_TEMPLATE = "Pass a chat_template= with {% generation %} marks, such as TRL has for the model."
_ASKED: Message = {"role": "user", "content": "Quo vadis"}
_ANSWER: Message = {"role": ASSISTANT, "content": "Romam eo"}
_CALL = {"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {}}}
_SOUGHT = "streamtext looks for this"


class Template:
    """`named` holds templates by name, as a tokenizer does. `ends` matches any added token."""

    def __init__(
        self, named: Mapping[str, str], variables: Mapping[str, Any], ends: re.Pattern[str]
    ) -> None:
        self.named, self.variables, self._ends = named, variables, ends
        self._seen: set[tuple[str, type]] = set()

    def parts(self, messages: list[Message], tools: Tools, train_on: str) -> list[Parts]:
        """One row, or where later turns rewrite earlier ones, a row for each trained turn."""
        marked = train_on != "all" and bool(_MARKS.search(self._text(tools)))
        whole, spans = self._render(messages, tools, marks=marked)
        self._warn_of_leaving_out(messages, tools, whole)
        if train_on == "all":
            return [["", whole]]
        answers = [n for n, each in enumerate(messages) if each["role"] == ASSISTANT]
        # Nothing prompts an opening message. A weight of 0 is how OpenAI's files spare a turn.
        turns = [n for n in answers if n and messages[n].get("weight", 1)]
        turns = turns[-1:] if train_on == "last" else turns
        if marked and turns != answers:
            ends = (self._marks_in(messages, tools, n, n + 1) for n in turns)
            spans = [span for first, last in ends for span in spans[first:last]]
        if not turns or (marked and not spans):
            raise BadChat("the chat has no answer from the assistant to train on.")
        return [_cut(whole, spans)] if marked else self._by_prefixes(messages, tools, turns, whole)

    def check(self) -> None:
        """Refuse a template in which no answer can be found, with reasoning or without."""
        causes = []
        for more in ({}, {"reasoning_content": "Hm"}, {"content": [_part("Romam eo")]}):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                try:
                    Template(self.named, self.variables, self._ends).parts(
                        [_ASKED, _ANSWER | more], None, ASSISTANT
                    )
                    return
                except BadChat as error:
                    causes.append(str(error))
        raise ValueError(causes[0])

    def _text(self, tools: Tools) -> str:
        return self.named["tool_use" if tools and "tool_use" in self.named else "default"]

    def _render(
        self, messages: list[Message], tools: Tools, prompt: bool = False, marks: bool = False
    ) -> tuple[str, list[tuple[int, int]]]:
        from transformers.utils.chat_template_utils import render_jinja_template

        try:
            [text], spans = render_jinja_template(
                [messages],
                tools,
                chat_template=self._text(tools),
                return_assistant_tokens_mask=marks,
                add_generation_prompt=prompt,
                **self.variables,
            )
        except ImportError:
            raise
        except Exception as error:  # a template may raise anything
            raise BadChat(f"the chat template rejects it with {quoted(error, 200)}.") from error
        return text, spans[0] if marks else []

    def _marks_in(self, messages: list[Message], tools: Tools, *lengths: int) -> list[int]:
        return [len(self._render(messages[:n], tools, marks=True)[1]) for n in lengths]

    def _by_prefixes(
        self, messages: list[Message], tools: Tools, turns: Sequence[int], whole: str
    ) -> list[Parts]:
        """A turn is what the chat up to and with it adds to the prompt for it."""
        rows = []
        for turn in turns:
            prompt = self._render(messages[:turn], tools, prompt=True)[0]
            last = turn + 1 == len(messages)
            through = whole if last else self._render(messages[: turn + 1], tools)[0]
            through = through.removesuffix(self._unasked_prompt)
            if not through.startswith(prompt):
                raise BadChat(
                    "the chat template prompts for an answer in one way and writes it in another,"
                    f" so its tokens cannot be found. {OTHER_TEMPLATE}"
                )
            stop = self._stop(messages, turn)
            whole += stop * last
            rows.append([prompt, through[len(prompt) :] + stop])
        spans = [(len(prompt), len(prompt) + len(answer)) for prompt, answer in rows]
        apart = all(end <= start for (_, end), (start, _) in pairwise(spans))
        if apart and all(whole.startswith(prompt + answer) for prompt, answer in rows):
            return [_cut(whole, spans)]
        return rows

    def _stop(self, messages: list[Message], turn: int) -> str:
        expected = "tool" if messages[turn].get("tool_calls") else "user"
        following = messages[turn + 1]["role"] if messages[turn + 1 :] else expected
        return self._stops.get(following, "")

    @cached_property
    def _stops(self) -> dict[str, str]:
        """Where nothing ends an answer, as in GLM, the model stops with the next role's token."""
        if self._ends.search(self._after(_ANSWER, [_ASKED, _ANSWER])):
            return {}
        stops = {}
        for role in ("user", "system", "tool", ASSISTANT):
            chat = [_ASKED, _ANSWER | ({"tool_calls": [_CALL]} if role == "tool" else {})]
            before, after = (
                self._after(_ANSWER, c) for c in (chat, [*chat, _ASKED | {"role": role}])
            )
            if after.startswith(before) and (token := self._ends.match(after, len(before))):
                stops[role] = token[0]
        return stops

    @cached_property
    def _unasked_prompt(self) -> str:
        """What follows an answer's stop token in a template that always prompts for another."""
        tail = self._after(_ANSWER, [_ASKED, _ANSWER])
        stop = self._ends.search(tail)
        if stop and tail == self._after(_ASKED, [_ASKED], prompt=True):
            rest = tail[stop.end() :]
            return rest if rest.strip() else ""
        return ""

    def _after(self, message: Message, chat: list[Message], prompt: bool = False) -> str:
        """The text that follows a message's content."""
        with suppress(BadChat):
            return self._render(chat, None, prompt)[0].partition(message["content"])[2]
        return ""

    def _warn_of_leaving_out(self, messages: list[Message], tools: Tools, whole: str) -> None:
        """Templates pass over what they do not know. Each kind of thing is tried once."""
        if tools and self._is_new("tools") and self._gives(whole, messages, None):
            _warn("the tools")
        for number, message in enumerate(messages):
            role, content = message["role"], message.get("content")
            if "tool_calls" in message and message["tool_calls"] and self._is_new("tool_calls"):
                without = {"content": ""} | {k: v for k, v in message.items() if k != "tool_calls"}
                if self._gives(whole, _with(messages, number, without), tools):
                    _warn("tool calls")
            elif content and "tool_calls" not in message and self._is_new(role, type(content)):
                other = message | {"content": _SOUGHT if type(content) is str else [_part(_SOUGHT)]}
                if other != message and self._gives(whole, _with(messages, number, other), tools):
                    form = "text" if type(content) is str else "a list"
                    _warn(f"{quoted(role)} messages whose content is {form}")

    def _is_new(self, name: str, kind: type = object) -> bool:
        new = (name, kind) not in self._seen
        self._seen.add((name, kind))
        return new

    def _gives(self, text: str, messages: list[Message], tools: Tools) -> bool:
        with suppress(BadChat):
            return self._render(messages, tools)[0] == text
        return False


def _cut(text: str, spans: Sequence[tuple[int, int]]) -> Parts:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return [text[start:end] for start, end in pairwise(edges)]


def _part(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _with(messages: list[Message], number: int, message: Message) -> list[Message]:
    return [*messages[:number], message, *messages[number + 1 :]]


def _warn(what: str) -> None:
    cause = f"the chat template leaves out {what}, so the model does not see them."
    remedy = "Pass a chat_template= that writes them, or rewrite the messages with map."
    warnings.warn(DataWarning._of(cause, cause, remedy), stacklevel=1)
