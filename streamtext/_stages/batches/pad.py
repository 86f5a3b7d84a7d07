"""`pad` and `flatten`: turning a column of lists into each batch's tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..._base.arrays import Array
from ..._base.errors import at_least, one_of, quoted
from ..._base.ranges import widened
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
        sizes = np.diff(batches.bounds)
        longest = np.maximum.reduceat(rows.lengths, batches.bounds[:-1])
        widths = self._widths_of(name, longest, batches.widths)
        row_widths = np.repeat(widths, sizes)
        margins = (row_widths - rows.lengths) * (self.side == "left")
        row_starts = np.cumsum(row_widths) - row_widths
        cells = rows.placed(row_starts + margins, int(row_widths.sum()), self.value)
        values: dict[str, Sequence[Any]] = {
            name: matrices(cells, sizes, widths),
            f"{name}_lengths": vectors(rows.lengths, batches.bounds),
        }
        if self.mask:
            runs = np.column_stack([margins, rows.lengths, row_widths - margins - rows.lengths])
            mask: Array = np.repeat(
                np.tile(np.array([0, 1, 0], self.mask_type), len(runs)), runs.ravel()
            )
            values[f"{name}_mask"] = matrices(mask, sizes, widths)
        # A repeat that completes a batch counts as padding.
        tokens = rows.lengths if batches.real is None else rows.lengths * batches.real
        return Collated(values, np.add.reduceat(tokens, batches.bounds[:-1]), sizes * widths)

    def _alone(self, name: str, row: Array) -> Collated:
        """A server's one row needs no padding, and planning some would take a third of its time."""
        check_padding(name, row.dtype, self.value)
        cells = row.astype(widened(row.dtype))[None]
        arrays = {name: cells, f"{name}_lengths": np.array([len(row)])}
        if self.mask:
            arrays[f"{name}_mask"] = np.ones(cells.shape, self.mask_type)
        values: dict[str, Sequence[Any]] = {
            key: [torch.from_numpy(each)] for key, each in arrays.items()
        }
        return Collated(values, len(row), len(row))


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
    values: dict[str, Sequence[Any]] = {
        name: vectors(ids, edges),
        f"{name}_offsets": vectors(within, batches.bounds),
    }
    return Collated(values, np.diff(edges), np.diff(edges))
