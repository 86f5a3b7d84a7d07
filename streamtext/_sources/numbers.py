"""An array of numbers that lies in a file, and is read and searched by ranges."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from .._base.arrays import Array
from .storage import File

DType = np.dtype[Any]

_PAGE = 4096  # numbers that a search reads at once
_GUESSES = 4  # after these it halves, so that uneven numbers cannot make it slow


@dataclass(frozen=True)
class Numbers:
    file: File
    dtype: DType
    offset: int  # in bytes
    count: int

    @property
    def end(self) -> int:
        """The byte after the last."""
        return self.offset + self.count * self.dtype.itemsize

    def then(self, dtype: str, count: int) -> "Numbers":
        """The array that follows this one."""
        return Numbers(self.file, np.dtype(dtype), self.end, count)

    def read(self, start: int, stop: int) -> Array:
        size = self.dtype.itemsize
        stop = min(stop, self.count)
        data = self.file.read(self.offset + start * size, self.offset + stop * size)
        return np.frombuffer(data, self.dtype)

    def at(self, index: int) -> int:
        return int(self.read(index, index + 1)[0])

    def ranks(self, values: tuple[int, ...], top: int) -> list[int]:
        """How many are below each value. They must ascend from 0 to about `top`.

        A page is chosen as if they were evenly spread, which mostly takes one or two reads.
        """

        @cache
        def page(start: int) -> Array:
            return self.read(start, start + _PAGE).astype(np.int64)

        def rank(value: int) -> int:
            low, high = 0, self.count
            below, above = 0, top
            guesses = 0
            while low < high:
                share = (value - below) / max(above - below, 1) if guesses < _GUESSES else 0.5
                guess = min(max(low + int(share * (high - low)), low), high - 1)
                start = guess - guess % _PAGE
                numbers = page(start)
                if value <= numbers[0]:
                    high, above = start, int(numbers[0])
                elif value > numbers[-1]:
                    low, below = start + len(numbers), int(numbers[-1])
                else:
                    return start + int(numbers.searchsorted(value))
                guesses += 1
            return low

        return list(map(rank, values))


def spans_of(size: int, block_size: int) -> Array:
    """A file's bytes as runs of one block. Even an empty file has one, so that it is checked."""
    starts = np.arange(0, max(size, 1), block_size)
    return np.diff(starts, append=size)
