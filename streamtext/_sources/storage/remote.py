"""What the stores on a network share: one retry policy, and errors that give away no secret."""

import random
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from http.client import responses
from typing import Any, TypeVar

from ..._base.errors import DataError, at_least, escaped
from ..._base.redaction import masked, shown, shown_unreached
from ..._base.stopping import pause, stoppable
from .base import File, Store

T = TypeVar("T")

RETRIES = 10
FIRST_WAIT, LONGEST_WAIT, LONGEST_RETRY_AFTER = 0.1, 30.0, 300.0  # seconds

# A server that has never answered is more likely misspelt than down.
_RETRIES_TO_REACH = 5

_REMEDIES: dict[type[OSError], str] = {
    PermissionError: " Check the credentials, and that a signed URL has not expired.",
    FileNotFoundError: " Check the path.",
}
_jitter = random.SystemRandom()  # differs among ranks, and leaves the user's seed alone


class Failure(Exception):
    """Why one attempt failed, and whether another could do better."""

    def __init__(
        self,
        cause: str,
        *,
        passing: bool,
        kind: type[OSError] = ConnectionError,
        status: int | None = None,
        wait: float = 0,
    ) -> None:
        self.cause, self.passing, self.kind = cause, passing, kind
        self.status, self.wait = status, wait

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
        self._listed: Sequence[File] = ()

    @abstractmethod
    def _list(self) -> Sequence[File]:
        """One attempt."""

    @abstractmethod
    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        """One attempt. It may give only the start of the range, if the connection then broke."""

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
        return failure.kind(
            escaped(f"{place}: {' '.join(cause.rstrip('.').splitlines())}.{remedy}")
        )


def _seconds(retry_after: str) -> float:
    """The header holds a number of seconds or a date."""
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0.0
