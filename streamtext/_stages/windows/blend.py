"""Ordering a mixed window, so that every stretch of it has the proportions of the whole."""

from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._base.randomness import uniform


class Blend(NamedTuple):
    sources: Array  # the number of each row's source
    weights: Array  # what each row counts for
    by_tokens: bool

    def interleaved(self, order: Array, seed: int | None) -> Array:
        within = 0.5 if seed is None else uniform(seed, order)
        return order[_interleaved(self.sources[order], self.weights[order], within)]

    def balanced(self, order: Array, groups: Array, rows: Array, weights: Array) -> Array:
        """Reorder batches or packed rows, where groups[i] holds weights[i] of rows[i].

        Those with too much of one source alternate with those that have too much of another.
        """
        width = int(self.sources.max()) + 1
        cells = np.bincount(groups * width + self.sources[rows], weights, len(order) * width)
        # In whole numbers, so that nothing is rounded and every machine gives the same order.
        amounts = cells.reshape(len(order), width)[order].astype(np.int64)
        excess = amounts * amounts.sum() - np.outer(amounts.sum(axis=1), amounts.sum(axis=0))
        return order[_interleaved(excess.argmax(axis=1), excess.max(axis=1), 0.5)]


def _interleaved(groups: Array, weights: Array, within: Array | float) -> Array:
    """Spread each group's weight evenly from start to end. A group keeps its own order."""
    times, within = np.empty(len(groups)), np.broadcast_to(within, len(groups))
    for group in np.flatnonzero(np.bincount(groups)):
        members = np.flatnonzero(groups == group)
        own = weights[members] if weights[members].any() else np.ones(len(members))
        times[members] = (np.cumsum(own) - own * within[members]) / own.sum()
    return np.argsort(times, kind="stable")
