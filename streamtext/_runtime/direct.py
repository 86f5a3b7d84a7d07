"""Iterating a pipe itself, as plain torch DataLoaders and torchdata's do.

Each worker of each rank reads a lane of its own, and none of them communicates.
"""

import ctypes
import multiprocessing.context
import multiprocessing.reduction
import multiprocessing.sharedctypes
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import IterDataPipe

from .._stages.recipe import Recipe
from .deliver import uses_accelerator
from .driver import Driver, Options
from .plan import Part
from .processes import plain_worker_info
from .ranks.exchange import Ranks
from .ranks.launch import refuse_undivided
from .spill.choice import may_spill
from .spill.folders import new_keeper, root_for
from .trainers import in_plain_loader, refuse_second_sharding
from .work import Workers

_USE_OUR_LOADER = (
    "Use st.DataLoader with rank= and world_size=, or call torch.distributed.init_process_group"
    " before the loop. For this process to get every row, use st.DataLoader with shard_ranks=False."
)


class WorkerLink:
    """What a DataLoader's workers need from their parent: the epoch, the rank and a keeper."""

    def __init__(
        self,
        spill_roots: Collection[Path] = (),
        epoch: Any = 0,
        ranks: Ranks | None = None,
        keeper: str | None = None,
    ) -> None:
        self._roots = spill_roots
        self.keeper = keeper or new_keeper(self, spill_roots)
        # In shared memory, as persistent workers never see a changed attribute.
        shared = not isinstance(epoch, int)
        self._epoch = (
            epoch if shared else multiprocessing.sharedctypes.RawValue(ctypes.c_int64, epoch)
        )
        self._ranks = ranks

    @classmethod
    def of(cls, recipe: Recipe) -> "WorkerLink":
        return cls({root_for(each.spill) for each in recipe.branches if may_spill(recipe, each)})

    @property
    def epoch(self) -> int:
        return self._epoch.value

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        # Accelerate sets the epoch on every rank, also on those where it never reads the pipe.
        refuse_second_sharding(self.ranks.world)
        self._epoch.value = epoch

    @property
    def ranks(self) -> Ranks:
        return self._ranks if self._ranks and plain_worker_info() else Ranks.of()

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerLink, (self._roots, self.epoch, self._ranks_to_send())

    def _ranks_to_send(self) -> Ranks:
        """A spawned worker has no process group to ask, and learns only that there is one."""
        ranks = self.ranks
        return ranks if ranks.group is None else ranks._replace(group="the parent's")

    def _for_worker(self) -> tuple[Any, ...]:
        """Only multiprocessing's own pickler can share memory, and only as it starts a process."""
        if multiprocessing.context.get_spawning_popen() is None:
            return self.__reduce__()
        return WorkerLink, (self._roots, self._epoch, self._ranks_to_send(), self.keeper)


multiprocessing.reduction.register(WorkerLink, WorkerLink._for_worker)


class PipeIterator(Iterator[Any]):
    """Its state is what `StatefulDataLoader` saves for each worker."""

    def __init__(self, recipe: Recipe, link: WorkerLink) -> None:
        ranks, worker = link.ranks, plain_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        self._in_worker, self._shared = worker is not None, workers > 1
        self._ranks = ranks
        self._workers = workers
        options = Options(
            start_workers=partial(Workers, cores=1) if worker else Workers,
            part=Part(ranks.rank * workers + number, ranks.world * workers),
            lanes=1,
            keeper=link.keeper if worker else None,
        )
        recipe = replace(recipe, limits=recipe.limits.divided(number, workers))
        self._driver = Driver(recipe, options, link.epoch)
        self._items: Iterator[Any] | None = None
        self._asked = 0

    def __next__(self) -> Any:
        if self._items is None:
            # Not sooner: an error from `iter` kills a persistent worker, and its message is lost.
            self._check()
            self._items = self._driver.iterate()
        self._asked += 1
        if self._asked == 2 and self._driver.recipe.batching:
            # With no loader, a pass over rows and a look at one batch are meant to be whole.
            refuse_undivided(self._driver.recipe, self._ranks, _USE_OUR_LOADER)
        return next(self._items)

    def _check(self) -> None:
        refuse_second_sharding(self._ranks.world, self._workers)
        recipe = self._driver.recipe
        if in_plain_loader():
            refuse_undivided(recipe, self._ranks, _USE_OUR_LOADER)
        if self._in_worker and uses_accelerator(recipe):
            raise RuntimeError(
                "pin_memory and to cannot run in the workers of a plain DataLoader. Use"
                " st.DataLoader, which runs them in the training process."
            )
        for branch in recipe.branches if self._shared else ():
            branch.source.check_divisible()

    def state_dict(self) -> dict[str, Any]:
        # A worker that has finished must stay finished while the others go on.
        return self._driver.state_dict(roll_over=False)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._items = None
        self._driver.load_state_dict(state)


class AsIterDataPipe(IterDataPipe[Any]):
    def __init__(self, pipe: Iterable[Any]) -> None:
        self._items = pipe.__iter__  # torch searches iterable attributes for more datapipes

    def __iter__(self) -> Iterator[Any]:
        yield from self._items()

    def is_shardable(self) -> bool:
        return True

    def apply_sharding(self, *args: Any, **kwargs: Any) -> None:
        """The pipe shards itself. Having this makes torch refuse a `sharding_filter` after it."""
