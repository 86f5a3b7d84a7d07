"""What the parsers share: checking the encoding, converting cells, setting bad records aside."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import Array, Bytes, Int32s, Int64s, Spans, to_arrow, to_numpy
from ..._base.errors import Fault
from ..._base.jit import brief_kernel
from ..._base.utf8 import is_utf8
from ..base import Problem, Records

# Turns whole records into rows. Positions are offsets in the bytes given.
Parser = Callable[[Array], Records]

REPLACE_BYTES = 'If only a few bytes are damaged, pass encoding_errors="replace".'
NAME_ENCODING = (
    f'If the file has a legacy encoding, name it, as in encoding="cp1252". {REPLACE_BYTES}'
)

TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}

_ARROW = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_FORMS = {
    int: r"^-?\d{1,19}$",
    float: r"(?i)^-?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$",
    bool: r"(?i)^(true|false|1|0)$",
}


def sound_records(
    columns: Mapping[str, pa.Array], numbers: Array, positions: Array, faults: Mapping[int, Fault]
) -> Records:
    """Row i of `columns` is record `numbers[i]`. `positions` and `faults` go by record."""
    rows = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
    if faults:
        kept = ~np.isin(numbers, list(faults))
        rows, numbers = rows.filter(to_arrow(kept)) if columns else rows, numbers[kept]
    problems = [Problem(int(positions[number]), *faults[number]) for number in sorted(faults)]
    return Records(
        rows, positions if len(numbers) == len(positions) else positions[numbers], problems
    )


def encoding_faults(data: Array, starts: Array) -> dict[int, Fault]:
    """The records that are not UTF-8, by number. Record i starts at `starts[i]`."""
    if is_utf8(data):
        return {}
    faults = {}
    for number, (start, end) in enumerate(pairwise([*starts.tolist(), len(data)])):
        try:
            data[start:end].tobytes().decode()
        except UnicodeDecodeError as error:
            faults[number] = Fault(not_utf8(data[start + error.start]), NAME_ENCODING)
    return faults


def is_valid(array: pa.Array) -> bool:
    if array.type == pa.string() and len(array) and not array.null_count:
        data, starts, ends = Spans.of(array)
        first_bytes = data[starts[starts < ends]]
        return is_utf8(data[starts[0] : ends[-1]]) and not (first_bytes & 0xC0 == 0x80).any()
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def not_utf8(byte: int) -> str:
    return f"byte 0x{byte:02X} is not valid UTF-8."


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
    if kind is int:  # not by Arrow, which would read "0x1F" too
        if not cells.null_count and (values := plain_integers(Spans.of(cells))) is not None:
            return values, np.empty(0, np.int64)
    else:
        with suppress(pa.ArrowInvalid):
            return cells.cast(_ARROW[kind]), np.empty(0, np.int64)
    # As people and spreadsheets write them: " 3", "+3", "3.0", "3e0".
    cells = pc.replace_substring_regex(pc.utf8_trim_whitespace(cells), r"^\+([\d.])", r"\1")
    if kind is int:
        cells = _without_exponents(cells)
    if kind is not float:
        cells = pc.replace_substring_regex(cells, r"\.0*$", "")
    good = pc.match_substring_regex(cells, _FORMS[kind])
    if kind is int:
        wide = pc.if_else(good, cells, "0").cast(pa.decimal128(19, 0))
        low, high = (pa.scalar(str(n)).cast(wide.type) for n in (-(2**63), 2**63 - 1))
        good = pc.and_(good, pc.and_(pc.greater_equal(wide, low), pc.less_equal(wide, high)))
    values = pc.if_else(good, cells, "0").cast(_ARROW[kind])
    return values, np.flatnonzero(~to_numpy(good.fill_null(True)))


def _without_exponents(cells: pa.Array) -> pa.Array:
    scientific = pc.match_substring_regex(cells, r"^-?\d+\.?\d*[eE][+-]?\d+$")
    values = pc.if_else(scientific, cells, "0.5").cast(pa.float64())
    whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**53))
    return pc.if_else(whole, pc.if_else(whole, values, 0).cast(pa.int64()).cast(cells.type), cells)


def plain_integers(cells: Spans) -> pa.Array | None:
    """The values, if every cell is up to 18 digits and perhaps a minus sign."""
    values = np.empty(len(cells.starts), np.int64)
    return to_arrow(values) if _parse_integers(*cells, values) else None


@brief_kernel
def _parse_integers(data: Bytes, starts: Int32s, ends: Int32s, values: Int64s) -> bool:
    for i in range(len(starts)):
        negative = starts[i] < ends[i] and data[starts[i]] == ord("-")
        first, value = starts[i] + negative, 0
        if not 0 < ends[i] - first <= 18:
            return False
        for byte in data[first : ends[i]]:
            if not ord("0") <= byte <= ord("9"):
                return False
            value = value * 10 + np.int64(byte - ord("0"))  # type: ignore[assignment]
        values[i] = -value if negative else value
    return True
