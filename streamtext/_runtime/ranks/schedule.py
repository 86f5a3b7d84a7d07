"""Which rank takes which lane's batch at each step.

Global batch g comes from lane g mod L and goes to rank g mod W. With G = gcd(L, W), that splits
ranks and lanes into G groups that never meet. Within a group, the ranks draw in turn from the
unfinished lane that has given the fewest batches, the lowest first.
"""

import heapq
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from ..state import LanePosition, extent_to_text, lane_from_text, lane_to_text
from .exchange import Exchange

T = TypeVar("T")


class Schedule(NamedTuple):
    """A rank's place in the schedule."""

    lanes: range  # its group's lanes
    peers: int  # ranks in its group
    turn: int  # which of the group's draws in each step is its own

    @classmethod
    def of(cls, rank: int, world: int, lanes: int, dealt: int) -> "Schedule":
        """`dealt` is the number of the global batch that rank 0 takes first."""
        groups = math.gcd(lanes, world)
        return cls(range((rank + dealt) % groups, lanes, groups), world // groups, rank // groups)

    def steps(self, batches: int) -> int:
        """How many of the group's next `batches` are this rank's."""
        return (batches - self.turn + self.peers - 1) // self.peers

    def draw(
        self, lanes: Mapping[int, Iterator[T]], given: Sequence[int]
    ) -> Iterator[tuple[int, int, T]]:
        """This rank's batches, each with its lane and its number in that lane.

        The whole step is drawn before its batch is yielded, so every lane's place is then known.
        """
        queue = sorted((given[lane], lane) for lane in self.lanes)
        while queue:
            turn, own = 0, None
            while queue and turn < self.peers:
                count, lane = queue[0]
                batch = next(lanes[lane], None)
                if batch is None:
                    heapq.heappop(queue)
                    continue
                heapq.heapreplace(queue, (count + 1, lane))
                if turn == self.turn:
                    own = lane, count, batch
                turn += 1
            if own:
                yield own


def given_after(
    steps: int, world: int, given: Sequence[int], reach: Callable[[int, int], int]
) -> list[int]:
    """How many batches each lane has given, `steps` steps later.

    `reach(lane, n)` is n, or the lane's total if that is less. It is only asked about batches that
    some rank has tried to draw by then, so it never waits for work that lies ahead.
    """
    groups = math.gcd(len(given), world)
    result = list(given)
    for group in range(groups):
        lanes = range(group, len(given), groups)
        totals: dict[int, int] = {}
        while True:
            wanted = _fill({lane: given[lane] for lane in lanes}, totals, steps * world // groups)
            short = {lane: got for lane, n in wanted.items() if (got := reach(lane, n)) < n}
            if not short:
                break
            totals |= short
        result[group::groups] = wanted.values()
    return result


def _fill(given: Mapping[int, int], totals: Mapping[int, int], draws: int) -> dict[int, int]:
    """Hand out draws as water fills vessels: the lowest first, and none past its total."""

    def at(level: int) -> dict[int, int]:
        return {
            lane: min(max(n, level), totals.get(lane, max(n, level))) for lane, n in given.items()
        }

    goal = sum(given.values()) + draws
    levels = range(max(given.values()) + draws + 1)
    level = bisect_right(levels, goal, key=lambda level: sum(at(level).values())) - 1
    counts, higher = at(level), at(level + 1)
    rising = [lane for lane in counts if higher[lane] > counts[lane]]
    return counts | {lane: higher[lane] for lane in rising[: goal - sum(counts.values())]}


class LoggedWindow(NamedTuple):
    start: LanePosition  # before the window's first batch
    size: int | None  # None if the lane ended before this window

    def reaches(self, given: int) -> bool:
        return self.size is None or self.start.given + self.size >= given


class WindowLog:
    """How many batches each lane's windows hold, which turns a count of steps into a position.

    The batching thread writes this rank's entries. The training thread fetches other ranks', and
    only when it is asked for a state. With no exchange, lanes that are not its `own` stand still.
    """

    def __init__(
        self, start: Sequence[LanePosition], exchange: Exchange | None, own: range
    ) -> None:
        self._start = start
        self._exchange = exchange
        self._followed = range(len(start)) if exchange else own
        self._entries: dict[tuple[int, int], LoggedWindow] = {}
        self._first = [lane.window for lane in start]  # the earliest that may still be asked about

    def record(self, lane: int, entry: LoggedWindow) -> None:
        self._entries[lane, entry.start.window] = entry
        if self._exchange:
            name = f"window/{lane}/{entry.start.window}"
            texts = [lane_to_text(entry.start), extent_to_text(entry.start.extent)]
            self._exchange.post(name, [texts, entry.size])

    def positions(self, steps: int, world: int) -> tuple[LanePosition, ...]:
        """Where every lane stands once each rank has taken `steps` steps."""
        find = partial(self._find, steps)
        given = [lane.given for lane in self._start]
        given = given_after(steps, world, given, lambda lane, n: find(lane, n).given)
        return tuple(find(lane, n) for lane, n in enumerate(given))

    def forget(self, steps: int, world: int) -> None:
        """Free memory, given that no position before this many steps will be asked for."""
        if self._exchange:
            self._entries.clear()  # they can be fetched again
            return
        for lane, position in enumerate(self.positions(steps, world)):
            for window in range(self._first[lane], position.window):
                del self._entries[lane, window]
            self._first[lane] = position.window

    def _find(self, steps: int, lane: int, given: int) -> LanePosition:
        """The lane's position when it has given this many batches, or all that it has."""
        if given == self._start[lane].given or lane not in self._followed:
            return self._start[lane]
        entry = self._search(lane, given)
        if entry is None:
            assert self._exchange
            entry = self._exchange.wait(
                lambda: self._search(lane, given), "to reach this step", steps
            )
        offset = 0 if entry.size is None else given - entry.start.given
        return entry.start._replace(given=entry.start.given + offset, offset=offset)

    def _search(self, lane: int, given: int) -> LoggedWindow | None:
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

    def _entry(self, lane: int, window: int) -> LoggedWindow | None:
        known = (lane, window) in self._entries
        if (
            not known
            and self._exchange
            and (posted := self._exchange.read(f"window/{lane}/{window}"))
        ):
            self._entries[lane, window] = LoggedWindow(lane_from_text(*posted[0]), posted[1])
        return self._entries.get((lane, window))
