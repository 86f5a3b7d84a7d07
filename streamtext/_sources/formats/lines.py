"""Plain text: a row for each line."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Bools, Bytes, Int32s, Spans
from ..._base.jit import find, kernel
from ..base import Records
from ..files import Paths
from ..storage import File
from ..text.boundaries import CR, LF, SPACE, TAB, after_mark
from ..text.bundles import BundledSource
from ..text.parsing import Parser, encoding_faults, sound_records
from ..text.source import Layout


class LineSource(BundledSource):
    format = "text"

    def __init__(
        self, paths: Paths, *, keep_blank: bool, keep_ends: bool = False, **options: Any
    ) -> None:
        super().__init__(paths, **options)
        self._fix_columns("read_text", ["text"])
        self.keep_blank, self.keep_ends = keep_blank, keep_ends

    def _layout(self, file: File, start: bytes, whole: bool) -> Layout:
        return Layout(0, ["text"])

    def _parser(self, file: File, layout: Layout) -> Parser:
        return partial(_parse, next(iter(self._fixed)), self.keep_blank, self.keep_ends)

    def _is_like(self, file: File, data: bytes, layout: Layout, head: bytes) -> bool:
        return not self.keep_ends or data.endswith(b"\n")  # or one would be added


def _parse(column: str, keep_blank: bool, keep_ends: bool, data: Array) -> Records:
    lines = Lines.of(data)
    numbers = np.flatnonzero(lines.filled | keep_blank)
    columns = {column: lines.text(data, numbers, keep_ends)}
    return sound_records(columns, numbers, lines.starts, encoding_faults(data, lines.starts))


class Lines(NamedTuple):
    """Line i is data[starts[i]:ends[i]], without its line end."""

    starts: Int32s
    ends: Int32s
    nexts: Int32s  # where the following line begins
    filled: Bools  # it has more than spaces and tabs

    @classmethod
    def of(cls, data: Array, lone_cr: bool = True) -> "Lines":
        """LF and CRLF end a line. So does a CR by itself, if `lone_cr`."""
        lines = cls(*(np.empty(len(data), kind) for kind in [np.int32] * 3 + [np.bool_]))
        count = _split(data, CR if lone_cr else LF, lines)
        return cls(*(each[:count] for each in lines))

    def text(self, data: Array, numbers: Array, keep_ends: bool = False) -> pa.Array:
        ends = self.nexts if keep_ends else self.ends
        return Spans.over(data, self.starts[numbers], ends[numbers]).to_arrow()


@kernel
def _split(data: Bytes, other_end: int, lines: Lines) -> int:
    at = count = 0
    while at < len(data):
        start = first = after_mark(data, at)
        end = find(data, start, len(data), LF, other_end, other_end)
        at = end + 1 + (end + 1 < len(data) and data[end] == CR and data[end + 1] == LF)
        end -= end > start and data[end - 1] == CR
        while first < end and (data[first] == SPACE or data[first] == TAB):
            first += 1
        lines.starts[count], lines.ends[count], lines.filled[count] = start, end, first < end
        lines.nexts[count], count = min(at, len(data)), count + 1
    return count
