"""What can be seen of a user's function, so that two with one name do not share a cache."""

from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

_DEEPEST = 8  # a closure may hold the function itself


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
