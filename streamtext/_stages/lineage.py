"""Which record each row of a block comes from. Errors and origins both go by it.

A hidden column would do too, but would reach users' functions.
"""

from dataclasses import dataclass
from typing import Any

from .._base.arrays import Array, to_arrow, to_numpy
from .._sources.base import Files


@dataclass
class Lineage:
    """A row stage that drops, repeats or moves rows tells this, through its context."""

    positions: Array | None  # of each row's record, as `Records` has them. None once they are lost
    lost_by: str = ""
    files: Files = ()  # that the positions lie in

    def take(self, rows: Array) -> None:
        """The stage gives the rows of these numbers."""
        if self.positions is not None:
            self.positions = self.positions[rows]

    def filter(self, keeps: Any) -> None:
        """The stage has filtered its rows by this mask, of any kind that Arrow takes."""
        if self.positions is not None:
            self.positions = to_numpy(to_arrow(self.positions).filter(keeps))

    def lose(self, stage: str) -> None:
        if self.positions is not None:
            self.positions, self.lost_by = None, stage

    def check(self, stage: str, rows: int) -> None:
        """A stage that changes the number of rows in silence must not shift the others' records."""
        if self.positions is not None and len(self.positions) != rows:
            self.lose(stage)

    def of(self, row: int) -> int | None:
        return None if self.positions is None else int(self.positions[row])
