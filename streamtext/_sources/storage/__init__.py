"""Files, wherever they are kept: listing them and reading ranges of their bytes."""

import os
import re
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import fsspec

from ..._base.redaction import discreetly, shown_unreached
from .base import File, Reader, Store
from .copies import CopyingStore
from .filesystems import FsspecStore, S3Store
from .local import LocalStore

__all__ = ["File", "Reader", "Store", "is_storage_failure", "store_for"]

_EXTRAS = {
    **dict.fromkeys(["http", "https"], "http"),
    **dict.fromkeys(["s3", "s3a"], "s3"),
    **dict.fromkeys(["gs", "gcs"], "gcs"),
    **dict.fromkeys(["az", "abfs", "abfss"], "azure"),
    "hf": "hf",
}
_ONE_SLASH = re.compile(rf"({'|'.join(_EXTRAS)}):/(?!/)")  # what pathlib makes of a URL


def store_for(path: str | os.PathLike[str], options: Mapping[str, Any]) -> Store:
    """Nothing is opened yet. A store is itself a path, so that its listing can be handed on."""
    if isinstance(path, Store):
        return path
    url = os.fspath(path)
    if url.startswith(("simplecache::", "simplecache://::")):
        return CopyingStore(url, options, store_for)
    if (lone := _ONE_SLASH.match(url)) and not os.path.isdir(lone[0]):
        meant = shown_unreached(url.replace(":/", "://", 1))
        raise FileNotFoundError(
            f"{meant} was given with one slash. Pass a URL as str, not as Path."
        )
    if "://" not in url or url.startswith(("file://", "local://")):
        # Resolved now, in case the working directory changes before the first read.
        return LocalStore(fsspec.filesystem("file")._strip_protocol(url))
    protocol = url.partition("://")[0]
    extra = _EXTRAS.get(protocol.rpartition("::")[2])
    try:
        if protocol in ("http", "https"):
            http = import_module(".http", __name__)
            return discreetly(lambda: http.HttpStore(url, options), url, {})
        if protocol == "hf":
            return import_module(".hub", __name__).HubStore(url, options)
        fsspec.get_filesystem_class(protocol.rpartition("::")[2])
    except ImportError as error:
        if extra is None:
            raise
        raise ImportError(
            f"reading {protocol}:// needs the {extra} extra. Install it with:"
            f' pip install "streamtext[{extra}]"'
        ) from error
    return (S3Store if protocol in ("s3", "s3a") else FsspecStore)(url, options)


def is_storage_failure(error: BaseException) -> bool:
    """Tell a failed read from damaged contents, which Arrow reports as a bare OSError."""
    return isinstance(error, OSError) and (type(error) is not OSError or error.errno is not None)
