"""From the bytes of MDS samples to Arrow columns. Damage raises a `ValueError`."""

import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...._base.arrays import Array, Lists, Spans, offsets_of, to_arrow
from ...._base.json_values import exact_array

# The number that stands for each type, in an array that states its own.
_TYPES = {
    **{8: "uint8", 16: "uint16", 32: "uint32", 64: "uint64"},
    **{9: "int8", 17: "int16", 33: "int32", 65: "int64"},
    **{18: "float16", 34: "float32", 66: "float64"},
}


class Column(NamedTuple):
    name: str
    encoding: str
    size: int | None  # of every value, or None if each sample gives it


def decoder_for(encoding: str) -> Callable[[Spans], pa.Array] | None:
    """None for pickles and images, which would take running other code."""
    kind, _, arguments = encoding.partition(":")
    if kind == "ndarray":
        dtype, _, shape = arguments.partition(":")
        return partial(_arrays, dtype, shape)
    if kind in _TYPES.values():
        return partial(_scalars, kind)
    return _DECODERS.get(kind)


def decoded(
    data: bytes, bounds: Array, columns: Sequence[Column], chosen: Mapping[str, str]
) -> pa.RecordBatch:
    """Sample i is data[bounds[i]:bounds[i + 1]]. `chosen` maps our names to the shard's."""
    samples = Spans.over(np.frombuffer(data, np.uint8), *_as_int32(bounds[:-1], bounds[1:]))
    variable = [column.name for column in columns if column.size is None]
    sizes, rest = _taken(samples, "<u4", len(variable))
    values = {}
    for name, _, size in columns:
        own = sizes[:, variable.index(name)] if size is None else size
        values[name], rest = _split(rest, own)
    if (rest.starts != rest.ends).any():
        raise ValueError("a sample is longer than its values")
    arrays = {}
    for ours, theirs in chosen.items():
        decode = decoder_for(next(each.encoding for each in columns if each.name == theirs))
        assert decode
        arrays[ours] = decode(values[theirs])
    return pa.record_batch(arrays)


def _as_int32(*arrays: Array) -> list[Array]:
    return [each.astype(np.int32) for each in arrays]


def _split(spans: Spans, sizes: Array | int) -> tuple[Spans, Spans]:
    """The first so many bytes of each, and the rest."""
    cuts = spans.starts.astype(np.int64) + sizes
    if ((cuts < spans.starts) | (cuts > spans.ends)).any():
        raise ValueError("a sample is shorter than its values")
    [cuts] = _as_int32(cuts)
    return Spans.over(spans.data, spans.starts, cuts), Spans.over(spans.data, cuts, spans.ends)


def _numbers(spans: Spans, dtype: str) -> Array:
    """All of them, end to end."""
    size = int((spans.ends - spans.starts).sum())
    return Spans.of(_bytes(spans)).data[:size].view(dtype)


def _taken(spans: Spans, dtype: str, count: int) -> tuple[Array, Spans]:
    """The first `count` numbers of each, as [sample, count], and the rest."""
    first, rest = _split(spans, count * np.dtype(dtype).itemsize)
    return _numbers(first, dtype).reshape(len(spans.starts), count), rest


def _scalars(dtype: str, spans: Spans) -> pa.Array:
    return to_arrow(_numbers(spans, dtype).reshape(len(spans.starts)))


def _arrays(dtype: str, shape: str, spans: Spans) -> pa.Array:
    """Lists, nested once for each dimension. What the encoding leaves open starts each value."""
    if not dtype:
        codes, spans = _taken(spans, "u1", 1)
        dtype = _TYPES[_the_same(codes, "type")]
    if shape:
        shapes = np.tile(list(map(int, shape.split(","))), (len(spans.starts), 1))
    else:
        shapes, spans = _shapes(spans)
    if (shapes.prod(axis=1) * np.dtype(dtype).itemsize != spans.ends - spans.starts).any():
        raise ValueError("an array does not have the size of its shape")
    if (shapes < 1).any():
        raise ValueError("an array has an empty dimension")
    values = to_arrow(_numbers(spans, dtype))
    for axis in reversed(range(shapes.shape[1])):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        values = Lists(values, offsets_of(lengths)).to_arrow()
    return values


def _shapes(spans: Spans) -> tuple[Array, Spans]:
    """A byte holds the number of dimensions, and in two bits, how wide each one's size is."""
    marks, spans = _taken(spans, "u1", 1)
    dimensions = _the_same(marks >> 2, "number of dimensions")
    widths = 1 << (marks[:, 0] & 3).astype(np.int64)
    stated, rest = _split(spans, dimensions * widths)
    shapes = np.empty((len(widths), dimensions), np.int64)
    for width in np.unique(widths):
        own = widths == width
        some = Spans.over(stated.data, stated.starts[own], stated.ends[own])
        shapes[own] = _taken(some, f"<u{width}", dimensions)[0]
    return shapes, rest


def _the_same(values: Array, what: str) -> int:
    if values.min() != values.max():
        raise ValueError(f"the arrays of one column differ in their {what}")
    return int(values.max())


def _bytes(spans: Spans) -> pa.Array:
    return spans.to_arrow(pa.binary())


def _text(spans: Spans) -> pa.Array:
    return _bytes(spans).cast(pa.string())  # which checks that it is UTF-8


_DECODERS: dict[str, Callable[[Spans], pa.Array]] = {
    "bytes": _bytes,
    "str": _text,
    "int": partial(_scalars, "int64"),
    "str_int": lambda spans: _text(spans).cast(pa.int64()),
    "str_float": lambda spans: _text(spans).cast(pa.float64()),
    "str_decimal": _text,
    "json": lambda spans: exact_array(list(map(json.loads, _text(spans).to_pylist()))),
}
