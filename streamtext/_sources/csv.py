"""CSV and TSV."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import DataError, no_such_column, quoted
from .._util.arrays import Array, Spans, to_arrow
from .._util.names import as_names, spelling_of
from .base import Problem, Records
from .boundaries import NO_QUOTE, Dialect, as_array
from .cells import TYPE_NAMES, checked_types, convert
from .csv_fields import BLANK, SOUND, UNCLOSED, Fields
from .files import Paths
from .storage import File
from .textfiles import Layout, Parser, TextSource, encoding_problems


class CsvSource(TextSource):
    def __init__(
        self,
        paths: Paths,
        *,
        names: Iterable[str] | None,
        types: Mapping[str, type] | None,
        delimiter: str | None,
        quoting: bool | None,
        **options: Any,
    ) -> None:
        super().__init__(paths, **options)
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '"\r\n'):
            raise ValueError(f"delimiter must be one ASCII character, got {delimiter!r}")
        self.names = None if names is None else as_names(names)
        self.types = checked_types(types)
        self.delimiter, self.quoting = delimiter, quoting

    def peek_columns(self) -> Sequence[str] | None:
        return self.columns or self.names or super().peek_columns()

    def _layout(self, file: File, start: bytes, whole: bool) -> Layout | None:
        delimiter = self.delimiter or ("\t" if ".tsv" in file.name.lower() else ",")
        quoting = delimiter != "\t" if self.quoting is None else self.quoting
        dialect = Dialect(ord(delimiter), ord('"') if quoting else NO_QUOTE)
        if self.names is not None:
            return Layout(0, self.names, dialect)
        fields = Fields.of(as_array(start), dialect)
        filled = np.flatnonzero(fields.states != BLANK)
        if not whole and (len(filled) == 0 or filled[0] + 1 == len(fields.starts)):
            return None
        if len(filled) == 0:
            return Layout(len(start), None, dialect)
        names = [name.decode(errors="replace").strip() for name in fields.record(filled[0])]
        return Layout(int([*fields.starts, len(start)][filled[0] + 1]), names, dialect)

    def _parser(self, file: File, layout: Layout) -> Parser:
        assert layout.names is not None
        types = {}
        for name, kind in self.types.items():
            spelling = spelling_of(name, layout.names)
            if spelling is None:
                raise DataError(f"{file.name}: types= names {no_such_column(name, layout.names)}.")
            types[spelling] = kind
        columns = {
            name: (layout.names.index(spelling), types.get(spelling, str))
            for name, spelling in self._choose(file, layout.names).items()
        }
        return CsvParser(layout.dialect, len(layout.names), columns)

    def _looks_like_records(self, layout: Layout, text: Array) -> bool:
        fields = Fields.of(text, layout.dialect)
        widths = np.diff(fields.first)[fields.states != BLANK][:-1]  # the last is cut short
        fitting = np.count_nonzero(widths == len(layout.names or ()))
        return bool(fitting >= max(8, len(widths) * 2 / 3))


@dataclass(frozen=True)
class CsvParser:
    dialect: Dialect
    width: int
    columns: Mapping[str, tuple[int, type]]  # each one's place in a record, and its type

    def __call__(self, data: bytes) -> Records:
        fields = Fields.of(as_array(data), self.dialect)
        problems = encoding_problems(data, fields.starts) | self._malformed(data, fields)
        sound = fields.states == SOUND
        sound[list(problems)] = False
        numbers = np.flatnonzero(sound)
        first, columns = fields.first[numbers], {}
        for name, (index, kind) in self.columns.items():
            edges = fields.edges[index:]
            cells = Spans.over(fields.text, edges[first], edges[first + 1]).to_arrow()
            columns[name], wrong = convert(cells, kind)
            for row in wrong.tolist():
                cause = f"{quoted(cells[row])} in column {quoted(name)} is not {TYPE_NAMES[kind]}."
                problems[int(numbers[row])] = Problem(int(fields.starts[numbers[row]]), cause)
        rows = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
        if problems:
            kept = ~np.isin(numbers, list(problems))
            rows, numbers = rows.filter(to_arrow(kept)), numbers[kept]
        return Records(rows, fields.starts[numbers], list(problems.values()))

    def _malformed(self, data: bytes, fields: Fields) -> dict[int, Problem]:
        widths = fields.first[1:] - fields.first[:-1]
        ragged = (fields.states == SOUND) & (widths != self.width)
        problems = {}
        for number in np.flatnonzero(ragged | (fields.states == UNCLOSED)).tolist():
            start, *end = fields.starts[number : number + 2].tolist()
            if ragged[number]:
                cause = f"expected {self.width} fields, found {widths[number]}."
                problems[number] = Problem(start, cause)
            else:
                # Each line that the quote swallowed may have been a record.
                lines = len(data[start : end[0] if end else None].splitlines())
                cause = "a quote is never closed. If quotes are ordinary text, pass quoting=False."
                problems[number] = Problem(start, cause, lines)
        return problems
