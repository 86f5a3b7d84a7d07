"""Small files that are read and written in one piece, at a path or an fsspec URL."""

import io
import os
from collections.abc import Mapping
from typing import Any

import fsspec
from fsspec.compression import compr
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
        if isinstance(target.fs, LocalFileSystem) and not is_device:
            write_whole(target.path, [_compressed(content, target.compression)])
        else:
            with target as file:
                file.write(content)

    discreetly(write, url, options)


class _Kept(io.BytesIO):
    def close(self) -> None:
        """Some compressors close what they write to."""


def _compressed(content: bytes, compression: str | None) -> bytes:
    kept = _Kept()
    with compr[compression](kept, mode="w") as file:
        file.write(content)
    return kept.getvalue()
