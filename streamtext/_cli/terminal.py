"""Writing for a person. Every line passes through `safe`, as data may hold escape sequences."""

import json
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TextIO

from .._base.errors import escaped

_WIDEST = 120


def safe(text: str) -> str:
    """With escapes for control characters, and for those that the terminal cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    return escaped(text).encode(encoding, "backslashreplace").decode(encoding)


def show(lines: Iterable[str], file: TextIO | None = None) -> None:
    for line in lines:
        print(safe(line), file=file)


def present(
    facts: Mapping[str, Any], report: Callable[[Any], Iterable[str]], as_json: bool
) -> None:
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        show(report(facts))


def note(message: str) -> None:
    """One line on standard error."""
    show([f"streamtext: {message}"], sys.stderr)


def screen_width() -> int:
    return min(max(shutil.get_terminal_size().columns, 60), _WIDEST)


def width_of(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.category(c) in ("Mn", "Me") for c in text)


def fitted(text: str, width: int) -> str:
    """Made safe, and cut to fit."""
    text = safe(text[: 2 * width + 1])
    if width_of(text) <= width:
        return text
    while text and width_of(text) > width - 3:
        text = text[:-1]
    return f"{text}..."


def table(rows: Sequence[Sequence[str]], right: Iterable[int] = ()) -> list[str]:
    """Indented lines of aligned cells. Those in the columns `right` are aligned to the right."""
    cells = [[safe(cell) for cell in row] for row in rows]
    widths = [max(map(width_of, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        gap = " " * (widths[index] - width_of(cell))
        return gap + cell if index in right else cell + gap

    return ["  " + "  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in cells]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.{0 if unit == 'bytes' else 1}f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
