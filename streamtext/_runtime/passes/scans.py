"""Reading to learn the number of steps."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..._recipe.compile import before
from ..._sources.base import Source
from ..._stages.call import Phase
from ..._stages.recipe import Limits, Recipe
from ..._stages.step import new_counts
from ..._stages.windows.shuffle import SHUFFLE
from ..driver import Driver
from ..mixing.mixer import weights_of
from ..plan import Plan, Sizes
from ..read import Chunk
from ..state import Position
from ..window import WindowBatches
from .one_lane import from_one_lane

# How many compressed runs, and how much of each, are read to measure their expansion.
_PROBED_RUNS, _PROBED_BYTES = 4, 8 << 20
_SAMPLES_PER_WINDOW = 4  # a sample has as many blocks as a window, but smaller ones


def count_steps(driver: Driver, start: Position) -> int:
    """The steps of the whole epoch in which `start` lies."""
    return count_rest(driver, start.at_epoch(start.epoch)).steps


class Counted(NamedTuple):
    steps: int
    mixed: int | None  # of the next epoch's `Position`


def count_rest(driver: Driver, start: Position) -> Counted:
    """Run the rest of an epoch, leaving out the work that cannot change the count."""
    limits = Limits(per_epoch=driver.recipe.limits.per_epoch)
    recipe = replace(
        start.recipe or driver.recipe, batch_steps=(), pinned=False, device=None, limits=limits
    )
    options = replace(driver.options, persistent_workers=False, progress=True, title="counting")
    counter = Driver(recipe, options)
    counter.start_at(start._replace(recipe=None))
    steps = sum(1 for _ in counter.iterate())
    return Counted(steps, counter.upcoming().mixed if recipe.scheduled else None)


def estimate_steps(driver: Driver) -> int:
    """Scale up the steps in one window of randomly chosen blocks from each source."""
    start, recipe = driver.upcoming(), driver.recipe.uncached()
    if recipe.mix and recipe.mix.phases.next_change(start.mixed or 0):
        raise TypeError("the mix's weights have yet to change. Use count_batches, which reads it.")
    weights = recipe.mix.phases.at(start.mixed or 0) if recipe.mix else (1.0,)
    used = [each for each in zip(recipe.branches, start.sizes, weights, strict=True) if each[2]]
    if not all(branch.source.sized for branch, _, _ in used):
        raise TypeError(
            "the source's length is unknown. Use count_batches, which reads it all, or give"
            " from_shards its sizes."
        )
    sources = [
        _estimated(driver, replace(recipe, branches=(branch,)), sizes, start.epoch)
        for branch, sizes, _ in used
    ]
    steps = sum(each.steps for each in sources)
    if (mix := recipe.mix) and mix.exhausted != "drain":
        # How far the mix has gone when each source runs out, in rows or tokens.
        ends = [each.amount / weight for each, (*_, weight) in zip(sources, used, strict=True)]
        last = min(ends) if mix.exhausted == "stop" else max(ends)
        steps = sum(each.steps * last / end for each, end in zip(sources, ends, strict=True) if end)
    estimate = math.ceil(steps / driver.options.ranks().world)
    return estimate if recipe.limits.per_epoch is None else min(estimate, recipe.limits.per_epoch)


class _Estimate(NamedTuple):
    steps: float
    amount: float  # what the source counts for in a mix


def _estimated(driver: Driver, recipe: Recipe, sizes: Sizes, epoch: int) -> _Estimate:
    """For one source, read by itself."""
    mix, (size, drop_last) = recipe.mix, recipe.batch_size or (0, False)
    # A sample may hold few batches, so where they have one size, its rows are counted.
    counted = before(recipe, Phase.BATCHING) if size else recipe
    shuffled = (SHUFFLE, *counted.window_steps)
    sampled = replace(counted, branches=recipe.branches, mix=None, seed=0, window_steps=shuffled)
    parts = 1 if recipe.has_window_function else _SAMPLES_PER_WINDOW
    block, window, bundle = (max(each // parts, 1) for each in sizes[:3])
    sizes = Sizes(block, window, bundle)
    plan = Plan(sampled, (sizes,), epoch, lanes=1)
    workers = partial(driver.options.start_workers, recipe)
    [chunks] = from_one_lane(plan, lambda lane: lane.gather() or [[]], workers)
    if not chunks:
        return _Estimate(0, 0)
    scale = _scale(recipe.branches[0].source, sizes, chunks)
    steps = WindowBatches(plan, 0, 0, [chunks], new_counts()).size * scale / (size or 1)
    if size and not mix:
        filled = sum(chunk.fill for chunk in chunks) * scale / parts
        windows = 1 if recipe.grain else max(filled, 1)
        steps = windows * (math.floor if drop_last else math.ceil)(steps / windows)
    amount = sum(int(weights_of(mix, chunk.rows).sum()) for chunk in chunks) if mix else 0
    return _Estimate(steps, amount * scale)


def _scale(source: Source, sizes: Sizes, sample: Sequence[Chunk]) -> float:
    """How many times larger the source is than the sample."""
    runs = source.runs(sizes.block)
    if all(chunk.stored for chunk in sample):
        return runs.sum() / max(sum(chunk.stored for chunk in sample), 1)
    # A decompressor reads in gulps, so a few blocks say little about the bytes behind them.
    size = stored = 0
    for run in range(0, len(runs), -(-len(runs) // _PROBED_RUNS)):
        own_size = own_stored = 0
        with closing(source.read(run, sizes.block)) as blocks:
            for block in blocks:
                if block.stored and own_size > _PROBED_BYTES:
                    break
                own_size, own_stored = own_size + block.size, own_stored + block.stored
        size, stored = size + own_size, stored + own_stored
    sampled = sum(chunk.fill for chunk in sample) * sizes.window
    return runs.sum() * size / max(stored, 1) / max(sampled, 1)
