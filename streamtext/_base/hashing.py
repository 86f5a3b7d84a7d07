"""Hashes of 128 bits, which stand for values, and finding them in a sorted table.

They are SipHash-2-4's. Anyone can write a text that collides with another under a quicker hash.
"""

from typing import Any

import numpy as np

from .arrays import Array, Int64s, Spans, UInt64Grid
from .jit import inline, kernel, load_word


def hashed(texts: Spans, kinds: Array | int) -> Array:
    """[texts, 2] of uint64. Equal texts of different `kinds` get different hashes."""
    hashes = np.zeros((len(texts.starts), 2), np.uint64)
    hashes[:, 0] = kinds
    _sip_hash(texts, hashes)
    return hashes


def rows_with(hashes: Array, table: Array) -> Array:
    """For each hash, the row of the sorted table that starts with it, or -1."""
    rows = np.empty(len(hashes), np.int64)
    _search(hashes, table, rows)
    return rows


@inline
def _rotated(word: Any, bits: int) -> Any:
    return word << np.uint64(bits) | word >> np.uint64(64 - bits)


@inline
def _mixed(a: Any, b: Any, c: Any, d: Any, rounds: int) -> Any:
    for _ in range(rounds):
        a += b
        c += d
        b = _rotated(b, 13) ^ a
        d = _rotated(d, 16) ^ c
        a = _rotated(a, 32) + d
        c += b
        b = _rotated(b, 17) ^ c
        d = _rotated(d, 21) ^ a
        c = _rotated(c, 32)
    return a, b, c, d


@kernel
def _sip_hash(texts: Spans, hashes: UInt64Grid) -> None:
    """Each row of `hashes` holds its text's key, and is replaced."""
    for i in range(len(hashes)):
        a = hashes[i, 0] ^ np.uint64(0x736F6D6570736575)
        b = hashes[i, 1] ^ np.uint64(0x646F72616E646F6D ^ 0xEE)
        c = hashes[i, 0] ^ np.uint64(0x6C7967656E657261)
        d = hashes[i, 1] ^ np.uint64(0x7465646279746573)
        size = texts.ends[i] - texts.starts[i]
        rest = texts.ends[i] - size % 8
        for at in range(texts.starts[i], rest, 8):
            word = load_word(texts.data, at)
            a, b, c, d = _mixed(a, b, c, d ^ word, 2)
            a ^= word
        word = np.uint64(size) << np.uint64(56)
        for byte in range(size % 8):
            word |= np.uint64(texts.data[rest + byte]) << np.uint64(8 * byte)
        a, b, c, d = _mixed(a, b, c, d ^ word, 2)
        a, b, c, d = _mixed(a ^ word, b, c ^ np.uint64(0xEE), d, 4)
        hashes[i, 0] = a ^ b ^ c ^ d
        a, b, c, d = _mixed(a, b ^ np.uint64(0xDD), c, d, 4)
        hashes[i, 1] = a ^ b ^ c ^ d


@kernel
def _search(hashes: UInt64Grid, table: UInt64Grid, rows: Int64s) -> None:
    for i in range(len(hashes)):
        first = hashes[i, 0]
        second = hashes[i, 1]
        start = 0
        stop = len(table)
        while start < stop:
            middle = (start + stop) // 2
            own = table[middle, 0]
            if own < first or (own == first and table[middle, 1] < second):
                start = middle + 1
            else:
                stop = middle
        found = start < len(table) and table[start, 0] == first and table[start, 1] == second
        rows[i] = start if found else -1
