"""A file's text as UTF-8, from its start, whatever compression and encoding it was saved with."""

import codecs
import lzma
import re
from typing import Any

import pyarrow as pa

from ..._base.errors import DataError
from ..storage import File, Reader, is_storage_failure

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
PARQUET_MAGIC = rb"PAR1[\x00-\x08\x0e-\x1f]"
_NOT_TEXT = {
    PARQUET_MAGIC: "Parquet. Read it with read_parquet",
    rb"PK\x03\x04": "a zip archive or a workbook. Unpack it, or save the sheet as CSV",
    rb"\xd0\xcf\x11\xe0": "an Office document. Save it as CSV or text",
    rb"(?s).{257}ustar(\x00| {2})": "a tar archive. Unpack it",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": "compressed with 7z, RAR or LZ4. Unpack it",
    rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd": "compressed twice. Unpack it once",
    rb"version https://git-lfs\.github\.com/spec/": "a Git LFS pointer. Run git lfs pull",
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
            self._bytes = _XzStream(self._raw)
        elif self.codec:
            self._bytes = pa.CompressedInputStream(self._raw, self.codec)
        self._first = self._read_bytes(FIRST_READ)
        marked = next((name for mark, name in _MARKS.items() if self._first.startswith(mark)), None)
        self._refuse_other_contents(marked or encoding)
        self.encoding = codecs.lookup(marked or encoding or "utf-8").name.removesuffix("-sig")
        self._decoder = codecs.getincrementaldecoder(self.encoding)()
        self._lines = 1

    def _refuse_other_contents(self, encoding: str | None) -> None:
        for magic, cause in _NOT_TEXT.items():
            if re.match(magic, self._first):
                raise DataError(f"{self._file.name} is {cause}.")
        # Latin letters in UTF-16 are valid UTF-8 too, with a NUL beside each.
        even, odd = (self._first[start:512:2].count(0) for start in (0, 1))
        if encoding is None and max(even, odd) >= max(len(self._first[:512]) * 0.3, 4):
            order = "le" if odd > even else "be"
            raise DataError(
                f"{self._file.name} is full of NUL bytes, like UTF-16 without a byte-order mark. If"
                f' so, pass encoding="utf-16-{order}"; if not, encoding="utf-8".'
            )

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
            if "requires too much memory" in str(error):
                raise DataError(
                    f"{self._file.name} was compressed with a window over 128 MiB. Unpack it with"
                    " zstd -d --long=31, and compress it again without --long."
                ) from None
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
        except UnicodeError:
            raise DataError(
                f"{self._file.name} has no byte-order mark, so say which order it has, as in"
                f' encoding="{self.encoding}-le".'
            ) from None
        self._lines += text.count("\n")
        return text.encode()

    def close(self) -> None:
        self._raw.close()


class _XzStream:
    """`lzma.LZMAFile` ends in silence at padding or damage between two streams. This does not."""

    def __init__(self, raw: Reader) -> None:
        self._raw, self._stream = raw, lzma.LZMADecompressor()

    def read(self, size: int) -> bytes:
        parts = []
        while size > 0:
            if self._stream.eof:
                data = self._stream.unused_data.lstrip(b"\0")
                while not data and (more := self._raw.read(FIRST_READ)):
                    data = more.lstrip(b"\0")
                if not data:
                    break
                self._stream = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            elif self._stream.needs_input:
                if not (data := self._raw.read(4 * FIRST_READ)):
                    raise EOFError("it ends before its end marker")
            else:
                data = b""
            parts.append(self._stream.decompress(data, size))
            size -= len(parts[-1])
        return b"".join(parts)
