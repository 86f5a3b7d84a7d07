"""Parquet. A run is a row group, or a whole file when there are too many footers to read."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate, filterfalse
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..._base.arrays import Spans, is_list, is_number, plain_type, strings, to_arrow
from ..._base.errors import DataError, Fault, quoted
from ..._base.json_values import decoded
from ..._base.names import spelling_of
from ..base import Block, Records
from ..class_names import class_names_in
from ..files import FEW_FILES, FileSource, Paths
from ..storage import File, Reader
from ..text.parsing import is_valid, sound_records
from ..unpacking import damage_named

# A footer gives encoded sizes, and dictionary-encoded rows can be far larger once decoded.
_MAX_BLOCK_ROWS = 4096
_MOST_DECODED = 16 << 20  # by a column at once, before its size is known

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"

_TEXT = (pa.string(), pa.binary())
_SIGNATURE_SIZE = 28  # after the plain footer of a file that has encrypted columns
_DECRYPT = (
    "Decrypt it with pyarrow.parquet.encryption and save a plain copy, or pass its rows to"
    " from_iterable."
)


class ParquetSource(FileSource):
    def __init__(self, paths: Paths, *, partitions: bool = False, **options: Any) -> None:
        super().__init__(paths, **options)
        self.partitions = partitions

    def _names_in(self, file: File) -> Sequence[str] | None:
        if not file.size:
            return None
        with _opened(file, None) as (parquet, _):
            stored = parquet.schema_arrow.names
        return [*stored, *self._folder_values(file, stored)]

    def class_names(self, column: str) -> tuple[str, ...]:
        def read(file: File) -> pa.Schema:
            with _opened(file, None) as (parquet, _):
                return parquet.schema_arrow

        for file in (each for each in self.files if each.size):
            return class_names_in(self._memo.get("first schema", partial(read, file)), column)
        return ()

    def _folder_values(self, file: File, stored: Sequence[str]) -> dict[str, str | None]:
        """What folders named like `lang=de` say of the file. Its own columns come first."""
        if not (self.partitions or self.columns):
            return {}
        folders = file.path.rpartition("\0")[2].split("/")[:-1]
        pairs = (map(unquote, each.split("=", 1)) for each in folders if "=" in each[1:])
        return {
            key: None if value == _NO_VALUE else value
            for key, value in pairs
            if spelling_of(key, stored) is None
        }

    def _first_names(self) -> Sequence[str]:
        """pandas saves an index only for some frames, so it is a column only if others have it."""
        names = super()._first_names()
        for file in self.files[:FEW_FILES]:
            if not any(map(_PANDAS_INDEX.fullmatch, names)):
                break
            theirs = set(self._names_in(file) or names)
            names = [name for name in names if name in theirs or not _PANDAS_INDEX.fullmatch(name)]
        return names

    def _with_first_index(self, names: Sequence[str]) -> Sequence[str]:
        """A file's columns, but with pandas' index as the first files have it."""
        if self.columns:
            return names
        index = filter(_PANDAS_INDEX.fullmatch, self._memo.get("names", self._first_names))
        return [*filterfalse(_PANDAS_INDEX.fullmatch, names), *index]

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
            footer, schema = parquet.metadata, parquet.schema_arrow
            stored_names = schema.names
            folders = self._folder_values(file, stored_names)
            chosen = self._choose(file, self._with_first_index([*stored_names, *folders]))
            # One value for all the rows: a folder's, or None for an index that the file lacks.
            fixed = {
                name: _constant(folders.get(name), name in folders)
                for name in set(chosen.values()).difference(stored_names)
            }
            spellings = [each for each in chosen.values() if each not in fixed]
            types = {each: plain_type(schema.field(each).type) for each in spellings}
            simple = [each for each in spellings if _is_simple(types[each])]
            kinds = [types[each] if each in types else fixed[each].type for each in chosen.values()]
            numbers = range(footer.num_row_groups) if known is None else [part]
            groups = {number: footer.row_group(number) for number in numbers}
            chunks = {number: _chunks(group, spellings) for number, group in groups.items()}
            reader.expect(_span(chunk) for each in chunks.values() for chunk in each)
            position = 0 if known is None else self._first_rows(file, known)[part]
            for number, group in groups.items():
                size = sum(chunk.total_uncompressed_size for chunk in chunks[number])
                total = _stored(group)
                count = min(max(block_size * group.num_rows // max(size, 1), 1), _MAX_BLOCK_ROWS)
                coded = [c.path_in_schema for c in _chunks(group, simple) if _may_swell(c, count)]
                opened = _parquet(reader, footer, coded) if coded else parquet
                for batch in opened.iter_batches(count, [number], spellings, use_threads=False):
                    for name, value in fixed.items():
                        batch = batch.append_column(name, pa.repeat(value, len(batch)))
                    batch = batch.select(list(chosen.values())).rename_columns(list(chosen))
                    for rows, size in _divided(batch, kinds, block_size):
                        stored = total * len(rows) // group.num_rows
                        yield Block(file.name, size, stored, partial(_checked, rows, position))
                        position += len(rows)

    def _first_rows(self, file: File, footer: pq.FileMetaData) -> Sequence[int]:
        counts = (footer.row_group(i).num_rows for i in range(footer.num_row_groups))
        return self._memo.get(("rows", file.name), lambda: np.cumsum([0, *counts]).tolist())


class _Reader(Reader):
    """Notes the footer's stated size as pyarrow reads it, which saves a request."""

    footer_size = 0

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if self._position == self._file.size:
            self.footer_size = int.from_bytes(data[-8:-4], "little")
        return data


def _parquet(
    reader: Reader, footer: pq.FileMetaData | None, coded: Sequence[str] | None = None
) -> pq.ParquetFile:
    # Without both of these options, a whole row group is held in memory.
    options = {"pre_buffer": False, "buffer_size": 1 << 20}
    return pq.ParquetFile(
        reader, metadata=footer, read_dictionary=coded, page_checksum_verification=True, **options
    )


@contextmanager
def _opened(file: File, footer: pq.FileMetaData | None) -> Iterator[tuple[pq.ParquetFile, Reader]]:
    with _Reader(file) as reader, damage_named(file, "Parquet", (pa.ArrowException, OSError)):
        parquet = _parquet(reader, footer)
        # Asked about an encrypted column's chunk, pyarrow would abort the process.
        if reader.footer_size == parquet.metadata.serialized_size + _SIGNATURE_SIZE:
            raise DataError._about(file.name, "has encrypted columns.", _DECRYPT)
        yield parquet, reader


def _constant(value: str | None, is_text: bool) -> pa.Scalar:
    if value is None:
        return pa.nulls(1, pa.string() if is_text else pa.null())[0]
    return strings([value])[0]


def _leaves(kind: pa.DataType) -> list[pa.DataType]:
    if pa.types.is_struct(kind):
        return [leaf for field in kind for leaf in _leaves(field.type)]
    nested = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return _leaves(kind.value_type) if nested else [kind]


def _is_simple(kind: pa.DataType) -> bool:
    return all(leaf in _TEXT or is_number(leaf) for leaf in _leaves(kind))


def _may_swell(chunk: pq.ColumnChunkMetaData, rows: int) -> bool:
    """Whether this many rows could repeat a large value of the chunk's dictionary.

    Such a column is read as indices, and decoded a block at a time. That is slow for distinct
    values. Their indices take a byte or more, and writers give up a dictionary that grows large.
    """
    start, stop = _span(chunk)
    # Some writers give no offset for the dictionary, which leaves the size of the indices unknown.
    indices = stop - chunk.data_page_offset if start < chunk.data_page_offset else 0
    return (
        chunk.physical_type == "BYTE_ARRAY"
        and any("DICTIONARY" in each for each in chunk.encodings)
        and indices < chunk.num_values * (3 if chunk.num_values > _MAX_BLOCK_ROWS else 1)
        and chunk.total_uncompressed_size * rows > _MOST_DECODED
    )


def _divided(
    rows: pa.RecordBatch, kinds: Sequence[pa.DataType], block_size: int
) -> Iterator[tuple[pa.RecordBatch, int]]:
    """The rows as `kinds`, and their size: in parts, if far larger than the footer suggested."""
    rows = _cast(rows, kinds, dictionaries=False)
    size = sum(map(_size, rows.columns, kinds))
    if size <= 4 * block_size:
        yield _cast(rows, kinds), size
        return
    for indices in np.array_split(np.arange(len(rows)), min(size // block_size, len(rows))):
        # A slice would be pickled with all of its buffers.
        part = _cast(rows.take(to_arrow(indices)), kinds)
        yield part, sum(map(_size, part.columns, kinds))


def _cast(
    rows: pa.RecordBatch, kinds: Sequence[pa.DataType], *, dictionaries: bool = True
) -> pa.RecordBatch:
    def cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
        if column.type == kind:
            return column
        waits = not dictionaries and any(map(pa.types.is_dictionary, _leaves(column.type)))
        return column if waits else column.cast(kind)

    return pa.RecordBatch.from_arrays(list(map(cast, rows.columns, kinds)), rows.schema.names)


def _checked(rows: pa.RecordBatch, first: int) -> Records:
    """pyarrow takes a writer's word that strings are UTF-8."""
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    faults: dict[int, Fault] = {}
    for name, column in columns.items():
        if not is_valid(column):
            fault = Fault(f"column {quoted(name)} holds text that is not valid UTF-8.")
            faults |= {row: fault for row in range(len(rows)) if not is_valid(column.take([row]))}
        columns[name] = _with_json(column, name, faults)
    numbers = np.arange(len(rows))
    return sound_records(columns, numbers, first + numbers, faults)


def _with_json(column: pa.Array, name: str, faults: dict[int, Fault]) -> pa.Array:
    """Its JSON decoded. The rows where that fails are added to `faults`."""
    with suppress(ValueError):
        return decoded(column)
    for row in range(len(column)):
        try:
            decoded(column[row : row + 1])
        except ValueError as error:
            faults.setdefault(row, Fault(f"column {quoted(name)} holds invalid JSON ({error})."))
    sound = [None if row in faults else row for row in range(len(column))]
    return decoded(column.take(pa.array(sound, pa.int64())))


def _chunks(group: pq.RowGroupMetaData, names: Sequence[str]) -> list[pq.ColumnChunkMetaData]:
    wanted = set(names)

    def is_wanted(chunk: pq.ColumnChunkMetaData) -> bool:
        return not wanted.isdisjoint(accumulate(chunk.path_in_schema.split("."), "{}.{}".format))

    return list(filter(is_wanted, map(group.column, range(group.num_columns))))


def _span(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return start, start + chunk.total_compressed_size


def _stored(group: pq.RowGroupMetaData) -> int:
    return sum(group.column(i).total_compressed_size for i in range(group.num_columns))


def _size(array: pa.Array, kind: pa.DataType) -> int:
    """Roughly its bytes as `kind`. With `nbytes`, pyarrow's version would move windows' ends."""
    if kind in _TEXT:
        if pa.types.is_dictionary(array.type):
            lengths = pc.binary_length(array.dictionary).take(array.indices)
            return 4 * len(array) + (pc.sum(lengths).as_py() or 0)
        spans = Spans.of(array)
        return 4 * len(array) + int((spans.ends - spans.starts).sum())
    if is_list(kind):
        return 4 * len(array) + _size(array.flatten(), kind.value_type)
    if pa.types.is_struct(kind):
        return sum(map(_size, array.flatten(), (field.type for field in kind)))
    return 8 * len(array)
