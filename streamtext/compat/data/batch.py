"""A batch of the earlier interface, with an attribute for each field."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._counted import TokenIds
from .dataset import Dataset
from .example import Example
from .field import Device, Field, end_to_end, packed_ids, train_flag

_ID_SIZE = 8

__all__ = ["Batch"]


class _Origin(NamedTuple):
    examples: list[Example]  # held here, so that their `id`s stay theirs
    tokens: list[Any]
    lengths: list[int]
    stoi: dict[Any, int]
    default: int | None
    options: dict[str, Any]

    @classmethod
    def of(cls, examples: list[Example], name: str, field: Field) -> "_Origin":
        rows, stoi = list(map(attrgetter(name), examples)), field.vocab.stoi
        tokens, lengths = end_to_end(rows), list(map(len, rows))
        return cls(examples, tokens, lengths, stoi.copy(), stoi.default, vars(field).copy())


class EncodedColumn:
    """Each example's ids, from the start token to the end token, as the bytes of int64s.

    They are looked up once for all epochs, where that gives what `Field.process` would. Without
    this the benchmark takes 8% longer in batches of 128. Programs edit examples, fields and
    vocabularies in place, so each epoch first compares all that the ids came from.
    """

    def __init__(self, field: Field, origin: _Origin) -> None:
        self._field, self.origin, stoi = field, origin, field.vocab.stoi
        ends = field.init_token, field.eos_token
        head, tail = (b"" if end is None else packed_ids([end], stoi) for end in ends)
        self._pad, ids = packed_ids([field.pad_token], stoi), packed_ids(origin.tokens, stoi)
        edges = pairwise(accumulate(origin.lengths, initial=0))
        rows = [head + ids[start * _ID_SIZE : stop * _ID_SIZE] + tail for start, stop in edges]
        self._rows = dict(zip(map(id, origin.examples), rows, strict=True))

    def process(self, examples: Sequence[Example], device: Device) -> Any:
        rows = list(map(self._rows.__getitem__, map(id, examples)))
        sizes = list(map(len, rows))
        width = max(sizes) // _ID_SIZE
        if min(sizes) < max(sizes):
            filler = self._pad * width
            if self._field.pad_first:
                rows = [filler[len(row) :] + row for row in rows]
            else:
                rows = [row + filler[len(row) :] for row in rows]
        ids = np.frombuffer(b"".join(rows), np.int64).reshape(len(rows), width)
        return self._field._tensors(ids, (size // _ID_SIZE for size in sizes), device)


def encoded_columns(dataset: Any, before: Mapping[str, EncodedColumn]) -> dict[str, EncodedColumn]:
    """The columns in which no code of the user's has a part, kept from `before` if unchanged."""
    if getattr(type(dataset), "__iter__", None) is not Dataset.__iter__:
        return {}
    examples, columns = list(dataset), {}
    if set(map(type, examples)) != {Example}:
        return {}
    for name, field in dataset.fields.items():
        if _is_plain(field):
            origin, old = _Origin.of(examples, name, field), before.get(name)
            with suppress(KeyError):  # an unknown token, which `process` reports if a batch has it
                unchanged = old is not None and old.origin == origin
                columns[name] = before[name] if unchanged else EncodedColumn(field, origin)
    return columns


def _is_plain(field: Any) -> bool:
    return (
        type(field) is Field
        and not vars(field).keys() & {"process", "pad", "numericalize"}
        and field.sequential
        and field.use_vocab
        and field.fix_length is None
        and field.postprocessing is None
        and type(field.vocab.stoi) is TokenIds
    )


class Batch:
    """Each field's processed values, by attribute. It unpacks as (inputs, targets).

    >>> from streamtext.compat.data import Batch, Dataset, Example, LabelField
    >>> fields = [("stars", LabelField(use_vocab=False))]
    >>> reviews = Dataset([Example.fromlist(["4"], fields)], fields)
    >>> Batch(reviews.examples, reviews).stars
    tensor([4])
    """

    if TYPE_CHECKING:  # the attributes are the user's

        def __getattr__(self, name: str) -> Any: ...

    def __init__(
        self,
        data: Sequence[Example] | None = None,
        dataset: Any = None,
        device: Device = None,
        train: bool = True,
        _encoded: Mapping[str, EncodedColumn] | None = None,
    ) -> None:
        if data is None:
            return
        self.batch_size, self.dataset, self.train = len(data), dataset, train
        self.fields = list(dataset.fields)
        self.input_fields: list[str] = []
        self.target_fields: list[str] = []
        for name, field in dataset.fields.items():
            if field is None:
                continue
            (self.target_fields if field.is_target else self.input_fields).append(name)
            if _encoded and name in _encoded:
                processed = _encoded[name].process(data, device)
            else:
                values = [getattr(example, name) for example in data]
                processed = field.process(values, device=device, **train_flag(field, train))
            setattr(self, name, processed)

    @classmethod
    def fromvars(cls, dataset: Any, batch_size: int, train: Any = None, **kwargs: Any) -> "Batch":
        """A batch of values that are processed already."""
        made = cls()
        made.batch_size, made.dataset, made.train = batch_size, dataset, train
        made.fields = list(kwargs)
        made.target_fields = [
            name for name in kwargs if getattr(dataset.fields.get(name), "is_target", False)
        ]
        made.input_fields = [name for name in kwargs if name not in made.target_fields]
        vars(made).update(kwargs)
        return made

    def __len__(self) -> int:
        return self.batch_size

    def __iter__(self) -> Iterator[Any]:
        for names in (self.input_fields, self.target_fields):
            values = tuple(getattr(self, name) for name in names)
            yield values[0] if len(values) == 1 else values or None

    def __repr__(self) -> str:
        names = [name for name in vars(self).get("fields", ()) if name in vars(self)]
        return f"Batch({', '.join(f'{name}={_outline(getattr(self, name))}' for name in names)})"


def _outline(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_outline, value))})"
    return f"{value.dtype}{list(value.shape)}" if hasattr(value, "shape") else type(value).__name__
