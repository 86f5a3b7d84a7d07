"""Files that are aligned line by line. Each set of them is one run, so they cannot drift apart."""

import posixpath
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._base.arrays import Array
from ..._base.errors import DataError, no_such_column, quoted
from ..._base.names import as_names
from ..base import Block, Place, Records
from ..files import Paths, stores_for
from ..storage import File
from ..text.boundaries import as_array
from ..text.parsing import encoding_faults, sound_records
from ..text.source import EncodedSource
from ..text.streams import TextStream
from .lines import Lines, LineSource


class ParallelSource(EncodedSource):
    """`files` are those of the first side. Each stands for itself and its partners."""

    def __init__(self, sides: Mapping[str, Paths], *, columns: Any, **options: Any) -> None:
        if not isinstance(sides, Mapping):
            raise TypeError('read_parallel takes a path for each column: {"src": ..., "trg": ...}')
        paths = {
            name: stores_for(sides[name], options["storage_options"]) for name in as_names(sides)
        }
        super().__init__(next(iter(paths.values())), columns=columns or paths, **options)
        self._sides = {
            name: LineSource(each, columns=None, keep_blank=True, **options)
            for name, each in paths.items()
        }
        for side in self._sides.values():
            side.sequential = True
        self.local = all(side.local for side in self._sides.values())
        for name in self.columns or ():
            if name not in sides:
                raise ValueError(f"read_parallel: {no_such_column(name, sides)}")

    @property
    def files(self) -> Sequence[File]:
        return next(iter(self._sides.values())).files

    def _partners(self, file: File) -> dict[str, File]:
        return self._memo.get("partners", self._pair)[file.name]

    def _pair(self) -> dict[str, dict[str, File]]:
        listings = {name: side.files for name, side in self._sides.items()}
        if len(set(map(len, listings.values()))) > 1:
            counts = " and ".join(f"{len(v):,} for {quoted(k)}" for k, v in listings.items())
            raise DataError(f"read_parallel needs as many files on each side, but found {counts}.")
        if all(len(side._stores) == 1 for side in self._sides.values()):
            _check_order(list(listings.values()))
        sets = zip(*listings.values(), strict=True)
        return {files[0].name: dict(zip(listings, files, strict=True)) for files in sets}

    def size(self) -> int:
        return sum(side.size() for side in self._sides.values())

    def unpacked_size(self) -> int:
        return sum(side.unpacked_size() for side in self._sides.values())

    def identity(self) -> dict[str, Any]:
        sides = [side.identity() for side in self._sides.values()]
        return {
            "files": sum(side["files"] for side in sides),
            "bytes": self.size(),
            "first": dict(next(iter(side["first"].items())) for side in sides),
            "digest": "".join(side["digest"] for side in sides),
        }

    def files_of(self, run: int, block_size: int) -> list[File]:
        return list(self._partners(self.locate(run, block_size)[0]).values())

    def _every_file(self) -> Sequence[File]:
        return [file for side in self._sides.values() for file in side.files]

    def run_identity(self, run: int, block_size: int) -> list[Any]:
        return [side.run_identity(run, block_size) for side in self._sides.values()]

    def place(self, file: str, position: int, *, quick: bool = False) -> Place:
        partners = self._memo.get("partners", self._pair)[file]
        return Place(" and ".join(each.name for each in partners.values()), f"line {position + 1}")

    def _divide(self, file: File, block_size: int) -> Sequence[int]:
        return [sum(each.size for each in self._partners(file).values())]

    def _read(self, file: File, part: int, block_size: int) -> Generator[Block, None, None]:
        with ExitStack() as stack:
            sides = {}
            for name, each in self._partners(file).items():
                stream = stack.enter_context(closing(self._stream(each)))
                sides[name] = _Side(each.name, stream, self.max_record_size)
            line = counted = 0
            while count := _lines_in_block(list(sides.values()), block_size):
                parts = {name: side.take(count) for name, side in sides.items()}
                size = sum(len(each.data) for each in parts.values())
                consumed = sum(side.stream.consumed for side in sides.values())
                decode = partial(_parse, parts, self.columns or (), line)
                yield Block(file.name, size, consumed - counted, decode)
                line, counted = line + count, consumed
            _check_ends(sides, block_size)


def _check_order(sides: Sequence[Sequence[File]]) -> None:
    """Partners may sort differently: a.de comes before a.dev.de, but a.en after a.dev.en."""
    stems = []
    for files in sides:
        ending = posixpath.commonprefix([file.name[::-1] for file in files])[::-1]
        stems.append([file.name.removesuffix(ending) for file in files])
    for files, names in zip(sides, stems, strict=True):
        if names != stems[0] and sorted(names) == sorted(stems[0]):
            at = next(n for n, name in enumerate(names) if name != stems[0][n])
            first = sides[0][at].name
            cause = (
                f"read_parallel would match {first} with {files[at].name}, as the sides sort"
                " differently."
            )
            remedy = "Pass a list of files for each side, in the same order."
            raise DataError._of(cause, cause, remedy, file=first)


class _Part(NamedTuple):
    data: bytes
    lone_cr: bool

    def lines(self) -> Lines:
        return Lines.of(as_array(self.data), self.lone_cr)


class _Side:
    """One file, handed out in whole lines."""

    def __init__(self, name: str, stream: TextStream, limit: int) -> None:
        self.name, self.stream, self.taken = name, stream, 0
        self._limit, self._data, self._ended = limit, b"", False
        while not self._ended and b"\n" not in self._data and len(self._data) < 1 << 20:
            self._read(len(self._data) + 1)
        # Web corpora have stray CRs inside lines, and to split there would shift one side.
        self._lone_cr = b"\n" not in self._data and b"\r" in self._data[:-1]

    def _read(self, size: int) -> None:
        more = self.stream.read(size)
        self._data, self._ended = self._data + more, not more

    def ends(self, size: int) -> Array:
        """Where the next lines end, for at least `size` bytes unless the file has fewer."""
        while True:
            if len(self._data) >= size or self._ended:
                lines = Lines.of(as_array(self._data), self._lone_cr)
                if len(long := np.flatnonzero(lines.ends - lines.starts > self._limit)):
                    place = f"line {self.taken + long[0] + 1}"
                    cause = f"the line is longer than {self._limit:,} bytes."
                    raise DataError._at(self.name, place, cause, "Pass a larger max_record_size.")
                # The last line is whole only at the file's end.
                self._ends = lines.nexts[: None if self._ended else -1]
                if self._ended or (len(self._ends) and self._ends[-1] >= size):
                    return self._ends
            self._read(max(size + 4096 - len(self._data), len(self._data) // 2))

    def take(self, count: int) -> _Part:
        """`count` of the lines that `ends` has just listed."""
        end = self._ends[count - 1]
        data, self._data = self._data[:end], self._data[end:]
        self.taken += count
        return _Part(data, self._lone_cr)


def _lines_in_block(sides: Sequence[_Side], block_size: int) -> int:
    """The fewest lines that fill one side's share of a block. Read sizes cannot change it."""
    share = max(block_size // len(sides), 1)
    ends = [side.ends(share) for side in sides]
    return min(min(int(each.searchsorted(share)) + 1, len(each)) for each in ends)


def _check_ends(sides: Mapping[str, _Side], block_size: int) -> None:
    """One side has run out. The others may have only blank lines left."""
    left_over = False
    for side in sides.values():
        while count := len(side.ends(block_size)):
            left_over |= bool(side.take(count).lines().filled.any())
    if left_over:
        counts = " and ".join(
            f"{side.name} ({quoted(name)}) has {side.taken:,}" for name, side in sides.items()
        )
        cause = f"parallel files must have the same number of lines, but {counts}."
        remedy = "Look for a line that is missing or split in two."
        raise DataError._of(cause, cause, remedy, file=next(iter(sides.values())).name)


def _parse(parts: Mapping[str, _Part], columns: Sequence[str], first: int) -> Records:
    lines = {name: part.lines() for name, part in parts.items()}
    filled = np.any([each.filled for each in lines.values()], axis=0)
    numbers, texts, faults = np.flatnonzero(filled), {}, {}
    for name in columns:
        data = as_array(parts[name].data)
        texts[name] = lines[name].text(data, numbers)
        for number, fault in encoding_faults(data, lines[name].starts).items():
            faults[number] = fault._replace(cause=f"in column {quoted(name)}, {fault.cause}")
    return sound_records(texts, numbers, first + np.arange(len(filled)), faults)
