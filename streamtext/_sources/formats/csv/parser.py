"""From a block of CSV to its fields and rows, and the reason why each bad record is bad.

pyarrow's parser cannot say which line a bad record is on, and lets an unclosed quote swallow the
records after it in silence. This one reports both, and is no slower.
"""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...._base.arrays import Array, Bytes, Int32s, Int64Grid, Int64s, Spans, frozen
from ...._base.errors import quoted
from ...._base.jit import WIDTH, brief_kernel, copy_bytes, find, inline, kernel
from ...base import Records
from ...text.boundaries import CR, LF, NO_QUOTE, SPACE, Dialect
from ...text.parsing import TYPE_NAMES, convert, encoding_faults, plain_integers, sound_records

# What is known of each record.
SOUND, BLANK, UNCLOSED = 0, 1, 2

# A cause and its remedy.
UNCLOSED_QUOTE = "a quote is never closed.", "If quotes are ordinary text, pass quoting=False."


class Fields(NamedTuple):
    """Field j is text[edges[j]:edges[j + 1]]. Record i has fields first[i] to first[i + 1]."""

    text: Bytes  # the fields end to end, without their quotes
    edges: Int32s
    first: Int32s
    starts: Int32s  # where each record starts in the input
    states: Bytes

    @classmethod
    def of(cls, data: Array, dialect: Dialect) -> "Fields":
        """`data` starts at a record's start."""
        text, states = np.empty(len(data) + WIDTH, np.uint8), np.empty(len(data), np.uint8)
        edges, first, starts = (np.empty(len(data) + 2, np.int32) for _ in range(3))
        count = _split(data, dialect, cls(text, edges, first, starts, states))
        edges = edges[: first[count] + 1]
        return cls(frozen(text), edges, first[: count + 1], starts[:count], states[:count])

    def column(self, index: int, numbers: Array) -> Spans:
        """Field `index` of each of these records."""
        starts, ends = np.empty((2, len(numbers)), np.int32)
        _find_cells(self, index, numbers, starts, ends)
        return Spans.over(self.text, starts, ends)

    def record(self, number: int) -> list[bytes]:
        fields = range(self.first[number], self.first[number + 1])
        return [self.text[self.edges[j] : self.edges[j + 1]].tobytes() for j in fields]


@brief_kernel
def _find_cells(fields: Fields, index: int, numbers: Int64s, starts: Int32s, ends: Int32s) -> None:
    for i in range(len(numbers)):
        field = fields.first[numbers[i]] + index
        starts[i], ends[i] = fields.edges[field], fields.edges[field + 1]


@kernel
def _split(data: Bytes, dialect: Dialect, out: Fields) -> int:
    delimiter, quote, spaced = dialect
    at = to = records = fields = out.edges[0] = 0
    while at < len(data):
        out.first[records], out.starts[records] = fields, at
        state, record_text = BLANK, to
        while True:
            while spaced and at < len(data) and data[at] == SPACE:
                at += 1
            if at < len(data) and data[at] == quote:
                at, to, closed = _copy_quoted(data, dialect, at + 1, out.text, to)
                state = SOUND if closed and state != UNCLOSED else UNCLOSED
            end = find(data, at, len(data), delimiter, LF, CR)
            to = copy_bytes(out.text, to, data, at, end)
            fields += 1
            out.edges[fields], at = to, end + 1
            if end == len(data) or data[end] != delimiter:
                break
        if at < len(data) and data[at - 1] == CR and data[at] == LF:
            at += 1
        if state == BLANK and not _only_spaces(out.text, record_text, to):
            state = SOUND
        out.states[records] = state
        records += 1
    out.first[records] = fields
    return records


@inline
def _copy_quoted(
    data: Array, dialect: Dialect, at: int, text: Array, to: int
) -> tuple[int, int, bool]:
    """Copy from just inside a quoted field to its end. Also say whether it closed properly."""
    delimiter, quote, _ = dialect
    opened = at
    while True:
        end = find(data, at, len(data), quote, quote, quote)
        if end == len(data):
            return end, copy_bytes(text, to, data, at, end), False
        following = data[end + 1] if end + 1 < len(data) else LF
        if following != quote:
            break
        to, at = copy_bytes(text, to, data, at, end + 1), end + 2
    # Text after the closing quote, as in `"Hi" she said`, is kept. But if lines have gone by, this
    # quote is far more likely to open a later record's field than to close this one.
    closed = following in (delimiter, LF, CR)
    closed = closed or find(data, opened, end, LF, CR, CR) == end
    return end + 1, copy_bytes(text, to, data, at, end), closed


@inline
def _only_spaces(text: Array, start: int, end: int) -> bool:
    while start < end and text[start] == SPACE:
        start += 1
    return start == end


@dataclass(frozen=True)
class CsvParser:
    dialect: Dialect
    width: int
    columns: Mapping[str, tuple[int, type]]  # each one's place in a record, and its type
    unnamed: Sequence[int] = ()  # places that must be empty
    header: Sequence[bytes] = ()  # a record like it is a mistake

    def __call__(self, data: Array) -> Records:
        fields = Fields.of(data, self.dialect)
        numbers, suspects = self._screened(fields)
        faults = encoding_faults(data, fields.starts)
        faults |= {number: cause for number in suspects if (cause := self._fault(fields, number))}
        if faults:
            numbers = numbers[~np.isin(numbers, list(faults))]
        columns = {}
        for name, (index, kind) in self.columns.items():
            spans = fields.column(index, numbers)
            if kind is int and (values := plain_integers(spans)) is not None:
                columns[name] = values
                continue
            columns[name], wrong = convert(cells := spans.to_arrow(), kind)
            for row in wrong.tolist():
                cause = f"{quoted(cells[row])} in column {quoted(name)} is not {TYPE_NAMES[kind]}."
                faults[int(numbers[row])] = cause
        records = sound_records(columns, numbers, fields.starts, faults)
        return _counting_swallowed(records, data, fields) if faults else records

    def _screened(self, fields: Fields) -> tuple[Array, list[int]]:
        """The records that are not blank, and those of them that need a closer look."""
        numbers, suspects = np.empty((2, len(fields.states)), np.int64)
        unnamed = np.array(self.unnamed, np.int64)
        header = np.array([(len(name), name[0] if name else 0) for name in self.header], np.int64)
        found = _screen(fields, self.width, unnamed, header.reshape(-1, 2), numbers, suspects)
        return numbers[: found[0]], suspects[: found[1]].tolist()

    def _fault(self, fields: Fields, number: int) -> str | None:
        if fields.states[number] == UNCLOSED:
            return " ".join(UNCLOSED_QUOTE)
        cells = fields.record(number)
        if len(cells) != self.width:
            quotes = any(cell.startswith(b'"') or cell.endswith(b'"') for cell in cells)
            unheeded = quotes and self.dialect.quote == NO_QUOTE
            advice = " If quotes enclose fields, pass quoting=True." * unheeded
            return f"expected {self.width} fields, found {len(cells)}.{advice}"
        if [cells[0].removeprefix(codecs.BOM_UTF8).strip(b'"'), *cells[1:]] == self.header:
            return "the header appears again, as if files had been joined."
        for index in self.unnamed:
            if cells[index].strip():
                return f"field {index + 1} is filled, but the header does not name it."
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
        odd = fields.states[number] == UNCLOSED or fields.first[number + 1] - first != width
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


def _counting_swallowed(records: Records, data: Array, fields: Fields) -> Records:
    """Each line that an unclosed quote swallowed may have been a record."""
    edges, problems = np.append(fields.starts, len(data)), []
    for problem in records.problems:
        number = edges.searchsorted(problem.position)
        if fields.states[number] == UNCLOSED:
            lines = data[problem.position : edges[number + 1]].tobytes().splitlines()
            problem = problem._replace(records=len(lines))
        problems.append(problem)
    return records._replace(problems=problems)
