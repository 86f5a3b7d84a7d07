"""The merges of byte-pair encoding, for a group of words at a time.

A word's next merge must wait for the ranks that its last one looked up. So the words take turns,
each making one merge in a round, and their waits overlap.
"""

from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Int32Grid, Int32s
from ..._base.jit import VECTOR, copy_int32s, copy_vector, inline, least_with_lane
from .ranks import Ranks, rank
from .words import ID_BITS, NO_ID

GROUP = 4096  # places. No more words are opened once these are taken

# A pair is its rank and then its place in the word, so the least is the one to merge.
_PLACE_BITS = 31 - ID_BITS
_PLACES = 1 << _PLACE_BITS
_NO_PAIR = NO_ID << _PLACE_BITS
MOST_SYMBOLS = _PLACES - 2  # a word also takes a place at each end

_FIRST, _SIZE, _LEAST = range(3)  # the columns of `Work.open`


class Merges(NamedTuple):
    ranks: Ranks
    results: Int32s


class Work(NamedTuple):
    """A word's symbols have NO_ID on each side, and then room for `VECTOR - 1` more.

    Once a word is closed, its first place holds the number of symbols that are left.
    """

    symbols: Int32s
    pairs: Int32s  # of the symbol at each place and the next. `_choose` adds the place
    open: Int32Grid  # the words that may still have a pair to merge

    @classmethod
    def empty(cls) -> "Work":
        symbols, pairs = np.empty((2, GROUP + _PLACES + 2 * VECTOR), np.int32)
        return cls(symbols, pairs, np.empty((GROUP // VECTOR, 3), np.int32))


@inline
def _pair_up(work: Work, merges: Merges, place: int) -> None:
    left, right = work.symbols[np.uint64(place)], work.symbols[np.uint64(place + 1)]
    work.pairs[np.uint64(place)] = rank(merges.ranks, left, right) << _PLACE_BITS


@inline
def open_word(work: Work, merges: Merges, number: int, first: int, size: int) -> int:
    """For symbols written from `first + 1` on. Return where its places stop."""
    last = first + size
    work.open[np.uint64(number), _FIRST] = first
    work.open[np.uint64(number), _SIZE] = size
    work.symbols[np.uint64(first)] = NO_ID
    work.symbols[np.uint64(last + 1)] = NO_ID
    work.pairs[np.uint64(first)] = _NO_PAIR
    for place in range(first + 1, last):
        _pair_up(work, merges, place)
    for place in range(VECTOR + 1):
        work.pairs[np.uint64(last + place)] = _NO_PAIR
    return last + VECTOR + 1


@inline
def _choose(work: Work, count: int) -> int:
    """Note each open word's least pair, and close those that have none. Return how many remain."""
    kept = np.uint64(0)
    for word in range(np.uint64(count)):
        first, size = work.open[word, _FIRST], work.open[word, _SIZE]
        pair = least_with_lane(work.pairs, first + 1) + 1
        at = 1 + VECTOR
        while at < size:
            pair = min(pair, least_with_lane(work.pairs, first + at) + at)
            at += VECTOR
        work.open[kept, _FIRST] = first
        work.open[kept, _SIZE] = size
        work.open[kept, _LEAST] = pair
        work.symbols[np.uint64(first)] = NO_ID if pair < _NO_PAIR else size
        kept += np.uint64(pair < _NO_PAIR)
    return np.int64(kept)  # type: ignore[return-value]


@inline
def _remove(work: Work, place: int, last: int) -> None:
    """Move what follows a place down by one, as far as the end of the word."""
    while place <= last:
        copy_vector(work.symbols, place, work.symbols, place + 1, False)
        copy_vector(work.pairs, place, work.pairs, place + 1, False)
        place += VECTOR


@inline
def merge_all(work: Work, merges: Merges, count: int) -> None:
    """Merge each word's pair of lowest rank, the leftmost first, until none has a rank."""
    while count:
        count = _choose(work, count)
        for word in range(np.uint64(count)):
            first, size = work.open[word, _FIRST], work.open[word, _SIZE]
            pair = work.open[word, _LEAST]
            place = first + (pair & _PLACES - 1)
            _remove(work, place + 1, first + size)
            work.open[word, _SIZE] = size - 1
            work.symbols[np.uint64(place)] = merges.results[np.uint64(pair >> _PLACE_BITS)]
            _pair_up(work, merges, place - 1)
            _pair_up(work, merges, place)


@inline
def write_word(work: Work, first: int, ids: Array, count: int) -> int:
    """Append the symbols that are left to `ids`, and return how many that now has."""
    size = work.symbols[np.uint64(first)]
    return copy_int32s(ids, count, work.symbols, first + 1, first + 1 + size)
