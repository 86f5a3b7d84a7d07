"""NumPy's `.npy`, of one dimension or two. Only its header is parsed, so no pickle is opened."""

import math
from tokenize import TokenError

from numpy.lib import format as npy

from ...._base.errors import DataError
from ...numbers import Numbers
from ...storage import File
from ...unpacking import damage_named, unreadable
from .rows import Even, TokenFile


def is_npy(start: bytes) -> bool:
    return start.startswith(npy.MAGIC_PREFIX)


def open_npy(file: File) -> TokenFile:
    with file.open() as opened, damage_named(file, "NumPy", (ValueError, SyntaxError, TokenError)):
        is_first = npy.read_magic(opened) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, by_column, dtype = read_header(opened)
        ids = Numbers(file, dtype, opened.tell(), math.prod(shape))
    if dtype.kind not in "iu" or len(shape) not in (1, 2):
        cause = f"holds {dtype.name} values in the shape {shape}."
        raise DataError._about(file.name, cause, "Save whole numbers, in one dimension or two.")
    if by_column and len(shape) == 2 and min(shape) > 1:
        remedy = "Save numpy.ascontiguousarray of it."
        raise DataError._about(file.name, "is stored column by column.", remedy)
    if ids.end != file.size:
        reason = f"its {ids.count:,} ids need {ids.end:,} bytes, but it has {file.size:,}"
        raise unreadable(file, "NumPy", reason)
    return TokenFile("NumPy", ids, Even(ids, max(shape[1], 1)) if len(shape) == 2 else None)
