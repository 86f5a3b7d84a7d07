"""Telling which format files have, for callers that were given only a path.

A builder acts on the answer in silence, so text is plain unless it is certainly something else.
"""

import codecs
import io
import json
import os
import posixpath
import re
import tarfile
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from .._base.errors import DataError
from .._base.names import spelling_of
from .files import list_files
from .formats.conll import is_conll
from .formats.csv.table import FirstRows, Hints, find_table
from .formats.mds.index import is_index
from .formats.tokens import dolma, finding
from .storage import File, Store
from .text.streams import COMPRESSED_SUFFIXES, FIRST_READ, PARQUET_MAGIC, TextStream
from .unpacking import Unpacked

Options = Mapping[str, Any]

_BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".feather"), "arrow"),
}
_BY_MAGIC = {
    PARQUET_MAGIC: "parquet",
    rb"(?s)ARROW1\x00\x00|\xff{4}.{3}\x00.\x00{3}": "arrow",
    rb"(?s)PK\x03\x04|.{257}ustar(\x00| {2})": "documents",
}
CSV_OPTIONS = ("types", "delimiter", "quoting", "skip_lines", "quotechar", "escapechar")
_TEXT_OPTIONS = ("by", "keep_ends", "keep_blank")

_OBJECT = re.compile(r'\s*\{\s*"[^"\n]*"\s*:')
_OBJECTS = re.compile(rf"\s*\[{_OBJECT.pattern}")
_KEY = re.compile(r'\s*[{,]\s*("(?:[^"\\\n]|\\.)*")\s*:\s*')
_CONLL_NAME = re.compile(r"\.(conll[ux]?|iob2?|bio)(\.\w+)?$", re.IGNORECASE)
_BESIDE_TOKENS = re.compile(r"(?i)(^|/)(licen[cs]e|readme)(\.md|\.txt)?$|\.(py|pkl|csv\.gz)$")
_MDS_NAME = re.compile(r"shard\.\d+\.mds(\.\w+)?$")
_SHARDS = re.compile(rb'"shards":\s*\[\s*\{\s*"column_encodings"')
_COLUMN_NAME = re.compile(r"[^\W\d][\w.-]*")

_JSON_READ, _TAR_READ = 4 << 20, 256 << 10
_LARGEST_DOCUMENT = 64 << 10  # the median: files that are larger are more likely shards


def format_of(stores: Sequence[Store], options: Options) -> str:
    """By the first file that is not empty: its first bytes, else its name, else its first rows."""
    file = first_file(stores)
    if stored := _binary_format(file):
        return stored
    if stored := _pretraining_format(stores, file):
        return stored
    if options.get("field") is not None:
        return "json"
    named, start = format_by_name(file.name), start_of(file, options)
    columns = options.get("columns") or ()
    columns = [columns] if isinstance(columns, str) else columns
    if _is_one_json_value(file, start, columns, options):
        return "json"
    if _OBJECT.match(start):
        return "jsonl"
    # A builder that names text columns wants the lines, or a table of tokens, and no lists.
    as_it_is = not (columns or _any_given(options, (*CSV_OPTIONS, *_TEXT_OPTIONS)))
    if as_it_is and is_conll("\n".join(lines_of(start)).encode()):
        return "conll"
    if named:
        return named
    if _any_given(options, _TEXT_OPTIONS):
        return "text"
    if as_it_is and _CONLL_NAME.search(file.name):
        return "conll"
    if _any_given(options, ("names", *CSV_OPTIONS)):
        return "csv"
    if {line[:9] for line in lines_of(start) if line.strip()} == {"__label__"}:
        return "fasttext"
    if any(spelling_of(name, ["text"]) is None for name in columns):
        in_files = "folder" in columns or "path" in columns or in_class_folders(list_files(stores))
        return "documents" if in_files and not _has_columns(start, columns) else "csv"
    if is_table(start):
        return "csv"
    # Anything reads as plain text, so a README must not speak for the files beside it.
    for other in list_files(stores):
        if other.size and (named := format_by_name(other.name)):
            cause = f"is plain text, but {other.name} is named as {named}."
            remedy = (
                'Choose the files with a glob, or pass format="text" to read them all as lines.'
            )
            raise DataError._about(file.name, cause, remedy)
    return "text"


def _token_files(files: Sequence[File]) -> list[File]:
    """Those named so, unless the largest is text or has another format."""
    named = [each for each in files if each.name.endswith((*finding.SUFFIXES, *finding.INDEXES))]
    largest = max(named, key=lambda each: each.size, default=None)
    if largest is None or _binary_format(largest):
        return []
    start = largest.read(0, FIRST_READ)
    is_text = b"\0" not in start and "\ufffd" not in start[:256].decode(errors="replace")[:-1]
    return [] if is_text else named


def _pretraining_format(stores: Sequence[Store], first: File) -> str | None:
    """Such folders hold other files too, so this goes by where most of the data is."""
    if is_index(first) and _SHARDS.search(first.read(0, FIRST_READ)):
        return "mds"
    if format_by_name(first.name) and not first.name.endswith((dolma.INDEX, ".json")):
        return None
    files = stores[0].list()
    if any(_MDS_NAME.search(each.name) for each in files):
        return "mds"
    held = sum(each.size for each in _token_files(files))
    others = sum(each.size for each in files if not _BESIDE_TOKENS.search(each.name)) - held
    return "tokens" if held > others else None


def first_file(stores: Sequence[Store]) -> File:
    file = stores[0].first()
    return file if file.size else next((f for s in stores for f in s.list() if f.size), file)


def start_of(file: File, options: Options, size: int = 1) -> str:
    """The first kilobytes of text, or at least `size` bytes. Faults are the reader's to name."""
    with closing(
        TextStream(file, options.get("encoding"), errors="replace", read_ahead=False)
    ) as stream:
        data = stream.read(FIRST_READ)
        while len(data) < size and (more := stream.read(size - len(data))):
            data += more
    return data.removeprefix(codecs.BOM_UTF8).decode(errors="replace")


def lines_of(start: str) -> list[str]:
    """Without the last, if it may be cut short."""
    lines = re.split(r"\r\n?|\n", start)
    return lines[:-1] if lines[1:] and len(start) > FIRST_READ // 8 else lines


def format_by_name(name: str) -> str | None:
    stem, suffix = os.path.splitext(name.lower())
    return _BY_SUFFIX.get(os.path.splitext(stem)[1] if suffix in COMPRESSED_SUFFIXES else suffix)


def in_class_folders(files: Sequence[File]) -> bool:
    """Whether there are several folders, of several small files."""
    folders = Counter(posixpath.dirname(file.name) for file in files)
    median = sorted(file.size for file in files)[len(files) // 2]
    return 2 <= len(folders) <= len(files) / 2 and median <= _LARGEST_DOCUMENT


def is_table(start: str) -> bool:
    """Whether the text has a header of plain names, over rows that all have as many fields."""
    data = start.encode()
    try:
        layout = find_table("", data[: data.rfind(b"\n") + 1] or data, True, Hints())
    except DataError:
        return False
    if not layout or not layout.header or not all(map(_COLUMN_NAME.fullmatch, layout.names or ())):
        return False
    if all(name.endswith(".") for name in layout.names or ()):  # sentences of one word
        return False
    rows = FirstRows.of(
        data, layout.body, len(data) < FIRST_READ // 2, layout.dialect, Hints()
    ).rows
    return bool(rows) and all(len(row.cells) == len(layout.header) for row in rows)


def arrays_in(file: File, options: Options) -> dict[str, int] | None:
    """The first keys of a file that is one JSON object, and the size of each array of objects."""
    text, sizes, at = start_of(file, options, _JSON_READ), {}, 0
    while key := _KEY.match(text, at):
        try:
            name = json.loads(key[1])
        except ValueError:
            return None
        try:
            at = json.JSONDecoder().raw_decode(text, key.end())[1]
        except (ValueError, RecursionError):  # the value goes on past what was read
            at = len(text)
        sizes[name] = at - key.end() if _OBJECTS.match(text, key.end()) else 0
    return sizes if text[at:].strip() in ("", "}") else None


def _any_given(options: Options, names: Sequence[str]) -> bool:
    return any(options.get(name) is not None for name in names)


def _binary_format(file: File) -> str | None:
    if format_by_name(file.name) == "excel":
        return "excel"
    unpacked = Unpacked(file, FIRST_READ)
    with closing(unpacked.raw):
        start = unpacked.read(512)
        found = next((name for magic, name in _BY_MAGIC.items() if re.match(magic, start)), None)
        if found == "documents":
            members = _members(file, start + unpacked.read(_TAR_READ))
            if "xl/workbook.xml" in members:
                return "excel"
            # Tables and office files are not documents. They get the advice to unpack them.
            packed = any(format_by_name(each) or each == "[Content_Types].xml" for each in members)
            return None if packed else found
    if posixpath.basename(file.name) == "dataset_dict.json":  # the splits of a saved dataset
        return "arrow"
    named = format_by_name(file.name)
    return found or (named if named in _BY_MAGIC.values() else None)


def _members(file: File, start: bytes) -> list[str]:
    """The names of an archive's files, or of the first. Damage is the reader's to name."""
    names: list[str] = []
    with suppress(zipfile.BadZipFile, tarfile.TarError), file.open() as opened:
        if start.startswith(b"PK\x03\x04"):
            return zipfile.ZipFile(opened).namelist()
        with tarfile.open(fileobj=io.BytesIO(start), mode="r|") as archive:
            names.extend(member.name for member in archive)
    return names


def _is_one_json_value(file: File, start: str, columns: Sequence[str], options: Options) -> bool:
    """An array, or an object that holds one. A single line with the `columns` is JSON Lines."""
    is_named = bool(re.search(r"\.json(\.\w+)?$", file.name, re.IGNORECASE))
    if _OBJECTS.match(start) or (is_named and start.lstrip().startswith("[")):
        return is_named or not re.match(r"\s*\[.*\]\s*[\r\n]\s*\S", start)
    if not _OBJECT.match(start):
        return False
    if re.match(r"\s*\{[ \t]*[\r\n]", start):
        return True
    if not is_named or re.search(r"[\r\n]\s*\S", start.lstrip()):
        return False
    sizes = arrays_in(file, options) or {}
    wanted = (each for name in columns for each in (name, name.partition(".")[0]))
    return any(sizes.values()) and not any(spelling_of(name, sizes) for name in wanted)


def _has_columns(start: str, columns: Sequence[str]) -> bool:
    with suppress(DataError):
        if layout := find_table("", start.encode(), True, Hints(expected=columns)):
            return all(spelling_of(name, layout.names or ()) for name in columns)
    return False
