"""`trace=True`: giving each step the origins of its rows, and keeping them through batch stages."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from ..._sources.origins import Address, Lost, Origin, Origins
from ..._stages.batches.batch import Batch
from ..._stages.batches.collate import Item, StoredRows
from ..._stages.step import BatchStep, Context
from ..._stages.windows.window import Grouping, Window
from ..fetch import BlockInfo
from ..plan import Plan
from ..program import Outcome

_LOST = Lost("a function on batches; loader.origins has the rows that it was given")


def origins_of(plan: Plan, branch: int, block: BlockInfo, outcome: Outcome) -> Origins | None:
    """Of a block's rows, if the pipe is traced."""
    if outcome.trace is None or outcome.rows is None:
        return None
    lineage, digest = outcome.trace
    mix = plan.recipe.mix
    source = plan.recipe.branches[branch].source
    name = mix.names[branch] if mix and mix.names else branch
    if lineage.positions is None:
        file = None if block.files else source.file_of(block.file, None)
        return Origins.lost(Lost(lineage.lost_by, name, file), len(outcome.rows))
    runs = plan.runs_in(branch, block.bundle)
    size = plan.sizes[branch].block
    address = Address(source, name, runs, size, block.number, block.file, block.files, digest)
    return Origins.within(address, lineage.positions)


def traced(items: Iterator[Item], window: Window, first: int) -> Iterator[Item]:
    """The window's steps from number `first` on, each with its origins."""
    steps = window.batches or Grouping(window.order, np.arange(len(window.order) + 1))
    for number, item in enumerate(items, first):
        origins = _origins(window, steps.part(number, number + 1))
        if isinstance(item.value, Batch):
            item.value.origins = origins
        yield item._replace(origins=origins)


def _origins(window: Window, step: Grouping) -> list[list[Origin]]:
    assert window.origins
    places, rows, *_ = window.rows.contents(step.order)
    each = window.origins[rows].each()
    edges = places.searchsorted(np.arange(len(step.order) + 1)).tolist()
    origins = [each[start:stop] for start, stop in pairwise(edges)]
    if step.real is None or isinstance(window.rows, StoredRows):
        return origins
    # A packed row that only completes a batch is all padding.
    return [own if real else [] for own, real in zip(origins, step.real.tolist(), strict=True)]


def run(step: BatchStep, batch: Any, context: Context) -> Any:
    """Run a batch stage. Its result keeps the origins if the rows are where they were."""
    origins = vars(batch).get("origins") if isinstance(batch, Batch) else None
    before = _columns(batch, len(origins)) if origins and step.foreign else None
    result = step.run(batch, context)
    if isinstance(result, Batch):
        vars(result).pop("origins", None)
        if origins and (before is None or _stayed(before, result)):
            result.origins = origins
    return result


def handed_over(value: Any, origins: list[list[Origin]]) -> None:
    """Mark the rows of a batch that has lost its origins as unknown."""
    if isinstance(value, Batch) and "origins" not in vars(value):
        value.origins = [[Origin(_LOST)] for _ in origins]


def _columns(batch: Batch, rows: int) -> dict[str, tuple[Any, Any]]:
    """Each column that has an item for each row, and a copy, as a function may work in place."""
    return {
        name: (value, value.clone() if isinstance(value, torch.Tensor) else list(value))
        for name, value in batch.items()
        if _length(value) == rows
    }


def _stayed(before: Mapping[str, tuple[Any, Any]], after: Batch) -> bool:
    """Whether some column was handed on untouched, and no other was cut short or rearranged.

    One that is untouched proves little alone: a function that sorts may forget a `text_lengths`.
    """
    for name, (_, old) in before.items():
        new = after.get(name, old)
        if _length(new) not in (None, len(old)) or _rearranged(new, old):
            return False
    handed_on = set(map(id, after.values()))
    return any(id(own) in handed_on and _equal(own, old) for own, old in before.values())


def _length(value: Any) -> int | None:
    sized = isinstance(value, list) or (isinstance(value, torch.Tensor) and value.ndim)
    return len(value) if sized else None


def _equal(column: Any, old: Any) -> bool:
    if isinstance(old, torch.Tensor):
        return torch.equal(column, old)
    return list(map(id, column)) == list(map(id, old))


def _rearranged(new: Any, old: Any) -> bool:
    """Whether it holds only rows that it held before, but not in the same places."""
    if _length(new) is None or (type(new) is type(old) and _equal(new, old)):
        return False
    after, before = _spelt(new), _spelt(old)
    return after != before and set(after) <= set(before)


def _spelt(column: Any) -> list[str]:
    return [repr(row.tolist() if isinstance(row, torch.Tensor) else row) for row in column]
