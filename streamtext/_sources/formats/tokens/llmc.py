"""llm.c's `.bin`: a header of 256 int32, and then the ids."""

import struct

import numpy as np

from ...numbers import Numbers
from ...storage import File
from ...unpacking import unreadable
from .rows import TokenFile

_HEADER = 1024
_KINDS = {20240520: (1, "<u2"), 20240801: (7, "<u4")}  # by magic number: its version and type


def is_llmc(start: bytes) -> bool:
    return int.from_bytes(start[:4], "little") in _KINDS


def open_llmc(file: File) -> TokenFile:
    if file.size < _HEADER:
        raise unreadable(file, "llm.c's tokens", "it ends inside its header")
    magic, version, count = struct.unpack("<3I", file.read(0, 12))
    known, dtype = _KINDS[magic]
    if version != known:
        raise unreadable(file, "llm.c's tokens", f"its version is {version}, and not {known}")
    ids = Numbers(file, np.dtype(dtype), _HEADER, count)
    if ids.end != file.size:
        reason = f"its {count:,} ids need {ids.end:,} bytes, but it has {file.size:,}"
        raise unreadable(file, "llm.c's tokens", reason)
    return TokenFile("llm.c", ids)
