"""A file's text as UTF-8, from its start, whatever compression and encoding it was saved with."""

import codecs
import lzma
import re
from typing import Any

import pyarrow as pa

from .._errors import DataError
from .storage import File, is_storage_failure

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")

_CODECS = {
    "gzip": re.compile(rb"\x1f\x8b\x08"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, with which it starts
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
FIRST_READ = 16 << 10


class TextStream:
    """Compression is known by content. A byte-order mark overrules `encoding`."""

    def __init__(self, file: File, encoding: str | None, *, read_ahead: bool = True) -> None:
        self._file, self._raw = file, file.open()
        self._raw.expect([(0, file.size if read_ahead else min(file.size, FIRST_READ))])
        try:
            self._open(encoding)
        except BaseException:
            self.close()
            raise

    def _open(self, encoding: str | None) -> None:
        start = self._raw.read(16)
        self._raw.seek(0)
        self.codec = next((name for name, magic in _CODECS.items() if magic.match(start)), None)
        self._bytes: Any = self._raw
        if self.codec == "xz":
            self._bytes = lzma.LZMAFile(self._bytes)  # noqa: SIM115
        elif self.codec:
            self._bytes = pa.CompressedInputStream(self._raw, self.codec)
        self._first = self._read_bytes(FIRST_READ)
        marked = next((name for mark, name in _MARKS.items() if self._first.startswith(mark)), None)
        self.encoding = codecs.lookup(marked or encoding or "utf-8").name.removesuffix("-sig")
        self._decoder = codecs.getincrementaldecoder(self.encoding)()
        self._lines = 1

    @property
    def verbatim(self) -> bool:
        """Whether the file's bytes are its text, so that it can be entered anywhere."""
        return self.codec is None and self.encoding == "utf-8"

    @property
    def consumed(self) -> int:
        """How many of the file's own bytes have been read."""
        return self._raw.tell()

    def read(self, size: int) -> bytes:
        """Roughly `size` bytes. Empty only at the end."""
        while True:
            data, self._first = self._first or self._read_bytes(size), b""
            text = data if self.encoding == "utf-8" else self._transcode(data)
            if text or not data:
                return text

    def _read_bytes(self, size: int) -> bytes:
        try:
            return self._bytes.read(size)
        except (EOFError, lzma.LZMAError, OSError) as error:
            if not self.codec or is_storage_failure(error):
                raise
            raise DataError(
                f"{self._file.name}, near byte {self.consumed:,}: the {self.codec} data is cut"
                f" short or damaged ({error}). Copy or download the file again."
            ) from None

    def _transcode(self, data: bytes) -> bytes:
        try:
            text = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(self.encoding, "replace")
            raise DataError(
                f"{self._file.name}, line {self._lines + before.count(chr(10))}: the text is not"
                f" valid {self.encoding} ({error.reason}). Pass its true encoding as encoding=."
            ) from None
        self._lines += text.count("\n")
        return text.encode()

    def close(self) -> None:
        self._raw.close()
