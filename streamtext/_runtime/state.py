"""Where an iteration stands, and its saved form. It holds counts and cursors, never records."""

import copy
import operator
from collections.abc import Mapping
from functools import cached_property
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

from .._base.errors import escaped
from .._stages.recipe import Recipe
from .plan import Part, Sizes

# A run that is part-read: its number among the lane's runs, and how many blocks it has given.
Slot = tuple[int, int] | None

# The version covers the layout below and everything that decides the order of batches.
FORMAT, VERSION = "streamtext.state", 1

_COUNTS = ("epoch", "step", "dealt", "taken", "repeats")


class Cursor(NamedTuple):
    """Where a lane stands in one source."""

    started: int = 0  # how many of the lane's runs have been opened
    skip: int = 0  # how much of the next block an earlier window took, as its `Piece` counts
    cycle: int = 0  # how many times the source has run out
    slots: tuple[Slot, ...] = ()  # the next turns: an open run, or None to open a new one


class LanePosition(NamedTuple):
    given: int = 0  # batches, in this epoch
    window: int = 0
    offset: int = 0  # batches of that window given
    digest: int = 0  # of that window, to notice if it comes out differently; 0 if unknown
    cursors: tuple[Cursor, ...] = ()  # at the window's start, for each source; none at first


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
        return Position(epoch, sizes=self.sizes, lanes=(LanePosition(),) * len(self.lanes))

    def repeated(self) -> "Position":
        start = self.at_epoch(self.epoch + 1)
        return start._replace(taken=self.taken + self.step, repeats=self.repeats + 1)


def lane_to_text(lane: LanePosition) -> str:
    """Numbers between spaces, with a slash before each cursor's. It is shorter than JSON lists."""
    return "/".join(" ".join(map(str, each)) for each in [lane[:4], *map(_flat, lane.cursors)])


def lane_from_text(text: str) -> LanePosition:
    if not set(text) <= set("0123456789 /"):
        raise ValueError(f"not a lane's position: {text!r}")
    head, *cursors = ([int(word) for word in part.split()] for part in text.split("/"))
    given, window, offset, digest = head
    return LanePosition(given, window, offset, digest, tuple(map(_cursor, cursors)))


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


class States:
    """Writes and reads the states of one reader of one recipe."""

    def __init__(self, recipe: Recipe, part: Part) -> None:
        self._recipe, self._part = recipe, part
        self._corrections = sorted({name for step in recipe.row_steps for name in step.corrections})
        self._tokenizers = [step.tokenizer for step in recipe.row_steps if step.tokenizer]

    @cached_property
    def _identities(self) -> list[dict[str, Any]]:
        """Kept, as they take a pass over the listing and a state may be wanted at every step."""
        return [branch.source.identity() for branch in self._recipe.branches]

    def write(self, position: Position) -> dict[str, Any]:
        sources = [
            {**copy.deepcopy(identity), "block_size": sizes.block, "window_size": sizes.window}
            | ({"bundle_size": sizes.bundle} if sizes.bundle > 1 else {})
            for identity, sizes in zip(self._identities, position.sizes, strict=True)
        ]
        notes = {
            "corrections": self._corrections,
            "tokenizers": {
                each.name: each.portable_name for each in self._tokenizers if each.portable_name
            },
        }
        return {
            "format": FORMAT,
            "version": VERSION,
            "recipe": self._recipe.fingerprint,
            "sources": sources,
            "part": list(self._part),
            **{name: getattr(position, name) for name in _COUNTS},
            "lanes": [lane_to_text(lane) for lane in position.lanes],
            **{name: value for name, value in notes.items() if value},
        }

    def read(self, state: Mapping[str, Any]) -> Position:
        if not isinstance(state, Mapping) or state.get("format") != FORMAT:
            raise ValueError("this is not a streamtext state. Pass what state_dict() returned.")
        if state.get("version") != VERSION:
            raise ValueError(
                f"the state has version {state.get('version')!r}, and this streamtext reads version"
                f" {VERSION}. Use the release that saved it, or a later one."
            )
        identities = self._identities  # a failure to list the files is no damage to the state
        try:
            position, difference = _position(state), self._difference(state, identities)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"the state is damaged ({error!r}). Use an earlier one.") from None
        if difference:
            raise ValueError(
                f"the state does not fit this pipe: {difference}. Undo that change, or leave the"
                f" state out and start the epoch again with set_epoch({position.epoch})."
            )
        if set(self._corrections) <= set(state.get("corrections", ())):
            return position
        # The windows keep their place, but hold better rows than those that were digested.
        return position._replace(lanes=tuple(lane._replace(digest=0) for lane in position.lanes))

    def _difference(self, state: Mapping[str, Any], sources: list[dict[str, Any]]) -> str | None:
        for was, now in zip_longest(state["recipe"], self._recipe.fingerprint, fillvalue="nothing"):
            if was != now and self._respelt(was, state.get("tokenizers", {})) != now:
                return f"where it had {was}, the pipe has {now}"
        if Part(*state["part"]) != self._part:
            return f"it was saved by {Part(*state['part'])}, and this is {self._part}"
        for saved, source in zip(state["sources"], sources, strict=True):
            if change := _source_change(saved, source):
                return change
        return None

    def _respelt(self, label: str, portable_names: Mapping[str, str]) -> str:
        """A tokenizer's name may depend on the version of its library."""
        for engine in self._tokenizers:
            same = [name for name, each in portable_names.items() if each == engine.portable_name]
            for name in (*same, *engine.other_names):
                label = label.replace(name, engine.name)
        return label


def _position(state: Mapping[str, Any]) -> Position:
    counts = {name: _whole(state[name], 0) for name in _COUNTS}
    sizes = tuple(
        Sizes(
            _whole(each["block_size"], 1),
            _whole(each["window_size"], 1),
            _whole(each.get("bundle_size", 1), 1),
        )
        for each in state["sources"]
    )
    lanes = tuple(map(lane_from_text, state["lanes"]))
    if not lanes or any(
        len(lane.cursors) not in (0, len(sizes)) or lane.offset > lane.given for lane in lanes
    ):
        raise ValueError("the lanes are incomplete")
    return Position(**counts, sizes=sizes, lanes=lanes)


def _whole(value: Any, least: int) -> int:
    if operator.index(value) < least:
        raise ValueError(f"{value} is out of range")
    return operator.index(value)


def _source_change(was: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    for name, size in was.get("first", {}).items():
        if now["first"].get(name, size) != size:
            return f"{escaped(name)} had {size:,} bytes and now has {now['first'][name]:,}"
    for name, value in now.items():
        if was[name] == value:
            continue
        if name == "first":
            return f"the files began with {list(was[name])} and now begin with {list(value)}"
        if name == "digest":
            return "the files' names, order or sizes have changed"
        return f"the source had {was[name]} {name} and now has {value}"
    return None
