"""Finding the table at the start of a CSV file: its delimiter, its quoting and its header.

What the user states is taken as stated. The rest is judged from the first rows, and where they
can be read in two ways the message names the option that chooses.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...._base.errors import DataError, listed, quoted
from ...._base.names import spelling_of
from ...text.boundaries import NO_QUOTE, TAB, Dialect, as_array
from ...text.parsing import NAME_ENCODING, not_utf8
from ...text.source import Layout
from .parser import BLANK, UNCLOSED, UNCLOSED_QUOTE, Fields

_MOST_ROWS, _MOST_TITLES = 32, 16
_EVEN = 0.75  # the share of its first rows that must have a table's width
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)

_DELIMITERS = "\t,;|"
_FEWEST_ROWS, _ENOUGH_BYTES = 20, 64 << 10

_LINE_END = re.compile(rb"\r\n?|\n")
_SEP_LINE = re.compile(rb'"?sep=([^\r\n"\x80-\xff])"?[,;\t]*(\r\n?|\n|\Z)', re.IGNORECASE)
_TSV_NAME = re.compile(r"\.(tsv|tab)(\.\w+)?$", re.IGNORECASE)
_QUOTED_CELL = re.compile(rb'"(?<![^\t\r\n]")[^"]*(?:""[^"]*)*"(?![^\t\r\n])')
_ALL_QUOTED = re.compile(rb'"[^"\t\r\n]*"(\t"[^"\t\r\n]*")+[\r\n]')


class Hints(NamedTuple):
    """What the user has said of the files."""

    names: Sequence[str] | None = None
    expected: Sequence[str] = ()  # names that the header must have
    delimiter: str | None = None
    quoting: bool | None = None
    skip_lines: int | None = None


class Row(NamedTuple):
    cells: list[str]  # without outer spaces; bytes that are not UTF-8 are lone surrogates
    start: int
    end: int
    after_blank: bool
    unclosed: bool
    filled: int  # how many cells are not empty

    def has(self, names: Sequence[str]) -> bool:
        return bool(names) and all(spelling_of(name, self.cells) is not None for name in names)


class Merit(NamedTuple):
    """How likely a dialect is to be the file's. The earlier fields count for more."""

    named: bool = False  # the header has the names that were asked for
    even: bool = False
    height: int = 0  # a lower header could be just a row whose text has this delimiter
    fit: float = 0


@dataclass(frozen=True)
class Table:
    """The first whole rows that are not blank, as one dialect reads them."""

    rows: Sequence[Row]
    dialect: Dialect
    hints: Hints

    @classmethod
    def of(cls, data: bytes, at: int, whole: bool, dialect: Dialect, hints: Hints) -> "Table":
        fields = Fields.of(as_array(data)[at:], dialect)
        states, rows = fields.states[: None if whole else -1], []
        numbers = np.flatnonzero(states != BLANK)[:_MOST_ROWS].tolist()
        count = max(numbers, default=0) + 2
        first = fields.first[:count].tolist()
        starts = [*fields.starts[:count].tolist(), len(data) - at]
        edges, kinds = fields.edges[: first[-1] + 1].tolist(), states[:count].tolist()
        text = fields.text[: edges[-1]].tobytes()
        for i in numbers:
            spans = pairwise(edges[first[i] : first[i + 1] + 1])
            cells = [text[a:b].decode(errors="surrogateescape").strip() for a, b in spans]
            after_blank, filled = i > 0 and kinds[i - 1] == BLANK, len(cells) - cells.count("")
            span = at + starts[i], at + starts[i + 1]
            rows.append(Row(cells, *span, after_blank, kinds[i] == UNCLOSED, filled))
        return cls(rows, dialect, hints)

    @cached_property
    def top(self) -> int:
        """The number of the table's first row. Those above it are titles."""
        if self.hints.names or self.hints.skip_lines is not None:
            return 0
        numbers = range(min(len(self.rows), _MOST_TITLES + 1))
        named = [i for i in numbers if self.rows[i].has(self.hints.expected)]
        if named:
            return next((i for i in named if self._has_titles_above(i)), 0)
        found = [i for i in numbers[1:] if self._is_header_below_titles(i)]
        return max(found, key=lambda i: self.rows[i].after_blank, default=0)

    def _has_titles_above(self, number: int) -> bool:
        row, above = self.rows[number], self.rows[:number]
        if any(each.unclosed for each in above):
            return False
        return (
            len(set(self.hints.expected)) > 1  # one name could be a cell of data by chance
            or all(each.filled < row.filled for each in above)
            or self._is_set_apart(number)
            or self._fit(0) < self._fit(number)
        )

    def _is_set_apart(self, number: int) -> bool:
        """Whether a blank row lies just above it, or only rows that fill just their first cell."""
        lone = (each.filled == bool(each.cells[0]) for each in self.rows[:number])
        return self.rows[number].after_blank or all(lone)

    def _is_header_below_titles(self, number: int) -> bool:
        """With no names to go by. To pass over rows of data would be worse than to fail."""
        if number + 1 == len(self.rows) or not self._is_set_apart(number):
            return False
        row, above = self.rows[number], self.rows[:number]
        if any(each.unclosed or each.cells == row.cells for each in above):
            return False
        first = above[0].cells
        indexed = not first[0] and all(first[1:]) and len(first) == len(row.cells)  # as by pandas
        if indexed or any(each.filled >= row.filled for each in above):
            unlike_first = self._names_numbers(number) and not self._names_numbers(0)
            likely = self._is_below_gap(number) and unlike_first
        elif len(first) == 1 and first[0].isidentifier() and not row.after_blank:
            likely = self._names_columns(number)  # the first row could name the only column
        else:
            likely = True
        return likely and self._fit(number) >= _EVEN and not self.is_data(number)

    def _is_below_gap(self, number: int) -> bool:
        """A blank row says nothing in a file that has one after every row."""
        return self.rows[number].after_blank and not self.rows[number + 1].after_blank

    @property
    def is_doubtful(self) -> bool:
        """Whether the row taken for a header below titles could as well be the first record."""
        if not self.top or self.hints.expected or self._names_columns(self.top):
            return False
        first = self.rows[0]
        could_be_header = first.filled > 1 and len(first.cells) == len(self.rows[self.top].cells)
        return could_be_header or not self._is_below_gap(self.top)

    def _fit(self, top: int) -> float:
        """The share of the rows from `top` on that have the width they should."""
        width = len(self.hints.names or self.rows[top].cells)
        below = self.rows[top + (not self.hints.names) :]
        return sum(len(row.cells) == width for row in below) / len(below) if below else 1

    @cached_property
    def merit(self) -> Merit:
        if not self.rows:
            return Merit()
        header = self.rows[self.top]
        fit = self._fit(self.top) if len(self.hints.names or header.cells) > 1 else 0
        named = not self.hints.names and header.has(self.hints.expected)
        return Merit(named, fit >= _EVEN, -self.top * (fit >= _EVEN), fit)

    def is_spaced(self, data: bytes) -> bool:
        """Whether the header and the row below it were typed with a space after each delimiter."""
        delimiter = bytes([self.dialect.delimiter])
        header, *below = [data[row.start : row.end] for row in self.rows[self.top :][:2]] or [b""]
        count = header.count(delimiter)
        return count > 0 and all(each.count(delimiter + b" ") >= count for each in [header, *below])

    def column(self, index: int, top: int) -> list[str]:
        """The cells below row `top` that are not empty, leaving out repeats of that row."""
        cells = self.rows[top].cells
        below = [row.cells for row in self.rows[top + 1 :] if row.cells != cells]
        return [each[index] for each in below if len(each) == len(cells) and each[index]]

    def _names_columns(self, number: int) -> bool:
        """Whether the row differs from those below it as a header does."""
        tests = self._names_numbers, self._names_labels, self._names_texts
        return any(test(number) for test in tests)

    def _names_texts(self, number: int) -> bool:
        """Whether the row has one word at the head of a column of phrases."""
        for index, cell in enumerate(self.rows[number].cells):
            below = self.column(index, number) if cell.isidentifier() else ()
            if sum(" " in each for each in below) >= _EVEN * len(below) > 0:
                return True
        return False

    def _names_numbers(self, number: int) -> bool:
        """Whether the row has a word at the head of a column of numbers."""
        for index, cell in enumerate(self.rows[number].cells):
            if cell and not _NUMBER.fullmatch(cell):
                below = self.column(index, number)
                if below and all(map(_NUMBER.fullmatch, below)):
                    return True
        return False

    def _names_labels(self, number: int) -> bool:
        """Whether a column below the row repeats a few values."""
        columns = (self.column(index, number) for index in range(len(self.rows[number].cells)))
        return any(len(set(cells)) * 2 <= len(cells) > 0 for cells in columns)

    def is_data(self, number: int) -> bool:
        """Whether the row reads as a record: by a number, a sentence, or a label that recurs."""
        row = self.rows[number]
        if row.has(self.hints.expected) or self._names_numbers(number):
            return False
        return any(
            _NUMBER.fullmatch(cell)
            or (cell.count(" ") >= 3 and cell.endswith((".", "!", "。")))
            or self.column(index, number).count(cell) > 1
            for index, cell in enumerate(row.cells)
        )


class NoHeader(DataError):
    """The first row looks like data, so the columns need names."""


@dataclass(frozen=True)
class CsvLayout(Layout):
    """A column that has no name, and nothing in the first rows, is named ""."""

    header: Sequence[bytes] = ()  # as written, if a row like it is a mistake


def find_table(file: str, start: bytes, whole: bool, hints: Hints) -> CsvLayout | None:
    """None asks for more of the file."""
    at = 0
    for _ in range(hints.skip_lines or 0):
        at = end.end() if (end := _LINE_END.search(start, at)) else len(start)
    delimiters = hints.delimiter
    if sep := _SEP_LINE.match(start, at):
        at, delimiters = sep.end(), delimiters or sep[1].decode()
    is_tsv = hints.delimiter == "\t" or bool(_TSV_NAME.search(file))
    usual = "\t" if is_tsv else ","
    read = partial(_table, file, start, at, whole, hints, is_tsv)
    tables = [read(delimiters or usual)]
    if not delimiters:
        # If the usual one gives even rows, a rival must at least be in the first of them.
        merit = tables[0].merit
        reach = tables[0].rows[0].end if merit.even and not merit.height else len(start)
        tables += [read(d) for d in _DELIMITERS if d != usual and ord(d) in start[at:reach]]
    # Tabs that give even rows are hardly text. Any other tie goes to the usual delimiter.
    table = max(tables, key=lambda t: (t.merit, t.merit.even and t.dialect.delimiter == TAB))
    if not whole and len(table.rows) < (1 if len(start) >= _ENOUGH_BYTES else _FEWEST_ROWS):
        return None
    if not table.rows:
        return CsvLayout(len(start), None, table.dialect)
    _check_delimiter(file, table, tables)
    line = len(_LINE_END.findall(start, 0, table.rows[table.top].start)) + 1
    if hints.names:
        return _without_header(file, table, line)
    return _with_header(file, table, line, start)


def doubt_of_quoting(records: bytes, dialect: Dialect) -> tuple[str, str] | None:
    """Why these records, with tabs, may not follow their file's quoting, and the remedy."""
    quoting = dialect.quote != NO_QUOTE
    cells = _quoted_cells(records, whole=True) if quoting or b'""' in records else []
    if quoting and cells is None:
        return (
            "began with quoted fields, but has quotes that look like text.",
            "Pass quoting=False to keep all its quotes, or quoting=True to go on without this"
            " warning.",
        )
    if not quoting and any(b'""' in cell[1:-1] for cell in cells or ()):
        return (
            "seems to quote its fields, but in TSV a quote is text.",
            "Pass quoting=True to remove them, or quoting=False to keep them without this warning.",
        )
    return None


def _table(
    file: str, start: bytes, at: int, whole: bool, hints: Hints, is_tsv: bool, delimiter: str
) -> Table:
    quoting = hints.quoting
    if quoting is None:
        quoting = delimiter != "\t" or _quotes_cells(file, start[at:], whole, is_tsv)
    dialect = Dialect(ord(delimiter), ord('"') if quoting else NO_QUOTE)
    table = Table.of(start, at, whole, dialect, hints)
    if delimiter in ",;" and not hints.names and table.is_spaced(start):
        return Table.of(start, at, whole, dialect._replace(spaced=True), hints)
    return table


def _without_header(file: str, table: Table, line: int) -> CsvLayout:
    names, first = table.hints.names, table.rows[0]
    assert names
    if table.hints.skip_lines is None and len(names) > 1 and first.has(names):
        cause = "the first row looks like a header, but names= says that there is none."
        remedy = f"Leave names= out, or pass skip_lines={line}."
        otherwise = f"If the row is data, pass skip_lines={line - 1}."
        raise DataError._at(file, f"line {line}", cause, f"{remedy} {otherwise}")
    return CsvLayout(first.start, names, table.dialect)


def _with_header(file: str, table: Table, line: int, start: bytes) -> CsvLayout:
    header, judged = table.rows[table.top], table.hints.skip_lines is None
    place, shown, skip = f"line {line}", listed(header.cells, 4), f"pass skip_lines={line - 1}"
    if header.unclosed:
        raise DataError._at(file, place, *UNCLOSED_QUOTE)
    if stray := re.search("[\udc80-\udcff]", "".join(header.cells)):
        raise DataError._at(file, place, not_utf8(ord(stray[0]) - 0xDC00), NAME_ENCODING)
    if judged and table.is_data(table.top):
        cause = f"the first row ({shown}) looks like data, not a header."
        remedy = (
            f"If the file has none, name its columns with names=. If that is the header, {skip}."
        )
        raise NoHeader._at(file, place, cause, remedy)
    if table.is_doubtful:
        cause = f"this row ({shown}) could be a header below a title, or a record."
        remedy = f"If it is the header, {skip}. If the first row is, pass skip_lines=0."
        raise DataError._at(file, place, cause, remedy)
    names = [
        name or (f"column_{index + 1}" if table.column(index, table.top) else "")
        for index, name in enumerate(header.cells)
    ]
    written = Fields.of(as_array(start[header.start : header.end]), table.dialect).record(0)
    watched = written if judged and header.filled > 1 else ()
    return CsvLayout(header.end, names, table.dialect, watched)


def _check_delimiter(file: str, best: Table, tables: Sequence[Table]) -> None:
    """With no header, two delimiters can both give even rows, as with decimal commas."""
    tied = {chr(each.dialect.delimiter) for each in tables if each.merit == best.merit}
    in_doubt = len(tied) > 1 and "\t" not in tied and best.merit.even and len(best.rows) > 2
    if best.hints.names and in_doubt:
        rivals = " and ".join(map(quoted, sorted(tied)))
        cause = f"{rivals} each divide the first rows into {len(best.hints.names)} fields."
        raise DataError._at(file, None, cause, "Say which with delimiter=.")


def _quoted_cells(text: bytes, whole: bool) -> list[bytes] | None:
    """The quoted cells among tabs, or None if a quote stands where no CSV writer would put one."""
    rest = _QUOTED_CELL.sub(b"", text)
    stray = rest.find(b'"')
    cut_short = not whole and rest[stray - 1 : stray] in b"\t\r\n" and b"\t" not in rest[stray:]
    return _QUOTED_CELL.findall(text) if stray < 0 or cut_short else None


def _quotes_cells(file: str, text: bytes, whole: bool, is_tsv: bool) -> bool:
    """Whether a file with tabs was saved by the rules of CSV, as spreadsheets save them."""
    cells = _quoted_cells(text, whole)
    if cells is None:
        return False
    return bool(_ALL_QUOTED.match(text) if is_tsv else cells or ".csv" in file.lower())
