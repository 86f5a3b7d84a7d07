"""A file's bytes, from its start, whatever compression it was saved with."""

import lzma
import re
from typing import Any

import pyarrow as pa

from .._base.errors import DataError
from .storage import File, Reader, is_storage_failure

_CODECS = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
_XZ_READ = 16 << 10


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
        self.codec = next((name for name, magic in _CODECS.items() if magic.match(start)), None)
        self._bytes: Any = self.raw
        if self.codec == "xz":
            self._bytes = _XzStream(self.raw)
        elif self.codec:
            self._bytes = pa.CompressedInputStream(self.raw, self.codec)

    def read(self, size: int) -> bytes:
        try:
            return self._bytes.read(size)
        except (EOFError, lzma.LZMAError, OSError) as error:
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


class _XzStream:
    """`lzma.LZMAFile` ends in silence at padding or damage between two streams. This does not."""

    def __init__(self, raw: Reader) -> None:
        self._raw, self._stream = raw, lzma.LZMADecompressor()

    def read(self, size: int) -> bytes:
        parts = []
        while size > 0:
            if self._stream.eof:
                data = self._stream.unused_data.lstrip(b"\0")
                while not data and (more := self._raw.read(_XZ_READ)):
                    data = more.lstrip(b"\0")
                if not data:
                    break
                self._stream = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            elif self._stream.needs_input:
                if not (data := self._raw.read(4 * _XZ_READ)):
                    raise EOFError("it ends before its end marker")
            else:
                data = b""
            parts.append(self._stream.decompress(data, size))
            size -= len(parts[-1])
        return b"".join(parts)
