"""One file read from its start, line by line, for what is loaded whole instead of streamed."""

import codecs
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

from ..._base.errors import DataError, escaped
from ..storage import File, store_for
from .parsing import not_utf8
from .streams import TextStream

_READ_SIZE = 1 << 20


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
