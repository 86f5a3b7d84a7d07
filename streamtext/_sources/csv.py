"""CSV and TSV."""

import codecs
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._errors import DataError, DataWarning, at_least, no_such_column, quoted
from .._util.arrays import Array, Spans
from .._util.names import as_names, spelling_of
from .base import Records
from .boundaries import NO_QUOTE, TAB, Dialect, as_array
from .cells import TYPE_NAMES, checked_types, convert
from .csv_fields import BLANK, SOUND, UNCLOSED, Fields
from .csv_header import CsvLayout, doubt_of_quoting, find_table
from .csv_table import Hints
from .files import Paths
from .parsing import UNCLOSED_QUOTE, Parser, encoding_faults, sound_records
from .storage import File
from .textfiles import Layout, TextSource

_OTHER_HEADER = " If the file has no header, pass names=; if it has titles above, skip_lines=."


class CsvSource(TextSource):
    format = "csv"

    def __init__(
        self,
        paths: Paths,
        *,
        names: Iterable[str] | None,
        types: Mapping[str, type] | None,
        delimiter: str | None,
        quoting: bool | None,
        skip_lines: int | None,
        **options: Any,
    ) -> None:
        super().__init__(paths, **options)
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise ValueError(f"delimiter must be one ASCII character, got {delimiter!r}")
        self.names = None if names is None else as_names(names)
        self.types = checked_types(types)
        at_least(0, skip_lines=skip_lines)
        expected = [*(self.columns or ()), *self.types]
        self._hints = Hints(self.names, expected, delimiter, quoting, skip_lines)

    def peek_columns(self) -> Sequence[str] | None:
        return self.columns or self.names or super().peek_columns()

    def _layout(self, file: File, start: bytes, whole: bool) -> Layout | None:
        return find_table(file.name, start, whole, self._hints)

    def _names_in(self, file: File) -> Sequence[str] | None:
        names = super()._names_in(file)
        return names and [name for name in names if name]

    def _parser(self, file: File, layout: Layout) -> Parser:
        assert isinstance(layout, CsvLayout)
        assert layout.names is not None
        names, types = [name for name in layout.names if name], {}
        for name in self._hints.expected:
            if spelling_of(name, names) is None:
                advice = "" if self.names else _OTHER_HEADER
                raise DataError(f"{file.name}: {no_such_column(name, names)}.{advice}")
            types[spelling_of(name, names)] = self.types.get(name, str)
        columns = {
            name: (layout.names.index(spelling), types.get(spelling, str))
            for name, spelling in self._choose(file, names).items()
        }
        unnamed = [i for i, name in enumerate(layout.names) if not name and not self.columns]
        parser = CsvParser(layout.dialect, len(layout.names), columns, unnamed, layout.header)
        guessed = self._hints.quoting is None and layout.dialect.delimiter == TAB
        return partial(_doubting_quotes, file.name, parser) if guessed else parser

    def _looks_like_records(self, layout: Layout, text: Array) -> bool:
        fields = Fields.of(text, layout.dialect)
        widths = np.diff(fields.first)[fields.states != BLANK][:-1]  # the last is cut short
        fitting = np.count_nonzero(widths == len(layout.names or ()))
        return bool(fitting >= max(min(8, len(widths)), 1, len(widths) * 2 / 3))


@dataclass(frozen=True)
class CsvParser:
    dialect: Dialect
    width: int
    columns: Mapping[str, tuple[int, type]]  # each one's place in a record, and its type
    unnamed: Sequence[int] = ()  # places that must be empty
    header: Sequence[bytes] = ()

    def __call__(self, data: bytes) -> Records:
        fields = Fields.of(as_array(data), self.dialect)
        faults = encoding_faults(data, fields.starts) | self._malformed(fields)
        sound = fields.states == SOUND
        sound[list(faults)] = False
        numbers = np.flatnonzero(sound)
        first, columns = fields.first[numbers], {}
        for name, (index, kind) in self.columns.items():
            edges = fields.edges[index:]
            cells = Spans.over(fields.text, edges[first], edges[first + 1]).to_arrow()
            columns[name], wrong = convert(cells, kind)
            for row in wrong.tolist():
                cause = f"{quoted(cells[row])} in column {quoted(name)} is not {TYPE_NAMES[kind]}."
                faults[int(numbers[row])] = cause
        faults |= self._misplaced(fields, numbers, first)
        records = sound_records(columns, numbers, fields.starts, faults)
        return _counting_swallowed(records, data, fields) if faults else records

    def _malformed(self, fields: Fields) -> dict[int, str]:
        widths = fields.first[1:] - fields.first[:-1]
        faults = dict.fromkeys(np.flatnonzero(fields.states == UNCLOSED).tolist(), UNCLOSED_QUOTE)
        for number in np.flatnonzero((fields.states == SOUND) & (widths != self.width)).tolist():
            faults[number] = f"expected {self.width} fields, found {widths[number]}."
            if self.dialect.quote == NO_QUOTE and any(
                cell.startswith(b'"') or cell.endswith(b'"') for cell in fields.record(number)
            ):
                faults[number] += " If quotes enclose fields, pass quoting=True."
        return faults

    def _misplaced(self, fields: Fields, numbers: Array, first: Array) -> dict[int, str]:
        """Text where there should be none, and the headers of files that were joined end to end."""
        faults = {}
        for index in self.unnamed:
            for number in numbers[fields.sizes(first + index) > 0].tolist():
                if fields.record(number)[index].strip():
                    faults[number] = (
                        f"field {index + 1} is filled, but the header does not name it."
                    )
        if self.header:
            for index, name in reversed(list(enumerate(self.header))):
                if index and len(numbers):  # a byte-order mark may come before the first
                    alike = fields.sizes(first + index) == len(name)
                    if name:
                        alike &= fields.text[fields.edges[first + index]] == name[0]
                    numbers, first = numbers[alike], first[alike]
            for number in numbers.tolist():
                cell, *others = fields.record(number)
                if [cell.removeprefix(codecs.BOM_UTF8).strip(b'"'), *others] == self.header:
                    faults[number] = "the header appears again, as if files had been joined."
        return faults


def _doubting_quotes(file: str, parser: CsvParser, data: bytes) -> Records:
    """The first rows chose the quoting, and any later block may show that they misled."""
    if doubt := doubt_of_quoting(data, parser.dialect):
        warnings.warn(f"{file} {doubt}", DataWarning, stacklevel=1)
    return parser(data)


def _counting_swallowed(records: Records, data: bytes, fields: Fields) -> Records:
    """Each line that an unclosed quote swallowed may have been a record."""
    edges, problems = np.append(fields.starts, len(data)), []
    for problem in records.problems:
        if problem.cause == UNCLOSED_QUOTE:
            end = edges[edges.searchsorted(problem.position, "right")]
            problem = problem._replace(records=len(data[problem.position : end].splitlines()))
        problems.append(problem)
    return records._replace(problems=problems)
