"""A file's text as UTF-8, from its start, whatever compression and encoding it was saved with."""

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from ..._base.errors import DataError, escaped
from ..storage import File, store_for
from ..unpacking import Unpacked, codec_of
from .parsing import REPLACE_BYTES, not_utf8

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")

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
    rb"PK\x03\x04": (
        "a zip archive or a workbook. Unpack it, read its files with read_documents, or read the"
        " sheet with read_excel"
    ),
    rb"\xd0\xcf\x11\xe0": "an Office document. Read a workbook with read_excel, or save it as text",
    rb"(?s).{257}ustar(\x00| {2})": "a tar archive. Unpack it, or read it with read_documents",
    # A file, or a stream's first message: a marker, a size, and the offset of its table.
    rb"(?s)ARROW1\x00\x00|\xff{4}.{3}\x00.\x00{3}": "an Arrow file. Read it with read_arrow",
    rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18": "compressed with 7z, RAR or LZ4. Unpack it",
    rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd": "compressed twice. Unpack it once",
    rb"version https://git-lfs\.github\.com/spec/": "a Git LFS pointer. Run git lfs pull",
}
_UNUSUAL = re.compile(b"|".join(each.removeprefix(b"(?s)") for each in [*_MARKS, *_NOT_TEXT]), re.S)
_WEB_PAGE = re.compile(
    rb"(?is)\s*(<!--((?!-->).)*-->\s*)*<(!doctype\s+html|html|head|body|meta|title|\?xml)[\s>]"
)
FIRST_READ = 16 << 10

_READ_SIZE = 1 << 20


def refuse_web_page(file: str, start: bytes, otherwise: str = "") -> None:
    """For formats that markup is not. A failed download often leaves a page under their name."""
    if _WEB_PAGE.match(start, 0, FIRST_READ):
        remedy = "If it was downloaded, fetch it again by a direct link, signed in if need be."
        raise DataError._about(file, "is a web page, in HTML or XML.", remedy + otherwise)


def is_plain(data: bytes) -> bool:
    """Whether a `TextStream` is sure to take these bytes for UTF-8 text with no mark."""
    return not (codec_of(data) or _UNUSUAL.match(data) or 0 in data)


def checked_errors(errors: str) -> str:
    """A handler must turn any byte into text that UTF-8 can hold, which a surrogate is not."""
    try:
        if errors != "strict":
            b"\xff".decode(errors=errors).encode()
    except (LookupError, TypeError, UnicodeError):
        choices = '"strict", "replace", "ignore" or "backslashreplace"'
        raise ValueError(f"encoding_errors must be {choices}, got {errors!r}") from None
    return errors


class TextStream:
    """A byte-order mark overrules `encoding`. `errors` is as for `bytes.decode`."""

    def __init__(
        self, file: File, encoding: str | None, *, errors: str = "strict", read_ahead: bool = True
    ) -> None:
        self._name, self._errors = file.name, errors
        self._bytes = Unpacked(file, file.size if read_ahead else FIRST_READ)
        self.codec = self._bytes.codec
        try:
            self._open(encoding)
        except BaseException:
            self.close()
            raise

    def _open(self, encoding: str | None) -> None:
        self._first = self._bytes.read(FIRST_READ)
        marked = next((name for mark, name in _MARKS.items() if self._first.startswith(mark)), None)
        self._refuse_other_contents(marked or encoding)
        self.encoding = codecs.lookup(marked or encoding or "utf-8").name.removesuffix("-sig")
        self._decoder = codecs.getincrementaldecoder(self.encoding)(self._errors)
        self._as_is = self.encoding == "utf-8" and self._errors == "strict"  # parsers check it
        self._lines = 1

    def _refuse_other_contents(self, encoding: str | None) -> None:
        for magic, text in _NOT_TEXT.items():
            if re.match(magic, self._first):
                kind, remedy = text.split(". ")
                raise DataError._about(self._name, f"is {kind}.", f"{remedy}.")
        # Latin letters in UTF-16 are valid UTF-8 too, with a NUL beside each.
        even, odd = (self._first[start:512:2].count(0) for start in (0, 1))
        if encoding is None and max(even, odd) >= max(len(self._first[:512]) * 0.3, 4):
            order = "le" if odd > even else "be"
            raise DataError._about(
                self._name,
                "is full of NUL bytes, like UTF-16 without a byte-order mark.",
                f'If so, pass encoding="utf-16-{order}"; if not, encoding="utf-8".',
            )

    @property
    def verbatim(self) -> bool:
        """Whether the file's bytes are its text, so that it can be entered anywhere."""
        return self.codec is None and self._as_is

    @property
    def consumed(self) -> int:
        """How many of the file's own bytes have been read."""
        return self._bytes.raw.tell()

    def read(self, size: int) -> bytes:
        """Roughly `size` bytes. Empty only at the end."""
        while True:
            data, self._first = self._first or self._bytes.read(size), b""
            text = data if self._as_is else self._transcode(data)
            if text or not data:
                return text

    def _transcode(self, data: bytes) -> bytes:
        try:
            text = self._decoder.decode(data, final=not data)
        except UnicodeDecodeError as error:
            before = error.object[: error.start].decode(self.encoding, "replace")
            raise DataError._at(
                self._name,
                f"line {self._lines + before.count(chr(10))}",
                f"the text is not valid {self.encoding} ({error.reason}).",
                f"Pass its true encoding as encoding=. {REPLACE_BYTES}",
            ) from None
        except UnicodeError:
            remedy = f'so say which order it has, as in encoding="{self.encoding}-le".'
            raise DataError._about(self._name, "has no byte-order mark,", remedy) from None
        self._lines += text.count("\n")
        return text.encode()

    def close(self) -> None:
        self._bytes.raw.close()


def one_file(
    path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
) -> File:
    first, *others = store_for(os.fspath(path), storage_options or {}).list()
    if others:
        raise ValueError(
            f"expected one file, but found {escaped(first.name)} and {len(others)} more"
        )
    return first


def byte_lines(file: File, encoding: str | None = None) -> Iterator[bytes]:
    """Each line with its ending, decompressed and as UTF-8 that has not been validated."""
    with closing(TextStream(file, encoding)) as stream:
        # The last line is held back, as more of it may follow, if only the LF after a CR.
        held = stream.read(_READ_SIZE).removeprefix(codecs.BOM_UTF8)
        while data := stream.read(max(_READ_SIZE, len(held))):
            *lines, held = (held + data).splitlines(keepends=True)
            yield from lines
        yield from held.splitlines(keepends=True)


def text_lines(file: File, encoding: str | None = None) -> Iterator[str]:
    for number, line in enumerate(byte_lines(file, encoding), 1):
        try:
            yield line.decode()
        except UnicodeDecodeError as error:
            cause, remedy = not_utf8(line[error.start]), "Save the file as UTF-8."
            raise DataError._at(file.name, f"line {number}", cause, remedy) from None
