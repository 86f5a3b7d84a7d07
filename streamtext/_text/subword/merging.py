"""The merges of byte-pair encoding, for a group of words at a time.

Each merge waits for memory twice. So the words take turns: each makes one merge and asks for the
ranks of its two new pairs, which have arrived by the next round.
"""

from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Int32Grid, Int32s, Int64Grid, Int64s
from ..._base.jit import ONE, WIDTH, inline, least, prefetch
from .links import ID_BITS, NO_ID, ask_for, rank

GROUP = 64  # words

# A pair is its rank and then its place in the word, so the least is the one to merge.
_PLACE_BITS = 31 - ID_BITS
_PLACES = 1 << _PLACE_BITS
_NO_PAIR = NO_ID << _PLACE_BITS
_VECTOR = WIDTH // 4  # pairs that are compared at once
MOST_SYMBOLS = _PLACES - 2  # a word also takes a place at each end

SYMBOL, _BEFORE, _AFTER = range(3)  # the columns of `Work.places`
_KEY, _WHERE = range(2)  # of `Work.asked`
_FIRST, _STOP, _LEAST = range(3)  # of `Work.open`


class Merges(NamedTuple):
    ranks: Int64s
    results: Int32s


class Work(NamedTuple):
    """The places of a group's words. Each word is padded to whole vectors."""

    places: Int32Grid
    pairs: Int32s  # of the symbol at each place and the next
    asked: Int64Grid  # the pairs whose ranks are on their way
    open: Int32Grid  # the words that may still have a pair to merge

    @classmethod
    def empty(cls) -> "Work":
        size = GROUP * _PLACES
        return cls(
            np.empty((size, 3), np.int32),
            np.empty(size, np.int32),
            np.empty((size, 2), np.int64),
            np.empty((GROUP, 3), np.int32),
        )


@inline
def _link(work: Work, left: int, right: int) -> None:
    work.places[np.uint64(left), _AFTER] = right
    work.places[np.uint64(right), _BEFORE] = left


@inline
def _pair_up(work: Work, merges: Merges, asked: int, first: int, left: int, right: int) -> int:
    """Make a pair of two places, in the word that starts at `first`. Return how many are asked."""
    _link(work, left, right)
    symbols = work.places[np.uint64(left), SYMBOL], work.places[np.uint64(right), SYMBOL]
    work.asked[np.uint64(asked), _KEY] = ask_for(merges.ranks, symbols[0], symbols[1])
    work.asked[np.uint64(asked), _WHERE] = left << _PLACE_BITS | left - first
    return asked + 1


@inline
def open_word(
    work: Work, merges: Merges, asked: int, number: int, first: int, size: int
) -> tuple[int, int]:
    """For symbols written from `first + 1` on. Return where its places stop, and `asked`."""
    last = first + size
    stop = last + 2 + (-(size + 2) & _VECTOR - 1)
    work.open[np.uint64(number), _FIRST] = first
    work.open[np.uint64(number), _STOP] = stop
    for place in range(_VECTOR):
        work.pairs[np.uint64(stop - _VECTOR + place)] = _NO_PAIR
    for end in (first, last):
        work.pairs[np.uint64(end)] = _NO_PAIR
        _link(work, end, end + 1)
    work.places[np.uint64(first), SYMBOL] = NO_ID
    work.places[np.uint64(last + 1), SYMBOL] = NO_ID
    for place in range(first + 1, last):
        asked = _pair_up(work, merges, asked, first, place, place + 1)
    return stop, asked


@inline
def _receive(work: Work, merges: Merges, asked: int) -> None:
    for each in range(np.uint64(asked)):
        found = rank(merges.ranks, work.asked[each, _KEY])
        prefetch(merges.results, min(found, len(merges.results)))
        where = work.asked[each, _WHERE]
        work.pairs[np.uint64(where >> _PLACE_BITS)] = found << _PLACE_BITS | where & _PLACES - 1


@inline
def _choose(work: Work, count: int) -> int:
    """Note each open word's least pair, and close those that have none. Return how many remain."""
    kept = np.uint64(0)
    for word in range(np.uint64(count)):
        first, stop = work.open[word, _FIRST], work.open[word, _STOP]
        pair = least(work.pairs, first)
        for at in range(first + _VECTOR, stop, _VECTOR):
            pair = min(pair, least(work.pairs, at))
        work.open[kept, _FIRST] = first
        work.open[kept, _STOP] = stop
        work.open[kept, _LEAST] = pair
        kept += np.uint64(pair < _NO_PAIR)
    return np.int64(kept)  # type: ignore[return-value]


@inline
def merge_all(work: Work, merges: Merges, asked: int, count: int) -> None:
    """Merge each word's pair of lowest rank, the leftmost first, until none has a rank."""
    while count:
        _receive(work, merges, asked)
        count = _choose(work, count)
        asked = 0
        for word in range(np.uint64(count)):
            first, pair = work.open[word, _FIRST], work.open[word, _LEAST]
            place = first + (pair & _PLACES - 1)
            own = np.uint64(place)
            gone = np.uint64(work.places[own, _AFTER])
            before, after = work.places[own, _BEFORE], work.places[gone, _AFTER]
            work.places[own, SYMBOL] = merges.results[np.uint64(pair >> _PLACE_BITS)]
            work.pairs[gone] = _NO_PAIR
            asked = _pair_up(work, merges, asked, first, before, place)
            asked = _pair_up(work, merges, asked, first, place, after)


@inline
def write_word(work: Work, first: int, ids: Array, count: int) -> int:
    """Append the symbols that are left to `ids`, and return how many that now has."""
    to = np.uint64(count)
    place = np.uint64(first + 1)
    while work.places[place, SYMBOL] != NO_ID:
        ids[to] = work.places[place, SYMBOL]
        to += ONE
        place = np.uint64(work.places[place, _AFTER])
    return np.int64(to)  # type: ignore[return-value]
