"""From a window to its steps. Many batches are made at once, as slices of one buffer."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from ..._base.arrays import Array, is_list, is_number, offsets_of, to_arrow
from ..._base.errors import StageError, quoted
from ..._base.python_values import python_values
from ..._base.ranges import widened
from ..._sources.origins import Origin
from ..step import Step
from ..windows.window import Chunked, Collated, Contents, Grouping, Layout, Window
from .batch import ROW_MASK, Batch

# Batches are built in groups: large enough to share the overhead, small enough to stay in cache.
_GROUP_BYTES, _GROUP_BATCHES, _GROUP_ROWS = 1 << 20, 128, 1024
# A window's first group shows how much padding there is. The rest are sized by their cells, up to
# this many times the first.
GROUP_CELLS = 1 << 20
_GROWTH = 3

CELL = 8  # bytes. Text, which has no cells, is weighed by its size


class Item(NamedTuple):
    """One step's batch or row, with its measures."""

    value: Any
    rows: int
    tokens: int
    cells: int
    size: int = 0  # roughly the bytes of its rows, going by its window's average
    sources: Sequence[Any] = ()  # in a mix, its `Tally`; for a group of rows, each one's
    origins: list[list[Origin]] | None = None  # of each row, if the pipe is traced


class Group(NamedTuple):
    """Batches whose cells have been filled in."""

    items: Iterator[Item]
    cells: int  # with text counted by its size
    steps: int


MakeGroup = Callable[[], Group]


def items_in(makers: Iterable[MakeGroup]) -> Iterator[Item]:
    for make in makers:
        # The list keeps a tensor that a stage drops. To free it would wake the loop for each batch.
        yield from list(make().items)


def as_one(make: MakeGroup) -> Item:
    """An item whose value gives the group's own, and whose `rows` are the number of those."""
    group = make()
    return Item(group.items, group.steps, 0, group.cells)


class Collation:
    """Divides a window's batches into groups, which any threads may make."""

    def __init__(self, window: Window, layouts: Mapping[str, Step[Layout]]) -> None:
        assert window.batches
        self._window = window
        self._batches = window.batches
        self._layouts = layouts
        self._row_size = _row_size(window)
        groups = max(round(_size(window) / _GROUP_BYTES), 1)
        self._count = min(-(-window.batches.size // groups), _GROUP_BATCHES)  # in the next group
        self._most = self._count * _GROWTH

    def parts(self, first: int) -> Iterator[Window]:
        """The window with each group's batches alone, from batch number `first` on."""
        while first < self._batches.size:
            part = self._batches.part(first, first + self._count)
            first += part.size
            yield replace(self._window, batches=part)

    def group(self, part: Window) -> Group:
        batches = part.batches
        assert batches
        collated = part.rows.collate(batches, self._layouts)
        cells = max(int(np.sum(collated.cells)), 1)
        self._count = min(max(GROUP_CELLS * batches.size // cells, 1), self._most)
        text = len(batches.order) * self._row_size // CELL
        return Group(_batches(collated, batches, self._row_size), max(cells, text), batches.size)


def uncollated(window: Window, first: int) -> Iterator[Item]:
    """Its batches as lists of rows, or else its rows, from number `first` on."""
    rows = window.rows
    batches = window.batches
    if batches is None:
        for group in row_groups(window, first):
            yield from one_by_one(group)
        return
    row_size = _row_size(window)
    for start, stop in pairwise(batches.bounds[first:].tolist()):
        own = list(rows.dicts(batches.order[start:stop]))
        size = stop - start
        if batches.real is not None:
            real = batches.real[start:stop].tolist()
            own = [{**row, ROW_MASK: flag} for row, flag in zip(own, real, strict=True)]
            size = sum(real)
        yield Item(own, size, 0, 0, len(own) * row_size)


def row_groups(window: Window, first: int) -> Iterator[Item]:
    """Its rows from number `first` on, many in each item."""
    order = window.order
    count = min(max(_GROUP_BYTES * len(order) // max(_size(window), 1), 1), _GROUP_ROWS)
    row_size = _row_size(window)
    for start in range(first, len(order), count):
        own = order[start : start + count]
        yield Item(window.rows.dicts(own), len(own), 0, 0, len(own) * row_size)


def one_by_one(group: Item) -> Iterator[Item]:
    sources = group.sources or repeat(())
    measured = zip(group.value, repeat(1), repeat(0), repeat(0), repeat(0), sources, repeat(None))
    return map(tuple.__new__, repeat(Item), measured)  # as `Item._make`, with no Python in it


def _size(window: Window) -> int:
    return sum(column.nbytes for column in window.rows.columns.values())


def _row_size(window: Window) -> int:
    return _size(window) // max(len(window.order), 1)


def _batches(collated: Collated, part: Grouping, row_size: int) -> Iterator[Item]:
    (values, tokens, cells), sizes = collated, np.diff(part.bounds)
    if part.real is not None:
        _add(values, {ROW_MASK: vectors(part.real, part.bounds)})
        sizes = np.add.reduceat(part.real.astype(np.int64), part.bounds[:-1])
    batches = map(Batch, map(zip, repeat(values), zip(*values.values(), strict=True)))
    return map(Item, batches, *np.array([sizes, tokens, cells, sizes * row_size]).tolist())


def _add(values: dict[str, Iterable[Any]], more: Mapping[str, Iterable[Any]]) -> None:
    for name in more:
        if name in values:
            raise ValueError(f"two columns would be named {quoted(name)}. Rename the stored one")
    values.update(more)


class StoredRows(NamedTuple):
    """Rows as they were read."""

    columns: Mapping[str, Chunked]

    @classmethod
    def of(cls, table: pa.Table) -> "StoredRows":
        return cls(dict(zip(table.column_names, map(Chunked, table.columns), strict=True)))

    def taken(self, order: Array) -> pa.RecordBatch:
        rows = pa.record_batch({name: column.whole for name, column in self.columns.items()})
        return rows.take(to_arrow(order))

    def dicts(self, order: Array) -> Iterator[dict[str, Any]]:
        """Each is made when asked for, as rows that wait would keep the garbage collector busy."""
        if len(order) and (np.diff(order) == 1).all():
            columns = [each.whole.slice(order[0], len(order)) for each in self.columns.values()]
        else:
            columns = self.taken(order).columns
        values = zip(*map(python_values, columns), strict=True)
        return map(dict, map(zip, repeat(list(self.columns)), values))

    def contents(self, order: Array) -> Contents:
        return Contents(np.arange(len(order)), order)

    def collate(self, batches: Grouping, layouts: Mapping[str, Step[Layout]]) -> Collated:
        values: dict[str, Iterable[Any]] = {}
        tokens = cells = np.zeros(batches.size, np.int64)
        for name, column in self.columns.items():
            layout = layouts.get(name)
            try:
                made = (layout.run if layout else as_stored)(name, column, batches)
                _add(values, made.values)
            except (TypeError, ValueError) as error:
                stage = layout.label if layout else f"batching column {quoted(name)}"
                raise StageError._in(stage, "a batch", str(error)) from None
            tokens, cells = tokens + made.tokens, cells + made.cells
        return Collated(values, tokens, cells)


def as_stored(name: str, column: Chunked, batches: Grouping) -> Collated:
    """For a column that no stage lays out: numbers as tensors, and anything else as lists."""
    exact, column = column, column.for_tensors
    kind, bounds = column.type, batches.bounds.tolist()
    if is_number(kind):
        numbers = column.numbers.take(batches.order)
        return Collated(
            {name: vectors(numbers.astype(widened(numbers.dtype), copy=False), batches.bounds)}
        )
    if is_list(kind) and is_number(kind.value_type):
        ids, offsets = column.ranges.take(batches.order).end_to_end()
        tokens = np.diff(offsets[batches.bounds])
        if pa.types.is_fixed_size_list(kind):
            widths = np.full(batches.size, kind.list_size)
            return Collated({name: matrices(ids, np.diff(batches.bounds), widths)}, tokens, tokens)
        return Collated({name: _slices(list(vectors(ids, offsets)), bounds)}, tokens, tokens)
    items = list(python_values(exact.whole, batches.order))
    return Collated({name: _slices(items, bounds)})


def check_padding(name: str, dtype: np.dtype[Any], padding: float) -> None:
    if dtype.kind != "f" and not float(padding).is_integer():
        raise TypeError(f"{quoted(name)} holds whole numbers, so {padding} cannot pad it")


def vectors(values: Array, bounds: Array) -> Iterator[torch.Tensor]:
    return map(torch.from_numpy, _slices(values, bounds.tolist()))


def matrices(cells: Array, heights: Array, widths: Array) -> Iterator[torch.Tensor]:
    flat = _slices(cells, offsets_of(heights * widths, np.int64).tolist())
    return map(torch.from_numpy, map(np.ndarray.reshape, flat, heights.tolist(), widths.tolist()))


def _slices(values: Array | list[Any], bounds: list[int]) -> Iterator[Any]:
    return map(values.__getitem__, map(slice, bounds, bounds[1:]))
