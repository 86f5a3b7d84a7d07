"""Files, wherever they are kept: listing them and reading ranges of their bytes."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import fsspec

from .._errors import DataError
from .._util.threads import Memo


@dataclass(frozen=True)
class File:
    name: str  # relative to the corpus, so that moving the corpus changes nothing
    size: int
    version: str = field(repr=False)  # an ETag or a modification time
    path: str = field(repr=False)  # may hold a signature
    store: "Store" = field(repr=False)

    def read(self, start: int, stop: int) -> bytes:
        """Exactly the bytes in [start, stop) that the file had when it was listed."""
        stop = min(stop, self.size)
        data = self.store.read(self, start, stop) if start < stop else b""
        if len(data) != max(stop - start, 0):
            raise self.changed()
        return data

    def open(self) -> "Reader":
        return Reader(self)

    def changed(self) -> DataError:
        return DataError(
            f"{self.name} has changed since it was listed. Let whatever writes it finish,"
            " then build the pipe again."
        )


class Reader(io.RawIOBase):
    """A file object over `File.read`."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def expect(self, spans: Iterable[tuple[int, int]]) -> None:
        """Say that each of these ranges is about to be read from its start to its end."""

    def read(self, size: int | None = -1) -> bytes:
        stop = self._file.size if size is None or size < 0 else self._position + size
        data = self._file.read(self._position, stop)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class Store:
    """One filesystem. It holds a URL and options only, as an open one cannot cross a fork."""

    local = False

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)
        self._opened: Memo[tuple[Any, str]] = Memo()

    def _open(self) -> tuple[Any, str]:
        return self._opened.get(os.getpid(), lambda: fsspec.url_to_fs(self._url, **self._options))

    def list(self) -> Sequence[File]:
        """The files that the URL names, in order, each under its full path."""
        filesystem, path = self._open()
        filesystem.invalidate_cache()
        try:
            info = filesystem.info(path)
        except FileNotFoundError:
            if not any(sign in path for sign in "*?["):
                raise FileNotFoundError(f"{path}: no such file or folder") from None
            found = filesystem.glob(path, detail=True)
            root = path[: min(path.index(sign) for sign in "*?[" if sign in path)]
        else:
            if info["type"] != "directory":
                return [self._file(path, info)]
            found, root = filesystem.find(path, detail=True), path.rstrip("/") + "/"
        files = [
            self._file(name, info)
            for name, info in sorted(found.items())
            if not (self._is_folder(name, info) or _is_hidden(name, root))
        ]
        if not files:
            raise FileNotFoundError(
                f'{path} matches no files. Names that start with "." or "_" are passed over.'
            )
        return files

    def _is_folder(self, path: str, info: Mapping[str, Any]) -> bool:
        return info["type"] == "directory"

    def _file(self, path: str, info: Mapping[str, Any]) -> File:
        version = info.get("ETag") or info.get("etag") or info.get("mtime") or ""
        return File(path, info["size"], str(version), path, self)

    def read(self, file: File, start: int, stop: int) -> bytes:
        return self._open()[0].cat_file(file.path, start=start, end=stop)


class LocalStore(Store):
    local = True

    def _is_folder(self, path: str, info: Mapping[str, Any]) -> bool:
        return os.path.isdir(path) if info["islink"] else info["type"] == "directory"

    def _file(self, path: str, info: Mapping[str, Any]) -> File:
        if info["islink"]:
            status = os.stat(path)
            return File(path, status.st_size, str(status.st_mtime), path, self)
        if info["type"] != "file":
            raise DataError(
                f"{path} is not a regular file. Save it to one, or wrap it with from_iterable."
            )
        return super()._file(path, info)

    def read(self, file: File, start: int, stop: int) -> bytes:
        with open(file.path, "rb") as opened:
            opened.seek(start)
            data = opened.read(stop - start)
            status = os.fstat(opened.fileno())
        if (status.st_size, str(status.st_mtime)) != (file.size, file.version):
            raise file.changed()
        return data


def store_for(url: str, options: Mapping[str, Any]) -> Store:
    if "::" not in url and fsspec.core.split_protocol(url)[0] in (None, "file", "local"):
        # Resolved now, in case the working directory changes before the first read.
        return LocalStore(fsspec.core.strip_protocol(url), options)
    return Store(url, options)


def is_storage_failure(error: BaseException) -> bool:
    """Tell a failed read from damaged contents, which Arrow reports as a bare OSError."""
    return isinstance(error, OSError) and (type(error) is not OSError or error.errno is not None)


def _is_hidden(path: str, root: str) -> bool:
    """Whether a part of the path that the user did not spell out starts with "." or "_"."""
    parts = path[len(root) :].split("/")
    return any(part.startswith((".", "_")) for part in parts[not root.endswith("/") :])
