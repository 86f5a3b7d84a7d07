"""The saved form of a position, with a fingerprint of the files and the recipe."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from .._recipe import Recipe
from .plan import Part
from .position import Position, Sizes, lane_from_json, lane_to_json

# The version covers the layout below and everything that decides the order of batches.
FORMAT, VERSION = "streamtext.state", 1

_COUNTS = ("epoch", "step", "dealt", "taken", "repeats")


def to_state(position: Position, recipe: Recipe, part: Part) -> dict[str, Any]:
    sources = [
        {**branch.source.identity(), "block_size": sizes.block, "window_size": sizes.window}
        for branch, sizes in zip(recipe.branches, position.sizes, strict=True)
    ]
    return {
        "format": FORMAT,
        "version": VERSION,
        "recipe": recipe.fingerprint,
        "sources": sources,
        "part": list(part),
        **{name: getattr(position, name) for name in _COUNTS},
        "lanes": [lane_to_json(lane) for lane in position.lanes],
    }


def from_state(state: Mapping[str, Any], recipe: Recipe, part: Part) -> Position:
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise ValueError("this is not a streamtext state. Pass what state_dict() returned.")
    if state.get("version") != VERSION:
        raise ValueError(f"a state of version {state.get('version')} needs a newer streamtext")
    try:
        difference = _difference(state, recipe, part)
        sizes = tuple(Sizes(each["block_size"], each["window_size"]) for each in state["sources"])
        lanes = tuple(map(lane_from_json, state["lanes"]))
        position = Position(*(state[name] for name in _COUNTS))._replace(sizes=sizes, lanes=lanes)
    except (KeyError, TypeError) as error:
        raise ValueError(f"the state is damaged ({error!r}). Use an earlier one.") from None
    if difference:
        raise ValueError(
            f"the state does not fit this pipe: {difference}. Undo that change, or leave the state"
            f" out and start the epoch again with set_epoch({position.epoch})."
        )
    return position


def _difference(state: Mapping[str, Any], recipe: Recipe, part: Part) -> str | None:
    for was, now in zip_longest(state["recipe"], recipe.fingerprint, fillvalue="nothing"):
        if was != now:
            return f"where it had {was}, the pipe has {now}"
    if Part(*state["part"]) != part:
        return f"it was saved by {Part(*state['part'])}, and this is {part}"
    for saved, branch in zip(state["sources"], recipe.branches, strict=True):
        if change := _source_change(saved, branch.source.identity()):
            return change
    return None


def _source_change(was: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    for name, size in was.get("first", {}).items():
        if now["first"].get(name, size) != size:
            return f"{name} had {size:,} bytes and now has {now['first'][name]:,}"
    for name, value in now.items():
        if was[name] == value:
            continue
        if name == "first":
            return f"the files began with {list(was[name])} and now begin with {list(value)}"
        if name == "digest":
            return "the files' names, order or sizes have changed"
        return f"the source had {was[name]} {name} and now has {value}"
    return None
