"""MDS shards as a source. A compressed one is a run, and any other can be entered anywhere."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...._base.arrays import Array
from ...._base.errors import DataError, quoted
from ...base import Block, Records
from ...decoded import opened
from ...files import FileSource, Listing, Paths, for_each, refuse_repeats
from ...numbers import Numbers, spans_of
from ...storage import File
from ...unpacking import damage_named
from .columns import Column, decoded, decoder_for
from .index import INDEX, Shard, shards_in

_OFFSET = np.dtype("<u4")


class _Samples(NamedTuple):
    data: bytes
    bounds: Array  # of each in its shard
    first: int  # the number of the first
    stored: int


class MdsSource(FileSource):
    def __init__(self, paths: Paths, **options: Any) -> None:
        super().__init__(paths, on_error="raise", **options)
        self._options = options["storage_options"] or {}

    @property
    def _shards(self) -> Mapping[str, Shard]:
        return self._memo.get("shards", self._find)

    def _find(self) -> Mapping[str, Shard]:
        found = for_each(partial(shards_in, options=self._options), self._stores, not self.local)
        shards = [shard for own in found for shard in own]
        refuse_repeats([shard.file for shard in shards])
        return {shard.file.path: shard for shard in shards}

    def _list(self) -> Listing:
        files = [shard.file for shard in self._shards.values()]
        if not files:
            raise DataError._about(INDEX, "lists no shards.", "Check that its writer had rows.")
        return Listing.of(files)

    def _first_file(self) -> File:
        return self.files[0]

    def _names_in(self, file: File) -> Sequence[str]:
        return [column.name for column in self._shards[file.path].columns]

    def describe(self) -> dict[str, Any]:
        return {"format": "mds", "columns": list(self.columns or self._first_names())}

    def _divide(self, file: File, block_size: int) -> Sequence[int] | Array:
        is_compressed = self._shards[file.path].is_compressed
        return [file.size] if is_compressed else spans_of(file.size, block_size)

    def _read(self, file: File, part: int, block_size: int) -> Generator[Block, None, None]:
        shard = self._shards[file.path]
        chosen = self._choose(file, self._names_in(file))
        for column in shard.columns:
            if column.name in chosen.values():
                _check_encoding(file, column)
        if shard.is_compressed:
            parts = _streamed(file, shard.samples, block_size)
        else:
            parts = _ranged(file, shard.samples, part * block_size, (part + 1) * block_size)
        with closing(parts), _read_as_mds(file):
            for samples in parts:
                decode = partial(_records, file.name, samples, shard.columns, chosen)
                yield Block(file.name, max(len(samples.data), 1), samples.stored, decode)


def _check_encoding(file: File, column: Column) -> None:
    if decoder_for(column.encoding) is None:
        held = f"{quoted(column.encoding)} values, which are not supported"
        if column.encoding == "pkl":
            held = "pickles, which could run any code"
        cause = f"column {quoted(column.name)} holds {held}."
        raise DataError._at(file.name, None, cause, "Leave it out with columns=.")


def _read_as_mds(file: File) -> AbstractContextManager[None]:
    return damage_named(file, "MDS", (ValueError,))


def _ranged(file: File, count: int, low: int, high: int) -> Generator[_Samples, None, None]:
    """The samples that start at a byte in [low, high). `count` and their offsets start a shard."""
    offsets = Numbers(file, _OFFSET, _OFFSET.itemsize, count + 1)
    _check_count(file.read(0, _OFFSET.itemsize), count)
    if offsets.end > file.size or offsets.at(count) != file.size:
        raise ValueError("its last sample does not end with it")
    first, stop = (min(rank, count) for rank in offsets.ranks((low, high), file.size))
    if first != stop:
        bounds = _ascending(offsets.read(first, stop + 1), offsets.end)
        data = file.read(int(bounds[0]), int(bounds[-1]))
        yield _Samples(data, bounds, first, min(high, file.size) - low)


def _streamed(file: File, count: int, block_size: int) -> Generator[_Samples, None, None]:
    with opened(file, file.size) as data:

        def exactly(size: int) -> bytes:
            if len(found := data.read(size)) < size:
                raise ValueError("it ends before its last sample")
            return found

        _check_count(exactly(_OFFSET.itemsize), count)
        start = (count + 2) * _OFFSET.itemsize
        offsets = _ascending(np.frombuffer(exactly(start - _OFFSET.itemsize), _OFFSET), start)
        exactly(offsets[0] - start)  # the settings, which the index has too
        for first, stop in _groups(offsets, block_size):
            bounds = offsets[first : stop + 1]
            stored = file.size * (stop - first) // count
            yield _Samples(exactly(bounds[-1] - bounds[0]), bounds, first, stored)
        if data.read(1):  # this also has the codec test its checksum
            raise ValueError("its last sample does not end with it")


def _groups(offsets: Array, block_size: int) -> Iterator[tuple[int, int]]:
    first = 0
    while first < len(offsets) - 1:
        stop = min(int(offsets.searchsorted(offsets[first] + block_size)), len(offsets) - 1)
        yield first, stop
        first = stop


def _check_count(start: bytes, count: int) -> None:
    if (stated := int.from_bytes(start, "little")) != count:
        raise ValueError(f"it has {stated:,} samples, but {INDEX} says {count:,}")


def _ascending(offsets: Array, least: int) -> Array:
    offsets = offsets.astype(np.int64)
    if not len(offsets) or (np.diff(offsets, prepend=least) < 0).any():
        raise ValueError("the offsets of its samples are out of order")
    return offsets


def _records(
    file: str, samples: _Samples, columns: Sequence[Column], chosen: Mapping[str, str]
) -> Records:
    data, bounds, first, _ = samples
    try:
        rows = decoded(data, bounds - bounds[0], columns, chosen)
    except (ValueError, KeyError, TypeError, pa.ArrowException) as error:
        place = f"rows {first + 1} to {first + len(bounds) - 1}"
        cause = f"the samples do not fit the columns that {INDEX} gives ({error})."
        raise DataError._at(file, place, cause, "Copy or write the shard again.") from None
    return Records(rows, np.arange(first, first + len(rows)))
