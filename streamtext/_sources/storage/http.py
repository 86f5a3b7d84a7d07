"""HTTP and HTTPS. Every answer is checked against the size and version that were listed."""

import gzip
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

from ..._base.errors import causes, listed
from ..._base.redaction import shown
from ..._base.threads import Memo
from .base import File
from .connections import Client, Spool
from .remote import OWN_OPTIONS, Failure, RemoteStore

_OPTIONS = ("auth", "cert", "headers", "proxies", "timeout", "verify", *OWN_OPTIONS)
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")
# The parameters by which S3, Google Cloud, Azure and CloudFront sign a URL.
_SIGNING = re.compile(
    r"(x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|signature|expires|policy|key-pair-id"
    r"|token|sig|s[eprtv]|spr|sk.{1,3})=",
    re.IGNORECASE,
)
_BROKEN = (requests.ConnectionError, requests.Timeout, urllib3.exceptions.HTTPError)

# The listing reads this many bytes, so that there is always something to compare a mirror by.
_HEAD = 1024


class HttpStore(RemoteStore):
    # Whether offsets count bytes with no Content-Encoding. If so, any that arrives is undone.
    _plain: bool | None = None  # not known until it is listed
    _checksum = ""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        if unknown := [name for name in options if name not in _OPTIONS]:
            raise ValueError(
                f"storage_options for HTTP may hold {listed(_OPTIONS)}, got {listed(unknown)}"
            )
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
        if file and _size(response) not in (None, file.size):
            if self._plain in (None, not _is_encoded(response)):  # it is in the listed form
                response.close()
                raise file.changed()
            if not self._plain:
                response.close()
                raise Failure("the file has another size or encoding than was listed", passing=True)
        return response

    def _download(self, file: File | None) -> Spool:
        request = partial(self._get, None, file)
        return self._memo.get(os.getpid(), lambda: Spool(request, bool(self._plain)))

    def _list(self) -> Sequence[File]:
        # Not HEAD, which a URL that is signed for GET refuses.
        with self._get((0, _HEAD), None) as response:
            size, version = _size(response), _version(response.headers)
            self._ranges = response.status_code == 206 and size is not None
            self._plain, self._checksum = not _is_encoded(response), _checksum(response.headers)
            if self._ranges:
                _check_start(response, 0)
            # All of a range is read, so that the connection can be used again.
            most = None if self._ranges else _HEAD
            head = response.raw.read(most, decode_content=False) if size != 0 else b""
        if self._ranges and size and not self._plain and len(head) != min(size, _HEAD):
            # The range was compressed on its way, and is not a part of a compressed file.
            self._plain, head = True, gzip.decompress(head)
        if size is None:
            size = self._download(None).finish()
        name = unquote(shown(self._url))
        file = File(name, size, version, name + _selector(self._url), self)
        if head:
            self._history(file).note(file, 0, head)
        self.seeks = self._ranges
        return [file]

    def _fetch_labelled(self, file: File, start: int, stop: int) -> tuple[bytes, str]:
        if self._ranges:
            with self._get((start, stop), file) as response:
                if response.status_code == 206 and _size(response) in (None, file.size):
                    data = _body(response, start, stop, bool(self._plain))
                    return data, self._label(file, response.headers)
            self._ranges = False
        download = self._download(file)
        data = download.read(start, stop)
        # An answer that is chunked or compressed does not tell the size beforehand.
        if start + len(data) == file.size and download.read(file.size, file.size + 1):
            raise file.changed()
        return data, self._label(file, download.headers)

    def _label(self, file: File, headers: Mapping[str, str]) -> str:
        """The file's present version: the listed one, if its contents are known to be those."""
        if not (self._checksum and (checksum := _checksum(headers))):
            version = _version(headers)
            return file.version if _unsuffixed(version) == _unsuffixed(file.version) else version
        if checksum != self._checksum:
            raise file.changed()
        return file.version

    def _diagnose(self, error: Exception) -> Failure:
        chain = [*causes(error)]
        untrusted = any(isinstance(each, ssl.SSLCertVerificationError) for each in chain)
        passing = isinstance(error, _BROKEN) and not untrusted
        return Failure(f"{type(chain[-1]).__name__}: {chain[-1]}", passing=passing)


def _version(headers: Mapping[str, str]) -> str:
    return headers.get("ETag", "").removeprefix("W/") or headers.get("Last-Modified", "")


def _unsuffixed(version: str) -> str:
    """Apache and others add this to the ETag of an answer that they compress."""
    return version.replace("-gzip", "")


def _checksum(headers: Mapping[str, str]) -> str:
    """Of the whole contents, where Google Cloud, Azure or S3 gives one."""
    if google := re.search(r"crc32c=[^,]+", headers.get("x-goog-hash", "")):
        return google[0]
    if "x-amz-request-id" in headers and not headers.get("ETag", "").startswith("W/"):
        return headers.get("ETag", "")
    return headers.get("x-ms-blob-content-md5", "")


def _size(response: requests.Response) -> int | None:
    """Of the whole object, if the headers tell."""
    if response.status_code == 416:  # not even one byte is there
        return 0
    if response.status_code == 206:
        found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        return int(found[2]) if found else None
    return response.raw.length_remaining


def _is_encoded(response: requests.Response) -> bool:
    return response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip")


def _check_start(response: requests.Response, start: int) -> None:
    found = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
    if not found or int(found[1]) != start:
        raise Failure("the server sent another range than the one asked for", passing=True)


def _body(response: requests.Response, start: int, stop: int, decode: bool) -> bytes:
    """As much of the range as arrives."""
    _check_start(response, start)
    decode = decode and _is_encoded(response)
    parts, left = [], stop - start
    try:
        while left and (part := response.raw.read1(left, decode_content=decode)):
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
