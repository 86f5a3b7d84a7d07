"""Splitting a block of CSV into its records' fields."""

from typing import NamedTuple

import numpy as np

from ...._base.arrays import Array, Bytes, Int32s, Int64s, Spans, frozen
from ...._base.jit import WIDTH, brief_kernel, copy_bytes, find, inline, kernel
from ...text.boundaries import signs_of
from ...text.dialects import (
    BLANK,
    CR,
    LF,
    SOUND,
    SPACE,
    TAB,
    UNCLOSED,
    AnyDialect,
    Dialect,
    Signs,
    quoted_state,
    scan_field,
)


class Fields(NamedTuple):
    """Field j is text[edges[j]:edges[j + 1]]. Record i has fields first[i] to first[i + 1]."""

    text: Bytes  # the fields end to end, without their quotes
    edges: Int32s
    first: Int32s
    starts: Int32s  # where each record starts in the input
    states: Bytes

    @classmethod
    def of(cls, data: Array, dialect: AnyDialect) -> "Fields":
        """`data` starts at a record's start."""
        text, states = np.empty(len(data) + WIDTH, np.uint8), np.empty(len(data), np.uint8)
        edges, first, starts = (np.empty(len(data) + 2, np.int32) for _ in range(3))
        out = cls(text, edges, first, starts, states)
        if isinstance(dialect, Dialect):
            count = _split(data, dialect, out)
        else:
            count = _split_rare(data, signs_of(dialect), out)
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
                at, to, found = _copy_quoted(data, dialect, at + 1, out.text, to)
                state = max(state, found)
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
) -> tuple[int, int, int]:
    """Copy from just inside a quoted field to its end. Also give its state."""
    delimiter, quote, _ = dialect
    opened = at
    while True:
        end = find(data, at, len(data), quote, quote, quote)
        if end == len(data):
            return end, copy_bytes(text, to, data, at, end), UNCLOSED
        following = data[end + 1] if end + 1 < len(data) else LF
        if following != quote:
            break
        to, at = copy_bytes(text, to, data, at, end + 1), end + 2
    ends = following in (delimiter, LF, CR)
    state = quoted_state(data, opened, end, ends, delimiter, delimiter == TAB)
    return end + 1, copy_bytes(text, to, data, at, end), state


@kernel
def _split_rare(data: Bytes, signs: Signs, out: Fields) -> int:
    at = to = records = fields = out.edges[0] = 0
    while at < len(data):
        out.first[records], out.starts[records] = fields, at
        state, record_text = BLANK, to
        while True:
            at, to, found = scan_field(data, signs, at, out.text, to)
            state, fields = max(state, found), fields + 1
            out.edges[fields] = to
            if at == len(data) or data[at] == LF or data[at] == CR:
                break
            at += len(signs.separator)
        at += 1 + (at + 1 < len(data) and data[at] == CR and data[at + 1] == LF)
        if state == BLANK and not _only_spaces(out.text, record_text, to):
            state = SOUND
        out.states[records] = state
        records += 1
    out.first[records] = fields
    return records


@inline
def _only_spaces(text: Array, start: int, end: int) -> bool:
    while start < end and text[start] == SPACE:
        start += 1
    return start == end
