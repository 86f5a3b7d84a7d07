"""The batch itself, and reaching the tensors in one."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex

import torch
from torch.nn.utils.rnn import PackedSequence

from ... import _pickles

if TYPE_CHECKING:
    from ..._sources.origins import Origin

ROW_MASK = "row_mask"

_NO_TENSORS = frozenset([str, bytes, int, float, bool, type(None)])


class _FillerName(str):
    """A filler's column name. Trainers rebuild a batch from its items, which drops attributes."""


class Batch(dict[str, Any]):
    """A dict of columns: numbers as tensors, strings as lists.

    `is_filler` is true for a repeat that only keeps this rank in step with the others.
    `extras` is a dict of the columns that `model_inputs` has set aside.
    `origins` lists the records in each row, if the loader has `trace=True`.

    >>> batch = next(iter(st.from_iterable([{"x": 1}, {"x": 2}]).batch(2)))
    >>> batch, batch.is_filler
    ({'x': tensor([1, 2])}, False)
    """

    @cached_property
    def extras(self) -> dict[str, Any]:
        return {}

    @cached_property
    def origins(self) -> "list[list[Origin]]":
        """For each row, the records in it."""
        raise AttributeError(
            "this batch has no origins. They come from st.DataLoader(pipe, trace=True), and are"
            " left behind when a batch is pickled or rebuilt; loader.origins has them too."
        )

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

    def __copy__(self) -> "Batch":
        result = type(self).__new__(type(self))
        result.update(self)
        vars(result).update(vars(self))
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> "Batch":
        result = memo[id(self)] = copy.copy(self)
        result.update(copy.deepcopy(dict(self), memo))
        vars(result).update(copy.deepcopy(vars(self), memo))
        return result

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if type(self) is not Batch:
            return super().__reduce_ex__(protocol)
        columns = {str(k) if isinstance(k, _FillerName) else k: v for k, v in self.items()}
        # An origin holds its source, which may hold passwords or a whole list of rows.
        attributes = {name: value for name, value in vars(self).items() if name != "origins"}
        return _pickles.batch, (columns, self.is_filler, attributes)


def succeeding(batch: Any, columns: Mapping[str, Any]) -> Batch:
    """The columns that a stage made of a batch, with their own extras or else with the batch's."""
    result = Batch(columns)
    if extras := _extras(columns) or _extras(batch):
        result.extras = extras
    return result


def _extras(value: Any) -> dict[str, Any] | None:
    return vars(value).get("extras") if isinstance(value, Batch) else None


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Rebuild nested mappings, sequences and dataclasses with `function` applied to each tensor."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if type(value) is list and _NO_TENSORS.issuperset(map(type, value)):
        return value.copy()  # a column of strings, say, which is not worth a call for each
    if isinstance(value, PackedSequence):  # its batch sizes must stay on the CPU
        data, sizes, *indices = value
        return PackedSequence(function(data), sizes, *map_tensors(function, indices))
    if isinstance(value, dict | UserDict):
        result = copy.copy(value)  # keeps the class and its attributes
        for name, item in value.items():
            result[name] = map_tensors(function, item)
        if isinstance(result, Batch) and _extras(result):
            result.extras = map_tensors(function, result.extras)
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
