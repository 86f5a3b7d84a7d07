"""A window's columns. Each stays in the chunks that the workers made, unless it is needed whole."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Lists, is_number, lengths_of, to_numpy
from ..._base.errors import StageError
from ..._base.ranges import Ranges


class Chunked:
    def __init__(self, chunks: pa.ChunkedArray) -> None:
        self._chunks, self.type, self.nbytes = chunks, chunks.type, chunks.nbytes

    @cached_property
    def whole(self) -> pa.Array:
        if self._chunks.num_chunks > 1:
            try:
                self._chunks = pa.chunked_array([pa.concat_arrays(self._chunks.chunks)])
            except pa.ArrowException as error:
                raise StageError(
                    f"a window's rows do not fit in one Arrow array ({error}). Keep window_size"
                    " well under 2 GiB."
                ) from None
        return self._chunks.chunk(0)

    @cached_property
    def numbers(self) -> Array:
        return _numbers(self.whole)

    @cached_property
    def lengths(self) -> Array:
        """Items in each list, or characters in each string."""
        return np.concatenate([lengths_of(chunk) for chunk in self._chunks.chunks])

    @cached_property
    def ranges(self) -> Ranges:
        """The rows of a column of lists of numbers."""
        return Ranges.across(list(map(numbers_in, self._chunks.chunks)), self.lengths)


Rows = Mapping[str, Chunked]


def size_of(rows: Rows) -> int:
    return sum(column.nbytes for column in rows.values())


def numbers_in(column: pa.Array) -> tuple[Array, Array]:
    """The values and offsets of a column of lists of numbers."""
    values, offsets = Lists.of(column)
    if pa.types.is_null(values.type):
        values = values.cast(pa.int64())
    if not is_number(values.type):
        raise TypeError(f"the lists hold {values.type} values, not ids. Call to_ids first")
    return _numbers(values), offsets


def _numbers(array: pa.Array) -> Array:
    safe = {pa.uint64(): pa.int64(), pa.float16(): pa.float32()}  # the cast checks the range
    return to_numpy(array.cast(safe[array.type]) if array.type in safe else array)
