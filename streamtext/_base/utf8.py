"""UTF-8 for kernels: reading and writing one code point, and checking many bytes at once."""

from typing import Any

import numpy as np

from .arrays import Array, Bytes, frozen
from .jit import ONE, WIDTH, between, brief_kernel, equal, inline


@inline
def decode(data: Array, at: int) -> tuple[int, int]:
    """The code point at `at` in valid UTF-8, and its size in bytes."""
    lead = int(data[at])
    if lead < 0x80:
        return lead, 1
    second = int(data[at + 1]) & 0x3F
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | second, 2
    third = int(data[at + 2]) & 0x3F
    if lead < 0xF0:
        return (lead & 0x0F) << 12 | second << 6 | third, 3
    code = (lead & 0x07) << 18 | second << 12 | third << 6 | int(data[at + 3]) & 0x3F
    return min(code, 0x10FFFF), 4


@inline
def encode(out: Array, to: int, code: int) -> int:
    """Write a code point as UTF-8 and return where it ends."""
    if code < 0x80:
        out[to] = code
        return to + 1
    if code < 0x800:
        out[to] = 0xC0 | code >> 6
        out[to + 1] = 0x80 | code & 0x3F
        return to + 2
    if code < 0x10000:
        out[to] = 0xE0 | code >> 12
    else:
        out[to] = 0xF0 | code >> 18
        to += 1
        out[to] = 0x80 | code >> 12 & 0x3F
    out[to + 1] = 0x80 | code >> 6 & 0x3F
    out[to + 2] = 0x80 | code & 0x3F
    return to + 3


def is_utf8(data: Array) -> bool:
    """As Python's decoder would judge it. Arrow's check slows a Cyrillic epoch by a fifth."""
    whole = max(len(data) - 1, 0) // WIDTH * WIDTH
    tail = np.zeros(2 * WIDTH + 1, np.uint8)  # the zeros expose a character that is cut short
    tail[: len(data) - whole] = data[whole:]
    owed = _check(data, whole, 0)
    return owed >= 0 and _check(frozen(tail), 2 * WIDTH, owed) == 0


@brief_kernel
def _check(data: Bytes, stop: int, carried: int) -> int:
    """-1 for a fault before `stop`, or else a mask of the next bytes that must be continuations."""
    owed = np.uint64(carried)
    for at in range(0, stop, WIDTH):
        high = between(data, at, 0x80, 0xFF)
        if not high | owed:
            continue
        two, three = between(data, at, 0xC2, 0xF4), between(data, at, 0xE0, 0xF4)
        four, following = between(data, at, 0xF0, 0xF4), between(data, at, 0x80, 0xBF)
        expected = owed | two << ONE | three << np.uint64(2) | four << np.uint64(3)
        if (following ^ expected) | (high ^ (following | two)) | _out_of_range(data, at):
            return -1
        owed = two >> np.uint64(63) | three >> np.uint64(62) | four >> np.uint64(61)
    return np.int64(owed)  # type: ignore[return-value]


@inline
def _out_of_range(data: Array, at: int) -> Any:
    """Overlong forms, surrogates, and code points past the last."""
    below_90, below_a0 = between(data, at + 1, 0, 0x8F), between(data, at + 1, 0, 0x9F)
    overlong = equal(data, at, 0xE0) & below_a0 | equal(data, at, 0xF0) & below_90
    return overlong | equal(data, at, 0xED) & ~below_a0 | equal(data, at, 0xF4) & ~below_90
