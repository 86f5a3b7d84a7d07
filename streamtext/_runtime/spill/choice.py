"""Which runs are spilled. A state holds the answer, as the order of its epoch depends on it."""

import os
from contextlib import closing
from weakref import WeakKeyDictionary

import numpy as np

from ..._sources.base import Source
from ..._stages.recipe import Branch, Recipe
from ..cache import blocks_of
from ..plan import Sizes, bundle_sizes

_FEWEST_WINDOWS = 2  # that a source must fill

# A long run holds more of its source than this. So eight shards of about one size are streamed.
_LONG_SHARE = 0.135
_FEW_RUNS = 16

# A source of a mix fills only its share of each window. Below this share that is disregarded, or a
# mix would spill each of thousands of tiny files.
_LEAST_SHARE = 1 / 8

_PROBED = 1 << 20

_expansions: "WeakKeyDictionary[Source, dict[tuple[int, ...], float]]" = WeakKeyDictionary()


def with_spills(recipe: Recipe, sizes: tuple[Sizes, ...]) -> tuple[Sizes, ...]:
    """The sizes, with `spilled` chosen wherever that is open."""
    weights = recipe.mix.weights if recipe.mix else (1.0,)
    total = sum(weights)
    chosen = []
    for branch, own, weight in zip(recipe.branches, sizes, weights, strict=True):
        if own.spilled is not None:
            chosen.append(own)
        elif weight and may_spill(recipe, branch):
            least = int(_FEWEST_WINDOWS * own.window * max(weight / total, _LEAST_SHARE))
            chosen.append(own._replace(spilled=_long_runs(branch, own, least)))
        else:
            chosen.append(own._replace(spilled=()))
    return tuple(chosen)


def may_spill(recipe: Recipe, branch: Branch) -> bool:
    """Only files are the same in every epoch and process. The locks need POSIX."""
    wanted = recipe.seed is not None and branch.spill is not False
    return wanted and branch.source.cacheable and os.name == "posix"


def _long_runs(branch: Branch, sizes: Sizes, least: int) -> tuple[int, ...]:
    """None of them, unless the source unpacks to `least` bytes or more."""
    source = branch.source
    if source.size() * source.most_expansion() < least:
        return ()
    bundles = source.bundles(sizes.block, sizes.bundle)
    listed = bundle_sizes(source, sizes, bundles)
    one_block = source.listed_block_size(sizes.block)
    long = np.flatnonzero(listed > max(listed.sum() * _LONG_SHARE, one_block))
    if not len(long):
        return ()
    if len(several := np.flatnonzero(listed > one_block)) <= _FEW_RUNS:
        long = several  # a few that streamed would fill every window until they ended
    largest = int(listed.argmax())
    known = _expansions.setdefault(source, {})
    probe = (largest, sizes.block, sizes.bundle, least)
    if probe not in known:
        runs = range(bundles[largest], bundles[largest + 1])
        known[probe] = _expansion(branch, runs, sizes.block, least)
    unpacked = listed.sum() + listed[long].sum() * (known[probe] - 1)
    return tuple(long.tolist()) if unpacked >= least else ()


def _expansion(branch: Branch, runs: range, block_size: int, enough: int) -> float:
    """How many bytes a listed byte gives, going by the run's start."""
    size = 0
    stored = 0
    with closing(blocks_of(branch, runs, block_size)) as blocks:
        for block, _ in blocks:
            # A decompressor reads in gulps, so the probe ends where it takes the next one.
            if block is None or size >= enough or (block.stored and size >= _PROBED):
                break
            size += block.size
            stored += block.stored
    return size / max(stored, 1)
