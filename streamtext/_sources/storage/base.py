"""A listed file, a file object over it, and what every store provides."""

import io
import os
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from ..._base.errors import DataError, escaped
from ..._base.redaction import shown
from .ahead import PIECE, Gulps, ReadAhead

UNFINISHED = "_UNFINISHED"  # the file that marks a folder while it is being written

# What Spark, Delta Lake, macOS and Python keep beside data, often under the data's own suffix.
_BOOKKEEPING = re.compile(
    rf"_(temporary|delta_log|change_data|spark_metadata|_MACOSX|_pycache__)|{UNFINISHED}.*"
)
_FOR_A_SUFFIX = re.compile(r"[*?[][^/]*\.[^/]*[^/*.][^/]*$")
_SHARD = re.compile(r"part-(\d{5,})-of-(\d{5,})(\.(?:parquet|jsonl|bin|idx)(?:\.\w+)?)")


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
        self._ahead: ReadAhead | Gulps | None = None

    def expect(self, spans: Iterable[tuple[int, int]]) -> None:
        """Say that each of these ranges is about to be read from its start to its end."""
        self._forget()
        if not self._file.store.local:
            self._ahead = ReadAhead(self._file.read, spans)

    def gulp(self, size: int) -> None:
        """Read a local file this much at a time, as each read lets go of the GIL five times."""
        if self._file.store.local:
            self._ahead = Gulps(self._file.read, size)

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
    seeks = True  # a small range costs little, wherever in a file it lies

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
    """Sorted, without those that have a part starting with "." or "_" that was not asked for.

    A glob for a suffix, such as *.py, asks for the names that start with "_" too.
    """
    by_suffix = bool(_FOR_A_SUFFIX.search(asked))
    spelled = [part for part in asked.split("/") if part.startswith((".", "_"))]

    def is_wanted(part: str) -> bool:
        if by_suffix and part.startswith("_") and not _BOOKKEEPING.fullmatch(part):
            return True
        return any(part == each or fnmatchcase(part, each) for each in spelled)

    def is_hidden(path: str) -> bool:
        if "/." not in f"/{path}" and "/_" not in f"/{path}":  # nearly always, and quick to tell
            return False
        if path.rpartition("/")[2] == UNFINISHED:
            cause = "marks a folder whose writer has not finished, so rows may be missing."
            remedy = "Wait for it, or run it again. predict goes on where it stopped."
            raise DataError._about(shown(path), cause, remedy)
        marked = (part for part in path.split("/") if part.startswith((".", "_")))
        return not all(map(is_wanted, marked))

    return sorted(path for path in paths if not is_hidden(path))


def check_shards(paths: Sequence[str], asked: str) -> None:
    """Raise if a written folder lacks a shard that the path `asked` would have listed."""
    numbers: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for path in paths:
        if "-of-" in path:
            folder, slash, name = path.rpartition("/")
            if shard := _SHARD.fullmatch(name):
                numbers[folder + slash, shard[2], shard[3]].add(shard[1])
    pattern = asked.rpartition("/")[2]
    for (folder, count, suffix), present in numbers.items():
        ending = f"-of-{count}{suffix}"
        whole_folder = not fnmatchcase(f"part-{min(present)}{ending}", pattern)
        if not (whole_folder or is_pattern(pattern)):
            continue
        for number in (f"{each:0{len(count)}}" for each in range(int(count))):
            name = f"part-{number}{ending}"
            if number not in present and (whole_folder or fnmatchcase(name, pattern)):
                cause = f"is missing: {len(present):,} of the {int(count):,} shards are there."
                remedy = "Copy or write the folder again, or pass a list of the files to read."
                raise DataError._about(shown(folder + name), cause, remedy)


def no_match(path: str) -> FileNotFoundError:
    return FileNotFoundError(
        f'{escaped(path)} matches no files. Names that start with "." or "_" are passed over.'
    )
