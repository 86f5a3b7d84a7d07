"""`on_change`: going on from a state that another pipe saved.

A cursor names a block, and blocks depend only on the files, the reader and the seed. So while
those stay, a lane can begin a new window at the start or at the end of the one that was open.
"""

import json
import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from .._base.errors import DataWarning, quoted
from .._stages.call import Call, chains_of
from .._stages.recipe import Recipe
from .plan import default_sizes
from .state import Cursor, Extent, Identity, LanePosition, Position, Saved, source_change

_AFTER_ROW_STAGES = (
    "map_window",
    "pack",
    "batch",
    "bucket_by_length",
    "batch_by",
    "batch_by_budget",
    "batch_distinct",
)
_WHOLE_BLOCK = 1 << 31  # more rows or tokens than a block can hold


class Unfit(ValueError):
    """A state is another pipe's."""


class _Refusal(Exception):
    """Why no `on_change` can bridge a change."""


class _Source(NamedTuple):
    name: str | None
    files: dict[str, Any]
    calls: tuple[str, ...]  # the `_key` of the reader, and of each row stage
    reader: Call

    def __str__(self) -> str:
        first = next(iter(self.files.get("first", ())), None)
        return quoted(self.name or first) if self.name or first else str(self.reader)


def go_on(saved: Saved, now: Identity, recipe: Recipe, how: str) -> Position:
    """Where the recipe, which `now` describes, goes on from."""
    try:
        change = _Change(saved, now, recipe)
        if how != "raise":
            return change.position(how)
        reason = ""
        remedy = 'pass on_change="repeat" or "skip" to go on from about that place, '
    except _Refusal as refusal:
        reason = "" if how == "raise" else f" on_change= cannot help, as {refusal}."
        remedy = ""
    raise Unfit(
        f"the state does not fit this pipe: {saved.difference}.{reason} Undo that change,"
        f" {remedy}or leave the state out and"
        f" start the epoch again with set_epoch({saved.position.epoch})."
    )


class _Change:
    def __init__(self, saved: Saved, now: Identity, recipe: Recipe) -> None:
        self._saved = saved
        self._recipe = recipe
        self._was = saved.identity.calls
        if saved.identity.part != now.part:
            raise _Refusal("the readers divide the files in another way")
        if _seed(self._was) != _seed(now.calls):
            raise _Refusal("the seed decides which rows have been read")
        was_lockstep = any(call.options.get("lockstep") for call in self._was)
        if was_lockstep != recipe.lockstep and len(saved.position.lanes) * now.part.of > 1:
            raise _Refusal("the lanes divide the rows of one source, but each reads all of several")
        begun = saved.position.epoch or saved.position.step
        if begun and recipe.scheduled and _counted(self._was) != _counted(now.calls):
            raise _Refusal(
                "the state has not counted the rows or tokens that the schedule goes by. A run that"
                " may need one starts with schedule=[(0, weights)]"
            )
        self._old = _sources(saved.identity)
        self._new = _sources(now)
        self._matches = _matched(self._old, self._new)  # from a new source to an old one

    def position(self, how: str) -> Position:
        saved = self._saved.position
        opened = [lane for lane in saved.lanes if lane.is_open]
        if how == "skip" and not all(lane.extent for lane in opened):
            raise _Refusal(
                'the state does not say where its windows end. "repeat" can go on, and so can'
                ' "skip" once the old pipe has taken a step in each lane'
            )
        lanes = tuple(self._lane(lane, how) for lane in saved.lanes)
        unsure = self._divided_anew(lanes, how)
        lanes = tuple(self._at_an_end(lane, unsure, how) for lane in lanes)
        sizes = list(default_sizes(self._recipe, len(lanes) * self._saved.identity.part.of))
        for new, old in self._matches.items():
            number = old if saved.sizes[old].number is None else saved.sizes[old].number
            sizes[new] = saved.sizes[old]._replace(number=None if number == new else number)
        warnings.warn(self._account(opened, unsure, how), DataWarning, stacklevel=5)
        mixed = saved.mixed if self._recipe.scheduled else None
        return saved._replace(sizes=tuple(sizes), lanes=lanes, mixed=mixed)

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
        mixed = lane.handed_over if self._recipe.scheduled else 0
        return LanePosition(lane.given, lane.window + bool(lane.offset), cursors=own, mixed=mixed)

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
        return _tokens_of(self._was) == _tokens_of(self._recipe.calls) and self._same_rows(new)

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
            if sources:
                text += f" {title}: {', '.join(map(str, sources))}."
        return text

    def _amount(self, opened: Sequence[LanePosition], how: str) -> str:
        """A state counts steps, and what they held is known only if all are alike."""
        each = _rows_in_a_step(self._was)
        extents = [lane.extent or Extent(0, 0, ()) for lane in opened]
        steps, rows = sum(lane.offset for lane in opened), sum(extent.rows for extent in extents)
        if each:
            given = steps * each
        elif all(extent.size for extent in extents):
            given = sum(a.offset * b.rows // b.size for a, b in zip(opened, extents, strict=True))
        else:
            return f"the rows in {steps:,} batches" if how == "repeat" else f"up to {rows:,} rows"
        return f"about {given if how == 'repeat' else max(rows - given, 0):,} rows"


def _seed(calls: Sequence[Call]) -> int | None:
    """The one that orders every source."""
    every = (call for own in chains_of(calls) for call in own)
    return next((call.options["seed"] for call in every if call.name == "shuffle"), None)


def _counted(calls: Sequence[Call]) -> str | None:
    """What a mix's schedule counts, if there is one."""
    options = calls[0].options
    if not options.get("schedule"):
        return None
    return "tokens" if options["tokens_of"] else "rows"


def _window_stages(calls: Sequence[Call]) -> list[Call]:
    return [call for call in calls if call.name in _AFTER_ROW_STAGES]


def _tokens_of(calls: Sequence[Call]) -> str | None:
    """The column whose tokens a cursor counts. That is so if the pipe streams into `pack`."""
    stages = _window_stages(calls)
    if not stages or stages[0].name != "pack" or calls[0].name == "mix" or _seed(calls) is not None:
        return None
    options = stages[0].options
    streams = options["mode"] == "concat" and options["max_documents"] is None
    streams = streams and options.get("multiple_of", 1) == 1
    return options["column"] if streams and all(c.name == "batch" for c in stages[1:]) else None


def _rows_in_a_step(calls: Sequence[Call]) -> int | None:
    """If that is fixed, and they are rows as they were read."""
    if not (stages := _window_stages(calls)):
        return 1
    options = stages[0].options
    varies = options.get("max_tokens") or options.get("lengths")
    return None if varies else options.get("size") or options.get("batch_size")


def _sources(identity: Identity) -> list[_Source]:
    sources = []
    for name, files, calls in zip(
        identity.names, identity.sources, chains_of(identity.calls), strict=True
    ):
        on_rows = takewhile(lambda call: call.name not in _AFTER_ROW_STAGES, calls)
        keys = tuple(_key(call) for call in on_rows if call.decisive and call.name != "shuffle")
        sources.append(_Source(name, files, keys, calls[0]))
    return sources


def _key(call: Call) -> str:
    chosen = {name: each for name, each in call.stored.items() if name not in call.defaults}
    return repr([call.name, sorted(chosen.items())])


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
