"""What the file formats share: the listing, the options, and the table of runs."""

import hashlib
import json
import os
import posixpath
import zlib
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from .._base.arrays import Array
from .._base.errors import DataError, at_least, escaped, no_such_column, one_of
from .._base.names import Spellings, as_names
from .._base.stopping import Helpers
from .._base.threads import Memo
from .base import Block, Source
from .probes import LOCAL_PROBES, REMOTE_PROBES, Part, parts_to_probe
from .storage import File, Store, store_for

T = TypeVar("T")
U = TypeVar("U")
Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]
OnError = Literal["raise", "skip"]

WINDOW_SIZE = 64 << 20

# Up to this many files are opened to plan an epoch. More are planned from the listing alone.
FEW_FILES = 64

_NAMED_IN_STATE = 4
_LOCAL_READERS, _REMOTE_READERS = 4, 32


class _RunTable(NamedTuple):
    sizes: Array
    first: Array  # the number of each file's first run


class Listing(NamedTuple):
    root: str  # the deepest folder that holds all the files, with its slash
    files: list[File]  # named from there

    @classmethod
    def of(cls, files: Sequence[File]) -> "Listing":
        root = posixpath.commonprefix([file.name for file in files]).rfind("/") + 1
        seen: dict[str, int] = {}
        named = []
        for file in files:
            name = file.name[root:]
            # URLs may differ in their queries alone, which names leave out.
            count = seen[name] = seen.get(name, 0) + 1
            name = name if count == 1 else f"{name}#{count}"
            named.append(File(name, file.size, file.version, file.path, file.store))
        return cls(files[0].name[:root], named)


class FileSource(Source):
    smallest_block, unit, cacheable = 1024, "B", True
    _fixed: Mapping[str, str] = {}  # see `_fix_columns`

    def __init__(
        self,
        paths: Paths,
        *,
        columns: str | Iterable[str] | None,
        storage_options: Mapping[str, Any] | None,
        on_error: str,
        window_size: int,
    ) -> None:
        one_of(("raise", "skip"), on_error=on_error)
        at_least(1, window_size=window_size)
        self._stores = stores_for(paths, storage_options)
        self.columns = None if columns is None else as_names(columns)
        self.skips_bad_records = on_error == "skip"
        self.window_size = window_size
        self.local = all(store.local for store in self._stores)
        self._memo: Memo[Any] = Memo()

    @abstractmethod
    def _divide(self, file: File, block_size: int) -> Sequence[int] | Array:
        """The sizes of one file's runs."""

    @abstractmethod
    def _read(self, file: File, part: int, block_size: int) -> Generator[Block, None, None]:
        """The blocks of the file's run number `part`."""

    def _names_in(self, file: File) -> Sequence[str] | None:
        """The file's columns, as it spells them; None if it is empty, or only decoding tells."""
        return self.columns

    @property
    def files(self) -> Sequence[File]:
        """Listed once, on first use."""
        return self._listing.files

    @property
    def _listing(self) -> Listing:
        return self._memo.get("files", self._list)

    def _list(self) -> Listing:
        return Listing.of(found_in(self._stores))

    def _named(self, name: str) -> File:
        return self._memo.get("by name", lambda: {each.name: each for each in self.files})[name]

    def readers(self) -> int:
        return _LOCAL_READERS if self.local else _REMOTE_READERS

    def size(self) -> int:
        return self._memo.get("size", lambda: sum(file.size for file in self.files))

    def identity(self) -> dict[str, Any]:
        return self._memo.get("identity", self._identify)

    def _identify(self) -> dict[str, Any]:
        sizes = {file.name: file.size for file in self.files}
        return {
            "files": len(sizes),
            "bytes": self.size(),
            "first": dict(list(sizes.items())[:_NAMED_IN_STATE]),
            "digest": hashlib.sha256(json.dumps(sizes).encode()).hexdigest()[:16],
        }

    def probed(self, probes: int | None = None) -> tuple[int, int] | None:
        files = self._every_file()
        if not all(file.store.seeks for file in files):
            return None
        count = probes or (LOCAL_PROBES if self.local else REMOTE_PROBES)

        def checksum() -> int:
            each = for_each(Part.checksum, parts_to_probe(files, count), not self.local)
            return zlib.crc32(json.dumps(each).encode())

        return count, self._memo.get(("probed", count), checksum)

    def _every_file(self) -> Sequence[File]:
        return self.files

    def runs(self, block_size: int) -> Array:
        return self._run_table(block_size).sizes

    def read(self, run: int, block_size: int) -> Generator[Block, None, None]:
        file, part = self.locate(run, block_size)
        return self._read(file, part, block_size)

    def locate(self, run: int, block_size: int) -> tuple[File, int]:
        """The run's file, and its number within that file."""
        first = self._run_table(block_size).first
        index = int(first.searchsorted(run, "right")) - 1
        return self.files[index], run - int(first[index])

    def files_of(self, run: int, block_size: int) -> list[File]:
        """Those that a long run is read from."""
        return [self.locate(run, block_size)[0]]

    def run_identity(self, run: int, block_size: int) -> list[Any]:
        """JSON values that name the run and its file's version, to key a cache. See `setting`."""
        file, part = self.locate(run, block_size)
        # The number of files decides how each is divided, and the first one names the columns.
        context = [len(self.files) <= FEW_FILES, self.columns or self.files[0].version]
        return [*self._version(file), part, *context]

    def _version(self, file: File) -> list[Any]:
        if not file.version:
            cause = (
                f"cache cannot tell when {file.name} changes, as its server gives no ETag or"
                " modification time."
            )
            remedy = "Download the file, or leave cache out."
            raise DataError._of(cause, cause, remedy, file=file.name)
        return [file.path, file.name, file.size, file.version]

    def setting(self, file: File) -> dict[str, Any]:
        """What else decides its records, as JSON values. A cache entry holds while that stays."""
        if self.columns or self._fixed or len(self.files) == 1:
            return {}
        return {"names": list(self._memo.get("names", self._first_names))}

    def _run_table(self, block_size: int) -> _RunTable:
        def build() -> _RunTable:
            waits = not self.local and len(self.files) <= FEW_FILES
            parts = for_each(lambda file: self._divide(file, block_size), self.files, waits)
            sizes = np.concatenate([np.asarray(part, np.int64) for part in parts])
            return _RunTable(sizes, np.cumsum([0, *map(len, parts)]))

        return self._memo.get(("runs", block_size), build)

    def peek_columns(self) -> Sequence[str] | None:
        if self.columns or self._fixed or not self.local:
            return self.columns or list(self._fixed) or None
        try:
            return self._names_in(self._first_file())
        except (OSError, DataError):
            return None  # the file may yet be written; if not, iterating gives the error

    def _first_file(self) -> File:
        """As it is at this moment. No listing is kept."""
        return self._stores[0].first()

    def _choose(self, file: File, names: Sequence[str]) -> dict[str, str]:
        """Map each column to be delivered to the file's spelling of it."""
        wanted = self.columns or self._memo.get("names", self._first_names)
        advice = None if self.columns else "Pass columns= to read those that all the files share."
        chosen, spellings, counts = {}, Spellings(names), Counter(names)
        for name in wanted:
            spelling = spellings.of(name)
            if spelling is None:
                raise DataError._at(file.name, None, f"{no_such_column(name, names)}.", advice)
            if counts[spelling] > 1:
                cause = f'has two columns named "{spelling}".'
                raise DataError._about(file.name, cause, "Rename one.")
            chosen[name] = spelling
        if self.columns is None and len(names) > len(wanted):
            taken = set(chosen.values())
            extra = next(name for name in names if name not in taken)
            cause = f'has a column "{extra}" that the first file lacks.'
            raise DataError._about(file.name, cause, advice)
        return chosen

    def _fix_columns(self, reader: str, names: Sequence[str]) -> None:
        """The same, once for all, for a format whose columns no file can change."""
        self._fixed = Spellings(names).matched(self.columns or names, f"{reader}: ")

    def _first_names(self) -> Sequence[str]:
        return next((names for file in self.files if (names := self._names_in(file))), ())


def stores_for(paths: Paths, options: Mapping[str, Any] | None) -> list[Store]:
    """They are paths themselves, and a source that is given them does not list them again."""
    each = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not each:
        raise ValueError("the list of paths is empty")
    return [store_for(path, options or {}) for path in each]


def list_files(stores: Sequence[Store]) -> list[File]:
    """Every file, named from the deepest folder that holds them all."""
    return Listing.of(found_in(stores)).files


def found_in(stores: Sequence[Store]) -> list[File]:
    """Every file, under its full name."""
    waits = not all(store.local for store in stores)
    listings = for_each(lambda store: store.list(), stores, waits)
    files = [file for found in listings for file in found]
    if len(stores) == 1 and ".." not in os.fspath(stores[0]):  # then no file has two names
        return files
    refuse_repeats(files)
    return files


def refuse_repeats(files: Sequence[File]) -> None:
    paths = [os.path.normpath(file.path) if file.store.local else file.path for file in files]
    places = Counter(paths)
    for file, path in zip(files, paths, strict=True):
        if places[path] > 1:
            raise ValueError(
                f"{escaped(file.name)} is listed twice, so its rows would be read twice. Remove"
                " one, or use mix to give it more weight."
            )


def for_each(function: Callable[[T], U], items: Sequence[T], waits: bool) -> list[U]:
    """Apply a function to each item: on many threads, if it `waits` for a network."""
    if not waits or len(items) == 1:
        return [function(item) for item in items]
    with closing(Helpers(_REMOTE_READERS)) as helpers:
        return helpers.map(function, items)
