"""Arrow's IPC files and streams, and the folders of them that `datasets` saves."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

import pyarrow as pa

from ..._base.errors import DataError, listed
from ..class_names import class_names_in
from ..decoded import DecodedSource, opened
from ..files import FileSource, Listing, Paths, found_in
from ..storage import File
from ..unpacking import codec_of, damage_named

_FILE_MAGIC = b"ARROW1\0\0"
_STATE, _SPLITS = "state.json", "dataset_dict.json"
_LARGEST_STATE = 64 << 20


class ArrowSource(DecodedSource):
    def __init__(self, paths: Paths, **options: Any) -> None:
        super().__init__(paths, self._batches, "read_arrow()", **options)

    def _list(self) -> Listing:
        return Listing.of(_data_files(found_in(self._stores)))

    def _first_file(self) -> File:
        return self._list().files[0]

    def setting(self, file: File) -> dict[str, Any]:
        return FileSource.setting(self, file)  # the first file names the columns

    def describe(self) -> dict[str, Any]:
        file = next((each for each in self.files if each.size), self.files[0])
        columns = list(self.columns or self._first_names())
        return {"format": "arrow", "codec": codec_of(file.read(0, 16)), "columns": columns}

    def _names_in(self, file: File) -> Sequence[str] | None:
        with opened(file, 0) as data, _read_as_arrow(file):
            return next((schema.names for schema, _ in _tables(data)), None)

    def class_names(self, column: str) -> tuple[str, ...]:
        file = self._first_file()
        with opened(file, 0) as data, _read_as_arrow(file):
            return next((class_names_in(schema, column) for schema, _ in _tables(data)), ())

    def _batches(self, data: BinaryIO, name: str) -> Iterator[pa.RecordBatch]:
        file = self._named(name)
        with _read_as_arrow(file):
            for schema, batches in _tables(data):
                chosen = self._choose(file, schema.names)
                for batch in batches:
                    batch = batch.select(list(chosen.values())).rename_columns(list(chosen))
                    batch.validate(full=True)  # nothing else has checked its offsets
                    yield batch


def _read_as_arrow(file: File) -> AbstractContextManager[None]:
    # A damaged length can ask for any amount of memory.
    damage = (pa.ArrowException, OSError, EOFError, MemoryError, UnicodeError)
    return damage_named(file, "Arrow", damage, "a length is too large")


def _tables(data: Any) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    """The one table of a file, or each of the streams that lie end to end."""
    is_file = data.peek(len(_FILE_MAGIC)).startswith(_FILE_MAGIC)
    if is_file and data.seekable():
        table = pa.ipc.open_file(data)
        yield table.schema, map(table.get_batch, range(table.num_record_batches))
        return
    data.read(len(_FILE_MAGIC) * is_file)  # a stream follows, and then an index of it
    while data.peek(1):
        stream = pa.ipc.open_stream(_Unended(data))
        yield stream.schema, iter(stream)
        if is_file:
            if not data.read().endswith(_FILE_MAGIC[:6]):
                raise EOFError("it ends before its end marker")
            return


class _Unended:
    """pyarrow takes a stream that is cut between two batches for a whole one."""

    closed = False

    def __init__(self, data: BinaryIO) -> None:
        self._data = data

    def read(self, size: int) -> bytes:
        if len(data := self._data.read(size)) < size:
            raise EOFError("it ends before its end marker")
        return data


def _data_files(files: Sequence[File]) -> list[File]:
    """Of a saved folder, only the files that its state lists: the others are notes and caches."""
    by_name = {file.name: file for file in files}
    states = [file for file in files if posixpath.basename(file.name) == _STATE]
    folders = tuple(state.name.removesuffix(_STATE) for state in states)
    for file in files:
        if posixpath.basename(file.name) == _SPLITS:
            splits = listed(each.split("/")[-2] for each in folders)
            cause = f"belongs to a folder of several splits: {splits}."
            raise DataError._about(_SPLITS, cause, "Pass the folder of one of them.")
    chosen = []
    for file in files:
        if posixpath.basename(file.name) == _STATE:
            chosen += _listed_in(file, by_name)
        elif not file.name.startswith(folders):
            chosen.append(file)
    return chosen


def _listed_in(state: File, by_name: dict[str, File]) -> list[File]:
    try:
        names = [
            each["filename"] for each in json.loads(state.read(0, _LARGEST_STATE))["_data_files"]
        ]
        paths = [state.name.removesuffix(_STATE) + name for name in names]
    except (ValueError, LookupError, TypeError):
        paths = []
    if not paths:
        remedy = "Choose the Arrow files with a glob."
        raise DataError._about(state.name, "lists no data files.", remedy)
    for name, path in zip(names, paths, strict=True):
        if path not in by_name:
            raise DataError._about(state.name, f"lists {name}, which is missing.", "Copy it again.")
    return [by_name[path] for path in paths]
