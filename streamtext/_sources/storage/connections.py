"""Making HTTP requests from many threads, over shared connections that a stop can cut."""

import os
import socket
import tempfile
import threading
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from ..._base.stopping import on_stop
from .remote import Failure

TIMEOUT = 30.0  # seconds of silence; a long download has no limit
_CONNECT_TIMEOUT = 10.0
_KEPT_CONNECTIONS = 128
_STEP = 1 << 20  # of a download


class Client:
    """Sends GET requests for one URL. Reading the environment is slow, so it is done once."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        session = _session()
        # Offsets count stored bytes. Some servers compress all the same.
        headers = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        request = requests.Request("GET", url, headers, auth=options.get("auth"))
        self._request = session.prepare_request(request)
        if query := url.partition("#")[0].partition("?")[2]:  # a signature covers its spelling
            self._request.url = f"{str(self._request.url).partition('?')[0]}?{query}"
        self._options = options
        self._direct = self._target = self._request, self._settings(url)

    def _settings(self, url: str) -> dict[str, Any]:
        get = self._options.get
        proxies, timeout = dict(get("proxies", {})), get("timeout", TIMEOUT)
        verify, cert = get("verify"), get("cert")
        found = _session().merge_environment_settings(url, proxies, True, verify, cert)
        return {**found, "timeout": (min(timeout, _CONNECT_TIMEOUT), timeout)}

    def get(self, span: tuple[int, int] | None = None) -> requests.Response:
        """The body is left unread. A redirect is remembered for as long as its target answers."""
        target = self._target
        response = _send(*target, span)
        if not response.ok and target is not self._direct:
            self._target = self._direct
            if response.status_code < 429:  # it has expired, most likely
                response.close()
                response = _send(*self._direct, span)
        if response.ok and response.history:
            self._target = response.request, self._settings(response.url)
        return response


def _send(
    request: requests.PreparedRequest, settings: Mapping[str, Any], span: tuple[int, int] | None
) -> requests.Response:
    request = request.copy()
    request.headers.pop("Range", None)
    if span:
        request.headers["Range"] = f"bytes={span[0]}-{span[1] - 1}"
    return _session().send(request, **settings)


def _session() -> requests.Session:
    """A new one each time, as sessions are not thread-safe. Their connection pools are."""
    session = requests.Session()
    session.adapters.update(dict.fromkeys(session.adapters, _adapter(os.getpid())))
    return session


@cache
def _adapter(process: int) -> HTTPAdapter:
    return _Adapter(pool_maxsize=_KEPT_CONNECTIONS)


class _Adapter(HTTPAdapter):
    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _stoppable(type(pool).ConnectionCls)
        return pool


@cache
def _stoppable(base: Any) -> Any:
    class Connection(base):
        def getresponse(self) -> Any:
            on_stop(partial(_cut, self.sock))
            return super().getresponse()

    return Connection


def _cut(connection: socket.socket) -> None:
    with suppress(OSError, TypeError):  # it is closed already, or is a tunnel with no socket
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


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


_scratches = weakref.WeakValueDictionary[int, _Scratch]()


class Spool:
    """Ranges from a server that has none: the file is copied to disk, as far as it is needed.

    Each call is one attempt. After a failure the next starts the request again.
    """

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
            on_stop(lambda: _cut_body(response))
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


def _cut_body(response: requests.Response) -> None:
    with suppress(OSError, RuntimeError, ValueError):  # it has ended already
        response.raw.shutdown()
