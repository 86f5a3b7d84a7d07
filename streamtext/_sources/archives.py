"""The members of tar and zip archives, one at a time and in memory."""

import io
import lzma
import re
import struct
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from stat import S_ISLNK
from typing import Any, NamedTuple

from .._base.errors import DataError, quoted
from .storage import File, is_storage_failure
from .unpacking import Unpacked, unreadable

_NAMES = re.compile(r"(?i)\.(?:(?P<zip>zip)|(?P<tar>tar(?:\.\w+)?|tgz|tbz2?|txz|tzst))(?:#\d+)?$")
_BUFFER = 256 << 10
_LONGEST_HEADER = 1 << 20  # of a tar's member, with its name and attributes
_ZEROS = bytes(tarfile.BLOCKSIZE)
_ZIP_HEADER = struct.Struct("<4s22xHH")  # a signature, and the sizes of the name and extra field
_ZIP_MAGIC, _ENCRYPTED, _UTF8_NAME = b"PK\x03\x04", 0x1, 0x800
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, OSError, ValueError, NotImplementedError, RecursionError),
    *([import_module("compression.zstd").ZstdError] if sys.version_info >= (3, 14) else []),
)


class Member(NamedTuple):
    number: int  # among the archive's entries
    name: str
    data: bytes | None  # None for a link or a device
    stored: int  # how many of the archive's bytes have been read, in this run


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


def too_large(file: str, member: str | None, limit: int) -> DataError:
    cause = f"{quoted(member or file, 200)} is larger than {limit:,} bytes."
    remedy = "Pass a larger max_record_size, or read it by lines with read_text."
    return DataError._at(file, None, cause, remedy)


def tar_members(file: File, limit: int) -> Generator[Member, None, None]:
    with closing((data := Unpacked(file, file.size)).raw), _read_as(file, "a tar archive"):
        stream: Any = _Forward(data)
        for number, (archive, entry) in enumerate(_tar_entries(stream)):
            if entry.isdir() or _is_hidden(name := _plain(entry.name)):
                continue
            if entry.size > limit:
                raise too_large(file.name, name, limit)
            content = None
            if entry.isreg():
                stream.most = max(entry.size, _LONGEST_HEADER)
                content = archive.extractfile(entry).read()
                stream.most = _LONGEST_HEADER
            yield Member(number, name, content, data.raw.tell())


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
    with file.open() as raw, _read_as(file, "a zip archive"):
        infos = zipfile.ZipFile(raw).infolist()
        # A cut archive may end with the directory of another, which it holds.
        if min((each.header_offset for each in infos), default=0) and file.read(0, 4) == _ZIP_MAGIC:
            raise zipfile.BadZipFile("its directory is missing")
        # A damaged length makes one entry swallow the next.
        if any(b"PK\x01\x02" in each.comment for each in infos):
            raise zipfile.BadZipFile("its directory is damaged")
    names = [_zip_name(info) for info in infos]
    return [
        ZipEntry(number, path, info)
        for number, (name, info) in enumerate(zip(names, infos, strict=True))
        if not (name.endswith("/") or _is_hidden(path := _plain(name)))
    ]


def _zip_name(info: zipfile.ZipInfo) -> str:
    name = info.filename.replace("\\", "/")
    if not info.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):  # many programs write UTF-8 and do not say so
            return name.encode("cp437").decode()
    return name


def zip_members(
    file: File, entries: Sequence[ZipEntry], limit: int
) -> Generator[Member, None, None]:
    """Each run opens its own members. One `ZipFile` would make all threads share a position."""
    with file.open() as raw, _read_as(file, "a zip archive"):
        starts = [entry.info.header_offset for entry in entries]
        if starts and starts == sorted(starts):
            end = starts[-1] + entries[-1].info.compress_size + 1024
            raw.expect([(starts[0], min(end, file.size))])
        data, stored = io.BufferedReader(_Buffered(raw), _BUFFER >> 2), 0
        for number, name, info in entries:
            if info.file_size > limit:
                raise too_large(file.name, name, limit)
            if info.flag_bits & _ENCRYPTED:
                raise DataError._about(file.name, "is encrypted.", "Unpack it with its password.")
            stored += info.compress_size
            is_link = S_ISLNK(info.external_attr >> 16)
            yield Member(number, name, None if is_link else _unzipped(data, info), stored)


def _unzipped(data: Any, info: Any) -> bytes:
    data.seek(info.header_offset)
    magic, name_size, extra_size = _ZIP_HEADER.unpack(data.read(_ZIP_HEADER.size))
    name = data.read(name_size).decode("utf-8" if info.flag_bits & _UTF8_NAME else "cp437")
    if magic != _ZIP_MAGIC or name != info.orig_filename:
        raise zipfile.BadZipFile(f"the header of {info.filename} is damaged")
    data.read(extra_size)
    # One byte more reaches the member's end, where its checksum is compared.
    return zipfile.ZipExtFile(data, "r", info).read(info.file_size + 1)


class _Buffered(io.RawIOBase):
    """A `Reader` as `io.BufferedReader` needs it."""

    def __init__(self, raw: Any) -> None:
        self._raw = raw

    def readinto(self, buffer: Any) -> int:
        data = self._raw.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._raw.seek(offset, whence)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextmanager
def _read_as(file: File, kind: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, DataError) or is_storage_failure(error):
            raise
        raise unreadable(file, kind, str(error) or "it is cut short") from None


def _plain(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", "."))


def _is_hidden(name: str) -> bool:
    """As in a folder. It also leaves out what macOS adds: __MACOSX, and ._ before each name."""
    return any(part.startswith((".", "_")) and part != ".." for part in name.split("/"))
