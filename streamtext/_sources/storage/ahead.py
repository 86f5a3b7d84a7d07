"""Fetching ranges before they are read, so that a server's latency hides behind other work."""

import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple

from ..._base.stopping import Helpers

PIECE = 1 << 20  # one request
MOST_PIECES = 16  # ahead in one file: 320 MB/s at a latency of 50 ms
BUDGET = 64 << 20  # shared by the open files of a process, though each may be one piece ahead

# Fetch this many times what has been read, so that a file opened for a glance costs little.
_RAMP = 4

_open: "weakref.WeakSet[ReadAhead]" = weakref.WeakSet()


class _Piece(NamedTuple):
    start: int
    stop: int
    span: int  # where its span ends


class ReadAhead:
    """Serves any range, and is quick for spans that are each read from start to end.

    Several may be under way at once, as the columns of a Parquet row group are.
    """

    def __init__(
        self, fetch: Callable[[int, int], bytes], spans: Iterable[tuple[int, int]]
    ) -> None:
        self._fetch = fetch
        self._pieces = list(_pieces(sorted(spans)))
        self._asked = bytearray(len(self._pieces))
        self._held: dict[int, Future[bytes]] = {}
        self._finished: int | None = None  # kept a while, in case its spans are read out of order
        self._under_way: set[int] = set()
        self._consumed = 0
        self._helpers = Helpers(MOST_PIECES)
        _open.add(self)

    def read(self, start: int, stop: int) -> bytes:
        parts: list[bytes | memoryview] = []
        while start < stop:
            parts.append(self._read_some(start, stop))
            if not parts[-1]:
                break
            start += len(parts[-1])
        return b"".join(parts)

    def _read_some(self, start: int, stop: int) -> bytes | memoryview:
        index = bisect_right(self._pieces, start, key=lambda piece: piece.stop)
        if index == len(self._pieces) or start < self._pieces[index].start:
            return self._fetch(start, stop)
        piece = self._pieces[index]
        stop = min(stop, piece.stop)
        if self._asked[index] and index not in self._held:
            return self._fetch(start, stop)
        self._under_way.add(piece.span)
        self._consumed += stop - start
        self._ask_from(index)
        data = self._helpers.result(self._held[index])
        if stop == piece.stop and index != self._finished:
            if self._finished is not None:
                del self._held[self._finished]
            self._finished = index
        if stop == piece.span:
            self._under_way.discard(piece.span)
        return memoryview(data)[start - piece.start : stop - piece.start]

    def _ask_from(self, first: int) -> None:
        share = min(BUDGET // len(_open), MOST_PIECES * PIECE) // len(self._under_way)
        ahead = max(min(_RAMP * self._consumed, share) // PIECE, 1)
        for index in range(first, min(first + 1 + ahead, len(self._pieces))):
            if not self._asked[index]:
                start, stop, _ = self._pieces[index]
                self._asked[index] = True
                self._held[index] = self._helpers.submit(self._fetch, start, stop)

    def close(self) -> None:
        _open.discard(self)
        self._helpers.close()
        self._held.clear()


class Gulps:
    """Serves a run of small reads from one large one. It is for files that have no latency."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int) -> None:
        self._fetch = fetch
        self._size = size
        self._start = 0
        self._held = b""

    def read(self, start: int, stop: int) -> bytes:
        if not self._start <= start <= stop <= self._start + len(self._held):
            self._held = self._fetch(start, max(stop, start + self._size))
            self._start = start
        return self._held[start - self._start : stop - self._start]

    def close(self) -> None:
        self._held = b""


def _pieces(spans: Iterable[tuple[int, int]]) -> Iterator[_Piece]:
    """Short neighbours share a piece, and a long span is cut into several."""
    joined: list[tuple[int, int]] = []
    for start, stop in spans:
        if joined and start <= joined[-1][1] < stop <= joined[-1][0] + PIECE:
            start = joined.pop()[0]
        start = max(start, joined[-1][1]) if joined else start
        if start < stop:
            joined.append((start, stop))
    for start, stop in joined:
        yield from (_Piece(at, min(at + PIECE, stop), stop) for at in range(start, stop, PIECE))
