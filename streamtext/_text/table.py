"""A hash table from spans of bytes to consecutive numbers, for looking up and counting tokens.

A slot holds a token's number. Its key is two words: the token's own bytes and length when it has
at most 15, so that one comparison is exact; otherwise a hash and the length, and then the stored
bytes are compared too. Keys lie in order of number, so a vocabulary's frequent words share cache
lines. Rare words still miss the cache, which neither a front table nor huge pages help.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._base.arrays import Array, Bytes, Int32s, Int64s, Spans, UInt64Grid, UInt64s, frozen
from .._base.jit import ONE, WIDTH, copy_bytes, inline, kernel, load_word, prefetch

MISSING = -(2**31)

_SHORT = 15
_LOW_BYTES = np.array([(1 << 8 * n) - 1 for n in range(9)], np.uint64)
_FIRST_MASK = _LOW_BYTES[np.minimum(np.arange(_SHORT + 1), 8)]
_SECOND_MASK = _LOW_BYTES[np.maximum(np.arange(_SHORT + 1) - 8, 0)]
_A, _B = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)
_LONG = np.uint64(0xFF << 56)  # marks the second word of a long token's key
_GROUP = 256


class _Arrays(NamedTuple):
    slots: Int32s  # a token's number, or -1
    keys: UInt64s  # two words for each number
    offsets: Int64s  # where each number's bytes start in `stored`
    stored: Bytes


class Snapshot(NamedTuple):
    """The first `size` tokens of a table. Any thread may read it while another adds to the table.

    Those tokens never move, and a slot that was filled later is taken for the empty one it was.
    """

    arrays: _Arrays
    size: int

    def look_up(self, spans: Spans, default: int) -> tuple[Array, int]:
        """The number of each token or else `default`, and how many of them equal that."""
        numbers = np.empty(len(spans.starts), np.int32)
        return numbers, _look_up(spans, self.arrays, self.size, _staging(), default, numbers)


class TokenTable:
    """Numbers tokens in the order that they are first added. All spans given must be padded."""

    def __init__(self, capacity: int = 1024, most: int = 0) -> None:
        """Up to `most` tokens are never copied as it grows. Their memory is taken as it is used."""
        self.size = 0
        most = max(capacity, most, 1)
        self._keys = np.empty(2 * most, np.uint64)
        self._offsets = np.empty(most + 1, np.int64)
        self._offsets[0] = 0
        self._bytes = np.empty(16 * most + WIDTH, np.uint8)
        self._reserve(max(capacity, 1))

    def _reserve(self, capacity: int) -> None:
        self._capacity = capacity
        self._keys = _grown(self._keys, 2 * capacity)
        self._offsets = _grown(self._offsets, capacity + 1)
        self._slots = np.empty(1 << (3 * capacity).bit_length(), np.int32)
        _place(self._slots, self._keys, self.size)

    def add(self, spans: Spans) -> Array:
        """The number of each token, new or not."""
        numbers, done = np.empty(len(spans.starts), np.int32), 0
        while True:
            done, self.size = _add(spans, self._arrays(), _staging(), self.size, done, numbers)
            if done == len(numbers):
                return numbers
            if self.size == self._capacity:
                self._reserve(2 * self.size)
            else:
                needed = int(spans.ends[done] - spans.starts[done])
                self._bytes = _grown(self._bytes, 2 * len(self._bytes) + needed)

    def look_up(self, spans: Spans, default: int) -> tuple[Array, int]:
        return self.snapshot().look_up(spans, default)

    def snapshot(self) -> Snapshot:
        return Snapshot(self._arrays(), self.size)

    def tokens(self) -> pa.Array:
        offsets = frozen(self._offsets[: self.size + 1])
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self._bytes)]
        return pa.Array.from_buffers(pa.large_string(), self.size, buffers)

    def spans(self) -> Spans:
        """The tokens in order, padded. They must hold under 2 GiB."""
        offsets = self._offsets[: self.size + 1].astype(np.int32)
        return Spans.over(self._bytes, offsets[:-1], offsets[1:])

    def _arrays(self) -> _Arrays:
        return _Arrays(self._slots, self._keys[: 2 * self._capacity], self._offsets, self._bytes)


def _staging() -> Array:
    return np.empty((4, _GROUP), np.uint64)


def _grown(array: Array, size: int) -> Array:
    if len(array) >= size:
        return array
    grown = np.empty(size, array.dtype)
    grown[: len(array)] = array
    return grown


@inline
def _key(data: Array, start: int, length: int) -> tuple[Any, Any]:
    if length <= _SHORT:
        size = np.uint64(length)
        first = load_word(data, start) & _FIRST_MASK[size]
        return first, load_word(data, start + 8) & _SECOND_MASK[size] | size << np.uint64(56)
    hashed = load_word(data, start + length - 8)
    for at in range(start, start + length - 8, 8):
        hashed = (hashed ^ hashed >> _HALF) * _A + load_word(data, at)
    return hashed, np.uint64(length) | _LONG


@inline
def _home(first: Any, second: Any, slots: Array) -> Any:
    mixed = (first ^ first >> _HALF) * _A + (second ^ second >> _HALF) * _B
    return mixed >> _HALF & np.uint64(len(slots) - 1)


@inline
def _next(slot: Any, slots: Array) -> Any:
    return slot + ONE & np.uint64(len(slots) - 1)


@inline
def _same_bytes(a: Array, at: int, b: Array, to: int, size: Any) -> bool:
    length = np.int64(size)
    difference = load_word(a, at + length - 8) ^ load_word(b, to + length - 8)
    for i in range(0, length - 8, 8):
        difference |= load_word(a, at + i) ^ load_word(b, to + i)
    return not difference


@inline
def _stage(spans: Spans, first: int, table: _Arrays, staged: Array) -> int:
    """Work out the keys and home slots of the next spans, and return how many.

    A large table lies outside the cache. Asking for many of its lines before using any lets the
    waits overlap.
    """
    count = min(_GROUP, len(spans.starts) - first)
    for i in range(count):
        at = np.uint64(first + i)
        key = _key(spans.data, spans.starts[at], spans.ends[at] - spans.starts[at])
        home = _home(key[0], key[1], table.slots)
        staged[0, i], staged[1, i], staged[2, i] = key[0], key[1], home
        prefetch(table.slots, home)
    for i in range(count):
        prefetch(table.keys, 2 * table.slots[staged[2, i]])
    return count


@inline
def _probe(spans: Spans, at: int, table: _Arrays, size: int, staged: Array, i: int) -> Any:
    """The slot that holds the token, or the empty one where it belongs."""
    first, second, slot = staged[0, i], staged[1, i], staged[2, i]
    while True:
        number = np.uint64(table.slots[slot])  # read once, as another thread may fill it
        if number >= np.uint64(size):
            break
        pair = number + number
        if not (table.keys[pair] ^ first | table.keys[pair + ONE] ^ second) and (
            second < _LONG
            or _same_bytes(
                spans.data, spans.starts[at], table.stored, table.offsets[number], second - _LONG
            )
        ):
            break
        slot = _next(slot, table.slots)
    return slot


@kernel
def _look_up(
    spans: Spans, table: _Arrays, size: int, staged: UInt64Grid, default: int, out: Int32s
) -> int:
    """Most tokens lie in their home slots. Those are taken first, with no branch to mispredict."""
    defaults = 0
    for first in range(0, len(out), _GROUP):
        count, left = _stage(spans, first, table, staged), np.uint64(0)
        for i in range(count):
            out[np.uint64(first + i)] = number = table.slots[staged[2, i]]
            empty = np.uint64(number) >= np.uint64(size)
            pair = np.uint64(0 if empty else 2 * number)
            differs = table.keys[pair] ^ staged[0, i] | table.keys[pair + ONE] ^ staged[1, i]
            staged[3, left] = i
            left += np.uint64((differs != 0) | empty | (staged[1, i] >= _LONG))
        for j in range(left):
            i = np.int64(staged[3, j])  # type: ignore[assignment]
            number = table.slots[_probe(spans, first + i, table, size, staged, i)]
            out[np.uint64(first + i)] = number if 0 <= number < size else default
        for i in range(count):
            defaults += out[np.uint64(first + i)] == default
    return defaults


@kernel
def _add(
    spans: Spans, table: _Arrays, staged: UInt64Grid, size: int, done: int, out: Int32s
) -> tuple[int, int]:
    """Go on from span `done` until the table is full. Return the new `done` and `size`."""
    slots, keys, offsets, stored = table
    for first in range(done, len(out), _GROUP):
        for i in range(_stage(spans, first, table, staged)):
            at = first + i
            slot = _probe(spans, at, table, size, staged, i)
            if slots[slot] < 0:
                end = offsets[size] + spans.ends[at] - spans.starts[at]
                if 2 * size == len(keys) or end + WIDTH > len(stored):
                    return at, size
                keys[2 * size], keys[2 * size + 1] = staged[0, i], staged[1, i]
                offsets[size + 1] = copy_bytes(
                    stored, offsets[size], spans.data, spans.starts[at], spans.ends[at]
                )
                slots[slot] = size
                size += 1
            out[at] = slots[slot]
    return len(out), size


@kernel
def _place(slots: Int32s, keys: UInt64s, size: int) -> None:
    slots[:] = -1
    for number in range(size):
        slot = _home(keys[2 * number], keys[2 * number + 1], slots)
        while slots[slot] >= 0:
            slot = _next(slot, slots)
        slots[slot] = number
