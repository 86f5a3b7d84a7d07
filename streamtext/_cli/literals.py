"""Values and calls, written as Python."""

from collections.abc import Mapping
from typing import Any

_LINE = 80


def call(start: str, first: Any, **options: Any) -> str:
    parts = [literal(first), *(f"{name}={literal(value)}" for name, value in options.items())]
    line = f"{start}({', '.join(parts)})"
    if len(line) <= _LINE:
        return line
    if isinstance(first, Mapping) and len(parts[0]) > _LINE - 5:
        pairs = "".join(f"        {literal(k)}: {literal(v)},\n" for k, v in first.items())
        parts[0] = f"{{\n{pairs}    }}"
    return "\n".join([f"{start}(", *(f"    {part}," for part in parts), ")"])


def literal(value: Any) -> str:
    """Names come from the data, so they must reach the code as strings and nothing else."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, str) and '"' not in value:
        return f'"{repr(value)[1:-1]}"'
    return value.__name__ if isinstance(value, type) else repr(value)
