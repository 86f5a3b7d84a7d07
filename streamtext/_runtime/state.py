"""Where an iteration stands, and its saved form. It holds counts and cursors, never records."""

import operator
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from .._base.errors import DataError, escaped, quoted
from .._recipe.compile import compiled
from .._recipe.matching import Difference, as_saved
from .._sources.base import Source
from .._stages.call import Call, chains_of
from .._stages.recipe import Recipe
from .._stages.windows.phases import Phases
from .._stored import states
from .plan import Part, Sizes

# A run that is part-read: its number among the lane's runs, and how many blocks it has given.
Slot = tuple[int, int] | None

_COUNTS = ("epoch", "step", "dealt", "taken", "repeats")


class Cursor(NamedTuple):
    """Where a lane stands in one source."""

    started: int = 0  # how many of the lane's runs have been opened
    skip: int = 0  # how much of the next block an earlier window took, as its `Chunk` counts
    cycle: int = 0  # how many times the source has run out
    slots: tuple[Slot, ...] = ()  # the next turns: an open run, or None to open a new one


class Extent(NamedTuple):
    """What a window came to. It serves those that cannot make the window again."""

    size: int  # in batches; 0 if unknown
    rows: int
    cursors: tuple[Cursor, ...]  # at its end
    mixed: int = 0  # its rows or tokens, if a schedule counts them
    mixed_last: int = 0  # those of its last step


class LanePosition(NamedTuple):
    given: int = 0  # batches, in this epoch
    window: int = 0
    offset: int = 0  # batches of that window given
    digest: int = 0  # of that window, to notice if it comes out differently; 0 if unknown
    cursors: tuple[Cursor, ...] = ()  # at the window's start, for each source; none at first
    extent: Extent | None = None  # of that window, if it is known
    mixed: int = 0  # rows or tokens in its earlier windows of the epoch, if a schedule counts them

    @property
    def is_open(self) -> bool:
        """Whether it has given some of its window's batches, and is not known to have given all."""
        return self.offset > 0 and not (self.extent and self.offset == self.extent.size)

    @property
    def handed_over(self) -> int:
        """`mixed`, and what the open window has given. Its steps before the last count alike."""
        if not (self.offset and self.extent):
            return self.mixed
        size, _, _, whole, last = self.extent
        return self.mixed + ((whole - last) * self.offset // (size - 1) if self.is_open else whole)


class Position(NamedTuple):
    epoch: int = 0
    step: int = 0  # steps that each rank has taken in this epoch
    dealt: int = 0  # the same, summed over the ranks that there were at each step
    taken: int = 0  # steps in earlier epochs of this iteration, under `repeat`
    repeats: int = 0  # how many such epochs
    # Both are empty until they are chosen, which needs the listing and the number of ranks.
    sizes: tuple[Sizes, ...] = ()
    lanes: tuple[LanePosition, ...] = ()
    recipe: Recipe | None = None  # that began this epoch, if the pipe's has other defaults
    mixed: int | None = None  # rows or tokens in all earlier epochs, if a schedule has counted any

    def at_epoch(self, epoch: int) -> "Position":
        same = epoch == self.epoch
        sizes = tuple(each if same else each.anew() for each in self.sizes)
        lanes = (LanePosition(),) * len(self.lanes)
        start = Position(epoch, sizes=sizes, lanes=lanes)
        return start._replace(recipe=self.recipe, mixed=self.mixed) if same else start

    def repeated(self) -> "Position":
        start = self.at_epoch(self.epoch + 1)
        return start._replace(taken=self.taken + self.step, repeats=self.repeats + 1)


def lane_to_text(lane: LanePosition) -> str:
    return _to_text([*lane[:4], *filter(None, [lane.mixed])], lane.cursors)


def extent_to_text(extent: Extent | None) -> str:
    if extent is None:
        return ""
    return _to_text([*extent[:2], *(extent[3:] if extent.mixed else ())], extent.cursors)


def lane_from_text(text: str, extent: str = "") -> LanePosition:
    (given, window, offset, digest, *mixed), cursors = _from_text(text)
    lane = LanePosition(given, window, offset, digest, cursors, None, *mixed)
    if not extent:
        return lane
    (size, rows, *mixed), cursors = _from_text(extent)
    return lane._replace(extent=Extent(size, rows, cursors, *mixed))


def _to_text(head: Sequence[int], cursors: Sequence[Cursor]) -> str:
    """Numbers between spaces, with a slash before each cursor's. It is shorter than JSON lists."""
    return "/".join(" ".join(map(str, each)) for each in [head, *map(_flat, cursors)])


def _from_text(text: str) -> tuple[list[int], tuple[Cursor, ...]]:
    if not set(text) <= set("0123456789 /"):
        raise ValueError(f"not a lane's position: {text!r}")
    head, *cursors = ([int(word) for word in part.split()] for part in text.split("/"))
    return head, tuple(map(_cursor, cursors))


def _flat(cursor: Cursor) -> list[int]:
    """A slot is how many runs ago it was opened, and its blocks; 0 and n stand for n empty ones."""
    values = [cursor.started, cursor.skip, cursor.cycle]
    for slot, alike in groupby(cursor.slots):
        values += (cursor.started - slot[0], slot[1]) if slot else (0, len(list(alike)))
    if cursor.slots and cursor.slots[-1] is None:
        del values[-2:]
    while values and not values[-1]:
        values.pop()
    return values


def _cursor(values: list[int]) -> Cursor:
    started, skip, cycle, *rest = values + [0] * (3 - len(values))
    slots: list[Slot] = []
    for age, count in zip(rest[::2], rest[1::2], strict=True):
        slots += [(started - age, count)] if age else [None] * count
    return Cursor(started, skip, cycle, tuple(slots))


class Identity(NamedTuple):
    """The pipe and the reader that a state belongs to."""

    calls: Sequence[Call]
    sources: list[dict[str, Any]]  # what each says of its contents
    names: Sequence[str | None]
    part: Part


class Saved(NamedTuple):
    position: Position
    identity: Identity
    difference: str | None  # from the pipe that is to go on from it


class States:
    """Writes and reads the states of one reader of one recipe."""

    def __init__(self, recipe: Recipe, part: Part, rank: Sequence[int] = ()) -> None:
        """`rank` is a rank and the number of them, if this one knows no place but its own."""
        self._recipe = recipe
        self._part = part
        self._rank = list(rank)
        self._described: tuple[Recipe, str] | None = None  # as a state may be wanted at every step

    @cached_property
    def identity(self) -> Identity:
        recipe = self._recipe
        sources = [branch.source.identity() for branch in recipe.branches]
        names = (recipe.mix and recipe.mix.names) or (None,) * len(sources)
        return Identity(recipe.calls, sources, names, self._part)

    def write(self, position: Position) -> dict[str, Any]:
        recipe = position.recipe or self._recipe
        if self._described is None or self._described[0] is not recipe:
            _, sources, names, part = self.identity
            fields: dict[str, Any] = {"sources": sources, "names": names, "part": part}
            fields["probed"] = [_probed(branch.source) for branch in self._recipe.branches]
            if self._rank:
                fields["rank"] = self._rank
            self._described = recipe, states.describing(recipe.calls, fields)
        return states.packed(self._described[1], place_of(position))

    def read(self, state: Mapping[str, Any]) -> Saved:
        own = self.identity  # a failure to list the files is no damage to the state
        fields = states.unpacked(state, own.calls)
        if fields.get("rank", self._rank) != self._rank:
            rank, world = fields["rank"]
            raise ValueError(
                f"the state was saved with rank={rank} and world_size={world}, and holds only that"
                " rank's place. Give each rank its own state, and keep the number of ranks."
            )
        try:
            position = _position(fields)
            saved = _identity(fields)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise states.Damaged(error) from None
        for was, probed in zip(saved.sources, fields.get("probed", ()), strict=False):
            if probed:
                self._check_contents(was, *probed)
        if len(saved.sources) != len(own.sources):
            counts = f"was {len(saved.sources)} and is {len(own.sources)}"
            return Saved(position, saved, f"the number of sources {counts}")
        old, new = (each.calls[0].options.get("schedule") for each in (saved, own))
        if old and new and old != new:
            if change := _change_of_schedule(Phases.of(old), Phases.of(new), position, saved.part):
                return Saved(position, saved, change)
            saved = saved._replace(calls=(saved.calls[0].changed(schedule=new), *saved.calls[1:]))
        try:
            calls = as_saved(saved.calls, own.calls)
        except Difference as difference:
            return Saved(position, saved, str(difference))
        if difference_in_data := _difference(saved, own):
            return Saved(position, saved, difference_in_data)
        if calls != self._recipe.without_delivery().calls:
            position = position._replace(recipe=compiled(calls).delivered_as(self._recipe))
        return Saved(position, saved, None)

    def _check_contents(self, was: Mapping[str, Any], probes: int, checksum: int) -> None:
        """Of the sources that list the same names and sizes, one must have the same contents."""
        sources = [branch.source for branch in self._recipe.branches]
        found = [each.probed(probes) for each in sources if each.identity() == was]
        if found and None not in found and (probes, checksum) not in found:
            first = escaped(next(iter(was["first"])))
            which = (
                first if was["files"] == 1 else f"one of the {was['files']:,} files from {first} on"
            )
            raise ValueError(
                f"the contents of {which} have changed since the state was saved, though the size"
                " is the same. Restore the data, or start a new epoch without the state."
            )


def _change_of_schedule(old: Phases, new: Phases, position: Position, part: Part) -> str | None:
    """None if the new one would have made the same windows so far."""
    lanes = len(position.lanes) * part.of
    reached = 0
    agree = True
    for lane in position.lanes:
        extent = lane.extent if lane.offset else None
        start = (position.mixed or 0) + lanes * lane.mixed
        end = start + (lanes * extent.mixed if extent else 0)
        reached = max(reached, end)
        agree &= old.deciding(start, end) == new.deciding(start, end)
        if extent:  # the lane's last window ends as the last source that is awaited does
            through = {source for source, cursor in enumerate(extent.cursors) if cursor.cycle}
            agree &= through.issuperset(old.awaited(start)) == through.issuperset(
                new.awaited(start)
            )
    return None if agree else f"its schedule differs in what has been read, up to {reached:,}"


def _probed(source: Source) -> tuple[int, int] | None:
    """A state is most wanted just after its files have failed, so that must not stop it."""
    try:
        return source.probed()
    except (OSError, DataError):
        return None


def place_of(position: Position) -> dict[str, Any]:
    return {
        **{name: getattr(position, name) for name in _COUNTS},
        "sizes": [_sizes_as_fields(each) for each in position.sizes],
        "lanes": [lane_to_text(lane) for lane in position.lanes],
        "ends": [extent_to_text(lane.extent) for lane in position.lanes],
        **({} if position.mixed is None else {"mixed": position.mixed}),
    }


def _sizes_as_fields(sizes: Sizes) -> dict[str, Any]:
    """Most sources spill nothing, and a mix may have thousands."""
    return {name: each for name, each in sizes._asdict().items() if name != "spilled" or each}


def _identity(fields: Mapping[str, Any]) -> Identity:
    sources = fields["sources"]
    names = fields["names"] or [None] * len(sources)
    if not len(chains_of(fields["calls"])) == len(sources) == len(names):
        raise ValueError("the sources are incomplete")
    return Identity(fields["calls"], sources, names, Part(*fields["part"]))


def _difference(was: Identity, now: Identity) -> str | None:
    if was.part != now.part:
        return f"it was saved by {was.part}, and this is {now.part}"
    for old_name, name in zip(was.names, now.names, strict=True):
        if name != old_name and name is not None and name in was.names:
            return f"the source {quoted(name)} has another place in the mix"
    return next(filter(None, map(source_change, was.sources, now.sources)), None)


def _position(fields: Mapping[str, Any]) -> Position:
    counts: dict[str, Any] = {name: _whole(fields[name], 0) for name in _COUNTS}
    sizes = tuple(_sizes(**each) for each in fields["sizes"])
    for each in sizes:
        _whole(min(each.block, each.window, each.bundle), 1)
    lanes = tuple(map(lane_from_text, fields["lanes"], fields["ends"]))
    if not lanes or any(
        len(lane.cursors) not in (0, len(sizes))
        or lane.offset > lane.given
        or (lane.extent and len(lane.extent.cursors) != len(sizes))
        for lane in lanes
    ):
        raise ValueError("the lanes are incomplete")
    mixed = _whole(fields["mixed"], 0) if "mixed" in fields else None
    return Position(**counts, sizes=sizes, lanes=lanes, mixed=mixed)


def _sizes(spilled: Sequence[int] = (), **others: Any) -> Sizes:
    return Sizes(**others, spilled=tuple(_whole(each, 0) for each in spilled))


def _whole(value: Any, least: int) -> int:
    if operator.index(value) < least:
        raise ValueError(f"{value} is out of range")
    return operator.index(value)


def source_change(was: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    for name, size in was.get("first", {}).items():
        if now.get("first", {}).get(name, size) != size:
            return f"{escaped(name)} had {size:,} bytes and now has {now['first'][name]:,}"
    for name, value in now.items():
        if name not in was:
            return "the source is of another kind"
        if was[name] == value:
            continue
        if name == "first":
            return f"the files began with {list(was[name])} and now begin with {list(value)}"
        if name == "digest":
            return "the files' names, order or sizes have changed"
        return f"the source had {was[name]} {name} and now has {value}"
    return None
