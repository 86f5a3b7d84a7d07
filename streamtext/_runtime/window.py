"""A lane's next window: which pieces make it up, and running the window stages on them.

It depends on the readers' cursors and its own number alone, so a resume can make it again.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from .._base.arrays import Array, lengths_of
from .._base.errors import DataError, StageError, listed
from .._base.json_values import is_json
from .._sources.json_columns import joined
from .._stages.batches.collate import Item, StoredRows, items_of, row_groups
from .._stages.recipe import Mix, Recipe
from .._stages.step import Context, Counts, Step, respelt
from .._stages.windows.balance import Steps
from .._stages.windows.blend import Blend
from .._stages.windows.window import Window
from .lane import LaneReader, Piece
from .plan import Plan
from .state import Cursor

_PIECES_BITS = 20  # of a window's digest. Any above them come from the user's window functions
_MET_JSON = 1 << 40  # above those, it marks a window whose rows were JSON at some stage
FROM_SOURCE = "from source "  # starts the names of the counts of what each source gave to a mix


def gather(
    recipe: Recipe, readers: Sequence[LaneReader], digest: int = 0
) -> list[list[Piece]] | None:
    """The window's pieces from each source, or None at the end of the lane.

    `digest` is that of a window being resumed, or else 0.
    """
    if recipe.mix:
        return _mixed(recipe.mix, readers, _Room(digest))
    grain = recipe.grain
    pieces = _streamed(readers[0], grain.size) if grain else _whole(readers[0], _Room(digest))
    return [pieces] if pieces else None


def digest_of(pieces: Sequence[Sequence[Piece]]) -> int:
    return (
        zlib.crc32(repr([piece.digest for each in pieces for piece in each]).encode())
        >> 32 - _PIECES_BITS
    )


@dataclass
class _Room:
    """How full a window is."""

    digest: int
    fill: float = 0
    crowding: float = 0

    def add(self, piece: Piece) -> None:
        self.fill += piece.fill
        self.crowding += piece.crowding

    def left(self, pieces: Sequence[Sequence[Piece]]) -> bool:
        # A state of release 0.1.0 may lie in a window that went on, however crowded it was.
        saved = self.digest % 2**_PIECES_BITS
        return self.fill < 1 and (self.crowding < 1 or saved not in (0, digest_of(pieces)))


def _whole(reader: LaneReader, room: _Room) -> list[Piece]:
    pieces: list[Piece] = []
    reader.allow(1, due=True)
    while room.left([pieces]) and (piece := reader.take()):
        pieces.append(piece)
        room.add(piece)
    return pieces


def _streamed(reader: LaneReader, size: int) -> list[Piece]:
    """No stage needs a whole window, so take whole batches as soon as there is one."""
    pieces, count = [], 0
    while count < size and (piece := reader.take()):
        pieces.append(piece)
        count += piece.size
    if count >= size:
        _give_back(reader, pieces, count % size)
    return pieces


def _give_back(reader: LaneReader, pieces: list[Piece], count: int) -> None:
    if count:
        reader.give_back(count)
        pieces[-1] = pieces[-1].part(0, pieces[-1].size - count)


def weights_of(mix: Mix, rows: pa.RecordBatch | None) -> Array:
    """What each row counts for in the mix."""
    if rows is None or mix.column is None:
        return np.ones(len(rows or ()), np.int64)
    return lengths_of(rows[mix.column]).astype(np.int64)


def _mixed(mix: Mix, readers: Sequence[LaneReader], room: _Room) -> list[list[Piece]] | None:
    """Read the source that is furthest behind its weight, then cut the others back to its level."""

    def over() -> bool:
        return (any if mix.exhausted == "stop" else all)(reader.cursor.cycle for reader in readers)

    if over():
        return None
    live = [
        i
        for i, reader in enumerate(readers)
        if mix.exhausted == "repeat" or not reader.cursor.cycle
    ]
    total = sum(mix.weights[i] for i in live)
    for i in live:
        readers[i].allow(mix.weights[i] / total, due=True)
    pieces: list[list[Piece]] = [[] for _ in readers]
    amounts = [0] * len(readers)
    # Each source's amount when it last stood at its start, to notice one that gives nothing.
    at_start = {i: 0 for i in live if readers[i].cursor == Cursor(cycle=readers[i].cursor.cycle)}
    level = 0.0
    while live:
        behind = min(live, key=lambda i: amounts[i] / mix.weights[i])
        level = amounts[behind] / mix.weights[behind]
        if level > 0 and not room.left(pieces):
            break
        if piece := readers[behind].take():
            pieces[behind].append(piece)
            amounts[behind] += int(weights_of(mix, piece.rows).sum())
            room.add(piece)
            continue
        barren, at_start[behind] = at_start.get(behind) == amounts[behind], amounts[behind]
        if barren and mix.exhausted != "drain":
            raise DataError(
                f"mix: pipe {behind + 1} of {len(readers)} has no rows for one of the lanes, so its"
                ' weight cannot be met. Use fewer lanes or workers, or pass exhausted="drain".'
            )
        if mix.exhausted != "repeat" or over():
            break
    for i in live:
        if pieces[i] and amounts[i] / mix.weights[i] > level:
            # Its latest piece was read while it was behind, so all of the excess lies in that.
            weights = weights_of(mix, pieces[i][-1].rows)
            middles = amounts[i] - weights.sum() + np.cumsum(weights) - weights / 2
            _give_back(readers[i], pieces[i], int((middles > level * mix.weights[i]).sum()))
    return pieces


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
        if not (filled := [piece for piece in every if piece.rows]):
            return
        rows, sizes = _columns_of(filled), [sum(len(p.rows or ()) for p in each) for each in pieces]
        seed = plan.seed("window", lane, number)
        steps = Steps(given, plan.all_lanes, plan.seed("steps") or 0)
        window = Window(rows, np.arange(sum(sizes)), seed, self._blend(rows, sizes), steps=steps)
        place = (plan.recipe.seed, plan.epoch, "window", lane, number)
        self.digest |= _MET_JSON * any(is_json(each.type) for each in rows.columns.values())
        for index, step in enumerate(plan.recipe.window_steps):
            if len(window.order):
                context = Context(counts, (*place, index), step.label)
                window = _applied(step, window, context, f"window {number} of lane {lane}")
        self._window, self.size = window, len(window.order)
        self.digest |= window.digest >> 12 << _PIECES_BITS
        if window.batches is not None:
            counts["rows_dropped"] += max(self.size - len(window.batches.order), 0)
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
        return row_groups(self._window, first) if first < self.size else iter(())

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
        return items_of(window, layouts if self._recipe.collated else None, first)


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
