"""Reading for a result other than batches: token counts, and the number of steps."""

import math
from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import torch.distributed as dist

from .._base.threads import Cleanup
from .._sources.base import Source
from .._stages.recipe import Limits, Phase, Recipe
from .._stages.rows.words import add_count, add_count_values
from .._stages.step import new_counts
from .._stages.windows.shuffle import SHUFFLE
from .._text.words.counting import TokenCounts
from .driver import Driver
from .lane import Piece, open_lanes
from .plan import Plan, Sizes, default_sizes
from .ranks.exchange import Ranks
from .state import Position
from .stats import progress_bar
from .window import WindowBatches, gather, weights_of
from .work import Workers

T = TypeVar("T")

# How many compressed runs, and how much of each, are read to measure their expansion.
_PROBED_RUNS, _PROBED_BYTES = 4, 8 << 20
_SAMPLES_PER_WINDOW = 4  # a sample has as many blocks as a window, but smaller ones


def count_tokens(
    recipe: Recipe,
    names: tuple[str, ...],
    processes: int = 0,
    progress: bool = True,
    labels: bool = False,
) -> TokenCounts:
    """How often each token is in these columns, reading each source once."""
    totals, own_shards = TokenCounts(), TokenCounts()
    counting = add_count(recipe, names, labels)
    with closing(_chunks(counting, "vocabulary", processes, progress)) as chunks:
        for rows, sharded in chunks:
            (own_shards if sharded else totals).merge(rows)
    for shard in _from_each_rank(recipe, own_shards.to_arrow()):
        totals.merge(shard)
    return totals


def count_values(recipe: Recipe, column: str, processes: int, progress: bool) -> Counter[Any]:
    """How often each value is in the column, or each item in its lists."""
    totals, own_shards = Counter[Any](), Counter[Any]()
    counting = add_count_values(recipe, column)
    with closing(_chunks(counting, "counting", processes, progress)) as chunks:
        for rows, sharded in chunks:
            counted = dict(zip(*rows.to_pydict().values(), strict=True))
            (own_shards if sharded else totals).update(counted)
    for shard in _from_each_rank(recipe, own_shards):
        totals.update(shard)
    return totals


def _chunks(
    recipe: Recipe, title: str, processes: int, progress: bool
) -> Generator[tuple[pa.RecordBatch, bool], None, None]:
    """Each chunk of each source once, and whether this rank alone has it."""
    recipe, counts = replace(recipe, mix=None, seed=None), new_counts()
    plan = Plan(recipe, default_sizes(recipe), epoch=0, lanes=1)
    with Cleanup() as stack, progress_bar(recipe, title, progress) as show:
        workers = stack.enter_context(closing(Workers(recipe, processes)))
        readers = open_lanes(stack, plan, {0: ()}, workers, counts)
        for branch, reader in zip(recipe.branches, readers[0], strict=True):
            while piece := reader.take():
                if piece.rows:
                    yield piece.rows, branch.source.sharded
                if show:
                    show(counts["bytes"])


def _from_each_rank(recipe: Recipe, own: T) -> list[T]:
    """What every rank made of its shards, if any source is sharded."""
    if not any(branch.source.sharded for branch in recipe.branches):
        return []
    shards = [own] * Ranks.of().world
    if len(shards) > 1:
        dist.all_gather_object(shards, own)
    return shards


def count_steps(driver: Driver, start: Position) -> int:
    """Run an epoch from its start, leaving out the work that cannot change the count."""
    limits = Limits(per_epoch=driver.recipe.limits.per_epoch)
    recipe = replace(driver.recipe, batch_steps=(), pinned=False, device=None, limits=limits)
    options = replace(driver.options, persistent_workers=False, progress=True, title="counting")
    counter = Driver(recipe, options)
    counter.start_at(start.at_epoch(start.epoch))
    return sum(1 for _ in counter.iterate())


def estimate_steps(driver: Driver) -> int:
    """Scale up the steps in one window of randomly chosen blocks from each source."""
    start, recipe = driver.upcoming(), driver.recipe.uncached()
    if not all(branch.source.sized for branch in recipe.branches):
        raise TypeError(
            "the source's length is unknown. Use count_batches, which reads it all, or give"
            " from_shards its sizes."
        )
    sources = [
        _estimated(driver, replace(recipe, branches=(branch,)), sizes, start.epoch)
        for branch, sizes in zip(recipe.branches, start.sizes, strict=True)
    ]
    steps = sum(each.steps for each in sources)
    if (mix := recipe.mix) and mix.exhausted != "drain":
        # How far the mix has gone when each source runs out, in rows or tokens.
        ends = [each.amount / weight for each, weight in zip(sources, mix.weights, strict=True)]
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
    counted = recipe.before(Phase.BATCHING) if size else recipe
    shuffled = (SHUFFLE, *counted.window_steps)
    sampled = replace(counted, branches=recipe.branches, mix=None, seed=0, window_steps=shuffled)
    parts = 1 if recipe.has_window_function else _SAMPLES_PER_WINDOW
    sizes = Sizes(*(max(each // parts, 1) for each in sizes))
    plan = Plan(sampled, (sizes,), epoch, lanes=1)
    with Cleanup() as stack:
        workers = stack.enter_context(closing(driver.options.start_workers(recipe)))
        readers = open_lanes(stack, plan, {0: ()}, workers, new_counts())
        [pieces] = gather(sampled, readers[0]) or [[]]
    if not pieces:
        return _Estimate(0, 0)
    scale = _scale(recipe.branches[0].source, sizes, pieces)
    steps = WindowBatches(plan, 0, 0, [pieces], new_counts()).size * scale / (size or 1)
    if size and not mix:
        filled = sum(piece.fill for piece in pieces) * scale / parts
        windows = 1 if recipe.grain else max(filled, 1)
        steps = windows * (math.floor if drop_last else math.ceil)(steps / windows)
    amount = sum(int(weights_of(mix, piece.rows).sum()) for piece in pieces) if mix else 0
    return _Estimate(steps, amount * scale)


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
