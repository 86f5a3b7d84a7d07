"""Parquet. A run is a row group, or a whole file when there are too many footers to read."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .._errors import DataError, quoted
from .._util.arrays import Lists, Spans, is_list, plain, to_arrow
from .base import Block, Records
from .files import FEW_FILES, FileSource
from .parsing import is_valid, sound_records
from .storage import File, Reader, is_storage_failure

# A footer gives encoded sizes, and dictionary-encoded rows can be far larger once decoded.
_MAX_BLOCK_ROWS = 4096


class ParquetSource(FileSource):
    def _names_in(self, file: File) -> Sequence[str] | None:
        if not file.size:
            return None
        with _opened(file, None) as (parquet, _):
            return parquet.schema_arrow.names

    def describe(self) -> dict[str, Any]:
        file = next((each for each in self.files if each.size), None)
        codec = None
        if file:
            with _opened(file, None) as (parquet, _):
                if parquet.metadata.num_row_groups and parquet.metadata.num_columns:
                    codec = parquet.metadata.row_group(0).column(0).compression.lower()
        columns = list(self.columns or self._first_names())
        return {"format": "parquet", "codec": codec, "columns": columns}

    def _footer(self, file: File) -> pq.FileMetaData | None:
        def read() -> pq.FileMetaData:
            with _opened(file, None) as (parquet, _):
                return parquet.metadata

        return self._memo.get(("footer", file.name), read) if len(self.files) <= FEW_FILES else None

    def _divide(self, file: File, block_size: int) -> Sequence[int]:
        if not file.size:
            return []
        footer = self._footer(file)
        if footer is None:
            return [file.size]
        return [_stored(footer.row_group(i)) for i in range(footer.num_row_groups)]

    def _read(self, file: File, part: int, block_size: int) -> Generator[Block, None, None]:
        known = self._footer(file)
        with _opened(file, known) as (parquet, reader):
            footer = parquet.metadata
            chosen = self._choose(file, parquet.schema_arrow.names)
            spellings = list(chosen.values())
            numbers = range(footer.num_row_groups) if known is None else [part]
            groups = {number: footer.row_group(number) for number in numbers}
            chunks = {number: _chunks(group, spellings) for number, group in groups.items()}
            reader.expect(_span(chunk) for each in chunks.values() for chunk in each)
            position = 0 if known is None else self._first_rows(file, known)[part]
            for number, group in groups.items():
                size = sum(chunk.total_uncompressed_size for chunk in chunks[number])
                total = _stored(group)
                count = min(max(block_size * group.num_rows // max(size, 1), 1), _MAX_BLOCK_ROWS)
                for batch in parquet.iter_batches(count, [number], spellings, use_threads=False):
                    batch = plain(batch.select(spellings).rename_columns(list(chosen)))
                    for rows, size in _divided(batch, block_size):
                        stored = total * len(rows) // group.num_rows
                        yield Block(file.name, size, stored, partial(_checked, rows, position))
                        position += len(rows)

    def _first_rows(self, file: File, footer: pq.FileMetaData) -> Sequence[int]:
        counts = (footer.row_group(i).num_rows for i in range(footer.num_row_groups))
        return self._memo.get(("rows", file.name), lambda: np.cumsum([0, *counts]).tolist())


@contextmanager
def _opened(file: File, footer: pq.FileMetaData | None) -> Iterator[tuple[pq.ParquetFile, Reader]]:
    with file.open() as reader:
        try:
            # Without both of these options, a whole row group is held in memory.
            options = {"pre_buffer": False, "buffer_size": 1 << 20}
            yield (
                pq.ParquetFile(reader, metadata=footer, page_checksum_verification=True, **options),
                reader,
            )
        except (pa.ArrowException, OSError) as error:
            if is_storage_failure(error):
                raise
            raise DataError(
                f"{file.name} cannot be read as Parquet ({str(error).strip()}). Check its format,"
                " and that it was copied whole."
            ) from None


def _divided(rows: pa.RecordBatch, block_size: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """The rows and their size, in parts if they are far larger than the footer suggested."""
    size = sum(map(_size, rows.columns))
    if size <= 4 * block_size:
        yield rows, size
        return
    for indices in np.array_split(np.arange(len(rows)), min(size // block_size, len(rows))):
        part = rows.take(to_arrow(indices))  # a slice would be pickled with all of its buffers
        yield part, sum(map(_size, part.columns))


def _checked(rows: pa.RecordBatch, first: int) -> Records:
    """pyarrow takes a writer's word that strings are UTF-8."""
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    faults: dict[int, str] = {}
    for name, column in columns.items():
        if not is_valid(column):
            cause = f"column {quoted(name)} holds text that is not valid UTF-8."
            faults |= {row: cause for row in range(len(rows)) if not is_valid(column.take([row]))}
    numbers = np.arange(len(rows))
    return sound_records(columns, numbers, first + numbers, faults)


def _chunks(group: pq.RowGroupMetaData, names: Sequence[str]) -> list[pq.ColumnChunkMetaData]:
    prefixes = tuple(f"{name}." for name in names)
    chunks = map(group.column, range(group.num_columns))
    return [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(prefixes)]


def _span(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return start, start + chunk.total_compressed_size


def _stored(group: pq.RowGroupMetaData) -> int:
    return sum(group.column(i).total_compressed_size for i in range(group.num_columns))


def _size(array: pa.Array) -> int:
    """Roughly its bytes. `nbytes` would let pyarrow's version move the ends of windows."""
    if array.type in (pa.string(), pa.binary()):
        spans = Spans.of(array)
        return 4 * len(array) + int((spans.ends - spans.starts).sum())
    if is_list(array.type):
        return 4 * len(array) + _size(Lists.of(array).values)
    if pa.types.is_struct(array.type):
        return sum(map(_size, array.flatten()))
    return 8 * len(array)
