"""Noticing what a template leaves out. Templates pass over what they do not know."""

import re
from contextlib import suppress
from typing import Any

from ..._base.errors import quoted
from .messages import ASSISTANT, BadChat, Message
from .template import SOUGHT, Template, Tools

_MOST_OUTLINES = 1024
_THOUGHT_ENDS = "</think>"
_MARKUP = re.compile(r"</?\w+>|/\w+")  # tags and switches, which a template may act on
_WORD = re.compile(r"\w+")


class Losses:
    def __init__(self, template: Template, prompts: bool) -> None:
        """`prompts` says that its chats are written for a model to answer."""
        self._template = template
        self._prompts = prompts
        self._whole: set[tuple[Any, ...]] = set()  # outlines of chats that lose nothing

    def check(self, messages: list[Message], tools: Tools, text: str) -> None:
        """`text` is all that was written. Short contents may be in it by chance, hence outlines."""
        outline: list[Any] = [bool(tools)]
        for number, message in enumerate(messages):
            content = message.get("content")
            outline += message["role"], not content, len(message.get("tool_calls", ()))
            if isinstance(content, str) and content not in text:
                _check_words(messages, number, text, self._prompts)
        if (key := tuple(outline)) not in self._whole:
            self._check_outline(messages, tools)
            if len(self._whole) >= _MOST_OUTLINES:
                self._whole.clear()
            self._whole.add(key)

    def _check_outline(self, messages: list[Message], tools: Tools) -> None:
        marked = [_marked(each, number) for number, each in enumerate(messages)]
        if (whole := self._written(marked, tools)) is None:
            return
        if tools and whole == self._written(marked, None):
            raise _left_out("the tools")
        for number, message in enumerate(marked):
            calls = range(len(message.get("tool_calls", ())))
            sought = {_name(number, each): f"tool calls, in message {number + 1}" for each in calls}
            if _has_text(message):
                sought[_mark(number)] = _described(message, number)
            for mark, what in sought.items():
                if mark in whole:
                    continue
                # An answer that later turns rewrite gets a row of its own.
                rewritten = message["role"] == ASSISTANT and not self._template.is_marked(tools)
                if not (rewritten and mark in (self._written(marked[: number + 1], tools) or "")):
                    raise _left_out(what)

    def _written(self, messages: list[Message], tools: Tools) -> str | None:
        with suppress(BadChat):
            return self._template.write(messages, tools, self._prompts)
        return None


def _check_words(messages: list[Message], number: int, text: str, is_prompt: bool) -> None:
    """A template may trim or quote a message, and drop the reasoning of earlier answers."""
    message = messages[number]
    content = message["content"]
    if content.strip() in text:
        return
    answers_left = any(
        each["role"] == ASSISTANT and each.get("weight", 1) for each in messages[number:]
    )
    if not (answers_left or is_prompt):  # no answer depends on it
        return
    if message["role"] == ASSISTANT and number + 1 < len(messages):
        content = content.rpartition(_THOUGHT_ENDS)[2]
    if not all(word in text for word in set(_WORD.findall(_MARKUP.sub(" ", content)))):
        raise _left_out(f"text of {_described(message, number)}")


def _has_text(message: Message) -> bool:
    content = message.get("content")
    return any(each.get("text") for each in content) if isinstance(content, list) else bool(content)


def _marked(message: Message, number: int) -> Message:
    marked = dict(message)
    if _has_text(message):
        mark = _mark(number)
        is_text = isinstance(message["content"], str)
        marked["content"] = mark if is_text else [{"type": "text", "text": mark}]
    if "tool_calls" in message:
        marked["tool_calls"] = [
            call | {"function": call["function"] | {"name": _name(number, place)}}
            for place, call in enumerate(message["tool_calls"])
        ]
    return marked


def _mark(number: int) -> str:
    return f"{SOUGHT} {number} here"


def _name(number: int, place: int) -> str:
    return f"sought_{number}_{place}_call"


def _described(message: Message, number: int) -> str:
    return f"message {number + 1}, from {quoted(message['role'])}"


def _left_out(what: str) -> BadChat:
    return BadChat(
        f"the chat template leaves out {what}.",
        "Pass a chat_template= that writes it, or rewrite the rows with map.",
    )
