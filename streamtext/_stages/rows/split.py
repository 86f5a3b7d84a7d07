"""`split`: dividing records among pipes, by a hash of where each lies."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, to_arrow
from ..._base.names import call
from ..._base.randomness import key, uniform
from ..._sources.base import Files
from ..recipe import Phase, Recipe, Split


def split(recipe: Recipe, fractions: Sequence[float], seed: int) -> list[Recipe]:
    if min(fractions, default=0) <= 0 or not math.isclose(sum(fractions), 1):
        raise ValueError(f"fractions must be positive and add up to 1, got {list(fractions)}")
    if any(branch.source.sharded for branch in recipe.branches):
        raise ValueError(
            "split goes by each record's position, which in an iterable with sharded=True changes"
            " with the ranks and workers. Split the iterable itself, or filter by a column."
        )
    parts = []
    for number, (low, high) in enumerate(pairwise([0, *accumulate(fractions[:-1]), 1])):
        # The depth is in the key so that splitting a part again is independent.
        branches = tuple(
            replace(b, splits=(*b.splits, Split(key(seed, len(b.splits)), low, high)))
            for b in recipe.branches
        )
        label = f"{call('split', list(fractions), seed=seed)}[{number}]"
        parts.append(recipe.then(label, Phase.ROWS, branches=branches))
    return parts


def own_part(
    splits: Sequence[Split], rows: pa.RecordBatch, positions: Array, files: Files
) -> tuple[pa.RecordBatch, Array]:
    for split in splits:
        draws = _draws(split.seed, positions, files)
        kept = (split.low <= draws) & (draws < split.high)
        rows, positions = rows.filter(to_arrow(kept)), positions[kept]
    return rows, positions


def _draws(seed: int, positions: Array, files: Files) -> Array:
    """A record's draw depends on its file's name and its position there, whatever its block."""
    parts = np.split(positions, positions.searchsorted([start for _, start in files[1:]]))
    pairs = zip(files, parts, strict=True)
    return np.concatenate([uniform(key(seed, name), own - start) for (name, start), own in pairs])
