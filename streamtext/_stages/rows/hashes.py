"""A hash for each row's values, the same whatever Arrow type its block happens to hold them in.

A number counts as its text, since a CSV file's "7" is a Parquet file's 7. An object's keys have no
order, and one with a null counts as absent, since a struct gives each object its neighbours' keys.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Lists, Spans, is_list, offsets_of, to_numpy
from ..._base.hashing import hashed
from ..._base.json_values import is_json

_NULL, _SINGLE, _LIST, _OBJECT = range(4)
_KINDS = {type(None): _NULL, list: _LIST, tuple: _LIST, dict: _OBJECT}
_HASH_SIZE = 16


def hashes_of(rows: pa.RecordBatch, columns: Sequence[str]) -> Array:
    """[rows, 2] of uint64."""
    each = [_of_array(rows[name]) for name in columns]
    if len(each) == 1:
        return each[0]
    return _of_lists(np.hstack(each), np.arange(len(rows) + 1) * len(each), _LIST)


def _of_array(array: pa.Array) -> Array:
    if is_list(array.type):
        items, offsets = Lists.of(array)
        return _of_lists(_of_array(items), offsets, _unless_null(array, _LIST))
    if is_json(array.type) or pa.types.is_nested(array.type):
        return _of_values(array.to_pylist())
    return hashed(Spans.of(_spelt(array)), _unless_null(array, _SINGLE))


def _unless_null(array: pa.Array, kind: int) -> Array | int:
    return np.where(to_numpy(array.is_null()), _NULL, kind) if array.null_count else kind


def _spelt(array: pa.Array) -> pa.Array:
    array = getattr(array, "storage", array)  # of an extension type, such as a UUID
    is_bytes = array.type == pa.binary() or pa.types.is_fixed_size_binary(array.type)
    return array.cast(pa.binary() if is_bytes else pa.string())


def _of_lists(items: Array, offsets: Array, kinds: Array | int) -> Array:
    """A list's hash is that of its items' hashes."""
    if items.nbytes >= 2**31:
        raise ValueError("the lists of one block hold over 2**27 items. Split the longest")
    edges = (offsets * _HASH_SIZE).astype(np.int32)
    return hashed(Spans.over(items.ravel().view(np.uint8), edges[:-1], edges[1:]), kinds)


def _of_values(values: Sequence[Any]) -> Array:
    """As `_of_array` gives for the same values, a level of nesting at a time."""
    kinds = np.array([_KINDS.get(type(value), _SINGLE) for value in values], np.int64)
    pairs = zip(values, kinds.tolist(), strict=True)
    texts = [_spelling(value) if kind == _SINGLE else b"" for value, kind in pairs]
    hashes = hashed(Spans.of(pa.array(texts, pa.binary())), kinds)
    nested = np.flatnonzero(kinds >= _LIST)
    if len(nested):
        lists = [_items(values[number]) for number in nested.tolist()]
        items = _of_values(list(chain.from_iterable(lists)))
        offsets = offsets_of(np.array(list(map(len, lists))))
        hashes[nested] = _of_lists(items, offsets, kinds[nested])
    return hashes


def _spelling(value: Any) -> str | bytes:
    return str(value) if type(value) in (str, int) else _spelt(pa.array([value]))[0].as_py()


def _items(value: Any) -> Sequence[Any]:
    if not isinstance(value, dict):
        return value
    return [each for key in sorted(value) if value[key] is not None for each in (key, value[key])]
