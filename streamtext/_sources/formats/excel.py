"""Workbooks. A sheet is written out as CSV, a line for each row, and read by the rules of CSV."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import Array
from ..._base.errors import DataError, listed, quoted
from ..._base.names import spelling_of
from ..base import Records
from ..files import Paths
from ..storage import File
from ..text.parsing import Parser
from ..text.source import Layout
from .csv.source import CsvSource
from .csv.table import find_table

MAX_FILE_SIZE = 64 << 20
MAX_UNPACKED_SIZE = 512 << 20
MAX_CELLS = 20_000_000  # the library holds the empty ones between the others too

_SMALLER = "Save the sheet as CSV, which has no limit, and use read_csv."
# Line ends in a cell travel as characters that XML forbids, so that a row stays one line.
_LINE_ENDS = {"\n": "\uffff", "\r": "\ufffe"}
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})(\d{1,9})"[^>/]*>')
_CHUNK = 4 << 20


class ExcelSource(CsvSource):
    format = "excel"
    joins_files = False
    too_long = _SMALLER

    def __init__(self, paths: Paths, *, sheet: str | int | None, **options: Any) -> None:
        if isinstance(sheet, bool) or not isinstance(sheet, str | int | None):
            raise TypeError(f"sheet must be a name or a number from 0, got {sheet!r}")
        _library()
        super().__init__(
            paths,
            delimiter=",",
            quoting=True,
            sequential=True,
            encoding=None,
            max_record_size=MAX_UNPACKED_SIZE,
            **options,
        )
        self.sheet = sheet

    def describe(self) -> dict[str, Any]:
        return {"format": self.format, "columns": list(self.columns or self._first_names())}

    def unpacked_size(self) -> int:
        return self.size()

    def _probe(self) -> tuple[int, int]:
        return 0, 0  # a sheet cannot be opened without converting all of it

    def _stream(self, file: File, *, read_ahead: bool = True) -> Any:
        # A file is asked for its header and then for its rows, so the latest is kept.
        latest = self._memo.get("latest", dict)
        text = latest.get(file)
        if text is None:
            text = _as_csv(file, self.sheet)
            latest.clear()
            latest[file] = text
        return _SheetStream(text, file.size)

    def _layout(self, file: File, start: bytes, whole: bool) -> Layout | None:
        layout = find_table(file.name, start, whole, self._hints)
        if not layout or not layout.names:
            return layout
        restore = str.maketrans({mark: end for end, mark in _LINE_ENDS.items()})
        names = [name.translate(restore).strip() for name in layout.names]
        misfit = "Give names= a name for each column of the sheet."
        return replace(layout, names=names, misfit=misfit)

    def _parser(self, file: File, layout: Layout) -> Parser:
        return partial(_with_line_ends, super()._parser(file, layout))

    def _place(self, file: File, offset: int, quick: bool) -> str:
        return f"row {self.lines_at(file, [offset])[0]}"


class _SheetStream(io.BytesIO):
    """What a `TextSource` asks of a `TextStream`."""

    verbatim = False

    def __init__(self, text: bytes, stored: int) -> None:
        super().__init__(text)
        self._size = max(len(text), 1)
        self._stored = stored

    @property
    def consumed(self) -> int:
        return self._stored * self.tell() // self._size

    def read(self, size: int | None = -1) -> bytes:
        return super().read(max(size or 0, 16 << 10))


def _with_line_ends(parser: Parser, data: Array) -> Records:
    records = parser(data)
    columns = records.rows.columns
    for end, mark in _LINE_ENDS.items():
        columns = [
            pc.replace_substring(each, mark, end) if each.type == pa.string() else each
            for each in columns
        ]
    return records._replace(rows=pa.RecordBatch.from_arrays(columns, records.rows.schema.names))


def _library() -> Any:
    try:
        import python_calamine
    except ImportError as error:
        raise ImportError("read_excel needs pip install 'streamtext[excel]'") from error
    return python_calamine


def _as_csv(file: File, wanted: str | int | None) -> bytes:
    calamine = _library()
    _check_limit(file, "has", file.size, MAX_FILE_SIZE, "bytes")
    data = io.BytesIO(file.read(0, file.size))
    text = io.BytesIO()
    try:
        if zipfile.is_zipfile(data):
            _check_unpacked(file, zipfile.ZipFile(data))
        data.seek(0)
        with calamine.CalamineWorkbook.from_filelike(data) as book:
            for line in _lines(_chosen_sheet(file, book, wanted)):
                text.write(line)
                _check_limit(file, "has at least", text.tell(), MAX_UNPACKED_SIZE, "bytes of text")
    except (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        cause = f"cannot be read as a workbook ({error})."
        remedy = "If it is text, use read_csv. If it has a password, save it without one."
        raise DataError._about(file.name, cause, remedy) from None
    return text.getvalue()


def _check_limit(file: File, verb: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        cause = f"{verb} {size:,} {unit}, and the limit for a workbook is {limit:,}."
        raise DataError._about(file.name, cause, _SMALLER)


def _check_unpacked(file: File, archive: zipfile.ZipFile) -> None:
    members = archive.infolist()
    size = sum(member.file_size for member in members)
    _check_limit(file, "unpacks to", size, MAX_UNPACKED_SIZE, "bytes")
    for member in members:
        if "/worksheets/" not in member.filename:
            continue
        height = width = 0
        with archive.open(member) as xml:
            tail = b""
            while chunk := xml.read(_CHUNK):
                cells = _FILLED_CELL.findall(tail + chunk)
                tail = chunk[-256:]
                height = max([height, *map(int, {row for _, row in cells})])
                width = max([width, *map(_column_number, {column for column, _ in cells})])
                _check_limit(file, "has a sheet that spans", height * width, MAX_CELLS, "cells")


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _chosen_sheet(file: File, book: Any, wanted: str | int | None) -> Any:
    names: Sequence[str] = book.sheet_names
    if isinstance(wanted, int) and 0 <= wanted < len(names):
        return book.get_sheet_by_index(wanted)
    if isinstance(wanted, str) and (name := spelling_of(wanted, names)):
        return book.get_sheet_by_name(name)
    if wanted is not None:
        cause = f"has no sheet {quoted(wanted)}; its sheets are {listed(names)}."
        raise DataError._about(file.name, cause, "Pass one as sheet=, or its number from 0.")
    calamine = _library()
    names = [
        each.name
        for each in book.sheets_metadata
        if each.typ == calamine.SheetTypeEnum.WorkSheet
        and each.visible == calamine.SheetVisibleEnum.Visible
    ]
    if len(names) > 1:
        names = [name for name in names if book.get_sheet_by_name(name).start]
    if len(names) > 1:
        cause = f"has several sheets: {listed(names)}."
        raise DataError._about(file.name, cause, "Choose one with sheet=.")
    return book.get_sheet_by_name(names[0]) if names else book.get_sheet_by_index(0)


def _lines(sheet: Any) -> Iterator[bytes]:
    if not sheet.start:
        return
    yield b"\n" * sheet.start[0]
    # The last release for Python 3.10 gives an error such as #N/A as an empty cell.
    options = {"preserve_errors": True} if hasattr(_library(), "CellError") else {}
    for row in sheet.to_python(**options):
        line = ",".join(map(_field, row))
        for end, mark in _LINE_ENDS.items():
            line = line.replace(end, mark)
        yield f"{line}\n".encode()


def _field(cell: Any) -> str:
    text = cell if isinstance(cell, str) else _shown(cell)
    return '"' + text.replace('"', '""') + '"' if text.strip(" ") else text


def _shown(cell: Any) -> str:
    if isinstance(cell, bool):
        return "TRUE" if cell else "FALSE"
    if isinstance(cell, float):  # spreadsheets show 15 digits
        return str(int(cell)) if cell.is_integer() and abs(cell) <= 2**53 else f"{cell:.15g}"
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
        sign = "-" if cell.days < 0 else ""
        return f"{sign}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(getattr(cell, "value", cell))  # an error such as #N/A has a value
