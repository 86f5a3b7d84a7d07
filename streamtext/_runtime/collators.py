"""Making a lane's tensors on other threads, ahead of the batching thread.

An ordering thread takes over the lane: it gathers each window, runs the window stages, and hands
groups of batches to the collators. Groups are used in order, so the threads cannot affect them.
"""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from .._base.threads import Background
from .._stages.batches.collate import GROUP_CELLS, Group, MakeGroup
from .._stages.recipe import Recipe
from .deliver import CELLS_AHEAD
from .window import makes_tensors

# Groups are made ahead by this many cells for each core, and by no more than `CELLS_AHEAD`.
_CELLS_PER_CORE = GROUP_CELLS
# A smaller group takes less time to make than to hand over, and only one is made ahead.
_SMALL_GROUP = 1 << 15  # cells


def may_collate_ahead(recipe: Recipe) -> bool:
    """A user's window function stays on the batching thread, beside those for batches."""
    return makes_tensors(recipe) and not any(step.foreign for step in recipe.window_steps)


class Collators:
    """For two or more cores. The stack stops its threads."""

    def __init__(self, cores: int, threads: ExitStack) -> None:
        self._threads = threads
        self._capacity = min(cores * _CELLS_PER_CORE, CELLS_AHEAD)
        # One core is left to the training loop, so that it keeps up and groups' memory is reused.
        self._pool = ThreadPoolExecutor(cores - 1, "streamtext-collator")
        threads.callback(self._pool.shutdown, cancel_futures=True)
        self._cells = GROUP_CELLS  # of the latest group, which stands for those still to come

    def ahead(self, makers: Iterator[MakeGroup]) -> Iterator[MakeGroup]:
        begun = self._begin_each(makers)
        coming = Background(begun, self._capacity, self._weight, name="ordering")
        self._threads.callback(coming.close)
        return coming

    def _weight(self, _: MakeGroup) -> int:
        return self._cells if self._cells >= _SMALL_GROUP else self._capacity

    def _begin_each(self, makers: Iterator[MakeGroup]) -> Generator[MakeGroup, None, None]:
        yield from map(self._begin, makers)  # a variable would hold a window during the next

    def _begin(self, make: MakeGroup) -> MakeGroup:
        if self._cells >= _SMALL_GROUP:
            return self._pool.submit(self._make, make).result
        group = self._make(make)
        return lambda: group

    def _make(self, make: MakeGroup) -> Group:
        group = make()
        self._cells = group.cells
        return group
