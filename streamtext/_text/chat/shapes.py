"""Giving messages the shape that a template takes. Each thing is tried out on it once."""

import json
import re
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

from ..._base.errors import quoted
from .messages import ASSISTANT, THOUGHT, BadChat, Message, from_json, nested, shown
from .template import SOUGHT, Template, Tools

_ASKED: Message = {"role": "user", "content": "Quo vadis"}
_ANSWER: Message = {"role": ASSISTANT, "content": "Romam eo"}
_REASONING = ("reasoning_content", "thinking", "reasoning")
_STAND_INS = {"developer": "system", "ipython": "tool"}
_ABSENT = "absent"
_NESTS = re.compile(r"""\btool(\.function|\[['"]function)""")
_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "go",
            "description": "Go",
            "parameters": {"type": "object", "properties": {}},
        },
    }
]


class Shapes:
    def __init__(self, template: Template) -> None:
        self._template = template
        self._roles: dict[str, str] = {}
        self._calls: dict[str, tuple[bool, str | None]] = {}
        self._parts: set[str] = set()

    def tools(self, tools: Tools) -> Tools:
        return nested(tools) if tools and self._nests_tools else tools

    def messages(self, messages: list[Message]) -> list[Message]:
        fitted = [each if _is_usual(each) else self._fitted(each) for each in messages]
        return list(map(_in_parts, fitted)) if self._takes_parts else fitted

    def _fitted(self, given: Message) -> Message:
        message = dict(given)
        if message["role"] in _STAND_INS:
            message["role"] = self._role(message["role"])
        if isinstance(message.get("content"), list):
            for part in message["content"]:
                self._check_part(part["type"])
        self._fit_reasoning(message)
        if "tool_calls" in message:
            self._fit_calls(message)
        return message

    def _fit_reasoning(self, message: Message) -> None:
        name = next((name for name in (THOUGHT, *_REASONING) if message.get(name)), None)
        thought = message.pop(THOUGHT, None)
        if name is None:
            return
        if self._reasoning_field:
            message[self._reasoning_field] = thought or message[name]
        elif thought and isinstance(message["content"], str):
            message["content"] = f"<think>\n{thought.strip()}\n</think>\n\n{message['content']}"
        else:
            raise BadChat(
                f"the chat template leaves out {quoted(name)}.",
                "Pass a chat_template= that writes it, or use map to move it into the content or"
                " remove it.",
            )

    def _fit_calls(self, message: Message) -> None:
        given = "" if "content" in message else _ABSENT
        if given not in self._calls:
            self._calls[given] = self._shape_of_calls(given)
        as_text, empty = self._calls[given]
        message["tool_calls"] = [_with_arguments(each, as_text) for each in message["tool_calls"]]
        if not message.get("content"):
            message.pop("content", None)
            message |= _content(empty)

    def _shape_of_calls(self, given: str) -> tuple[bool, str | None]:
        """Whether arguments are text, and what stands for no content."""
        for as_text, empty in product((False, True), (given, "", None)):
            call = _with_arguments(_call(), as_text)
            text = self._tried(
                [_ASKED, {"role": ASSISTANT, "tool_calls": [call]} | _content(empty)]
            )
            if SOUGHT in text and "{'place'" not in text:
                return as_text, empty
        return False, given

    def _role(self, role: str) -> str:
        if role not in self._roles:
            own = {"role": role, "content": SOUGHT}
            calling = _ANSWER | {"tool_calls": [_call()]}
            chat = [own, _ASKED, _ANSWER] if role == "developer" else [_ASKED, calling, own]
            self._roles[role] = role if SOUGHT in self._tried(chat) else _STAND_INS[role]
        return self._roles[role]

    def _check_part(self, kind: Any) -> None:
        if kind == "text" or str(kind) in self._parts:
            return
        words = {"type": "text", "text": SOUGHT}
        without, text = (
            self._tried([_ASKED | {"content": content}, _ANSWER])
            for content in ([words], [{"type": kind}, words])
        )
        if text == without or SOUGHT not in text or repr(words) in text:
            raise BadChat(
                f"the chat template leaves out parts of the type {shown(kind)}.",
                "Pass a chat_template= that writes them, or rewrite the messages with map.",
            )
        self._parts.add(str(kind))

    @cached_property
    def _nests_tools(self) -> bool:
        return bool(_NESTS.search(self._template.source))

    @cached_property
    def _takes_parts(self) -> bool:
        """Whether it takes nothing else."""

        plain = [_ASKED, _ANSWER]

        def is_written(chat: list[Message]) -> bool:
            with suppress(BadChat):
                text = self._template.write(chat)
                return "{'type'" not in text and all(m["content"] in text for m in plain)
            return False

        return not is_written(plain) and is_written(list(map(_in_parts, plain)))

    @cached_property
    def _reasoning_field(self) -> str | None:
        for name, more in product(_REASONING, ({}, {"content": "", "tool_calls": [_call()]})):
            if "Hm, hm" in self._tried([_ASKED, _ANSWER | more | {name: "Hm, hm"}]):
                return name
        # Its options may have turned reasoning off.
        return _REASONING[0] if _REASONING[0] in self._template.source else None

    def _tried(self, chat: list[Message]) -> str:
        tools = _TOOLS if any("tool_calls" in each for each in chat) else None
        with suppress(BadChat):
            fitted = list(map(_in_parts, chat)) if self._takes_parts else chat
            return self._template.write(fitted, tools)
        return ""


def _is_usual(message: Message) -> bool:
    is_text = len(message) == 2 and isinstance(message.get("content"), str)
    return is_text and message["role"] not in _STAND_INS


def _in_parts(message: Message) -> Message:
    if not isinstance(content := message.get("content"), str):
        return message
    return message | {"content": [{"type": "text", "text": content}]}


def _content(empty: str | None) -> Message:
    return {} if empty == _ABSENT else {"content": empty}


def _call() -> dict[str, Any]:
    function = {"name": "go", "arguments": {"place": SOUGHT}}
    return {"id": "123456789", "type": "function", "function": function}


def _with_arguments(call: dict[str, Any], as_text: bool) -> dict[str, Any]:
    given = call["function"]["arguments"]
    if as_text:
        arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    elif isinstance(arguments := from_json(given), str):
        cause = f"the arguments of a call are {shown(given)}, which is not a JSON object."
        raise BadChat(cause)
    return call | {"function": call["function"] | {"arguments": arguments}}
