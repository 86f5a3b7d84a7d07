"""`cache`: blocks as Arrow files, written by the workers and memory-mapped by the readers.

An entry's name is a hash of its stages and its place in a file, and its notes hold whatever else
decides its rows, such as the types that another file gave. So nothing is ever stale, and ranks can
share a folder. An entry appears by a rename, whole or not at all.

An entry is an Arrow stream, then each row's position as an int64 if its notes say "placed", and
then a checksum. Readers of Arrow streams ignore what follows the end.
"""

import contextlib
import json
import math
import os
import threading
import time
import warnings
import zlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._base.arrays import Array
from .._base.threads import Memo
from .._base.writing import PARTIAL, write_whole
from .._sources.base import Block, Records
from .._sources.files import FileSource
from .._stages.lineage import Lineage
from .._stages.recipe import Branch, Cache
from .._stored import caches
from .._stored.problems import problem_of
from .fetch import Marked, mark_last

_SUFFIX = ".arrow"
_ABANDONED_AFTER, _RECOUNT_AFTER = 3600, 60  # seconds
_RECOUNTS = 100  # the folder is also measured after each hundredth of its cap is written
_NOTES = b"streamtext"


class Entry(NamedTuple):
    """Where a worker is to put a block that the cache lacks."""

    path: str
    cache: Cache
    last: bool  # the block is its run's last
    setting: str  # a hash of the source's

    def write(
        self, block: Block, rows: pa.RecordBatch, lineage: Lineage, notes: dict[str, Any]
    ) -> None:
        notes = {**notes, "block": [block.file, block.size, block.stored], "last": self.last}
        notes |= {"setting": self.setting, "revision": caches.REVISION, "files": block.files}
        notes |= {"placed": lineage.positions is not None, "lost_by": lineage.lost_by}
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema.with_metadata({_NOTES: json.dumps(notes)})) as out:
            out.write_batch(rows)
        if lineage.positions is not None:
            sink.write(lineage.positions.astype("<i8"))
        data = sink.getvalue()
        folder = _folders.get(
            (os.getpid(), self.cache.directory), lambda: _Folder(self.cache.directory)
        )
        try:
            folder.add(Path(self.path), [data, _checksum(data)], self.cache.max_size)
        except OSError as error:
            message = f"cache cannot write to {self.cache.directory}: {error.strerror}"
            warnings.warn(f"{message}. Reading goes on without it.", stacklevel=1)


@dataclass(frozen=True)
class Hit:
    """Stands for a block's `decode`. Its rows have been through the cached stages already."""

    rows: pa.RecordBatch
    notes: dict[str, Any]
    positions: Array | None

    def lineage(self) -> Lineage:
        return Lineage(self.positions, self.notes.get("lost_by", caches.NO_POSITIONS))

    def __call__(self) -> Records:
        problems = [problem_of(each) for each in self.notes["problems"]]
        return Records(self.rows, np.empty(0, np.int64), problems)


@dataclass(frozen=True)
class Miss:
    decode: Callable[[], Records]
    entry: Entry

    def __call__(self) -> Records:
        return self.decode()


def blocks_of(
    branch: Branch, runs: range, block_size: int, start: int = 0, *, cached: bool = True
) -> Generator[Marked, None, None]:
    """A bundle's blocks on the caller's thread, from the cache if there is one."""

    def read_from(first: int) -> Generator[Marked, None, None]:
        return mark_last(branch.source.read_bundle(runs, block_size), first, threading.Event())

    if cached and branch.cache:
        return through_cache(branch, runs, start, block_size, read_from)
    return read_from(start)


def through_cache(
    branch: Branch,
    runs: range,
    start: int,
    block_size: int,
    read_from: Callable[[int], Generator[Marked, None, None]],
) -> Generator[Marked, None, None]:
    """A bundle's blocks from `start` on. No file is opened until the cache lacks one."""
    source = branch.source
    assert branch.cache
    assert isinstance(source, FileSource)
    (identity, (facts, implied)), *others = (
        (source.run_identity(run, block_size), caches.setting_of(source, run, block_size))
        for run in runs
    )
    identity = [*identity, *others]
    stem = os.path.join(
        caches.folder_of(branch, branch.cache), caches.hashed([identity, block_size])
    )
    setting = caches.hashed(facts)
    with contextlib.ExitStack() as stack:
        blocks, passed = None, 0
        for number in count(start):
            path = f"{stem}-{number}{_SUFFIX}"
            hit = _load(path)
            fits = hit and hit.notes.get("setting", implied and setting) == setting
            if (
                hit
                and fits
                and not caches.is_altered(hit.rows, hit.notes, source, runs[0], block_size)
            ):
                file, size, stored = hit.notes["block"]
                block: Block | None = Block(file, size, stored, hit, hit.notes.get("files", ()))
                last, passed = hit.notes["last"], passed + (blocks is not None)
            else:
                blocks = blocks or stack.enter_context(contextlib.closing(read_from(number)))
                (block, last), passed = next(islice(blocks, passed, None)), 0
                if block:
                    entry = Entry(path, branch.cache, last, setting)
                    block = block._replace(decode=Miss(block.decode, entry))
            yield block, last
            if last:
                return


def _checksum(data: pa.Buffer) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def _load(path: str) -> Hit | None:
    """None if the entry is missing or damaged, in which case it is written again."""
    try:
        with pa.memory_map(path) as mapped:
            data = mapped.read_buffer()
        if data.size < 4 or data[-4:].to_pybytes() != _checksum(data[:-4]):
            return None
        rows = pa.ipc.open_stream(data).read_next_batch()
        notes, start = json.loads(rows.schema.metadata[_NOTES]), data.size - 4 - 8 * len(rows)
        positions = np.frombuffer(data, "<i8", len(rows), start) if notes.get("placed") else None
        return Hit(rows.replace_schema_metadata(), notes, positions)
    except (OSError, pa.ArrowException):
        return None


class _Folder:
    """A cache's size as this process knows it. Others write too, so it is often measured again."""

    def __init__(self, directory: str) -> None:
        self._directory, self._lock = directory, threading.Lock()
        self._measured, self._written, self._when = 0, 0, -math.inf

    def add(self, path: Path, parts: Sequence[Any], max_size: int) -> None:
        """Write the file if it fits. Nothing is evicted: an epoch would evict what comes next."""
        size = sum(map(len, parts))
        with self._lock:
            now = time.monotonic()
            if self._written * _RECOUNTS > max_size or now - self._when > _RECOUNT_AFTER:
                self._measured, self._written, self._when = _measure(self._directory), 0, now
            if self._measured + self._written + size <= max_size:
                write_whole(path, parts)
                self._written += size


_folders = Memo[_Folder]()


def _measure(directory: str) -> int:
    """The bytes in the cache, after clearing away what killed processes left half-written."""
    total = 0
    for path in Path(directory).glob(f"*/*{_SUFFIX}*"):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if path.suffix == PARTIAL and time.time() - status.st_mtime > _ABANDONED_AFTER:
                path.unlink()
            else:
                total += status.st_size
    return total
