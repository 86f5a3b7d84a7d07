"""Reading for a result other than batches: token counts, and the number of steps."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import torch.distributed as dist

from .._recipe import Limits, Recipe
from .._sources.base import Source
from .._stages.step import new_counts
from .._text.counting import TokenCounts
from .board import Ranks
from .driver import Driver
from .feed import Piece, open_feeds
from .gathering import gather
from .plan import Plan, default_sizes
from .position import Sizes
from .progress import progress_bar
from .windows import Window
from .workers import Workers

# How many compressed runs, and how much of each, are read to measure their expansion.
_PROBED_RUNS, _PROBED_BYTES = 4, 8 << 20


def count_tokens(recipe: Recipe, processes: int, progress: bool) -> TokenCounts:
    """Sum the chunks of a recipe that ends in `CountTokens`, reading each source once."""
    recipe = replace(recipe, mix=None, seed=None)
    plan = Plan(recipe, default_sizes(recipe), epoch=0, lanes=1)
    totals, own_shards, counts = TokenCounts(), TokenCounts(), new_counts()
    with (
        closing(Workers(recipe, processes)) as workers,
        open_feeds(plan, {0: ()}, workers, counts) as feeds,
        progress_bar(recipe, "vocabulary", progress) as show,
    ):
        for branch, feed in zip(recipe.branches, feeds[0], strict=True):
            while piece := feed.take():
                if piece.rows:
                    (own_shards if branch.source.sharded else totals).merge(piece.rows)
                if show:
                    show(counts["bytes"])
    if any(branch.source.sharded for branch in recipe.branches):
        shards = [own_shards.to_arrow()] * Ranks.of().world
        if len(shards) > 1:
            dist.all_gather_object(shards, shards[0])
        for shard in shards:
            totals.merge(shard)
    return totals


def count_steps(driver: Driver) -> int:
    """Run the coming epoch from its start, leaving out the work that cannot change the count."""
    limits = Limits(per_epoch=driver.recipe.limits.per_epoch)
    recipe = replace(driver.recipe, batch_steps=(), pinned=False, device=None, limits=limits)
    options = replace(driver.options, persistent_workers=False, progress=True, title="counting")
    counter = Driver(recipe, options)
    start = driver.upcoming()
    counter.start_at(start.at_epoch(start.epoch))
    return sum(1 for _ in counter.iterate())


def estimate_steps(driver: Driver) -> int:
    """Scale up the steps in one window of randomly chosen blocks from each source."""
    start, recipe = driver.upcoming(), driver.recipe
    if not all(branch.source.sized for branch in recipe.branches):
        raise TypeError("the iterable's length is unknown. Use count_batches, which reads it all.")
    sampled = replace(recipe, seed=0)
    # As many blocks as ever, but smaller ones.
    sizes = tuple(Sizes(max(each.block // 4, 1), max(each.window // 4, 1)) for each in start.sizes)
    plan = Plan(sampled, sizes, start.epoch, lanes=1)
    with (
        closing(driver.options.start_workers(sampled)) as workers,
        open_feeds(plan, {0: ()}, workers, new_counts()) as feeds,
    ):
        pieces = gather(sampled, feeds[0])
    if pieces is None:
        return 0
    steps = Window(plan, 0, 0, pieces, new_counts()).size
    scales = [
        _scale(branch.source, each, own)
        for branch, each, own in zip(recipe.branches, sizes, pieces, strict=True)
    ]
    scale = max(scales)
    if recipe.mix and recipe.mix.exhausted == "stop":
        scale = min(scales)
    elif recipe.mix and recipe.mix.exhausted == "drain":
        scale = sum(each * weight for each, weight in zip(scales, recipe.mix.weights, strict=True))
    estimate = math.ceil(steps * scale / driver.options.ranks().world)
    return estimate if recipe.limits.per_epoch is None else min(estimate, recipe.limits.per_epoch)


def _scale(source: Source, sizes: Sizes, sample: Sequence[Piece]) -> float:
    """How many times larger the source is than the sample."""
    runs = source.runs(sizes.block)
    if all(piece.stored for piece in sample):
        return runs.sum() / max(sum(piece.stored for piece in sample), 1)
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
    sampled = sum(piece.fill for piece in sample) * sizes.window
    return runs.sum() * size / max(stored, 1) / max(sampled, 1)
