"""How much of each source goes into a lane's next window."""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, lengths_of
from ..._base.errors import DataError, DataWarning
from ..._base.randomness import key
from ..._stages.recipe import Mix
from ..plan import UNDIVIDED, Plan
from ..read import Chunk, ChunkReader
from ..state import Cursor
from .clock import mixed_before

_MOST_WINDOWS_MISSED = 8  # by a source, one after another, without a warning


def weights_of(mix: Mix, rows: pa.RecordBatch | None) -> Array:
    """What each row counts for in the mix."""
    if rows is None or mix.column is None:
        return np.ones(len(rows or ()), np.int64)
    return lengths_of(rows[mix.column]).astype(np.int64)


class Mixer:
    """One lane's. Only the batching thread calls it."""

    def __init__(self, plan: Plan, mix: Mix, lane: int, readers: Sequence[ChunkReader]) -> None:
        self._plan = plan
        self._mix = mix
        self._lane = plan.reading_lane(lane)
        self._readers = readers
        self._before = mixed_before(plan)
        self._missed = [0] * len(readers)  # how many of the latest windows had none of its rows

    def gather(
        self, add: Callable[[Chunk], None], has_room: Callable[[], bool], mixed: int
    ) -> list[list[Chunk]] | None:
        """Read the source that is furthest behind its weight, then cut the others to its level.

        `mixed` is the amount in the lane's earlier windows. A window ends where the weights change.
        """
        mix = self._mix
        readers = self._readers
        clock = self._before + mixed * self._plan.all_lanes
        shares = mix.phases.at(clock)
        change = mix.phases.next_change(clock)
        due = math.inf if change is None else -((clock - change) // self._plan.all_lanes)
        used = [i for i, share in enumerate(shares) if share]
        ending = mix.phases.awaited(clock) if mix.exhausted == "repeat" else used

        def over() -> bool:
            ended = (readers[i].cursor.cycle for i in ending)
            return any(ended) if mix.exhausted == "stop" else all(ended)

        if over():
            self._refuse_draining_early(clock)
            return None
        live = [i for i in used if mix.exhausted == "repeat" or not readers[i].cursor.cycle]
        total = sum(shares[i] for i in live)
        for i in live:
            readers[i].allow(shares[i] / total, due=True)
        chunks: list[list[Chunk]] = [[] for _ in readers]
        amounts = [0] * len(readers)
        # Each source's amount when it last stood at its start, to notice one that is barren.
        at_start = {
            i: 0 for i in live if readers[i].cursor == Cursor(cycle=readers[i].cursor.cycle)
        }
        while True:
            behind = min(live, key=lambda i: amounts[i] / shares[i])
            level = amounts[behind] / shares[behind]
            if sum(amounts) >= due and self._cut_to(due, chunks, amounts, shares, level):
                return chunks
            if full := level > 0 and not has_room():
                break
            if chunk := readers[behind].take():
                chunks[behind].append(chunk)
                amounts[behind] += int(weights_of(mix, chunk.rows).sum())
                add(chunk)
                continue
            if at_start.get(behind) == amounts[behind] and mix.exhausted != "drain":
                self._undivide(behind)
            at_start[behind] = amounts[behind]
            if mix.exhausted != "repeat" or over():
                break
        place = key([readers[i].cursor for i in live if chunks[i]])
        for i in live:
            if chunks[i] and amounts[i] / shares[i] > level:
                # Its latest chunk was read while it was behind, so all the excess lies in that.
                weights = weights_of(mix, chunks[i][-1].rows)
                ends = amounts[i] - weights.sum() + np.cumsum(weights)
                late = ends - weights * self._rounding(i, place) > level * shares[i]
                readers[i].give_back(chunks[i], int(late.sum()))
            if full:
                self._note_full_window(i, any(chunk.size for chunk in chunks[i]))
        return chunks

    def _cut_to(
        self,
        due: float,
        chunks: Sequence[list[Chunk]],
        amounts: Sequence[int],
        shares: Sequence[float],
        level: float,
    ) -> bool:
        """Keep the first rows that make up the amount due, if every source is read that far."""
        read = [i for i, own in enumerate(chunks) if own]
        latest = [weights_of(self._mix, chunks[i][-1].rows) for i in read]
        # The level at which half of each row is due. Earlier chunks lie wholly before the cut.
        middles = [
            (amounts[i] - own.sum() + np.cumsum(own) - own / 2) / shares[i]
            for i, own in zip(read, latest, strict=True)
        ]
        levels = np.concatenate(middles)
        order = np.argsort(levels, kind="stable")
        totals = np.cumsum(np.concatenate(latest)[order])
        last = totals.searchsorted(due - (sum(amounts) - totals[-1]))
        if levels[order[last]] > level:
            return False
        sources = np.repeat(read, list(map(len, latest)))
        late = np.bincount(sources[order[last + 1 :]], minlength=len(chunks))
        for i in read:
            self._readers[i].give_back(chunks[i], int(late[i]))
        return True

    def _refuse_draining_early(self, clock: int) -> None:
        """To go on would break a weight of 0, and to end would leave rows out of the epoch."""
        mix = self._mix
        unread = [i for i in mix.phases.awaited(clock) if not self._readers[i].cursor.cycle]
        if unread and mix.exhausted == "drain":
            raise DataError(
                f"mix: all that has a weight ran out at about {clock:,} {mix.unit}, before the"
                f" schedule gives one to {mix.describe(unread[0])}. Give it one sooner, or pass"
                ' exhausted="repeat" to read the others again, or "stop" to end the epoch.'
            )

    def _draws_lots(self, branch: int) -> bool:
        """Nothing is carried to the next window, so only lots are fair to one due under a row."""
        return self._plan.sizes[branch].small or self._mix.dither

    def _rounding(self, branch: int, window: int) -> float:
        """How much of a row may be beyond its source's due, and the row still join this window."""
        if self._draws_lots(branch):
            return key(self._plan.epoch, self._lane, branch, window) / 2**63
        return 0.5

    def _undivide(self, branch: int) -> None:
        """After a cycle with no rows, see if the other lanes have some, and repeat those."""
        reader = self._readers[branch]
        divided = self._plan.shares(branch, reader.cursor.cycle - 1) > 1
        if divided and self._plan.repeats:
            reader.skip_to(UNDIVIDED)
        elif not (divided and reader.has_rows_in(UNDIVIDED)):
            raise DataError(
                f"mix: {self._mix.describe(branch)} has no rows, so its weight cannot be met. Give"
                ' it a weight of 0, or pass exhausted="drain".'
            )

    def _note_full_window(self, branch: int, had_rows: bool) -> None:
        missed = 0 if had_rows or self._draws_lots(branch) else self._missed[branch] + 1
        self._missed[branch] = missed
        if missed == _MOST_WINDOWS_MISSED and self._plan.first_to_warn("behind"):
            warnings.warn(
                f"mix: {self._mix.describe(branch)} is falling behind its weight, as its share of a"
                " window is less than half of its next row. Leave dither=False out of mix.",
                DataWarning,
                stacklevel=1,
            )
