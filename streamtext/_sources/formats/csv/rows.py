"""The first rows of a CSV file as one dialect reads them, and which of them is the header."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...._base.names import Spellings
from ...text.boundaries import as_array
from ...text.dialects import BLANK, NO_ESCAPE, UNCLOSED, AnyDialect
from .fields import Fields

MOST_ROWS, _MOST_TITLES = 32, 16
EVEN = 0.75  # the share of its first rows that must have a table's width
NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)


class Hints(NamedTuple):
    """What the user has said of the files."""

    names: Sequence[str] | None = None
    expected: Sequence[str] = ()  # names that the header must have
    delimiter: str | None = None
    quoting: bool | None = None
    skip_lines: int | None = None
    quotechar: str | None = None
    escapechar: str | None = None
    typed: bool = False  # some column must not be text

    @property
    def escape(self) -> int:
        return ord(self.escapechar) if self.escapechar else NO_ESCAPE


class Row(NamedTuple):
    cells: list[str]  # without outer spaces; bytes that are not UTF-8 are lone surrogates
    start: int
    end: int
    after_blank: bool
    unclosed: bool
    filled: int  # how many cells are not empty
    written: bytes

    def has(self, names: Sequence[str]) -> bool:
        return bool(names) and None not in map(Spellings(self.cells).of, names)


class Merit(NamedTuple):
    """How likely a dialect is to be the file's. The earlier fields count for more."""

    named: bool = False  # the header has the names that were asked for
    even: bool = False
    height: int = 0  # a lower header could be just a row whose text has this delimiter
    fit: float = 0


@dataclass(frozen=True)
class FirstRows:
    """The first whole rows that are not blank, as one dialect reads them."""

    rows: Sequence[Row]
    dialect: AnyDialect
    hints: Hints

    @classmethod
    def of(
        cls, data: bytes, at: int, whole: bool, dialect: AnyDialect, hints: Hints
    ) -> "FirstRows":
        fields = Fields.of(as_array(data)[at:], dialect)
        states, rows = fields.states[: None if whole else -1], []
        numbers = np.flatnonzero(states != BLANK)[:MOST_ROWS].tolist()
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
            written = data[span[0] : span[1]]
            rows.append(Row(cells, *span, after_blank, kinds[i] == UNCLOSED, filled, written))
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
            or self.fit(0) < self.fit(number)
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
        return likely and self.fit(number) >= EVEN and not self.is_data(number)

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

    def fit(self, top: int) -> float:
        """The share of the rows from `top` on that have the width they should."""
        width = len(self.hints.names or self.rows[top].cells)
        below = self.rows[top + (not self.hints.names) :]
        return sum(len(row.cells) == width for row in below) / len(below) if below else 1

    @cached_property
    def header_in_full(self) -> list[str]:
        """Fitted to the width of all the records, if it is plain how. A name it lacks is empty."""
        header, *below = self.rows[self.top :]
        names = header.cells
        if self.hints.names:
            names = list(self.hints.names)
            below = [header, *below]
        widths = {len(row.cells) for row in below}
        if (len(names) < 2 and not self.hints.names) or len(widths) != 1:
            return names
        width = min(widths)
        extra = width - len(names)
        if extra <= 0:  # the header alone may end with a delimiter
            trailing = width > 1 and all(names[:width]) and not any(names[width:])
            return names[:width] if trailing else names
        bare = not any(row.written.rstrip(b"\r\n")[-1] == self.dialect.quote for row in below)
        if bare and not any(cell for row in below for cell in row.cells[-extra:]):
            return names + [""] * extra
        # R starts each record with a name of its own. It quotes those, and the header.
        quoted = all(row.written[0] == self.dialect.quote for row in [header, *below])
        distinct = len({row.cells[0] for row in below}) == len(below)
        return (
            ["", *names] if extra == 1 and quoted and distinct and not self.hints.names else names
        )

    @cached_property
    def merit(self) -> Merit:
        if not self.rows:
            return Merit()
        header = self.rows[self.top]
        fit = self.fit(self.top) if len(self.hints.names or header.cells) > 1 else 0
        fit = 1 if len(self.header_in_full) != len(self.hints.names or header.cells) else fit
        named = not self.hints.names and header.has(self.hints.expected)
        return Merit(named, fit >= EVEN, -self.top * (fit >= EVEN), fit)

    def is_spaced(self) -> bool:
        """Whether the header and the row below it were typed with a space after each delimiter."""
        delimiter = self.dialect.separator
        header, *below = [row.written for row in self.rows[self.top :][:2]] or [b""]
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
            if sum(" " in each for each in below) >= EVEN * len(below) > 0:
                return True
        return False

    def _names_numbers(self, number: int) -> bool:
        """Whether the row has a word at the head of a column of numbers."""
        for index, cell in enumerate(self.rows[number].cells):
            if cell and not NUMBER.fullmatch(cell):
                below = self.column(index, number)
                if below and all(map(NUMBER.fullmatch, below)):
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
            NUMBER.fullmatch(cell)
            or (cell.count(" ") >= 3 and cell.endswith((".", "!", "。")))
            or self.column(index, number).count(cell) > 1
            for index, cell in enumerate(row.cells)
        )
