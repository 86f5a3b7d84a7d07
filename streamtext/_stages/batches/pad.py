"""`pad` and `flatten`: turning a column of lists into each batch's tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import at_least, one_of, quoted
from ..._base.names import call, shown
from ..columns import Column
from ..recipe import Phase, Recipe
from ..step import Step
from ..windows.bucket import Bucketing, FixedShapes
from ..windows.window import Chunked, Collated, Grouping, WindowStep
from .collate import check_padding, matrices, vectors
from .functions import Renaming


def add_pad(
    recipe: Recipe,
    names: tuple[str, ...],
    value: float | Mapping[str, float] | None,
    side: str,
    length: int | None,
    multiple_of: int,
    mask: bool,
) -> Recipe:
    at_least(1, length=length, multiple_of=multiple_of)
    one_of(("left", "right"), side=side)
    shape = {"length": length, "multiple_of": multiple_of > 1 and multiple_of}
    label = call(
        "pad", shown(names), value=value, side=side != "right" and side, **shape, mask=mask
    )
    recipe.allow(label, Phase.LAYOUT)
    known = recipe.columns.require(label, names, "ids")
    values = value if isinstance(value, Mapping) else dict.fromkeys(names, value)
    for name in values.keys() - set(names):
        raise ValueError(f"{label}: {quoted(name)} has a value, but is not among the columns.")
    steps = dict(recipe.layouts)
    windows = recipe.window_steps
    for name in names:
        padding = known[name].pad_value(label, name, values.get(name))
        layout = Pad(padding, side, length, multiple_of, mask)
        steps[name] = Step(label, layout, (name,))
        added = {name: Column("matrix", known[name].codec), f"{name}_lengths": Column("vector")}
        known = known.updated(added | ({f"{name}_mask": Column("matrix")} if mask else {}))
        windows = with_budget(windows, label, name, layout)
    return recipe.then(label, Phase.LAYOUT, layouts=steps, window_steps=windows, columns=known)


def with_budget(
    steps: tuple[WindowStep, ...], label: str, name: str, pad: "Pad"
) -> tuple[WindowStep, ...]:
    """Tell `bucket_by_length` how a column is padded, by the name that it has there."""
    *earlier, last = steps
    if isinstance(last.run, Renaming):
        name = next((old for old, new in last.run.names.items() if new == name), name)
        return (*with_budget(tuple(earlier), label, name, pad), last)
    if isinstance(last.run, FixedShapes):
        _check_agreement(label, name, pad, last.run)
    elif isinstance(last.run, Bucketing) and name in last.run.columns:
        last = replace(last, run=replace(last.run, columns={**last.run.columns, name: pad}))
    return (*earlier, last)


def _check_agreement(label: str, name: str, pad: "Pad", shapes: FixedShapes) -> None:
    if pad.length is not None and name in shapes.columns:
        raise ValueError(
            f"{label}: the lengths of bucket_by_length already decide how wide {quoted(name)} is."
            " Leave out length, or lengths."
        )
    if pad.length is None and any(each % pad.multiple_of for each in shapes.lengths):
        raise ValueError(
            f"{label}: the lengths of bucket_by_length, {list(shapes.lengths)}, are not all"
            f" multiples of {pad.multiple_of}. Choose some that are, or leave out multiple_of."
        )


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
            mask = np.repeat(np.tile(np.array([0, 1, 0], self.mask_type), len(runs)), runs.ravel())
            values[f"{name}_mask"] = matrices(mask, sizes, widths)
        # A repeat that completes a batch counts as padding.
        tokens = rows.lengths if batches.real is None else rows.lengths * batches.real
        return Collated(values, np.add.reduceat(tokens, batches.bounds[:-1]), sizes * widths)


def add_flatten(recipe: Recipe, column: str) -> Recipe:
    label = call("flatten", column)
    recipe.allow(label, Phase.LAYOUT)
    known = recipe.columns.require(label, [column], "ids")
    added = {column: Column("vector", known[column].codec), f"{column}_offsets": Column("vector")}
    steps = {**recipe.layouts, column: Step(label, flatten, (column,))}
    return recipe.then(label, Phase.LAYOUT, layouts=steps, columns=known.updated(added))


def flatten(name: str, column: Chunked, batches: Grouping) -> Collated:
    ids, offsets = column.ranges.take(batches.order).end_to_end()
    edges = offsets[batches.bounds]
    within = offsets[:-1] - np.repeat(edges[:-1], np.diff(batches.bounds))
    values: dict[str, Sequence[Any]] = {
        name: vectors(ids, edges),
        f"{name}_offsets": vectors(within, batches.bounds),
    }
    return Collated(values, np.diff(edges), np.diff(edges))
