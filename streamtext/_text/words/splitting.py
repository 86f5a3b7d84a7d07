"""The kernels behind the built-in tokenizers. A token is a span of a buffer, never a string.

`normalise` settles everything that depends on Unicode or on context. What it writes can then be
cut into tokens by looking at each byte alone, 64 at a time.
"""

import functools
from typing import Any

import numpy as np

from ..._base.arrays import Array, Bytes, Int32s, frozen
from ..._base.jit import (
    ONE,
    WIDTH,
    between,
    copy_bytes,
    copy_vector,
    count_bits,
    equal,
    inline,
    kernel,
    load_word,
    lowest_bit,
)
from ..._base.utf8 import decode, encode

# An entry of `properties` holds flags, and below them the bits that lower-casing flips.
FLIP = (1 << 21) - 1
SPACE, CASED, IGNORABLE = 1 << 21, 1 << 22, 1 << 23

# The two letters whose lower case is not one fixed code point.
DOTTED_I, SIGMA = 0x130, 0x3A3

_LAST_SPACE = 0x3000

# Marks the end of a row, or white space that was not ASCII. A space could complete "<br />".
GAP = ord("\t")

_QUOTE, _CLOSE = ord('"'), ord(">")
_TAG = np.uint64(int.from_bytes(b"<br />", "little"))
_HIGH_BITS = np.uint64(0x80808080)


@functools.cache
def properties() -> Array:
    """Python's own rules for case and white space, read off the running interpreter's `str`."""
    # No other planes hold letters with case, or marks that case ignores.
    codes = np.r_[0:0xD800, 0xE000:0x20000, 0xE0000:0xE0200].astype(np.uint32)
    probe = np.where(codes == DOTTED_I, ord("I"), codes)
    # A sigma is final after a cased letter, looking past ignorable characters.
    alone = _lowered(probe, SIGMA, ord(" "))
    cased = alone[:, 1] == ord("ς")
    ignorable = (_lowered(ord("a"), probe, SIGMA, ord(" "))[:, 2] == ord("ς")) & ~cased

    table = np.zeros(0x110000, np.int32)
    table[codes] = (alone[:, 0] ^ codes) | cased * CASED | ignorable * IGNORABLE
    table[[code for code in range(_LAST_SPACE + 1) if chr(code).isspace()]] |= SPACE
    return frozen(table)


def _lowered(*columns: Any) -> Array:
    """Lower-case many short strings at once. Each column gives one code point of each string."""
    grid = np.column_stack(np.broadcast_arrays(*columns)).astype("<u4")
    lowered = grid.tobytes().decode("utf-32-le").lower().encode("utf-32-le")
    return np.frombuffer(lowered, "<u4").reshape(grid.shape)


@inline
def is_final_sigma(data: Array, start: int, at: int, end: int, table: Array) -> bool:
    """Whether the sigma at `at` ends a word in the string data[start:end]."""
    before, flags = at, IGNORABLE
    while before > start and flags & IGNORABLE:
        before -= 1
        if data[before] & 0xC0 != 0x80:
            flags = table[decode(data, before)[0]]
    if not flags & CASED:
        return False
    after, flags = at + 2, IGNORABLE
    while after < end and flags & IGNORABLE:
        code, size = decode(data, after)
        after, flags = after + size, table[code]
    return not flags & CASED


@kernel
def normalise(
    data: Bytes,
    starts: Int32s,
    ends: Int32s,
    table: Int32s,
    lower: bool,
    spaces: bool,
    english: bool,
    out: Bytes,
    out_ends: Int32s,
) -> None:
    """Write each string to `out`, followed by a `GAP`, and record where it ends.

    `lower` applies `str.lower`. `spaces` turns white space outside ASCII into a `GAP`. `english`
    deletes double quotes and blanks "<br />". `data` is padded, and text can grow by half.
    """
    to = 0
    for row in range(len(starts)):
        at, end, row_start = int(starts[row]), int(ends[row]), to
        while at < end:
            copy_vector(out, to, data, at, lower)
            special = between(data, at, 0x80, 0xFF)
            if english:
                special |= equal(data, at, _QUOTE) | equal(data, at, _CLOSE)
            ordinary = min(lowest_bit(special), end - at)
            at += ordinary
            to += ordinary
            # Stay with single characters while the text is mostly outside ASCII.
            while ordinary < WIDTH and at < end:
                code, size = decode(data, at)
                if lower and code == SIGMA:
                    final = is_final_sigma(data, starts[row], at, end, table)
                    to = encode(out, to, 0x3C2 if final else 0x3C3)
                elif lower and code == DOTTED_I:
                    to = encode(out, encode(out, to, ord("i")), 0x307)
                elif spaces and size > 1 and table[code] & SPACE:
                    to = encode(out, to, GAP)
                elif not (english and code == _QUOTE):
                    to = encode(out, to, code ^ (table[code] & FLIP) if lower else code)
                    if english and code == _CLOSE:
                        _blank_tag(out, row_start, to)
                at += size
                if not load_word(data, min(at, end)) & _HIGH_BITS:
                    break
        out_ends[row] = to
        out[to] = GAP
        to += 1
    for i in range(WIDTH):
        out[to + i] = GAP


@inline
def _blank_tag(out: Array, row_start: int, end: int) -> None:
    if end - row_start >= 6 and load_word(out, end - 6) & np.uint64(2**48 - 1) == _TAG:
        for i in range(end - 6, end):
            out[i] = GAP


@kernel
def split_words(
    text: Bytes, row_ends: Int32s, english: bool, starts: Int32s, ends: Int32s, offsets: Int32s
) -> None:
    """Cut normalised text at white space and, if `english`, around punctuation."""
    started = ended = row = 0
    word_before = mark_before = np.uint64(0)
    offsets[0] = 0
    for at in range(0, row_ends[-1] + 1 if len(row_ends) else 0, WIDTH):
        gap = between(text, at, 0x09, 0x0D) | between(text, at, 0x1C, 0x20)
        mark = np.uint64(0)
        if english:
            gap |= between(text, at, ord(":"), ord(";"))
            mark = between(text, at, ord("'"), ord(")")) | equal(text, at, ord("!"))
            mark |= equal(text, at, ord(",")) | equal(text, at, ord("."))
            mark |= equal(text, at, ord("?"))
        word = ~(gap | mark)
        after_word = word << ONE | word_before
        first = word & ~after_word | mark
        last = after_word & ~word | mark << ONE | mark_before
        word_before, mark_before = word >> np.uint64(63), mark >> np.uint64(63)
        while row < len(row_ends) and row_ends[row] < at + WIDTH:
            in_row = (ONE << np.uint64(row_ends[row] - at)) - ONE
            row += 1
            offsets[row] = started + count_bits(first & in_row)
        started = _write_positions(starts, started, at, first)
        ended = _write_positions(ends, ended, at, last)


@inline
def _write_positions(out: Array, count: int, base: int, mask: Any) -> int:
    """Append the index of each set bit. Writing 16 at a time keeps the branch predictable."""
    total = count + count_bits(mask)
    while count < total:
        for i in range(16):
            out[np.uint64(count + i)] = base + lowest_bit(mask)
            mask &= mask - ONE
        count += 16
    return total


@kernel
def split_characters(
    text: Bytes, row_ends: Int32s, starts: Int32s, ends: Int32s, offsets: Int32s
) -> None:
    count = at = offsets[0] = 0
    for row in range(len(row_ends)):
        while at < row_ends[row]:
            starts[count] = at
            at += decode(text, at)[1]
            ends[count] = at
            count += 1
        at = row_ends[row] + 1
        offsets[row + 1] = count


@kernel
def add_ngrams(
    data: Bytes,
    starts: Int32s,
    ends: Int32s,
    offsets: Int32s,
    n: int,
    out: Bytes,
    out_starts: Int32s,
    out_ends: Int32s,
) -> None:
    """Give each row its tokens, then its 2-grams, and so on up to its n-grams.

    The tokens are written once with a space after each, so that every n-gram is a span of them.
    """
    to = count = 0
    for row in range(len(offsets) - 1):
        first, length = count, offsets[row + 1] - offsets[row]
        for token in range(offsets[row], offsets[row + 1]):
            out_starts[count] = to
            to = out_ends[count] = copy_bytes(out, to, data, starts[token], ends[token])
            out[to] = ord(" ")
            to += 1
            count += 1
        for reach in range(1, min(n, length)):
            for token in range(first, first + length - reach):
                out_starts[count], out_ends[count] = out_starts[token], out_ends[token + reach]
                count += 1
