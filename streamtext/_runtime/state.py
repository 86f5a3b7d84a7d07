"""Where an iteration stands, and its saved form. It holds counts and cursors, never records."""

import copy
import json
import operator
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

from .._base.errors import escaped, quoted
from .._stages.recipe import Recipe
from .plan import UNDIVIDED, Part, Sizes

# A run that is part-read: its number among the lane's runs, and how many blocks it has given.
Slot = tuple[int, int] | None

# The version covers the layout below and everything that decides the order of batches. Version 2
# adds notes, small sources and changed mixes. A state with none is still written as version 1.
FORMAT, VERSION = "streamtext.state", 2

_COUNTS = ("epoch", "step", "dealt", "taken", "repeats")
_BETWEEN_PARTS = re.compile(r"\]?, (?=weights=|read_|from_)|, (?=tokens_of=|exhausted=|dither=)")
_SIZES = ("block_size", "window_size", "bundle_size", "small", "number")


class Cursor(NamedTuple):
    """Where a lane stands in one source."""

    started: int = 0  # how many of the lane's runs have been opened
    skip: int = 0  # how much of the next block an earlier window took, as its `Chunk` counts
    cycle: int = 0  # how many times the source has run out
    slots: tuple[Slot, ...] = ()  # the next turns: an open run, or None to open a new one


class Extent(NamedTuple):
    """What a window came to. Only a changed pipe needs it, as that cannot make the window again."""

    size: int  # in batches; 0 if unknown
    rows: int
    cursors: tuple[Cursor, ...]  # at its end


class LanePosition(NamedTuple):
    given: int = 0  # batches, in this epoch
    window: int = 0
    offset: int = 0  # batches of that window given
    digest: int = 0  # of that window, to notice if it comes out differently; 0 if unknown
    cursors: tuple[Cursor, ...] = ()  # at the window's start, for each source; none at first
    extent: Extent | None = None  # of that window; release 0.1.0 did not note it

    @property
    def is_open(self) -> bool:
        """Whether it has given some of its window's batches, and is not known to have given all."""
        return self.offset > 0 and not (self.extent and self.offset == self.extent.size)


class Position(NamedTuple):
    epoch: int = 0
    step: int = 0  # steps that each rank has taken in this epoch
    dealt: int = 0  # the same, summed over the ranks that there were at each step
    taken: int = 0  # steps in earlier epochs of this iteration, under `repeat`
    repeats: int = 0  # how many such epochs
    # Both are empty until they are chosen, which needs the listing and the number of ranks.
    sizes: tuple[Sizes, ...] = ()
    lanes: tuple[LanePosition, ...] = ()

    def at_epoch(self, epoch: int) -> "Position":
        sizes = tuple(each._replace(number=None) for each in self.sizes)
        return Position(epoch, sizes=sizes, lanes=(LanePosition(),) * len(self.lanes))

    def repeated(self) -> "Position":
        start = self.at_epoch(self.epoch + 1)
        return start._replace(taken=self.taken + self.step, repeats=self.repeats + 1)


def lane_to_text(lane: LanePosition) -> str:
    return _to_text(lane[:4], lane.cursors)


def extent_to_text(extent: Extent | None) -> str:
    return _to_text(extent[:2], extent.cursors) if extent else ""


def lane_from_text(text: str, extent: str = "") -> LanePosition:
    (given, window, offset, digest), cursors = _from_text(text)
    lane = LanePosition(given, window, offset, digest, cursors)
    if not extent:
        return lane
    (size, rows), cursors = _from_text(extent)
    return lane._replace(extent=Extent(size, rows, cursors))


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


class Origin(NamedTuple):
    """The pipe and the reader that a state belongs to."""

    fingerprint: list[str]
    sources: list[dict[str, Any]]  # their identities
    names: Sequence[str | None]
    part: Part


class Saved(NamedTuple):
    position: Position
    origin: Origin
    difference: str | None  # from the pipe that is to go on from it


class States:
    """Writes and reads the states of one reader of one recipe."""

    def __init__(self, recipe: Recipe, part: Part) -> None:
        self._recipe, self._part = recipe, part
        self._names = list(recipe.mix.names) if recipe.mix else []
        self._corrections = sorted({name for step in recipe.row_steps for name in step.corrections})
        self._tokenizers = [step.tokenizer for step in recipe.row_steps if step.tokenizer]

    @cached_property
    def _identities(self) -> list[dict[str, Any]]:
        """Kept, as they take a pass over the listing and a state may be wanted at every step."""
        return [branch.source.identity() for branch in self._recipe.branches]

    @property
    def origin(self) -> Origin:
        names: Sequence[str | None] = self._names or (None,) * len(self._identities)
        return Origin(self._recipe.fingerprint, self._identities, names, self._part)

    def write(self, position: Position) -> dict[str, Any]:
        sources = [
            {**copy.deepcopy(identity), "block_size": sizes.block, "window_size": sizes.window}
            for identity, sizes in zip(self._identities, position.sizes, strict=True)
        ]
        ends = [extent_to_text(lane.extent) for lane in position.lanes]
        more = {str(n): own for n, sizes in enumerate(position.sizes) if (own := _noted(sizes))}
        notes = {
            "sources": more,
            "ends": any(ends) and ends,
            "names": list(self._names),
            "corrections": self._corrections,
        }
        notes = {name: value for name, value in notes.items() if value}
        # torch.distributed.checkpoint loads just the keys that a new loader's state has, and fails
        # on any that the saved one lacks. So whatever may be absent goes inside one value.
        noted = [json.dumps(notes, separators=(",", ":"))] if notes else []
        # These stay outside, so that a state of 0.1.0 is saved again as it was. They may be lost.
        tokenizers = {e.name: e.portable_name for e in self._tokenizers if e.portable_name}
        begun = position.epoch or position.step
        return {
            "format": FORMAT,
            "version": 2 if notes or _is_undivided(position) else 1,
            "recipe": self._recipe.fingerprint,
            "sources": sources,
            "part": [*self._part, *noted],
            **{name: getattr(position, name) for name in _COUNTS},
            "lanes": [lane_to_text(lane) for lane in position.lanes],
            **({"tokenizers": tokenizers} if tokenizers and begun else {}),
        }

    def read(self, state: Mapping[str, Any]) -> Saved:
        if not isinstance(state, Mapping) or state.get("format") != FORMAT:
            raise ValueError("this is not a streamtext state. Pass what state_dict() returned.")
        if state.get("version") not in range(1, VERSION + 1):
            raise ValueError(
                f"the state has version {state.get('version')!r}, and this streamtext reads"
                f" versions up to {VERSION}. Use the release that saved it, or a later one."
            )
        own = self.origin  # a failure to list the files is no damage to the state
        try:
            state = with_notes(state)
            position, origin = _position(state), self._origin_of(state)
            difference = _difference(origin, own)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the state is damaged ({error!r}). Use an earlier one.") from None
        if not set(self._corrections) <= set(state.get("corrections", ())):
            # The windows keep their place, but hold better rows than those that were digested.
            lanes = tuple(lane._replace(digest=0) for lane in position.lanes)
            position = position._replace(lanes=lanes)
        return Saved(position, origin, difference)

    def _origin_of(self, state: Mapping[str, Any]) -> Origin:
        own, tokenizers = self._recipe.fingerprint, state.get("tokenizers", {})
        calls = [
            each if each in own else self._respelt(each, tokenizers) for each in state["recipe"]
        ]
        sources = [{k: v for k, v in each.items() if k not in _SIZES} for each in state["sources"]]
        names = state.get("names") or [None] * len(sources)
        if not calls or len(names) != len(sources):
            raise ValueError("the recipe is incomplete")
        return Origin(calls, sources, names, Part(*state["part"]))

    def _respelt(self, label: str, portable_names: Mapping[str, str]) -> str:
        """A tokenizer's name may depend on the version of its library."""
        for engine in self._tokenizers:
            same = [name for name, each in portable_names.items() if each == engine.portable_name]
            for name in (*same, *engine.other_names):
                label = label.replace(name, engine.name)
        return label


def _difference(was: Origin, now: Origin) -> str | None:
    if len(was.sources) != len(now.sources):
        if was.fingerprint == now.fingerprint:
            raise ValueError("the sources are incomplete")
        return f"the number of sources was {len(was.sources)} and is {len(now.sources)}"
    for old, new in zip_longest(was.fingerprint, now.fingerprint, fillvalue="nothing"):
        if old != new:
            return "where it had {}, the pipe has {}".format(*_contrast(old, new))
    if was.part != now.part:
        return f"it was saved by {was.part}, and this is {now.part}"
    for old_name, name in zip(was.names, now.names, strict=True):
        if name != old_name and name is not None and name in was.names:
            return f"the source {quoted(name)} has another place in the mix"
    return next(filter(None, map(source_change, was.sources, now.sources)), None)


def _is_undivided(position: Position) -> bool:
    return any(cursor.cycle >= UNDIVIDED for lane in position.lanes for cursor in lane.cursors)


def _noted(sizes: Sizes) -> dict[str, int]:
    return (
        ({"bundle_size": sizes.bundle} if sizes.bundle > 1 else {})
        | ({"small": 1} if sizes.small else {})
        | ({} if sizes.number is None else {"number": sizes.number})
    )


def with_notes(state: Mapping[str, Any]) -> dict[str, Any]:
    """The state, with each of its notes as a field of its own or of a source."""
    number, of, *noted = state["part"]
    notes = json.loads(noted[0]) if noted else {}
    more = notes.get("sources", {})
    sources = [{**each, **more.get(str(n), {})} for n, each in enumerate(state["sources"])]
    return {**state, **notes, "sources": sources, "part": [number, of]}


def _contrast(old: str, new: str) -> tuple[str, str]:
    """Of two mixes, just the first source or option that differs, as a mix may be pages long."""
    if not (old.startswith("mix([") and new.startswith("mix([")):
        return old, new
    parts = (_BETWEEN_PARTS.split(each[len("mix([") : -1]) for each in (old, new))
    return next(((a, b) for a, b in zip_longest(*parts, fillvalue="nothing") if a != b), (old, new))


def _position(state: Mapping[str, Any]) -> Position:
    counts = {name: _whole(state[name], 0) for name in _COUNTS}
    sizes = tuple(
        Sizes(
            _whole(each["block_size"], 1),
            _whole(each["window_size"], 1),
            _whole(each.get("bundle_size", 1), 1),
            bool(each.get("small")),
            _whole(each["number"], 0) if "number" in each else None,
        )
        for each in state["sources"]
    )
    ends = state.get("ends") or [""] * len(state["lanes"])
    lanes = tuple(lane_from_text(*each) for each in zip(state["lanes"], ends, strict=True))
    if not lanes or any(
        len(lane.cursors) not in (0, len(sizes))
        or lane.offset > lane.given
        or (lane.extent and len(lane.extent.cursors) != len(sizes))
        for lane in lanes
    ):
        raise ValueError("the lanes are incomplete")
    return Position(**counts, sizes=sizes, lanes=lanes)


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
