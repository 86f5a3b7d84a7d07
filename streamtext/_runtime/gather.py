"""Which pieces make up a lane's next window.

That depends on the readers' cursors alone, so a resume can make the window again.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from .._base.arrays import Array, lengths_of
from .._base.errors import DataError
from .._base.randomness import key
from .._stages.recipe import Mix, Recipe
from .lane import LaneReader, Piece
from .state import Cursor

PIECES_BITS = 20  # of a window's digest. Any above them come from the user's window functions


def gather(
    recipe: Recipe, readers: Sequence[LaneReader], digest: int = 0
) -> list[list[Piece]] | None:
    """The window's pieces from each source, or None at the end of the lane.

    `digest` is that of a window being resumed, or else 0.
    """
    if recipe.mix:
        return _mixed(recipe.mix, readers, _Room(digest))
    grain = recipe.grain
    pieces = _streamed(readers[0], grain.size) if grain else _whole(readers[0], _Room(digest))
    return [pieces] if pieces else None


def digest_of(pieces: Sequence[Sequence[Piece]]) -> int:
    return (
        zlib.crc32(repr([piece.digest for each in pieces for piece in each]).encode())
        >> 32 - PIECES_BITS
    )


@dataclass
class _Room:
    """How full a window is."""

    digest: int
    fill: float = 0
    crowding: float = 0

    def add(self, piece: Piece) -> None:
        self.fill += piece.fill
        self.crowding += piece.crowding

    def left(self, pieces: Sequence[Sequence[Piece]]) -> bool:
        # A state of release 0.1.0 may lie in a window that went on, however crowded it was.
        saved = self.digest % 2**PIECES_BITS
        return self.fill < 1 and (self.crowding < 1 or saved not in (0, digest_of(pieces)))


def _whole(reader: LaneReader, room: _Room) -> list[Piece]:
    pieces: list[Piece] = []
    reader.allow(1, due=True)
    while room.left([pieces]) and (piece := reader.take()):
        pieces.append(piece)
        room.add(piece)
    return pieces


def _streamed(reader: LaneReader, size: int) -> list[Piece]:
    """No stage needs a whole window, so take whole batches as soon as there is one."""
    pieces, count = [], 0
    while count < size and (piece := reader.take()):
        pieces.append(piece)
        count += piece.size
    if count >= size:
        _give_back(reader, pieces, count % size)
    return pieces


def _give_back(reader: LaneReader, pieces: list[Piece], count: int) -> None:
    if count:
        reader.give_back(count)
        pieces[-1] = pieces[-1].part(0, pieces[-1].size - count)


def weights_of(mix: Mix, rows: pa.RecordBatch | None) -> Array:
    """What each row counts for in the mix."""
    if rows is None or mix.column is None:
        return np.ones(len(rows or ()), np.int64)
    return lengths_of(rows[mix.column]).astype(np.int64)


def _mixed(mix: Mix, readers: Sequence[LaneReader], room: _Room) -> list[list[Piece]] | None:
    """Read the source that is furthest behind its weight, then cut the others back to its level."""
    used = [i for i, weight in enumerate(mix.weights) if weight]

    def over() -> bool:
        return (any if mix.exhausted == "stop" else all)(readers[i].cursor.cycle for i in used)

    if over():
        return None
    live = [i for i in used if mix.exhausted == "repeat" or not readers[i].cursor.cycle]
    total = sum(mix.weights[i] for i in live)
    for i in live:
        readers[i].allow(mix.weights[i] / total, due=True)
    pieces: list[list[Piece]] = [[] for _ in readers]
    amounts = [0] * len(readers)
    # Each source's amount when it last stood at its start, to notice one that gives nothing.
    at_start = {i: 0 for i in live if readers[i].cursor == Cursor(cycle=readers[i].cursor.cycle)}
    while True:
        behind = min(live, key=lambda i: amounts[i] / mix.weights[i])
        level = amounts[behind] / mix.weights[behind]
        if full := level > 0 and not room.left(pieces):
            break
        if piece := readers[behind].take():
            pieces[behind].append(piece)
            amounts[behind] += int(weights_of(mix, piece.rows).sum())
            room.add(piece)
            continue
        barren, at_start[behind] = at_start.get(behind) == amounts[behind], amounts[behind]
        if barren and mix.exhausted != "drain" and not readers[behind].undivide():
            raise DataError(
                f"mix: {mix.describe(behind)} has no rows, so its weight cannot be met. Give it a"
                ' weight of 0, or pass exhausted="drain".'
            )
        if mix.exhausted != "repeat" or over():
            break
    place = key([readers[i].cursor for i in live if pieces[i]])
    for i in live:
        if pieces[i] and amounts[i] / mix.weights[i] > level:
            # Its latest piece was read while it was behind, so all of the excess lies in that.
            weights = weights_of(mix, pieces[i][-1].rows)
            ends = amounts[i] - weights.sum() + np.cumsum(weights)
            late = ends - weights * readers[i].rounding(place) > level * mix.weights[i]
            _give_back(readers[i], pieces[i], int(late.sum()))
        if full:
            readers[i].note_window(any(piece.size for piece in pieces[i]))
    return pieces
