"""A table from pieces of text to their ids, so that each piece is tokenized once."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Bytes, Int32Grid, Int32s, Int64s, Spans, offsets_of
from ..._base.jit import WIDTH, copy_bytes, kernel, prefetch
from ..._base.threads import Memo
from ..table import TokenTable
from .cuts import Cuts
from .engine import spliced
from .models import Kernels

EncodeChunk = Callable[[pa.Array], tuple[Array, Array]]

# A table that would pass any of these starts again, which holds it under 128 MiB.
MOST_PIECES, MOST_BYTES, MOST_IDS = 1 << 20, 16 << 20, 8 << 20

_SLICE = 4 << 20  # bytes taken at once. The work arrays are many times the size of their text
_COPIED = WIDTH // 4  # ids that are copied at a time, wanted or not
_AHEAD = 16  # pieces asked of memory before their turn
_CALL = 8  # the engine's cost for each text, in bytes of text
_JUDGED = 4096  # fewer bytes say too little about whether pieces repeat
_MOST_WAITING = 4  # chunks' new pieces. Any more are forgotten, and tokenized again when met
_REST = 8  # chunks that go straight to the engine after one that the table did not help


class _Known:
    """Piece n has ids[offsets[n]:offsets[n + 1]]. Those never change, so readers need no lock."""

    def __init__(self) -> None:
        self.table = TokenTable(most=MOST_PIECES)
        self.bytes = 0
        self.readable = self.table.snapshot()  # of the pieces whose ids are written
        # Memory is taken only as it is touched.
        self.offsets = np.zeros(MOST_PIECES + 1, np.int32)
        self.ids = np.empty(MOST_IDS + _COPIED, np.int32)

    def add(self, pieces: Spans, ids: Array, offsets: Array) -> bool:
        """Whether there was room. Another thread may have added some of them already."""
        count = self.table.size
        size = pieces.ends.item(-1)
        if (
            count + len(pieces.starts) > MOST_PIECES
            or self.bytes + size > MOST_BYTES
            or self.offsets[count] + len(ids) > MOST_IDS
        ):
            return False
        self.bytes += size
        _append(self.table.add(pieces), count, ids, offsets, self.ids, self.offsets)
        self.readable = self.table.snapshot()
        return True


class _Shared:
    def __init__(self) -> None:
        self.known = _Known()
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Spans, Array, Array]] = deque(maxlen=_MOST_WAITING)

    def add(self, pieces: Spans, ids: Array, offsets: Array) -> None:
        """No thread waits for another. If one is writing, these are left for the next to come."""
        self._waiting.append((pieces, ids, offsets))
        if not self._lock.acquire(blocking=False):
            return
        try:
            for _ in range(len(self._waiting)):
                if not self.known.add(*self._waiting.popleft()):
                    self.known = _Known()
        finally:
            self._lock.release()


class Pieces:
    """Gives the ids that `reference` would. Threads share the table."""

    def __init__(self, cuts: Cuts, kernels: Kernels | None, reference: EncodeChunk) -> None:
        self._cuts = cuts
        self._kernels = kernels
        self._reference = reference
        self._shared = Memo[_Shared]()
        self._resting = 0
        self.method = "a piece table"
        if kernels:
            self.method += f" and a {kernels.model.name} kernel"

    def encode_chunk(self, texts: pa.Array) -> tuple[Array, Array]:
        if not len(texts):
            return np.empty(0, np.int32), np.empty(0, np.int64)
        rows = Spans.of(texts)
        size = rows.ends.item(-1) - rows.starts.item(0)
        if size > _SLICE and len(texts) > 1:
            halves = map(self.encode_chunk, (texts[: len(texts) // 2], texts[len(texts) // 2 :]))
            ids, lengths = map(np.concatenate, zip(*halves, strict=True))
            return ids, lengths
        if size > _SLICE:
            ids = np.concatenate([self._encode_slice(part)[0] for part in self._parts(rows)])
            return ids, np.array([len(ids)], np.int64)
        return self._encode_slice(rows)

    def _parts(self, row: Spans) -> Iterator[Spans]:
        """One long row as several, each of whole pieces and about a slice long."""
        (data, starts, ends), _ = self._cuts.apply(row.padded())
        marks = np.arange(starts[0], ends[-1], _SLICE, dtype=np.int32)
        firsts = np.unique(np.searchsorted(ends, marks, "right")).tolist()
        for first, stop in pairwise([*firsts, len(starts)]):
            yield Spans(data, starts[first : first + 1], ends[stop - 1 : stop])

    def _encode_slice(self, rows: Spans) -> tuple[Array, Array]:
        size = rows.ends.item(-1) - rows.starts.item(0)
        if self._resting > 0 and size >= _JUDGED:
            self._resting -= 1
        elif encoded := self._encode(rows.padded(), size):
            return encoded
        else:
            self._resting = _REST
        return self._reference(rows.to_arrow())

    def _encode(self, rows: Spans, size: int) -> tuple[Array, Array] | None:
        """None if the engine would be quicker on the whole rows."""
        pieces, row_offsets = self._cuts.apply(rows)
        # A forked child starts afresh, as a thread of its parent may have been writing.
        shared = self._shared.get(os.getpid(), _Shared)
        known = shared.known
        numbers, misses = known.readable.look_up(pieces, -1)
        ids, offsets, found = known.ids, known.offsets, numbers[:0]
        if misses:
            missed = Spans(rows.data, *np.empty((2, misses + 1), np.int32))
            _pick_missed(pieces, numbers, missed)
            distinct = TokenTable(misses)
            found = distinct.add(Spans(rows.data, missed.starts[:-1], missed.ends[:-1]))
            new = distinct.spans()
            settled = self._settle(new, size)
            if settled is None:
                return None
            ids, offsets = settled
            shared.add(new, ids, offsets)
        places = np.empty((len(numbers) + _AHEAD, 2), np.int32)
        lengths = np.empty(len(rows.starts), np.int64)
        total = _locate(numbers, found, row_offsets, known.offsets, offsets, places, lengths)
        out = np.empty(total + _COPIED, np.int32)
        _gather(places, *(each.view(np.uint8) for each in (known.ids, ids, out)))
        return out[:total], lengths

    def _settle(self, pieces: Spans, whole: int) -> tuple[Array, Array] | None:
        """The ids of new pieces, padded, and their offsets."""
        count = len(pieces.starts)
        if self._kernels:
            ids, lengths, done = self._kernels.encode(pieces)
            left = np.flatnonzero(~done)
        else:
            ids, lengths = np.empty(0, np.int32), np.zeros(count, np.int32)
            left = np.arange(count)
        if len(left):
            rest = Spans.over(pieces.data, pieces.starts[left], pieces.ends[left])
            cost = int((rest.ends - rest.starts).sum()) + _CALL * len(left)
            if whole >= _JUDGED and cost > 0.8 * whole:
                return None
            ids, lengths = spliced(ids, lengths, left, *self._reference(rest.to_arrow()))
        return np.concatenate([ids, np.zeros(_COPIED, np.int32)]), offsets_of(lengths)


@kernel
def _append(
    numbers: Int32s, count: int, ids: Int32s, offsets: Int32s, all_ids: Int32s, all_offsets: Int32s
) -> None:
    for piece in range(len(numbers)):
        if numbers[piece] >= count:
            to = all_offsets[numbers[piece]]
            for i in range(offsets[piece + 1] - offsets[piece]):
                all_ids[to + i] = ids[offsets[piece] + i]
            all_offsets[numbers[piece] + 1] = to + offsets[piece + 1] - offsets[piece]


@kernel
def _pick_missed(pieces: Spans, numbers: Int32s, missed: Spans) -> None:
    """`missed` has room for one more, so that no branch is needed."""
    count = np.uint64(0)
    for piece in range(len(numbers)):
        missed.starts[count] = pieces.starts[piece]
        missed.ends[count] = pieces.ends[piece]
        count += np.uint64(numbers[piece] < 0)


@kernel
def _locate(
    numbers: Int32s,
    found: Int32s,
    rows: Int32s,
    known: Int32s,
    new: Int32s,
    places: Int32Grid,
    lengths: Int64s,
) -> int:
    """Note where each piece's ids start, and how many it has.

    `found` has the number among the `new` of each piece that was missed. Those go by ~start.
    """
    total = missed = 0
    for row in range(len(lengths)):
        before = total
        for piece in range(np.uint64(rows[row]), np.uint64(rows[row + 1])):
            number = numbers[piece]
            coming: Any = min(np.int64(piece) + _AHEAD, len(numbers) - 1)
            prefetch(known, numbers[coming])
            if number >= 0:
                start = known[np.uint64(number)]
                size = known[np.uint64(number + 1)] - start
            else:
                number = found[missed]
                start, size = ~new[number], new[number + 1] - new[number]
                missed += 1
            places[piece, 0], places[piece, 1] = start, size
            total += size
        lengths[row] = total - before
    return total


@kernel
def _gather(places: Int32Grid, known: Bytes, new: Bytes, out: Bytes) -> None:
    """The ids are given as bytes, since one vector then copies all that most pieces have."""
    to = 0
    for piece in range(len(places) - _AHEAD):
        coming = 4 * places[piece + _AHEAD, 0]
        prefetch(known, coming)
        prefetch(known, coming + WIDTH - 1)
        start, size = places[piece, 0], places[piece, 1]
        if start >= 0:
            copy_bytes(out, 4 * to, known, 4 * start, 4 * (start + size))
        else:
            copy_bytes(out, 4 * to, new, 4 * ~start, 4 * (~start + size))
        to += size
