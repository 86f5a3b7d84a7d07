"""S3, and whatever else fsspec opens."""

import asyncio
import os
import posixpath
import re
import threading
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any

import fsspec
from fsspec.utils import glob_translate

from ..._base.errors import causes
from ..._base.redaction import shown
from ..._base.stopping import on_stop
from ..._base.threads import Memo
from .base import File, check_shards, is_pattern, literal_start, no_match, split_pattern, visible
from .remote import Failure, RemoteStore

Info = Mapping[str, Any]

# The names under which filesystems report a version, best first.
_VERSIONS = ("ETag", "etag", "generation", "blob_id", "sha", "CRC", "mtime", "modify", "created")

# These list a whole tree in one call, and raise if it fails. Elsewhere fsspec's `find` and `glob`
# go folder by folder, and leave out any whose listing fails.
_FLAT = {"s3", "gs", "gcs", "abfs", "hf", "zip"}

_S3_CONNECTIONS = 64


class FsspecStore(RemoteStore):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self._opened: Memo[tuple[Any, str]] = Memo()
        self.seeks = "::" not in url  # a member of an archive is unpacked from its start
        self._spellings: dict[str, str] = {}
        self._digests: dict[str, str] = {}

    def _open(self) -> tuple[Any, str]:
        return self._opened.get(os.getpid(), self._connect)

    def _connect(self) -> tuple[Any, str]:
        return fsspec.url_to_fs(self._url, **self._options)

    def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        filesystem = self._open()[0]
        if filesystem.async_impl:
            return self._wait(getattr(filesystem, f"_{method}")(*args, **kwargs))
        # FTP, SFTP and archives have one connection or file position, which threads must not share.
        with _lock(os.getpid(), type(filesystem).__name__):
            return getattr(filesystem, method)(*args, **kwargs)

    def _wait(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._open()[0].loop)
        on_stop(future.cancel)
        return future.result()

    def _forget_listings(self) -> None:
        """Filesystems cache what they list, and we must see the present."""
        self._open()[0].invalidate_cache()

    def list(self) -> Sequence[File]:
        # Each folder has its own retries, or a large tree would never be listed in one go.
        self._listed = self._listed or self._list()
        return self._listed

    def _list(self) -> Sequence[File]:
        info = self._persist(self._look_up, shown(self._url))
        path = self._open()[1]
        if info is None:
            entries = self._glob(*split_pattern(path))
        else:
            entries = self._below(path) if info["type"] == "directory" else iter([(path, info)])
        found = {name: info for name, info in entries if info["type"] != "directory"}
        names = visible((name for name in found if not name.endswith("/")), path)
        if not names:
            raise no_match(shown(self._url))
        check_shards(names, path)
        self._forget_listings()
        self._digests = {name: digest for name in names if (digest := _digest(found[name]))}
        origin = self._origin()
        return [
            File(shown(name), found[name]["size"], _version(found[name]), f"{origin}\0{name}", self)
            for name in names
        ]

    def _look_up(self) -> Info | None:
        """None if the path is a pattern, and nothing has that very name."""
        path = self._open()[1]
        self._forget_listings()
        try:
            return self._call("info", path)
        except Exception as error:
            if not is_pattern(path) or self._diagnose(error).passing:
                raise
        return None

    def _glob(self, folder: str, parts: Sequence[str]) -> Iterator[tuple[str, Info]]:
        """Only folders that could hold a visible match are listed."""
        part, *rest = parts
        if "**" in part:
            pattern, start = re.compile(glob_translate("/".join(parts))), len(folder.strip("/"))
            for name, info in self._below(folder):
                if pattern.match(name.lstrip("/")[start:].lstrip("/")):
                    yield name, info
            return
        pattern = re.compile(glob_translate(part))
        for name, info in self._children(folder, literal_start(part)):
            if pattern.match(posixpath.basename(name.rstrip("/"))):
                if not rest:
                    yield name, info
                elif info["type"] == "directory":
                    yield from self._glob(name, rest)

    def _below(self, folder: str) -> Iterator[tuple[str, Info]]:
        protocol = self._open()[0].protocol
        if _FLAT.intersection([protocol] if isinstance(protocol, str) else protocol):
            find = partial(self._call, "find", folder, detail=True)
            yield from self._persist(find, self._place(folder)).items()
            return
        for name, info in self._children(folder):
            yield from self._below(name) if info["type"] == "directory" else [(name, info)]

    def _children(self, folder: str, start: str = "") -> Iterator[tuple[str, Info]]:
        listing = self._persist(partial(self._ls, folder, start), self._place(folder))
        found = {info["name"]: info for info in listing}
        for name in visible(found, self._open()[1]):
            if name.strip("/") != folder.strip("/"):
                yield name, found[name]

    def _ls(self, folder: str, start: str) -> Sequence[Info]:
        """One attempt. Names that do not begin with `start` may be left out."""
        return self._call("ls", self._open()[0]._strip_protocol(folder), detail=True)

    def _place(self, folder: str) -> str:
        return f"{shown(self._url)}, listing {shown(folder)}"

    def _origin(self) -> str:
        """Tells apart equal paths on two hosts, or in two archives."""
        *_, outermost = links = shown(self._url).split("::")
        return outermost if len(links) > 1 else "/".join(outermost.split("/")[:3])

    def _fetch_labelled(self, file: File, start: int, stop: int) -> tuple[bytes, str]:
        data = self._call("cat_file", path_of(file), start=start, end=stop)
        # fsspec has no conditional read. If the version is the same afterwards, it was during.
        return data, self._label(file, self._call("info", path_of(file)))

    def _label(self, file: File, info: Info) -> str:
        """The file's present version: the listed one, if its contents are known to be those."""
        path, version = path_of(file), _version(info)
        listed, digest = self._digests.get(path), _digest(info)
        if info["size"] != file.size or (listed and digest and listed != digest):
            raise file.changed()
        if (listed and digest) or not file.version or version in ("", file.version):
            return file.version
        if (key := f"{path}\0{version}") not in self._spellings:
            # Some filesystems spell a version one way in a listing and another way for one file.
            self._forget_listings()
            folder = self._call("ls", posixpath.dirname(path), detail=True)
            self._forget_listings()
            same = (path, file.version) in ((each["name"], _version(each)) for each in folder)
            self._spellings[key] = file.version if same else version
        return self._spellings[key]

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

    def _ls(self, folder: str, start: str) -> Sequence[Info]:
        filesystem = self._open()[0]
        bucket, key, _ = filesystem.split_path(folder.rstrip("/"))
        prefix = f"{key}/{start}" if key else start

        async def entries() -> Sequence[Info]:
            return [each async for each in filesystem._iterdir(bucket, prefix=prefix)]

        return self._wait(entries())

    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        filesystem = self._open()[0]
        bucket, key, version = filesystem.split_path(path_of(file))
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

        return self._wait(fetch())


@cache
def _lock(process: int, filesystem: str) -> threading.Lock:
    return threading.Lock()


def path_of(file: File) -> str:
    return file.path.partition("\0")[2]


def _version(info: Mapping[str, Any]) -> str:
    return next((str(info[name]).strip('"') for name in _VERSIONS if info.get(name)), "")


def _digest(info: Info) -> str:
    """Of the contents alone, where Google Cloud, a zip file, Azure or the Hub gives one."""
    azure, hub = info.get("content_settings") or {}, info.get("lfs") or {}
    found = info.get("crc32c"), info.get("CRC"), azure.get("content_md5"), hub.get("sha256")
    return str(next(filter(None, found), ""))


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
