"""Choosing how each CSV or TSV file is parsed."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...._base.arrays import Array
from ...._base.errors import DataError, DataWarning, at_least, no_such_column
from ...._base.names import as_names, spelling_of
from ...base import Records
from ...files import Paths, Setting
from ...storage import File
from ...text.boundaries import TAB
from ...text.parsing import Parser, checked_types
from ...text.source import Layout, TextSource
from .parser import BLANK, CsvParser, Fields
from .table import CsvLayout, Hints, doubt_of_quoting, find_table

_OTHER_HEADER = "If the file has no header, pass names=; if it has titles above, skip_lines=."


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

    def _shared_setting(self, file: File) -> Setting:
        # An assumed cut is checked by the block before it, so both must have been cut alike.
        facts, implied = super()._shared_setting(file)
        return Setting({**facts, "scanned": self._scans}, implied)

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
                remedy = None if self.names else _OTHER_HEADER
                raise DataError._at(file.name, None, f"{no_such_column(name, names)}.", remedy)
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


def _doubting_quotes(file: str, parser: CsvParser, data: Array) -> Records:
    """The first rows chose the quoting, and any later block may show that they misled."""
    if doubt := doubt_of_quoting(data.tobytes(), parser.dialect):
        warnings.warn(DataWarning._about(file, *doubt), stacklevel=1)
    return parser(data)
