"""Judging the first rows of a CSV file: which is the header, and how well they make a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._util.names import spelling_of
from .boundaries import Dialect, as_array
from .csv_fields import BLANK, UNCLOSED, Fields

_MOST_ROWS, _MOST_TITLES = 32, 16
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)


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

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    def has(self, names: Sequence[str]) -> bool:
        return bool(names) and all(spelling_of(name, self.cells) is not None for name in names)


@dataclass(frozen=True)
class Table:
    """The first whole rows that are not blank, as one dialect reads them."""

    rows: Sequence[Row]
    dialect: Dialect
    hints: Hints

    @classmethod
    def of(cls, data: bytes, at: int, whole: bool, dialect: Dialect, hints: Hints) -> "Table":
        fields = Fields.of(as_array(data)[at:], dialect)
        edges = at + np.append(fields.starts, len(data) - at)
        states = fields.states[: None if whole else -1]
        rows = [
            Row(
                [cell.decode(errors="surrogateescape").strip() for cell in fields.record(i)],
                start=int(edges[i]),
                end=int(edges[i + 1]),
                after_blank=i > 0 and states[i - 1] == BLANK,
                unclosed=states[i] == UNCLOSED,
            )
            for i in np.flatnonzero(states != BLANK)[:_MOST_ROWS].tolist()
        ]
        return cls(rows, dialect, hints)

    @cached_property
    def top(self) -> int:
        """The number of the table's first row. Those above it are titles."""
        if self.hints.names or self.hints.skip_lines is not None:
            return 0
        numbers = range(min(len(self.rows), _MOST_TITLES + 1))
        named = [i for i in numbers if self.rows[i].has(self.hints.expected)]
        if named[:1] == [0]:
            return 0
        return next((i for i in named or numbers[1:] if self._follows_titles(i, bool(named))), 0)

    def _follows_titles(self, number: int, named: bool) -> bool:
        row, above = self.rows[number], self.rows[:number]
        if any(each.unclosed for each in above):
            return False
        set_apart = row.after_blank or all(not any(each.cells[1:]) for each in above)
        fuller = row.filled > max(each.filled for each in above)
        if named:
            return set_apart or fuller or self._fit(0) < self._fit(number)
        if number + 1 == len(self.rows) or self._fit(number) < 0.75 or self.is_data(number):
            return False
        return set_apart and (fuller or (row.after_blank and self._names_numbers(number)))

    def _fit(self, top: int) -> float:
        """The share of the rows from `top` on that have the width they should."""
        width = len(self.hints.names or self.rows[top].cells)
        below = self.rows[top + (not self.hints.names) :]
        return sum(len(row.cells) == width for row in below) / len(below) if below else 1

    @cached_property
    def merit(self) -> tuple[bool, bool, float, int]:
        """Higher is a likelier dialect. One that divides nothing has no merit but its names."""
        if not self.rows:
            return False, False, 0, 0
        header = self.rows[self.top]
        named = not self.hints.names and header.has(self.hints.expected)
        fit = self._fit(self.top) if len(self.hints.names or header.cells) > 1 else 0
        if self.hints.names or not fit:
            return named, fit >= 0.75, fit, 0
        # Any header beats a later one, which could be a row whose text has this delimiter.
        return named, fit >= 0.75, -self.top if fit >= 0.75 else fit, round(fit * 100)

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

    def _names_numbers(self, number: int) -> bool:
        """Whether the row has a word at the head of a column of numbers."""
        for index, cell in enumerate(self.rows[number].cells):
            if cell and not _NUMBER.fullmatch(cell):
                below = self.column(index, number)
                if below and all(map(_NUMBER.fullmatch, below)):
                    return True
        return False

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
