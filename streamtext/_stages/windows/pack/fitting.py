"""Cutting documents into pieces, and giving each piece a row. Only lengths are needed."""

from typing import NamedTuple

import numpy as np

from ...._base.arrays import Array, Int64s, UInt64s, frozen
from ...._base.jit import ONE, kernel, lowest_bit

# Best fit sorts about this many rows' worth of pieces at a time. Sorting the whole window would
# gather documents of one length, and so of one source of a mix, in one part of it.
_ROWS_SORTED = 32


class Placements(NamedTuple):
    """Ordered by row, and within a row from left to right."""

    documents: Array  # the document that each is cut from
    starts: Array  # where in that document
    lengths: Array
    rows: Array


def end_to_end(lengths: Array, width: int, most: int, whole: bool = False) -> Placements:
    """Fill each row in turn, with at most `most` pieces, cutting wherever it ends.

    With `whole`, a document that does not fit in what is left of a row starts the next.
    """
    room = len(lengths) + int(lengths.sum()) // width  # only a full row cuts a document
    pieces = Placements(*np.empty((4, room), np.int64))
    count = _lay_end_to_end(frozen(lengths), width, most, whole, *pieces)
    return Placements(*(each[:count] for each in pieces))


@kernel
def _lay_end_to_end(
    sizes: Int64s,
    width: int,
    most: int,
    whole: bool,
    documents: Int64s,
    starts: Int64s,
    lengths: Int64s,
    rows: Int64s,
) -> int:
    count = row = used = held = 0
    for document in range(len(sizes)):
        if whole and used and used + sizes[document] > width:
            row += 1
            used = held = 0
        start = 0
        while start < sizes[document]:
            length = min(sizes[document] - start, width - used)
            documents[count], starts[count] = document, start
            lengths[count], rows[count] = length, row
            count, start, used, held = count + 1, start + length, used + length, held + 1
            if used == width or held == most:
                row, used, held = row + 1, 0, 0
    return count


def best_fit(lengths: Array, width: int, most: int) -> Placements:
    """Cut only what is longer than a row, and put each piece in the fullest row with room."""
    counts = -(-lengths // width)
    documents = np.repeat(np.arange(len(lengths)), counts)
    starts = (np.arange(len(documents)) - (np.cumsum(counts) - counts)[documents]) * width
    lengths = np.minimum(lengths[documents] - starts, width)
    stretches = np.cumsum(lengths) // (_ROWS_SORTED * width)
    turns = np.argsort(stretches * width - lengths, kind="stable")
    openers, below, held = np.empty((3, len(lengths)), np.int64)
    tops, free = np.full(width + 1, -1), np.zeros(width // 64 + 1, np.uint64)
    _fit(turns, lengths, width, most, tops, below, held, free, openers)
    # A row stands at the mean place of its pieces, which keeps the documents' rough order.
    opened = (np.cumsum(openers == np.arange(len(openers))) - 1)[openers]
    places = np.bincount(opened, np.arange(len(opened))) / np.bincount(opened)
    rows = np.argsort(np.argsort(places, kind="stable"))[opened]
    by_row = np.argsort(rows, kind="stable")
    return Placements(documents[by_row], starts[by_row], lengths[by_row], rows[by_row])


@kernel
def _fit(
    turns: Int64s,
    lengths: Int64s,
    width: int,
    most: int,
    tops: Int64s,
    below: Int64s,
    held: Int64s,
    free: UInt64s,
    openers: Int64s,
) -> None:
    """Set each piece's row, which goes by the number of the piece that opened it.

    The rows with n free cells form a stack, from tops[n] down through `below`. Bit n of `free`
    says that there is such a row.
    """
    for piece in turns:
        length = lengths[piece]
        word = length >> 6
        fitting = free[word] & ~((ONE << np.uint64(length & 63)) - ONE)
        while not fitting and word + 1 < len(free):
            word += 1
            fitting = free[word]
        if fitting:
            room = word * 64 + lowest_bit(fitting)
            row = tops[room]
            tops[room] = below[row]
            if tops[room] < 0:
                free[word] ^= ONE << np.uint64(room & 63)
        else:
            room, row, held[piece] = width, piece, 0
        openers[piece] = row
        held[row] += 1
        room -= length
        if room and held[row] < most:
            below[row], tops[room] = tops[room], row
            free[room >> 6] |= ONE << np.uint64(room & 63)
