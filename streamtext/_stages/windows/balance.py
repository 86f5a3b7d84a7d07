"""Ordering a window's batches so that those of one step cost about the same in every lane.

Each step has a number in [0, 1) that all lanes agree on, and a window hands out its batches so that
their costs rank as their steps' numbers do. No lane needs to hear from another.
"""

from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._base.randomness import GOLDEN, uniform

# The order may depend on the lanes but not on the ranks, and small data has fewer lanes than ranks.
# So at least this many of the job's batches in a row are alike.
_FEWEST_ALIKE = 8


class Steps(NamedTuple):
    """Where a window stands in its epoch."""

    first: int = 0  # how many batches its lane has given before it
    lanes: int = 1
    seed: int = 0  # the same in every lane
    lane: int = 0

    def levelled(self, costs: Array) -> Array:
        """The order in which to give batches of these costs."""
        steps = np.arange(self.first, self.first + len(costs))
        groups = steps >> ((_FEWEST_ALIKE - 1) // self.lanes).bit_length()
        # Any stretch of this sequence is spread evenly, so windows agree wherever they begin and
        # end, and every stretch of an epoch has its share of long rows and of each source of a mix.
        levels = groups.astype(np.uint64) * np.uint64(GOLDEN) + np.uint64(2 * self.seed)
        order = np.empty(len(costs), np.int64)
        order[np.lexsort((uniform(self.seed, steps), levels))] = np.argsort(costs, kind="stable")
        return order
