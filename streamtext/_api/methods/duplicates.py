"""The stages that drop rows by what a whole corpus holds, and so make a pass at once."""

import os

from typing_extensions import Self

from ..._base.names import as_names
from ..._runtime.passes import grouping
from .base import BasePipe, Names


class DuplicateMethods(BasePipe):
    def deduplicate(
        self,
        column: Names,
        *,
        memory_limit: int = 1 << 30,
        spill: str | os.PathLike[str] | None = None,
        num_workers: int = 0,
        progress: bool = True,
    ) -> Self:
        """Read the whole corpus now, and keep the first row with each value of these columns.

        Values must be equal, but a number equals its text. Null is a value too. DuckDB groups
        their hashes within `memory_limit` bytes, and keeps the rest in the temporary folder, or in
        `spill`. Each rank makes the pass for itself, and finds the same rows.

        >>> list(st.from_iterable(["a", "b", "a"]).deduplicate("text"))
        [{'text': 'a'}, {'text': 'b'}]
        """
        how = grouping.Resources(memory_limit, spill, num_workers, progress)
        return self._with(grouping.deduplicating(self._recipe, as_names(column), how))

    def exclude(
        self,
        other: BasePipe,
        column: Names,
        *,
        memory_limit: int = 1 << 30,
        spill: str | os.PathLike[str] | None = None,
        num_workers: int = 0,
        progress: bool = True,
    ) -> Self:
        """Read all of `other` now, and keep the rows whose value it lacks. See `deduplicate`.

        >>> list(st.from_iterable(["a", "b"]).exclude(st.from_iterable(["a"]), "text"))
        [{'text': 'b'}]
        """
        if not isinstance(other, BasePipe):
            kind = type(other).__name__
            raise TypeError(f"exclude takes a pipe, got a {kind}. Use a reader, or from_iterable.")
        how = grouping.Resources(memory_limit, spill, num_workers, progress)
        return self._with(grouping.excluding(self._recipe, other._recipe, as_names(column), how))
