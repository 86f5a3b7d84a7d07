"""A loader's state as it is stored: a format, a version, and one text that holds all the rest.

`torch.distributed.checkpoint` loads just the keys that a new loader's state has, and fails on any
that the saved one lacks. So the keys never vary, and the third is one that every version has had.
"""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._recipe.matching import builder_of, choices_of
from .._stages.call import Call, Named, chains_of
from .._text.subword import Engine
from . import earlier_states, torch_checkpoint

# The version covers this layout, and all that decides the order of batches for the same calls.
FORMAT = "streamtext.state"
VERSION = 3
OPAQUE = "lanes"

Fields = dict[str, Any]  # JSON values, and under "calls" a list of `Call`


class Damaged(ValueError):
    def __init__(self, cause: object) -> None:
        super().__init__(f"the state is damaged ({cause!r}). Use an earlier one.")


def describing(calls: Sequence[Call], fields: Fields) -> str:
    """The part of a state that stays the same from step to step."""
    builder = builder_of(calls)
    portable = {each.name: each.portable_name for each in _engines(calls) if each.portable_name}
    recipe = {
        "calls": _written(tuple(calls)),
        "builder": builder and [builder.name, choices_of(builder)],
        "tokenizers": portable,
    }
    return _compact(recipe | fields)


def packed(description: str, place: Fields) -> dict[str, Any]:
    text = f"[{description},{_compact(place)}]"
    return {"format": FORMAT, "version": VERSION, OPAQUE: f"{_checksum(text)} {text}"}


def unpacked(state: Any, calls: Sequence[Call]) -> Fields:
    """Of any version. `calls` are those of the pipe that is to go on from it."""
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise ValueError("this is not a streamtext state. Pass what state_dict() returned.")
    version = state.get("version")
    if version not in range(1, VERSION + 1):
        raise ValueError(
            f"the state has version {version!r}, and this streamtext reads versions up to"
            f" {VERSION}. Use the release that saved it, or a later one."
        )
    if version != VERSION and state.keys() == {"format", "version", OPAQUE}:
        state = torch_checkpoint.completed(state, OPAQUE)
    try:
        fields = _fields(state[OPAQUE]) if version == VERSION else earlier_states.fields_of(state)
        names = _names_today(fields.pop("tokenizers"), calls)
        fields["calls"] = _respelt(fields["calls"], names)
        return fields if version == VERSION else earlier_states.upgraded(fields, calls)
    except (AttributeError, LookupError, SyntaxError, TypeError, ValueError) as error:
        raise Damaged(error) from None


def _fields(opaque: str) -> Fields:
    checksum, _, text = opaque.partition(" ")
    if checksum != _checksum(text):
        raise ValueError("its checksum is wrong")
    description, place = json.loads(text)
    builder = description.pop("builder")
    description["calls"] = _read(description["calls"], builder and Call(*builder))
    return description | place


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _checksum(text: str) -> str:
    return str(zlib.crc32(text.encode()))


def _written(value: Any) -> Any:
    """Every JSON object has one key, which says what it stands for."""
    if isinstance(value, Call):
        options = {name: _written(each) for name, each in value.stored.items()}
        defaults = [place for place, name in enumerate(options) if name in value.defaults]
        return {"call": [value.name, options, defaults, value.bare, value.builder is not None]}
    if isinstance(value, Named):
        return {"object": value.name}
    if isinstance(value, Mapping):
        return {"dict": [[name, _written(each)] for name, each in value.items()]}
    if isinstance(value, tuple):
        return [_written(each) for each in value if not isinstance(each, Call) or each.decisive]
    return value


def _read(value: Any, builder: Call | None) -> Any:
    if isinstance(value, list):
        return tuple(_read(each, builder) for each in value)
    if not isinstance(value, dict):
        return value
    [(kind, inner)] = value.items()
    if kind == "object":
        return Named(inner)
    if kind == "dict":
        return {name: _read(each, builder) for name, each in inner}
    name, written, places, bare, built = inner
    options = {option: _read(each, builder) for option, each in written.items()}
    defaults = frozenset(list(options)[place] for place in places)
    return Call(name, options, defaults, bare, builder if built else None)


def _engines(calls: Sequence[Call]) -> list[Engine]:
    tokenizers = (call.options.get("tokenizer") for own in chains_of(calls) for call in own)
    engines = (getattr(each, "engine", each) for each in tokenizers)  # a chat's holds one
    return [each for each in engines if isinstance(each, Engine)]


def _names_today(portable: Mapping[str, str], calls: Sequence[Call]) -> dict[str, str]:
    """A tokenizer's name may depend on the version of its library."""
    engines = _engines(calls)
    names = {other: engine.name for engine in engines for other in engine.other_names}
    for engine in engines:
        names |= {name: engine.name for name in portable if portable[name] == engine.portable_name}
    return names | {engine.name: engine.name for engine in engines}


def _respelt(value: Any, names: Mapping[str, str]) -> Any:
    if isinstance(value, Call):
        options = {name: _respelt(each, names) for name, each in value.options.items()}
        return replace(value, options=options)
    if isinstance(value, Named) and (old := next((n for n in names if n in value.name), None)):
        return Named(value.name.replace(old, names[old]))
    return tuple(_respelt(each, names) for each in value) if isinstance(value, tuple) else value
