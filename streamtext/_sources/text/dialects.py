"""The signs that divide text into fields, and a scan of a field that heeds any of them."""

from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Bytes
from ..._base.jit import find, inline

LF, CR, SPACE, TAB, BACKSLASH = b"\n\r \t\\"
NO_QUOTE = NO_ESCAPE = -1

# What is known of a field or a record, which is as bad as its worst field. An odd one is valid,
# but has quotes that may have been meant in another way.
BLANK, SOUND, ODD, UNCLOSED = range(4)


class Dialect(NamedTuple):
    delimiter: int = LF
    quote: int = NO_QUOTE
    spaced: bool = False  # spaces before a field are not part of it

    @property
    def separator(self) -> bytes:
        return bytes([self.delimiter])

    @property
    def escape(self) -> int:
        return NO_ESCAPE


class RareDialect(NamedTuple):
    """It has an escape, or a delimiter of several bytes. Its files are read from their start."""

    separator: bytes
    quote: int
    spaced: bool
    escape: int


AnyDialect = Dialect | RareDialect


def dialect_of(separator: bytes, quote: int, escape: int) -> AnyDialect:
    if len(separator) == 1 and escape == NO_ESCAPE:
        return Dialect(separator[0], quote)
    return RareDialect(separator, quote, False, escape)


class Signs(NamedTuple):
    """A `RareDialect` as kernels take it."""

    separator: Bytes
    quote: int
    spaced: bool
    escape: int


@inline
def quoted_state(
    data: Array, opened: int, end: int, ends_field: bool, delimiter: int, wary: bool
) -> int:
    """Judge the text between two quotes. If `wary`, the delimiter is one that text seldom has."""
    if not ends_field:
        # Text after the closing quote, as in `"Hi" she said`, is kept. But if lines have gone by,
        # this quote is far more likely to open a later record's field than to close this one.
        if find(data, opened, end, LF, CR, CR) < end:
            return UNCLOSED
        return ODD if wary or data[end - 1] == BACKSLASH else SOUND
    # Each quote could be a whole field, as in a file with a token on each line.
    lone = data[opened] in (delimiter, LF, CR) and data[end - 1] in (delimiter, LF, CR)
    if (wary or lone) and find(data, opened, end, delimiter, delimiter, delimiter) < end:
        return ODD if find(data, opened, end, LF, CR, CR) < end else SOUND
    return SOUND


@inline
def scan_field(data: Array, signs: Signs, at: int, text: Array, to: int) -> tuple[int, int, int]:
    """Copy the field at `at` to `text[to:]`, if that has room. Give both ends, and its state."""
    while signs.spaced and at < len(data) and data[at] == SPACE:
        at += 1
    inside = at < len(data) and data[at] == signs.quote
    at += inside
    opened, state, long = at, BLANK, len(signs.separator) > 1
    while at < len(data) and (inside or not _ends_field(data, signs, at)):
        if inside and data[at] == signs.quote:
            at += 1
            if at == len(data) or data[at] != signs.quote:
                inside, ends = False, _ends_field(data, signs, at)
                first = np.int64(signs.separator[0])
                state = quoted_state(data, opened, at - 1, ends, first, long or first == TAB)
                if ends:
                    break
                state = max(state, ODD)
        elif data[at] == signs.escape and at + 1 < len(data):
            at, state = at + 1, max(state, SOUND)
        if to < len(text):
            text[to] = data[at]
        at, to = at + 1, to + 1
    return at, to, UNCLOSED if inside else state


@inline
def _ends_field(data: Array, signs: Signs, at: int) -> bool:
    if at == len(data) or data[at] == LF or data[at] == CR:
        return True
    size, same = len(signs.separator), 0
    while same < size and at + same < len(data) and data[at + same] == signs.separator[same]:
        same += 1
    return same == size
