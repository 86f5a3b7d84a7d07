"""The saved form of a position, with a fingerprint of the files and the recipe."""

import copy
import operator
from collections.abc import Mapping
from functools import cached_property
from itertools import zip_longest
from typing import Any

from .._base.errors import escaped
from .._stages.recipe import Recipe
from .plan import Part
from .position import Position, Sizes, lane_from_text, lane_to_text

# The version covers the layout below and everything that decides the order of batches.
FORMAT, VERSION = "streamtext.state", 1

_COUNTS = ("epoch", "step", "dealt", "taken", "repeats")


class States:
    """Writes and reads the states of one reader of one recipe."""

    def __init__(self, recipe: Recipe, part: Part) -> None:
        self._recipe, self._part = recipe, part

    @cached_property
    def _identities(self) -> list[dict[str, Any]]:
        """Kept, as they take a pass over the listing and a state may be wanted at every step."""
        return [branch.source.identity() for branch in self._recipe.branches]

    def write(self, position: Position) -> dict[str, Any]:
        sources = [
            {**copy.deepcopy(identity), "block_size": sizes.block, "window_size": sizes.window}
            for identity, sizes in zip(self._identities, position.sizes, strict=True)
        ]
        engines = self._recipe.engines
        notes = {
            "corrections": self._recipe.corrections,
            "tokenizers": {each.name: each.portable_name for each in engines if each.portable_name},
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
        if set(self._recipe.corrections) <= set(state.get("corrections", ())):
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
        for engine in self._recipe.engines:
            same = [name for name, each in portable_names.items() if each == engine.portable_name]
            for name in (*same, *engine.other_names):
                label = label.replace(name, engine.name)
        return label


def _position(state: Mapping[str, Any]) -> Position:
    counts = {name: _whole(state[name], 0) for name in _COUNTS}
    sizes = tuple(
        Sizes(_whole(each["block_size"], 1), _whole(each["window_size"], 1))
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
