"""Finding files that belong with those that were asked for, such as an index beside its data."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from . import store_for
from .base import File, Store

# What follows the name: a web address's query, or the archive that an fsspec chain opens.
_AFTER_THE_NAME = re.compile(r"(?s)((?:simplecache::)?https?://[^?]*)(\?.*)|(\w+://.*?)(::.*)")


def siblings(store: Store, old: str, new: str, options: Mapping[str, Any]) -> Sequence[File]:
    """What the store's path or glob lists with the ending `new` in place of `old`, if anything."""
    url = os.fspath(store)
    parts = _AFTER_THE_NAME.fullmatch(url)
    name, rest = filter(None, parts.groups()) if parts else (url, "")
    if not name.endswith(old):
        return []
    try:
        return store_for(name.removesuffix(old) + new + rest, options).list()
    except (FileNotFoundError, PermissionError):  # a bucket that hides its keys gives the latter
        return []
