"""The errors that streamtext raises, and the sentence forms that they share."""

import json
import operator
from collections.abc import Collection, Iterable
from typing import Any


class DataError(ValueError):
    """The input cannot be read as asked. The message gives the file, place, cause and remedy."""


class StageError(RuntimeError):
    """A stage failed on the data. The message gives the stage, the file and the cause."""


class DataWarning(UserWarning):
    """Records were left out, as an option allowed."""


def quoted(value: Any, limit: int = 80) -> str:
    """Show a name or a cell in double quotes, cut short and with control characters escaped."""
    text = str(value)
    text = json.dumps(text if len(text) <= limit else text[: limit - 3] + "...", ensure_ascii=False)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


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
