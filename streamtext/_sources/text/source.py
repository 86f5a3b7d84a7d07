"""What the text formats share: dividing files into blocks of whole records."""

import codecs
from abc import abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._base.arrays import Array, frozen
from ..._base.errors import DataError, at_least
from ..base import Block, Place, Records
from ..files import FEW_FILES, FileSource, Paths
from ..numbers import spans_of
from ..storage import File
from .boundaries import (
    LINES,
    UNKNOWN,
    Cutter,
    RecordTooLong,
    as_array,
    exact_starts,
    last_start,
    start_from,
)
from .dialects import AnyDialect, Dialect
from .parsing import Parser
from .streams import COMPRESSED_SUFFIXES, TextStream, checked_errors, refuse_web_page

MAX_RECORD_SIZE = 64 << 20
_LARGEST_LIMIT = 1 << 30  # offsets within a block are int32

# How many bytes can be scanned in a moment: for exact cuts, or to count lines for a message.
_EXACT_SCAN = 64 << 20
_QUICK_COUNT, _REMOTE_COUNT, _LOCAL_COUNT = 8 << 20, 256 << 20, 4 << 30

# A file is highly compressed if its first `_PROBE_STORED` bytes hold `_PROBE_TEXT` bytes of text.
_PROBE_STORED, _PROBE_TEXT = 128 << 10, 8 << 20
_PROBE_MOST = 128 << 20  # of text: enough to tell that it fills more than a window
_LEEWAY = 4  # how many times better than its probed start a corpus may be packed


@dataclass(frozen=True)
class Layout:
    """What the first bytes of a file say about the rest."""

    body: int  # where the first record starts
    names: Sequence[str] | None  # None if the file is empty
    dialect: AnyDialect = LINES


class Head(NamedTuple):
    layout: Layout
    verbatim: bool


class EncodedSource(FileSource):
    """The options of every reader that decodes text."""

    def __init__(
        self,
        paths: Paths,
        *,
        encoding: str | None,
        max_record_size: int,
        encoding_errors: str = "strict",
        **options: Any,
    ) -> None:
        super().__init__(paths, **options)
        at_least(1, max_record_size=max_record_size)
        if max_record_size > _LARGEST_LIMIT:
            raise ValueError(f"max_record_size must be at most 2**30, got {max_record_size}")
        self.encoding = encoding and codecs.lookup(encoding).name
        self.encoding_errors = checked_errors(encoding_errors)
        self.max_record_size = max_record_size

    def setting(self, file: File) -> dict[str, Any]:
        return {**self._shared_setting(file), "limit": self.max_record_size}

    def _shared_setting(self, file: File) -> dict[str, Any]:
        return super().setting(file)

    def _stream(self, file: File, *, read_ahead: bool = True) -> TextStream:
        return TextStream(file, self.encoding, errors=self.encoding_errors, read_ahead=read_ahead)


class TextSource(EncodedSource):
    """A plain UTF-8 file is a run for each block. Any other file is one run."""

    format: str
    sequential = False  # every file is one run
    record = "record"  # what a message calls one
    too_long = "Look for missing line ends, or pass a larger max_record_size."

    @abstractmethod
    def _layout(self, file: File, start: bytes, whole: bool) -> Layout | None:
        """Read the `start` of a file, after any byte-order mark. None asks for more of it."""

    @abstractmethod
    def _parser(self, file: File, layout: Layout) -> Parser:
        """A function that pickles, for the workers."""

    def _looks_like_records(self, layout: Layout, text: Array) -> bool:
        """Only formats with quotes are asked."""
        return True

    def describe(self) -> dict[str, Any]:
        file = next((each for each in self.files if each.size), self.files[0])
        with closing(self._stream(file, read_ahead=False)) as stream:
            dialect = self._read_layout(file, stream)[0].dialect
        facts: dict[str, Any] = {"codec": stream.codec, "encoding": stream.encoding}
        if dialect.separator != LINES.separator:
            facts["delimiter"] = dialect.separator.decode()
            facts["quoting"] = dialect.quote != LINES.quote
        columns = list(self.columns or self._first_names())
        return {"format": self.format, **facts, "columns": columns}

    def unpacked_size(self) -> int:
        text, stored = self._probe()
        return self.size() * text // stored if text >= _PROBE_TEXT else self.size()

    def most_expansion(self) -> float:
        text, stored = self._probe()
        if text < 2 * _PROBE_STORED:  # too little to go by
            return super().most_expansion()
        # The last of the stored bytes have been taken in, but not unpacked.
        return min(_LEEWAY * text / min(stored, _PROBE_STORED), super().most_expansion())

    def _probe(self) -> tuple[int, int]:
        """The bytes of text at the start of the largest file, if it is packed, and those stored."""
        # More than a window has full blocks and lanes as it is, and a remote probe would hold up
        # the first batch of every small corpus.
        if self.size() > self.window_size or not self.local:
            return 0, 0
        return self._memo.get("probe", self._read_probe)

    def _read_probe(self) -> tuple[int, int]:
        """A fault is left for the reading to name."""
        file, text = max(self.files, key=lambda each: each.size), 0
        with suppress(DataError), closing(self._stream(file, read_ahead=False)) as stream:
            while stream.codec and stream.consumed <= _PROBE_STORED and text < _PROBE_MOST:
                if not (more := stream.read(_PROBE_STORED)):
                    break
                text += len(more)
            return text, stream.consumed
        return 0, 0

    @property
    def _scans(self) -> bool:
        """Whether a cut that cannot be proved is found by a scan, or else assumed."""
        return self.local and self.size() <= _EXACT_SCAN

    def _names_in(self, file: File) -> Sequence[str] | None:
        # A local file is also asked while a chain is built, and may be written again after that.
        return (self._read_head if self.local else self._head)(file).layout.names

    def _divide(self, file: File, block_size: int) -> Sequence[int] | Array:
        if not self._in_pieces(file, block_size):
            return [file.size]
        return spans_of(file.size, block_size)

    def _in_pieces(self, file: File, block_size: int) -> bool:
        if self.sequential or self.encoding_errors != "strict" or file.size <= block_size:
            return False
        if len(self.files) <= FEW_FILES:
            return self._head(file).verbatim
        return self.encoding in (None, "utf-8") and not file.name.endswith(COMPRESSED_SUFFIXES)

    def _read(self, file: File, part: int, block_size: int) -> Generator[Block, None, None]:
        try:
            if self._in_pieces(file, block_size) and self._head(file).verbatim:
                yield from self._read_piece(file, part * block_size, block_size)
            elif part == 0:  # even if the file's name promised pieces
                yield from self._read_whole(file, block_size)
        except RecordTooLong as error:
            raise self._too_long(file, error.args[0]) from None

    def _read_piece(self, file: File, low: int, block_size: int) -> Generator[Block, None, None]:
        layout = self._head(file).layout
        if layout.names is None:
            return
        assert isinstance(layout.dialect, Dialect)
        scan = partial(exact_starts, file, layout.dialect, layout.body, block_size)
        exact = partial(self._memo.get, ("starts", file.name, block_size), scan)
        cutter = Cutter(
            file,
            layout.dialect,
            layout.body,
            block_size,
            self.max_record_size,
            partial(self._looks_like_records, layout),
            exact if self._scans else None,
        )
        parser = self._memo.get(("parser", file.name), partial(self._parser, file, layout))
        offset, data = cutter.cut(low)
        yield self._block(file, layout, parser, offset, data, min(block_size, file.size - low))

    def _read_whole(self, file: File, block_size: int) -> Generator[Block, None, None]:
        with closing(self._stream(file)) as stream:
            layout, start = self._read_layout(file, stream)
            if layout.names is None:
                return
            parser, offset, counted = self._parser(file, layout), layout.body, 0
            data, ended = as_array(start[offset:]), False
            del start
            while len(data) or not ended:
                end = start_from(data, layout.dialect, 0, block_size)
                if end == UNKNOWN and not ended:
                    if len(data) > block_size + self.max_record_size:
                        raise RecordTooLong(offset + last_start(data, layout.dialect))
                    # Enough for a block, or else for a long record in a few tries.
                    more = stream.read(max(block_size + 4096 - len(data), len(data) // 2))
                    data = np.concatenate([data, as_array(more)])  # with the GIL let go
                    ended = not more
                    del more  # a mix may have thousands of runs open
                    continue
                end = len(data) if end == UNKNOWN else end
                stored, counted = stream.consumed - counted, stream.consumed
                ready = [self._block(file, layout, parser, offset, data[:end], stored)]
                data, offset = data[end:].copy(), offset + end
                yield ready.pop()._replace(followed=len(data) > 0)

    def _block(
        self, file: File, layout: Layout, parser: Parser, offset: int, data: Array, stored: int
    ) -> Block:
        at = 0
        while len(data) - at > self.max_record_size:
            reach = data[at : at + self.max_record_size + 1]
            step = last_start(reach, layout.dialect)
            if step == 0:
                raise RecordTooLong(offset + at)
            at += step
        return Block(file.name, len(data), stored, partial(_parse, parser, data, offset))

    def _head(self, file: File) -> Head:
        return self._memo.get(("head", file.name), partial(self._read_head, file))

    def _read_head(self, file: File) -> Head:
        with closing(self._stream(file, read_ahead=False)) as stream:
            return Head(self._read_layout(file, stream)[0], stream.verbatim)

    def _read_layout(self, file: File, stream: TextStream, least: int = 0) -> tuple[Layout, bytes]:
        """The layout, and the text that was read to find it: `least` bytes or more, or all."""
        data = b""
        while len(data) <= self.max_record_size + (1 << 20):
            more = stream.read(max(len(data), least - len(data), 1))
            data += more
            if more and len(data) < least:
                continue
            mark = len(codecs.BOM_UTF8) * data.startswith(codecs.BOM_UTF8)
            if self.format == "jsonl":  # in CSV, markup could be the first cell
                refuse_web_page(file.name, data[mark:])
            if layout := self._layout(file, data[mark:], not more):
                return replace(layout, body=layout.body + mark), data
        raise self._too_long(file, 0)

    def _too_long(self, file: File, offset: int) -> DataError:
        cause = f"the {self.record} is longer than {self.max_record_size:,} bytes."
        return DataError._at(file.name, self._place(file, offset, False), cause, self.too_long)

    def place(self, file: str, position: int, *, quick: bool = False) -> Place:
        return Place(file, self._place(self._named(file), position, quick))

    def _place(self, file: File, offset: int, quick: bool) -> str:
        if offset > (_QUICK_COUNT if quick else _LOCAL_COUNT if self.local else _REMOTE_COUNT):
            return f"byte {offset:,}"
        return f"line {self.lines_at(file, [offset])[0]}"

    def lines_at(self, file: File, offsets: Sequence[int]) -> list[int]:
        """The numbers of the lines that hold these offsets, which rise."""
        lines, line, after_cr = [], 1, False
        with closing(self._stream(file)) as stream:
            data, held, at = b"", 0, 0  # `data` starts at `held`, and is counted up to `at`
            for offset in offsets:
                while at < offset:
                    if at == held + len(data):
                        data, held = stream.read(min(offsets[-1] - at, 4 << 20)), at
                    if not (part := data[at - held : offset - held]):
                        break
                    line += part.count(b"\n") + part.count(b"\r") - part.count(b"\r\n")
                    line -= after_cr and part.startswith(b"\n")
                    at, after_cr = at + len(part), part.endswith(b"\r")
                lines.append(line)
        return lines


def _parse(parser: Parser, data: Array, offset: int) -> Records:
    rows, positions, problems = parser(frozen(data))  # pickling thaws it
    moved = [problem._replace(position=problem.position + offset) for problem in problems]
    return Records(rows, np.add(positions, offset, dtype=np.int64), moved)
