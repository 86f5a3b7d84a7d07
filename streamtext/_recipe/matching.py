"""Holding a pipe's calls against those that a state was saved with.

They may differ where the user chose nothing: in an option that had its default then and has it
now, or in what a builder made of the same options. The state's choices then finish its epoch.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from .._stages.call import Call, Named, Phase, chains_of, same


class Difference(Exception):
    """The user has changed the pipe."""

    def __init__(self, was: object, now: object) -> None:
        if isinstance(now, Call):  # how its tokenizer is run would look like a difference
            now = replace(now, shown={k: v for k, v in now.shown.items() if k != "tokenizer"})
        super().__init__(f"where it had {was}, the pipe has {now}")


def as_saved(saved: Sequence[Call], calls: Sequence[Call]) -> tuple[Call, ...]:
    """The calls with the saved choices, and no delivery. Any that agree are the same objects."""
    own = [call for call in calls if call.phase != Phase.DELIVERY]
    rebuilt = _same_builder(builder_of(saved), builder_of(own))
    matcher = SequenceMatcher(None, [c.name for c in saved], [c.name for c in own], autojunk=False)
    result: list[Call] = []
    for kind, *edges in matcher.get_opcodes():
        was = saved[edges[0] : edges[1]]
        now = own[edges[2] : edges[3]]
        if kind == "equal":
            result += (_merged(old, new, rebuilt) for old, new in zip(was, now, strict=True))
            continue
        decisive = [call for call in now if call.decisive]
        if not all(
            rebuilt and each.builder and _is_data(each.stored) for each in (*was, *decisive)
        ):
            raise Difference(next(iter(was), "nothing"), next(iter(decisive), "nothing"))
        result += (call for call in now if not call.decisive)
        result += (replace(call, builder=builder_of(own)) for call in was)
    return tuple(result)


def with_saved_dates(saved: Sequence[Call], calls: Sequence[Call]) -> tuple[Call, ...]:
    """A chat template's date lasts for the whole run, unlike other choices of a state."""
    every = (call for chain in chains_of(saved) for call in chain)
    dates = [call.options["date"] for call in every if _has_todays_date(call)]

    def dated(call: Call) -> Call:
        if call.name == "mix":
            pipes = tuple(tuple(map(dated, each)) for each in call.options["pipes"])
            return call if pipes == call.options["pipes"] else call.changed(pipes=pipes)
        differs = _has_todays_date(call) and call.options["date"] not in dates
        return call.changed(date=dates[0]) if differs else call

    return tuple(map(dated, calls)) if dates else tuple(calls)


def _has_todays_date(call: Call) -> bool:
    return "date" in call.defaults and call.options["date"] is not None


def agree(saved: Sequence[Call], calls: Sequence[Call]) -> bool:
    """Whether they differ only where the user chose nothing."""
    try:
        as_saved(saved, calls)
    except Difference:
        return False
    return True


def builder_of(calls: Sequence[Call]) -> Call | None:
    return next((call.builder for call in calls if call.builder), None)


def choices_of(builder: Call) -> dict[str, int]:
    """A state holds only digests of a builder's options, which may name private places."""
    return {
        name: _digest(value)
        for name, value in builder.stored.items()
        if name not in builder.defaults
    }


def _same_builder(saved: Call | None, now: Call | None) -> bool:
    """The options of `saved` are its `choices_of`. One may have become the default since."""
    if saved is None or now is None or saved.name != now.name:
        return False
    chosen = {*saved.options, *choices_of(now)}
    return all(saved.options.get(name) == _digest(now.stored.get(name)) for name in chosen)


def _digest(value: Any) -> int:
    return zlib.crc32(ascii(value).encode())


def _merged(old: Call, new: Call, rebuilt: bool) -> Call:
    built = bool(rebuilt and old.builder and new.builder)
    changes: dict[str, Any] = {}
    for name, value in new.stored.items():
        if name == "pipes":
            pipes = tuple(map(as_saved, old.options[name], value))
            changes |= {} if pipes == value else {name: pipes}
            continue
        unchosen = built or name in new.defaults
        if name not in old.options:  # it is newer than the state
            if not unchosen:
                raise Difference(old, new)
        elif not same(was := old.options[name], value):
            if not (unchosen and (built or name in old.defaults) and _is_data([was, value])):
                raise _difference(old, new, name)
            changes[name] = was
    return new.changed(**changes) if changes else new


def _difference(old: Call, new: Call, option: str) -> Difference:
    if new.name != "mix":
        return Difference(old, new)
    return Difference(*(f"{option}={each.spelt(option)}" for each in (old, new)))  # a mix is long


def _is_data(value: Any) -> bool:
    """Whether a state holds all of it, and not just a name."""
    if isinstance(value, Mapping):
        return all(map(_is_data, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_data, value))
    return not isinstance(value, Named)
