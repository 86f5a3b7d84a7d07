"""Dividing a file's ids into rows. A row belongs to the range of the file in which it starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from ...._base.arrays import Array
from ...._base.errors import DataError
from ...numbers import Numbers
from ...storage import File

LONGEST = 1 << 25  # ids in a row
_SLACK = 1 << 13  # ids read past a range, in the hope that its last document ends there


class Rows(NamedTuple):
    ids: Array
    bounds: Array  # row i has the file's ids from bounds[i] to bounds[i + 1]
    positions: Array

    @classmethod
    def numbered(cls, ids: Numbers, bounds: Array, first: int) -> "Rows":
        """Read the rows from number `first` on."""
        for row in np.flatnonzero(np.diff(bounds) > LONGEST)[:1]:
            cause = f"the document has over {LONGEST:,} ids."
            remedy = "Pass length= to read rows of that many."
            raise DataError._at(ids.file.name, f"row {first + row + 1}", cause, remedy)
        values = ids.read(int(bounds[0]), int(bounds[-1]))
        return cls(values, bounds, np.arange(first, first + len(bounds) - 1))


class Division(Protocol):
    def rows(self, low: int, high: int, most: int) -> Iterator[Rows]:
        """Those that start at an id in [low, high), in parts of about `most` ids."""
        ...


class TokenFile(NamedTuple):
    """What a format finds in a file."""

    format: str
    ids: Numbers
    division: Division | None = None  # if it has one of its own


@dataclass(frozen=True)
class Even:
    """Rows of `length` ids. The last may be shorter."""

    ids: Numbers
    length: int

    def rows(self, low: int, high: int, most: int) -> Iterator[Rows]:
        first = -(-low // self.length)
        stop = -(-min(high, self.ids.count) // self.length)
        if first < stop:
            bounds = np.minimum(np.arange(first, stop + 1) * self.length, self.ids.count)
            yield Rows.numbered(self.ids, bounds, first)


@dataclass(frozen=True)
class Ending:
    """Rows that end with `eos`, or with the file. A row's position is that of its first id."""

    ids: Numbers
    eos: int
    within: Even | None = None  # the rows of a matrix, which no document crosses

    def check(self) -> None:
        """A wrong `eos` would make the whole file one row."""
        if self.ids.count and not self.within:
            ids, _ = self._past(0, 1)
            if self.eos not in ids:
                raise self._absent("is not among its ids.")

    def rows(self, low: int, high: int, most: int) -> Iterator[Rows]:
        high = min(high, self.ids.count)
        if self.within:
            for ids, bounds, _ in self.within.rows(low, high, most):
                bounds = np.union1d(bounds, self._ends(ids, bounds[0]))
                yield Rows(ids, bounds, bounds[:-1])
        elif low < high:
            start = max(low - 1, 0)  # the id before the range says whether a row starts with it
            ids, ends = self._past(start, high)
            edges = ends if low else np.concatenate([[0], ends])
            bounds = edges[: edges.searchsorted(high) + 1]
            if len(bounds) > 1:
                yield Rows(ids[bounds[0] - start : bounds[-1] - start], bounds, bounds[:-1])

    def _past(self, start: int, high: int) -> tuple[Array, Array]:
        """Ids from `start` on, and the ends of rows among them: at least one at `high` or later."""
        slack = _SLACK
        while True:
            ids = self.ids.read(start, high + slack)
            ends = self._ends(ids, start)
            if start + len(ids) == self.ids.count:
                return ids, np.union1d(ends, [self.ids.count])
            if len(ends) and ends[-1] >= high:
                return ids, ends
            if slack >= LONGEST:
                raise self._absent(f"is not among the {LONGEST:,} ids after id {high:,}.")
            slack *= 8

    def _ends(self, ids: Array, start: int) -> Array:
        return np.flatnonzero(ids == self.eos) + (start + 1)

    def _absent(self, where: str) -> DataError:
        remedy = "Pass the id that ends its documents as eos=, or length= for rows of that many."
        return DataError._at(self.ids.file.name, None, f"the end token {self.eos} {where}", remedy)


def disagreement(index: File, data: File, detail: str) -> DataError:
    remedy = "Check that both were written together, and copied whole."
    return DataError._about(index.name, f"does not agree with {data.name}: {detail}.", remedy)
