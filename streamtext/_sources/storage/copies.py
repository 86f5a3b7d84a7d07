"""`simplecache::` URLs: each file is copied whole to the local disk, and read from there.

fsspec's own cache would serve a copy that is out of date, or one that is still being written.
"""

import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

from ..._base.threads import Memo
from ..._base.writing import write_whole
from .base import File, Store
from .remote import OWN_OPTIONS


class CopyingStore(Store):
    seeks = False

    def __init__(
        self,
        url: str,
        options: Mapping[str, Any],
        store_for: Callable[[str, Mapping[str, Any]], Store],
    ) -> None:
        super().__init__(url)
        # As in fsspec, each link's options lie under its protocol, and the rest are the first's.
        own, source = {**options, **options.get("simplecache", {})}, url.partition("::")[2]
        protocol = source.partition(":")[0]
        theirs = {**own.get("target_options", {}), **options.get(protocol, {})}
        later = [link.partition("://")[0] for link in source.split("::")[1:]]
        theirs |= {name: options[name] for name in [*OWN_OPTIONS, *later] if name in options}
        self._source = store_for(source, theirs)
        folder = own.get("cache_storage", "TMP")
        folder = folder[-1] if isinstance(folder, list | tuple) else folder
        self._folder = None if folder == "TMP" else os.path.abspath(folder)
        self._memo: Memo[Any] = Memo()

    def list(self) -> Sequence[File]:
        return [replace(file, store=self) for file in self._source.list()]

    def read(self, file: File, start: int, stop: int) -> bytes:
        folder = self._folder or self._memo.get("folder", self._temporary_folder)
        key = repr((file.path, file.size, file.version))
        copy = Path(folder, hashlib.sha256(key.encode()).hexdigest())
        with self._memo.get((os.getpid(), key), threading.Lock):
            if not copy.exists() or copy.stat().st_size != file.size:
                with closing(replace(file, store=self._source).pieces()) as pieces:
                    write_whole(copy, pieces)
        with copy.open("rb") as opened:
            opened.seek(start)
            return opened.read(stop - start)

    def _temporary_folder(self) -> str:
        folder = tempfile.mkdtemp(prefix="streamtext-")
        # Unlike weakref's, this runs when a worker exits, and never in a child of its maker.
        Finalize(self, shutil.rmtree, (folder, True), exitpriority=0)
        return folder
