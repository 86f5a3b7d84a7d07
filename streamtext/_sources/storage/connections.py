"""Making HTTP requests from many threads, over shared connections that a stop can cut."""

import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from ..._base.errors import listed
from ..._base.stopping import on_stop

TIMEOUT = 30.0  # seconds of silence; a long download has no limit
_CONNECT_TIMEOUT = 10.0
_KEPT_CONNECTIONS = 128

_OPTIONS = ("auth", "cert", "headers", "proxies", "retries", "timeout", "verify")


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise ValueError(
            f"storage_options for HTTP may hold {listed(_OPTIONS)}, got {listed(unknown)}"
        )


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
        found = _session().merge_environment_settings(
            url, proxies, True, get("verify"), get("cert")
        )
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
