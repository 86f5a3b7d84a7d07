"""The batch itself: building it from a window, and the stages that act on one at a time."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise, repeat
from typing import Any, NamedTuple, Protocol, SupportsIndex

import numpy as np
import pyarrow as pa
import torch
from torch.nn.utils.rnn import PackedSequence

from ... import _pickles
from ..._base.arrays import Array, to_arrow
from ..._base.errors import no_such_column, quoted
from ..rows.functions import UserFunction
from ..step import Context, Step
from ..windows.chunked import Rows, size_of
from .pad import Cut, Laid, Layout, as_stored, vectors

ROW_MASK = "row_mask"

# Batches are built in groups: large enough to share the overhead, small enough to stay in cache.
_GROUP_BYTES, _GROUP_BATCHES, _GROUP_ROWS = 1 << 20, 128, 1024


class _FillerName(str):
    """A filler's column name. Trainers rebuild a batch from its items, which drops attributes."""


class Batch(dict[str, Any]):
    """A dict of columns: numbers as tensors, strings as lists.

    `is_filler` is true for a repeat that only keeps this rank in step with the others.

    >>> batch = next(iter(st.from_iterable([{"x": 1}, {"x": 2}]).batch(2)))
    >>> batch, batch.is_filler
    ({'x': tensor([1, 2])}, False)
    """

    @property
    def is_filler(self) -> bool:
        return any(isinstance(name, _FillerName) for name in self)

    @is_filler.setter
    def is_filler(self, filler: bool) -> None:
        spell = _FillerName if filler else str
        items = [(spell(k) if isinstance(k, str) else k, v) for k, v in self.items()]
        self.clear()
        self.update(items)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Batch":
        """A copy with every tensor on `device`."""
        return map_tensors(lambda tensor: tensor.to(device, non_blocking=non_blocking), self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if type(self) is not Batch:
            return super().__reduce_ex__(protocol)
        columns = {str(k) if isinstance(k, _FillerName) else k: v for k, v in self.items()}
        return _pickles.batch, (columns, self.is_filler, vars(self))


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Rebuild nested mappings, sequences and dataclasses with `function` applied to each tensor."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, PackedSequence):  # its batch sizes must stay on the CPU
        data, sizes, *indices = value
        return PackedSequence(function(data), sizes, *map_tensors(function, indices))
    if isinstance(value, dict | UserDict):
        result = copy.copy(value)  # keeps the class and its attributes
        for name, item in value.items():
            result[name] = map_tensors(function, item)
        return result
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        rebuilt = copy.copy(value)
        for field in dataclasses.fields(value):
            if hasattr(value, field.name):
                item = map_tensors(function, getattr(value, field.name))
                object.__setattr__(rebuilt, field.name, item)  # it may be frozen
        return rebuilt
    if isinstance(value, Mapping):
        columns = {name: map_tensors(function, item) for name, item in value.items()}
        try:
            return type(value)(columns)  # type: ignore[call-arg]
        except TypeError:
            return columns
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return value


class Item(NamedTuple):
    """One step's batch or row, with its measures."""

    value: Any
    rows: int
    tokens: int
    cells: int


class Contents(Protocol):
    """A window's rows, stored or packed."""

    @property
    def nbytes(self) -> int: ...

    def dicts(self, order: Array) -> list[dict[str, Any]]: ...


class Stored(NamedTuple):
    rows: Rows
    layouts: Mapping[str, Step[Layout]]

    @property
    def nbytes(self) -> int:
        return size_of(self.rows)

    def lay(self, cut: Cut) -> Laid:
        values: dict[str, Sequence[Any]] = {}
        tokens = cells = np.zeros(cut.batches, np.int64)
        for name, column in self.rows.items():
            layout = self.layouts.get(name) or Step(f"batching column {quoted(name)}", as_stored)
            try:
                laid = layout.run(name, column, cut)
                _add(values, laid.values)
            except (TypeError, ValueError) as error:
                raise layout.failure(error, "a batch") from None
            tokens, cells = tokens + laid.tokens, cells + laid.cells
        return Laid(values, tokens, cells)

    def dicts(self, order: Array) -> list[dict[str, Any]]:
        rows = pa.record_batch({name: column.whole for name, column in self.rows.items()})
        return rows.take(to_arrow(order)).to_pylist()


def collate(lay: Callable[[Cut], Laid], nbytes: int, cut: Cut, first: int) -> Iterator[Item]:
    """The batches of a window, from number `first` on."""
    groups = max(round(nbytes / _GROUP_BYTES), 1)
    group = min(-(-cut.batches // groups), _GROUP_BATCHES)
    for start in range(first, cut.batches, group):
        part = cut.part(start, start + group)
        values, tokens, cells = lay(part)
        sizes = np.diff(part.bounds)
        if part.real is not None:
            _add(values, {ROW_MASK: vectors(part.real, part.bounds)})
            sizes = np.add.reduceat(part.real.astype(np.int64), part.bounds[:-1])
        batches = map(Batch, map(zip, repeat(values), zip(*values.values(), strict=True)))
        yield from map(Item, batches, *np.array([sizes, tokens, cells]).tolist())


def _add(values: dict[str, Sequence[Any]], more: Mapping[str, Sequence[Any]]) -> None:
    for name in more:
        if name in values:
            raise ValueError(f"two columns would be named {quoted(name)}. Rename the stored one")
    values.update(more)


def each_row(contents: Contents, cut: Cut, first: int) -> Iterator[Item]:
    """The rows of a window as dicts, from number `first` on."""
    group = min(max(_GROUP_BYTES * len(cut.order) // max(contents.nbytes, 1), 1), _GROUP_ROWS)
    for start in range(first, len(cut.order), group):
        for row in contents.dicts(cut.order[start : start + group]):
            yield Item(row, 1, 0, 0)


def row_lists(contents: Contents, cut: Cut, first: int) -> Iterator[Item]:
    """The batches of a window as lists of dicts, for a `collate_fn`."""
    for start, stop in pairwise(cut.bounds[first:].tolist()):
        yield Item(contents.dicts(cut.order[start:stop]), stop - start, 0, 0)


def transpose(columns: Sequence[str], batch: Any, context: Context) -> Any:
    for name in columns:
        if name not in batch:
            raise ValueError(no_such_column(name, batch))
        if not isinstance(batch[name], torch.Tensor) or batch[name].ndim < 2:
            raise TypeError(f"{quoted(name)} is not a [batch, length] tensor. Pad it first")
        batch[name] = batch[name].transpose(0, 1).clone(memory_format=torch.contiguous_format)
    return batch


def map_batch(user: UserFunction, batch: Any, context: Context) -> Any:
    result = user.bind(context)(batch)
    if result is None:
        raise TypeError("the function must return the batch, but gave None")
    return Batch(result) if isinstance(result, Mapping) else result
