"""A row for each file, loose or in an archive.

Neighbouring files share a run, and so do neighbouring members of a zip archive. A tar archive can
be entered only at its start, and is one run.
"""

import codecs
import os
import zlib
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, suppress
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import fsspec
import numpy as np
import pyarrow as pa

from ..._base.arrays import strings
from ..._base.errors import DataError, quoted
from ..._base.stopping import Helpers, until_stopped
from .. import archives
from ..base import Block, Place, Problem, Records
from ..files import FEW_FILES, Paths
from ..storage import File, Store
from ..storage.base import split_pattern
from ..text.parsing import NAME_ENCODING, not_utf8
from ..text.source import EncodedSource
from ..text.streams import TextStream
from ..unpacking import LFS_POINTER, Unpacked, codec_of

T = TypeVar("T")

_COLUMNS = ("text", "path", "folder")
# Neighbours are mostly of one class, so a run is kept short for a window to mix many.
_MOST_IN_RUN = 64
_FETCHES = 4  # at once, in each run of remote files
_UNUSUAL_STARTS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, LFS_POINTER)
# Stands for the file in blocks of loose ones. `split` hashes it, so it cannot follow the runs.
_LOOSE = "the documents"


class _Document(NamedTuple):
    number: int  # among the files, or in its archive
    key: int  # for `split`
    path: str
    folder: str
    data: bytes | None
    stored: int  # of its run, up to its end


class DocumentSource(EncodedSource):
    """The first file of a run of loose files stands for them all. The others have no runs."""

    def __init__(self, paths: Paths, **options: Any) -> None:
        super().__init__(paths, **options)
        self._fix_columns("read_documents", _COLUMNS)

    def describe(self) -> dict[str, Any]:
        codec, encoding = codec_of(self.files[0].read(0, 16)), self.encoding or "utf-8"
        columns = self.peek_columns()
        return {"format": "documents", "codec": codec, "encoding": encoding, "columns": columns}

    def run_identity(self, run: int, block_size: int) -> list[Any]:
        file, part = self.locate(run, block_size)
        if self._kind(file):
            return [*self._version(file), part, len(self.files) <= FEW_FILES]
        root, files = self._listing
        group = [(number, files[number]) for number in self._groups(block_size)[file.name]]
        return [[n, self._path(each, root + each.name), *self._version(each)] for n, each in group]

    def file_of(self, file: str, position: int | None) -> str | None:
        if self._is_archive(file):
            return file
        return None if position is None else self.files[position].name

    def _is_archive(self, file: str) -> bool:
        return file != _LOOSE and bool(self._kind(self._named(file)))

    def place(self, file: str, position: int, *, quick: bool = False) -> Place:
        if self._is_archive(file):
            return Place(file, f"member {position + 1}")
        loose = self.files[position]
        text = self._text(loose.name, self._unpacked(loose.name, None, self._content(loose)))
        return Place(loose.name, (isinstance(text, DataError) and text.place) or "line 1")

    def _kind(self, file: File) -> str | None:
        """Which kind of archive it is, if any."""
        return self._memo.get("kinds", self._archives).get(file.name)

    def _archives(self) -> dict[str, str]:
        """Of several files, only the names are looked at."""
        files = self.files
        kinds = {each.name: kind for each in files if (kind := archives.kind_by_name(each.name))}
        if not kinds and len(files) == 1 and (kind := archives.kind_by_content(files[0])):
            return {files[0].name: kind}
        return kinds

    def _groups(self, block_size: int) -> dict[str, Sequence[int]]:
        """The numbers of the files in each run of loose ones, by the name of its first."""

        def build() -> dict[str, Sequence[int]]:
            files, groups = self.files, []
            kinds = self._memo.get("kinds", self._archives)
            for packed, numbers in groupby(range(len(files)), lambda n: files[n].name in kinds):
                if not packed:
                    groups += _in_runs(((n, files[n].size) for n in numbers), block_size)
            return {files[group[0]].name: group for group in groups}

        return self._memo.get(("groups", block_size), build)

    def _zip_runs(self, file: File, block_size: int) -> Sequence[Sequence[archives.ZipEntry]]:
        if len(self.files) > FEW_FILES:
            return [_zip_entries(file)]

        def build() -> Sequence[Sequence[archives.ZipEntry]]:
            entries = _zip_entries(file)
            return _in_runs(((each, each.info.file_size) for each in entries), block_size)

        return self._memo.get(("zip", file.name, block_size), build)

    def _divide(self, file: File, block_size: int) -> Sequence[int]:
        if group := self._groups(block_size).get(file.name):
            return [sum(each.size for each in self.files[group[0] : group[-1] + 1])]
        if (kind := self._kind(file)) == "zip" and len(self.files) <= FEW_FILES:
            runs = self._zip_runs(file, block_size)
            return [sum(entry.info.compress_size for entry in run) for run in runs]
        return [file.size] if kind else []

    def _read(self, file: File, part: int, block_size: int) -> Generator[Block, None, None]:
        """Many runs are open at once, so none keeps a text that it has given."""
        if kind := self._kind(file):
            name = file.name
            documents = self._members(file, kind, part, block_size)
            last = -1  # not known before it is reached
        else:
            name = _LOOSE
            numbers = self._groups(block_size)[file.name]
            documents = self._loose(numbers)
            last = numbers[-1]
        held: list[tuple[_Document, str | DataError]] = []
        files = self.files
        size = counted = 0

        def block() -> Block:
            latest = held[-1][0]
            made = self._block(name, held, size, latest.stored - counted)
            held.clear()
            return made._replace(followed=latest.number < last)

        with closing(documents):
            for each in until_stopped(documents):
                outer, member = (name, each.path) if kind else (files[each.number].name, None)
                data = each.data and self._unpacked(outer, member, each.data)
                held.append((each, self._text(each.path, data)))
                size += len(data or b"") + len(each.path)
                del data
                if size >= block_size:
                    yield block()
                    size = 0
                    counted = each.stored
        if held:
            yield block()

    def _members(
        self, file: File, kind: str, part: int, block_size: int
    ) -> Generator[_Document, None, None]:
        if kind == "zip":
            members = archives.zip_members(file, self._zip_runs(file, block_size)[part])
        else:
            members = archives.tar_members(file)
        with closing(members), archives.read_as(file, kind):
            for number, name, size, is_file, opener, stored in members:
                if _is_hidden(name):
                    continue
                path = "/".join(each for each in name.split("/") if each not in ("", "."))
                if size > self.max_record_size:
                    raise _too_large(file.name, path, self.max_record_size)
                # One byte more reaches the member's end, where a zip's checksum is compared.
                data = opener().read(size + 1) if is_file else None
                yield _Document(number, number, path, _parent(path), data, stored())

    def _loose(self, numbers: Sequence[int]) -> Generator[_Document, None, None]:
        listed, root = self.files, self._listing.root
        files, stored = [listed[number] for number in numbers], 0
        if self.local:
            contents: Iterable[bytes] = map(self._content, files)
        else:
            with closing(Helpers(_FETCHES)) as helpers:
                contents = helpers.map(self._content, files)
        for number, file, data in zip(numbers, files, contents, strict=True):
            stored += file.size
            key, name = zlib.crc32(file.name.encode(errors="replace")), root + file.name
            yield _Document(number, key, self._path(file, name), _parent(name), data, stored)

    def _content(self, file: File) -> bytes:
        if file.size > self.max_record_size:
            raise _too_large(file.name, None, self.max_record_size)
        return file.read(0, file.size)

    def _path(self, file: File, name: str) -> str:
        """From its full `name`."""
        for root in _roots(os.fspath(file.store), file.store.local):
            if name.startswith(root):
                return name[len(root) :]
        return file.name

    def _unpacked(self, file: str, member: str | None, data: bytes) -> bytes:
        if codec_of(data):
            unpacked, parts, size = Unpacked(_Held.file(member or file, data), 0), [], 0
            while size <= self.max_record_size and (part := unpacked.read(1 << 16)):
                parts.append(part)
                size += len(part)
            if size > self.max_record_size:
                raise _too_large(file, member, self.max_record_size)
            return b"".join(parts)
        return data

    def _text(self, name: str, data: bytes | None) -> str | DataError:
        """The text, or what makes it a bad record."""
        if data is None:
            return DataError._about(
                name, "is a link or a device, not a file.", "Unpack the archive."
            )
        try:
            if not data.startswith(_UNUSUAL_STARTS) and data.find(0, 0, 512) < 0:
                with suppress(UnicodeError):
                    return data.decode(self.encoding or "utf-8", self.encoding_errors)
            stream = TextStream(_Held.file(name, data), self.encoding, errors=self.encoding_errors)
            data = b"".join(iter(partial(stream.read, len(data)), b""))
            return data.decode().removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            line = f"line {len((data[: error.start] + b'.').splitlines())}"
            return DataError._at(name, line, not_utf8(data[error.start]), NAME_ENCODING)
        except DataError as error:
            return error

    def _block(
        self, name: str, held: Sequence[tuple[_Document, str | DataError]], size: int, stored: int
    ) -> Block:
        good = [(each, text) for each, text in held if isinstance(text, str)]
        problems = [
            Problem(each.number, _cause(text, name != _LOOSE), text.remedy or "")
            for each, text in held
            if isinstance(text, DataError)
        ]
        values = {
            "text": (text for _, text in good),
            "path": (_printable(each.path) for each, _ in good),
            "folder": (_printable(each.folder) for each, _ in good),
        }
        columns = {theirs: strings(values[theirs]) for theirs in set(self._fixed.values())}
        arrays = [columns[theirs] for theirs in self._fixed.values()]
        rows = pa.RecordBatch.from_arrays(arrays, list(self._fixed))
        positions = np.array([each.number for each, _ in good], np.int64)
        keys = np.array([each.key for each, _ in good], np.int64)
        return Block(name, size, stored, partial(Records, rows, positions, problems), keys=keys)


class _Held(Store):
    """Bytes in memory, for code that reads files."""

    local = True

    def __init__(self, data: bytes) -> None:
        self._data = data

    @classmethod
    def file(cls, name: str, data: bytes) -> File:
        return File(name, len(data), "", name, cls(data))

    def list(self) -> Sequence[File]:
        raise NotImplementedError

    def read(self, file: File, start: int, stop: int) -> bytes:
        return self._data[start:stop]


def _zip_entries(file: File) -> list[archives.ZipEntry]:
    return [entry for entry in archives.zip_entries(file) if not _is_hidden(entry.name)]


def _is_hidden(name: str) -> bool:
    """As in a folder. It also leaves out what macOS adds: __MACOSX, and ._ before each name."""
    return any(part.startswith((".", "_")) and part not in (".", "..") for part in name.split("/"))


def _too_large(file: str, member: str | None, limit: int) -> DataError:
    cause = f"{quoted(member or file, 200)} is larger than {limit:,} bytes."
    remedy = "Pass a larger max_record_size, or read it by lines with read_text."
    return DataError._at(file, None, cause, remedy)


def _in_runs(items: Iterable[tuple[T, int]], block_size: int) -> list[list[T]]:
    """Neighbours, given with their sizes, in groups of about a block."""
    runs: list[list[T]] = []
    filled = block_size
    for item, size in items:
        if filled >= block_size or len(runs[-1]) == _MOST_IN_RUN:
            runs.append([])
            filled = 0
        runs[-1].append(item)
        filled += size
    return runs


@lru_cache(64)
def _roots(path: str, local: bool) -> tuple[str, str]:
    """What its files' names start with if it is a folder, and if it is a glob or one file."""
    if not local:
        url = next(link for link in path.split("::") if not link.startswith("simplecache"))
        path = fsspec.core.strip_protocol(url)
    return f"{path.rstrip('/')}/", split_pattern(path)[0]


def _parent(path: str) -> str:
    return path.rpartition("/")[0].rpartition("/")[2]


def _printable(name: str) -> str:
    """A name's bytes that are not UTF-8 become escapes."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def _cause(error: DataError, is_member: bool) -> str:
    if is_member or not error.place:
        return error._statement
    return error.cause  # its place names the file and the line
