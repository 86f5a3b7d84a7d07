"""Randomness derived by hashing.

A saved state must go on to the same batches in later releases, and NumPy does not promise to
keep its generators' streams. So every choice that affects the order is defined here.
"""

import hashlib
import json
from typing import Any

import numpy as np

from .arrays import Array, Float64s, Int64s, frozen
from .jit import inline, kernel

GOLDEN = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio: its multiples spread evenly


def key(*parts: Any) -> int:
    """A 63-bit key that depends on all the parts, which are JSON values."""
    hashed = hashlib.blake2b(json.dumps(parts, default=int).encode(), digest_size=8)
    return int.from_bytes(hashed.digest(), "little") >> 1


@inline
def _draw(seed: int, index: int) -> Any:
    """The SplitMix64 output for `index`, as a float in [0, 1)."""
    x = np.uint64(seed) + np.uint64(index) * np.uint64(GOLDEN)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((x ^ (x >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def permutation(seed: int, size: int) -> Array:
    order = np.empty(size, np.int64)
    _shuffle(seed, order)
    return order


@kernel
def _shuffle(seed: int, order: Int64s) -> None:
    for i in range(len(order)):
        j = int(_draw(seed, i) * (i + 1))
        order[i] = order[j]
        order[j] = i


def uniform(seed: int, indices: Array) -> Array:
    """For each index, a float in [0, 1) that depends on it and the seed alone."""
    values = np.empty(len(indices), np.float64)
    _draw_each(seed, frozen(np.ascontiguousarray(indices, np.int64)), values)
    return values


@kernel
def _draw_each(seed: int, indices: Int64s, out: Float64s) -> None:
    for i in range(len(indices)):
        out[i] = _draw(seed, indices[i])
