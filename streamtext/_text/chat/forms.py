"""The forms in which people keep chats, each turned into a list of messages."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..._base.errors import Fault, listed, quoted

Message = dict[str, Any]
Row = Mapping[str, Any]

ASSISTANT = "assistant"
ROLES = ("system", "developer", "user", ASSISTANT, "tool", "ipython", "function")

WHOLE = ("messages", "conversations", "conversation")
FORMS = [*((name,) for name in WHOLE), ("prompt", "completion"), ("instruction", "output")]
FIELDS = (*(name for each in FORMS for name in each), "input", "history")

_SHARE_GPT = {"human": "user", "gpt": ASSISTANT, "observation": "tool"}
_NO_PROMPT = '"chosen" and "rejected" do not start with the same prompt.', 'Give it as "prompt".'


class BadChat(ValueError):
    def __init__(self, cause: str, remedy: str = "") -> None:
        self.fault = Fault(cause, remedy)
        super().__init__(str(self.fault))


class Plain(NamedTuple):
    """Text that no template wraps."""

    prompt: str
    completion: str


def chat_in(row: Row) -> list[list[Message]]:
    """The one chat, from whichever of the `FORMS` the row fills."""
    form = next((names for names in FORMS if row.get(names[-1]) is not None), None)
    if form is None:
        raise BadChat(
            f"the record has no chat, in any of {listed(each[-1] for each in FORMS)}.",
            'Name another column with messages=, or pass on_error="skip" to drop such rows.',
        )
    if form[0] in WHOLE:
        messages = messages_of(row[form[0]])
    elif form[0] == "prompt":
        messages = _answered(_turns(row, "prompt", "user"), _turns(row, "completion", ASSISTANT))
    elif row.get("instruction") is None and row.get("input") is None:
        raise BadChat('"output" has no "instruction" beside it.', "Give its question that name.")
    else:
        asked = filter(None, (_text(row, "instruction"), _text(row, "input")))
        history = [*(row.get("history") or ()), ["\n\n".join(asked), _text(row, "output")]]
        if not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
            raise BadChat('"history" is not a list of questions, each with its answer.')
        turns = (zip(("user", ASSISTANT), pair, strict=True) for pair in history)
        messages = messages_of([{"role": r, "content": c} for pair in turns for r, c in pair])
    return [with_system(row, messages)]


def preferences_in(row: Row) -> list[list[Message] | Plain]:
    """The chosen and the rejected. Without a prompt, it is what those two start with."""
    prompt = row.get("prompt")
    sides: list[Any] = [row.get("chosen"), row.get("rejected")]
    if all(isinstance(each, str) for each in sides) and not isinstance(prompt, list):
        if prompt is not None:
            return [Plain(_text(row, "prompt"), each) for each in sides]
        if not (prompt := sides[0][: _shared(*sides)].removesuffix(" ")):
            raise BadChat(*_NO_PROMPT)
        return [Plain(prompt, each[len(prompt) :]) for each in sides]
    chosen, rejected = (_turns(row, name, ASSISTANT) for name in ("chosen", "rejected"))
    shared = 0
    if chosen[0]["role"] == ASSISTANT:
        start = _turns(row, "prompt", "user")
    else:  # each is a whole chat, so a prompt beside them is a copy, or else what comes before
        before = messages_of(prompt) if prompt and isinstance(prompt, list) else []
        if before and before[-1]["role"] != "user" and before[-1] not in chosen:
            chosen, rejected = before + chosen, before + rejected
        shared = _shared(chosen[:-1], rejected[:-1])
        if not (start := chosen[:shared]):
            raise BadChat(*_NO_PROMPT)
    return [with_system(row, _answered(start, each[shared:])) for each in (chosen, rejected)]


def messages_of(value: Any) -> list[Message]:
    """Checked, and without the null fields that a table gives each message from its neighbours."""
    if not isinstance(value, list) or not value:
        raise BadChat(f"expected a list of messages, found {_shown(value)}.")
    messages = []
    for number, given in enumerate(value, 1):
        if not isinstance(given, dict):
            raise BadChat(f"message {number} is {_shown(given)}, not an object.")
        message = {key: each for key, each in given.items() if each is not None}
        if "role" not in message and isinstance(speaker := message.pop("from", None), str):
            content = message.pop("value", None)
            message = {"role": _SHARE_GPT.get(speaker, speaker), "content": content, **message}
        if message.get("role") not in ROLES:
            raise BadChat(
                f"message {number} has the unknown role {_shown(message.get('role'))}.",
                f"Use one of {listed(ROLES)}.",
            )
        if not isinstance(message.get("content"), str | list) and not message.get("tool_calls"):
            raise BadChat(f"message {number} has {_shown(message.get('content'))} as its content.")
        messages.append(message)
    return messages


def tools_of(value: Any) -> list[Any] | None:
    """None for no tools, as some templates announce an empty list. Tables keep them as text."""
    try:
        tools = json.loads(value) if value and isinstance(value, str) else value
    except ValueError:
        tools = value
    if tools and not (isinstance(tools, list) and all(isinstance(each, dict) for each in tools)):
        raise BadChat(f"expected a list of tools, each a JSON schema, found {_shown(value)}.")
    return tools or None


def _shared(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many items both start with."""
    differences = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _turns(row: Row, name: str, role: str) -> list[Message]:
    value = row.get(name)
    return [{"role": role, "content": value}] if isinstance(value, str) else messages_of(value)


def _answered(prompt: list[Message], completion: list[Message]) -> list[Message]:
    unweighted = ({**each, "weight": 0} if each["role"] == ASSISTANT else each for each in prompt)
    return [*unweighted, *completion]


def with_system(row: Row, messages: list[Message]) -> list[Message]:
    if messages[0]["role"] == "system" or not (system := _text(row, "system")):
        return messages
    return [{"role": "system", "content": system}, *messages]


def _text(row: Row, name: str) -> str:
    if not isinstance(value := row.get(name), str | int | float | None):
        raise BadChat(f"expected text in {quoted(name)}, found {_shown(value)}.")
    return "" if value is None else str(value)


def _shown(value: Any) -> str:
    return quoted(value, 40) if isinstance(value, str) else f"{value!r:.40}"
