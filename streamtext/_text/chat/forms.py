"""The columns in which people keep chats and preferences, each turned into lists of messages."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..._base.errors import quoted
from .messages import ASSISTANT, BadChat, Message, from_json, messages_of, nested, shown, tools_of

Row = Mapping[str, Any]

WHOLE = ("messages", "conversations", "conversation")
FORMS = [*((name,) for name in WHOLE), ("prompt", "completion"), ("instruction", "output")]
PAIRS = [
    ("chosen", "rejected"),
    ("chosen_messages", "rejected_messages"),
    ("chosen_response", "rejected_response"),
    ("preferred_output", "non_preferred_output"),
]
QUESTIONS = ("prompt", *WHOLE, "instruction", "question", "query", "input")
RATINGS = ("label", "kto_tag")
BESIDE = ("system", "system_prompt", "tools", "functions", "chat_template_kwargs")

# What a row may hold in place of its chat, and what may add to it.
RIVALS = (*QUESTIONS, "completion", "output", "response", "answer", *(each[0] for each in PAIRS))
ADDITIONS = ("history", "context", "documents", "reasoning", "images", "audios", "videos")

_EXAMPLE = frozenset((*RIVALS, *ADDITIONS))
BAD = (False, -1, "false", "False", "FALSE", "0", "-1")
_LABELS = ("role", "from", "type")  # fields of a message that are not its text
_NO_PROMPT = (
    '"chosen" and "rejected" do not start with the same prompt.',
    'Give it as "prompt", or name its column with prompt=.',
)


class NoExample(BadChat):
    """Whoever knows the columns should list them."""


class Plain(NamedTuple):
    """Text that no template wraps."""

    prompt: str
    completion: str


def chat_in(row: Row, spared: Collection[str] = ()) -> list[list[Message]]:
    """The one chat, from whichever of the `FORMS` the row fills. `spared` columns may go unused."""
    form = next((names for names in FORMS if row.get(names[-1]) is not None), None)
    if form is None:
        raise NoExample(
            "the record has no chat.",
            "Name its column with messages=, or two with prompt= and completion=. For pairs of"
            ' answers, use preference_pipeline. on_error="skip" drops such rows.',
        )
    if form[0] in WHOLE:
        messages = messages_of(from_json(row[form[0]]))
    elif form[0] == "prompt":
        messages = _answered(_turns(row, "prompt", "user"), _turns(row, "completion", ASSISTANT))
    elif row.get("instruction") is None and row.get("input") is None:
        remedy = 'Name the two columns with prompt= and completion=, or call it "instruction".'
        raise NoExample('"output" has no question beside it.', remedy)
    else:
        messages = [*_instructed(row), {"role": ASSISTANT, "content": _text(row, "output")}]
    messages = with_system(row, messages)
    if len(row) > len(form):
        _refuse_unused(row, [messages], {*form, *spared}, messages[-1]["role"] == ASSISTANT)
    return [messages]


def good_chat_in(row: Row, spared: Collection[str] = ()) -> list[list[Message]]:
    for name in RATINGS:
        if name in row and row[name] in BAD:
            raise BadChat(
                f"{quoted(name)} is {shown(row[name])}, which marks the answer as bad.",
                'To train on the good answers only, filter by it or pass on_error="skip". If it'
                " is no rating, leave it out with columns= or select.",
            )
    return chat_in(row, spared)


def prompt_in(row: Row, spared: Collection[str] = ()) -> list[list[Message]]:
    """The one chat, without any answer at its end: that is for the model to give."""
    names = (*WHOLE, *QUESTIONS)
    asked = next((name for name in names if row.get(name) not in (None, "", [])), None)
    if asked is None:
        remedy = (
            'If it is empty, pass on_error="skip". If it is in another column, name that with'
            " text=, prompt= or messages=."
        )
        raise NoExample("the record has no prompt.", remedy)
    messages = with_system(row, _question(row, asked))
    _refuse_unused(row, [messages], {asked, "reasoning", *spared}, True)
    if asked not in WHOLE and messages[-1]["role"] == ASSISTANT:
        raise BadChat(
            f"{quoted(asked)} ends with the start of an answer.",
            "To have a model continue it, write the text with map, and name that with text=.",
        )
    while messages and messages[-1]["role"] == ASSISTANT:
        messages = messages[:-1]
    if not messages:
        raise BadChat("the chat has nothing but answers.")
    return [messages]


def preferences_in(row: Row, spared: Collection[str] = ()) -> Sequence[list[Message] | Plain]:
    """The chosen and the rejected. Without a prompt, it is what those two start with."""
    names = next((pair for pair in PAIRS if any(row.get(n) is not None for n in pair)), None)
    if names is None:
        remedy = "Name their columns with chosen= and rejected=."
        raise NoExample("the record has no pair of answers.", remedy)
    sides: list[Any] = [row.get(name) for name in names]
    asked = next((name for name in QUESTIONS if row.get(name) not in (None, "", [])), None)
    chats: Sequence[list[Message] | Plain]
    if all(isinstance(each, str) for each in sides) and _is_bare(row, asked, sides):
        chats = _texts(row, sides, {*names, *spared})
    else:
        chats = _chats(row, names, asked)
    used = {*names, *spared, *([asked] if asked in ("input", *WHOLE) else [])}
    _refuse_unused(row, chats, used - {*WHOLE}, True)
    return chats


def _is_bare(row: Row, asked: str | None, sides: list[str]) -> bool:
    """Whether texts are to be joined as they are. Anything of a chat needs the template."""
    if row.get("history") or _system_of(row) or tools_in(row):
        return False
    question = row.get(asked) if asked else ""
    return isinstance(question, str) and (
        asked == "prompt" or all(question in each[: _shared(*sides)] for each in sides)
    )


def _texts(row: Row, sides: list[str], used: Collection[str]) -> list[Plain]:
    if row.get("prompt") is not None:
        return [Plain(_text(row, "prompt"), each) for each in sides]
    if not (prompt := sides[0][: _shared(*sides)].removesuffix(" ")):
        raise BadChat(*_NO_PROMPT)
    for name, value in row.items():  # two answers may start alike by chance
        is_prose = isinstance(value, str) and (
            len(value.split()) > 2 or value.endswith(("?", "？"))
        )
        if is_prose and name not in used and not any(value.strip() in each for each in sides):
            raise _unused(name)
    return [Plain(prompt, each[len(prompt) :]) for each in sides]


def _chats(row: Row, names: Sequence[str], asked: str | None) -> list[list[Message]]:
    chosen, rejected = (_turns(row, name, ASSISTANT) for name in names)
    shared = 0
    if chosen[0]["role"] == ASSISTANT and not (
        chosen[1:] and chosen[0] == rejected[0] and not asked
    ):
        if asked is None:
            raise BadChat(*_NO_PROMPT)
        start = _question(row, asked)
        if start[-len(chosen) :] == chosen and start[: -len(chosen)]:  # the chosen chat, whole
            start = start[: -len(chosen)]
    else:  # each is a whole chat, so a prompt beside them is a copy, or else what comes before
        prompt = row.get("prompt")
        before = messages_of(prompt) if prompt and isinstance(prompt, list) else []
        if before and before[-1]["role"] != "user" and before[-1] not in chosen:
            chosen = before + chosen
            rejected = before + rejected
        shared = _shared(chosen[:-1], rejected[:-1])
        if not (start := chosen[:shared]):
            raise BadChat(*_NO_PROMPT)
    return [with_system(row, _answered(start, each[shared:])) for each in (chosen, rejected)]


def _question(row: Row, name: str) -> list[Message]:
    value = row[name]
    if name in WHOLE:
        return messages_of(from_json(value))
    if isinstance(value, dict) and "messages" in value:  # OpenAI's "input"
        return messages_of(value["messages"])
    if name == "instruction":
        return _instructed(row)
    return [*_history(row), *_turns(row, name, "user")]


def _instructed(row: Row) -> list[Message]:
    asked = filter(None, (_text(row, "instruction"), _text(row, "input")))
    return [*_history(row), {"role": "user", "content": "\n\n".join(asked)}]


def _history(row: Row) -> list[Message]:
    if not (history := from_json(row.get("history"))):
        return []
    if not isinstance(history, list) or not all(
        isinstance(pair, list) and len(pair) == 2 for pair in history
    ):
        raise BadChat('"history" is not a list of questions, each with its answer.')
    turns = (zip(("user", ASSISTANT), pair, strict=True) for pair in history)
    return messages_of([{"role": role, "content": text} for pair in turns for role, text in pair])


def _refuse_unused(row: Row, chats: Sequence[Any], used: set[str], answered: bool) -> None:
    """A column that only repeats what is used is fine, and so is a reference for an answer."""
    others = (row.keys() & _EXAMPLE) - used - ({"answer"} if answered else set())
    if not (names := sorted(name for name in others if row[name])):
        return
    said = "\n".join(_strings(chats))
    for name in names:
        if all(each.strip() in said for each in _strings(row[name])):
            continue
        try:  # messages in another form
            texts = list(_strings(messages_of(from_json(row[name]))))
        except BadChat:
            texts = list(_strings(from_json(row[name])))
        if not texts or not all(each.strip() in said for each in texts):
            raise _unused(name)


def _unused(name: str) -> BadChat:
    remedy = (
        "Name the columns with messages= or prompt=, or join it to the chat with map. To go"
        " without it, name it in keep=, or leave it out with columns= or select."
    )
    if any(name in pair for pair in PAIRS):
        remedy = "For pairs of answers, use preference_pipeline. Or name the chat with messages=."
    return BadChat(f"{quoted(name)} looks like part of the example, but is not used.", remedy)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [each for key, each in value.items() if key not in _LABELS]
    if isinstance(value, list | tuple):
        for each in value:
            yield from _strings(each)
    elif value is not None:
        yield str(value)


def tools_in(row: Row) -> list[Any] | None:
    if tools := tools_of(row.get("tools")):
        return tools
    if functions := tools_of(row.get("functions")):
        return nested(functions)
    request = row.get("input") if "preferred_output" in row else None
    return tools_of(request.get("tools")) if isinstance(request, dict) else None


def options_in(row: Row) -> dict[str, Any]:
    """The row's own variables for the template."""
    options = from_json(row.get("chat_template_kwargs")) or {}
    if not isinstance(options, dict):
        raise BadChat(f'expected an object in "chat_template_kwargs", found {shown(options)}.')
    return options


def with_system(row: Row, messages: list[Message]) -> list[Message]:
    if not (system := _system_of(row)):
        return messages
    if messages[0]["role"] not in ("system", "developer"):
        return [{"role": "system", "content": system}, *messages]
    if system.strip() not in "".join(_strings(messages[0])):
        raise _two_systems()
    return messages


def _system_of(row: Row) -> str:
    if "system" not in row and "system_prompt" not in row:
        return ""
    first, *others = {_text(row, "system"), _text(row, "system_prompt")} - {""} or {""}
    if others:
        raise _two_systems()
    return first


def _two_systems() -> BadChat:
    return BadChat(
        'the record has two different "system" texts.',
        "Join them with map, or leave the column out with columns= or select.",
    )


def _shared(*both: Sequence[Any]) -> int:
    """How many items both start with."""
    differences = (n for n, (a, b) in enumerate(zip(*both, strict=False)) if a != b)
    return next(differences, min(map(len, both)))


def _turns(row: Row, name: str, role: str) -> list[Message]:
    value = row.get(name)
    if isinstance(value, str | int | float):
        return [{"role": role, "content": str(value)}]
    if value is None:
        raise NoExample(f"the record has nothing in {quoted(name)}.")
    return messages_of([value] if isinstance(value, dict) else value)


def _answered(prompt: list[Message], completion: list[Message]) -> list[Message]:
    context = ({"weight": None} | each if each["role"] == ASSISTANT else each for each in prompt)
    return [*context, *completion]


def _text(row: Row, name: str) -> str:
    if not isinstance(value := row.get(name), str | int | float | None):
        raise BadChat(f"expected text in {quoted(name)}, found {shown(value)}.")
    return "" if value is None else str(value)
