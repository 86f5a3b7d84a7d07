"""What the stores on a network share: retries, noticing a changed file, and discreet errors."""

import os
import random
import re
import threading
import time
import zlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import partial
from http.client import responses
from typing import Any, TypeVar

from ..._base.errors import DataError, at_least, escaped
from ..._base.redaction import masked, shown, shown_unreached
from ..._base.stopping import pause, stoppable
from ..._base.threads import Memo
from .base import File, Store

T = TypeVar("T")

OWN_OPTIONS = ("mirrors_differ", "retries")  # of storage_options, which no filesystem is given
RETRIES = 10
FIRST_WAIT, LONGEST_WAIT, LONGEST_RETRY_AFTER = 0.1, 30.0, 300.0  # seconds

# A server that has never answered is more likely misspelt than down.
_RETRIES_TO_REACH = 5

_REMEDIES: dict[type[OSError], str] = {
    PermissionError: " Check the credentials, and that a signed URL has not expired.",
    FileNotFoundError: " Check the path.",
}
_jitter = random.SystemRandom()  # differs among ranks, and leaves the user's seed alone

Fetch = Callable[[int, int], tuple[bytes, str]]

# A load balancer chooses the mirror, so it may take several requests to reach the one under test.
_TRIES = 32


@dataclass(eq=False)
class Failure(Exception):
    """Why one attempt failed, and whether another could do better."""

    cause: str
    passing: bool
    kind: type[OSError] = ConnectionError
    status: int | None = None
    wait: float = 0

    @classmethod
    def of_status(cls, status: int, headers: Mapping[str, str], detail: str = "") -> "Failure":
        kinds = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
        named = {name.lower(): text for name, text in headers.items()}
        # RateLimit gives, for each quota, the requests that remain and the seconds to its renewal.
        renewals = re.findall(r";\s*r=0\s*;\s*t=(\d+)", named.get("ratelimit", ""))
        return cls(
            f"the server answered {status} {responses.get(status, '')}".strip()
            + (detail and f" ({detail})"),
            passing=status in (408, 429) or status >= 500,
            kind=kinds.get(status, ConnectionError),
            status=status,
            wait=max(map(_seconds, [named.get("retry-after", ""), *renewals])),
        )


class RemoteStore(Store):
    """It holds a URL and options only, as a connection cannot cross a fork."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url)
        self._options = dict(options)
        self._retries = self._options.pop("retries", RETRIES)
        at_least(0, retries=self._retries)
        self._mirrors_differ = bool(self._options.pop("mirrors_differ", False))
        self._listed: Sequence[File] = ()
        self._histories: dict[str, History] = {}

    @abstractmethod
    def _list(self) -> Sequence[File]:
        """One attempt."""

    @abstractmethod
    def _fetch_labelled(self, file: File, start: int, stop: int) -> tuple[bytes, str]:
        """What `_fetch` gives, and the version label that came with it."""

    @abstractmethod
    def _diagnose(self, error: Exception) -> Failure:
        """Interpret what the client library raised."""

    def list(self) -> Sequence[File]:
        if not self._listed:
            self._listed = self._persist(self._list, shown(self._url))
        return self._listed

    def read(self, file: File, start: int, stop: int) -> bytes:
        parts = []
        while start < stop:
            fetch = partial(self._fetch, file, start, stop)
            parts.append(self._persist(fetch, f"{file.name}, byte {start:,}", file))
            if not parts[-1]:
                raise file.changed()
            start += len(parts[-1])
        return b"".join(parts)

    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        """One attempt. It may give only the start of the range, if the connection then broke."""
        return self._history(file).read(file, start, stop, partial(self._fetch_labelled, file))

    def _history(self, file: File) -> "History":
        return self._histories.setdefault(file.path, History(self._mirrors_differ))

    def __getstate__(self) -> dict[str, Any]:
        # Copied, here and in `History`, as other threads may be reading.
        return vars(self) | {"_histories": self._histories.copy()}

    def _persist(self, attempt: Callable[[], T], place: str, file: File | None = None) -> T:
        retries = 0
        while True:
            try:
                with stoppable():
                    return attempt()
            except (CancelledError, DataError):
                raise
            except Failure as error:
                failure = error
            except Exception as error:
                failure = self._diagnose(error)
            if file and failure.status == 416:
                raise file.changed()  # it has shrunk, as the range lay within its listed size
            reached = self._listed or failure.status
            allowed = self._retries if reached else min(self._retries, _RETRIES_TO_REACH)
            if not failure.passing or retries >= allowed:
                # Raised out here, so that the library's error, which holds the URL, is not chained.
                raise self._error(failure, place, retries + 1)
            backoff = min(FIRST_WAIT * 2 ** min(retries, 32), LONGEST_WAIT)
            pause(min(failure.wait, LONGEST_RETRY_AFTER) + backoff * _jitter.uniform(0.5, 1))
            retries += 1

    def _error(self, failure: Failure, place: str, attempts: int) -> OSError:
        cause = masked(failure.cause, self._url, self._options)
        if place.startswith(url := shown(self._url)):
            # What follows may be a folder, as the client library read it from the URL.
            folder = masked(place.removeprefix(url), self._url, {})
            place = (url if failure.status else shown_unreached(self._url)) + folder
        remedy = _REMEDIES.get(failure.kind, "")
        if failure.passing:
            remedy = (
                f" Gave up after attempt {attempts}. Check the server, then resume from a saved"
                ' state; "retries" in storage_options sets the patience.'
            )
        cause = " ".join(cause.rstrip(".").splitlines())
        return failure.kind(escaped(f"{place}: {cause}.{remedy}"))


def _seconds(retry_after: str) -> float:
    """The header holds a number of seconds or a date."""
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0.0


class History:
    """What has been read of one file. It pickles, so that a worker knows what its parent saw.

    A new version label is an error, unless mirrors are said to label the same bytes differently.
    Then it is put to a test: all that has been read must read the same under it.
    """

    def __init__(self, mirrors_differ: bool) -> None:
        self._mirrors_differ = mirrors_differ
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
        if not self._mirrors_differ:
            remedy = (
                "Let whatever writes it finish, then build the pipe again. If only its mirrors'"
                ' labels differ, pass storage_options={"mirrors_differ": True}.'
            )
            raise DataError._about(file.name, "has changed since it was listed.", remedy)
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
