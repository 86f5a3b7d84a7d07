"""`DataLoader`: the face of a driver that training loops see."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

import torch.utils.data
from torch.distributed.device_mesh import DeviceMesh

from .._base.errors import at_least, one_of
from .._runtime.driver import Driver, Options
from .._runtime.passes import scans
from .._runtime.passes.length import Length
from .._runtime.ranks.exchange import Ranks
from .._runtime.ranks.launch import stated_ranks
from .._runtime.reporting.stats import Stats
from .._runtime.trainers import refuse_preparing, trainer_epoch
from .._runtime.work import Workers
from .._sources.origins import Origin
from .._stages.recipe import Limits, Recipe
from .methods.batches import BatchMethods
from .methods.rows import RowMethods


class DataLoader(torch.utils.data.DataLoader[Any]):
    """Runs a pipe across workers and ranks. Each loop over it is the next epoch.

    Args:
        num_workers: Processes for the row stages. It never changes the batches. With 0, built-in
            stages still run on several threads, so raise it for slow Python functions.
        lanes: How many streams an epoch is dealt into. Any number of ranks then gives the same
            global order. The default is the number of ranks, or fewer for small data.
        uneven: When ranks have unequal batches, "fill", the default, repeats one and marks it
            `is_filler`, "drop" stops at the shortest rank, and "allow" lets each stop by itself.
        group: The data-parallel process group, or a mesh of that one dimension. The default is all.
        rank, world_size: For a job with no process group. Ranks then do not talk, so each stops
            by itself and has its own state.
        shard_ranks: If false, this rank gets every batch and talks to no other.
        rank_timeout: Seconds to wait for another rank before raising.
        progress: Show a bar on rank 0, in a terminal or notebook.
        sized: Give the loader a `len`: the steps of the loop under way, or else of the coming one.
            All ranks count them in a pass, which a shuffled or random pipe needs for each epoch.
        trace: Give each batch `origins`, which say what records went into each of its rows.
        batch_size, collate_fn: For a pipe of rows: pass lists of that many dicts to the function.
        prefetch_factor: Blocks queued for each worker.
        shuffle, sampler, batch_sampler: Refused, as stages of the pipe decide the order.

    The other arguments mean what they do for torch's DataLoader.

    >>> loader = st.DataLoader(st.from_iterable(["a", "b", "c"]).batch(2))
    >>> next(iter(loader))
    {'text': ['a', 'b']}
    >>> loader.load_state_dict(loader.state_dict())
    >>> list(loader)
    [{'text': ['c']}]
    >>> list(st.DataLoader(st.from_iterable(["a", "b", "c"]).batch(1), rank=1, world_size=2))
    [{'text': ['b']}]
    """

    _length: Length | None = None

    def __init__(
        self,
        pipe: BatchMethods,
        num_workers: int = 0,
        lanes: int | None = None,
        *,
        uneven: Literal["fill", "drop", "allow"] | None = None,
        group: Any = None,
        rank: int | None = None,
        world_size: int | None = None,
        shard_ranks: bool = True,
        rank_timeout: float = 600,
        progress: bool = False,
        batch_size: int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        persistent_workers: bool = False,
        multiprocessing_context: Any = None,
        worker_init_fn: Callable[[int], None] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        prefetch_factor: int | None = None,
        timeout: float = 0,
        shuffle: bool | None = None,
        sampler: None = None,
        batch_sampler: None = None,
        sized: bool = False,
        trace: bool = False,
    ) -> None:
        if not isinstance(pipe, BatchMethods):
            raise TypeError(
                f"st.DataLoader takes a DataPipe, got a {type(pipe).__name__}. Wrap it with"
                " st.from_iterable."
            )
        at_least(0, num_workers=num_workers)
        if shuffle or sampler is not None or batch_sampler is not None:
            raise ValueError(
                "st.DataLoader takes no shuffle, sampler or batch_sampler, as a stream has no"
                " indices. Use the pipe's shuffle(), and batch(), bucket_by_length() or batch_by()."
                " Ranks need no DistributedSampler."
            )
        at_least(1, lanes=lanes, prefetch_factor=prefetch_factor)
        one_of(("fill", "drop", "allow"), uneven=uneven or "fill")
        stated = stated_ranks(rank, world_size)
        if stated:
            _check_silent_ranks(uneven, group, shard_ranks)
        super().__init__(
            pipe,
            batch_size=None,
            num_workers=num_workers,
            persistent_workers=persistent_workers and num_workers > 0,
            multiprocessing_context=multiprocessing_context if num_workers else None,
            worker_init_fn=worker_init_fn,
            pin_memory=pin_memory,
            prefetch_factor=prefetch_factor if num_workers else None,
            timeout=timeout,
        )
        options = Options(
            start_workers=partial(
                Workers,
                processes=num_workers,
                context=self.multiprocessing_context,
                start=worker_init_fn,
                dataset=pipe,
                prefetch=prefetch_factor,
            ),
            persistent_workers=self.persistent_workers,
            stated=stated if shard_ranks else Ranks(),
            group=_process_group(group) if shard_ranks else None,
            lanes=lanes,
            uneven=uneven or "fill",
            rank_timeout=rank_timeout,
            progress=progress and not rank,
            timeout=timeout or None,
        )
        recipe = _collated(pipe, batch_size, drop_last, collate_fn)
        recipe = replace(recipe, pinned=recipe.pinned or pin_memory, traced=bool(trace))
        self._driver = Driver(recipe, options)
        # Lightning's DeepSpeedStrategy reads the size here, even of a loader that samples nothing.
        rows = recipe.batch_size.rows if recipe.batch_size else 1
        vars(self)["batch_sampler"] = SimpleNamespace(batch_size=rows)
        if sized and recipe.limits.epochs is not None:
            self._length = Length()
        elif sized and recipe.limits.total is None:
            raise ValueError("sized=True needs an end. Give repeat a number, or add take after it.")

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        self._driver.default_epoch(trainer_epoch())
        return self._length.iterate(self._driver) if self._length else self._driver.iterate()

    def __len__(self) -> int:
        limits = self._driver.recipe.limits
        if limits.epochs is None and limits.total is not None:
            return limits.total
        if self._length:
            return self._length.of(self._driver)
        raise TypeError(
            "the number of batches is not known before the files are read. Pass sized=True, use"
            " count_batches() or estimate_batches(), or end the pipe with .repeat().take(n)."
        )

    def __copy__(self) -> "DataLoader":
        """It has a place of its own, and starts where this one's next loop would."""
        result = object.__new__(type(self))
        vars(result).update(vars(self), _driver=self._driver.copy(), _length=copy(self._length))
        return result

    if not TYPE_CHECKING:  # or any misspelt attribute would pass

        def __getattr__(self, name):
            refuse_preparing(name)
            return object.__getattribute__(self, name)

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        """The epoch under way, or once a loop has ended, the next one."""
        return self._driver.epoch

    @property
    def is_filler(self) -> bool:
        """Whether the latest batch was a repeat, given only to keep this rank in step."""
        return self._driver.is_filler

    @property
    def origins(self) -> list[list[Origin]]:
        """With `trace`, the records in each row of the latest step, before any batch function."""
        return self._driver.origins

    @property
    def stats(self) -> Stats:
        """Counts and times for the current or latest loop, on this rank."""
        return Stats.of(self._driver.counts, self._driver.recipe)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next loop's epoch. A loaded state of that same epoch keeps its place."""
        at_least(0, epoch=epoch)
        self._driver.set_epoch(int(epoch))
        if self._length:
            self._length.forget_loops()

    def state_dict(self) -> dict[str, Any]:
        """The place after the latest batch handed over, for all ranks, as plain JSON values.

        With `rank` and `world_size`, it is the place of this rank alone.
        """
        return self._driver.state_dict()

    def load_state_dict(
        self, state: Mapping[str, Any], *, on_change: Literal["raise", "repeat", "skip"] = "raise"
    ) -> None:
        """Make the next loop go on from a saved place, on any number of workers and ranks.

        If stages, weights or a mix's sources have changed, `on_change` says what becomes of the
        windows that were open: "repeat" does them again and loses no row, and "skip" passes over
        them and gives none twice. A warning counts the rows.
        """
        one_of(("raise", "repeat", "skip"), on_change=on_change)
        self._driver.load_state_dict(state, on_change)
        if self._length:
            self._length.forget_loops()

    def count_batches(self) -> int:
        """The exact steps in the coming epoch, by reading it. Every rank must call this."""
        return scans.count_steps(self._driver, self._driver.upcoming())

    def estimate_batches(self) -> int:
        """Roughly the steps in an epoch, from a sample of blocks. It is the same on every rank."""
        return scans.estimate_steps(self._driver)


def _check_silent_ranks(uneven: str | None, group: Any, shard_ranks: bool) -> None:
    if group is not None or not shard_ranks:
        raise ValueError("rank and world_size say who reads what. Leave group and shard_ranks out.")
    if uneven in ("fill", "drop"):
        raise ValueError(
            f'uneven="{uneven}" needs a process group, as ranks that are given rank and world_size'
            " do not talk. For equal steps without one, end the pipe with .repeat().take(n)."
        )


def _process_group(group: Any) -> Any:
    if not isinstance(group, DeviceMesh):
        return group
    if group.ndim != 1:
        raise ValueError(
            f"group: the mesh has {group.ndim} dimensions. Pass its data-parallel one, such as"
            ' mesh["dp"].'
        )
    return group.get_group()


def _collated(
    pipe: BatchMethods, size: int | None, drop_last: bool, function: Callable[[Any], Any] | None
) -> Recipe:
    """Apply torch's `batch_size` and `collate_fn`, as stages that come before delivery."""
    recipe = pipe._recipe
    if drop_last and size is None:
        raise ValueError(
            "drop_last needs batch_size. For a batched pipe, pass drop_last=True to its batch or"
            " bucket_by_length."
        )
    if size is None and function is None:
        return recipe
    if size is not None and recipe.batching:
        raise ValueError(f"the pipe is batched by {recipe.batching}. Leave batch_size out.")
    if size is None and not recipe.batching:
        raise ValueError("collate_fn needs batches. Pass batch_size too.")
    if size is not None and recipe.limits != Limits():
        raise ValueError("take and repeat count steps. Call batch on the pipe before them.")
    pipe = type(pipe)(recipe.without_delivery())
    pipe = pipe if size is None else pipe.batch(size, drop_last=drop_last)
    if function is not None:
        options = {"fn": function, "batched": False, "random": False, "seed": 0}
        pipe = pipe._then(RowMethods.map, options, on_rows=size is not None)
    return pipe._recipe
