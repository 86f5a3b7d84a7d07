"""`cache`: marking the point of a chain at which the runtime keeps blocks on disk."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from ..._base import randomness
from ..._base.errors import at_least
from ..call import Call, Phase
from ..recipe import Cache, Recipe

_DEEPEST = 8  # a closure may hold the function itself


def add_cache(recipe: Recipe, call: Call, dir: str, key: str | None, max_size: int) -> Recipe:
    at_least(0, max_size=max_size)
    recipe.allow(call, Phase.ROWS)
    if "://" in dir:
        raise ValueError("cache needs a local or mounted folder, not a URL, to memory-map it.")
    branches = []
    for number, branch in enumerate(recipe.branches):
        if not branch.source.cacheable:
            raise ValueError("cache needs files, as it cannot tell when an iterable has changed.")
        if branch.cache:
            raise ValueError("the pipe is cached already. Keep the later cache.")
        functions = [(step.call, step.function) for step in branch.steps if step.foreign]
        functions += [(branch.call, branch.source.function)] if branch.source.function else []
        for step in branch.steps:
            if step.random:
                raise ValueError(f"cache would freeze {step.call}. Move that after cache.")
        if functions and key is None:
            raise ValueError(
                f"cache cannot tell when the function in {functions[0][0]} changes. Pass key=, such"
                ' as key="v1", and change it whenever the function does.'
            )
        # One key covers all the pipes of a mix, which may differ in their functions alone.
        marks = tuple(randomness.key(number, outline(function)) for _, function in functions)
        kept = Cache(dir, key, max_size, len(branch.steps), marks)
        branches.append(replace(branch, cache=kept))
    hidden = replace(call, defaults=call.defaults | {"dir", "max_size"}, bare=0)
    return recipe.then(hidden, Phase.ROWS, branches=tuple(branches))


def outline(value: Any, depth: int = 0) -> Any:
    """A function's code and the constants bound to it, as JSON that is the same in every process.

    Globals and anything mutable are left out, so unequal outlines prove a difference and equal ones
    prove nothing.
    """
    if isinstance(value, str | bytes | int | float | None):
        return repr(value)
    if depth == _DEEPEST:
        return None
    parts = [outline(part, depth + 1) for part in _parts(value)]
    return sorted(parts, key=repr) if isinstance(value, frozenset) else parts


def _parts(value: Any) -> list[Any]:
    if isinstance(value, tuple | frozenset):
        return list(value)
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.items()]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, *value.co_consts]
    if not isinstance(value, FunctionType):
        return []
    parts = [value.__code__, value.__defaults__, *(value.__kwdefaults__ or {}).items()]
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # its variable has no value yet
            parts.append(cell.cell_contents)
    return parts
