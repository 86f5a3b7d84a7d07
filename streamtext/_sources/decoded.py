"""A format as one function, `decode(file, name)`. Each file is a run."""

import io
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, BinaryIO

from .._base.names import name_of
from .base import Block
from .blocks import Blocks
from .files import FileSource, Paths
from .storage import File
from .unpacking import Unpacked

Decode = Callable[[BinaryIO, str], Iterable[Any]]

_BUFFER = 256 << 10


class DecodedSource(FileSource):
    """For a built-in format. `decode` is thread-safe, and `label` names it in errors."""

    def __init__(self, paths: Paths, decode: Decode, label: str, **options: Any) -> None:
        super().__init__(paths, **options)
        self._decode, self.label = decode, label
        self._blocks = Blocks(label, self.columns, files=True)

    def setting(self, file: File) -> dict[str, Any]:
        return {}

    def _divide(self, file: File, block_size: int) -> Sequence[int]:
        return [file.size]

    def _read(self, file: File, part: int, block_size: int) -> Generator[Block, None, None]:
        counted = 0
        with opened(file, file.size) as buffered:
            raw = buffered.raw
            decode = partial(self._decode, buffered, file.name)
            try:
                with closing(self._blocks.of(file.name, decode, block_size)) as blocks:
                    for block in blocks:
                        if raw.failure:
                            break
                        consumed = min(raw.consumed, file.size)
                        yield block._replace(stored=consumed - counted)
                        counted = consumed
            except Exception:
                if not raw.failure:
                    raise
        # `decode` may have caught it, or taken it for a fault in the format.
        if raw.failure:
            raise raw.failure


class UserFileSource(DecodedSource):
    def __init__(self, paths: Paths, decode: Decode, **options: Any) -> None:
        if not callable(decode):
            raise TypeError(f"read_files: decode must be a function, got a {type(decode).__name__}")
        super().__init__(paths, decode, f"read_files({name_of(decode)})", **options)
        self.function = decode

    def readers(self) -> int:
        return 1  # the function may not be thread-safe


def opened(file: File, ahead: int) -> "io.BufferedReader[_Opened]":
    """The file, unpacked. `ahead` bytes are fetched before they are asked for."""
    return io.BufferedReader(_Opened(Unpacked(file, ahead)), _BUFFER)


class _Opened(io.RawIOBase):
    """The file that `decode` reads. It remembers a failure to fetch or unpack."""

    def __init__(self, unpacked: Unpacked) -> None:
        self._unpacked, self._raw = unpacked, unpacked.raw
        self.consumed = 0  # of the file's own bytes
        self.failure: Exception | None = None

    def read(self, size: int = -1) -> bytes:
        start = self._raw.tell()
        try:
            data = self._unpacked.read(size)
        except Exception as error:
            self.failure = self.failure or error
            raise
        self.consumed += self._raw.tell() - start
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(partial(self.read, _BUFFER), b""))

    def seek(self, offset: int, whence: int = 0) -> int:
        if not self.seekable():
            raise io.UnsupportedOperation("a compressed file cannot seek")
        before, after = self._raw.tell(), self._raw.seek(offset, whence)
        if after < 0:  # as a real file does, which zipfile relies on
            self._raw.seek(before)
            raise OSError("cannot seek to before the start of the file")
        if after != before:
            self._raw.expect([])  # pieces that were fetched ahead and skipped would pile up
        return after

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._unpacked.codec is None

    def close(self) -> None:
        self._raw.close()
        super().close()
