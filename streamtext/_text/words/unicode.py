"""Python's own rules for case and white space, as a table that kernels can index.

The table is read off `str.lower`, so it matches the running interpreter's Unicode version.
"""

import functools
from typing import Any

import numpy as np

from ..._base.arrays import Array, frozen
from ..._base.jit import inline
from ..._base.utf8 import decode

# An entry holds flags, and below them the bits that lower-casing flips in the code point.
FLIP = (1 << 21) - 1
SPACE, CASED, IGNORABLE = 1 << 21, 1 << 22, 1 << 23

# The two letters whose lower case is not one fixed code point.
DOTTED_I, SIGMA = 0x130, 0x3A3

_LAST_SPACE = 0x3000


@functools.cache
def properties() -> Array:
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
