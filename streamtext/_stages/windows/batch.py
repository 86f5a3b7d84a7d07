"""`batch`: rows in groups of one size, in the order that they have."""

from dataclasses import dataclass, replace

import numpy as np

from ..._base.arrays import Array, offsets_of
from ..._base.errors import at_least
from ..batches.batch import ROW_MASK
from ..call import Call, Phase
from ..columns import Column, Columns
from ..recipe import BatchSize, Recipe
from ..step import Context, Step
from .window import Grain, Grouping, Window


def add_batch(recipe: Recipe, call: Call, size: int, drop_last: bool, fill: bool) -> Recipe:
    at_least(1, size=size)
    return add_batching(recipe, Step(call, Batching(size, drop_last, fill)), recipe.columns)


def add_batching(recipe: Recipe, step: Step["Batching"], known: Columns) -> Recipe:
    if step.run.drop_last and step.run.fill:
        raise ValueError(f"{step.call}: choose drop_last or fill, not both")
    known = known.updated({ROW_MASK: Column("vector")} if step.run.fill else {})
    return recipe.with_window_step(step, Phase.BATCHING, columns=known, batch_size=step.run.fixed)


def keeping_short_batches(recipe: Recipe) -> Recipe:
    steps = (
        replace(each, run=replace(each.run, drop_last=False))
        if isinstance(each.run, Batching)
        else each
        for each in recipe.window_steps
    )
    return replace(recipe, window_steps=tuple(steps))


@dataclass(frozen=True)
class Batching:
    size: int | None
    drop_last: bool
    fill: bool

    @property
    def grain(self) -> Grain | None:
        return Grain(self.size or 1)

    @property
    def fixed(self) -> BatchSize | None:
        return BatchSize(self.size, self.drop_last) if self.size else None

    def __call__(self, window: Window, context: Context) -> Window:
        order = window.order
        if self.drop_last and self.size:
            order = order[: len(order) - len(order) % self.size]
        batches = self._group(window, order)
        if self.fill and self.size:
            batches = filled(batches, np.full(batches.size, self.size))
        return replace(window, batches=batches)

    def _group(self, window: Window, order: Array) -> Grouping:
        return Grouping(order, self._even_bounds(len(order)))

    def _even_bounds(self, count: int) -> Array:
        return np.append(np.arange(0, count, self.size), count)


def filled(batches: Grouping, heights: Array) -> Grouping:
    """Bring each batch to its height with copies of its last row."""
    bounds = offsets_of(heights, np.int64)
    ranks = np.arange(bounds[-1]) - np.repeat(bounds[:-1], heights)
    sizes = np.repeat(np.diff(batches.bounds), heights)
    places = np.repeat(batches.bounds[:-1], heights) + np.minimum(ranks, sizes - 1)
    return Grouping(batches.order[places], bounds, ranks < sizes, batches.widths)
