"""How much of each step comes from each source of a mix."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from .blend import Blend
from .window import Grouping, Window

Tally = list[tuple[int, int]]  # the number of each source that is there, and its rows or tokens

_STEPS_AT_ONCE = 1024


def tallies(window: Window, blend: Blend, first: int) -> Iterator[Tally]:
    """For each step from number `first` on. `blend` is of the rows as they were read."""
    steps = window.batches or Grouping(window.order, np.arange(len(window.order) + 1))
    width = int(blend.sources.max()) + 1
    for start in range(first, steps.size, _STEPS_AT_ONCE):
        part = steps.part(start, start + _STEPS_AT_ONCE)
        real = slice(None) if part.real is None else part.real
        step_of = np.repeat(np.arange(part.size), np.diff(part.bounds))[real]
        places, records, starts, lengths = window.rows.contents(part.order[real])
        if starts is None or lengths is None:
            amounts = blend.weights[records]
        else:  # a row that packing has split counts where it starts
            amounts = lengths if blend.by_tokens else np.equal(starts, 0)
        cells, groups = np.unique(
            step_of[places] * width + blend.sources[records], return_inverse=True
        )
        sums = np.bincount(groups, amounts, len(cells)).astype(np.int64)
        pairs = list(zip((cells % width).tolist(), sums.tolist(), strict=True))
        bounds = cells.searchsorted(np.arange(part.size + 1) * width).tolist()
        yield from (pairs[low:high] for low, high in pairwise(bounds))
