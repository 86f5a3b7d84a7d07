"""What each column of a sample holds, and which are the text and the label."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from .._base.arrays import is_list
from .._base.errors import listed, no_such_column

_TEXT_NAMES = ("text", "content")
_LABEL_NAMES = ("label", "class", "category", "target", "sentiment")
_MOST_LABELS = 100
_WHOLE_NUMBER = r"^ *(0|-?[1-9]\d{0,17})(\.0*)? *$"  # not "007", which is a name


class Profile(NamedTuple):
    name: str
    type: str
    empty: int  # nulls and empty strings
    distinct: int | None  # None for lists and structs
    characters: float = 0  # the means, for strings
    words: float = 0
    digits: bool = False  # they are strings, and each is a whole number

    @classmethod
    def of(cls, name: str, values: pa.ChunkedArray) -> "Profile":
        kind = values.type
        if pa.types.is_nested(kind) or pa.types.is_null(kind):
            shown = "list" if is_list(kind) else str(kind).partition("<")[0]
            return cls(name, shown, values.null_count, None)
        distinct = pc.count_distinct(values).as_py()
        try:
            strings = values.cast(pa.string()) if kind == pa.binary() else values
        except pa.ArrowInvalid:
            strings = values
        if strings.type != pa.string():
            return cls(name, str(kind), values.null_count, distinct)
        strings = strings.fill_null("")
        lengths = pc.utf8_length(strings)
        return cls(
            name,
            "string",
            pc.sum(pc.equal(lengths, 0)).as_py(),
            distinct,
            pc.mean(lengths).as_py(),
            pc.mean(pc.count_substring(strings, " ")).as_py() + 1,
            pc.all(pc.match_substring_regex(strings, _WHOLE_NUMBER)).as_py(),
        )


def profiles_of(rows: pa.Table) -> list[Profile]:
    return [Profile.of(name, rows[name]) for name in rows.column_names]


def text_columns(profiles: Sequence[Profile], asked: Sequence[str] | None) -> list[str]:
    """Those asked for; else the one so named; else those of several words; else the longest."""
    strings = {each.name: each for each in profiles if each.type == "string"}
    for name in asked or ():
        if name not in (names := [each.name for each in profiles]):
            raise ValueError(f"--text: {no_such_column(name, names)}")
        if name not in strings:
            others = listed(strings) or "none"
            raise ValueError(f"--text: {listed([name])} holds no text; those that do are {others}")
    named = [name for name in strings if name.lower() in _TEXT_NAMES][:1]
    words = [each for each in strings.values() if not each.digits]
    prose = [each.name for each in words if each.words >= 3]
    longest = [each.name for each in sorted(words, key=lambda each: -each.characters)][:1]
    return list(asked or named or prose or longest)


def label_column(profiles: Sequence[Profile], texts: Sequence[str], rows: int) -> str | None:
    """A column that is always filled, and is named like a label or has few values."""
    fitting = [
        each
        for each in profiles
        if each.name not in texts and not each.empty and each.type.startswith(("string", "int"))
    ]
    named = [each for each in fitting if each.name.lower() in _LABEL_NAMES]
    few = [each for each in fitting if 2 <= (each.distinct or 0) <= min(_MOST_LABELS, rows / 2)]
    return next((each.name for each in (*named, *few)), None)
