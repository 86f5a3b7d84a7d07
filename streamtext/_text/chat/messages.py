"""The one form of a message, and the ways in which people write it.

A message has a `role` and text as its `content`, which stays a list only if it has parts such as
images. It may have `tool_calls` as OpenAI nests them, a `THOUGHT`, and a `weight`: 0 if it is
marked as not to be learnt, or None if it is only part of a prompt.
"""

import json
from typing import Any

from ..._base.errors import Fault, listed, quoted

Message = dict[str, Any]

ASSISTANT = "assistant"
ROLES = ("system", "developer", "user", ASSISTANT, "tool", "ipython")
THOUGHT = "reasoning_part"  # reasoning that was part of the content

_CALLERS = ("function_call", "tool_call")
_SPEAKERS = {
    "human": "user",
    **dict.fromkeys(("gpt", *_CALLERS), ASSISTANT),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response"), "tool"),
}
_WEIGHTS = ("weight", "loss_weight", "train", "training")
_SPANS = ("train_detail", "training_detail")
_TEXTS = ("text", "input_text", "output_text")
_THOUGHTS = ("reasoning", "thinking")


class BadChat(ValueError):
    def __init__(self, cause: str, remedy: str = "") -> None:
        self.fault = Fault(cause, remedy)
        super().__init__(str(self.fault))


def messages_of(value: Any) -> list[Message]:
    if not isinstance(value, list) or not value:
        raise BadChat(f"expected a list of messages, found {shown(value)}.")
    return [
        each if _is_plain(each) else _message(each, f"message {number}")
        for number, each in enumerate(value, 1)
    ]


def _is_plain(given: Any) -> bool:
    has_two = isinstance(given, dict) and len(given) == 2
    return has_two and given.get("role") in ROLES and isinstance(given.get("content"), str)


def _message(given: Any, which: str) -> Message:
    if not isinstance(given, dict):
        raise BadChat(f"{which} is {shown(given)}, not an object.")
    # A table gives each message the fields of its neighbours, as nulls.
    rest = {key: each for key, each in given.items() if each is not None}
    speaker = rest.pop("role" if "role" in rest else "from", None)
    content = rest.pop("content" if "content" in rest else "value", None)
    role = _SPEAKERS.get(speaker, speaker) if isinstance(speaker, str) else speaker
    if role not in ROLES:
        raise BadChat(
            f"{which} has the unknown role {shown(role)}.", f"Use one of {listed(ROLES)}."
        )
    if speaker in _CALLERS and not isinstance(content, list):
        content = [{"type": "tool_call", "value": content}]
    elif role == "tool" and isinstance(content, dict | list) and not _are_parts(content):
        content = json.dumps(content, ensure_ascii=False)
    message: Message = {"role": role}
    if isinstance(content, list):
        message |= _from_parts(content, which)
    elif isinstance(content, str):
        message["content"] = content
    for name in ("tool_calls", "function_call"):
        if calls := rest.pop(name, None):
            message["tool_calls"] = message.get("tool_calls", []) + _calls(calls, which)
    if "content" not in message and not (content is None and "tool_calls" in message):
        raise BadChat(f"{which} has {shown(content)} as its content.")
    weights = {name: rest.pop(name) for name in _WEIGHTS if name in rest}
    if role == ASSISTANT:
        _refuse_spans([name for name in _SPANS if rest.get(name)], which)
        message |= _weighted(weights, which)
    return message | rest


def _weighted(weights: dict[str, Any], which: str) -> Message:
    for name, weight in weights.items():
        if weight not in (0, 1):
            cause = f"{which} has {shown(weight)} as its {quoted(name)}."
            raise BadChat(cause, "An answer is trained on or not, so make it 0 or 1.")
    return {} if all(weights.values()) else {"weight": 0}


def _refuse_spans(names: list[str], which: str) -> None:
    if names:
        cause = f"{which} marks only some of its text for training, with {listed(names)}."
        raise BadChat(cause, 'Mark whole answers, with "weight".')


def _are_parts(content: Any) -> bool:
    kinds = (*_TEXTS, "image", "image_url", "audio", "video")
    return isinstance(content, list) and any(
        isinstance(each, dict) and each.get("type") in kinds for each in content
    )


def _from_parts(parts: list[Any], which: str) -> Message:
    """Texts are joined here, so that a special token is seen though it is split over them."""
    message: Message = {}
    content: list[Any] = []
    for given in parts:
        part = {"text": given} if isinstance(given, str) else given
        if not isinstance(part, dict):
            raise BadChat(f"{which} has {shown(part)} as a part of its content.")
        _refuse_spans([name for name in _WEIGHTS if part.get(name) not in (None, 1)], which)
        kind = part.get("type") or "text"
        values = (part.get(name) for name in ("text", "value", "content", str(kind)))
        value = next((each for each in values if each is not None), None)
        if kind in _CALLERS:
            message["tool_calls"] = message.get("tool_calls", []) + _calls(value or part, which)
        elif kind not in (*_TEXTS, *_THOUGHTS):
            content.append(part)
        elif not isinstance(value, str):
            raise BadChat(f"{which} has a part with no text: {shown(part)}.")
        elif kind in _THOUGHTS:
            message[THOUGHT] = message.get(THOUGHT, "") + value
        elif content and content[-1]["type"] == "text":
            content[-1]["text"] += value
        else:
            content.append({"type": "text", "text": value})
    if all(each["type"] == "text" for each in content):
        return {"content": "".join(each["text"] for each in content)} | message
    return {"content": content} | message


def _calls(value: Any, which: str) -> list[Any]:
    """Their arguments stay as they were given, as some templates take text and some objects."""
    value = from_json(value)
    calls = []
    for call in map(from_json, value if isinstance(value, list) else [value]):
        function = call.get("function", call) if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            cause = f"{which} has {shown(call)} as a call."
            raise BadChat(cause, 'Give a JSON object with "name" and "arguments".')
        own = {"name": function["name"]} if function is call else function
        arguments = function.get("arguments", function.get("parameters"))
        own = own | {"arguments": {} if arguments in (None, "") else arguments}
        if function is call:
            identity = {"id": call["id"]} if call.get("id") else {}
            calls.append(identity | {"type": "function", "function": own})
        else:
            calls.append(call | {"function": own})
    return calls


def tools_of(value: Any) -> list[Any] | None:
    """None for no tools, as some templates announce an empty list."""
    tools = from_json(value)
    if tools and not (isinstance(tools, list) and all(isinstance(each, dict) for each in tools)):
        raise BadChat(f"expected a list of tools, each a JSON schema, found {shown(value)}.")
    if tools and isinstance(value, str):  # LLaMA-Factory's, which it nests as it writes them
        return nested(tools)
    return tools or None


def nested(tools: list[Any]) -> list[Any]:
    """Each function's schema inside a tool, as OpenAI has it."""
    return [
        {"type": "function", "function": each} if "name" in each and "type" not in each else each
        for each in tools
    ]


def from_json(value: Any) -> Any:
    """Tables keep objects as text. Any other value stays as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def shown(value: Any) -> str:
    return quoted(value, 40) if isinstance(value, str) else f"{value!r:.40}"
