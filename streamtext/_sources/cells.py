"""Turning cells of text into the types that `types=` asks for."""

from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._util.arrays import Array, Spans, to_numpy

TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}

_ARROW = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_FORMS = {
    int: r"^-?\d{1,19}$",
    float: r"(?i)^-?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$",
    bool: r"(?i)^(true|false|1|0)$",
}


def checked_types(
    types: Mapping[str, type] | None, allowed: Collection[type] = tuple(TYPE_NAMES)
) -> dict[str, type]:
    for name, kind in (types or {}).items():
        if kind not in allowed:
            choices = ", ".join(each.__name__ for each in allowed)
            raise ValueError(f"types[{name!r}] must be one of {choices}, got {kind!r}")
    return dict(types or {})


def convert(cells: pa.Array, kind: type) -> tuple[pa.Array, Array]:
    """The values, and the indices of the cells that are not of that kind. Nulls stay null."""
    if kind is str:
        return cells, np.empty(0, np.int64)
    with suppress(pa.ArrowInvalid):
        # Arrow would read "0x1F" as a whole number, and "0xFFFFFFFFFFFFFFFF" as -1.
        if kind is not int or not _has_x(cells):
            return cells.cast(_ARROW[kind]), np.empty(0, np.int64)
    # As people and spreadsheets write them: " 3", "+3", "3.0".
    cells = pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), r"^\+([\d.])", r"\1")
    if kind is not float:
        cells = pc.replace_substring_regex(cells, r"\.0*$", "")
    good = pc.match_substring_regex(cells, _FORMS[kind])
    if kind is int:
        wide = pc.if_else(good, cells, "0").cast(pa.decimal128(19, 0))
        low, high = (pa.scalar(str(n)).cast(wide.type) for n in (-(2**63), 2**63 - 1))
        good = pc.and_(good, pc.and_(pc.greater_equal(wide, low), pc.less_equal(wide, high)))
    values = pc.if_else(good, cells, "0").cast(_ARROW[kind])
    return values, np.flatnonzero(~to_numpy(good.fill_null(True)))


def _has_x(cells: pa.Array) -> bool:
    data, starts, ends = Spans.of(cells)
    return len(cells) > 0 and bool((data[starts[0] : ends[-1]] | 32 == ord("x")).any())
