"""The errors that streamtext raises, and the sentence forms that they share."""

import json
import operator
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

E = TypeVar("E", bound="_Placed")


class Fault(NamedTuple):
    """Why a record is bad."""

    cause: str  # one sentence, with any cell `quoted`
    remedy: str = ""  # with none, the user is told how to skip such records
    or_skip: bool = False  # the user is told that after the remedy too

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}".strip()


class _Placed(Exception):
    """Its message is made of its fields. Those that are not known are None."""

    file: str | None = None
    place: str | None = None  # such as "line 812"
    cause: str
    remedy: str | None = None
    _statement: str  # the message without the remedy

    def __init__(self, *args: Any) -> None:
        # A file's name or text must not be able to command a terminal.
        super().__init__(*(_escaped_message(each) for each in args))
        self.cause = self._statement = str(self)
        # A traceback also shows the error being handled, in which a library may quote the data.
        for behind in causes(sys.exc_info()[1]):
            if not str(behind).replace("\n", "").isprintable():
                behind.args = tuple(_escaped_message(each, lines=True) for each in behind.args)

    @classmethod
    def _at(cls: type[E], file: str, place: str | None, cause: str, remedy: str | None = None) -> E:
        """As in `a.csv, line 2: expected 3 fields. Pass...`."""
        where = file if place is None else f"{file}, {place}"
        return cls._of(f"{where}: {cause}", cause, remedy, file=file, place=place)

    @classmethod
    def _about(cls: type[E], file: str, cause: str, remedy: str | None = None) -> E:
        """As in `a.csv is Parquet. Read it with...`."""
        return cls._of(f"{file} {cause}", cause, remedy, file=file)

    @classmethod
    def _of(cls: type[E], start: str, cause: str, remedy: str | None, **fields: Any) -> E:
        error = cls(f"{start} {remedy}" if remedy else start)
        vars(error).update(fields, cause=cause, remedy=remedy, _statement=escaped(start))
        return error


class DataError(_Placed, ValueError):
    """The input cannot be read as asked. Its fields are `file`, `place`, `cause` and `remedy`."""


class StageError(_Placed, RuntimeError):
    """A stage failed on the data. It has the fields of a `DataError`, and `stage`."""

    stage: str | None = None
    _position: int | None = None  # of the record at fault, for its source to name the place

    @classmethod
    def _in(cls, stage: str, where: str, cause: str, file: str | None = None) -> "StageError":
        """`where` is the file, or if there is none, a shard, a window or a batch."""
        fields = {"stage": stage, "file": file, "place": None if file else where}
        return cls._of(f"{stage} failed on {where}: {cause}", cause, None, **fields)


class RowError(ValueError):
    """For a row stage to raise, with a cause and the row's number in its block."""

    def __init__(self, cause: str, row: int = 0) -> None:
        super().__init__(cause)
        self.row = row


class DataWarning(_Placed, UserWarning):
    """Records were left out, as an option allowed."""


def escaped(text: str) -> str:
    """With an escape in place of each character that does not print. Twice is the same as once."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _escaped_message(message: Any, lines: bool = False) -> Any:
    if not isinstance(message, str):
        return message
    # torch raises a worker's error again, with the whole traceback as its message.
    if lines or "Traceback (most recent call last):\n" in message:
        return "\n".join(map(escaped, message.split("\n")))
    return escaped(message)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those behind it, outermost first."""
    seen = set()  # `raise error from error` makes a ring
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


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
