"""Running the window stages. A window's batches are a pure function of its rows and its number."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import pyarrow as pa

from .._base.arrays import Array
from .._base.errors import StageError, listed
from .._base.randomness import key, permutation
from .._stages.batches import batch as batches
from .._stages.batches.pad import Cut, Laid
from .._stages.step import Counts, Step
from .._stages.windows.batch import Bucketing
from .._stages.windows.chunked import Chunked, Rows
from .._stages.windows.mix import Blend
from .gathering import digest_of
from .lane import Piece
from .plan import Plan
from .work import SECONDS

FROM_SOURCE = "from source "  # starts the names of the counts of what each source gave to a mix


class Window:
    def __init__(
        self, plan: Plan, lane: int, number: int, pieces: Sequence[Sequence[Piece]], counts: Counts
    ) -> None:
        self._recipe, self._counts = plan.recipe, counts
        self._seed = plan.seed("window", plan.global_lane(lane), number)
        every = [piece for each in pieces for piece in each]
        self.stored = sum(piece.stored for piece in every)
        self.digest = digest_of(pieces)
        self.size = 0  # in steps
        if filled := [piece for piece in every if piece.rows]:
            self._rows = _columns_of(filled)
            self._arrange([sum(len(piece.rows or ()) for piece in each) for each in pieces])

    def _arrange(self, sizes: Sequence[int]) -> None:
        recipe, order = self._recipe, self._shuffled(sum(sizes), "rows")
        blend = recipe.mix and Blend(recipe.mix, self._rows, sizes)
        if blend:
            order = blend.rows(order, self._key("merge"))
            for source, amount in enumerate(blend.amounts.tolist()):
                self._counts[f"{FROM_SOURCE}{source}"] += amount
        layouts = {
            name: replace(step, run=partial(_timed, self._counts, step.label, step.run))
            for name, step in recipe.layouts.items()
        }
        stored = batches.Stored(self._rows, layouts)
        self._contents: batches.Contents = stored
        self._lay: Callable[[Cut], Laid] = stored.lay
        if recipe.packing:
            self._contents = packed = self._apply(recipe.packing, order)
            self._lay = partial(_timed, self._counts, recipe.packing.label, packed.lay)
            # Shuffled again, so that the rows of one long document do not share a batch.
            order = self._shuffled(len(packed), "packed")
            if blend and (self._seed is not None or recipe.packing.run.mode == "best_fit"):
                order = blend.packed_rows(packed, order)
        if recipe.batching and len(order):
            self._cut: Cut = self._apply(recipe.batching, order, self._key("batching"))
            if blend and isinstance(recipe.batching.run, Bucketing):
                self._cut = blend.batches(self._cut)
            self._counts["rows_dropped"] += max(len(order) - len(self._cut.order), 0)
            self.size = self._cut.batches
        else:
            self._cut, self.size = Cut(order, np.zeros(1, np.int64)), len(order)

    def _key(self, *choice: str | int) -> int | None:
        return None if self._seed is None else key(self._seed, *choice)

    def _shuffled(self, size: int, *choice: str | int) -> Array:
        seed = self._key(*choice)
        return np.arange(size) if seed is None else permutation(seed, size)

    def _apply(self, step: Step[Any], *arguments: Any) -> Any:
        try:
            return _timed(self._counts, step.label, step.run, self._rows, *arguments)
        except (TypeError, ValueError) as error:
            raise step.failure(error, "a window") from None

    def items(self, first: int) -> Iterator[batches.Item]:
        """The window's batches, or its rows if the pipe has none, from number `first` on."""
        if first >= self.size:
            return iter(())
        if self._recipe.batching is None:
            return batches.each_row(self._contents, self._cut, first)
        if not self._recipe.collated:
            return batches.row_lists(self._contents, self._cut, first)
        return batches.collate(self._lay, self._contents.nbytes, self._cut, first)


def _timed(counts: Counts, label: str, run: Callable[..., Any], *arguments: Any) -> Any:
    began = perf_counter()
    result = run(*arguments)
    counts[SECONDS + label] += perf_counter() - began
    return result


def _columns_of(pieces: Sequence[Piece]) -> Rows:
    """The pieces' columns are matched by name, and widened where need be."""
    chunks = [piece.rows for piece in pieces if piece.rows]
    first = chunks[0]
    for piece, chunk in zip(pieces, chunks, strict=True):
        if set(chunk.schema.names) != set(first.schema.names):
            raise StageError(
                f"rows from {pieces[0].file} have the columns {listed(first.schema.names)}, but"
                f" rows from {piece.file} have {listed(chunk.schema.names)}. Make them agree with"
                " select, rename or map."
            )
    try:
        tables = [pa.Table.from_batches([chunk]) for chunk in chunks]
        table = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        files = listed(dict.fromkeys(piece.file for piece in pieces), 4)
        raise StageError(
            f"the rows from {files} do not fit together in one window ({error}). Give each column"
            " one type."
        ) from None
    return dict(zip(table.column_names, map(Chunked, table.columns), strict=True))
