"""What each column of a sample holds, and which are its texts and its labels."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import is_list
from ..._base.json_values import is_json

_LOOKED_AT = 1000  # rows
_LONGEST_LOOK = 2000  # characters of each
_MOST_LABELS = 100

_TEXT_NAMES = ("text", "content")
_LABEL_NAMES = [  # the likeliest first
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        "label|class|category|target|sentiment",
        r".*[_ ]label|label[_ ].*|class[_ ].*|folder|polarity|topic|intent|emotion|stars|rating",
    )
]
_ID_NAME = re.compile(r"(?i:(.*[_ .])?(id|uu?id|guid|url|uri|link|path|file_?name|hash))|.*[a-z]Id")

_NUMBER = re.compile(r" *-?(0|[1-9]\d*)(\.\d+)? *")  # not "007", which is a name
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_CODE = "|".join(
    [
        r"[!-~]*[\d@/\\][!-~]*",  # an id, a hash, an address or a path
        r"[!-~]+\.\w{1,5}",  # a file's name
        r"\w+://\S+",
        r"(\w:)?[/\\].*\.\w{1,5}|\S+[/\\].*\.\w{1,5}",  # a path with spaces
        r"[\w ,./-]{6,20}\d:\d\d[\w :.+-]{0,20}",  # a date and time
    ]
)


class Profile(NamedTuple):
    name: str
    type: str
    empty: int  # nulls and empty strings
    distinct: int | None  # None for lists and structs
    some: Sequence[Any]  # values from all over the sample, from the same rows in each column
    characters: float  # the means, of the text in it
    words: float
    is_code: bool  # numbers, ids, URLs, paths, hashes or times
    repeats: bool  # at least half of its values are repeats

    @classmethod
    def of(cls, name: str, values: pa.ChunkedArray) -> "Profile":
        some = _spread(values).to_pylist()
        kind = _type_of(values.type, some)
        plain = not (pa.types.is_nested(values.type) or pa.types.is_null(values.type))
        plain = plain and not isinstance(values.type, pa.BaseExtensionType)
        distinct = pc.count_distinct(values).as_py() if plain else None
        empty = values.null_count
        if kind == "string":
            empty += pc.sum(pc.equal(pc.binary_length(values), 0)).as_py() or 0
        texts = list(map(text_in, some))
        seen = _filled(pa.array(texts, pa.string()))
        words = (_count(seen, r"\S+") + _count(seen, _UNSPACED) / 2).sum() / max(len(seen), 1)
        coded = np.count_nonzero(_count(seen, rf"^\s*({_CODE})\s*$")) >= 0.8 * len(seen)
        is_code = bool(coded or _ID_NAME.fullmatch(name))
        characters = sum(map(len, texts)) / len(texts)
        repeats = (distinct or 0) <= len(values) / 2
        return cls(name, kind, empty, distinct, some, characters, words, is_code, repeats)

    @property
    def is_fraction(self) -> bool:
        """Whether it holds or spells numbers that are not all whole."""
        if not all(isinstance(each, float) or _NUMBER.fullmatch(str(each)) for each in self.some):
            return False
        return any(float(each) % 1 for each in self.some)

    @property
    def is_text(self) -> bool:
        return self.type == "string" and not self.is_code

    @property
    def is_prose(self) -> bool:
        return self.is_text and self.words >= 3

    @property
    def items(self) -> set[Any]:
        """The types in its lists."""
        lists = filter(None, self.some) if self.type == "list" else ()
        return {type(item) for each in lists for item in each}


Columns = dict[str, Profile]


def profiles_of(rows: pa.Table) -> Columns:
    return {name: Profile.of(name, rows[name]) for name in rows.column_names}


def text_in(value: Any) -> str:
    """A text, or all those inside a list or an object, a line each."""
    if isinstance(value, list | dict):
        inside = value.values() if isinstance(value, dict) else value
        return "\n".join(filter(None, map(text_in, inside)))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else ""


def _type_of(kind: pa.DataType, some: Sequence[Any]) -> str:
    if is_json(kind):
        held = {type(each) for each in some if each is not None}
        return "list" if held == {list} else "struct" if held == {dict} else "mixed"
    if isinstance(kind, pa.BaseExtensionType):
        return str(kind.extension_name)
    if kind == pa.binary() and not any("\ufffd" in text_in(each) for each in some):
        return "string"
    return "list" if is_list(kind) else str(kind).partition("<")[0]


def _spread(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Some of the values, from all parts."""
    return values.take(np.linspace(0, len(values) - 1, min(len(values), _LOOKED_AT), dtype=int))


def _filled(strings: pa.Array) -> pa.ChunkedArray:
    some = pc.utf8_slice_codeunits(strings, 0, _LONGEST_LOOK)
    return some.filter(pc.not_equal(pc.utf8_trim_whitespace(some), ""))


def _count(strings: pa.ChunkedArray, pattern: str) -> Any:
    return pc.count_substring_regex(strings, pattern).to_numpy()


def text_columns(columns: Columns) -> list[str]:
    """The one so named; else those of several words; else the longest."""
    named = [c for c in columns.values() if c.name.lower() in _TEXT_NAMES and c.type == "string"]
    texts = [each for each in columns.values() if each.is_text]
    texts = [each for each in texts if each.is_prose or not is_named_label(each.name)]
    longest = sorted(texts, key=lambda each: -each.characters)[:1]
    # A category or an author's name may have several words too.
    prose = [
        each
        for each in texts
        if each.words >= min(max(longest[0].words / 2, 1.5), 3)
        and each.characters >= longest[0].characters / 10
        and (each.distinct or 0) >= (longest[0].distinct or 0) / 10
    ]
    chosen = [each for each in named if each.is_text][:1] or prose or named[:1] or longest
    return [each.name for each in chosen]


def single_types(rows: pa.Table) -> dict[str, type]:
    """One type for each column of JSON that has numbers of both kinds, or text and other values."""
    types: dict[str, type] = {}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        if is_json(values.type) and not _ID_NAME.fullmatch(name):
            held = Counter(map(type, values.drop_null().to_pylist()))
            if held.keys() == {int, float}:
                types[name] = float
            elif held[str] > held[list] + held[dict]:
                types[name] = str
    return types


def is_named_text(name: str) -> bool:
    return name.lower() in _TEXT_NAMES


def is_named_label(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in _LABEL_NAMES)


def label_columns(columns: Columns, texts: Sequence[str]) -> list[str]:
    """Those that are always filled, and are named like a label or have few values. Best first."""
    fitting = [
        each
        for each in columns.values()
        if each.name not in texts
        and not each.empty
        and each.type.startswith(("string", "int", "uint", "bool"))
        and not _ID_NAME.fullmatch(each.name)
        and (each.name, each.distinct) != ("folder", 1)
    ]
    named = [each for names in _LABEL_NAMES for each in fitting if names.fullmatch(each.name)]
    few = [each for each in fitting if each.repeats and 2 <= (each.distinct or 0) <= _MOST_LABELS]
    few.sort(key=lambda each: each.name.lower() not in ("score", "overall"))
    return list(dict.fromkeys(each.name for each in (*named, *few)))
