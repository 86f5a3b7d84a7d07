"""A lane's windows: gathering each one's chunks, running the window stages, handing out its steps.

Which chunks make up a window depends on the readers' cursors alone, so a resume can make it again.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
import pyarrow as pa

from .._base.errors import StageError, listed
from .._base.stopping import Stop
from .._sources.json_columns import joined
from .._sources.origins import Origins
from .._stages.batches.collate import (
    Collation,
    Group,
    Item,
    MakeGroup,
    StoredRows,
    as_one,
    items_in,
    one_by_one,
    row_groups,
    uncollated,
)
from .._stages.recipe import Recipe
from .._stages.step import Context, Counts, Step, respelt
from .._stages.windows.balance import Steps
from .._stages.windows.blend import Blend
from .._stages.windows.tally import Tally, tallies
from .._stages.windows.window import Window
from . import budget
from .fetch import FetchPool
from .mixing.mixer import Mixer
from .plan import Plan
from .read import Chunk, ChunkReader, Feed
from .reporting import tracing
from .reporting.stats import FROM_SOURCE
from .state import Cursor
from .work import Workers

CHUNKS_BITS = 20  # of a window's digest. Any above them come from the user's window functions


def open_lanes(
    stack: ExitStack,
    plan: Plan,
    cursors: Mapping[int, Sequence[Cursor]],
    workers: Workers,
    counts: Counts,
) -> dict[int, "Lane"]:
    """Start reading each source in each of these lanes. The stack stops them all."""
    stop = Stop()
    sources = [branch.source for branch in plan.recipe.branches]
    pools = [stack.enter_context(FetchPool(each, stop, workers.cores)) for each in sources]
    ahead = budget.windows_ahead(len(cursors))
    feeds = []
    lanes = {}
    for lane, starts in cursors.items():
        readers = []
        for branch, start in enumerate(starts or [Cursor()] * len(pools)):
            feeds.append(Feed(plan, branch, lane, start, pools[branch], workers))
            readers.append(ChunkReader(plan, branch, start, feeds[-1], counts, ahead))
            stack.callback(readers[-1].close)
        lanes[lane] = Lane(plan, lane, readers, counts)
    for feed in feeds:
        stack.callback(feed.cancel)  # tell them all before waiting for any
    for each in lanes.values():
        for reader, weight in zip(each.readers, budget.weights(plan), strict=True):
            if weight:
                reader.allow(weight)
    return lanes


class Lane:
    """A reader for each source, whose chunks it makes into windows on the batching thread."""

    def __init__(
        self, plan: Plan, number: int, readers: Sequence[ChunkReader], counts: Counts
    ) -> None:
        self.number = number
        self.readers = readers
        self._plan = plan
        self._counts = counts
        self._mixer = Mixer(plan, plan.recipe.mix, number, readers) if plan.recipe.mix else None

    @property
    def cursors(self) -> tuple[Cursor, ...]:
        return tuple(reader.cursor for reader in self.readers)

    def window(self, number: int, given: int, mixed: int = 0) -> "WindowBatches | None":
        """The next one, or None at the end. The counts are those of its `LanePosition`."""
        chunks = self.gather(mixed)
        if chunks is None:
            return None
        return WindowBatches(self._plan, self.number, number, chunks, self._counts, given)

    def windows(self) -> Iterator["WindowBatches"]:
        """All of them, for a lane that was opened at its start."""
        given = mixed = 0
        for number in count():
            if not (window := self.window(number, given, mixed)):
                return
            yield window
            given += window.size
            mixed += window.mixed
            del window  # before the next one is gathered

    def gather(self, mixed: int = 0) -> list[list[Chunk]] | None:
        """The next window's chunks from each source."""
        room = _Room(self._plan.sizes[0].limits_rows)
        if self._mixer:
            return self._mixer.gather(room.add, room.left, mixed)
        grain = self._plan.recipe.grain
        chunks = _streamed(self.readers[0], grain.size) if grain else _whole(self.readers[0], room)
        return [chunks] if chunks else None


@dataclass
class _Room:
    """How full a window is."""

    limits_rows: bool
    fill: float = 0
    crowding: float = 0

    def add(self, chunk: Chunk) -> None:
        self.fill += chunk.fill
        self.crowding += chunk.crowding

    def left(self) -> bool:
        return self.fill < 1 and (self.crowding < 1 or not self.limits_rows)


def _whole(reader: ChunkReader, room: _Room) -> list[Chunk]:
    chunks: list[Chunk] = []
    reader.allow(1, due=True)
    while room.left() and (chunk := reader.take()):
        chunks.append(chunk)
        room.add(chunk)
    return chunks


def _streamed(reader: ChunkReader, size: int) -> list[Chunk]:
    """No stage needs a whole window, so take whole batches as soon as there is one."""
    chunks = []
    taken = 0
    while taken < size and (chunk := reader.take()):
        chunks.append(chunk)
        taken += chunk.size
    if taken >= size:
        reader.give_back(chunks, taken % size)
    return chunks


class WindowBatches:
    """The steps that a window gives: its batches, or its rows. The batching thread holds it."""

    def __init__(
        self,
        plan: Plan,
        lane: int,
        number: int,
        chunks: Sequence[Sequence[Chunk]],
        counts: Counts,
        given: int = 0,
    ) -> None:
        """`given` is how many steps the lane's earlier windows gave."""
        self._recipe = plan.recipe
        self._counts = counts
        steps = Steps(given, plan.all_lanes, plan.seed("steps") or 0, plan.global_lane(lane))
        lane = plan.reading_lane(lane)
        every = [chunk for each in chunks for chunk in each]
        self.size = 0
        self.mixed = 0  # its rows or tokens, if a schedule counts them
        self.stored = sum(chunk.stored for chunk in every)
        self.digest = zlib.crc32(repr([each.digest for each in every]).encode()) >> 32 - CHUNKS_BITS
        self.rows = sum(len(chunk.rows or ()) for chunk in every)  # as they were read
        if not (filled := [chunk for chunk in every if chunk.rows]):
            return
        rows = _columns_of(filled)
        sizes = [sum(len(chunk.rows or ()) for chunk in each) for each in chunks]
        seed = plan.seed("window", lane, number)
        window = Window(rows, np.arange(sum(sizes)), seed, self._blend(rows, sizes), steps=steps)
        if plan.recipe.traced:
            origins = Origins.joined([chunk.origins for chunk in filled if chunk.origins])
            window = replace(window, origins=origins)
        if window.blend and plan.recipe.scheduled:
            self.mixed = int(window.blend.weights.sum())
        self._tallied = None if plan.recipe.remakes_rows else window.blend
        place = (plan.recipe.seed, plan.epoch, "window", lane, number)
        for index, step in enumerate(plan.recipe.window_steps):
            if len(window.order):
                context = Context(counts, (*place, index), step.label)
                window = _applied(step, window, context, f"window {number} of lane {lane}")
        self.window = window
        self.size = len(window.order)
        self.digest |= window.digest >> 12 << CHUNKS_BITS
        if window.batches is not None:
            for name in ("rows_dropped", "rows_unbatched"):
                counts[name] += max(self.size - len(window.batches.order), 0)
            self.size = window.batches.size

    def _blend(self, rows: StoredRows, sizes: Sequence[int]) -> Blend | None:
        if not (mix := self._recipe.mix):
            return None
        sources = np.repeat(np.arange(len(sizes)), sizes)
        weights = rows.columns[mix.column].lengths if mix.column else np.ones(len(sources))
        for source, amount in enumerate(np.bincount(sources, weights, len(sizes)).tolist()):
            self._counts[f"{FROM_SOURCE}{source}"] += amount
        return Blend(sources, weights.astype(np.int64), mix.column is not None)

    def mixed_last(self) -> int:
        """How much of `mixed` is in the last step, which may be a short one."""
        if not (self.mixed and self.size):
            return 0
        if not self._tallied:
            return self.mixed // self.size
        [last] = tallies(self.window, self._tallied, self.size - 1)
        return sum(amount for _, amount in last)

    def groups(self, first: int) -> Iterator[Item]:
        """Items that each stand for many steps, as those of `as_one` do."""
        if first >= self.size or makes_tensors(self._recipe):
            return map(as_one, self.makers(first))
        groups = row_groups(self.window, first)
        if self._tallied:
            each = tallies(self.window, self._tallied, first)
            groups = (group._replace(sources=list(islice(each, group.rows))) for group in groups)
        return (group._replace(value=one_by_one(group)) for group in groups)

    def items(self, first: int) -> Iterator[Item]:
        if first >= self.size or makes_tensors(self._recipe):
            return items_in(self.makers(first))
        each = self._tallied and tallies(self.window, self._tallied, first)
        return _described(uncollated(self.window, first), self.window, first, each)

    def makers(self, first: int) -> Iterator[MakeGroup]:
        """A function for each group of batches, in a pipe that `makes_tensors`."""
        if first >= self.size:
            return iter(())
        window = self.window
        layouts = {}
        for name, step in self._recipe.layouts.items():
            try:
                window = _with_needs(window, step.needs)
            except ValueError as error:
                raise step.failure(error, "a batch") from None
            timed = Context(self._counts, (), step.label).timing()
            layouts[name] = replace(step, run=timed(step.run))
        collation = Collation(window, layouts)
        return (partial(self._group, collation, part) for part in collation.parts(first))

    def _group(self, collation: Collation, part: Window) -> Group:
        group = collation.group(part)
        # A list, so that a group that waits does not hold its window.
        each = self._tallied and list(tallies(part, self._tallied, 0))
        return group._replace(items=_described(group.items, part, 0, each))


def makes_tensors(recipe: Recipe) -> bool:
    return recipe.batching is not None and recipe.collated


def _described(
    items: Iterator[Item], window: Window, first: int, sources: Iterable[Tally] | None
) -> Iterator[Item]:
    """With their origins if the pipe is traced, and their `sources` in a mix."""
    if window.origins:
        items = tracing.traced(items, window, first)
    if sources is None:
        return items
    return (item._replace(sources=own) for item, own in zip(items, sources, strict=True))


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


def _columns_of(chunks: Sequence[Chunk]) -> StoredRows:
    """The chunks' columns are matched by name, and widened where need be."""
    tables = [chunk.rows for chunk in chunks if chunk.rows]
    first = tables[0]
    for chunk, rows in zip(chunks, tables, strict=True):
        if set(rows.schema.names) != set(first.schema.names):
            raise StageError(
                f"rows from {chunks[0].file} have the columns {listed(first.schema.names)}, but"
                f" rows from {chunk.file} have {listed(rows.schema.names)}. Make them agree with"
                " select, rename or map."
            )
    try:
        table = joined([pa.Table.from_batches([rows]) for rows in tables])
    except pa.ArrowException as error:
        files = listed(dict.fromkeys(chunk.file for chunk in chunks), 4)
        raise StageError(
            f"the rows from {files} do not fit together in one window ({error}). Give each column"
            " one type."
        ) from None
    return StoredRows.of(table)
