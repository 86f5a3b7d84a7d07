"""How much of each source goes into a lane's next window."""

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
        self._missed = [0] * len(readers)  # how many of the latest windows had none of its rows

    def gather(
        self, add: Callable[[Chunk], None], has_room: Callable[[], bool]
    ) -> list[list[Chunk]] | None:
        """Read the source that is furthest behind its weight, then cut the others to its level."""
        mix = self._mix
        readers = self._readers
        used = [i for i, weight in enumerate(mix.weights) if weight]

        def over() -> bool:
            return (any if mix.exhausted == "stop" else all)(readers[i].cursor.cycle for i in used)

        if over():
            return None
        live = [i for i in used if mix.exhausted == "repeat" or not readers[i].cursor.cycle]
        total = sum(mix.weights[i] for i in live)
        for i in live:
            readers[i].allow(mix.weights[i] / total, due=True)
        chunks: list[list[Chunk]] = [[] for _ in readers]
        amounts = [0] * len(readers)
        # Each source's amount when it last stood at its start, to notice one that is barren.
        at_start = {
            i: 0 for i in live if readers[i].cursor == Cursor(cycle=readers[i].cursor.cycle)
        }
        while True:
            behind = min(live, key=lambda i: amounts[i] / mix.weights[i])
            level = amounts[behind] / mix.weights[behind]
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
            if chunks[i] and amounts[i] / mix.weights[i] > level:
                # Its latest chunk was read while it was behind, so all the excess lies in that.
                weights = weights_of(mix, chunks[i][-1].rows)
                ends = amounts[i] - weights.sum() + np.cumsum(weights)
                late = ends - weights * self._rounding(i, place) > level * mix.weights[i]
                readers[i].give_back(chunks[i], int(late.sum()))
            if full:
                self._note_full_window(i, any(chunk.size for chunk in chunks[i]))
        return chunks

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
