"""Ordering a mixed window, so that every stretch of it has the proportions of the whole."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, lengths_of
from ..._base.randomness import uniform
from ..batches.pad import Cut
from ..recipe import Mix
from .chunked import Rows
from .pack import Packed


def weights_of(mix: Mix, rows: pa.RecordBatch | None) -> Array:
    """What each row counts for in the mix."""
    if rows is None or mix.column is None:
        return np.ones(len(rows or ()), np.int64)
    return lengths_of(rows[mix.column]).astype(np.int64)


class Blend:
    """A window whose rows lie source after source, `sizes[i]` of them from source i."""

    def __init__(self, mix: Mix, rows: Rows, sizes: Sequence[int]) -> None:
        self._by_tokens, self._count = mix.column is not None, len(sizes)
        self._sources = np.repeat(np.arange(len(sizes)), sizes)
        lengths = np.ones(sum(sizes)) if mix.column is None else rows[mix.column].lengths
        self._weights = lengths.astype(np.int64)
        self.amounts = np.bincount(self._sources, self._weights, len(sizes))

    def rows(self, order: Array, seed: int | None) -> Array:
        within = 0.5 if seed is None else uniform(seed, order)
        return order[_interleaved(self._sources[order], self._weights[order], within)]

    def batches(self, cut: Cut) -> Cut:
        """Bucketing parts the sources again where their lengths differ."""
        units = np.repeat(np.arange(cut.batches), np.diff(cut.bounds))
        amounts = self._held(cut.batches, units, cut.order, self._weights[cut.order])
        return cut.reordered(_balanced(amounts))

    def packed_rows(self, packed: Packed, order: Array) -> Array:
        documents, starts, lengths, units = packed.pieces
        weights = lengths if self._by_tokens else starts == 0
        return order[_balanced(self._held(len(packed), units, documents, weights)[order])]

    def _held(self, count: int, units: Array, rows: Array, weights: Array) -> Array:
        """How much of each source each of `count` units holds: [units, sources]."""
        cells = units * self._count + self._sources[rows]
        return np.bincount(cells, weights, count * self._count).reshape(count, self._count)


def _balanced(amounts: Array) -> Array:
    """Units with too much of one source alternate with those that have too much of another."""
    # Scaled to whole numbers, so that nothing is rounded and every machine gives the same order.
    amounts = amounts.astype(np.int64)
    excess = amounts * amounts.sum() - np.outer(amounts.sum(axis=1), amounts.sum(axis=0))
    return _interleaved(excess.argmax(axis=1), excess.max(axis=1), 0.5)


def _interleaved(groups: Array, weights: Array, within: Array | float) -> Array:
    """Spread each group's weight evenly from start to end. A group keeps its own order."""
    times, within = np.empty(len(groups)), np.broadcast_to(within, len(groups))
    for group in np.flatnonzero(np.bincount(groups)):
        members = np.flatnonzero(groups == group)
        own = weights[members] if weights[members].any() else np.ones(len(members))
        times[members] = (np.cumsum(own) - own * within[members]) / own.sum()
    return np.argsort(times, kind="stable")
