"""How many batches each lane's windows hold, which turns a count of steps into a position."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ..position import LanePosition, lane_from_text, lane_to_text
from .exchange import Board
from .schedule import given_after


class Entry(NamedTuple):
    start: LanePosition  # before the window's first batch
    size: int | None  # None if the lane ended before this window

    def reaches(self, given: int) -> bool:
        return self.size is None or self.start.given + self.size >= given


class Ledger:
    """A rank writes its own lanes' entries, and fetches the others' only when asked for a state."""

    def __init__(self, start: Sequence[LanePosition], board: Board | None) -> None:
        self._start, self._board = start, board
        self._entries: dict[tuple[int, int], Entry] = {}
        self._first = [lane.window for lane in start]  # the earliest that may still be asked about

    def record(self, lane: int, entry: Entry) -> None:
        self._entries[lane, entry.start.window] = entry
        if self._board:
            name = f"window/{lane}/{entry.start.window}"
            self._board.post(name, [lane_to_text(entry.start), entry.size])

    def positions(self, steps: int, world: int) -> tuple[LanePosition, ...]:
        """Where every lane stands once each rank has taken `steps` steps."""
        find = partial(self._find, steps)
        given = [lane.given for lane in self._start]
        given = given_after(steps, world, given, lambda lane, n: find(lane, n).given)
        return tuple(find(lane, n) for lane, n in enumerate(given))

    def forget(self, steps: int) -> None:
        """Free memory, given that no position before this many steps will be asked for."""
        if self._board:
            self._entries.clear()  # they can be fetched again
            return
        for lane, position in enumerate(self.positions(steps, 1)):
            for window in range(self._first[lane], position.window):
                del self._entries[lane, window]
            self._first[lane] = position.window

    def _find(self, steps: int, lane: int, given: int) -> LanePosition:
        """The lane's position when it has given this many batches, or all that it has."""
        if given == self._start[lane].given:
            return self._start[lane]
        entry = self._search(lane, given)
        if entry is None:
            assert self._board
            entry = self._board.wait(lambda: self._search(lane, given), "to reach this step", steps)
        offset = 0 if entry.size is None else given - entry.start.given
        return entry.start._replace(given=entry.start.given + offset, offset=offset)

    def _search(self, lane: int, given: int) -> Entry | None:
        """The first entry that reaches `given`, in few fetches. None if it is not written yet."""

        def far_enough(window: int) -> bool:
            entry = self._entry(lane, window)
            return entry is None or entry.reaches(given)

        low, stride = self._first[lane], 1
        while not far_enough(low + stride - 1):
            low, stride = low + stride, stride * 2
        window = bisect_left(range(low + stride), True, low, key=far_enough)
        # An entry that was missing during the search may have appeared since, and fall short.
        entry = self._entry(lane, window)
        return entry if entry and entry.reaches(given) else None

    def _entry(self, lane: int, window: int) -> Entry | None:
        known = (lane, window) in self._entries
        if not known and self._board and (posted := self._board.read(f"window/{lane}/{window}")):
            self._entries[lane, window] = Entry(lane_from_text(posted[0]), posted[1])
        return self._entries.get((lane, window))
