"""A listed file, a file object over it, and what every store provides."""

import io
import os
import re
from abc import abstractmethod
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from ..._base.errors import DataError, escaped
from ..._base.redaction import shown
from .ahead import PIECE, ReadAhead

UNFINISHED = "_UNFINISHED"  # the file that marks a folder while it is being written


@dataclass(frozen=True)
class File:
    name: str  # relative to the corpus, so that moving the corpus changes nothing
    size: int
    version: str = field(repr=False)  # an ETag or a modification time
    path: str = field(repr=False)  # tells it from any other file, and holds no secret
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

    def pieces(self) -> Generator[bytes, None, None]:
        """All of its bytes, in order."""
        with self.open() as reader:
            reader.expect([(0, self.size)])
            while data := reader.read(PIECE):
                yield data

    def changed(self) -> DataError:
        remedy = "Let whatever writes it finish, then build the pipe again."
        return DataError._about(self.name, "has changed since it was listed.", remedy)


class Reader(io.RawIOBase):
    """A file object over `File.read`. Close it, as it may own threads."""

    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0
        self._ahead: ReadAhead | None = None

    def expect(self, spans: Iterable[tuple[int, int]]) -> None:
        """Say that each of these ranges is about to be read from its start to its end."""
        self._forget()
        if not self._file.store.local:
            self._ahead = ReadAhead(self._file.read, spans)

    def read(self, size: int | None = -1) -> bytes:
        end = self._file.size
        stop = end if size is None or size < 0 else min(self._position + size, end)
        data = (self._ahead or self._file).read(self._position, stop)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._forget()
        super().close()

    def _forget(self) -> None:
        ahead, self._ahead = self._ahead, None
        if ahead:
            ahead.close()


class Store(os.PathLike[str]):
    """What one path, URL, glob or folder names. It pickles, and may be used after a fork."""

    local = False

    def __init__(self, url: str) -> None:
        self._url = url

    def __fspath__(self) -> str:
        return self._url

    @abstractmethod
    def list(self) -> Sequence[File]:
        """At least one file, in order, each under its full name."""

    def first(self) -> File:
        """The first file, at no cost to a later `list`."""
        return self.list()[0]

    @abstractmethod
    def read(self, file: File, start: int, stop: int) -> bytes:
        """A range that is not empty and lies within the listed size."""


def is_pattern(path: str) -> bool:
    return any(sign in path for sign in "*?[")


def split_pattern(pattern: str) -> tuple[str, list[str]]:
    """The folder before the first wildcard, with its slash, and the parts that follow it."""
    root = pattern[: literal_start(pattern).rfind("/") + 1]
    return root, pattern[len(root) :].split("/")


def literal_start(pattern: str) -> str:
    return re.split(r"[*?[]", pattern)[0]


def visible(paths: Iterable[str], asked: str) -> list[str]:
    """Sorted, without those that have a part starting with "." or "_" that was not asked for."""
    spelled = [part for part in asked.split("/") if part.startswith((".", "_"))]

    def is_hidden(path: str) -> bool:
        if "/." not in f"/{path}" and "/_" not in f"/{path}":  # nearly always, and quick to tell
            return False
        if path.rpartition("/")[2] == UNFINISHED:
            cause = "marks a folder whose writer has not finished, so rows may be missing."
            raise DataError._about(shown(path), cause, "Wait for it, or write the folder again.")
        marked = (part for part in path.split("/") if part.startswith((".", "_")))
        return not all(any(p == each or fnmatchcase(p, each) for each in spelled) for p in marked)

    return sorted(path for path in paths if not is_hidden(path))


def no_match(path: str) -> FileNotFoundError:
    return FileNotFoundError(
        f'{escaped(path)} matches no files. Names that start with "." or "_" are passed over.'
    )
