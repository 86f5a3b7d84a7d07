"""`on_change`: going on from a state that another pipe saved.

A cursor names a block, and blocks depend only on the files, the reader and the seed. So while
those stay, a lane can begin a new window at the start or at the end of the one that was open.
"""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._base.errors import DataWarning, quoted
from .._base.threads import Cleanup
from .._stages.recipe import Recipe
from .._stages.step import Context, Step, new_counts
from .._stages.windows.window import Grain, Window
from .fingerprints import Outline
from .plan import Plan, default_sizes
from .state import Cursor, Extent, LanePosition, Origin, Position, Saved, source_change
from .window import open_lanes
from .work import Workers

_WHOLE_BLOCK = 1 << 31  # more rows or tokens than a block can hold


class _Refusal(Exception):
    """Why no `on_change` can bridge a change."""


class _Source(NamedTuple):
    name: str | None
    files: dict[str, Any]
    calls: tuple[str, ...]  # the reader, and the row stages

    def __str__(self) -> str:
        first = next(iter(self.files.get("first", ())), None)
        return quoted(self.name or first) if self.name or first else self.calls[0]


def go_on(
    saved: Saved, now: Origin, recipe: Recipe, how: str, start_workers: Callable[..., Workers]
) -> Position:
    """Where the recipe, which `now` describes, goes on from."""
    try:
        change = _Change(saved, now, recipe)
        if how != "raise":
            return change.position(how, start_workers)
        reason, remedy = "", 'pass on_change="repeat" or "skip" to go on from about that place, '
    except _Refusal as refusal:
        reason, remedy = f" on_change= cannot help, as {refusal}." * (how != "raise"), ""
    raise ValueError(
        f"the state does not fit this pipe: {saved.difference}.{reason} Undo that change,"
        f" {remedy}or leave the state out and"
        f" start the epoch again with set_epoch({saved.position.epoch})."
    )


class _Change:
    def __init__(self, saved: Saved, now: Origin, recipe: Recipe) -> None:
        self._saved, self._recipe = saved, recipe
        self._was, self._is = Outline.of(saved.origin.fingerprint), Outline.of(now.fingerprint)
        if saved.origin.part != now.part:
            raise _Refusal("the readers divide the files in another way")
        if self._was.shuffle != self._is.shuffle:
            raise _Refusal("the seed decides which rows have been read")
        self._old, self._new = _sources(saved.origin, self._was), _sources(now, self._is)
        self._matches = _matched(self._old, self._new)  # from a new source to an old one

    def position(self, how: str, start_workers: Callable[..., Workers]) -> Position:
        saved = self._saved.position
        opened = {n: lane for n, lane in enumerate(saved.lanes) if lane.is_open}
        if how == "skip" and (unknown := [n for n, lane in opened.items() if not lane.extent]):
            for n, extent in self._extents(unknown, start_workers).items():
                opened[n] = opened[n]._replace(extent=extent)
        lanes = tuple(self._lane(opened.get(n, lane), how) for n, lane in enumerate(saved.lanes))
        unsure = self._divided_anew(lanes, how)
        lanes = tuple(self._at_an_end(lane, unsure, how) for lane in lanes)
        sizes = list(default_sizes(self._recipe, len(lanes) * self._saved.origin.part.of))
        for new, old in self._matches.items():
            number = old if saved.sizes[old].number is None else saved.sizes[old].number
            sizes[new] = saved.sizes[old]._replace(number=None if number == new else number)
        warnings.warn(self._account(list(opened.values()), unsure, how), DataWarning, stacklevel=5)
        return saved._replace(sizes=tuple(sizes), lanes=lanes)

    def _lane(self, lane: LanePosition, how: str) -> LanePosition:
        cursors = lane.cursors
        if lane.offset and lane.extent and (how == "skip" or not lane.is_open):
            cursors = lane.extent.cursors

        def moved(new: int) -> Cursor:
            if new not in self._matches:
                return Cursor()
            cursor = cursors[self._matches[new]]
            if cursor.skip and not self._counts_alike(new):
                return cursor._replace(skip=_WHOLE_BLOCK if how == "skip" else 0)
            return cursor

        own = tuple(map(moved, range(len(self._new)))) if cursors else ()
        return LanePosition(lane.given, lane.window + bool(lane.offset), cursors=own)

    def _divided_anew(self, lanes: Sequence[LanePosition], how: str) -> list[int]:
        """Lanes divide a small source's blocks after the row stages, so new stages move the cuts.

        Of one that is part-read, no lane then knows which of its rows another has given.
        """
        ends = self._recipe.mix.exhausted if self._recipe.mix else "drain"
        if (how, ends) == ("skip", "repeat"):  # its rows come again in any case
            return []
        found = []
        for new, old in self._matches.items():
            cursors = [lane.cursors[new] if lane.cursors else Cursor() for lane in lanes]
            part_read = set(cursors) != {Cursor()} and not all(each.cycle for each in cursors)
            if part_read and self._saved.position.sizes[old].small and not self._counts_alike(new):
                found.append(new)
        if found and (how, ends) == ("skip", "stop"):
            raise _Refusal(
                f'the rest of {self._new[found[0]]} would be passed over, and exhausted="stop"'
                ' would end the epoch. "repeat" can go on'
            )
        return found

    def _at_an_end(self, lane: LanePosition, sources: Sequence[int], how: str) -> LanePosition:
        """With these sources at their start, or to skip them, at their end."""
        if not sources:
            return lane
        cursors = enumerate(lane.cursors or (Cursor(),) * len(self._new))
        end = Cursor(cycle=int(how == "skip"))
        return lane._replace(cursors=tuple(end if n in sources else each for n, each in cursors))

    def _same_rows(self, new: int) -> bool:
        return self._old[self._matches[new]].calls == self._new[new].calls

    def _counts_alike(self, new: int) -> bool:
        """Whether a place inside one of the source's blocks means what it did."""
        was, now = ((each.grain or Grain()).tokens_of for each in (self._was, self._is))
        return was == now and self._same_rows(new)

    def _extents(
        self, lanes: list[int], start_workers: Callable[..., Workers]
    ) -> dict[int, Extent]:
        """Release 0.1.0 did not note where a window ends, so it is gathered as it was then.

        Without a source that has gone, the others fill it further, which errs on the safe side.
        """
        saved, recipe, mix, grain = self._saved, self._recipe, self._was.mix, self._was.grain
        pairs = sorted((old, new) for new, old in self._matches.items())
        if any(recipe.branches[new].source.sharded for _, new in pairs) or (
            (mix or grain) and not all(map(self._same_rows, self._matches))
        ):
            raise _Refusal(
                "release 0.1.0 did not note where its windows end, and this pipe cannot find out."
                ' "repeat" can, and so can "skip" once the old pipe has taken a step in each lane'
            )
        if mix:
            column = mix.column and ((recipe.mix and recipe.mix.column) or mix.column)
            mix = mix._replace(weights=tuple(mix.weights[old] for old, _ in pairs), column=column)
        branches = tuple(recipe.branches[new] for _, new in pairs)
        steps = (Step("", _Gathering(grain)),)
        recipe = replace(recipe, branches=branches, mix=mix, window_steps=steps, layouts={})
        start, whole, extents = saved.position, len(pairs) == len(self._old), {}
        sizes = tuple(start.sizes[old]._replace(number=old) for old, _ in pairs)
        plan = Plan(recipe, sizes, start.epoch, len(start.lanes), saved.origin.part)
        with closing(start_workers(recipe, epoch=start.epoch)) as workers:
            for lane in lanes:
                cursors = list(start.lanes[lane].cursors)
                with Cleanup() as stack:
                    own = {lane: [cursors[old] for old, _ in pairs]}
                    opened = open_lanes(stack, plan, own, workers, new_counts())[lane]
                    # With a digest that it never reaches, a window goes on however crowded it is.
                    pieces = opened.gather((whole and start.lanes[lane].digest) or 1)
                for (old, _), reader in zip(pairs, opened.readers, strict=True):
                    cursors[old] = reader.cursor
                rows = sum(len(piece.rows or ()) for each in pieces or () for piece in each)
                extents[lane] = Extent(0, rows, tuple(cursors))
        return extents

    def _account(self, opened: Sequence[LanePosition], unsure: Sequence[int], how: str) -> str:
        fate = "come again" if how == "repeat" else "are passed over"
        text = f"going on from the state of another pipe: {self._saved.difference}."
        text += f' Under on_change="{how}", {self._amount(opened, how)} of the open windows {fate}'
        rounded = not all(map(self._counts_alike, self._matches))
        text += ", along with part of a block for each source and lane." if rounded else "."
        added = [each for n, each in enumerate(self._new) if n not in self._matches]
        gone = [each for n, each in enumerate(self._old) if n not in self._matches.values()]
        whole = "Small, so " + ("read again" if how == "repeat" else "left out of this epoch")
        small = [self._new[n] for n in unsure]
        for title, sources in [("Read from the start", added), (whole, small), ("Gone", gone)]:
            text += f" {title}: {', '.join(map(str, sources))}." * bool(sources)
        return text

    def _amount(self, opened: Sequence[LanePosition], how: str) -> str:
        """A state counts steps, and what they held is known only if all are alike."""
        each = self._was.rows_in_a_step
        extents = [lane.extent or Extent(0, 0, ()) for lane in opened]
        steps, rows = sum(lane.offset for lane in opened), sum(extent.rows for extent in extents)
        if each:
            given = steps * each
        elif all(extent.size for extent in extents):
            given = sum(a.offset * b.rows // b.size for a, b in zip(opened, extents, strict=True))
        else:
            return f"the rows in {steps:,} batches" if how == "repeat" else f"up to {rows:,} rows"
        return f"about {given if how == 'repeat' else max(rows - given, 0):,} rows"


@dataclass(frozen=True)
class _Gathering:
    """Stands in for the old pipe's window stages, of which only the grain matters here."""

    grain: Grain | None

    def __call__(self, window: Window, context: Context) -> Window:
        return window


def _sources(origin: Origin, outline: Outline) -> list[_Source]:
    if len(origin.sources) != len(outline.chains):
        raise _Refusal("its recipe does not list its sources")
    return [
        _Source(name, files, tuple(outline.row_stages(n)))
        for n, (name, files) in enumerate(zip(origin.names, origin.sources, strict=True))
    ]


def _matched(old: Sequence[_Source], new: Sequence[_Source]) -> dict[int, int]:
    """Which old source each new one is: by name, by files and stages, or else by files alone."""
    names = {each.name: n for n, each in enumerate(old) if each.name is not None}
    matches = {n: names[each.name] for n, each in enumerate(new) if each.name in names}
    for n, m in matches.items():
        if change := source_change(old[m].files, new[n].files):
            raise _Refusal(f"in source {new[n]}, {change}")
        if old[m].calls[0] != new[n].calls[0]:
            raise _Refusal(f"source {new[n]} has another reader")
    named = bool(names) and new[0].name is not None

    def unmatched() -> tuple[list[int], list[int]]:
        gone = set(range(len(old))) - set(matches.values())
        return sorted(gone), [n for n in range(len(new)) if n not in matches]

    for calls in (None, 1):
        alike: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, (sources, numbers) in enumerate(zip((old, new), unmatched(), strict=True)):
            for n in numbers:
                if not named or len(sources[n].files) > 1:  # a length alone proves no renaming
                    alike[_mark(sources[n].files), sources[n].calls[:calls]][side].append(n)
        for before, after in alike.values():
            if before and after and len(before) != len(after):
                raise _Refusal(
                    f"several sources look like {old[before[0]]}. Names would tell them apart, and"
                    " a weight of 0 leaves one out"
                )
            matches |= zip(after, before, strict=False)
    gone, added = unmatched()
    files = {name for n in gone for name in old[n].files.get("first", ())}
    for n in () if named else added:
        if files.intersection(new[n].files.get("first", ())):
            raise _Refusal(f"the files or the reader of {new[n]} have changed")
    if not matches:
        raise _Refusal("the pipe has none of the state's sources")
    return matches


def _mark(files: dict[str, Any]) -> str:
    return json.dumps(files, sort_keys=True)
