"""A checksum of parts of a corpus, by which a state notices a change that keeps every size.

The parts follow from the listed sizes alone, so a copy has the same checksum in any store. States
hold the result, so the choice of parts must never change.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from .storage import File

LOCAL_PROBES = 2048
REMOTE_PROBES = 64
_PROBE = 8 << 10  # bytes


class Part(NamedTuple):
    file: File
    start: int
    stop: int

    def checksum(self) -> int:
        return zlib.crc32(self.file.read(self.start, self.stop))


def parts_to_probe(files: Sequence[File], probes: int) -> list[Part]:
    """Everything, if it fits in so many probes. Or else parts that are spread evenly.

    They include both ends of a file: gzip's checksum and Parquet's footer lie at the end.
    """
    count = min(len(files), probes // 2)
    chosen = [files[number] for number in _spread(len(files) - 1, count)]
    total = sum(file.size for file in chosen)
    parts = []
    for file in chosen:
        own = 2 + (probes - 2 * count) * file.size // max(total, 1)
        if total <= probes * _PROBE or file.size <= own * _PROBE:
            parts.append(Part(file, 0, file.size))
        else:
            parts += [Part(file, at, at + _PROBE) for at in _spread(file.size - _PROBE, own)]
    return parts


def _spread(last: int, count: int) -> list[int]:
    """So many numbers, from 0 to `last`."""
    return [last * step // max(count - 1, 1) for step in range(count)]
