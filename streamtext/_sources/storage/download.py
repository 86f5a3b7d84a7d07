"""Ranges from a server that has none: the file is copied to disk, as far as it has been needed."""

import os
import tempfile
import threading
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Callable, Mapping
from contextlib import suppress

import requests

from ..._base.stopping import on_stop
from .remote import Failure

_STEP = 1 << 20


class _Scratch:
    """A nameless temporary file, which no crash leaves behind. One serves all downloads."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, data: bytes) -> int:
        with self._lock:
            place = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
            self._file.flush()  # or a forked child would write the buffer again
        return place

    def read(self, place: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(place)
            return self._file.read(size)


_scratches: "weakref.WeakValueDictionary[int, _Scratch]" = weakref.WeakValueDictionary()


class Download:
    """Each call is one attempt. After a failure the next starts the request again."""

    def __init__(self, request: Callable[[], requests.Response], decode: bool) -> None:
        self.headers: Mapping[str, str] = {}  # of the latest answer
        self._decode = decode
        self._request, self._lock = request, threading.Lock()
        self._scratch = _scratches.get(os.getpid()) or _Scratch()
        _scratches[os.getpid()] = self._scratch
        # The bytes from edges[i] to edges[i + 1] are at places[i] in the scratch file.
        self._edges, self._places = [0], list[int]()
        self._checksum = 0  # of all of them
        self._response: requests.Response | None = None
        self._ended_at: int | None = None
        self._complete = False

    def read(self, start: int, stop: int) -> bytes:
        """The start of the range, or nothing if the file ends before it."""
        with self._lock:
            while self._edges[-1] <= start:
                if self._complete:
                    return b""
                self._advance()
            index = bisect_right(self._edges, start) - 1
            low, high = self._edges[index : index + 2]
        return self._scratch.read(self._places[index] + start - low, min(stop, high) - start)

    def finish(self) -> int:
        """Fetch all of it, and give its size."""
        with self._lock:
            while not self._complete:
                self._advance()
            return self._edges[-1]

    def _advance(self) -> None:
        response, self._response = self._response, None
        fresh = response is None
        response = self._request() if response is None else response
        try:
            on_stop(lambda: _cut(response))
            if fresh:
                self._pass_over_known(response)
                self.headers = response.headers
            if data := response.raw.read(_STEP, decode_content=self._decode):
                self._places.append(self._scratch.append(data))
                self._edges.append(self._edges[-1] + len(data))
                self._checksum = zlib.crc32(data, self._checksum)
                self._response = response
            else:
                self._end(framed=response.raw.chunked or response.raw.length_remaining == 0)
        finally:
            if self._response is None:
                response.close()

    def _pass_over_known(self, response: requests.Response) -> None:
        left, checksum = self._edges[-1], 0
        while left:
            data = response.raw.read(min(left, _STEP), decode_content=self._decode)
            if not data:
                raise Failure("the body ended early", passing=True)
            left, checksum = left - len(data), zlib.crc32(data, checksum)
        if checksum != self._checksum:
            raise Failure("the file has changed since its download began", passing=False)

    def _end(self, framed: bool) -> None:
        """With no length and no chunks, a dropped connection looks like the end. So ask twice."""
        self._complete = framed or self._ended_at == self._edges[-1]
        self._ended_at = self._edges[-1]


def _cut(response: requests.Response) -> None:
    with suppress(OSError, RuntimeError, ValueError):  # it has ended already
        response.raw.shutdown()
