"""Records of several lines, with blank lines between them: paragraphs, and tagged sentences."""

import re
from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import Array, Lists, offsets_of, strings
from ..._base.errors import Fault
from ..base import Block, Records
from ..storage import File
from ..text.boundaries import RecordTooLong, as_array
from ..text.parsing import Parser, encoding_faults, sound_records
from ..text.source import Layout, TextSource
from .lines import Lines, LineSource

# A line end that a blank line follows. Text may be cut after one, whatever comes before it.
_CUT = re.compile(rb"(?:\n|\r(?!\n))(?=(?:\xef\xbb\xbf)?[ \t]*[\r\n])")
_BLANKS = b" \t\xef\xbb\xbf"
_MARGIN = 4096  # read beyond a block, in the hope that its last record ends there


class Paragraphs(NamedTuple):
    """Paragraph i is the lines numbered lines[offsets[i]:offsets[i + 1]]."""

    lines: Array
    offsets: Array

    @classmethod
    def of(cls, filled: Array) -> "Paragraphs":
        lines = np.flatnonzero(filled)
        firsts = np.flatnonzero(np.diff(lines, prepend=-2) > 1)
        return cls(lines, np.append(firsts, len(lines)).astype(np.int32))

    def keeping(self, kept: Array) -> "Paragraphs":
        """With only those of its `lines` that are `kept`, and no paragraph that is left empty."""
        return Paragraphs(self.lines[kept], np.unique(offsets_of(kept)[self.offsets]))

    def grouped(self, values: pa.Array) -> pa.Array:
        """From a value for each of its `lines`, a list for each paragraph."""
        return Lists(values, self.offsets).to_arrow()

    def records(
        self, columns: dict[str, pa.Array], starts: Array, faults: dict[int, Fault]
    ) -> Records:
        """`starts` and `faults` go by line. A paragraph with a bad line is placed at the first."""
        firsts = self.lines[self.offsets[:-1]]
        positions, causes = starts[firsts], dict[int, Fault]()
        for line in np.intersect1d(self.lines, list(faults))[::-1].astype(int) if faults else ():
            number = int(firsts.searchsorted(line, "right")) - 1
            positions[number], causes[number] = starts[line], faults[line]
        return sound_records(columns, np.arange(len(firsts)), positions, causes)


class MultilineSource(TextSource):
    """A block runs from the first cut in its range of bytes to the first cut after that range."""

    too_long = "Look for missing blank lines, or pass a larger max_record_size."

    def _read_piece(self, file: File, low: int, block_size: int) -> Generator[Block, None, None]:
        layout = self._head(file).layout
        if layout.names is None:
            return
        offset, high = max(low - 1, 0), min(low + block_size, file.size)
        data, size = file.read(offset, high + _MARGIN), high - offset
        while True:
            start, end = _cut(data, 1) if low else 0, _cut(data, size)
            no_record_starts = start is None and data[size:].strip(_BLANKS)
            if end is not None or no_record_starts or offset + len(data) == file.size:
                break
            self._check_open_record(data, offset, size)
            data += file.read(offset + len(data), offset + 2 * len(data))
        start = len(data) if start is None else start
        parser = self._memo.get(("parser", file.name), lambda: self._parser(file, layout))
        text = as_array(data)[start:end]
        yield self._block(file, layout, parser, offset + start, text, high - low)

    def _read_whole(self, file: File, block_size: int) -> Generator[Block, None, None]:
        with closing(self._stream(file)) as stream:
            layout, data = self._read_layout(file, stream)
            if layout.names is None:
                return
            parser, offset, counted, ended = self._parser(file, layout), 0, 0, False
            while data or not ended:
                if (end := _cut(data, block_size)) is None and not ended:
                    self._check_open_record(data, offset, block_size)
                    more = stream.read(max(block_size + _MARGIN - len(data), len(data) // 2))
                    data, ended = data + more, not more
                    continue
                end = end or len(data)
                stored, counted = stream.consumed - counted, stream.consumed
                yield self._block(file, layout, parser, offset, as_array(data)[:end], stored)
                data, offset = data[end:], offset + end

    def _check_open_record(self, data: bytes, offset: int, size: int) -> None:
        """There is no cut from `size` on, so all that follows it is one record."""
        if len(data) > size + self.max_record_size + _MARGIN:
            starts, _ = _extents(as_array(data)[: size + _MARGIN])
            raise RecordTooLong(offset + int(starts[-1] if len(starts) else size))

    def _block(
        self, file: File, layout: Layout, parser: Parser, offset: int, data: Array, stored: int
    ) -> Block:
        if len(data) > self.max_record_size:
            starts, ends = _extents(data)
            if len(long := starts[ends - starts > self.max_record_size]):
                raise RecordTooLong(offset + int(long[0]))
        return super()._block(file, layout, parser, offset, data, stored)


class ParagraphSource(MultilineSource, LineSource):
    joins_files = False

    def _parser(self, file: File, layout: Layout) -> Parser:
        return partial(_parse, next(iter(self._fixed)), self.keep_ends)


def _parse(column: str, keep_ends: bool, data: Array) -> Records:
    lines = Lines.of(data)
    paragraphs = Paragraphs.of(lines.filled)
    texts = paragraphs.grouped(lines.text(data, paragraphs.lines, keep_ends))
    columns = {column: pc.binary_join(texts, strings(["" if keep_ends else "\n"])[0])}
    return paragraphs.records(columns, lines.starts, encoding_faults(data, lines.starts))


def _cut(data: bytes, target: int) -> int | None:
    """The first cut from `target` on."""
    found = _CUT.search(data, target - 1)
    return found.end() if found else None


def _extents(data: Array) -> tuple[Array, Array]:
    lines = Lines.of(data)
    numbers, offsets = Paragraphs.of(lines.filled)
    return lines.starts[numbers[offsets[:-1]]], lines.ends[numbers[offsets[1:] - 1]]
