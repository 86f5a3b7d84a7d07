"""`pad` and `flatten`: turning a column of lists into each batch's tensors."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..._base.arrays import Array, Int64s
from ..._base.errors import at_least, one_of, quoted
from ..._base.jit import brief_kernel
from ..._base.ranges import Ranges, widened
from ..call import Call, Phase
from ..columns import Column
from ..recipe import Recipe
from ..step import Step
from ..windows.window import Chunked, Collated, Grouping, numbers_in
from .collate import check_padding, matrices, vectors


def add_pad(
    recipe: Recipe,
    call: Call,
    columns: tuple[str, ...],
    value: float | Mapping[str, float] | None,
    side: str,
    length: int | None,
    multiple_of: int,
    mask: bool,
) -> Recipe:
    at_least(1, length=length, multiple_of=multiple_of)
    one_of(("left", "right"), side=side)
    recipe.allow(call, Phase.LAYOUT)
    known = recipe.columns.require(call, columns, "ids")
    values = value if isinstance(value, Mapping) else dict.fromkeys(columns, value)
    for name in values.keys() - set(columns):
        raise ValueError(f"{call}: {quoted(name)} has a value, but is not among the columns.")
    layouts = dict(recipe.layouts)
    for name in columns:
        padding = known[name].pad_value(call, name, values.get(name))
        pad = Pad(padding, side, length, multiple_of, mask)
        layouts[name] = Step(call, pad, (name,), padding=pad)
        added = {name: Column("matrix", known[name].codec), f"{name}_lengths": Column("vector")}
        known = known.updated(added | ({f"{name}_mask": Column("matrix")} if mask else {}))
    return recipe.then(call, Phase.LAYOUT, layouts=layouts, columns=known)


@dataclass(frozen=True)
class Pad:
    value: float
    side: str
    length: int | None
    multiple_of: int
    mask: bool
    mask_type: type = np.bool_

    def widths(self, longest: Array) -> Array:
        """The width of a batch whose longest row is this long."""
        if self.length is not None:
            if longest.max(initial=0) > self.length:
                raise ValueError(f"a row has {longest.max()} tokens. Truncate it first")
            longest = np.full_like(longest, self.length)
        return -(-longest // self.multiple_of) * self.multiple_of

    def _widths_of(self, name: str, longest: Array, given: Array | None) -> Array:
        if given is None or self.length is not None:
            return self.widths(longest)
        for batch in np.flatnonzero(longest > given)[:1]:
            raise ValueError(
                f"a row of {quoted(name)} has length {longest[batch]}, in a batch of length"
                f" {given[batch]}. Name it among the columns of bucket_by_length"
            )
        return given

    def __call__(self, name: str, column: Chunked, batches: Grouping) -> Collated:
        free = self.length is None and self.multiple_of == 1 and batches.widths is None
        if free and len(column) == len(batches.order) == 1 and batches.real is None:
            return self._alone(name, numbers_in(column.for_tensors.whole)[0])
        rows = column.ranges.take(batches.order)
        check_padding(name, rows.dtype, self.value)
        bounds = np.asarray(batches.bounds, np.int64)
        heights = bounds[1:] - bounds[:-1]
        longest, tokens = np.empty((2, batches.size), np.int64)
        _measure(rows.lengths, bounds, longest, tokens)
        widths = np.asarray(self._widths_of(name, longest, batches.widths), np.int64)
        targets = np.empty(len(rows.lengths), np.int64)
        size = _lay_out(rows.lengths, bounds, widths, self.side == "left", targets)

        values: dict[str, Iterable[Any]] = {
            name: matrices(rows.placed(targets, size, self.value), heights, widths),
            f"{name}_lengths": vectors(rows.lengths, bounds),
        }
        if self.mask:
            ones = np.ones(longest.max(), self.mask_type)
            mask = Ranges.within(ones, np.zeros_like(targets), rows.lengths)
            values[f"{name}_mask"] = matrices(mask.placed(targets, size, 0), heights, widths)
        if batches.real is not None:  # a repeat that completes a batch counts as padding
            tokens = np.add.reduceat(rows.lengths * batches.real, bounds[:-1])
        return Collated(values, tokens, heights * widths)

    def _alone(self, name: str, row: Array) -> Collated:
        """A server's one row needs no padding, and planning some would take a third of its time."""
        check_padding(name, row.dtype, self.value)
        cells = row.astype(widened(row.dtype))[None]
        arrays = {name: cells, f"{name}_lengths": np.array([len(row)])}
        if self.mask:
            arrays[f"{name}_mask"] = np.ones(cells.shape, self.mask_type)
        values: dict[str, Iterable[Any]] = {
            key: [torch.from_numpy(each)] for key, each in arrays.items()
        }
        return Collated(values, len(row), len(row))


@brief_kernel
def _measure(lengths: Int64s, bounds: Int64s, longest: Int64s, tokens: Int64s) -> None:
    for batch in range(len(longest)):
        most = total = 0
        for row in range(np.uint64(bounds[batch]), np.uint64(bounds[batch + 1])):
            most = max(most, lengths[row])
            total += lengths[row]
        longest[batch] = most
        tokens[batch] = total


@brief_kernel
def _lay_out(lengths: Int64s, bounds: Int64s, widths: Int64s, left: bool, targets: Int64s) -> int:
    """Note where each row's first token goes, and return the number of cells."""
    size = 0
    for batch in range(len(widths)):
        for row in range(np.uint64(bounds[batch]), np.uint64(bounds[batch + 1])):
            targets[row] = size + (widths[batch] - lengths[row] if left else 0)
            size += widths[batch]
    return size


def add_flatten(recipe: Recipe, call: Call, column: str) -> Recipe:
    recipe.allow(call, Phase.LAYOUT)
    known = recipe.columns.require(call, [column], "ids")
    added = {column: Column("vector", known[column].codec), f"{column}_offsets": Column("vector")}
    steps = {**recipe.layouts, column: Step(call, flatten, (column,))}
    return recipe.then(call, Phase.LAYOUT, layouts=steps, columns=known.updated(added))


def flatten(name: str, column: Chunked, batches: Grouping) -> Collated:
    ids, offsets = column.ranges.take(batches.order).end_to_end()
    edges = offsets[batches.bounds]
    within = offsets[:-1] - np.repeat(edges[:-1], np.diff(batches.bounds))
    values: dict[str, Iterable[Any]] = {
        name: vectors(ids, edges),
        f"{name}_offsets": vectors(within, batches.bounds),
    }
    return Collated(values, np.diff(edges), np.diff(edges))
