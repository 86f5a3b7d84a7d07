"""Each piece's ids as one word, its entry, so that most are found with one read of memory.

An entry that is not negative holds up to three ids, and above them their number. Any other is the
complement of the number of ids, above where they start in an array of ids.
"""

from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Int32s, Int64s
from ..._base.jit import VECTOR, copy_int32s, inline, kernel, prefetch
from .words import ID_BITS

_HELD = 3
_ID = (1 << ID_BITS) - 1
_HALF = 32
_NEW = 1 << 31  # in a start, for one that is among the new ids and not the known
_AHEAD = 16  # pieces asked of memory before their turn


class Entries(NamedTuple):
    words: Int64s
    ids: Int32s  # those that the words do not hold

    @classmethod
    def of(cls, ids: Array, lengths: Array) -> "Entries":
        """For new pieces, whose ids lie end to end."""
        entries = cls(np.empty(len(lengths), np.int64), ids)
        _make(lengths.astype(np.int32, copy=False), entries)
        return entries


def ids_of(
    numbers: Array, missed: Array, found: Array, rows: Array, known: Entries, new: Entries
) -> tuple[Array, Array]:
    """The ids of some pieces, and how many each row has. Row i starts with piece `rows[i]`.

    `numbers` says which of the `known` each piece is. For those that it `missed`, `found` says
    which of the `new`.
    """
    words = np.empty(len(numbers) + _AHEAD, np.int64)
    lengths = np.empty(len(rows) - 1, np.int64)
    total = _locate(numbers, missed, found, known.words, new.words, words)
    out = np.empty(total + VECTOR, np.int32)
    _expand(words, rows, known.ids, new.ids, out, lengths)
    return out[:total], lengths


@inline
def _size(word: int) -> int:
    return word >> _HELD * ID_BITS if word >= 0 else ~word >> _HALF


@inline
def _start(word: int) -> int:
    return ~word & _NEW - 1


@inline
def _copy(word: int, ids: Array, out: Array, to: int) -> int:
    return copy_int32s(out, to, ids, _start(word), _start(word) + _size(word))


@kernel
def _make(lengths: Int32s, new: Entries) -> None:
    start = 0
    for piece in range(len(lengths)):
        size = int(lengths[piece])
        word = np.int64(size) << _HELD * ID_BITS
        fits = size <= _HELD
        for i in range(min(size, _HELD)):
            word |= np.int64(new.ids[start + i]) << i * ID_BITS
            fits &= new.ids[start + i] <= _ID
        new.words[piece] = word if fits else ~(np.int64(size) << _HALF | _NEW | start)
        start += size


@kernel
def append(numbers: Int32s, count: int, new: Entries, known: Entries, used: int) -> int:
    """Store those numbered from `count` on. Return how many of the known ids are then `used`."""
    for piece in range(len(numbers)):
        if numbers[piece] < count:
            continue
        word = new.words[piece]
        if word < 0:
            start = used
            used = _copy(word, new.ids, known.ids, start)
            word = ~(_size(word) << _HALF | start)
        known.words[numbers[piece]] = word
    return used


@kernel
def _locate(
    numbers: Int32s, missed: Int32s, found: Int32s, known: Int64s, new: Int64s, words: Int64s
) -> int:
    """Write each piece's entry, and return the number of ids."""
    # A missed piece first takes entry 0 and is then overwritten, which saves a branch.
    for piece in range(len(numbers)):
        words[piece] = known[np.uint64(max(numbers[piece], 0))]
    for each in range(len(missed)):
        words[np.uint64(missed[each])] = new[np.uint64(found[each])]
    words[len(numbers) :] = 0
    total = 0
    for piece in range(len(numbers)):
        total += _size(words[piece])
    return total


@kernel
def _expand(
    words: Int64s, rows: Int32s, known: Int32s, new: Int32s, out: Int32s, lengths: Int64s
) -> None:
    """All that a word can hold is written, wanted or not, which saves a branch."""
    to = 0
    for row in range(len(lengths)):
        before = to
        for piece in range(np.uint64(rows[row]), np.uint64(rows[row + 1])):
            coming = words[piece + np.uint64(_AHEAD)]
            prefetch(known, _start(coming) & coming >> 63)
            word = words[piece]
            if word >= 0:
                for i in range(_HELD):
                    out[np.uint64(to + i)] = word >> i * ID_BITS & _ID
            else:
                _copy(word, new if ~word & _NEW else known, out, to)
            to += _size(word)
        lengths[row] = to - before
