"""Finding where records start in text: after a line end that is outside quotes.

As in Python's `csv` module, a quote opens a field only at the field's start, two quotes inside
it stand for one, and LF, CRLF and CR all end a line.
"""

from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, frozen
from ..._base.jit import brief_kernel, find, inline

LF, CR, SPACE, TAB = b"\n\r \t"
NO_QUOTE = -1
UNKNOWN = -1


class Dialect(NamedTuple):
    delimiter: int = LF
    quote: int = NO_QUOTE
    spaced: bool = False  # spaces before a field are not part of it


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


@brief_kernel
def record_start(data: Array, dialect: Dialect, at: int, inside: bool, target: int) -> int:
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
