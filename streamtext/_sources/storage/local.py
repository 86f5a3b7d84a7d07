"""The local disk. It is listed with `os`, at a few microseconds a file.

`glob`, `os.walk` and `os.path.exists` take a folder that cannot be read for an empty one.
"""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch

from ..._base.errors import DataError, escaped
from .base import File, Store, check_shards, is_pattern, no_match, split_pattern, visible

# The last two are what a system says to a pattern that could not be a name.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.EINVAL, errno.ENAMETOOLONG)
_TO_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class LocalStore(Store):
    local = True

    def list(self) -> Sequence[File]:
        return [*self._files()]

    def first(self) -> File:
        # Nothing is kept, so files may still be written between building a pipe and reading it.
        return next(self._files())

    def _files(self) -> Iterator[File]:
        found = False
        paths = visible((name.replace(os.sep, "/") for name in self._names()), self._url)
        check_shards(paths, self._url)
        for path in paths:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                found = True
                yield File(path, status.st_size, str(status.st_mtime_ns), path, self)
            elif not stat.S_ISDIR(status.st_mode):
                remedy = "Save it to one, or wrap it with from_iterable."
                raise DataError._about(path, "is not a regular file.", remedy)
        if not found:
            raise no_match(self._url)

    def _names(self) -> Sequence[str]:
        if _is_folder(self._url):
            return [*_walk(self._url, ())]
        if os.path.exists(self._url):
            return [self._url]
        if is_pattern(self._url):
            root, parts = split_pattern(self._url)
            return [*set(_glob(root, parts, self._url))] if _is_folder(root) else []
        raise FileNotFoundError(f"{escaped(self._url)}: no such file or folder")

    def read(self, file: File, start: int, stop: int) -> bytes:
        opened = os.open(file.path, _TO_READ)  # a file object would cost more calls
        try:
            if start:
                os.lseek(opened, start, os.SEEK_SET)
            data = os.read(opened, stop - start)
            while len(data) < stop - start and (more := os.read(opened, stop - start - len(data))):
                data += more
            status = os.fstat(opened)
        finally:
            os.close(opened)
        if (status.st_size, str(status.st_mtime_ns)) != (file.size, file.version):
            raise file.changed()
        return data


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.stat(path).st_mode)
    except OSError as error:
        if error.errno in _ABSENT:
            return False
        raise _unreadable(path, error) from None


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError as error:
        raise _unreadable(folder, error) from None


def _unreadable(path: str, error: OSError) -> OSError:
    remedy = "Make it readable, or use a glob that leaves it out"
    return OSError(error.errno, f"{escaped(path)} cannot be listed: {error.strerror}. {remedy}.")


def _enter(folder: str, above: tuple[str, ...]) -> tuple[str, ...]:
    real = os.path.realpath(folder)
    if real in above:
        remedy = "Remove it, or use a glob without **."
        raise DataError._about(folder, "links to a folder that holds it.", remedy)
    return (*above, real)


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """Every file below, following links."""
    above = _enter(folder, above)
    for entry in _entries(folder):
        if not entry.is_dir():
            yield entry.path
        elif not entry.name.startswith((".", "_")):
            yield from _walk(entry.path, above)


def _glob(
    folder: str, parts: Sequence[str], asked: str, above: tuple[str, ...] = ()
) -> Iterator[str]:
    """What `glob.glob` finds. Only folders that could hold a visible match are opened."""
    part, *rest = parts
    if part == "**":
        above = _enter(folder, above)
        yield from _glob(folder, rest or ["*"], asked, above)
        rest = [part, *rest]
    if is_pattern(part):
        paths = [
            entry.path
            for entry in _entries(folder)
            if fnmatch(entry.name, part) and (part[0] == "." or entry.name[0] != ".")
        ]
    else:
        path = os.path.join(folder, part)
        paths = [path] if _is_folder(path) or os.path.lexists(path) else []
    if not rest:
        yield from paths
        return
    for path in filter(_is_folder, visible(paths, asked)):
        yield from _glob(path, rest, asked, above)
