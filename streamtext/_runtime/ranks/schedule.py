"""Which rank takes which lane's batch at each step. Pure arithmetic.

Global batch g comes from lane g mod L and goes to rank g mod W. With G = gcd(L, W), that splits
ranks and lanes into G groups that never meet. Within a group, the ranks draw in turn from the
unfinished lane that has given the fewest batches, the lowest first.
"""

import heapq
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Seat(NamedTuple):
    """A rank's place in the schedule."""

    lanes: range  # its group's lanes
    peers: int  # ranks in its group
    turn: int  # which of the group's draws in each step is its own

    @classmethod
    def of(cls, rank: int, world: int, lanes: int, dealt: int) -> "Seat":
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
