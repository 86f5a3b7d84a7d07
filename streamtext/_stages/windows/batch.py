"""Window stages that decide which rows share a batch. They move indices, never rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..._base.arrays import Array, frozen
from ..._base.errors import quoted
from ..._base.jit import kernel
from ..._base.randomness import permutation
from ..batches.pad import Cut, Pad
from .chunked import Rows


@dataclass(frozen=True)
class Batching:
    """Batches of `size` rows, in the order given."""

    size: int | None
    drop_last: bool
    fill: bool

    def __call__(self, rows: Rows, order: Array, seed: int | None) -> Cut:
        if self.drop_last and self.size:
            order = order[: len(order) - len(order) % self.size]
        cut = self._arrange(rows, order, seed)
        return _filled(cut, self.size) if self.fill and self.size else cut

    def _arrange(self, rows: Rows, order: Array, seed: int | None) -> Cut:
        return Cut(order, self._even_bounds(len(order)))

    def _even_bounds(self, count: int) -> Array:
        return np.append(np.arange(0, count, self.size), count)


@dataclass(frozen=True)
class Bucketing(Batching):
    """Batches of rows that are alike in length."""

    columns: Mapping[str, Pad | None]  # `pad` fills these in, so that the budget counts its cells
    max_tokens: int | None
    longest_first: bool

    def _arrange(self, rows: Rows, order: Array, seed: int | None) -> Cut:
        lengths = np.stack([rows[name].lengths.take(order) for name in self.columns])
        places = _by_length(lengths, self.size, self.max_tokens)
        if self.max_tokens is None:
            bounds = self._even_bounds(len(order))
        else:
            bounds = self._budget_bounds(lengths[:, places], self.max_tokens)
        if self.longest_first:
            batch = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
            places = places[np.lexsort((-lengths[0, places], batch))]
        cut = Cut(order.take(places), bounds)
        return cut if seed is None else cut.reordered(permutation(seed, cut.batches))

    def _budget_bounds(self, lengths: Array, budget: int) -> Array:
        widest = np.ones(lengths.shape[1], np.int64)
        for (name, pad), column in zip(self.columns.items(), lengths, strict=True):
            widths = column if pad is None else pad.widths(column)
            if widths.max(initial=0) > budget:
                raise ValueError(
                    f"a row of {quoted(name)} takes {widths.max()} cells, more than max_tokens."
                    " Shorten it with truncate, drop it with filter_by_length, or raise max_tokens"
                )
            widest = np.maximum(widest, widths)
        bounds = np.zeros(len(widest) + 1, np.int64)
        return bounds[: _cut_at_budget(frozen(widest), budget, self.size or budget, bounds) + 1]


def _by_length(lengths: Array, size: int | None, budget: int | None) -> Array:
    """A stable order with neighbours alike in every column. `lengths` is [columns, rows].

    Rows go into bands by their longest column. A band is sorted by the difference between the two
    columns that vary most, alternately up and down, so that it ends near where the next begins.
    """
    if len(lengths) == 1 or lengths.shape[1] < 2:
        return _stable_order(lengths[0])
    longest = lengths.max(axis=0).astype(np.int64)
    first, second = lengths[np.argsort(-np.ptp(lengths, axis=1), kind="stable")[:2]]
    order = _stable_order(longest)
    longest, difference = longest[order], (first.astype(np.int64) - second)[order]
    # Wide bands waste cells across and narrow ones along, so make a batch's patch about square.
    count = len(order)
    batches = max(count // (size or count), int(longest.sum()) // budget if budget else 1, 1)
    across = int(longest[count * 9 // 10] - longest[count // 10])
    along = 3 * int(np.abs(np.diff(difference)).sum()) // count
    bands = longest // max(math.isqrt(across * along // batches), 1)
    return order[np.lexsort((np.where(bands % 2, difference, -difference), bands))]


def _stable_order(lengths: Array) -> Array:
    # NumPy sorts 16-bit keys by radix, several times faster.
    narrow = lengths.astype(np.uint16) if lengths.max(initial=0) < 1 << 16 else lengths
    return np.argsort(narrow, kind="stable")


@kernel
def _cut_at_budget(widths: Array, budget: int, most_rows: int, bounds: Array) -> int:
    count = widest = 0
    for row in range(len(widths)):
        widest = max(widest, widths[row])
        rows = row + 1 - bounds[max(count - 1, 0)]
        if count == 0 or rows > most_rows or rows * widest > budget:
            count, widest = count + 1, widths[row]
        bounds[count] = row + 1
    return count


def _filled(cut: Cut, size: int) -> Cut:
    """Complete a short batch with copies of its last row."""
    sizes = np.diff(cut.bounds)[:, None]
    places = cut.bounds[:-1, None] + np.minimum(np.arange(size), sizes - 1)
    real = np.arange(size) < sizes
    return Cut(cut.order[places.ravel()], np.arange(cut.batches + 1) * size, real.ravel())
