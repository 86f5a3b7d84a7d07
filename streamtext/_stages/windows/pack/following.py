"""For shifted labels: the label that follows a piece of a document, in whichever row that lies."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from ...._base.arrays import Array, Lists, to_arrow, with_column
from ...._base.ranges import Ranges, widened
from ...rows.aligning import IGNORED
from ..window import Chunked, numbers_in

_FOLLOWING = "<following>"


def with_following(rows: pa.RecordBatch, labels: str) -> pa.RecordBatch:
    """With each token's next label beside it, for rows that the end of a window may cut."""
    values, offsets = numbers_in(rows[labels])
    following = np.roll(values, -1).astype(widened(values.dtype))
    following[offsets[offsets > 0] - 1] = IGNORED
    return with_column(rows, _FOLLOWING, Lists(to_arrow(following), offsets).to_arrow())


def following(columns: Mapping[str, Chunked], labels: str, documents: Array, ends: Array) -> Ranges:
    """For each piece, which stops at `ends` in its document: the next label, or none."""
    if _FOLLOWING in columns:
        return columns[_FOLLOWING].ranges.parts(documents, ends - 1, np.ones_like(ends))
    goes_on = ends < columns[labels].lengths.take(documents)
    return columns[labels].ranges.parts(documents, ends, goes_on.astype(np.int64))
