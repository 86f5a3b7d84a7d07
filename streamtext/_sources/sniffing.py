"""Telling which format files have, for callers that were given only a path."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from .._base.errors import DataError
from .._base.names import spelling_of
from .files import list_files
from .formats.csv.table import Hints, Table, find_table
from .storage import Store
from .text.streams import COMPRESSED_SUFFIXES, FIRST_READ, PARQUET_MAGIC, TextStream

_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
}
_CSV_OPTIONS = ("names", "types", "delimiter", "quoting", "skip_lines")
_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"[^"\n]*"\s*:')
_COLUMN_NAME = re.compile(r"[^\W\d][\w.-]*")


def format_of(stores: Sequence[Store], options: Mapping[str, Any]) -> str:
    """By the first file that is not empty: its first bytes, else its name, else its first rows."""
    file = stores[0].first()
    if not file.size:
        file = next((each for store in stores for each in store.list() if each.size), file)
    if re.match(PARQUET_MAGIC, file.read(0, 5)):
        return "parquet"
    named = _format_by_name(file.name)
    if named == "parquet":
        return named
    with closing(TextStream(file, options.get("encoding"), read_ahead=False)) as stream:
        start = stream.read(FIRST_READ)
    if _OBJECT.match(start):
        return "jsonl"
    if named:
        return named
    columns = options.get("columns") or ()
    columns = [columns] if isinstance(columns, str) else columns
    if any(options.get(name) is not None for name in _CSV_OPTIONS):
        return "csv"
    if any(spelling_of(name, ["text"]) is None for name in columns):
        return "csv"
    if _is_table(start.removeprefix(b"\xef\xbb\xbf")):
        return "csv"
    # Anything reads as plain text, so a README must not speak for the files beside it.
    for other in list_files(stores):
        if other.size and (named := _format_by_name(other.name)):
            cause = f"is plain text, but {other.name} is named as {named}."
            remedy = (
                'Choose the files with a glob, or pass format="text" to read them all as lines.'
            )
            raise DataError._about(file.name, cause, remedy)
    return "text"


def _format_by_name(name: str) -> str | None:
    stem, suffix = os.path.splitext(name.lower())
    return _BY_SUFFIX.get(os.path.splitext(stem)[1] if suffix in COMPRESSED_SUFFIXES else suffix)


def _is_table(start: bytes) -> bool:
    """Whether the text has a header of plain names, over rows that all have as many fields."""
    try:
        layout = find_table("", start[: start.rfind(b"\n") + 1] or start, True, Hints())
    except DataError:
        return False
    if not layout or not layout.header or not all(map(_COLUMN_NAME.fullmatch, layout.names or ())):
        return False
    rows = Table.of(start, layout.body, len(start) < FIRST_READ // 2, layout.dialect, Hints()).rows
    return bool(rows) and all(len(row.cells) == len(layout.header) for row in rows)
