"""Telling a file that has changed from one that has only been given another version label.

Mirrors label the same bytes differently, and some stores relabel a file when its metadata changes.
So a new label is put to a test: all that has been read of the file must read the same under it.
"""

import os
import threading
import zlib
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._base.threads import Memo
from .base import File
from .remote import Failure, RemoteStore

Fetch = Callable[[int, int], tuple[bytes, str]]

# A load balancer chooses the mirror, so it may take several requests to reach the one under test.
_TRIES = 32


class Versioned(RemoteStore):
    """A store whose version labels may change while the contents stay."""

    @abstractmethod
    def _fetch_labelled(self, file: File, start: int, stop: int) -> tuple[bytes, str]:
        """What `_fetch` gives, and the label that came with it."""

    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        return self._history(file).read(file, start, stop, partial(self._fetch_labelled, file))

    def _history(self, file: File) -> "History":
        # Made on first use, as a pickled store may have none.
        return vars(self).setdefault("_histories", {}).setdefault(file.path, History())

    def __getstate__(self) -> dict[str, Any]:
        # Copied, here and below, as other threads may be reading.
        return vars(self) | {"_histories": vars(self).get("_histories", {}).copy()}


class History:
    """What has been read of one file. It pickles, so that a worker knows what its parent saw."""

    def __init__(self) -> None:
        self._checksums: dict[tuple[int, int], int] = {}
        self._passed: list[str] = []
        self._locks: Memo[threading.Lock] = Memo()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_checksums": self._checksums.copy()}

    def note(self, file: File, start: int, data: bytes) -> None:
        checksum = zlib.crc32(data)
        if self._checksums.setdefault((start, start + len(data)), checksum) != checksum:
            raise file.changed()

    def read(self, file: File, start: int, stop: int, fetch: Fetch) -> bytes:
        for _ in range(_TRIES):
            passed = len(self._passed)
            data, label = fetch(start, stop)
            with self._locks.get(os.getpid(), threading.Lock):
                if label not in ("", file.version, *self._passed):
                    self._test(file, label, fetch)
                # A test that ended since the request began did not cover these bytes.
                if len(self._passed) == passed:
                    self.note(file, start, data)
                    return data
        raise file.changed()

    def _test(self, file: File, label: str, fetch: Fetch) -> None:
        if not self._checksums:
            raise file.changed()
        for (start, stop), expected in self._checksums.copy().items():
            checksum = 0
            while start < stop:
                data = _under(label, fetch, start, stop)
                if not data:
                    raise file.changed()
                start, checksum = start + len(data), zlib.crc32(data, checksum)
            if checksum != expected:
                raise file.changed()
        self._passed.append(label)


def _under(label: str, fetch: Fetch, start: int, stop: int) -> bytes:
    for _ in range(_TRIES):
        data, found = fetch(start, stop)
        if found == label:
            return data
    raise Failure("the server keeps giving the file other versions", passing=True)
