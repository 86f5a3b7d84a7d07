"""HTTP and HTTPS. Every answer is checked against the size and version that were listed."""

import hashlib
import os
import re
import ssl
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import requests
import urllib3

from ..._util.threads import Memo
from .base import File
from .connections import Client, check_options
from .download import Download
from .remote import Failure, RemoteStore, causes, shown

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
# The parameters by which S3, Google Cloud, Azure and CloudFront sign a URL.
_SIGNING = re.compile(
    r"(x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|signature|expires|policy|key-pair-id"
    r"|token|sig|s[eprtv]|spr|sk.{1,3})=",
    re.IGNORECASE,
)
_BROKEN = (requests.ConnectionError, requests.Timeout, urllib3.exceptions.HTTPError)


class HttpStore(RemoteStore):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        check_options(options)
        path = urlsplit(url).path
        if "*" in path or (path.endswith("/") and "?" not in url):
            raise ValueError(f"{shown(url)}: HTTP cannot list files. Pass a list of their URLs.")
        self._ranges = True
        self._memo: Memo[Any] = Memo()

    def _get(self, span: tuple[int, int] | None, file: File | None) -> requests.Response:
        client = self._memo.get("client", partial(Client, self._url, self._options))
        response = client.get(span)
        status = response.status_code
        if status not in (200, 206, 416):
            response.close()
            raise Failure.of_status(status, response.headers)
        size, version = _describe(response)
        if file and (size not in (None, file.size) or version not in ("", file.version)):
            response.close()
            raise file.changed()
        return response

    def _download(self, file: File | None) -> Download:
        return self._memo.get(os.getpid(), lambda: Download(partial(self._get, None, file)))

    def _list(self) -> Sequence[File]:
        # Not HEAD, which a URL that is signed for GET refuses.
        with self._get((0, 1), None) as response:
            size, version = _describe(response)
            self._ranges = response.status_code == 206 and size is not None
            if self._ranges:
                response.raw.drain_conn()  # so that the connection can be used again
        if size is None:
            size = self._download(None).finish()
        name = unquote(shown(self._url))
        return [File(name, size, version, name + _selector(self._url), self)]

    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        if self._ranges:
            with self._get((start, stop), file) as response:
                if response.status_code == 206:
                    return _body(response, start, stop)
            self._ranges = False
        return self._download(file).read(start, stop)

    def _diagnose(self, error: Exception) -> Failure:
        chain = [*causes(error)]
        untrusted = any(isinstance(each, ssl.SSLCertVerificationError) for each in chain)
        passing = isinstance(error, _BROKEN) and not untrusted
        return Failure(f"{type(chain[-1]).__name__}: {chain[-1]}", passing=passing)


def _describe(response: requests.Response) -> tuple[int | None, str]:
    """The size and the version of the whole object, as far as the headers tell."""
    headers = response.headers
    version = headers.get("ETag", "").removeprefix("W/") or headers.get("Last-Modified", "")
    if response.status_code == 416:  # not even one byte is there
        return 0, version
    if response.status_code == 206:
        found = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
        return int(found[2]) if found else None, version
    return response.raw.length_remaining, version


def _body(response: requests.Response, start: int, stop: int) -> bytes:
    """As much of the range as arrives."""
    found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if not found or int(found[1]) != start:
        raise Failure("the server sent another range than the one asked for", passing=True)
    parts, left = [], stop - start
    try:
        while left and (part := response.raw.read1(left, decode_content=False)):
            parts.append(part)
            left -= len(part)
    except urllib3.exceptions.HTTPError:
        if not parts:
            raise
    if not parts:
        raise Failure("the server sent an empty body", passing=True)
    return b"".join(parts)


def _selector(url: str) -> str:
    """A digest of the part of the query that may choose the object, which signing leaves alone."""
    kept = "&".join(each for each in urlsplit(url).query.split("&") if not _SIGNING.match(each))
    return kept and "?" + hashlib.sha256(kept.encode()).hexdigest()[:16]
