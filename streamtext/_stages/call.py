"""One call of a reader or a stage. A pipe is a list of these, and all else is derived from it."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from functools import cached_property
from typing import Any

from .._base.errors import quoted
from .._base.names import name_of
from .._sources.base import Source

# These do not decide the batches, so states leave them out, and they may change before a resume.
_INCIDENTAL_STAGES = {"cache", "pin_memory", "to", "take", "repeat"}
_INCIDENTAL_OPTIONS = {
    "mix": {"names"},
    "shuffle": {"spill"},  # a state says by itself what its epoch spills
    "tokenize": {"engine"},
    "tokenize_chat": {"form"},
    "model_inputs": {"boundaries"},
    "map": {"on_rows"},
    "collate": {"on_rows"},
}

_SHOWN_AT_DEFAULT = {"shuffle": {"seed"}, "split": {"seed"}}


class Phase(IntEnum):
    """Stages come in this order."""

    ROWS = auto()
    WINDOWS = auto()
    PACKING = auto()
    BATCHING = auto()
    LAYOUT = auto()
    BATCHES = auto()
    DELIVERY = auto()


@dataclass(frozen=True)
class Named:
    """Stands for a function, a vocabulary or a tokenizer, where only its name is kept."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class Call:
    """States hold its name and its options' names, so those must never change."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)  # all of them, defaults too
    defaults: frozenset[str] = frozenset()  # the options that have their default
    bare: int = 0  # how many options come first, and are shown without their names
    builder: "Call | None" = None  # the call that made this one, if the user did not
    phase: Phase = Phase.ROWS  # set as it joins a recipe
    shown: Mapping[str, str] = field(default_factory=dict)  # better words for an option's value
    traits: frozenset[str] = frozenset()  # what its stage does here that the options do not tell
    source: Source | None = None  # of a reader
    columns: Sequence[str] | None = None  # of that source, if they were known at the call

    @classmethod
    def of(cls, function: Callable[..., Any], given: Mapping[str, Any], **more: Any) -> "Call":
        """Of a public function, whose signature has the defaults. `given` may be its `locals()`.

        `more` are options that the function works out. None and False are their defaults.
        """
        parameters = dict(inspect.signature(function).parameters)
        parameters.pop("self", None)
        options = {name: snapshot(given[name]) for name in parameters if name in given}
        defaults = {name for name in options if same(options[name], parameters[name].default)}
        required = [n for n in options if parameters[n].default is inspect.Parameter.empty]
        options |= snapshot(more)
        defaults |= {name for name, value in more.items() if value is None or value is False}
        return cls(function.__name__, options, frozenset(defaults), bare_among(options, required))

    @property
    def decisive(self) -> bool:
        return self.name not in _INCIDENTAL_STAGES

    @cached_property
    def stored(self) -> dict[str, Any]:
        """The options that decide the batches, with each object as its name."""
        incidental = _INCIDENTAL_OPTIONS.get(self.name, ())
        return {name: named(each) for name, each in self.options.items() if name not in incidental}

    def changed(self, **options: Any) -> "Call":
        return replace(self, options={**self.options, **options})

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        """As it would be typed. It is only for people to read."""
        hidden = self.defaults - _SHOWN_AT_DEFAULT.get(self.name, set())
        hidden |= {"part", "literal", "form", "on_rows", "boundaries"} | (
            {"names"} if self.name == "mix" else set()
        )
        arguments = []
        for place, name in enumerate(self.options):
            if place < self.bare:
                arguments.append(self.spelt(name))
            elif name not in hidden:
                arguments.append(f"{name}={self.spelt(name)}")
        part = f"[{self.options['part']}]" if "part" in self.options else ""
        return f"{self.name}({', '.join(arguments)}){part}"

    def spelt(self, option: str) -> str:
        value = self.options[option]
        if option == "pipes":
            chains = [Named(".".join(str(c) for c in each if c.decisive)) for each in value]
            names = self.options.get("names")
            return spelt(dict(zip(names, chains, strict=True)) if names else chains)
        is_column = option == "by" or (option == "columns" and self.bare > 0 and not self.source)
        return self.shown.get(option) or spelt(value[0] if is_column and len(value) == 1 else value)


def bare_among(options: Iterable[str], required: Sequence[str]) -> int:
    return sum(name in required or name == "tokenizer" for name in options)


def chains_of(calls: Sequence[Call]) -> list[tuple[Call, ...]]:
    """For each source: its reader, and every call that its rows go through."""
    first, *rest = calls
    return [(*own, *rest) for own in first.options["pipes"]] if first.name == "mix" else [(*calls,)]


def snapshot(value: Any) -> Any:
    """An argument as it stands, though the caller may change it, or it can be read only once."""
    if callable(value):
        return value
    if hasattr(value, "tolist"):  # of NumPy, pandas, Arrow or torch
        value = value.tolist()
    if isinstance(value, Mapping):
        return {name: snapshot(each) for name, each in value.items()}
    if isinstance(value, list | range | Iterator | Set | ValuesView) or type(value) is tuple:
        return tuple(map(snapshot, value))
    return value


def named(value: Any, describe: Callable[[Any], str] = str) -> Any:
    """Plain data stays as it is, and any other value becomes a `Named`."""
    if isinstance(value, str | int | float | Named | Call | None):
        return value
    if callable(value):
        return Named(name_of(value))
    if isinstance(value, Mapping):
        return {name: named(each, describe) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return tuple(named(each, describe) for each in value)
    return Named(describe(value))


def same(one: Any, other: Any) -> bool:
    """Of two options' values. NaN is the same as NaN."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[name], other[name]) for name in one)
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(same, one, other))
    if not isinstance(one, str | int | float | Named | None):
        return one is other
    return bool(one == other) or (one != one and other != other)


def spelt(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value, len(value))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(spelt, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{spelt(k)}: {spelt(v)}" for k, v in value.items()) + "}"
    return str(named(value))
