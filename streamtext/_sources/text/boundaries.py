"""Finding where records start in text: after a line end that is outside quotes.

As in Python's `csv` module, a quote opens a field only at the field's start, two quotes inside
it stand for one, and LF, CRLF and CR all end a line.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..._base.arrays import Array, Bytes, frozen
from ..._base.errors import DataError
from ..._base.jit import find, inline, kernel
from ..storage import File
from .dialects import CR as CR
from .dialects import LF as LF
from .dialects import NO_QUOTE, AnyDialect, Dialect, RareDialect, Signs, scan_field
from .dialects import SPACE as SPACE
from .dialects import TAB as TAB

UNKNOWN = -1

_GLANCE = 8 << 10


LINES = Dialect()


def as_array(data: bytes | bytearray | memoryview) -> Array:
    return frozen(np.frombuffer(data, np.uint8))


@inline
def after_mark(data: Array, at: int) -> int:
    """Step over a byte-order mark, which files joined end to end leave at the start of a line."""
    marked = at + 2 < len(data) and data[at] == 0xEF and data[at + 1] == 0xBB
    return at + 3 if marked and data[at + 2] == 0xBF else at


@inline
def closing_quote(data: Array, at: int, quote: int) -> int:
    """From inside a quoted field, the index of the quote that ends it; else len(data)."""
    while True:
        at = find(data, at, len(data), quote, quote, quote)
        if at + 1 >= len(data) or data[at + 1] != quote:
            return at
        at += 2


@inline
def _starts_field(data: Array, dialect: Dialect, line: int, at: int) -> bool:
    while dialect.spaced and at > line and data[at - 1] == SPACE:
        at -= 1
    return at == line or data[at - 1] in (dialect.delimiter, LF, CR)


@kernel
def record_start(data: Bytes, dialect: Dialect, at: int, inside: bool, target: int) -> int:
    """The first record start from `target` on, or UNKNOWN if `data` ends too soon to tell.

    `at` is the start of a line, which lies `inside` a quoted field or else starts a record.
    """
    if not inside and at >= target:
        return at
    quote, line = dialect.quote, at
    while at < len(data):
        if inside:
            at, inside = closing_quote(data, at, quote) + 1, False
            continue
        if quote == NO_QUOTE:
            at = find(data, max(at, target - 1), len(data), LF, CR, CR)
        else:
            at = find(data, at, min(max(at, target - 1), len(data)), quote, quote, quote)
            at = find(data, at, len(data), quote, LF, CR)
        if at == len(data):
            break
        if data[at] == LF:
            return at + 1
        if data[at] == CR:
            return UNKNOWN if at + 1 == len(data) else at + 1 + (data[at + 1] == LF)
        inside, at = _starts_field(data, dialect, line, at), at + 1
    return UNKNOWN


def signs_of(dialect: RareDialect) -> Signs:
    return Signs(as_array(dialect.separator), *dialect[1:])


def start_from(data: Array, dialect: AnyDialect, at: int, target: int) -> int:
    """`record_start` in any dialect, given that a record starts at `at`."""
    if len(data) < target:
        return UNKNOWN
    if isinstance(dialect, Dialect):
        return int(record_start(data, dialect, at, False, target))
    return int(_rare_start(data, signs_of(dialect), at, target, np.empty(0, np.uint8)))


@kernel
def _rare_start(data: Bytes, signs: Signs, at: int, target: int, nowhere: Bytes) -> int:
    at_start = True
    while at < target or not at_start:
        at = scan_field(data, signs, at, nowhere, 0)[0]
        if at == len(data) or (data[at] == CR and at + 1 == len(data)):
            return UNKNOWN
        at_start = data[at] == LF or data[at] == CR
        at += 1 + (data[at] == CR and data[at + 1] == LF) if at_start else len(signs.separator)
    return at


class RecordTooLong(Exception):
    """The record that holds this byte offset is over the limit."""


@dataclass
class Cutter:
    """Cuts one block of whole records out of the middle of a plain file. Offsets are the file's.

    A block owns the records that start in its range of bytes. Finishing the last one is easy.
    Finding the first is not, since a line may start inside a quoted field. So a little of the text
    before the block is parsed both as inside and as outside quotes, and where the two agree the
    start is proved. If there are no quotes to go by, the block may assume that it is outside. Its
    predecessor, which knows, checks that assumption.
    """

    file: File
    dialect: Dialect
    body: int  # where the first record starts
    block_size: int
    limit: int  # the size of the longest record allowed
    looks_like_records: Callable[[Array], bool]
    exact: Callable[[], Sequence[int]] | None  # gives `exact_starts`, if a scan is cheap

    def cut(self, low: int) -> tuple[int, Array]:
        """The offset and the bytes of the records that start in the block at `low`."""
        high = self._high(low)
        self._margin = max(self.block_size // 64, 1)
        self._start = max(low - self._margin, 0)
        self._data = self.file.read(self._start, high + self._margin)
        start = self._first_record(low)
        if start >= high:
            return low, as_array(b"")
        end = self._finish(self._late_start(start, high), high, self.dialect)
        if self.dialect.quote != NO_QUOTE and end != self._finish(high - 1, high, LINES):
            # A quoted line end lies ahead, which the next blocks could take for a record's end.
            for following in range(high, end, self.block_size):
                if self._first_record(following) != min(end, self._high(following)):
                    raise self._cannot_cut(following)
        return start, self._view(start, end)

    def _high(self, low: int) -> int:
        return min(low + self.block_size, self.file.size)

    @property
    def _held(self) -> int:
        return self._start + len(self._data)

    def _view(self, start: int, stop: int) -> Array:
        """The bytes in [start, stop), fetching those that are not yet held."""
        if start < self._start:
            self._data, self._start = self.file.read(start, self._start) + self._data, start
        if stop > self._held:
            self._data += self.file.read(self._held, stop)
        return as_array(self._data)[start - self._start : stop - self._start]

    def _seek(self, dialect: Dialect, line: int, inside: bool, target: int, stop: int) -> int:
        """`record_start` in the bytes before `stop`, giving `stop` if there is none."""
        for reach in sorted({min(self._held, stop), stop}):  # fetch no more unless it is needed
            found = record_start(self._view(line, reach), dialect, 0, inside, target - line)
            if found != UNKNOWN:
                return line + found
        return stop

    def _late_start(self, start: int, high: int) -> int:
        """A record start shortly before `high` if one is proved, to save a scan. Else `start`."""
        near = high - self._margin
        if self.dialect.quote == NO_QUOTE or near <= start:
            return start
        line, target = self._seek(LINES, near, False, near + 1, high), high - self._margin // 4
        outside = self._seek(self.dialect, line, False, target, high)
        proved = outside < high and outside == self._seek(self.dialect, line, True, target, high)
        return outside if proved else start

    def _finish(self, start: int, high: int, dialect: Dialect) -> int:
        """The first record start from `high` on, given that one is at `start`."""
        reach = self._margin
        while True:
            stop = min(high + reach, self.file.size)
            end = self._seek(dialect, start, False, high, stop)
            if end < stop or stop == self.file.size:
                return end
            if reach > self.limit:
                raise RecordTooLong(last_start(self._view(start, high), dialect) + start)
            reach = min(reach * 4, self.limit + 1)

    def _first_record(self, low: int) -> int:
        """The first record start in the block at `low`, or the block's end if it has none."""
        high, reach = self._high(low), self._margin
        while low - reach > self.body:
            line = self._seek(LINES, low - reach, False, low - reach + 1, high)
            outside = self._seek(self.dialect, line, False, low, high)
            if self.dialect.quote == NO_QUOTE:
                return outside
            if outside == self._seek(self.dialect, line, True, low, high):
                return outside
            bare = self._find_quote(line, outside) < 0
            assumed = bare and (reach > self.limit or self._seems_outside(outside, high))
            if self.exact and (assumed or reach > min(self.block_size, self.limit)):
                return min(self.exact()[low // self.block_size], high)
            if assumed:
                return outside
            if reach > self.limit:
                raise self._cannot_cut(low)
            reach = min(reach * 4, self.limit + 1)
        return self._seek(self.dialect, min(self.body, high), False, low, high)

    def _seems_outside(self, line: int, high: int) -> bool:
        """Whether the text reads as records, and holds no quote that could close a field."""
        if not self.looks_like_records(self._view(line, min(line + _GLANCE, high))):
            return False
        at = self._find_quote(line, high)
        if at < 0:
            return True
        after = self._view(at + 1, at + 2)
        closers = self.dialect.delimiter, self.dialect.quote, LF, CR
        return len(after) > 0 and after[0] not in closers

    def _find_quote(self, start: int, stop: int) -> int:
        for reach in sorted({min(self._held, stop), stop}):
            self._view(start, reach)
            at = self._data.find(self.dialect.quote, start - self._start, reach - self._start)
            if at >= 0:
                return self._start + at
        return -1

    def _cannot_cut(self, offset: int) -> DataError:
        cause = (
            f"a quoted field that is longer than a block ({self.block_size:,} bytes) holds text"
            " that looks like records, so the file cannot be divided safely."
        )
        remedy = (
            "Pass sequential=True to read each file from its start or, if quotes are ordinary"
            " text, quoting=False."
        )
        return DataError._at(self.file.name, f"byte {offset:,}", cause, remedy)


def exact_starts(file: File, dialect: Dialect, body: int, block_size: int) -> list[int]:
    """The first record start from each multiple of `block_size` on, by a scan of the file."""
    data, at, starts = as_array(file.read(0, file.size)), body, []
    for low in range(0, file.size, block_size):
        found = record_start(data, dialect, at, False, low)
        at = file.size if found == UNKNOWN else found
        starts.append(at)
    return starts


def last_start(data: Array, dialect: AnyDialect) -> int:
    """The start of the last record, in data that starts with one."""
    start, low, high = 0, 0, len(data)
    while high - low > 1:
        middle = (low + high) // 2
        found = start_from(data, dialect, start, middle)
        if found == UNKNOWN or found == len(data):
            high = middle
        else:
            start = low = found
    return start
