"""Batches that hold no text twice, each from one source.

No lane can know which source another is at. So with several sources the lanes go in lockstep: all
read the same windows, divide them into the same steps, and take their own batch of each.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, offsets_of
from ..._base.errors import at_least
from ..._text.repeats import distinct_batches
from ..batches.collate import StoredRows
from ..call import Call, Phase
from ..recipe import BatchSize, Recipe
from ..rows.pairs import KEYS, SOURCE
from ..step import Context, Step
from .batch import Batching
from .blend import Blend
from .window import Grouping, Window

_FEW = 3  # short batches, which are not worth another deal
_DEALS = 6
_BY_CHANCE = 8  # batches' worth of rows. More are left over only by a text that is in too many


def add_batch_distinct(
    recipe: Recipe, call: Call, size: int, drop_last: bool, lockstep: bool
) -> Recipe:
    at_least(1, size=size)
    if lockstep and any(branch.source.sharded for branch in recipe.branches):
        raise ValueError(
            "every rank must read all of several sources, to take the same one at each step. Leave"
            " sharded=True out, and give each rank all the rows."
        )
    return recipe.with_window_step(
        Step(call, Distinct(size, drop_last, False, lockstep), (KEYS,)),
        Phase.BATCHING,
        columns=recipe.columns.without([KEYS]),
        batch_size=BatchSize(size, drop_last),
        mix=recipe.mix and recipe.mix._replace(lockstep=lockstep),
    )


class _Steps(NamedTuple):
    """One source's. Batch i has the next sizes[i] of `rows`, and may have none."""

    rows: Array
    sizes: Array  # [steps, lanes]
    dropped: Array  # other rows


@dataclass(frozen=True)
class Distinct(Batching):
    size: int
    lockstep: bool

    @property
    def grain(self) -> None:
        return None

    def __call__(self, window: Window, context: Context) -> Window:
        lane, lanes = (window.steps.lane, window.steps.lanes) if self.lockstep else (0, 1)
        columns = dict(window.rows.columns)
        keys = columns.pop(KEYS).ranges
        sources = columns[SOURCE].numbers[window.order]
        each = []
        for source in np.unique(sources):
            rows = window.order[sources == source]
            own_keys, _ = keys.take(rows).end_to_end()
            each.append(self._steps(rows, own_keys.reshape(len(rows), -1), lanes))
        batches = _share_of(lane, each, window.key("sources"))
        dropped = np.concatenate([steps.dropped for steps in each])[lane::lanes]
        order = np.concatenate([batches.order, dropped])
        return replace(window, rows=StoredRows(columns), order=order, batches=batches)

    def _steps(self, rows: Array, keys: Array, lanes: int) -> _Steps:
        batches = _with_few_short(keys, self.size)
        sizes = np.bincount(batches)
        rows = rows[np.lexsort((batches, -sizes[batches]))]  # the short batches come last
        sizes = np.sort(sizes)[::-1]
        if self.drop_last:
            sizes = sizes[: (sizes == self.size).sum() // lanes * lanes]
        whole = len(sizes) // lanes * lanes
        sizes = np.concatenate([sizes[:whole], _divided(sizes[whole:], lanes)])
        return _Steps(rows[: sizes.sum()], sizes.reshape(-1, lanes), rows[sizes.sum() :])


def _with_few_short(keys: Array, size: int) -> Array:
    """Each row's batch. Where the last rows happen to share texts, they are dealt again, first."""
    order = np.arange(len(keys))
    tried = []
    for _ in range(_DEALS):
        batches = np.empty(len(keys), np.int64)
        batches[order] = distinct_batches(keys[order], size)
        sizes = np.bincount(batches)
        tried.append((int((sizes < size).sum()), batches))
        left_over = sizes[batches[order]] < size
        if tried[-1][0] <= _FEW or left_over.sum() > _BY_CHANCE * size:
            break
        order = order[np.argsort(~left_over, kind="stable")]
    return min(tried, key=lambda each: each[0])[1]


def _divided(sizes: Array, lanes: int) -> Array:
    """A last step's batches, with the largest halved until each lane has one."""
    parts = sizes.tolist()
    while 0 < len(parts) < lanes:
        at = parts.index(max(parts))
        parts[at : at + 1] = [parts[at] - parts[at] // 2, parts[at] // 2]
    return np.array(parts, np.int64)


def _share_of(lane: int, each: list[_Steps], seed: int | None) -> Grouping:
    """The lane's batch of each step, with every source's steps spread evenly."""
    sizes = np.concatenate([steps.sizes for steps in each])
    sources = np.repeat(np.arange(len(each)), [len(steps.sizes) for steps in each])
    order = Blend(sources, np.ones(len(sizes)), False).interleaved(np.arange(len(sizes)), seed)
    starts = offsets_of(sizes.ravel(), np.int64)[:-1].reshape(sizes.shape)[order, lane]
    own = sizes[order, lane]
    # A lane for which no row is left repeats the row before, in a batch that becomes a filler.
    real = own > 0
    heights = np.maximum(own, 1)
    bounds = offsets_of(heights, np.int64)
    places = np.arange(bounds[-1]) + np.repeat(starts - ~real - bounds[:-1], heights)
    rows = np.concatenate([steps.rows for steps in each])[places]
    return Grouping(rows, bounds, None if real.all() else np.repeat(real, heights))
