"""A file's bytes, from its start, whatever compression it was saved with."""

import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from .._base.errors import DataError
from .storage import File, Reader, is_storage_failure

_CODECS = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
    rb"|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))"
    rb"|(?P<xz>\xfd7zXZ\x00)"
)
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_READ = 64 << 10
_GULP = 256 << 10  # for Arrow, which asks for 64 KiB at a time
_DECODERS: dict[str | None, Callable[[], Any]] = {
    "xz": partial(lzma.LZMADecompressor, lzma.FORMAT_XZ),
    "gzip": partial(zlib.decompressobj, 16 + zlib.MAX_WBITS),
}


def codec_of(start: bytes) -> str | None:
    found = _CODECS.match(start)
    return found.lastgroup if found else None


def unreadable(file: File, kind: str, reason: str) -> DataError:
    """The error for a file that is not of a binary format, or not all of it."""
    if file.read(0, len(LFS_POINTER)) == LFS_POINTER:
        return DataError._about(file.name, "is a Git LFS pointer.", "Run git lfs pull.")
    cause = f"cannot be read as {kind} ({reason})."
    return DataError._about(file.name, cause, "Check its format, and that it was copied whole.")


@contextmanager
def damage_named(
    file: File, kind: str, damage: tuple[type[Exception], ...], unsaid: str = "it is cut short"
) -> Iterator[None]:
    """Turn the `damage` that a binary format's library raises into a `DataError`."""
    try:
        yield
    except damage as error:
        if isinstance(error, DataError) or is_storage_failure(error):
            raise
        raise unreadable(file, kind, str(error).strip() or unsaid) from None


class Unpacked:
    """Compression is known by content. `ahead` bytes are fetched before they are asked for."""

    def __init__(self, file: File, ahead: int) -> None:
        self._name, self.raw = file.name, file.open()
        self.raw.expect([(0, min(ahead, file.size))])
        try:
            start = self.raw.read(16)
        except BaseException:
            self.raw.close()
            raise
        self.raw.seek(0)
        self.codec = codec_of(start)
        self._bytes: Any = self.raw
        if self.codec in _DECODERS:
            self._bytes = _Streams(self.raw, _DECODERS[self.codec])
        elif self.codec:
            self.raw.gulp(min(ahead, _GULP))
            self._bytes = pa.CompressedInputStream(self.raw, self.codec)

    def read(self, size: int) -> bytes:
        try:
            return self._bytes.read(size)
        except (EOFError, lzma.LZMAError, zlib.error, OSError) as error:
            if not self.codec or is_storage_failure(error):
                raise
            if "requires too much memory" in str(error):
                raise DataError._about(
                    self._name,
                    "was compressed with a window over 128 MiB.",
                    "Unpack it with zstd -d --long=31, and compress it again without --long.",
                ) from None
            raise DataError._at(
                self._name,
                f"near byte {self.raw.tell():,}",
                f"the {self.codec} data is cut short or damaged ({error}).",
                "Copy or download the file again.",
            ) from None


class _Streams:
    """Compressed streams, one after another.

    `lzma.LZMAFile` ends in silence at padding or damage between two. Arrow's reader of gzip holds
    1.4 MB, and a mix may have thousands open. Python's gives up the GIL for every 8 KB.
    """

    def __init__(self, raw: Reader, start: Callable[[], Any]) -> None:
        self._raw, self._start, self._stream = raw, start, start()

    def read(self, size: int) -> bytes:
        parts = []
        while size > 0:
            if self._stream.eof:
                data = self._stream.unused_data.lstrip(b"\0")
                while not data and (more := self._raw.read(_READ)):
                    data = more.lstrip(b"\0")
                if not data:
                    break
                self._stream = self._start()
            else:  # zlib hands back the input that it has not used, and lzma keeps it
                data = getattr(self._stream, "unconsumed_tail", b"")
            part = self._stream.decompress(data, size)
            if not part and not self._stream.eof:
                if not (data := self._raw.read(_READ)):
                    raise EOFError("it ends before its end marker")
                part = self._stream.decompress(data, size)
            parts.append(part)
            size -= len(part)
        return b"".join(parts)
