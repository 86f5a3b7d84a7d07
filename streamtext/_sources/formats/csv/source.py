"""Choosing how each CSV or TSV file is parsed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...._base.arrays import Array
from ...._base.errors import DataError, at_least, no_such_column
from ...._base.names import Spellings, as_names
from ...base import Records
from ...files import Paths
from ...storage import File
from ...text.bundles import BundledSource
from ...text.dialects import BLANK, Dialect
from ...text.parsing import Parser, checked_types
from ...text.source import Layout
from .fields import Fields
from .likeness import is_surely_like
from .parser import CsvParser
from .quoting import NAME_QUOTE, QUOTES_AS_TEXT
from .table import CsvLayout, Hints, find_table

_OTHER_HEADER = "If the file has no header, pass names=; if it has titles above, skip_lines=."


class CsvSource(BundledSource):
    format = "csv"
    too_long = (
        f"Look for a quote that is never closed, or pass a larger max_record_size. {QUOTES_AS_TEXT}"
    )

    def __init__(
        self,
        paths: Paths,
        *,
        names: Iterable[str] | None,
        types: Mapping[str, type] | None,
        delimiter: str | None,
        quoting: bool | None,
        skip_lines: int | None,
        quotechar: str | None = None,
        escapechar: str | None = None,
        sequential: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(paths, **options)
        _check_signs(delimiter, quoting, quotechar, escapechar)
        self.sequential = sequential or bool(escapechar) or len((delimiter or "").encode()) > 1
        self.names = None if names is None else as_names(names)
        self.types = checked_types(types)
        at_least(0, skip_lines=skip_lines)
        expected = [*(self.columns or ()), *self.types]
        quoting = True if quotechar else quoting
        typed = any(kind is not str for kind in self.types.values())
        self._hints = Hints(
            self.names, expected, delimiter, quoting, skip_lines, quotechar, escapechar, typed
        )

    def peek_columns(self) -> Sequence[str] | None:
        return self.columns or self.names or super().peek_columns()

    def _shared_setting(self, file: File) -> dict[str, Any]:
        # An assumed cut is checked by the block before it, so both must have been cut alike.
        return {**super()._shared_setting(file), "scanned": self._scans}

    def _layout(self, file: File, start: bytes, whole: bool) -> Layout | None:
        return find_table(file.name, start, whole, self._hints)

    def _names_in(self, file: File) -> Sequence[str] | None:
        names = super()._names_in(file)
        return names and [name for name in names if name]

    def _parser(self, file: File, layout: Layout) -> Parser:
        assert isinstance(layout, CsvLayout)
        assert layout.names is not None
        places = {name: index for index, name in enumerate(layout.names)}
        names, types = [name for name in layout.names if name], {}
        spellings = Spellings(names)
        for name in self._hints.expected:
            if spellings.of(name) is None:
                remedy = None if self.names else _OTHER_HEADER
                if any(each.strip("'") == name for each in names):
                    remedy = NAME_QUOTE
                raise DataError._at(file.name, None, f"{no_such_column(name, names)}.", remedy)
            types[spellings.of(name)] = self.types.get(name, str)
        columns = {
            name: (places[spelling], types.get(spelling, str))
            for name, spelling in self._choose(file, names).items()
        }
        return CsvParser(
            file.name,
            layout.dialect,
            len(layout.names),
            columns,
            unnamed=[i for i, name in enumerate(layout.names) if not name and not self.columns],
            header=layout.header,
            misfit=layout.misfit,
            quotes=layout.quotes,
            stated=self._hints.quoting is not None,
            skips=self.skips_bad_records,
        )

    def _is_like(self, file: File, data: bytes, layout: Layout, head: bytes) -> bool:
        assert isinstance(layout, CsvLayout)
        if not isinstance(layout.dialect, Dialect) or not data.startswith(head):
            return False
        if head[-1:] not in b"\n":
            return False
        likely = not layout.misfit and is_surely_like(file.name, data, layout, head, self._hints)
        return likely or self._small_layout(file, data) == layout

    def _parse_joined(self, parser: Parser, text: Array, starts: Array) -> Records | None:
        """A quote that one file leaves open would take in the start of the next."""
        records = parser(text)
        return records if np.isin(starts, records.positions).all() else None

    def _looks_like_records(self, layout: Layout, text: Array) -> bool:
        fields = Fields.of(text, layout.dialect)
        widths = np.diff(fields.first)[fields.states != BLANK][:-1]  # the last is cut short
        fitting = np.count_nonzero(widths == len(layout.names or ()))
        return bool(fitting >= max(min(8, len(widths)), 1, len(widths) * 2 / 3))


def _check_signs(
    delimiter: str | None, quoting: bool | None, quotechar: str | None, escapechar: str | None
) -> None:
    for name, sign in {"quotechar": quotechar, "escapechar": escapechar}.items():
        if sign is not None and (len(sign.encode()) != 1 or sign in " \r\n"):
            raise ValueError(f"{name} must be one ASCII character, not a blank, got {sign!r}")
    if quotechar and quoting is not None and not quoting:
        raise ValueError("quotechar has no use with quoting=False. Leave one of them out.")
    quote = quotechar or '"'
    if escapechar == quote:
        raise ValueError("escapechar must not be the quote. A doubled quote is read without it.")
    if delimiter is not None and (not delimiter or {quote, escapechar, "\r", "\n"} & {*delimiter}):
        raise ValueError(
            f"delimiter must be text with no line end, quote or escapechar, got {delimiter!r}"
        )
