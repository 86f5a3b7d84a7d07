"""From a block of CSV to its rows, and the reason why each bad record is bad."""

import codecs
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...._base.arrays import Array
from ...._base.errors import quoted
from ...._base.jit import brief_kernel
from ...base import Records
from ...text.boundaries import NO_QUOTE, Dialect
from ...text.cells import TYPE_NAMES, convert, plain_integers
from ...text.parsing import encoding_faults, sound_records
from .fields import BLANK, UNCLOSED, Fields

# A cause and its remedy.
UNCLOSED_QUOTE = "a quote is never closed.", "If quotes are ordinary text, pass quoting=False."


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
    fields: Fields, width: int, unnamed: Array, header: Array, numbers: Array, suspects: Array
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
