"""From an Arrow array to Python's values, for the types where `to_pylist` is slow."""

import json
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .arrays import Lists, is_list, is_number, strings, to_numpy
from .json_values import is_json

_NUL = strings(["\0"])[0]
_JSON_ROWS = 16  # parsed at a time: enough to share the call, too few to start a collection
_FEW = 64  # values, which do not repay the setting up
_SHORT = 64  # bytes in a string, on average; longer ones gain nothing


def python_values(array: pa.Array) -> Iterable[Any]:
    """Those of `array.to_pylist()`. Lists and objects are made only when asked for."""
    kind = array.type
    if is_json(kind):
        texts = [each or "null" for each in array.storage.to_pylist()]
        parts = (",".join(texts[at : at + _JSON_ROWS]) for at in range(0, len(texts), _JSON_ROWS))
        return chain.from_iterable(json.loads(f"[{part}]") for part in parts)
    if array.null_count or (len(array) < _FEW and not is_list(kind)):
        return array.to_pylist()
    if is_number(kind):
        return to_numpy(array).tolist()
    if is_list(kind):
        lists = Lists.of(array)
        items, edges = _items(lists.values), lists.offsets.tolist()
        return map(items.__getitem__, map(slice, edges, edges[1:]))
    if kind == pa.string() and array.nbytes < _SHORT * len(array):
        whole = Lists(array, np.array([0, len(array)], np.int32)).to_arrow()
        texts = pc.binary_join(whole, _NUL)[0].as_py().split("\0")
        if len(texts) == len(array):  # or else some hold a NUL
            return texts
    return array.to_pylist()


def _items(array: pa.Array) -> list[Any]:
    """Tokens and tags recur, so each is made once."""
    if array.type != pa.string() or array.null_count:
        return list(python_values(array))
    encoded = array.dictionary_encode()
    distinct = np.array(python_values(encoded.dictionary), object)
    return distinct.take(to_numpy(encoded.indices)).tolist()
