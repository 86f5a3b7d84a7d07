"""The kernels that check JSON Lines and list where every value is.

pyarrow's parser is slower, cannot say which line is bad, and turns text that looks like a date
into a timestamp. This one accepts what Python's `json` module does, NaN and Infinity included.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...._base.arrays import Array, Bools, Bytes, Int32s, frozen
from ...._base.jit import WIDTH, between, copy_bytes, equal, find, inline, kernel, lowest_bit
from ...._base.utf8 import encode
from ...text.boundaries import CR, LF, SPACE, TAB, after_mark

# The kinds of value. ESCAPED is a string with a backslash in it.
NULL, BOOL, INT, FLOAT, STRING, ESCAPED, ARRAY, OBJECT = range(8)
# What can be wrong with a line. Each stands where the line's root would.
INVALID, TOO_DEEP, NOT_OBJECT = -1, -2, -3

_QUOTE, _BACKSLASH, _COMMA, _COLON = b'"\\,:'
_BRACE, _BRACKET, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E, _U = b"{[+-.09eu"
_MOST_ESCAPED = 6  # bytes that an escape takes to spell one
_TO_CLOSER = 2  # in ASCII, from an opening bracket or brace to its partner

_TRUE, _FALSE, _NULL, _NAN, _INFINITY = (
    np.frombuffer(word, np.uint8) for word in (b"true", b"false", b"null", b"NaN", b"Infinity")
)
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_DIGITS = np.full(256, -1, np.int64)
_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


class Tape(NamedTuple):
    """A node for each key and value, in the order written. Node 0 is a null, for what is absent."""

    data: Bytes
    kinds: Bytes
    starts: Int32s  # node i is data[starts[i]:ends[i]], without its quotes if it is a string
    ends: Int32s
    after: Int32s  # the first node that is not inside node i

    def children(self, nodes: Array, kind: int) -> tuple[Array, Array]:
        """The values directly inside those `nodes` that are of `kind`, and offsets into them.

        In an object, each value's key is the node before it.
        """
        found, offsets = np.empty(len(self.kinds), np.int32), np.zeros(len(nodes) + 1, np.int32)
        _children(self, nodes, kind, found, offsets)
        return found[: offsets[-1]], offsets

    def members(self, nodes: Array, key: str) -> Array:
        """The value under `key` in each node. If an object repeats a key, the last one counts."""
        wanted = np.frombuffer(key.encode(errors="surrogatepass"), np.uint8)
        found = np.zeros(len(nodes), np.int32)
        _members(
            self, nodes, wanted, np.empty(_MOST_ESCAPED * len(wanted) + WIDTH, np.uint8), found
        )
        return found

    def text(self, nodes: Array) -> tuple[pa.Array, Array]:
        """Strings unescaped and other values as written, and which hold half a surrogate pair."""
        offsets, broken = np.zeros(len(nodes) + 1, np.int32), np.zeros(len(nodes), np.bool_)
        text = np.empty(_total_size(self, nodes) + WIDTH, np.uint8)
        _copy_text(self, nodes, text, offsets, broken)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
        return pa.Array.from_buffers(pa.string(), len(nodes), buffers), broken


class ScannedLines(NamedTuple):
    """The lines that are not blank."""

    starts: Int32s
    stops: Int32s  # where each was found to be bad, or else its end
    roots: Int32s


def scan(data: Array, max_depth: int) -> tuple[Tape, ScannedLines]:
    # These hold the worst case. Pages that are never written cost no memory.
    most = len(data) + 2
    tape = Tape(data, np.empty(most, np.uint8), *(np.empty(most, np.int32) for _ in range(3)))
    lines = ScannedLines(*(np.empty(most // 2, np.int32) for _ in range(3)))
    nodes, count = _scan(tape, lines, np.empty(min(max_depth, most), np.int32))
    tape = Tape(data, *(frozen(each[:nodes]) for each in tape[1:]))
    return tape, ScannedLines(*(each[:count] for each in lines))


@kernel
def _scan(tape: Tape, lines: ScannedLines, stack: Int32s) -> tuple[int, int]:
    data, at, nodes, count = tape.data, 0, 1, 0
    _note(tape, 0, NULL, 0, 0)
    while at < len(data):
        start, at = at, _skip_spaces(data, after_mark(data, at))
        if not _ends_line(data, at):
            at, reached = _record(tape, at, nodes, stack)
            lines.starts[count], lines.stops[count] = start, at
            lines.roots[count] = nodes if reached > 0 else reached
            nodes, count = max(nodes, reached), count + 1
            if reached < 0:
                at = find(data, at, len(data), LF, CR, CR)
        at += 1
    return nodes, count


@inline
def _record(tape: Tape, at: int, node: int, stack: Array) -> tuple[int, int]:
    """Read one line's object. Gives where it stopped, and the next free node or else the fault."""
    data, depth, wants_key = tape.data, 0, False
    if data[at] != _BRACE:
        return at, NOT_OBJECT
    while True:
        byte = _byte(data, at)
        if byte == _QUOTE:
            end, kind = _string(data, at + 1)
            if kind == INVALID:
                return end, INVALID
            _note(tape, node, kind, at + 1, end)
            at, node = _skip_spaces(data, end + 1), node + 1
            if wants_key:
                if _byte(data, at) != _COLON:
                    return at, INVALID
                at, wants_key = _skip_spaces(data, at + 1), False
                continue
        elif wants_key:
            return at, INVALID
        elif byte == _BRACE or byte == _BRACKET:  # noqa: SIM109
            if depth == len(stack):
                return at, TOO_DEEP
            _note(tape, node, OBJECT if byte == _BRACE else ARRAY, at, at)
            stack[depth] = node
            at, node, depth = _skip_spaces(data, at + 1), node + 1, depth + 1
            if _byte(data, at) != byte + _TO_CLOSER:
                wants_key = byte == _BRACE
                continue
        else:
            end, kind = _scalar(data, at)
            if kind == INVALID:
                return end, INVALID
            _note(tape, node, kind, at, end)
            at, node = _skip_spaces(data, end), node + 1
        while _byte(data, at) != _COMMA:
            parent = stack[depth - 1]
            if _byte(data, at) != data[tape.starts[parent]] + _TO_CLOSER:
                return at, INVALID
            tape.ends[parent], tape.after[parent] = at + 1, node
            at, depth = _skip_spaces(data, at + 1), depth - 1
            if depth == 0:
                return at, node if _ends_line(data, at) else INVALID
        at, wants_key = _skip_spaces(data, at + 1), tape.kinds[stack[depth - 1]] == OBJECT


@inline
def _note(tape: Tape, node: int, kind: int, start: int, end: int) -> None:
    tape.kinds[node], tape.starts[node], tape.ends[node] = kind, start, end
    tape.after[node] = node + 1


@inline
def _byte(data: Array, at: int) -> int:
    """The end of the data ends a line, too. An unsigned index spares numba's test for negatives."""
    return np.int64(data[np.uint64(at)] if at < len(data) else LF)  # type: ignore[return-value]


@inline
def _ends_line(data: Array, at: int) -> bool:
    return _byte(data, at) == LF or _byte(data, at) == CR


@inline
def _skip_spaces(data: Array, at: int) -> int:
    while _byte(data, at) == SPACE or _byte(data, at) == TAB:
        at += 1
    return at


@inline
def _string(data: Array, at: int) -> tuple[int, int]:
    """From inside a string, the index of its closing quote and its kind."""
    kind = STRING
    while True:
        if at + WIDTH <= len(data):
            ends = equal(data, at, _QUOTE) | between(data, at, 0, SPACE - 1)
            at += lowest_bit(ends | equal(data, at, _BACKSLASH))
        byte = _byte(data, at)
        if byte == _QUOTE:
            return at, kind
        if byte < SPACE:
            return at, INVALID
        if byte == _BACKSLASH:
            if _ESCAPES[_byte(data, at + 1)] == 0 and _code_unit(data, at) < 0:
                return at, INVALID
            at, kind = at + 1, ESCAPED
        at += 1


@inline
def _code_unit(data: Array, at: int) -> int:
    """The value of the escape `\\uXXXX` at `at`, or a negative number if there is none."""
    value = 0 if _byte(data, at) == _BACKSLASH and _byte(data, at + 1) == _U else -1
    for i in range(at + 2, at + 6):
        value = value << 4 | _DIGITS[_byte(data, i)]
    return value


@inline
def _scalar(data: Array, start: int) -> tuple[int, int]:
    """The end and the kind of the number or word at `start`."""
    first = start + (_byte(data, start) == _MINUS)
    at, kind = first + 1 if _byte(data, first) == _ZERO else _skip_digits(data, first), INT
    if at == first:
        return _word(data, start, first)
    if _byte(data, at) == _POINT:
        first = at + 1
        at, kind = _skip_digits(data, first), FLOAT
    if at > first and _byte(data, at) | 32 == _E:
        first = at + 1 + (_byte(data, at + 1) == _PLUS or _byte(data, at + 1) == _MINUS)
        at, kind = _skip_digits(data, first), FLOAT
    return at, kind if at > first else INVALID


@inline
def _skip_digits(data: Array, at: int) -> int:
    while _ZERO <= _byte(data, at) <= _NINE:
        at += 1
    return at


@inline
def _word(data: Array, start: int, after_sign: int) -> tuple[int, int]:
    for word, kind in ((_NULL, NULL), (_TRUE, BOOL), (_FALSE, BOOL), (_NAN, FLOAT)):
        if _spells(data, start, word):
            return start + len(word), kind
    if _spells(data, after_sign, _INFINITY):
        return after_sign + len(_INFINITY), FLOAT
    return start, INVALID


@inline
def _spells(data: Array, at: int, word: Array) -> bool:
    size = 0
    while size < len(word) and _byte(data, at + size) == word[size]:
        size += 1
    return size == len(word)


@kernel
def _children(tape: Tape, nodes: Int32s, kind: int, found: Int32s, offsets: Int32s) -> None:
    count, key = 0, 1 if kind == OBJECT else 0
    for i, node in enumerate(nodes):
        child = node + 1
        while tape.kinds[node] == kind and child < tape.after[node]:
            found[count] = child + key
            child, count = tape.after[child + key], count + 1
        offsets[i + 1] = count


@kernel
def _members(tape: Tape, nodes: Int32s, wanted: Bytes, room: Bytes, found: Int32s) -> None:
    for i, node in enumerate(nodes):
        key = node + 1
        while tape.kinds[node] == OBJECT and key < tape.after[node]:
            size = tape.ends[key] - tape.starts[key]
            if tape.kinds[key] == STRING:
                same = size == len(wanted) and _spells(tape.data, tape.starts[key], wanted)
            else:
                same = size <= _MOST_ESCAPED * len(wanted)
                same = same and _copy_node(tape, key, room, 0)[0] == len(wanted)
                same = same and _spells(room, 0, wanted)
            if same:
                found[i] = key + 1
            key = tape.after[key + 1]


@kernel
def _total_size(tape: Tape, nodes: Int32s) -> int:
    total = 0
    for node in nodes:
        total += tape.ends[node] - tape.starts[node]
    return total


@kernel
def _copy_text(tape: Tape, nodes: Int32s, text: Bytes, offsets: Int32s, broken: Bools) -> None:
    for i, node in enumerate(nodes):
        offsets[i + 1], broken[i] = _copy_node(tape, node, text, np.int64(offsets[i]))


@inline
def _copy_node(tape: Tape, node: int, text: Array, to: int) -> tuple[int, bool]:
    """Where its text ends, and whether it holds half a surrogate pair."""
    data, at, end, broken = tape.data, np.int64(tape.starts[node]), np.int64(tape.ends[node]), False
    while tape.kinds[node] == ESCAPED:
        escape = find(data, at, end, _BACKSLASH, _BACKSLASH, _BACKSLASH)
        if escape == end:
            break
        to = copy_bytes(text, to, data, at, escape)
        at, code = _unescape(data, escape)
        if 0xD800 <= code < 0xE000:
            broken, code = True, 0xFFFD
        to = encode(text, to, code)
    return copy_bytes(text, to, data, at, end), broken


@inline
def _unescape(data: Array, at: int) -> tuple[int, int]:
    """The end of the escape at `at`, and its code point."""
    if data[at + 1] != _U:
        return at + 2, np.int64(_ESCAPES[data[at + 1]])  # type: ignore[return-value]
    code = _code_unit(data, at)
    if 0xD800 <= code < 0xDC00:
        low = _code_unit(data, at + 6) - 0xDC00
        if 0 <= low < 0x400:
            return at + 12, 0x10000 + ((code - 0xD800) << 10) + low
    return at + 6, code
