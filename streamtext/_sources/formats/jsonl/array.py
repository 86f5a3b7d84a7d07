"""One JSON array, streamed. Its text is rewritten with an item on each line, and read as lines."""

import codecs
import json
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any, cast

import numpy as np

from ...._base.arrays import Bytes, Int64s
from ...._base.errors import DataError, listed, quoted
from ...._base.jit import WIDTH, between, equal, kernel, lowest_bit
from ...files import Paths
from ...storage import File
from ...text.boundaries import CR, LF, SPACE
from ...text.streams import FIRST_READ, TextStream
from .source import JsonlSource

_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPENER, _CLOSER, _CONTROL = b'"\\,:{}\x01'
_WHITE = b" \t\r\n"
_LONGEST_KEY, _MOST_LISTED = 1 << 16, 100
_LINES = "If it has an object on each line, read it with read_jsonl."


class JsonSource(JsonlSource):
    format = "json"
    joins_files = False
    form = "read_json needs an array of objects."
    sequential = True
    record = "item"
    takes_objects = False  # a file that is one object is one record
    too_long = "Look for a quote or bracket that is not closed, or pass a larger max_record_size."

    def __init__(self, paths: Paths, *, field: str | None, **options: Any) -> None:
        if not isinstance(field, str | None):
            raise TypeError(f"field must be the name of one field, got {field!r}")
        super().__init__(paths, **options)
        self.field = field

    def _stream(self, file: File, *, read_ahead: bool = True) -> TextStream:
        text = super()._stream(file, read_ahead=read_ahead)
        return cast(TextStream, _Items(text, file.name, self.field, self.takes_objects))

    def _refuse_array(self, file: File, start: bytes) -> None:
        """An item that is an array is a bad record like any other."""

    def _place(self, file: File, offset: int, quick: bool) -> str:
        unit, number = super()._place(file, offset, quick).split()
        return f"item {number}" if unit == "line" else f"byte {number} of the array"


class _Items:
    """Stands for a `TextStream`, and gives only the array's items."""

    verbatim = False

    def __init__(self, text: TextStream, name: str, field: str | None, takes_object: bool) -> None:
        self._takes_object = takes_object
        self._text, self._name, self._field = text, name, field
        self.codec, self.encoding, self.close = text.codec, text.encoding, text.close
        self._data, self._at, self._size = bytearray(), 0, FIRST_READ
        self._parts = self._read()

    @property
    def consumed(self) -> int:
        return self._text.consumed

    def read(self, size: int) -> bytes:
        self._size = max(size, FIRST_READ)
        return next(filter(None, self._parts), b"")

    def _read(self) -> Iterator[bytes]:
        if self._fill() and self._data.startswith(codecs.BOM_UTF8):
            self._at = len(codecs.BOM_UTF8)
        if (first := self._peek()) == b"[" and self._field is None:
            yield from self._array()
        elif first == b"{" and self._takes_object:
            yield from self._one_record()
        elif first == b"{":
            yield from self._object()
        elif first == b"[":
            raise self._error("is an array, which has no fields.", "Leave out field=.")
        elif first:
            start = quoted(self._data[self._at : self._at + 40].decode(errors="replace"))
            raise self._error(f"starts with {start}, not a JSON array.", "Check its format.")
        if self._peek():
            raise self._error("goes on after the end of its JSON.", _LINES)

    def _array(self) -> Iterator[bytes]:
        self._at += 1
        if (yield from self._walk(False)) != b"]":
            raise self._error("has a bracket that does not match.", "Repair it.")

    def _one_record(self) -> Iterator[bytes]:
        self._at += 1
        yield b"{"
        for part in self._walk(False):
            yield part.replace(b"\n", b",")
        yield b"}"

    def _object(self) -> Iterator[bytes]:
        keys, found = list[str](), False
        self._at += 1
        while (key := self._next_key()) is not None:
            keys += [key] * (len(keys) < _MOST_LISTED)
            is_array = self._peek() == b"["
            if self._field is None and is_array:
                remedy = f"To read an array in it, name that, as in field={quoted(key)}. {_LINES}"
                raise self._error("starts with an object, not an array.", remedy)
            if key == self._field:
                if found or not is_array:
                    fault = "twice" if found else "with a value that is not an array"
                    raise self._error(f"has the field {quoted(key)} {fault}.", _LINES)
                found = True
                yield from self._array()
        if self._field is None:
            raise self._error("starts with an object, not an array.", _LINES)
        if not found:
            cause = f"has no field {quoted(self._field)}; the fields are {listed(keys) or 'none'}."
            raise self._error(cause, "Name the one that holds the array in field=.")

    def _next_key(self) -> str | None:
        """Pass over what is left of a member, and the next one's key. None ends the object."""
        passed, walk = b"", self._walk(True)
        try:
            while True:
                passed = (passed + next(walk)).rpartition(b"\n")[2][-_LONGEST_KEY:]
        except StopIteration as end:
            if end.value == b"}":
                return None
        with suppress(ValueError):
            if passed.lstrip().startswith(b'"'):
                return json.loads(passed)
        near = quoted(passed[-40:].decode(errors="replace"))
        raise self._error(f"has invalid JSON after {near}.", "Repair it.")

    def _walk(self, to_colon: bool) -> Generator[bytes, None, bytes]:
        """Yield the rewritten text up to the end of the array or object. Gives the sign there."""
        state = np.zeros(3, np.int64)
        while self._fill():
            start = self._at
            self._at = _rewrite(np.frombuffer(self._data, np.uint8), start, state, to_colon)
            yield bytes(memoryview(self._data)[start : self._at])
            if self._at < len(self._data):
                self._at += 1
                return bytes(self._data[self._at - 1 : self._at])
        remedy = "Check that it was copied whole, and for a quote or bracket that is not closed."
        raise self._error("ends before its JSON does.", remedy)

    def _peek(self) -> bytes:
        """The next byte that is not white space. It is empty at the end."""
        while self._fill():
            if self._data[self._at] not in _WHITE:
                return bytes(self._data[self._at : self._at + 1])
            self._at = len(self._data) - len(self._data[self._at :].lstrip(_WHITE))
        return b""

    def _fill(self) -> bool:
        if self._at == len(self._data):
            self._data, self._at = bytearray(self._text.read(self._size)), 0
        return bool(self._data)

    def _error(self, cause: str, remedy: str) -> DataError:
        return DataError._about(self._name, cause, remedy)


@kernel
def _rewrite(data: Bytes, at: int, state: Int64s, to_colon: bool) -> int:
    """Make the commas of this level the only line ends. Stops at its closer, or at a colon."""
    depth, in_string, escaped = state[0], state[1], state[2]
    while at < len(data):
        if in_string and not escaped and at + WIDTH < len(data):
            signs = equal(data, at, _QUOTE) | equal(data, at, _BACKSLASH)
            at += lowest_bit(signs | between(data, at, LF, CR))
        byte = data[at]
        if byte == LF or byte == CR:  # noqa: SIM109
            data[at], escaped = _CONTROL if in_string else SPACE, 0  # in a string, it stays invalid
        elif escaped:
            escaped = 0
        elif byte == _QUOTE:
            in_string = 1 - in_string
        elif in_string:
            escaped = 1 if byte == _BACKSLASH else 0
        elif byte | 32 == _OPENER:  # a bracket or a brace
            depth += 1
        elif byte | 32 == _CLOSER:
            if depth == 0:
                break
            depth -= 1
        elif depth == 0 and byte == _COMMA:
            data[at] = LF
        elif depth == 0 and byte == _COLON and to_colon:
            break
        at += 1
    state[0], state[1], state[2] = depth, in_string, escaped
    return at
