"""Between Arrow arrays and the NumPy views that kernels take, without copies.

Views are read-only whatever their origin, as other arrays may share their memory.
"""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numba import types
from numpy.typing import DTypeLike, NDArray

from .jit import ONE, WIDTH, brief_kernel, copy_bytes, kernel, load_word
from .json_values import decoded, exact_array, is_json

Array = NDArray[Any]

# A kernel's arguments: contiguous arrays, which may be read-only.
Bools = Annotated[Array, types.boolean[::1]]
Bytes = Annotated[Array, types.uint8[::1]]
Int8s = Annotated[Array, types.int8[::1]]
Int32s = Annotated[Array, types.int32[::1]]
Int64s = Annotated[Array, types.int64[::1]]
UInt16s = Annotated[Array, types.uint16[::1]]
UInt64s = Annotated[Array, types.uint64[::1]]
Float64s = Annotated[Array, types.float64[::1]]
Int32Grid = Annotated[Array, types.int32[:, ::1]]
Int64Grid = Annotated[Array, types.int64[:, ::1]]
UInt64Grid = Annotated[Array, types.uint64[:, ::1]]

# These run many times for each block, where a dict is several times faster than asking pyarrow.
_NUMBERS = [np.dtype(code) for code in "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()]  # noqa: SIM905
_ARROW_TYPES = {dtype: pa.from_numpy_dtype(dtype) for dtype in _NUMBERS}
_DTYPES = {kind.id: dtype for dtype, kind in _ARROW_TYPES.items()}
_BOOL, _STRING, _BINARY = pa.bool_().id, pa.string().id, pa.binary().id
_LIST, _FIXED_LIST = pa.list_(pa.null()).id, pa.list_(pa.null(), 1).id
_SCALARS = {str, int, float, bool, bytes, type(None)}


def frozen(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view


def to_arrow(values: Array) -> pa.Array:
    """Like `pa.array` on numbers, but never imports pandas to ask whether they are a Series."""
    if values.dtype == np.bool_:
        return to_arrow(values.view(np.uint8)).cast(pa.bool_())
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(_ARROW_TYPES[values.dtype], len(values), [None, buffer])


def strings(texts: Iterable[str]) -> pa.Array:
    """Like `pa.array` on strings, and again without importing pandas."""
    encoded = list(map(str.encode, texts))
    offsets = offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded)), np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers).cast(pa.string())


def to_numpy(array: pa.Array) -> Array:
    """View an array of numbers or booleans that has no nulls."""
    if array.null_count:
        raise ValueError("it holds null values. Drop those rows with filter, or fill them with map")
    kind = array.type.id
    if kind == _BOOL:
        return to_numpy(array.cast(pa.uint8())).view(np.bool_)
    return _view(array, _DTYPES[kind], len(array))


def _view(array: pa.Array, dtype: np.dtype[Any], size: int) -> Array:
    """The first `size` of the array's values, or of its offsets if it has those."""
    if len(array) == 0:
        return frozen(np.zeros(size, dtype))
    view = np.frombuffer(array.buffers()[1], dtype, size, array.offset * dtype.itemsize)
    view.setflags(write=False)
    return view


def _offsets(array: pa.Array) -> Array:
    return _view(array, np.dtype(np.int32), len(array) + 1)


def is_number(kind: pa.DataType) -> bool:
    return kind.id in _DTYPES or kind.id == _BOOL


def is_list(kind: pa.DataType) -> bool:
    return kind.id in (_LIST, _FIXED_LIST)


def as_text(array: pa.Array) -> pa.Array:
    """Strings as they are, and bytes decoded as UTF-8."""
    if array.type.id == _STRING:
        return array
    if array.type not in (pa.binary(), pa.null()):
        raise TypeError(f"the column holds {array.type} values, not text")
    return array.cast(pa.string())


def lengths_of(array: pa.Array) -> Array:
    """Items in each list, or characters in each string. A null has none."""
    if is_list(array.type):
        return Lists.of(array).lengths
    if is_json(array.type):
        return np.array([len(value or ()) for value in array.to_pylist()], np.int32)
    return to_numpy(pc.utf8_length(as_text(array)).fill_null(0))


class Lists(NamedTuple):
    """A list array taken apart: row i is values[offsets[i]:offsets[i + 1]], from offset 0."""

    values: pa.Array
    offsets: Array  # int32

    @classmethod
    def of(cls, array: pa.Array) -> "Lists":
        """A null row counts as an empty one."""
        if array.type.id == _LIST and not array.null_count:
            offsets = _offsets(array)
            first, end = offsets.item(0), offsets.item(-1)
            values = array.values.slice(first, end - first)
            return cls(values, frozen(offsets - first) if first else offsets)
        if pa.types.is_null(array.type):
            array = array.cast(pa.list_(pa.null()))
        if not is_list(array.type):
            raise TypeError(f"the column holds {array.type} values, not lists. Tokenize it first")
        lengths = to_numpy(pc.list_value_length(array).fill_null(0))
        return cls(array.flatten(), frozen(offsets_of(lengths)))

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def between(self, start: int, stop: int) -> "Lists":
        """Only values[start:stop]. Every row stays, with as many of those as it held."""
        offsets = np.minimum(np.maximum(self.offsets, start), stop) - start
        return Lists(self.values[start:stop], offsets.astype(np.int32, copy=False))

    def to_arrow(self) -> pa.Array:
        kind, buffers = pa.list_(self.values.type), [None, pa.py_buffer(self.offsets)]
        return pa.Array.from_buffers(kind, len(self.offsets) - 1, buffers, children=[self.values])


def offsets_of(lengths: Array, dtype: DTypeLike = np.int32) -> Array:
    offsets = np.empty(len(lengths) + 1, dtype)
    offsets[0] = 0
    np.cumsum(lengths, out=offsets[1:])
    return offsets


class Spans(NamedTuple):
    """Strings as ranges of one buffer: string i is data[starts[i]:ends[i]]."""

    data: Bytes
    starts: Int32s
    ends: Int32s

    @classmethod
    def over(cls, data: Array, starts: Array, ends: Array) -> "Spans":
        return cls(frozen(data), frozen(starts), frozen(ends))

    @classmethod
    def of(cls, array: pa.Array) -> "Spans":
        """From a string or binary array. A null counts as an empty string."""
        if array.null_count:
            array = array.fill_null("")
        offsets = _offsets(array)
        data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
        return cls(frozen(data), offsets[:-1], offsets[1:])

    def padded(self) -> "Spans":
        """The same strings, which are in order, with `WIDTH` readable bytes after the last."""
        first, end = (self.starts.item(0), self.ends.item(-1)) if len(self.ends) else (0, 0)
        if end + WIDTH <= len(self.data):
            return self
        data = np.empty(end - first + WIDTH, np.uint8)
        data[: end - first] = self.data[first:end]
        return Spans.over(data, self.starts - first, self.ends - first)

    def to_arrow(self, kind: pa.DataType | None = None) -> pa.Array:
        """Copy into a string array, or one of `kind`. The bytes are not validated."""
        offsets = np.empty(len(self.starts) + 1, np.int32)
        size = _sum_sizes(self.starts, self.ends, offsets)
        data = np.empty(size + WIDTH, np.uint8)
        _gather(*self, data)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
        return pa.Array.from_buffers(kind or pa.string(), len(self.starts), buffers)


@brief_kernel
def _sum_sizes(starts: Int32s, ends: Int32s, offsets: Int32s) -> int:
    total = offsets[0] = 0
    for i in range(len(starts)):
        total += ends[i] - starts[i]
        offsets[i + 1] = total
    return total


@kernel
def _gather(data: Bytes, starts: Int32s, ends: Int32s, out: Bytes) -> None:
    to = 0
    for i in range(len(starts)):
        to = copy_bytes(out, to, data, starts[i], ends[i])


def with_column(rows: pa.RecordBatch, name: str, values: pa.Array) -> pa.RecordBatch:
    """Replace the column, or add it at the end."""
    index = rows.schema.get_field_index(name)
    return rows.append_column(name, values) if index < 0 else rows.set_column(index, name, values)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The one spelling of a type that stages handle: no dictionaries, views or large offsets."""
    kind = _without_views(kind)
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if kind == pa.large_string():
        return pa.string()
    if kind == pa.large_binary():
        return pa.binary()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(plain_type(kind.value_type))
    return kind


def _without_views(kind: pa.DataType) -> pa.DataType:
    """At any depth, since Arrow cannot reorder them."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if not kind.num_fields:
        if pa.types.is_string_view(kind):
            return pa.string()
        return pa.binary() if pa.types.is_binary_view(kind) else kind
    fields = [kind.field(number) for number in range(kind.num_fields)]
    plain = [field.with_type(_without_views(field.type)) for field in fields]
    if plain == fields:
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(plain)
    if pa.types.is_map(kind):
        return pa.map_(*plain[0].type)
    return pa.list_(plain[0], kind.list_size if pa.types.is_fixed_size_list(kind) else -1)


def _plain(column: pa.Array) -> pa.Array:
    """In two steps, as a dictionary of views cannot be decoded."""
    for kind in (_without_views(column.type), plain_type(column.type)):
        column = column if column.type == kind else column.cast(kind)
    return column


def admitted(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Rows from outside, made plain and checked, as kernels trust their offsets and UTF-8."""
    columns = list(map(_plain, rows.columns))
    for number, (name, column) in enumerate(zip(rows.schema.names, columns, strict=True)):
        try:
            column.validate(full=True)
            columns[number] = decoded(column)
        except (pa.ArrowInvalid, pa.ArrowIndexError) as error:
            raise TypeError(
                f"column {name!r} is not valid Arrow data ({error}). Decode text that is not"
                " UTF-8, or keep it as binary"
            ) from None
        except ValueError as error:
            raise TypeError(f"column {name!r} holds invalid JSON ({error})") from None
    return pa.RecordBatch.from_arrays(columns, rows.schema.names)


def snapshot(value: Any) -> Any:
    """A copy, as a function may fill the same list, dict or array again for its next row."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list):
        flat = _SCALARS.issuperset(map(type, value))
        return value.copy() if flat else [*map(snapshot, value)]
    if isinstance(value, Mapping):
        return {name: snapshot(item) for name, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(snapshot, value))
    if isinstance(value, np.ndarray):
        return value.copy()
    return value.clone() if hasattr(value, "clone") else value  # a tensor


def from_rows(
    rows: Sequence[Mapping[str, Any]], convert: Callable[[list[Any]], pa.Array] = exact_array
) -> pa.RecordBatch:
    """Rows from Python. A key that some rows lack is null in those."""
    columns = {}
    for name in dict.fromkeys(chain.from_iterable(rows)):
        values: list[Any] = [row.get(name) for row in rows]
        if hasattr(values[0], "tolist"):  # tensors and NumPy arrays
            values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
        try:
            columns[name] = convert(values)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise TypeError(
                f"the values of column {name!r} do not fit one Arrow type ({error})"
            ) from None
    return admitted(pa.RecordBatch.from_pydict(columns))


def digest(array: pa.Array) -> int:
    """A checksum of the values, the same however they are sliced or stored."""
    if is_json(array.type):
        array = array.storage
    if array.null_count:
        array = array.drop_null()
    kind = array.type
    if is_number(kind):
        return _checksum(to_numpy(array).view(np.uint8))
    if is_list(kind):
        lists = Lists.of(array)
        return _checksum(lists.offsets.view(np.uint8)) ^ digest(lists.values)
    if pa.types.is_struct(kind):
        return zlib.crc32(repr([digest(field) for field in array.flatten()]).encode())
    if kind.id in (_STRING, _BINARY) and len(array):
        data, starts, ends = Spans.of(array)
        lengths = frozen(ends - starts).view(np.uint8)
        return _checksum(lengths) ^ _checksum(data[starts[0] : ends[-1]])
    return len(array)


@kernel
def _checksum(data: Bytes) -> int:
    total = np.uint64(len(data))
    whole = len(data) // 8 * 8
    for at in range(0, whole, 8):
        total += load_word(data, at) * (np.uint64(at) | ONE)
    for at in range(whole, len(data)):
        total = total * np.uint64(257) + np.uint64(data[at])
    return int((total * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32))
