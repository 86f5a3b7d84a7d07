"""Deciding which rows make up a lane's next window. It depends on the feeds' cursors alone."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._base.errors import DataError
from .._stages.recipe import Mix, Recipe
from .._stages.windows.mix import weights_of
from .lane import Feed, Piece
from .position import Cursor


def gather(recipe: Recipe, feeds: Sequence[Feed], digest: int = 0) -> list[list[Piece]] | None:
    """The window's pieces from each source, or None at the end of the lane.

    `digest` is that of a window being resumed, or else 0.
    """
    if recipe.mix:
        return _mixed(recipe.mix, feeds, _Room(digest))
    batching = recipe.batching and recipe.batching.run
    if recipe.streams:
        rows = (batching and batching.size) or 1
        pieces = _streamed(feeds[0], rows * (recipe.packing.run.length if recipe.packing else 1))
    else:
        pieces = _whole(feeds[0], _Room(digest))
    return [pieces] if pieces else None


def digest_of(pieces: Sequence[Sequence[Piece]]) -> int:
    return zlib.crc32(repr([piece.digest for each in pieces for piece in each]).encode()) >> 12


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
        return self.fill < 1 and (self.crowding < 1 or self.digest not in (0, digest_of(pieces)))


def _whole(feed: Feed, room: _Room) -> list[Piece]:
    pieces: list[Piece] = []
    while room.left([pieces]) and (piece := feed.take()):
        pieces.append(piece)
        room.add(piece)
    return pieces


def _streamed(feed: Feed, size: int) -> list[Piece]:
    """No stage needs a whole window, so take whole batches as soon as there is one."""
    pieces, count = [], 0
    while count < size and (piece := feed.take()):
        pieces.append(piece)
        count += piece.size
    if count >= size:
        _give_back(feed, pieces, count % size)
    return pieces


def _give_back(feed: Feed, pieces: list[Piece], count: int) -> None:
    if count:
        feed.give_back(count)
        pieces[-1] = pieces[-1].part(0, pieces[-1].size - count)


def _mixed(mix: Mix, feeds: Sequence[Feed], room: _Room) -> list[list[Piece]] | None:
    """Read the source that is furthest behind its weight, then cut the others back to its level."""

    def over() -> bool:
        return (any if mix.exhausted == "stop" else all)(feed.cursor.cycle for feed in feeds)

    if over():
        return None
    live = [i for i, feed in enumerate(feeds) if mix.exhausted == "repeat" or not feed.cursor.cycle]
    pieces: list[list[Piece]] = [[] for _ in feeds]
    amounts = [0] * len(feeds)
    # Each source's amount when it last stood at its start, to notice one that gives nothing.
    at_start = {i: 0 for i in live if feeds[i].cursor == Cursor(cycle=feeds[i].cursor.cycle)}
    level = 0.0
    while live:
        behind = min(live, key=lambda i: amounts[i] / mix.weights[i])
        level = amounts[behind] / mix.weights[behind]
        if level > 0 and not room.left(pieces):
            break
        if piece := feeds[behind].take():
            pieces[behind].append(piece)
            amounts[behind] += int(weights_of(mix, piece.rows).sum())
            room.add(piece)
            continue
        barren, at_start[behind] = at_start.get(behind) == amounts[behind], amounts[behind]
        if barren and mix.exhausted != "drain":
            raise DataError(
                f"mix: pipe {behind + 1} of {len(feeds)} has no rows for one of the lanes, so its"
                ' weight cannot be met. Use fewer lanes or workers, or pass exhausted="drain".'
            )
        if mix.exhausted != "repeat" or over():
            break
    for i in live:
        if pieces[i] and amounts[i] / mix.weights[i] > level:
            # Its latest piece was read while it was behind, so all of the excess lies in that.
            weights = weights_of(mix, pieces[i][-1].rows)
            middles = amounts[i] - weights.sum() + np.cumsum(weights) - weights / 2
            _give_back(feeds[i], pieces[i], int((middles > level * mix.weights[i]).sum()))
    return pieces
