"""From an Arrow array to Python's values, for the types where `to_pylist` is slow."""

import json
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from .arrays import Array, Bytes, Int64s, Lists, Spans, is_list, is_number, to_arrow, to_numpy
from .jit import WIDTH, brief_kernel, copy_bytes, prefetch
from .json_values import is_json

_JSON_ROWS = 16  # parsed at a time: enough to share the call, too few to start a collection
_FEW = 64  # values, which do not repay the setting up
_AHEAD = 16  # strings asked of memory before their turn
_SHORT = 64  # bytes in a string, on average; longer ones gain nothing


def python_values(array: pa.Array, order: Array | None = None) -> Iterable[Any]:
    """Those of `array.take(order).to_pylist()`. Lists and objects are made only when asked for."""
    kind = array.type
    if kind == pa.string() and (texts := _short_texts(array, order)):
        return texts
    if order is not None:
        array = array.take(to_arrow(order))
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
    return array.to_pylist()


def _short_texts(array: pa.Array, order: Array | None) -> list[str] | None:
    """They are decoded as one text, which is then split."""
    if array.null_count or len(array if order is None else order) < _FEW:
        return None
    order = np.arange(len(array)) if order is None else np.asarray(order, np.int64, "C")
    joined = np.empty(_SHORT * len(order), np.uint8)
    if not (size := _join(Spans.of(array), order, joined)):
        return None
    texts = str(joined.data[: size - 1], "utf-8").split("\0")
    return texts if len(texts) == len(order) else None  # or else some hold a NUL


@brief_kernel
def _join(spans: Spans, order: Int64s, out: Bytes) -> int:
    """Copy them with a NUL after each, and return the size. It is 0 if they do not fit."""
    to, last = 0, len(order) - 1
    for place, row in enumerate(order):
        prefetch(spans.starts, order[min(place + 2 * _AHEAD, last)])
        prefetch(spans.data, spans.starts[order[min(place + _AHEAD, last)]])
        start, end = spans.starts[row], spans.ends[row]
        if to + end - start + WIDTH >= len(out):
            return 0
        to = copy_bytes(out, to, spans.data, start, end)
        out[to] = 0
        to += 1
    return to


def _items(array: pa.Array) -> list[Any]:
    """Tokens and tags recur, so each is made once."""
    if array.type != pa.string() or array.null_count:
        return list(python_values(array))
    encoded = array.dictionary_encode()
    distinct = np.array(python_values(encoded.dictionary), object)
    return distinct.take(to_numpy(encoded.indices)).tolist()
