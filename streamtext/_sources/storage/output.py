"""A folder that is being written. Its shards stay under hidden names until all are whole."""

import os
import posixpath
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import fsspec

from ..._base.errors import escaped, listed
from ..._base.redaction import discreetly, shown
from . import store_for
from .base import UNFINISHED
from .remote import OWN_OPTIONS


class Output:
    """Any rank may `put`. One calls `begin` before that, and `finish` after."""

    def __init__(self, folder: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
        store = store_for(folder, options)
        self._url = os.fspath(store)
        self._options = {name: each for name, each in options.items() if name not in OWN_OPTIONS}
        if store.local:
            self._filesystem, self._path = fsspec.filesystem("file"), self._url
        else:
            connect = partial(fsspec.url_to_fs, self._url, **self._options)
            self._filesystem, self._path = discreetly(connect, self._url, self._options)
        self._has_folders = not self._filesystem.async_impl  # object stores have only names

    def __str__(self) -> str:
        return escaped(shown(self._url))

    def begin(self) -> str:
        """Clear away what an earlier writer left hidden. Return how to start this one's names."""
        if self._has_folders:
            self._call("makedirs", self._path, exist_ok=True)
        for name in self._hidden_shards():
            self._call("rm_file", self._at(name))
        self.put(UNFINISHED, b"The writer of this folder has not finished.\n")
        return f"{UNFINISHED}-{uuid.uuid4().hex[:12]}"

    def put(self, name: str, data: bytes) -> None:
        self._call("pipe_file", self._at(name), data)

    def get(self, name: str) -> bytes:
        return self._call("cat_file", self._at(name))

    def finish(
        self, names: Sequence[str], extensions: Sequence[str], note: Callable[[], None]
    ) -> None:
        """Give the shards their public names, and call `note` after each.

        A shard was put as a file for each extension, and those appear in that order.
        """
        hidden = set(self._hidden_shards())
        lost = [name for name in names if any(f"{name}.{e}" not in hidden for e in extensions)]
        if lost:
            raise FileNotFoundError(
                f"{self} lacks {len(lost)} of the {len(names)} shards that were written. Use a"
                " folder that all ranks share, and that no other program is writing."
            )
        width = max(len(str(len(names))), 5)
        for number, name in enumerate(names):
            public = f"part-{number:0{width}}-of-{len(names):0{width}}"
            for extension in extensions:
                self._move(f"{name}.{extension}", f"{public}.{extension}")
            note()
        self.put("_SUCCESS", b"")
        self._call("rm_file", self._at(UNFINISHED))

    def _move(self, old: str, new: str) -> None:
        if self._has_folders:
            self._call("mv", self._at(old), self._at(new))
        else:  # their `mv` would take brackets in a name for a pattern
            self._call("cp_file", self._at(old), self._at(new))
            self._call("rm_file", self._at(old))

    def _hidden_shards(self) -> list[str]:
        """Raise if the folder holds anything else that could be data."""
        self._filesystem.invalidate_cache()
        entries = []
        with suppress(FileNotFoundError):
            entries = self._call("ls", self._path, detail=True)
        # An object store may list an empty object that stands for the folder itself.
        own = self._path.strip("/")
        paths = [e["name"] for e in entries if e["size"] or e["name"].strip("/") != own]
        names = sorted(posixpath.basename(path.rstrip("/")) for path in paths)
        if others := [name for name in names if not name.startswith((".", UNFINISHED))]:
            raise FileExistsError(
                f"{self} already holds {listed(others, 3)}. Write to a new or empty folder."
            )
        return [name for name in names if name.startswith(f"{UNFINISHED}-")]

    def _at(self, name: str) -> str:
        return posixpath.join(self._path, name)

    def _call(self, method: str, *args: Any, **options: Any) -> Any:
        action = partial(getattr(self._filesystem, method), *args, **options)
        return discreetly(action, self._url, self._options)
