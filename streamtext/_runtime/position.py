"""Where an iteration stands. A position holds counts and cursors, never records."""

from itertools import groupby
from typing import NamedTuple

# A run that is part-read: its number among the lane's runs, and how many blocks it has given.
Slot = tuple[int, int] | None


class Cursor(NamedTuple):
    """Where a lane stands in one source."""

    started: int = 0  # how many of the lane's runs have been opened
    skip: int = 0  # how much of the next block an earlier window took, as its `Piece` counts
    cycle: int = 0  # how many times the source has run out
    slots: tuple[Slot, ...] = ()  # the next turns: an open run, or None to open a new one


class LanePosition(NamedTuple):
    given: int = 0  # batches, in this epoch
    window: int = 0
    offset: int = 0  # batches of that window given
    digest: int = 0  # of that window, to notice if it comes out differently; 0 if unknown
    cursors: tuple[Cursor, ...] = ()  # at the window's start, for each source; none at first


class Sizes(NamedTuple):
    block: int
    window: int


class Position(NamedTuple):
    epoch: int = 0
    step: int = 0  # steps that each rank has taken in this epoch
    dealt: int = 0  # the same, summed over the ranks that there were at each step
    taken: int = 0  # steps in earlier epochs of this iteration, under `repeat`
    repeats: int = 0  # how many such epochs
    # Both are empty until they are chosen, which needs the listing and the number of ranks.
    sizes: tuple[Sizes, ...] = ()
    lanes: tuple[LanePosition, ...] = ()

    def at_epoch(self, epoch: int) -> "Position":
        return Position(epoch, sizes=self.sizes, lanes=(LanePosition(),) * len(self.lanes))

    def repeated(self) -> "Position":
        start = self.at_epoch(self.epoch + 1)
        return start._replace(taken=self.taken + self.step, repeats=self.repeats + 1)


def lane_to_text(lane: LanePosition) -> str:
    """Numbers between spaces, with a slash before each cursor's. It is shorter than JSON lists."""
    return "/".join(" ".join(map(str, each)) for each in [lane[:4], *map(_flat, lane.cursors)])


def lane_from_text(text: str) -> LanePosition:
    if not set(text) <= set("0123456789 /"):
        raise ValueError(f"not a lane's position: {text!r}")
    head, *cursors = ([int(word) for word in part.split()] for part in text.split("/"))
    given, window, offset, digest = head
    return LanePosition(given, window, offset, digest, tuple(map(_cursor, cursors)))


def _flat(cursor: Cursor) -> list[int]:
    """A slot is how many runs ago it was opened, and its blocks; 0 and n stand for n empty ones."""
    values = [cursor.started, cursor.skip, cursor.cycle]
    for slot, alike in groupby(cursor.slots):
        values += (cursor.started - slot[0], slot[1]) if slot else (0, len(list(alike)))
    if cursor.slots and cursor.slots[-1] is None:
        del values[-2:]
    while values and not values[-1]:
        values.pop()
    return values


def _cursor(values: list[int]) -> Cursor:
    started, skip, cycle, *rest = values + [0] * (3 - len(values))
    slots: list[Slot] = []
    for age, count in zip(rest[::2], rest[1::2], strict=True):
        slots += [(started - age, count)] if age else [None] * count
    return Cursor(started, skip, cycle, tuple(slots))
