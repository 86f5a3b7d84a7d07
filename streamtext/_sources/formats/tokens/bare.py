"""Ids with no header, as nanoGPT writes them. Nothing in the file states their type."""

import numpy as np

from ...._base.arrays import Array
from ...._base.errors import DataError
from ...numbers import DType, Numbers
from ...storage import File
from ...unpacking import LFS_POINTER, unreadable

_SAMPLE, _LEAST_SAMPLE = 4096, 64  # ids
_BEYOND_ANY_VOCABULARY = 1 << 21
_LARGEST_UPPER_HALF = 15  # of an id of twice the size, in a vocabulary of up to a million
_CHECK = "Check dtype=, and that the file was copied whole."


def bare_ids(file: File, dtype: DType | None, *, is_stated: bool = False) -> Numbers:
    """Raise if the file's size speaks against `dtype`, or unless a file states it, its ids do."""
    if file.read(0, len(LFS_POINTER)) == LFS_POINTER:
        raise unreadable(file, "token ids", "")
    if dtype is None:
        remedy = 'Pass dtype="uint16" or dtype="uint32", whichever it was written with.'
        cause = "does not state the type of its ids, and nothing beside it does."
        raise DataError._about(file.name, cause, remedy)
    if file.size % dtype.itemsize:
        cause = f"has {file.size:,} bytes, which is no whole number of {dtype.name} ids."
        raise DataError._about(file.name, cause, _CHECK)
    ids = Numbers(file, dtype, 0, file.size // dtype.itemsize)
    if not is_stated and (sign := _sign_of_another_type(ids.read(0, _SAMPLE))):
        cause = f"does not seem to hold {dtype.name} ids: {sign}."
        raise DataError._about(file.name, cause, _CHECK)
    return ids


def _sign_of_another_type(ids: Array) -> str | None:
    for value in ids[(ids < 0) | (ids.astype(np.int64) >= _BEYOND_ANY_VOCABULARY)][:1]:
        return f"one would be {value:,}"
    if len(ids) < _LEAST_SAMPLE:
        return None
    lower = int(ids[0::2].max())
    upper = int(ids[1::2].max())
    if upper <= _LARGEST_UPPER_HALF and lower > 64 * upper:
        return f"every second one would be {upper} or less, as if they were twice as wide"
    return None
