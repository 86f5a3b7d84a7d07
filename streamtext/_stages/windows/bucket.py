"""`bucket_by_length`: batches of rows that are alike in length."""

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._base.arrays import Array, Int32s, Int64s
from ..._base.errors import at_least, quoted
from ..._base.jit import kernel
from ..call import Call, Phase
from ..recipe import BatchSize, Recipe
from ..step import Context, Padding, Step
from .batch import Batching, add_batching, filled
from .window import Grouping, Window

_COUNTED = 1 << 16  # lengths up to this are sorted by counting, however few the rows


def add_bucket(
    recipe: Recipe,
    call: Call,
    columns: tuple[str, ...],
    batch_size: int | None,
    max_tokens: int | None,
    lengths: tuple[int, ...] | None,
    **flags: bool,
) -> Recipe:
    at_least(1, batch_size=batch_size, max_tokens=max_tokens)
    if batch_size is None and max_tokens is None:
        raise ValueError(f"{call}: give batch_size, max_tokens or both")
    options: dict[str, Any] = {"columns": dict.fromkeys(columns), "max_tokens": max_tokens, **flags}
    if lengths is None:
        if max_tokens is not None and (flags["drop_last"] or flags["fill"]):
            raise ValueError(f"{call}: drop_last and fill need a batch_size without max_tokens")
        run = Bucketing(batch_size, **options)
    else:
        if flags["drop_last"]:
            raise ValueError(f"{call}: lengths completes short batches. Leave out drop_last.")
        if max_tokens is not None and lengths[-1] > max_tokens:
            raise ValueError(
                f"{call}: a row of length {lengths[-1]} would not fit in max_tokens. Raise"
                f" max_tokens to {lengths[-1]} or more, or leave that length out."
            )
        options["fill"] = True
        run = FixedShapes(batch_size, lengths=lengths, **options)
    recipe.allow(call, Phase.BATCHING)
    known = recipe.columns.require(call, columns, "text", "tokens", "ids")
    return add_batching(recipe, Step(call, run, columns), known)


def add_batch_by_budget(
    recipe: Recipe, call: Call, columns: tuple[str, ...], batch_size: int | None, max_tokens: int
) -> Recipe:
    at_least(1, batch_size=batch_size, max_tokens=max_tokens)
    run = InOrder(batch_size, False, False, dict.fromkeys(columns), max_tokens, False)
    return add_batching(recipe, Step(call, run, columns), recipe.columns)


def ascending(lengths: Iterable[int]) -> tuple[int, ...]:
    if isinstance(lengths, str) or not isinstance(lengths, Iterable):
        raise TypeError(f"lengths must be a list such as [32, 64, 128], got {lengths!r}")
    given = list(lengths)
    if not given or None in given:
        raise ValueError(f"lengths must hold one or more whole numbers, got {given}")
    at_least(1, **{f"lengths[{place}]": each for place, each in enumerate(given)})
    return tuple(sorted(set(map(int, given))))


@dataclass(frozen=True)
class Bucketing(Batching):
    columns: Mapping[str, Padding | None]  # how each is padded, which a budget counts
    max_tokens: int | None
    longest_first: bool
    balance: bool = False

    @property
    def grain(self) -> None:
        return None

    @property
    def fixed(self) -> BatchSize | None:
        return None if self.max_tokens else super().fixed

    def padded(self, name: str, padding: Padding, label: str) -> "Bucketing":
        """Knowing how the stage with this label pads a column."""
        columns = {**self.columns, name: padding} if name in self.columns else self.columns
        return replace(self, columns=columns)

    def __call__(self, window: Window, context: Context) -> Window:
        return self._ordered(super().__call__(window, context))

    def _ordered(self, window: Window) -> Window:
        batches = window.batches
        blend = window.blend
        if batches is None or not batches.size:
            return window
        if self.balance:
            order = window.steps.levelled(self._costs(window, batches))
            return replace(window, batches=batches.reordered(order))
        if blend is None:
            return window
        # Sorting has parted the sources of a mix again, where their lengths differ.
        numbers = np.arange(batches.size)
        rows = batches.order
        groups = np.repeat(numbers, np.diff(batches.bounds))
        order = blend.balanced(numbers, groups, rows, blend.weights[rows])
        return replace(window, batches=batches.reordered(order))

    def _costs(self, window: Window, batches: Grouping) -> Array:
        """Each batch's cells. A budget evens those out, which leaves its width to go by."""
        lengths = (window.rows.columns[name].lengths.take(batches.order) for name in self.columns)
        widths = np.sum([np.maximum.reduceat(each, batches.bounds[:-1]) for each in lengths], 0)
        return widths if self.max_tokens else widths * np.diff(batches.bounds)

    def _group(self, window: Window, order: Array) -> Grouping:
        lengths = np.stack([window.rows.columns[name].lengths.take(order) for name in self.columns])
        places, bounds, _, widths = self._cut(lengths)
        if self.longest_first:
            batch = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
            places = places[np.lexsort((-lengths[0, places], batch))]
        batches = Grouping(order.take(places), bounds, widths=widths)
        if window.seed is None:
            return batches
        return batches.reordered(window.shuffled(batches.size, "batching"))

    def _cut(self, lengths: Array) -> Grouping:
        """The batches, from short to long. `lengths` is [columns, rows]."""
        places = _by_length(lengths, self.size, self.max_tokens)
        if self.max_tokens is None:
            return Grouping(places, self._even_bounds(len(places)))
        return Grouping(places, self._budget_bounds(lengths[:, places], self.max_tokens))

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
        budget, most_rows = min(budget, sys.maxsize), min(self.size or budget, sys.maxsize)
        return bounds[: _cut_at_budget(widest, budget, most_rows, bounds) + 1]


@dataclass(frozen=True)
class InOrder(Bucketing):
    """Rows keep their order, and a batch ends where the next would go over the budget."""

    def __call__(self, window: Window, context: Context) -> Window:
        assert self.max_tokens
        order = window.order
        lengths = np.stack([window.rows.columns[name].lengths.take(order) for name in self.columns])
        bounds = self._budget_bounds(lengths, self.max_tokens)
        return replace(window, batches=Grouping(order, bounds))


@dataclass(frozen=True)
class FixedShapes(Bucketing):
    """A row goes to the least of `lengths` that holds all its columns, and each has one height."""

    lengths: tuple[int, ...] = ()  # ascending

    @property
    def fixed(self) -> None:
        return None  # each length has a short batch, so the rows do not tell how many there are

    def padded(self, name: str, padding: Padding, label: str) -> "Bucketing":
        if padding.length is not None and name in self.columns:
            raise ValueError(
                f"{label}: the lengths of bucket_by_length already decide how wide {quoted(name)}"
                " is. Leave out length, or lengths."
            )
        if padding.length is None and any(each % padding.multiple_of for each in self.lengths):
            raise ValueError(
                f"{label}: the lengths of bucket_by_length, {list(self.lengths)}, are not all"
                f" multiples of {padding.multiple_of}. Choose some that are, or leave out"
                " multiple_of."
            )
        return self

    def __call__(self, window: Window, context: Context) -> Window:
        # Filled last, so that repeats do not count when the sources of a mix are spread.
        window = self._ordered(replace(window, batches=self._group(window, window.order)))
        batches = window.batches
        assert batches is not None
        assert batches.widths is not None
        return replace(window, batches=filled(batches, self._heights(batches.widths)))

    def _heights(self, widths: Array) -> Array:
        most = np.full_like(widths, min(self.size or sys.maxsize, sys.maxsize))
        return np.minimum(most, min(self.max_tokens or sys.maxsize, sys.maxsize) // widths)

    def _costs(self, window: Window, batches: Grouping) -> Array:
        assert batches.widths is not None
        return batches.widths

    def _cut(self, lengths: Array) -> Grouping:
        for name, longest in zip(self.columns, lengths.max(axis=1), strict=True):
            if longest > self.lengths[-1]:
                raise ValueError(
                    f"a row of {quoted(name)} has length {longest}, and the last of lengths is"
                    f" {self.lengths[-1]}. Shorten it with max_length or truncate, drop it with"
                    " filter_by_length, or add a greater length"
                )
        widths = np.array(self.lengths, np.int64)
        buckets = widths.searchsorted(lengths.max(axis=0))
        # Rows of one bucket cost the same, so they stay as shuffled as they came.
        places = _stable_order(buckets)
        buckets = buckets[places]
        ranks = np.arange(len(buckets)) - buckets.searchsorted(np.arange(len(widths)))[buckets]
        starts = np.flatnonzero(ranks % self._heights(widths)[buckets] == 0)
        return Grouping(places, np.append(starts, len(places)), widths=widths[buckets[starts]])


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
    longest = int(lengths.max(initial=0))
    if longest > max(len(lengths), _COUNTED):
        return np.argsort(lengths, kind="stable")
    order = np.empty(len(lengths), np.int64)
    _sort_by_counting(np.asarray(lengths, np.int32, "C"), np.zeros(longest + 2, np.int64), order)
    return order


@kernel
def _sort_by_counting(lengths: Int32s, places: Int64s, order: Int64s) -> None:
    """`places` starts as zeros, and comes to say where the next row of each length goes."""
    for length in lengths:
        places[length + 1] += 1
    for length in range(1, len(places)):
        places[length] += places[length - 1]
    for row in range(len(lengths)):
        order[places[lengths[row]]] = row
        places[lengths[row]] += 1


@kernel
def _cut_at_budget(widths: Int64s, budget: int, most_rows: int, bounds: Int64s) -> int:
    count = widest = 0
    for row in range(len(widths)):
        widest = max(widest, widths[row])
        rows = row + 1 - bounds[max(count - 1, 0)]
        if count == 0 or rows > most_rows or rows * widest > budget:
            count, widest = count + 1, widths[row]
        bounds[count] = row + 1
    return count
