"""The batches of some windows, on their device. Each says which window it is from."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...._base.arrays import Array, to_arrow
from ...._base.errors import StageError
from ...._base.threads import Background, Cleanup, trimmed_afterwards
from ...._stages.batches.batch import Batch
from ...._stages.batches.collate import Item
from ...._stages.recipe import Recipe
from ...._stages.step import Counts, new_counts
from ...._stages.windows.window import Window
from ...._stored.predictions import Key
from ...batch_stages import BatchStages
from ...deliver import CELLS_AHEAD, delivery_for
from ...plan import Plan, Share
from ...read import Chunk
from ...window import Lane, WindowBatches, open_lanes
from ...work import Workers
from .recipes import kept_by_builder
from .sections import Portion


@dataclass(frozen=True)
class _InOrder(Plan):
    """One lane of chosen windows. Random row stages draw as they do in a loop over the pipe."""

    portions: Mapping[int, Portion] = field(default_factory=dict)  # by source

    @property
    def open_runs(self) -> int:
        return 1

    def seed(self, *place: str | int) -> None:
        return None

    def share(self, branch: int, lane: int, cycle: int) -> Share:
        return self.portions[branch].share


@dataclass(frozen=True)
class Unit:
    """A window, as the work to be done. Its results are laid end to end in the batches' order."""

    key: Key
    last: bool  # of its section
    stored: int  # how much of the source's listed size it accounts for
    size: int = 0  # in batches
    window: Window | None = None

    @cached_property
    def bounds(self) -> list[int]:
        """Where each batch's results start, and the last one's end."""
        assert self.window
        assert self.window.batches
        return self.window.batches.bounds[: self.size + 1].tolist()

    @cached_property
    def order(self) -> Array:
        """The results' numbers in the source's order, without repeats that complete a batch."""
        assert self.window
        assert self.window.batches
        rows, _, real, _ = self.window.batches.part(0, self.size)
        numbers = np.arange(len(rows)) if real is None else np.flatnonzero(real)
        return numbers[np.argsort(rows[numbers])]

    def columns(self, names: Sequence[str]) -> dict[str, pa.Array]:
        """Those of these that it stores, in the source's order, and neither widened nor padded."""
        assert self.window
        assert self.window.batches
        stored = self.window.rows.columns
        rows = to_arrow(self.window.batches.order[self.order])
        return {name: stored[name].whole.take(rows) for name in names if name in stored}


class Step(NamedTuple):
    unit: Unit
    number: int = 0
    untouched: Sequence[str] = ()  # the batch's extras that no function has made or replaced

    @property
    def rows(self) -> int:
        return self.unit.bounds[self.number + 1] - self.unit.bounds[self.number]

    def failure(self, cause: str, stage: str = "predict") -> StageError:
        """It names the batch's first row."""
        window = self.unit.window
        assert window
        assert window.batches
        assert window.origins
        rows = window.batches.part(self.number, self.number + 1).order
        [origin] = window.origins[rows[:1]].each()
        place = ", ".join(filter(None, [origin.file, origin.place])) or "a place that is not known"
        where = f"a batch of {self.rows:,} rows, the first from {place}"
        error = StageError._in(stage, where, cause, origin.file)
        error.place = origin.place
        return error


@contextmanager
def batches_of(
    recipe: Recipe, epoch: int, portions: Sequence[Portion], start_workers: Callable[[], Workers]
) -> Iterator[Iterator[tuple[Step, Batch]]]:
    """`portions` has one for each source. A window with no rows gives one empty batch."""
    sizes = tuple(each.whole.sizes for each in portions)
    plan = _InOrder(recipe, sizes, epoch, lanes=1, portions=dict(enumerate(portions)))
    counts = new_counts()
    stages = BatchStages(plan, counts)
    delivery = delivery_for(recipe, stages, may_group=False)
    with trimmed_afterwards(), Cleanup() as stack:
        workers = stack.enter_context(closing(start_workers()))
        # The readers must stop first, as the other threads may be waiting for them.
        threads = stack.enter_context(ExitStack())
        lane = open_lanes(stack, plan, {0: ()}, workers, counts)[0]
        items = Background(_items(plan, lane, stages, counts), CELLS_AHEAD, delivery.weight)
        threads.callback(items.close)
        yield ((item.sources[0], item.value) for item in delivery.all(items, threads))


def _items(
    plan: _InOrder, lane: Lane, stages: BatchStages, counts: Counts
) -> Generator[Item, None, None]:
    """All that the batching thread does."""
    left = plan.recipe.limits.per_epoch
    windows = _windows(plan, lane)
    while left != 0 and (window := next(windows, None)):
        key, last, chunks = window
        made = WindowBatches(plan, key.section, key.number, [chunks], counts)
        unit = Unit(key, last, made.stored)
        if not made.size:
            yield Item(Batch(), 0, 0, 0, sources=[Step(unit)])
            continue
        unit = replace(unit, size=min(made.size, left or made.size), window=made.window)
        left = left and left - unit.size
        yield from _staged(plan.recipe, unit, made, stages)
        del window, chunks, made, unit  # before the next one is gathered


def _windows(plan: _InOrder, lane: Lane) -> Iterator[tuple[Key, bool, list[Chunk]]]:
    """Each one's key, whether it ends its section, and its chunks."""
    for source, portion in plan.portions.items():
        chunks = iter(lane.readers[source].take, None)
        for key, group in groupby(chunks, lambda _: portion.next_key()):  # noqa: B023
            own = list(group)
            yield key, portion.is_last(key), own
        yield from ((key, True, []) for key in portion.blank())


def _staged(recipe: Recipe, unit: Unit, made: WindowBatches, stages: BatchStages) -> Iterator[Item]:
    kept = kept_by_builder(recipe)
    users = [step.label for step in recipe.batch_steps if step.foreign]
    if not users:  # only the check of a user's function needs each row's origin
        made.window = replace(made.window, origins=None)
    for number, item in zip(range(unit.size), made.items(0), strict=False):
        given: dict[str, Any] = dict(item.value)
        item = stages.early(item, unit.key.section, unit.key.number << 32 | number)
        attributes = vars(item.value) if isinstance(item.value, Batch) else {}
        if users and not attributes.pop("origins", None):
            cause = (
                "predict cannot tell that the function left each row in its place. Return a dict"
                " that keeps one of the batch's columns as it is, or call the function inside fn."
            )
            raise Step(unit, number).failure(cause, ".".join(users))
        extras = attributes.get("extras", {})
        untouched = [name for name in extras if extras[name] is given.get(name)]
        yield Item(*item[:5], [Step(unit, number, [*untouched, *kept])])
