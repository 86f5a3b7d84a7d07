"""S3, and whatever else fsspec opens."""

import asyncio
import os
import posixpath
import threading
import time
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import fsspec

from ..._util.stopping import on_stop
from ..._util.threads import Memo
from .base import File, is_pattern, visible
from .remote import Failure, RemoteStore, causes, shown

# The names under which filesystems report a version, best first.
_VERSIONS = ("ETag", "etag", "generation", "blob_id", "sha", "CRC", "mtime", "modify", "created")

# The Hub rations its metadata requests, so a file there is checked this often, in seconds.
_HUB_CHECKS = 60.0

_S3_CONNECTIONS = 64


class FsspecStore(RemoteStore):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self._opened: Memo[tuple[Any, str]] = Memo()
        self._on_hub = url.startswith("hf://")
        self._checked: dict[str, float] = {}
        self._spellings: dict[str, str] = {}

    def _open(self) -> tuple[Any, str]:
        return self._opened.get(os.getpid(), self._connect)

    def _connect(self) -> tuple[Any, str]:
        return fsspec.url_to_fs(self._url, **self._options)

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        filesystem = self._open()[0]
        if filesystem.async_impl:
            return self._wait(getattr(filesystem, f"_{method}")(*args, **kwargs))
        # FTP, SFTP and archives have one connection or file position, which threads must not share.
        turn = nullcontext() if self._on_hub else _lock(os.getpid(), type(filesystem).__name__)
        with turn:
            return getattr(filesystem, method)(*args, **kwargs)

    def _wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._open()[0].loop)
        on_stop(future.cancel)
        return future.result()

    def _list(self) -> Sequence[File]:
        filesystem, path = self._open()
        filesystem.invalidate_cache()
        try:
            info = self._call("info", path)
        except Exception as error:
            if not is_pattern(path) or self._diagnose(error).passing:
                raise
            found = self._call("glob", path, detail=True)
        else:
            is_folder = info["type"] == "directory"
            found = self._call("find", path, detail=True) if is_folder else {path: info}
        names = visible((name for name, info in found.items() if _is_file(name, info)), path)
        if not names:
            raise Failure(
                'it matches no files. Names that start with "." or "_" are passed over',
                passing=False,
                kind=FileNotFoundError,
            )
        # Filesystems cache what they list, and `_fetch` must see the present.
        if not self._on_hub:
            filesystem.invalidate_cache()
        self._checked = dict.fromkeys(names, time.time()) if self._on_hub else {}
        origin = self._origin()
        return [
            File(name, found[name]["size"], _version(found[name]), f"{origin}\0{name}", self)
            for name in names
        ]

    def _origin(self) -> str:
        """Tells apart equal paths on two hosts, or in two archives."""
        *_, outermost = links = shown(self._url).split("::")
        return outermost if len(links) > 1 else "/".join(outermost.split("/")[:3])

    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        path = _path(file)
        exactly = {"cache_type": "none"} if self._on_hub else {}  # or it fetches megabytes more
        data = self._call("cat_file", path, start=start, end=stop, **exactly)
        # fsspec has no conditional read. If the version is the same afterwards, it was during.
        if not self._on_hub:
            self._check(file, self._call("info", path))
        elif time.time() >= self._checked[path] + _HUB_CHECKS:
            self._checked[path] = time.time()
            self._check(file, self._call("info", path, refresh=True, expand_info=True))
        return data

    def _check(self, file: File, info: Mapping[str, Any]) -> None:
        path, version = _path(file), _version(info)
        if info["size"] != file.size:
            raise file.changed()
        if file.version and version not in ("", file.version, self._spellings.get(path)):
            # Some filesystems spell a version one way in a listing and another way for one file.
            self._open()[0].invalidate_cache()
            folder = self._call("ls", posixpath.dirname(path), detail=True)
            self._open()[0].invalidate_cache()
            if (path, file.version) not in ((each["name"], _version(each)) for each in folder):
                raise file.changed()
            self._spellings[path] = version

    def _diagnose(self, error: Exception) -> Failure:
        chain = [*causes(error)]
        # This comes first, as aiohttp gives a body that is cut short a status of its own, 400.
        if any(map(_is_network_error, chain)):
            return Failure(f"{type(error).__name__}: {error}", passing=True)
        for each in chain:
            if answer := _answer(each):
                return Failure.of_status(*answer, detail=str(error).strip().partition("\n")[0])
        if isinstance(error, FileNotFoundError):
            return Failure("no such file or folder", passing=False, kind=FileNotFoundError)
        kind = PermissionError if isinstance(error, PermissionError) else ConnectionError
        return Failure(f"{type(error).__name__}: {error}", passing=False, kind=kind)


class S3Store(FsspecStore):
    """S3 sends the version with each range, so there is no need to ask for it."""

    def _connect(self) -> tuple[Any, str]:
        # The retries of botocore and s3fs would multiply ours, and they ignore Retry-After.
        config = {"max_pool_connections": _S3_CONNECTIONS, "retries": {"total_max_attempts": 1}}
        config |= self._options.get("config_kwargs") or {}
        filesystem, path = fsspec.url_to_fs(self._url, **self._options | {"config_kwargs": config})
        filesystem.retries = 1
        return filesystem, path

    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        filesystem = self._open()[0]
        bucket, key, version = filesystem.split_path(_path(file))
        request = {"Bucket": bucket, "Key": key, "Range": f"bytes={start}-{stop - 1}"}
        request |= filesystem.req_kw | ({"VersionId": version} if version else {})

        async def fetch() -> bytes:
            response = await filesystem._call_s3("get_object", **request)
            try:
                if file.version and _version(response) not in ("", file.version):
                    raise file.changed()
                if not response.get("ContentRange", "bytes 0-").startswith(f"bytes {start}-"):
                    raise Failure("the server ignored the range asked for", passing=True)
                return (await response["Body"].read())[: stop - start]
            finally:
                response["Body"].close()

        try:
            return self._wait(fetch())
        except OSError as error:
            if self._diagnose(error).status != 416:
                raise
        raise file.changed()  # it has shrunk


@cache
def _lock(process: int, filesystem: str) -> AbstractContextManager[Any]:
    return threading.Lock()


def _path(file: File) -> str:
    return file.path.partition("\0")[2]


def _is_file(name: str, info: Mapping[str, Any]) -> bool:
    return info["type"] != "directory" and not name.endswith("/")


def _version(info: Mapping[str, Any]) -> str:
    return next((str(info[name]).strip('"') for name in _VERSIONS if info.get(name)), "")


def _answer(error: BaseException) -> tuple[int, Mapping[str, str]] | None:
    """The HTTP status and headers, wherever this client library keeps them."""
    response = getattr(error, "response", None)
    if isinstance(response, Mapping):  # botocore
        metadata = response.get("ResponseMetadata", {})
        status, headers = metadata.get("HTTPStatusCode"), metadata.get("HTTPHeaders")
    else:
        holder = error if response is None else response
        names = ("status_code", "status", "code")
        status = next((getattr(holder, name) for name in names if hasattr(holder, name)), None)
        headers = getattr(holder, "headers", None)
    return (status, headers or {}) if isinstance(status, int) and 400 <= status < 600 else None


def _is_network_error(error: BaseException) -> bool:
    """Client libraries share no base class, but they name their errors alike."""
    words = ("Connect", "Timeout", "Payload", "Incomplete", "Transport", "gaierror")
    return any(word in kind.__name__ for kind in type(error).__mro__ for word in words)
