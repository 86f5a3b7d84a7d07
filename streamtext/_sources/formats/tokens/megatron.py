"""Megatron's `.bin` of bare ids, and the `.idx` that divides it into sequences and documents."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...._base.arrays import Array, offsets_of
from ...._base.errors import DataError
from ...numbers import DType, Numbers
from ...storage import File
from ...unpacking import unreadable
from .rows import Rows, TokenFile, disagreement

INDEX = ".idx"
TYPES = {
    code: np.dtype(name)
    for code, name in {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}.items()
}

# The magic, the version, the type, the sequences, and the documents plus one.
_HEADER = struct.Struct("<9sQBQQ")
_MAGIC, _VERSION = b"MMIDIDX\0\0", 1
_KIND = "Megatron's index"


def index_of(lengths: Array, dtype: DType) -> bytes:
    """The `.idx` for documents of one sequence each."""
    code = next(code for code in TYPES if TYPES[code] == dtype)
    header = _HEADER.pack(_MAGIC, _VERSION, code, len(lengths), len(lengths) + 1)
    starts = offsets_of(lengths, "<i8")[:-1] * dtype.itemsize
    documents = np.arange(len(lengths) + 1, dtype="<i8")
    return header + lengths.astype("<i4").tobytes() + starts.tobytes() + documents.tobytes()


def open_megatron(file: File, index: File) -> TokenFile:
    header = index.read(0, _HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(_MAGIC):
        raise unreadable(index, _KIND, "it does not start with that header")
    _, version, code, sequences, documents = _HEADER.unpack(header)
    if version != _VERSION or code not in TYPES:
        raise unreadable(index, _KIND, f"it has version {version}, and type {code} for its ids")
    lengths = Numbers(index, np.dtype("<i4"), _HEADER.size, sequences)
    starts = lengths.then("<i8", sequences)
    firsts = starts.then("<i8", documents)
    if firsts.end != index.size:
        reason = f"its header calls for {firsts.end:,} bytes, but it has {index.size:,}"
        raise unreadable(index, _KIND, reason)
    if not documents or (firsts.at(0), firsts.at(documents - 1)) != (0, sequences):
        raise unreadable(index, _KIND, f"its documents do not cover its {sequences:,} sequences")
    dtype = TYPES[code]
    size = starts.at(sequences - 1) + lengths.at(sequences - 1) * dtype.itemsize if sequences else 0
    if size != file.size:
        detail = f"its documents have {size:,} bytes, and the data {file.size:,}"
        raise disagreement(index, file, detail)
    ids = Numbers(file, dtype, 0, size // dtype.itemsize)
    return TokenFile("Megatron", ids, _Index(ids, lengths, starts, firsts))


@dataclass(frozen=True)
class _Index:
    ids: Numbers
    lengths: Numbers  # of each sequence, in ids
    starts: Numbers  # of each sequence, in bytes
    firsts: Numbers  # the first sequence of each document, and then the number of sequences

    def rows(self, low: int, high: int, most: int) -> Iterator[Rows]:
        first, stop = self._documents(low, high)
        if first == stop:
            return
        firsts = self.firsts.read(first, stop + 1)
        if first > stop or (np.diff(firsts, prepend=0, append=self.starts.count) < 0).any():
            raise self._out_of_order(first)
        start, end = int(firsts[0]), int(firsts[-1])
        starts = self.starts.read(start, end + 1)
        if end == self.starts.count:
            starts = np.append(starts, self.ids.end)
        size = self.ids.dtype.itemsize
        edges = starts[0] // size * (start > 0) + offsets_of(self.lengths.read(start, end), "i8")
        in_order = (np.diff(edges, prepend=0, append=self.ids.count) >= 0).all()
        if not (in_order and np.array_equal(edges * size, starts)):
            raise self._out_of_order(first)
        yield Rows.numbered(self.ids, edges[firsts - start], first)

    def _documents(self, low: int, high: int) -> tuple[int, int]:
        """The numbers of those that start in this range. Empty ones may start at the very end."""
        size = self.ids.dtype.itemsize
        sequences = self.starts.ranks((low * size, high * size), self.ids.end)
        first, stop = self.firsts.ranks(tuple(sequences), self.starts.count)
        return first if low else 0, stop if high <= self.ids.count else self.firsts.count - 1

    def _out_of_order(self, first: int) -> DataError:
        detail = f"from document {first + 1:,} on, its lengths and offsets do not add up"
        return disagreement(self.starts.file, self.ids.file, detail)
