"""A hash table from pairs of small numbers to numbers, and the trie of bytes that is built on it.

A slot is one word, with the key above the value, so that a step down the trie reads memory once.
A node of the trie is one more than the slot of the link that leads to it, and the root is 0.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..._base.arrays import Array, Int64s, Spans, frozen, strings
from ..._base.jit import ONE, inline, kernel, prefetch

ID_BITS = 20  # two ids make a key, and one more than an id or a rank is a value
NO_ID = (1 << ID_BITS) - 1  # more than any id or rank
NONE = -1

_VALUE_BITS = 23
_VALUE = (1 << _VALUE_BITS) - 1
_MIX, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


def _slots(keys: int) -> Array:
    return np.full(1 << (keys + keys // 2 + 256).bit_length(), NONE, np.int64)


def trie_of(tokens: Iterable[str], ids: Array) -> Array:
    """Where a token is given twice, its last id stands."""
    spans = Spans.of(strings(tokens))
    slots = _slots(len(spans.data))
    _grow(slots, spans, frozen(ids.astype(np.int64)))
    return frozen(slots)


def ranks_of(left: Array, right: Array) -> Array:
    """The value of each pair of ids is its index."""
    slots = _slots(2 * len(left))
    _number(slots, frozen(left.astype(np.int64) << ID_BITS | right))
    return frozen(slots)


@inline
def _home(slots: Array, key: int) -> Any:
    return np.uint64(key) * _MIX >> _HALF & np.uint64(len(slots) - 1)


@inline
def _slot(slots: Array, key: int) -> Any:
    """Where the key is, or the empty slot where it belongs."""
    last = np.uint64(len(slots) - 1)
    slot = _home(slots, key)
    while min(np.uint64(~slots[slot]), np.uint64(slots[slot] >> _VALUE_BITS ^ key)):  # one branch
        slot = slot + ONE & last
    return slot


@inline
def child(trie: Array, node: int, byte: int) -> tuple[int, int]:
    """The node that a byte leads to and the id of the token that ends there. Either may be NONE."""
    slot = _slot(trie, node << 8 | byte)
    if trie[slot] == NONE:
        return NONE, NONE
    return np.int64(slot) + 1, (trie[slot] & _VALUE) - 1  # type: ignore[return-value]


@inline
def ask_for(ranks: Array, left: int, right: int) -> int:
    """Start fetching a pair's rank from memory, and return its key."""
    key = np.int64(left) << ID_BITS | right
    prefetch(ranks, _home(ranks, key))
    return key  # type: ignore[return-value]


@inline
def rank(ranks: Array, key: int) -> int:
    """NO_ID if the pair has none."""
    return ranks[_slot(ranks, key)] & NO_ID


@kernel
def _grow(slots: Int64s, tokens: Spans, ids: Int64s) -> None:
    for token in range(len(ids)):
        node = 0
        for at in range(tokens.starts[token], tokens.ends[token]):
            key = node << 8 | tokens.data[at]
            slot = _slot(slots, key)
            if at + 1 == tokens.ends[token]:
                slots[slot] = key << _VALUE_BITS | ids[token] + 1
            elif slots[slot] == NONE:
                slots[slot] = key << _VALUE_BITS
            node = np.int64(slot) + 1  # type: ignore[assignment]


@kernel
def _number(slots: Int64s, keys: Int64s) -> None:
    for index in range(len(keys)):
        slots[_slot(slots, keys[index])] = keys[index] << _VALUE_BITS | index
