"""A mix's schedule: which weights hold after each amount of rows or tokens."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

Weights = tuple[float, ...]


@dataclass(frozen=True)
class Phases:
    starts: tuple[int, ...]  # rising from 0
    shares: tuple[Weights, ...]  # of each source, summing to 1 in each phase

    @classmethod
    def of(cls, schedule: Sequence[tuple[int, Sequence[float]]]) -> "Phases":
        shares = (tuple(each / sum(weights) for each in weights) for _, weights in schedule)
        return cls(tuple(start for start, _ in schedule), tuple(shares))

    @cached_property
    def peaks(self) -> Weights:
        """The largest share that each source ever has."""
        return tuple(map(max, zip(*self.shares, strict=True)))

    def begun(self, amount: int) -> int:
        """How many phases have, by this amount."""
        return bisect_right(self.starts, amount)

    def at(self, amount: int) -> Weights:
        return self.shares[self.begun(amount) - 1]

    def next_change(self, amount: int) -> int | None:
        return next(iter(self.starts[self.begun(amount) :]), None)

    def awaited(self, amount: int) -> list[int]:
        """The sources that have a weight at this amount, or will have one."""
        coming = zip(*self.shares[self.begun(amount) - 1 :], strict=True)
        return [source for source, shares in enumerate(coming) if any(shares)]

    def deciding(self, start: int, end: int) -> "Phases":
        """All that has a say in the rows up to the end of a window, which has these amounts."""
        return Phases(self.starts[: self.begun(end)], self.shares[: self.begun(start)])
