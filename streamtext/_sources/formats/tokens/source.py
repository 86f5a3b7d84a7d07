"""Token files as a source. A run is a block's worth of bytes, so no file is opened to plan."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...._base.arrays import Array, Lists, to_arrow
from ...._base.errors import DataError, at_least
from ...base import Block, Place, Records
from ...files import FileSource, Listing, Paths
from ...numbers import DType, spans_of
from ...storage import File
from . import dolma
from .finding import Beside, opened, token_files
from .rows import LONGEST, Division, Ending, Even, Rows, TokenFile

COLUMN = "input_ids"


class _Found(NamedTuple):
    listing: Listing
    beside: Mapping[str, Beside]  # by the path of each file of ids


class TokenSource(FileSource):
    def __init__(
        self,
        paths: Paths,
        dtype: Any,
        eos: int | None,
        length: int | None,
        storage_options: Mapping[str, Any] | None,
        window_size: int,
    ) -> None:
        at_least(0, eos=eos)
        at_least(1, length=length)
        if eos is not None and length is not None:
            raise ValueError("a row ends either at eos or after length ids. Pass one of the two.")
        if (length or 0) > LONGEST:
            raise ValueError(f"length must be at most {LONGEST:,}, got {length:,}")
        options: dict[str, Any] = {"storage_options": storage_options, "window_size": window_size}
        super().__init__(paths, columns=None, on_error="raise", **options)
        self._fix_columns("read_tokens", [COLUMN])
        self._options = storage_options or {}
        self.dtype = None if dtype is None else type_of_ids(dtype)
        self.eos = eos
        self.length = length

    @property
    def _found(self) -> _Found:
        def find() -> _Found:
            found = token_files(self._stores, self._options)
            listing = Listing.of([file for file, _ in found])

            def relative(file: File) -> File:
                return replace(file, name=file.name.removeprefix(listing.root))

            beside = {file.path: {s: relative(own[s]) for s in own} for file, own in found}
            return _Found(listing, beside)

        return self._memo.get("found", find)

    def _list(self) -> Listing:
        return self._found.listing

    def _beside(self, file: File) -> Beside:
        return self._found.beside[file.path]

    def _every_file(self) -> Sequence[File]:
        return [each for file in self.files for each in (file, *self._beside(file).values())]

    def _version(self, file: File) -> list[Any]:
        return list(map(super()._version, (file, *self._beside(file).values())))

    def _opened(self, file: File) -> TokenFile:
        return self._memo.get(("opened", file.path), partial(self._open, file))

    def _open(self, file: File) -> TokenFile:
        found = opened(file, self._beside(file), self.dtype)
        stated = found.ids.dtype.name
        if self.dtype is not None and stated != self.dtype.name:
            cause = f"holds {stated} ids, not {self.dtype.name}."
            raise DataError._about(file.name, cause, "Leave dtype= out.")
        return found

    def _division(self, file: File) -> Division:
        return self._memo.get(("division", file.path), partial(self._choose_division, file))

    def _choose_division(self, file: File) -> Division:
        """An index is quicker than a search for `eos`, unless it is compressed."""
        _, ids, own = self._opened(file)
        if self.length is not None:
            return Even(ids, self.length)
        if self.eos is not None and isinstance(own, Even | dolma.DolmaIndex | None):
            ending = Ending(ids, self.eos, own if isinstance(own, Even) else None)
            ending.check()
            return ending
        if own is None:
            remedy = "Pass the id that ends each as eos=, or length= for rows of that many ids."
            raise DataError._about(file.name, "has no index of its documents.", remedy)
        return own

    def has_own_rows(self) -> bool:
        """Whether an index, or the first file's shape, says where rows end."""
        indexed = any(map(self._beside, self.files))
        return indexed or self._opened(self.files[0]).division is not None

    def describe(self) -> dict[str, Any]:
        found = self._opened(self.files[0])
        layout = f"{found.format}, {found.ids.dtype.name}"
        return {"format": "tokens", "layout": layout, "columns": [COLUMN]}

    def place(self, file: str, position: int, *, quick: bool = False) -> Place:
        if isinstance(self._division(self._named(file)), Ending):
            return Place(file, f"token {position + 1:,}")
        return super().place(file, position)

    def _span(self, file: File, block_size: int) -> int:
        """The bytes of each of the file's runs."""
        is_streamed = dolma.INDEX in self._beside(file) and (self.eos, self.length) == (None, None)
        return max(file.size, 1) if is_streamed else block_size

    def _divide(self, file: File, block_size: int) -> Array:
        return spans_of(file.size, self._span(file, block_size))

    def _read(self, file: File, part: int, block_size: int) -> Generator[Block, None, None]:
        ids = self._opened(file).ids
        size = ids.dtype.itemsize
        span = self._span(file, block_size)
        start = part * span
        stop = min(start + span, file.size)
        low, high = (max(-((ids.offset - at) // size), 0) for at in (start, stop))
        if stop == file.size:
            high += 1  # for empty documents after the last id
        for rows in self._division(file).rows(low, high, block_size // size):
            held = max(rows.ids.nbytes, 1)
            stored = held if span > block_size else stop - start
            yield Block(file.name, held, stored, partial(_records, rows))


def _records(rows: Rows) -> Records:
    """As int32, which tokenizers give too. A later stage may add an id that uint16 cannot hold."""
    ids = rows.ids
    fits = np.can_cast(ids.dtype, np.int32) or holds(np.dtype(np.int32), ids)
    values = to_arrow(ids.astype(np.int32 if fits else np.int64, copy=False))
    offsets = (rows.bounds - rows.bounds[0]).astype(np.int32)
    return Records(pa.record_batch({COLUMN: Lists(values, offsets).to_arrow()}), rows.positions)


def holds(dtype: DType, ids: Array) -> bool:
    limits = np.iinfo(dtype)
    return limits.min <= int(ids.min(initial=0)) and int(ids.max(initial=0)) <= limits.max


def type_of_ids(given: Any) -> DType:
    """From a name, or a type of NumPy or torch."""
    is_torch = type(given).__module__ == "torch"
    try:
        dtype = np.dtype(str(given).removeprefix("torch.") if is_torch else given)
    except TypeError:
        dtype = np.dtype(object)
    if dtype.kind not in "iu":
        raise ValueError(f'dtype must be a type of whole numbers, such as "uint16", got {given!r}')
    return dtype
