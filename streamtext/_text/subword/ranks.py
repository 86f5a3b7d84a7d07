"""A perfect hash table from pairs of ids to the ranks of their merges.

A key's bucket has a seed, chosen so that no two keys share a slot. A look-up then has no branch,
so the processor overlaps many of them, and the table is small enough to stay in its cache.
"""

from typing import Any, NamedTuple

import numpy as np

from ..._base.arrays import Array, Int64s, UInt16s, frozen
from ..._base.jit import inline, kernel
from .words import ID_BITS, NO_ID, NONE, Unsupported

_PER_BUCKET = 4  # keys, on average
_SEEDS = 1 << 16
_MIX, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class Ranks(NamedTuple):
    seeds: UInt16s
    slots: Int64s  # a key above its rank, or NONE

    @classmethod
    def of(cls, left: Array, right: Array) -> "Ranks":
        """A pair's rank is its index. Where it is given twice, the last stands."""
        keys, from_end = np.unique((left << ID_BITS | right)[::-1], return_index=True)
        entries = keys << ID_BITS | len(left) - 1 - from_end
        seeds = np.zeros(len(keys) // _PER_BUCKET + 1, np.uint16)
        slots = np.full(len(keys) * 5 // 4 + 256, NONE, np.int64)

        buckets = np.empty(len(keys), np.int64)
        _find_buckets(keys, len(seeds), buckets)
        order = np.lexsort((buckets, -np.bincount(buckets)[buckets]))  # the fullest first
        if not _settle(entries[order], buckets[order], cls(seeds, slots)):
            raise Unsupported("merges that no seed tells apart")
        return cls(frozen(seeds), frozen(slots))


@inline
def _among(hashed: Any, count: int) -> Any:
    return (hashed >> _HALF) * np.uint64(count) >> _HALF


@inline
def _hash(key: int) -> Any:
    """One round would crowd keys whose ids are evenly spaced into a few buckets."""
    mixed = np.uint64(key) * _MIX
    return (mixed ^ mixed >> _HALF) * _MIX


@inline
def _slot(slots: Array, key: int, seed: Any) -> Any:
    return _among((_hash(key) ^ np.uint64(seed) * _MIX) * _MIX, len(slots))


@inline
def rank(ranks: Ranks, left: int, right: int) -> int:
    """NO_ID if the pair has none."""
    key = np.int64(left) << ID_BITS | right
    seed = ranks.seeds[_among(_hash(key), len(ranks.seeds))]
    entry = ranks.slots[_slot(ranks.slots, key, seed)]
    found = np.uint64(entry ^ key << ID_BITS)  # any other key leaves high bits set
    return np.int64(min(found, np.uint64(NO_ID)))  # type: ignore[return-value]


@kernel
def _find_buckets(keys: Int64s, count: int, buckets: Int64s) -> None:
    for index in range(len(keys)):
        buckets[index] = _among(_hash(keys[index]), count)


@kernel
def _settle(entries: Int64s, buckets: Int64s, ranks: Ranks) -> bool:
    """Each bucket's entries lie together. It takes the first seed that gives them empty slots."""
    seeds, slots = ranks
    first = at = 0
    while at < len(entries):
        bucket = buckets[at]
        if bucket != buckets[first]:
            first = at
        slot = _slot(slots, entries[at] >> ID_BITS, seeds[bucket])
        if slots[slot] == NONE:
            slots[slot] = entries[at]
            at += 1
            continue
        for placed in range(first, at):
            slots[_slot(slots, entries[placed] >> ID_BITS, seeds[bucket])] = NONE
        if seeds[bucket] == _SEEDS - 1:
            return False
        seeds[bucket] += 1
        at = first
    return True
