"""datatrove's `.ds`, with each document's end in `.ds.index`, and the type in `.ds.metadata`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...numbers import DType, Numbers
from ...storage import File
from .bare import bare_ids
from .rows import Rows, TokenFile, disagreement

INDEX, METADATA = ".ds.index", ".ds.metadata"
_SIZE_OF_AN_ID = re.compile(rb"[^\n]*\|([24])\r?(\n|$)")


def open_datatrove(
    file: File, index: File | None, metadata: File | None, dtype: DType | None
) -> TokenFile:
    stated = metadata and _SIZE_OF_AN_ID.match(metadata.read(0, 8192))
    dtype = np.dtype(f"<u{int(stated[1])}") if stated else dtype
    ids = bare_ids(file, dtype, is_stated=bool(stated))
    if index is None:
        return TokenFile("datatrove", ids)
    ends = Numbers(index, np.dtype("<u8"), 0, index.size // 8)
    last = ends.at(ends.count - 1) if ends.count else 0
    if last != ids.count or ends.end != index.size:
        detail = f"its documents have {last:,} ids, and the data {ids.count:,} of {ids.dtype.name}"
        raise disagreement(index, file, detail)
    return TokenFile("datatrove", ids, _Index(ids, ends))


@dataclass(frozen=True)
class _Index:
    ids: Numbers
    ends: Numbers

    def rows(self, low: int, high: int, most: int) -> Iterator[Rows]:
        # The first document starts at 0, and each other where the one before it ends.
        before_low, before_high = self.ends.ranks((low, high), self.ids.count)
        first = min(before_low + (low > 0), self.ends.count)
        stop = min(before_high + (high > 0), self.ends.count)
        if first == stop:
            return
        ends = self.ends.read(max(first - 1, 0), stop).astype(np.int64)
        bounds = ends if first else np.concatenate([[0], ends])
        if first > stop or (np.diff(bounds, prepend=0, append=self.ids.count) < 0).any():
            detail = f"the ends after that of document {first:,} are out of order"
            raise disagreement(self.ends.file, self.ids.file, detail)
        yield Rows.numbered(self.ids, bounds, first)
