"""Texts that lie inside lists and objects, and a function, for printing, that brings them out."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from .columns import Profile
from .literals import literal

Path = tuple[str | None, ...]  # keys, with None for the items of a list

AS_JSON = "json.dumps(turn, ensure_ascii=False)"

_TURNS = [("role", "content"), ("from", "value"), ("speaker", "text")]
_DEEPEST = 8


class Unnesting(NamedTuple):
    """A function for `flat_map`. The report runs the code that it prints, so the two agree."""

    lines: list[str]  # of its body
    reads: list[str]

    @property
    def code(self) -> list[str]:
        return ["def unnest(row):", *(f"    {line}" for line in self.lines)]

    def function(self) -> Callable[[Any], Any]:
        # All that comes from the data is in string literals.
        names: dict[str, Any] = {"json": json}
        exec("\n".join(self.code), names)
        return names["unnest"]


def turn_keys(column: Profile) -> tuple[str, str] | None:
    """The keys for who speaks and for what they say, if the column holds chats."""
    turns = _turns(column) if column.items == {dict} else []
    known = (keys for keys in _TURNS if turns and all(keys[0] in turn for turn in turns))
    return next((keys for keys in known if any(keys[1] in turn for turn in turns)), None)


def _turns(column: Profile) -> list[Any]:
    return [turn for chat in column.some for turn in chat or ()]


def chats_as_text(columns: Mapping[str, Profile], names: Sequence[str]) -> Unnesting:
    """A line for each turn. One that is more than a text, such as a tool call, is kept as JSON."""
    lines = []
    for name in names:
        if not (keys := turn_keys(columns[name])):
            continue
        line = 'turn[{}] + ": " + turn[{}]'.format(*map(literal, keys))
        if not all(_is_plain(turn, keys) for turn in _turns(columns[name])):
            line = AS_JSON
        cell = f"row[{literal(name)}]"
        lines += [f"lines = [{line} for turn in {cell} or []]", f'{cell} = "\\n".join(lines)']
    return Unnesting([*lines, "yield row"], list(names))


def _is_plain(turn: Mapping[str, Any], keys: Sequence[str]) -> bool:
    nested = any(isinstance(value, list | dict) and value for value in turn.values())
    return all(isinstance(turn.get(key), str) for key in keys) and not nested


def nested_texts(columns: Mapping[str, Profile], labels: Sequence[str]) -> Unnesting | None:
    """The longest nested text and any beside or below it, if they outweigh the flat ones."""
    found = defaultdict(list)
    for column in columns.values():
        for path, text in _strings(list(column.some), ()):
            found[(column.name, *path[1:])].append(text)
    profiles = {path: Profile.of(_name(path), pa.chunked_array([t])) for path, t in found.items()}
    phrases = (path for path, each in profiles.items() if each.is_text and each.words >= 2)
    sizes = {path: sum(map(len, found[path])) for path in phrases}
    flat = sum(size for path, size in sizes.items() if not path[1:])
    paths = sorted((path for path in sizes if path[1:]), key=lambda path: -sizes[path])
    if not paths or sizes[paths[0]] <= 3 * flat:
        return None
    first = paths[0]
    others = (p for p in paths[1:] if p[0] == first[0] and _name(p) != _name(first))
    second = [p for p in others if p[: len(_loops(first))] == _loops(first)][:1]
    chosen = [path for path in found if path in (first, *second)]
    deepest = _loops([first, *second][-1])
    loops = [deepest[:at] for at, key in enumerate(deepest) if key is None]
    lines = [
        f"{'    ' * depth}for {_item(depth + 1)} in {_value(path)} or []:"
        for depth, path in enumerate(loops)
    ]
    kept = [(name,) for name in labels if name not in map(_name, chosen)]
    cells = ", ".join(f"{literal(_name(path))}: {_value(path)}" for path in (*chosen, *kept))
    reads = [name for name in columns if (name,) in (first[:1], *kept)]
    return Unnesting([*lines, f"{'    ' * len(loops)}yield {{{cells}}}"], reads)


def _strings(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list | dict) and len(path) < _DEEPEST:
        for key, each in value.items() if isinstance(value, dict) else ((None, v) for v in value):
            yield from _strings(each, (*path, key))


def _name(path: Path) -> str:
    return [key for key in path if key is not None][-1]


def _loops(path: Path) -> Path:
    """Up to and with its last list."""
    return path[: max((at + 1 for at, key in enumerate(path) if key is None), default=0)]


def _item(depth: int) -> str:
    return {0: "row", 1: "item"}.get(depth, f"item_{depth}")


def _value(path: Path) -> str:
    keys = "".join(f"[{literal(key)}]" for key in path[len(_loops(path)) :])
    return _item(path.count(None)) + keys
