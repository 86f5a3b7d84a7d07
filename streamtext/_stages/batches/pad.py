"""Batch stages that turn a column of rows into each batch's tensors.

A layout serves many batches in one call: it fills one buffer, and each batch gets a slice of it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from ..._base.arrays import Array, is_list, is_number, offsets_of, to_arrow
from ..._base.errors import quoted
from ..._base.ranges import Ranges, widened
from ..windows.chunked import Chunked


class Cut(NamedTuple):
    """Batch i holds the window's rows order[bounds[i]:bounds[i + 1]]."""

    order: Array
    bounds: Array
    real: Array | None = None  # False for each entry of `order` that only completes a batch

    @property
    def batches(self) -> int:
        return len(self.bounds) - 1

    def reordered(self, batches: Array) -> "Cut":
        sizes = np.diff(self.bounds)[batches]
        bounds = offsets_of(sizes, np.int64)

        def moved(values: Array) -> Array:
            out = np.empty(len(values), values.dtype)
            Ranges.within(values, self.bounds[batches], sizes).copy(bounds[:-1], out)
            return out

        return Cut(moved(self.order), bounds, None if self.real is None else moved(self.real))

    def part(self, start: int, stop: int) -> "Cut":
        bounds = self.bounds[start : stop + 1]
        rows = slice(bounds[0], bounds[-1])
        return Cut(
            self.order[rows], bounds - bounds[0], None if self.real is None else self.real[rows]
        )


class Laid(NamedTuple):
    """Each entry has one item for each batch."""

    values: dict[str, Sequence[Any]]
    tokens: Array | int = 0
    cells: Array | int = 0  # the tokens and their padding


Layout = Callable[[str, Chunked, Cut], Laid]


@dataclass(frozen=True)
class Pad:
    value: float
    side: str
    length: int | None
    multiple_of: int
    mask: bool

    def widths(self, longest: Array) -> Array:
        """The width of a batch whose longest row is this long."""
        if self.length is not None:
            if longest.max(initial=0) > self.length:
                raise ValueError(f"a row has {longest.max()} tokens. Truncate it first")
            longest = np.full_like(longest, self.length)
        return -(-longest // self.multiple_of) * self.multiple_of

    def __call__(self, name: str, column: Chunked, cut: Cut) -> Laid:
        rows = column.ranges.take(cut.order)
        check_padding(name, rows.dtype, self.value)
        sizes = np.diff(cut.bounds)
        widths = self.widths(np.maximum.reduceat(rows.lengths, cut.bounds[:-1]))
        row_widths = np.repeat(widths, sizes)
        margins = (row_widths - rows.lengths) * (self.side == "left")
        row_starts = np.cumsum(row_widths) - row_widths
        cells = rows.placed(row_starts + margins, int(row_widths.sum()), self.value)
        values: dict[str, Sequence[Any]] = {
            name: matrices(cells, sizes, widths),
            f"{name}_lengths": vectors(rows.lengths, cut.bounds),
        }
        if self.mask:
            runs = np.column_stack([margins, rows.lengths, row_widths - margins - rows.lengths])
            mask = np.repeat(np.tile([False, True, False], len(runs)), runs.ravel())
            values[f"{name}_mask"] = matrices(mask, sizes, widths)
        return Laid(values, np.add.reduceat(rows.lengths, cut.bounds[:-1]), sizes * widths)


def check_padding(name: str, dtype: np.dtype[Any], padding: float) -> None:
    if dtype.kind != "f" and not float(padding).is_integer():
        raise TypeError(f"{quoted(name)} holds whole numbers, so {padding} cannot pad it")


def flatten(name: str, column: Chunked, cut: Cut) -> Laid:
    ids, offsets = column.ranges.take(cut.order).end_to_end()
    edges = offsets[cut.bounds]
    within = offsets[:-1] - np.repeat(edges[:-1], np.diff(cut.bounds))
    values: dict[str, Sequence[Any]] = {
        name: vectors(ids, edges),
        f"{name}_offsets": vectors(within, cut.bounds),
    }
    return Laid(values, np.diff(edges), np.diff(edges))


def as_stored(name: str, column: Chunked, cut: Cut) -> Laid:
    """For a column that no stage lays out: numbers as tensors, and anything else as lists."""
    kind, bounds = column.type, cut.bounds.tolist()
    if is_number(kind):
        numbers = column.numbers.take(cut.order)
        return Laid({name: vectors(numbers.astype(widened(numbers.dtype), copy=False), cut.bounds)})
    if is_list(kind) and is_number(kind.value_type):
        ids, offsets = column.ranges.take(cut.order).end_to_end()
        tokens = np.diff(offsets[cut.bounds])
        if pa.types.is_fixed_size_list(kind):
            widths = np.full(cut.batches, kind.list_size)
            return Laid({name: matrices(ids, np.diff(cut.bounds), widths)}, tokens, tokens)
        each = vectors(ids, offsets)
        return Laid({name: [each[a:b] for a, b in pairwise(bounds)]}, tokens, tokens)
    items = column.whole.take(to_arrow(cut.order)).to_pylist()
    return Laid({name: [items[a:b] for a, b in pairwise(bounds)]})


def vectors(values: Array, bounds: Array) -> list[torch.Tensor]:
    return [torch.from_numpy(values[a:b]) for a, b in pairwise(bounds.tolist())]


def matrices(cells: Array, heights: Array, widths: Array) -> list[torch.Tensor]:
    edges = pairwise([0, *np.cumsum(heights * widths).tolist()])
    shapes = zip(heights.tolist(), widths.tolist(), strict=True)
    return [
        torch.from_numpy(cells[a:b].reshape(shape))
        for (a, b), shape in zip(edges, shapes, strict=True)
    ]
