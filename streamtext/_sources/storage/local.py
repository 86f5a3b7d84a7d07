"""The local disk. It is listed with `os`, at a few microseconds a file."""

import glob
import os
import stat
from collections.abc import Iterator, Sequence

from ..._errors import DataError
from .base import File, Store, is_pattern, no_match, visible


class LocalStore(Store):
    local = True

    def list(self) -> Sequence[File]:
        return [*self._files()]

    def first(self) -> File:
        # Nothing is kept, so files may still be written between building a pipe and reading it.
        return next(self._files())

    def _files(self) -> Iterator[File]:
        found = False
        for path in visible((name.replace(os.sep, "/") for name in self._names()), self._url):
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                found = True
                yield File(path, status.st_size, str(status.st_mtime_ns), path, self)
            elif not stat.S_ISDIR(status.st_mode):
                raise DataError(
                    f"{path} is not a regular file. Save it to one, or wrap it with from_iterable."
                )
        if not found:
            raise no_match(self._url)

    def _names(self) -> Sequence[str]:
        if os.path.isdir(self._url):
            return [*_walk(self._url, ())]
        if os.path.exists(self._url):
            return [self._url]
        if is_pattern(self._url):
            return glob.glob(self._url, recursive=True)
        raise FileNotFoundError(f"{self._url}: no such file or folder")

    def read(self, file: File, start: int, stop: int) -> bytes:
        with open(file.path, "rb", buffering=0) as opened:  # a buffer would cost two more calls
            opened.seek(start)
            data = opened.read(stop - start)
            while len(data) < stop - start and (more := opened.read(stop - start - len(data))):
                data += more
            status = os.fstat(opened.fileno())
        if (status.st_size, str(status.st_mtime_ns)) != (file.size, file.version):
            raise file.changed()
        return data


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """Every file below, following links."""
    real = os.path.realpath(folder)
    if real in above:
        raise DataError(f"{folder} links to a folder that holds it. Remove it, or use a glob.")
    for entry in list(os.scandir(folder)):
        if not entry.is_dir():
            yield entry.path
        elif not entry.name.startswith((".", "_")):
            yield from _walk(entry.path, (*above, real))
