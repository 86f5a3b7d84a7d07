"""A column's ids, looked up once for all epochs, where that gives what `Field.process` would.

Programs edit examples, fields and vocabularies in place, so each epoch first compares all that the
ids came from. That is far quicker than looking the tokens up again.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from .._counted import TokenIds
from .dataset import Dataset
from .example import Example
from .field import Device, Field, end_to_end, packed_ids

_ID_SIZE = 8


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
    """Each example's ids, from the start token to the end token, as the bytes of int64s."""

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
            try:
                columns[name] = (
                    old if old and old.origin == origin else EncodedColumn(field, origin)
                )
            except KeyError:
                continue  # an unknown token, which `process` reports if a batch ever holds it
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
