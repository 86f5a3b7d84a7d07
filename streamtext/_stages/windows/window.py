"""A window, and the protocol of the stages that act on one."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Lists, is_list, is_number, lengths_of, offsets_of, to_numpy
from ..._base.errors import StageError
from ..._base.json_values import is_json
from ..._base.randomness import key, permutation
from ..._base.ranges import Ranges
from ..._sources.json_columns import as_numbers
from ..._sources.origins import Origins
from ..step import Context, Step
from .balance import Steps
from .blend import Blend


class Chunked:
    """A column. It stays in the chunks that the workers made, unless it is needed whole."""

    per_token = False  # `model_inputs` has found that it has a value for each of the ids

    def __init__(self, chunks: pa.ChunkedArray) -> None:
        self._chunks = chunks
        self.type = chunks.type
        self.nbytes = chunks.nbytes

    def __len__(self) -> int:
        return len(self._chunks)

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
            vars(self).pop("_lists", None)  # which would keep the old chunks too
        return self._chunks.chunk(0)

    @property
    def for_tensors(self) -> "Chunked":
        """With JSON as numbers, or lists of them, if that is all that it holds."""
        return self._as_numbers if is_json(self.type) else self

    @cached_property
    def _as_numbers(self) -> "Chunked":
        return Chunked(pa.chunked_array([as_numbers(self.whole)]))

    @cached_property
    def numbers(self) -> Array:
        return _numbers(self.whole)

    @cached_property
    def lengths(self) -> Array:
        """Items in each list, or characters in each string."""
        if is_list(self.type):
            return np.concatenate([each.lengths for each in self._lists])
        return np.concatenate([lengths_of(chunk) for chunk in self._chunks.chunks])

    @cached_property
    def _lists(self) -> list[Lists]:
        return list(map(_lists_of, self._chunks.chunks))

    @cached_property
    def ranges(self) -> Ranges:
        """The rows of a column of lists of numbers."""
        return Ranges.across(list(map(_as_ids, self.for_tensors._lists)), self.lengths)


def numbers_in(column: pa.Array) -> tuple[Array, Array]:
    """The values and offsets of a column of lists of numbers."""
    return _as_ids(_lists_of(column))


def _lists_of(column: pa.Array) -> Lists:
    if is_json(column.type):
        raise TypeError("the column holds values of several types. Give it one with map")
    return Lists.of(column)


def _as_ids(lists: Lists) -> tuple[Array, Array]:
    values, offsets = lists
    if pa.types.is_null(values.type):
        values = values.cast(pa.int64())
    if not is_number(values.type):
        raise TypeError(f"the lists hold {values.type} values, not ids. Call to_ids first")
    return _numbers(values), offsets


def _numbers(array: pa.Array) -> Array:
    safe = {pa.uint64(): pa.int64(), pa.float16(): pa.float32()}  # the cast checks the range
    return to_numpy(array.cast(safe[array.type]) if array.type in safe else array)


class Grouping(NamedTuple):
    """Batch i holds the window's rows order[bounds[i]:bounds[i + 1]]."""

    order: Array
    bounds: Array
    real: Array | None = None  # False for each entry of `order` that only completes a batch
    widths: Array | None = None  # what each batch is padded to, if that is not up to its rows

    @property
    def size(self) -> int:
        return len(self.bounds) - 1

    def reordered(self, batches: Array) -> "Grouping":
        sizes = np.diff(self.bounds)[batches]
        bounds = offsets_of(sizes, np.int64)

        def moved(values: Array) -> Array:
            out = np.empty(len(values), values.dtype)
            Ranges.within(values, self.bounds[batches], sizes).copy(bounds[:-1], out)
            return out

        real = None if self.real is None else moved(self.real)
        widths = None if self.widths is None else self.widths[batches]
        return Grouping(moved(self.order), bounds, real, widths)

    def part(self, start: int, stop: int) -> "Grouping":
        bounds = self.bounds[start : stop + 1]
        rows = slice(bounds[0], bounds[-1])
        real = None if self.real is None else self.real[rows]
        widths = None if self.widths is None else self.widths[start:stop]
        return Grouping(self.order[rows], bounds - bounds[0], real, widths)


class Collated(NamedTuple):
    """Each entry gives one item for each batch, and can be gone through only once.

    Whoever goes through it makes the tensors. Made ahead on another core, they cost twice as much.
    """

    values: dict[str, Iterable[Any]]
    tokens: Array | int = 0
    cells: Array | int = 0  # the tokens and their padding


Layout = Callable[[str, Chunked, Grouping], Collated]  # makes one column's part of many batches


class Contents(NamedTuple):
    """What some of a window's rows are made of: rows as they were read, or pieces of those."""

    places: Array  # of the row that each piece is in, among those asked for
    records: Array
    starts: Array | None = None  # both None if the records are whole
    lengths: Array | None = None


class Rows(Protocol):
    """A window's rows, which become dicts or tensors only when they are due."""

    @property
    def columns(self) -> Mapping[str, Chunked]: ...

    def dicts(self, order: Array) -> Iterable[dict[str, Any]]: ...

    def contents(self, order: Array) -> Contents: ...

    def collate(self, batches: Grouping, layouts: Mapping[str, Step[Layout]]) -> Collated: ...


@dataclass(frozen=True)
class Window:
    """Stages replace its parts, and most move only row numbers. The batching thread holds it."""

    rows: Rows
    order: Array  # the numbers of the rows, as they are to come
    seed: int | None  # None if the pipe is not shuffled
    blend: Blend | None = None  # which source each row is from, in a mix
    batches: Grouping | None = None
    digest: int = 0  # of what a user's functions decided, to notice if they decide otherwise
    steps: Steps = Steps()  # noqa: RUF009
    origins: Origins | None = None  # of each stored row, if the pipe is traced

    def key(self, choice: str) -> int | None:
        return None if self.seed is None else key(self.seed, choice)

    def shuffled(self, size: int, choice: str) -> Array:
        seed = self.key(choice)
        return np.arange(size) if seed is None else permutation(seed, size)


class Grain(NamedTuple):
    """Cutting the stream at any multiple of this many rows, or tokens, changes nothing."""

    size: int = 1
    tokens_of: str | None = None


class WindowStage(Protocol):
    @property
    def grain(self) -> Grain | None:
        """None if it needs the whole window."""

    def __call__(self, window: Window, context: Context) -> Window: ...


WindowStep = Step[WindowStage]
