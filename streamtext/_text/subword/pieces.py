"""A table from pieces of text to their ids, so that each piece is tokenized once."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Int32s, Spans
from ..._base.jit import VECTOR, kernel
from ..._base.threads import Memo
from ..table import TokenTable
from .cuts import Cuts
from .engine import spliced
from .entries import Entries, append, ids_of
from .models import Kernels

EncodeChunk = Callable[[pa.Array], tuple[Array, Array]]

# A table that would pass any of these starts again, which holds it under 128 MiB.
MOST_PIECES, MOST_BYTES, MOST_IDS = 1 << 20, 16 << 20, 8 << 20

_SLICE = 4 << 20  # bytes taken at once. The work arrays are many times the size of their text
_CALL = 8  # the engine's cost for each text, in bytes of text
# The most of a chunk that the engine may be left with. Kernels have cost some time already.
_LEFT = 0.8
_LEFT_BY_KERNELS = 0.5
_JUDGED = 4096  # fewer bytes say too little about whether pieces repeat
_MOST_WAITING = 4  # chunks' new pieces. Any more are forgotten, and tokenized again when met
_REST = 8  # chunks that go straight to the engine after one that the table did not help


class _Known:
    """The pieces and their entries. Those never change, so readers need no lock."""

    def __init__(self) -> None:
        self.table = TokenTable(most=MOST_PIECES)
        self.bytes = 0
        self.readable = self.table.snapshot()  # of the pieces whose ids are written
        # Memory is taken only as it is touched.
        self.entries = Entries(
            np.empty(MOST_PIECES, np.int64), np.empty(MOST_IDS + VECTOR, np.int32)
        )
        self.ids = 0  # how many of those are used

    def add(self, pieces: Spans, new: Entries) -> bool:
        """Whether there was room. Another thread may have added some of them already."""
        count = self.table.size
        size = pieces.ends.item(-1)
        if (
            count + len(pieces.starts) > MOST_PIECES
            or self.bytes + size > MOST_BYTES
            or self.ids + len(new.ids) > MOST_IDS
        ):
            return False
        self.bytes += size
        self.ids = append(self.table.add(pieces), count, new, self.entries, self.ids)
        self.readable = self.table.snapshot()
        return True


class _Shared:
    def __init__(self) -> None:
        self.known = _Known()
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Spans, Entries]] = deque(maxlen=_MOST_WAITING)

    def add(self, pieces: Spans, new: Entries) -> None:
        """No thread waits for another. If one is writing, these are left for the next to come."""
        self._waiting.append((pieces, new))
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
        if not misses:
            none = numbers[:0]
            return ids_of(numbers, none, none, row_offsets, known.entries, known.entries)
        missed, starts, ends = np.empty((3, misses + 1), np.int32)
        _pick_missed(pieces, numbers, missed, starts, ends)
        distinct = TokenTable(misses)
        found = distinct.add(Spans(rows.data, starts[:-1], ends[:-1]))
        unknown = distinct.spans()
        if (new := self._settle(unknown, size)) is None:
            return None
        shared.add(unknown, new)
        return ids_of(numbers, missed[:-1], found, row_offsets, known.entries, new)

    def _settle(self, pieces: Spans, whole: int) -> Entries | None:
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
            if whole >= _JUDGED and cost > whole * (_LEFT_BY_KERNELS if self._kernels else _LEFT):
                return None
            ids, lengths = spliced(ids, lengths, left, *self._reference(rest.to_arrow()))
        return Entries.of(ids, lengths)


@kernel
def _pick_missed(
    pieces: Spans, numbers: Int32s, missed: Int32s, starts: Int32s, ends: Int32s
) -> None:
    """The outputs have room for one more, so that no branch is needed."""
    count = np.uint64(0)
    for piece in range(len(numbers)):
        missed[count] = piece
        count += np.uint64(numbers[piece] < 0)
    for each in range(count):
        starts[each] = pieces.starts[np.uint64(missed[each])]
        ends[each] = pieces.ends[np.uint64(missed[each])]
