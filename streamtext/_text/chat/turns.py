"""Finding the assistant's turns in the text that a template writes."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any

from .messages import ASSISTANT, BadChat, Message
from .template import SOUGHT, Span, Template, Tools

Parts = list[str]  # one row's text. Those at odd places are trained on

OTHER_TEMPLATE = "Pass a chat_template= with {% generation %} marks, such as TRL has for the model."

_ASKED: Message = {"role": "user", "content": "Quo vadis"}
_ANSWER: Message = {"role": ASSISTANT, "content": "Romam eo"}
_CALL = {"id": "123456789", "type": "function", "function": {"name": "f", "arguments": {}}}
_BARE = {"role", "content", "weight"}
_MOST_BLANKS = 1024


class Turns:
    """`token` matches any of the tokenizer's added tokens."""

    def __init__(self, template: Template, token: re.Pattern[str]) -> None:
        self._template, self._token = template, token
        self._blanks: dict[tuple[Any, ...], Parts] = {}

    def parts(self, messages: list[Message], tools: Tools, train_on: str) -> list[Parts]:
        """One row, or where later turns rewrite earlier ones, a row for each trained turn."""
        if train_on == "all":
            if any(each.get("weight") == 0 for each in messages):
                raise BadChat(
                    'an answer is marked as not to be trained on, but train_on="all" takes it.',
                    'Pass train_on="assistant".',
                )
            return [["", self._template.write(messages, tools)]]
        answers = [n for n, each in enumerate(messages) if each["role"] == ASSISTANT]
        # Nothing prompts an opening message. A weight of 0 is how OpenAI's files spare a turn.
        turns = [n for n in answers if n and messages[n].get("weight", 1)]
        turns = turns[-1:] if train_on == "last" else turns
        if not turns:
            raise BadChat("the chat has no answer from the assistant to train on.")
        if self._template.is_marked(tools):
            return [self._by_marks(messages, tools, None if turns == answers else turns)]
        whole = self._template.write(messages, tools)
        alike = None if tools else self._like_others(messages, turns, whole)
        return [alike] if alike else self._by_prefixes(messages, tools, turns, whole)

    def check(self) -> None:
        """Refuse a template in which no answer can be found, with reasoning or without."""
        causes, listed = [], [{"type": "text", "text": _ANSWER["content"]}]
        for more in ({}, {"reasoning_content": "Hm"}, {"content": listed}):
            try:
                self.parts([_ASKED, _ANSWER | more], None, ASSISTANT)
                return
            except BadChat as error:
                causes.append(str(error))
        raise ValueError(causes[0])

    def _by_marks(self, messages: list[Message], tools: Tools, only: list[int] | None) -> Parts:
        def marks_before(turn: int) -> int:
            return len(self._template.write_marked(messages[:turn], tools)[1])

        whole, spans = self._template.write_marked(messages, tools)
        if only:
            spans = [span for n in only for span in spans[marks_before(n) : marks_before(n + 1)]]
        if not spans:
            raise BadChat("the chat template marks nothing in it to train on.")
        return _cut(whole, spans)

    def _by_prefixes(
        self, messages: list[Message], tools: Tools, turns: Sequence[int], whole: str
    ) -> list[Parts]:
        """A turn is what the chat up to and with it adds to the prompt for it."""
        rows = []
        for turn in turns:
            prompt = self._template.write(messages[:turn], tools, prompt=True)
            last = turn + 1 == len(messages)
            through = whole if last else self._template.write(messages[: turn + 1], tools)
            through = through.removesuffix(self._unasked_prompt)
            if not through.startswith(prompt):
                raise BadChat(
                    "the chat template prompts for an answer in one way and writes it in another,"
                    " so its tokens cannot be found.",
                    OTHER_TEMPLATE,
                )
            expected = "tool" if messages[turn].get("tool_calls") else "user"
            stop = self._stops.get(expected if last else messages[turn + 1]["role"], "")
            whole += stop * last
            rows.append([prompt, through[len(prompt) :] + stop])
        spans = [(len(prompt), len(prompt) + len(answer)) for prompt, answer in rows]
        apart = all(end <= start for (_, end), (start, _) in pairwise(spans))
        if apart and all(whole.startswith(prompt + answer) for prompt, answer in rows):
            return [_cut(whole, spans)]
        return rows

    def _like_others(self, messages: list[Message], turns: list[int], whole: str) -> Parts | None:
        """Chats with the same roles mostly differ only in their contents.

        The whole text shows whether this one does. If so, each answer saves two renderings.
        """
        contents: list[Any] = [each.get("content") for each in messages]
        if set(map(type, contents)) != {str} or any(each.keys() - _BARE for each in messages):
            return None
        shape = tuple(each["role"] for each in messages), tuple(turns)
        if (blank := self._blanks.get(shape)) is None:
            if len(self._blanks) >= _MOST_BLANKS:
                self._blanks.clear()
            blank = self._blanks[shape] = self._blank(*shape)
        for tidy in (str, str.strip):
            texts = list(map(tidy, contents))
            if "".join(parts := [each.format(*texts) for each in blank]) == whole:
                return parts
        return None

    def _blank(self, roles: Sequence[str], turns: Sequence[int]) -> Parts:
        """The parts of a chat with these roles, with a field for `format` as each content."""
        messages = [{"role": role, "content": f"{SOUGHT} {n}."} for n, role in enumerate(roles)]
        with suppress(BadChat):
            parts, *more = self._by_prefixes(messages, None, turns, self._template.write(messages))
            escaped = (each.replace("{", "{{").replace("}", "}}") for each in parts)
            return [] if more else [re.sub(rf"{SOUGHT} (\d+)\.", r"{\1}", each) for each in escaped]
        return []

    @cached_property
    def _stops(self) -> dict[str, str]:
        """Where nothing ends an answer, as in GLM, the model stops with the next role's token."""
        if self._token.search(self._after(_ANSWER, [_ASKED, _ANSWER])):
            return {}
        stops = {}
        for role in ("user", "system", "tool", ASSISTANT):
            chat = [_ASKED, _ANSWER | ({"tool_calls": [_CALL]} if role == "tool" else {})]
            before = self._after(_ANSWER, chat)
            after = self._after(_ANSWER, [*chat, _ASKED | {"role": role}])
            if after.startswith(before) and (token := self._token.match(after, len(before))):
                stops[role] = token[0]
        return stops

    @cached_property
    def _unasked_prompt(self) -> str:
        """What follows an answer's stop token in a template that always prompts for another."""
        tail = self._after(_ANSWER, [_ASKED, _ANSWER])
        stop = self._token.search(tail)
        if stop and tail[stop.end() :].strip() and tail == self._after(_ASKED, [_ASKED], True):
            return tail[stop.end() :]
        return ""

    def _after(self, message: Message, chat: list[Message], prompt: bool = False) -> str:
        """The text that follows a message's content."""
        with suppress(BadChat):
            return self._template.write(chat, None, prompt).partition(message["content"])[2]
        return ""


def _cut(text: str, spans: Sequence[Span]) -> Parts:
    edges = [0, *(edge for span in spans for edge in span), len(text)]
    return [text[start:end] for start, end in pairwise(edges)]
