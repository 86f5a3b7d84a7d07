"""Small files that are read and written in one piece, at a path or an fsspec URL."""

import os
from collections.abc import Mapping
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ..._base.redaction import discreetly
from ..._base.writing import write_whole


def read_bytes(url: str, options: Mapping[str, Any]) -> bytes:
    def read() -> bytes:
        with fsspec.open(url, "rb", expand=False, **options) as file:
            return file.read()

    return discreetly(read, url, options)


def write_bytes(url: str, content: bytes, options: Mapping[str, Any]) -> None:
    """An object store needs no renaming, as it shows an upload only once that is complete."""

    def write() -> None:
        target = fsspec.open(url, "wb", expand=False, **options)
        is_device = os.path.exists(target.path) and not os.path.isfile(target.path)
        if isinstance(target.fs, LocalFileSystem) and not (is_device or target.compression):
            write_whole(target.path, [content])
        else:
            with target as file:
                file.write(content)

    discreetly(write, url, options)
