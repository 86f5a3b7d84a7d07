"""The Hugging Face Hub. It rations requests, so each folder and each file is asked for once."""

import os
import re
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import fsspec
import requests
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from ..._base.threads import Memo
from .base import File
from .filesystems import FsspecStore, path_of
from .http import HttpStore

_DIGEST = re.compile(r"[0-9a-f]{40,}")

_turns: Memo[threading.Lock] = Memo()
_shared: dict[tuple[int, str], tuple[float, Any]] = {}  # filesystems, and when each was made


class HubStore(FsspecStore):
    """It lists with the Hub's own client, and reads over HTTP from where the Hub redirects."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self._made = time.time()
        self._links: Memo[File] = Memo()

    def _connect(self) -> tuple[Any, str]:
        """Stores share a filesystem, and so its listings, unless it is older than they are."""
        key = os.getpid(), fsspec.utils.tokenize(self._options)
        with _turns.get(os.getpid(), threading.Lock):
            if key not in _shared or _shared[key][0] <= self._made:
                _shared[key] = time.time(), _filesystem(self._options)
            filesystem = _shared[key][1]
            path = filesystem._strip_protocol(self._url)
            return filesystem, filesystem.resolve_path(path).unresolve()

    def _forget_listings(self) -> None:
        """They are kept for the other stores of the pipe."""

    def read(self, file: File, start: int, stop: int) -> bytes:
        return self._links.get(file.path, lambda: self._resolve(file)).read(start, stop)

    def _resolve(self, file: File) -> File:
        url = self._persist(lambda: self._call("url", path_of(file)), file.name)
        headers = build_hf_headers(token=self._open()[0].token)
        options = {"headers": headers, "retries": self._retries}
        [found] = _Link(url, options, file, self._digests.get(path_of(file), file.version)).list()
        if found.size != file.size:
            raise file.changed()
        return replace(found, name=file.name)


def _filesystem(options: Mapping[str, Any]) -> Any:
    filesystem = fsspec.filesystem("hf", **{**options, "skip_instance_cache": True})
    # Left to itself, an older client spends requests on each file's last commit.
    for method in ("info", "ls", "find"):
        setattr(filesystem, method, partial(getattr(filesystem, method), expand_info=False))
    return filesystem


class _Link(HttpStore):
    """One file. Where it leads never changes, so the Hub's own answers alone need checking."""

    def __init__(self, url: str, options: Mapping[str, Any], file: File, digest: str) -> None:
        super().__init__(url, options)
        self._file, self._digest = file, digest
        self._rationed = False

    def _list(self) -> Sequence[File]:
        files = super()._list()
        self._ranges &= not self._rationed  # what the Hub serves itself is fetched in one request
        return files

    def _get(self, span: tuple[int, int] | None, file: File | None) -> requests.Response:
        response = super()._get(span, file)
        self._rationed = direct = urlsplit(response.url).netloc == urlsplit(self._url).netloc
        linked = (each.headers.get("X-Linked-Etag") for each in [*response.history, response])
        own = response.headers.get("ETag", "") if direct else ""
        digest = _DIGEST.search(next(filter(None, linked), own))
        if digest and _DIGEST.match(self._digest) and digest[0] != self._digest:
            response.close()
            raise self._file.changed()
        return response
