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
from ..._base.writing import PARTIAL
from . import store_for
from .base import UNFINISHED
from .remote import OWN_OPTIONS

SUCCESS = "_SUCCESS"  # the file that marks a finished folder, as Spark's does


def public_names(count: int) -> list[str]:
    """With no extension. They sort in order, and any one tells a reader how many there are."""
    width = max(len(str(count)), 5)
    return [f"part-{number:0{width}}-of-{count:0{width}}" for number in range(count)]


class Output:
    """Any rank may `put`. For a folder written in one go, one calls `begin` and `finish`."""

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
        self.create()
        for name in self._hidden_shards():
            self.remove(name)
        self.mark_unfinished()
        return _hidden_name()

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
        for name, public in zip(names, public_names(len(names)), strict=True):
            for extension in extensions:
                self.move(f"{name}.{extension}", f"{public}.{extension}")
            note()
        self.put(SUCCESS, b"")
        self.remove(UNFINISHED)

    def create(self) -> None:
        if self._has_folders:
            self._call("makedirs", self._path, exist_ok=True)

    def mark_unfinished(self) -> None:
        self.put(UNFINISHED, b"The writer of this folder has not finished.\n")

    def put(self, name: str, data: bytes) -> None:
        self._call("pipe_file", self._at(name), data)

    def put_whole(self, name: str, data: bytes) -> None:
        """Nothing has that name until all is written, as with any object of an object store."""
        first = _hidden_name() + PARTIAL if self._has_folders else name
        self.put(first, data)
        if first != name:
            self.move(first, name)

    def get(self, name: str) -> bytes:
        return self._call("cat_file", self._at(name))

    def move(self, name: str, new: str) -> None:
        if self._has_folders:
            self._call("mv", self._at(name), self._at(new))
        else:  # their `mv` would take brackets in a name for a pattern
            self._call("cp_file", self._at(name), self._at(new))
            self._call("rm_file", self._at(name))

    def remove(self, name: str) -> None:
        """If it is there."""
        with suppress(FileNotFoundError):
            self._call("rm_file", self._at(name))

    def names(self) -> list[str]:
        """Of all that it holds at this moment."""
        self._filesystem.invalidate_cache()
        entries = []
        with suppress(FileNotFoundError):
            entries = self._call("ls", self._path, detail=True)
        self._filesystem.invalidate_cache()  # or it would deny a file that comes later
        # An object store may list an empty object that stands for the folder itself.
        own = self._path.strip("/")
        paths = [e["name"] for e in entries if e["size"] or e["name"].strip("/") != own]
        return sorted(posixpath.basename(path.rstrip("/")) for path in paths)

    def _hidden_shards(self) -> list[str]:
        """Raise if the folder holds anything else that could be data."""
        names = self.names()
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


def _hidden_name() -> str:
    return f"{UNFINISHED}-{uuid.uuid4().hex[:12]}"
