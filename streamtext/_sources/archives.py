"""The members of tar and zip archives, one at a time."""

import io
import lzma
import re
import struct
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from functools import partial
from importlib import import_module
from stat import S_ISLNK
from typing import IO, Any, NamedTuple

from .._base.errors import DataError
from .storage import File
from .unpacking import Unpacked, damage_named

_NAMES = re.compile(r"(?i)\.(?:(?P<zip>zip)|(?P<tar>tar(?:\.\w+)?|tgz|tbz2?|txz|tzst))(?:#\d+)?$")
_BUFFER = 256 << 10
_LONGEST_HEADER = 1 << 20  # of a tar's member, with its name and attributes
_ZEROS = bytes(tarfile.BLOCKSIZE)
_ZIP_MAGIC = b"PK\x03\x04"
_ENCRYPTED = 0x1
_UTF8_NAME = 0x800
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, OSError, ValueError, NotImplementedError, RecursionError),
    *([import_module("compression.zstd").ZstdError] if sys.version_info >= (3, 14) else []),
)


class Member(NamedTuple):
    """Read it under `read_as`, and before asking for the next."""

    number: int  # among the archive's entries
    name: str  # as it is stored
    size: int
    is_file: bool  # not a link or a device
    open: Callable[[], IO[bytes]]
    stored: Callable[[], int]  # how many of the archive's bytes have been read, in this run


def kind_by_name(name: str) -> str | None:
    found = _NAMES.search(name, max(name.rfind("/"), len(name) - 24, 0))
    return found.lastgroup if found else None


def kind_by_content(file: File) -> str | None:
    with closing((data := Unpacked(file, 0)).raw):
        start = data.read(tarfile.BLOCKSIZE)
    # Workbooks and e-books are zip archives too, but their names say so.
    if start.startswith(_ZIP_MAGIC) and not data.codec and "." not in file.name:
        return "zip"
    return "tar" if start[257:263] in (b"ustar\0", b"ustar ") and b"\0" in start else None


def tar_members(file: File) -> Generator[Member, None, None]:
    with closing((data := Unpacked(file, file.size)).raw):
        stream: Any = _Forward(data)
        for number, (archive, entry) in enumerate(_tar_entries(stream)):
            if not entry.isdir():
                opener = partial(archive.extractfile, entry)
                stream.most = max(entry.size, _LONGEST_HEADER)
                yield Member(number, entry.name, entry.size, entry.isreg(), opener, data.raw.tell)
                stream.most = _LONGEST_HEADER


def _tar_entries(stream: Any) -> Iterator[tuple[Any, tarfile.TarInfo]]:
    """`tarfile` ends in silence at a header that is damaged or missing. This does not."""
    archive: Any = tarfile.TarFile(fileobj=stream, encoding="utf-8")
    while True:
        while entry := archive.next():
            if entry.size < 0:
                raise tarfile.ReadError("a header is damaged")
            archive.members.clear()  # or memory would grow with the archive
            yield archive, entry
        if stream.latest != _ZEROS:
            cut = len(stream.latest) < len(_ZEROS)
            raise tarfile.ReadError(
                "it ends before its end marker" if cut else "a header is damaged"
            )
        # Reading on checks the compression's checksum, and finds an archive joined to this one.
        if not stream.skip_padding():
            return
        archive.offset = stream.tell()


class _Forward:
    """What `tarfile` needs of a file, over bytes that can only be read in order."""

    def __init__(self, data: Unpacked) -> None:
        self._data, self._held, self._start = data, io.BytesIO(), 0
        self.latest, self.most = b"", _LONGEST_HEADER

    def tell(self) -> int:
        return self._start + self._held.tell()

    def _refill(self) -> bool:
        self._start, data = self.tell(), self._data.read(_BUFFER)
        self._held = io.BytesIO(data)
        return bool(data)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.most:
            raise tarfile.ReadError(f"a header claims {size:,} bytes")
        parts = [self._held.read(size)]
        while (size := size - len(parts[-1])) and self._refill():
            parts.append(self._held.read(size))
        self.latest = b"".join(parts)
        return self.latest

    def seek(self, offset: int) -> None:
        while offset > self.tell() and self.read(min(offset - self.tell(), _BUFFER)):
            pass

    def seekable(self) -> bool:
        return True

    def skip_padding(self) -> bool:
        """Move to the next byte that is not zero, if there is one."""
        while not (rest := self._held.read().lstrip(b"\0")):
            if not self._refill():
                return False
        self._held.seek(-len(rest), io.SEEK_CUR)
        return True


class ZipEntry(NamedTuple):
    number: int
    name: str
    info: zipfile.ZipInfo


def zip_entries(file: File) -> list[ZipEntry]:
    """Its files, from the directory at its end."""
    with file.open() as raw, read_as(file, "zip"):
        infos = zipfile.ZipFile(raw).infolist()
        # A cut archive may end with the directory of another, which it holds.
        if min((each.header_offset for each in infos), default=0) and file.read(0, 4) == _ZIP_MAGIC:
            raise zipfile.BadZipFile("its directory is missing")
        # A damaged length makes one entry swallow the next.
        if any(b"PK\x01\x02" in each.comment for each in infos):
            raise zipfile.BadZipFile("its directory is damaged")
    entries = [ZipEntry(number, _zip_name(info), info) for number, info in enumerate(infos)]
    return [entry for entry in entries if not entry.name.endswith("/")]


def _zip_name(info: zipfile.ZipInfo) -> str:
    name = info.filename.replace("\\", "/")
    if not info.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):  # many programs write UTF-8 and do not say so
            return name.encode("cp437").decode()
    return name


class _ListedZip(zipfile.ZipFile):
    """Opens entries that are already known, and so does not read the whole directory again."""

    def _RealGetContents(self) -> None:
        pass


def zip_members(file: File, entries: Sequence[ZipEntry]) -> Generator[Member, None, None]:
    """Each run has its own `ZipFile`, as threads that shared one would take turns to fetch."""
    with file.open() as raw, _ListedZip(io.BufferedReader(raw, _BUFFER >> 2)) as archive:
        starts = [entry.info.header_offset for entry in entries]
        if starts and starts == sorted(starts):
            end = starts[-1] + entries[-1].info.compress_size + 1024
            raw.expect([(starts[0], min(end, file.size))])
        stored = 0
        for number, name, info in entries:
            if info.flag_bits & _ENCRYPTED:
                raise DataError._about(file.name, "is encrypted.", "Unpack it with its password.")
            stored += info.compress_size
            is_file = not S_ISLNK(info.external_attr >> 16)
            opener = partial(archive.open, info)
            yield Member(number, name, info.file_size, is_file, opener, lambda: stored)  # noqa: B023


def read_as(file: File, kind: str) -> AbstractContextManager[None]:
    return damage_named(file, f"a {kind} archive", _DAMAGE)
