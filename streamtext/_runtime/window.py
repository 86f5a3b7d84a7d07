"""Running the window stages on the pieces of a window, and handing out its steps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from .._base.errors import StageError, listed
from .._base.json_values import is_json
from .._sources.json_columns import joined
from .._sources.origins import Origins
from .._stages.batches.collate import Item, StoredRows, items_of, row_groups
from .._stages.step import Context, Counts, Step, respelt
from .._stages.windows.balance import Steps
from .._stages.windows.blend import Blend
from .._stages.windows.tally import Tally, tallies
from .._stages.windows.window import Window
from .gather import PIECES_BITS, digest_of
from .lane import Piece
from .plan import Plan
from .reporting import tracing

_MET_JSON = 1 << 40  # in a digest, it marks a window whose rows were JSON at some stage
FROM_SOURCE = "from source "  # starts the names of the counts of what each source gave to a mix


class WindowBatches:
    """The steps that a window gives: its batches, or its rows. The batching thread holds it."""

    def __init__(
        self,
        plan: Plan,
        lane: int,
        number: int,
        pieces: Sequence[Sequence[Piece]],
        counts: Counts,
        given: int = 0,
    ) -> None:
        """`given` is how many steps the lane's earlier windows gave."""
        self._recipe, self._counts, lane = plan.recipe, counts, plan.global_lane(lane)
        every = [piece for each in pieces for piece in each]
        self.stored, self.digest, self.size = (
            sum(each.stored for each in every),
            digest_of(pieces),
            0,
        )
        self.digest |= _MET_JSON * any(piece.met_json for piece in every)
        self.rows = sum(len(piece.rows or ()) for piece in every)  # as they were read
        if not (filled := [piece for piece in every if piece.rows]):
            return
        rows, sizes = _columns_of(filled), [sum(len(p.rows or ()) for p in each) for each in pieces]
        seed = plan.seed("window", lane, number)
        steps = Steps(given, plan.all_lanes, plan.seed("steps") or 0)
        window = Window(rows, np.arange(sum(sizes)), seed, self._blend(rows, sizes), steps=steps)
        if plan.recipe.traced:
            origins = Origins.joined([piece.origins for piece in filled if piece.origins])
            window = replace(window, origins=origins)
        self._tallied = None if plan.recipe.remakes_rows else window.blend
        place = (plan.recipe.seed, plan.epoch, "window", lane, number)
        self.digest |= _MET_JSON * any(is_json(each.type) for each in rows.columns.values())
        for index, step in enumerate(plan.recipe.window_steps):
            if len(window.order):
                context = Context(counts, (*place, index), step.label)
                window = _applied(step, window, context, f"window {number} of lane {lane}")
        self._window, self.size = window, len(window.order)
        self.digest |= window.digest >> 12 << PIECES_BITS
        if window.batches is not None:
            for name in ("rows_dropped", "rows_unbatched"):
                counts[name] += max(self.size - len(window.batches.order), 0)
            self.size = window.batches.size

    def matches(self, saved: int) -> bool:
        """Whether this is the window that a state's digest was made from.

        Release 0.1.0 held JSON as structs, whose digest says nothing of the exact rows.
        """
        return saved in (0, self.digest) or saved < _MET_JSON <= self.digest

    def _blend(self, rows: StoredRows, sizes: Sequence[int]) -> Blend | None:
        if not (mix := self._recipe.mix):
            return None
        sources = np.repeat(np.arange(len(sizes)), sizes)
        weights = rows.columns[mix.column].lengths if mix.column else np.ones(len(sources))
        for source, amount in enumerate(np.bincount(sources, weights, len(sizes)).tolist()):
            self._counts[f"{FROM_SOURCE}{source}"] += amount
        return Blend(sources, weights.astype(np.int64), mix.column is not None)

    def row_groups(self, first: int) -> Iterator[Item]:
        groups = row_groups(self._window, first) if first < self.size else iter(())
        if not (each := self._tallies(first)):
            return groups
        return (group._replace(sources=list(islice(each, group.rows))) for group in groups)

    def _tallies(self, first: int) -> Iterator[Tally] | None:
        if first < self.size and self._tallied:
            return tallies(self._window, self._tallied, first)
        return None

    def items(self, first: int) -> Iterator[Item]:
        if first >= self.size:
            return iter(())
        window, layouts = self._window, {}
        for name, step in self._recipe.layouts.items():
            try:
                window = _with_needs(window, step.needs)
            except ValueError as error:
                raise step.failure(error, "a batch") from None
            timed = Context(self._counts, (), step.label).timing()
            layouts[name] = replace(step, run=timed(step.run))
        items = items_of(window, layouts if self._recipe.collated else None, first)
        items = tracing.traced(items, window, first) if window.origins else items
        if not (each := self._tallies(first)):
            return items
        return (item._replace(sources=own) for item, own in zip(items, each, strict=True))


def _applied(step: Step[Any], window: Window, context: Context, where: str) -> Window:
    with context.timing():
        try:
            return step.run(_with_needs(window, step.needs), context)
        except Exception as error:
            raise step.failure(error, where) from error


def _with_needs(window: Window, needs: Sequence[str]) -> Window:
    columns = window.rows.columns
    names = respelt(list(columns), needs)
    if names == list(columns):
        return window
    return replace(window, rows=StoredRows(dict(zip(names, columns.values(), strict=True))))


def _columns_of(pieces: Sequence[Piece]) -> StoredRows:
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
        table = joined([pa.Table.from_batches([chunk]) for chunk in chunks])
    except pa.ArrowException as error:
        files = listed(dict.fromkeys(piece.file for piece in pieces), 4)
        raise StageError(
            f"the rows from {files} do not fit together in one window ({error}). Give each column"
            " one type."
        ) from None
    return StoredRows.of(table)
