"""Where rows came from, under `trace=True`, and reading their records again."""

from collections.abc import Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array, digest
from .._base.errors import DataError
from .base import Files, Records, Source, origin


def digest_of(records: Records) -> int:
    return sum(map(digest, records.rows.columns))


@dataclass(frozen=True)
class Address:
    """All that it takes to read a block again."""

    source: Source
    name: int | str  # of the source, in its mix
    runs: range
    block_size: int
    number: int  # among the blocks of those runs
    file: str
    files: Files
    digest: int | None  # of its records, unless a cache stood in for them

    def records(self) -> Records:
        with closing(self.source.read_bundle(self.runs, self.block_size)) as blocks:
            block = next(islice(blocks, self.number, None), None)
        records = block.decode() if block else None
        if records is None or self.digest not in (None, digest_of(records)):
            cause = "gives other records than when the batch was made."
            raise DataError._about(self.file, cause, "Its contents or their order have changed.")
        return records


class Lost(NamedTuple):
    """What is still known of rows whose records are not."""

    by: str
    source: int | str | None = None
    file: str | None = None


class Origin:
    """One record that went into a row of a batch.

    `source` is its pipe's name or number in a `mix`, and `position` is its byte offset in `file`,
    or else its number there. If `exact` is false, a function has hidden which record it was, and
    what is not known is None.

    >>> loader = st.DataLoader(st.read_csv("data/topics.csv").batch(2), trace=True)
    >>> [origin] = next(iter(loader)).origins[1]
    >>> origin.file, origin.place, list(origin.read())
    ('topics.csv', 'line 3', ['label', 'text'])
    """

    __slots__ = ("_block", "_position")

    def __init__(self, block: Address | Lost, position: int = 0) -> None:
        self._block, self._position = block, position

    @property
    def exact(self) -> bool:
        return isinstance(self._block, Address)

    @property
    def source(self) -> int | str | None:
        return self._block.source if isinstance(self._block, Lost) else self._block.name

    @property
    def file(self) -> str | None:
        block = self._block
        return block.file if isinstance(block, Lost) else block.source.file_of(*self._in(block))

    @property
    def position(self) -> int | None:
        return None if isinstance(self._block, Lost) else self._in(self._block)[1]

    @property
    def place(self) -> str | None:
        """Such as "line 812", or far into a file, where lines take long to count, a byte."""
        if isinstance(block := self._block, Lost):
            return None
        return block.source.place(*self._in(block), quick=True).within

    def read(self) -> dict[str, Any]:
        """The record as its reader gives it, before any stage. Its block is read again."""
        if isinstance(block := self._block, Lost):
            raise LookupError(f"this row's record is not known, because of {block.by}.")
        rows, positions, _ = block.records()
        [row] = np.flatnonzero(positions == self._position).tolist()
        return rows[row : row + 1].to_pylist()[0]

    def _in(self, block: Address) -> tuple[str, int]:
        return origin(block.files or [(block.file, 0)], self._position)

    def _key(self) -> Hashable:
        """Unknown records are never taken for the same one."""
        return (self.source, self.file, self.position) if self.exact else id(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __deepcopy__(self, memo: Any) -> "Origin":
        return self

    def __repr__(self) -> str:
        known = f"position={self.position}"
        if isinstance(self._block, Lost):
            known = f"exact=False, because of {self._block.by}"
        return f"Origin(source={self.source!r}, file={self.file!r}, {known})"


@dataclass(frozen=True)
class Origins:
    """The origin of each of many rows. An `Origin` is made only when its batch is due."""

    blocks: Array  # of objects: each an `Address`, or `Lost`
    positions: Array

    @classmethod
    def within(cls, block: Address | Lost, positions: Array) -> "Origins":
        blocks = np.empty(len(positions), object)
        blocks.fill(block)
        return cls(blocks, positions)

    @classmethod
    def lost(cls, lost: Lost, rows: int) -> "Origins":
        return cls.within(lost, np.zeros(rows, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Origins"]) -> "Origins":
        blocks = np.concatenate([each.blocks for each in parts])
        return cls(blocks, np.concatenate([each.positions for each in parts]))

    def __getitem__(self, rows: Array | slice) -> "Origins":
        return Origins(self.blocks[rows], self.positions[rows])

    def each(self) -> list[Origin]:
        return list(map(Origin, self.blocks.tolist(), self.positions.tolist()))
