"""The errors that streamtext raises, and the sentence forms that they share."""

import json
import operator
from collections.abc import Collection, Iterable
from typing import Any


class _Escaping(Exception):
    """A message may hold a file's name or text, which must not be able to command a terminal."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*(_message(each) if isinstance(each, str) else each for each in args))


class DataError(_Escaping, ValueError):
    """The input cannot be read as asked. The message gives the file, place, cause and remedy."""


class StageError(_Escaping, RuntimeError):
    """A stage failed on the data. The message gives the stage, the file and the cause."""


class DataWarning(_Escaping, UserWarning):
    """Records were left out, as an option allowed."""


def escaped(text: str) -> str:
    """With an escape in place of each character that does not print. Twice is the same as once."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _message(text: str) -> str:
    # torch raises a worker's error again, with the whole traceback as its message.
    lines = text.split("\n") if "Traceback (most recent call last):\n" in text else [text]
    return "\n".join(map(escaped, lines))


def quoted(value: Any, limit: int = 80) -> str:
    """Show a name or a cell in double quotes, cut short and with control characters escaped."""
    text = str(value)
    text = json.dumps(text if len(text) <= limit else text[: limit - 3] + "...", ensure_ascii=False)
    return escaped(text)


def listed(names: Iterable[Any], limit: int = 20) -> str:
    shown = [quoted(name) for name in names]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more


def no_such_column(name: str, present: Iterable[str]) -> str:
    return f"no such column {quoted(name)}; the columns are {listed(present)}"


def at_least(bound: int, **arguments: Any) -> None:
    """Require each argument to be None or a whole number from `bound` up."""
    for name, value in arguments.items():
        if value is None:
            continue
        if isinstance(value, bool) or not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be a whole number, got {value!r}")
        if operator.index(value) < bound:
            raise ValueError(f"{name} must be at least {bound}, got {value}")


def one_of(choices: Collection[str], **arguments: Any) -> None:
    for name, value in arguments.items():
        if value not in choices:
            raise ValueError(f"{name} must be one of {listed(choices)}, got {value!r}")
