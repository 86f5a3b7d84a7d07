"""From a block of CSV to its rows, and the reason why each bad record is bad.

pyarrow's parser cannot say which line a bad record is on, and lets an unclosed quote swallow the
records after it in silence. This one reports both, and is no slower.
"""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from ...._base.arrays import Array, Int64Grid, Int64s
from ...._base.errors import DataError, Fault, quoted
from ...._base.jit import brief_kernel
from ...base import Records
from ...text.dialects import BLANK, ODD, SOUND, UNCLOSED, AnyDialect
from ...text.parsing import TYPE_NAMES, convert, encoding_faults, plain_integers, sound_records
from . import quoting
from .fields import Fields
from .quoting import Quotes

_OTHER_DELIMITER = (
    'A file of one column does not show its delimiter. Name it, as in delimiter="\\t".'
)
_AS_TEXT = "Leave the column out of types= to read it as text."


@dataclass(frozen=True)
class CsvParser:
    file: str
    dialect: AnyDialect
    width: int
    columns: Mapping[str, tuple[int, type]]  # each one's place in a record, and its type
    unnamed: Sequence[int] = ()  # places that must be empty
    header: Sequence[bytes] = ()  # a record like it is a mistake
    misfit: str = ""  # the remedy for a wrong width, if most of the first rows have one
    quotes: Quotes = Quotes.ENCLOSE
    stated: bool = True  # the user said whether quotes enclose fields
    skips: bool = False

    def __call__(self, data: Array) -> Records:
        fields = Fields.of(data, self.dialect)
        if self.width == 1 and self.dialect.separator != b"\t":  # these are no empty rows, but text
            fields.states[(fields.states == BLANK) & (np.diff(fields.first) > 1)] = SOUND
        numbers, suspects = self._screened(fields)
        faults = encoding_faults(data, fields.starts)
        found = {number: self._fault(data, fields, number) for number in suspects}
        found |= dict.fromkeys(self._quoted_late(data, fields), quoting.LATE_QUOTES)
        merged = {number for number, fault in found.items() if fault is quoting.MERGED}
        for number, fault in sorted(found.items()):
            if fault in quoting.AMBIGUOUS:
                if self.skips:
                    raise DataError._at(self.file, None, fault.cause, fault.remedy)
                faults[number] = fault
            elif fault:  # another dialect's advice is no use until the text can be decoded
                faults.setdefault(number, fault)
        if faults:
            numbers = numbers[~np.isin(numbers, list(faults))]
        columns: dict[str, pa.Array] = {}
        first_of: dict[type, str] = {}
        for name, (index, kind) in self.columns.items():
            # A wide table has many blocks in which no record starts.
            if not len(numbers) and first_of.setdefault(kind, name) != name:
                columns[name] = columns[first_of[kind]]
                continue
            spans = fields.column(index, numbers)
            if kind is int and (values := plain_integers(spans)) is not None:
                columns[name] = values
                continue
            columns[name], wrong = convert(cells := spans.to_arrow(), kind)
            for row in wrong.tolist():
                cause = f"{quoted(cells[row])} in column {quoted(name)} is not {TYPE_NAMES[kind]}."
                faults[int(numbers[row])] = Fault(cause, _AS_TEXT, or_skip=True)
        records = sound_records(columns, numbers, fields.starts, faults)
        return _counting_swallowed(records, data, fields, merged) if faults else records

    def _screened(self, fields: Fields) -> tuple[Array, list[int]]:
        """The records that are not blank, and those of them that need a closer look."""
        numbers, suspects = np.empty((2, len(fields.states)), np.int64)
        found = _screen(fields, self.width, *self._sought, numbers, suspects)
        return numbers[: found[0]], suspects[: found[1]].tolist()

    @cached_property
    def _sought(self) -> tuple[Array, Array]:
        """`unnamed` and `header`, as `_screen` takes them."""
        header = [(len(name), name[0] if name else 0) for name in self.header]
        return np.array(self.unnamed, np.int64), np.array(header, np.int64).reshape(-1, 2)

    def _quoted_late(self, data: Array, fields: Fields) -> list[int]:
        """The records which show that quotes may not be text after all."""
        if self.quotes != Quotes.LIKELY_TEXT:
            return []
        places = [found.start() for found in quoting.WRITERS_FIELD.finditer(data.data)]
        return (fields.starts.searchsorted(places, "right") - 1).tolist()

    def _fault(self, data: Array, fields: Fields, number: int) -> Fault | None:
        start, *end = fields.starts[number : number + 2].tolist()
        record, state = data[start : end[0] if end else None].tobytes(), fields.states[number]
        if state >= ODD and (fault := self._fault_of_quotes(record, state)):
            return fault
        cells = fields.record(number)
        if [cells[0].removeprefix(codecs.BOM_UTF8).strip(b'"'), *cells[1:]] == self.header:
            return Fault("the header appears again, as if files had been joined.")
        if len(cells) != self.width:
            remedy = quoting.other_signs(record, self.dialect, self.width) or self.misfit
            if self.width == 1 and not self.misfit:
                remedy = _OTHER_DELIMITER
            return Fault(f"expected {self.width} fields, found {len(cells)}.", remedy)
        for index in self.unnamed:
            if cells[index].strip():
                return Fault(
                    f"field {index + 1} is filled, but has no name.",
                    "Pass columns= to leave it out, or names= with skip_lines= to replace any"
                    " header.",
                )
        return None

    def _fault_of_quotes(self, record: bytes, state: int) -> Fault | None:
        separator = self.dialect.separator
        # With commas and the like, quoting is the rule and no guess, so an open quote is damage.
        guessed = len(separator) > 1 or separator == b"\t"
        doubted = self.quotes == Quotes.LIKELY_ENCLOSE and (state == ODD or guessed)
        escapes = quoting.escapes_quotes(record, self.dialect)
        if doubted and quoting.joins_records(record, separator, self.width):
            return quoting.MERGED
        if state == UNCLOSED:
            cause, remedy, _ = quoting.UNCLOSED_QUOTE
            remedy = f"{quoting.NAME_ESCAPE} {remedy}" if escapes else remedy
            return Fault(cause, f"{remedy} If not, close it.")
        if self.stated or not (escapes or guessed):
            return None
        if quoting.has_text_after_quote(record, self.dialect):
            return quoting.ESCAPED if escapes else quoting.AFTER_QUOTE
        return None


@brief_kernel
def _screen(
    fields: Fields,
    width: int,
    unnamed: Int64s,
    header: Int64Grid,
    numbers: Int64s,
    suspects: Int64s,
) -> tuple[int, int]:
    """`header` has each name's size and first byte."""
    kept = doubted = 0
    for number in range(len(fields.states)):
        if fields.states[number] == BLANK:
            continue
        first = fields.first[number]
        odd = fields.states[number] >= ODD or fields.first[number + 1] - first != width
        if not odd:
            odd = len(header) > 0
            for i in range(1, len(header)):  # a byte-order mark may come before the first
                start, end = fields.edges[first + i], fields.edges[first + i + 1]
                odd &= end - start == header[i, 0] and (
                    start == end or fields.text[start] == header[i, 1]
                )
            for i in unnamed:
                odd |= fields.edges[first + i] < fields.edges[first + i + 1]
        numbers[kept], suspects[doubted] = number, number
        kept, doubted = kept + 1, doubted + odd
    return kept, doubted


def _counting_swallowed(records: Records, data: Array, fields: Fields, merged: set[int]) -> Records:
    """Each line that an unclosed quote swallowed may have been a record."""
    edges, problems = np.append(fields.starts, len(data)), []
    for problem in records.problems:
        number = edges.searchsorted(problem.position)
        if fields.states[number] == UNCLOSED or number in merged:
            lines = data[problem.position : edges[number + 1]].tobytes().splitlines()
            problem = problem._replace(records=len(lines))
        problems.append(problem)
    return records._replace(problems=problems)
