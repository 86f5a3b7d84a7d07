"""What the parsers share: checking the encoding, and setting bad records aside."""

from collections.abc import Callable, Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Spans, to_arrow
from ..._base.utf8 import is_utf8
from ..base import Problem, Records

# Turns whole records into rows. Positions are offsets in the bytes given.
Parser = Callable[[Array], Records]

NAME_ENCODING = 'If the file has a legacy encoding, name it, as in encoding="cp1252".'


def sound_records(
    columns: Mapping[str, pa.Array], numbers: Array, positions: Array, faults: Mapping[int, str]
) -> Records:
    """Row i of `columns` is record `numbers[i]`. `positions` and `faults` go by record."""
    rows = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
    if faults:
        kept = ~np.isin(numbers, list(faults))
        rows, numbers = rows.filter(to_arrow(kept)) if columns else rows, numbers[kept]
    problems = [Problem(int(positions[number]), faults[number]) for number in sorted(faults)]
    return Records(
        rows, positions if len(numbers) == len(positions) else positions[numbers], problems
    )


def encoding_faults(data: Array, starts: Array) -> dict[int, str]:
    """The records that are not UTF-8, by number. Record i starts at `starts[i]`."""
    if is_utf8(data):
        return {}
    faults = {}
    for number, (start, end) in enumerate(pairwise([*starts.tolist(), len(data)])):
        try:
            data[start:end].tobytes().decode()
        except UnicodeDecodeError as error:
            faults[number] = f"{not_utf8(data[start + error.start])} {NAME_ENCODING}"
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
