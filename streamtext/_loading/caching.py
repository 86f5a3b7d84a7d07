"""`cache`: blocks as Arrow files, written by the workers and memory-mapped by the readers.

An entry's name is a hash of everything that decides its contents, so nothing is ever stale and
ranks can share a folder. An entry appears by a rename, whole or not at all.
"""

import contextlib
import hashlib
import json
import os
import threading
import time
import unicodedata
import uuid
import warnings
import zlib
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._recipe import Branch, Cache, Phase, Recipe, Written
from .._sources.base import Block, Problem, Records
from .._sources.files import FileSource
from .._util.names import call
from .._util.threads import Memo
from .reading import Marked

VERSION = 1

_SUFFIX, _PARTIAL = ".arrow", ".partial"
_ABANDONED_AFTER = 3600  # seconds
_RECOUNT_EVERY = 100  # the folder is measured again after each hundredth of its cap is written
_NOTES = b"streamtext"


def cached(recipe: Recipe, directory: str, key: str | None, max_size: int) -> Recipe:
    branches = []
    for branch in recipe.branches:
        if not isinstance(branch.source, FileSource):
            raise ValueError("cache needs files, as it cannot tell when an iterable has changed.")
        if branch.cache:
            raise ValueError("the pipe is cached already. Keep the later cache.")
        for step in branch.steps:
            if step.random:
                raise ValueError(f"cache would freeze {step.label}. Move that after cache.")
            if step.foreign and key is None:
                raise ValueError(
                    f"cache cannot tell when the function in {step.label} changes. Pass key=, such"
                    ' as key="v1", and change it whenever the function does.'
                )
        branches.append(replace(branch, cache=Cache(directory, key, max_size, len(branch.steps))))
    chain = (*recipe.chain, Written(call("cache", key=key), Phase.ROWS, decisive=False))
    return replace(recipe, branches=tuple(branches), chain=chain, previous=recipe)


class Entry(NamedTuple):
    """Where a worker is to put a block that the cache lacks."""

    path: str
    cache: Cache
    last: bool  # the block is its run's last

    def write(self, block: Block, rows: pa.RecordBatch, notes: dict[str, Any]) -> None:
        notes = {**notes, "block": [block.file, block.size, block.stored], "last": self.last}
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema.with_metadata({_NOTES: json.dumps(notes)})) as out:
            out.write_batch(rows)
        data = sink.getvalue()
        partial_path = Path(f"{self.path}.{uuid.uuid4().hex}{_PARTIAL}")
        try:
            if not _has_room(self.cache, data.size + 4):
                return
            partial_path.parent.mkdir(parents=True, exist_ok=True)
            with partial_path.open("wb") as file:
                file.write(data)
                file.write(_checksum(data))  # readers of Arrow streams ignore what follows the end
            partial_path.replace(self.path)
        except OSError as error:
            with contextlib.suppress(OSError):
                partial_path.unlink()
            message = f"cache cannot write to {self.cache.directory}: {error.strerror}"
            warnings.warn(f"{message}. Reading goes on without it.", stacklevel=1)


@dataclass(frozen=True)
class Hit:
    """Stands for a block's `decode`. Its rows have been through the cached stages already."""

    rows: pa.RecordBatch
    notes: dict[str, Any]

    def __call__(self) -> Records:
        problems = [Problem(*each) for each in self.notes["problems"]]
        return Records(self.rows, np.empty(0, np.int64), problems)


@dataclass(frozen=True)
class Miss:
    decode: Callable[[], Records]
    entry: Entry

    def __call__(self) -> Records:
        return self.decode()


def through_cache(
    branch: Branch,
    run: int,
    start: int,
    block_size: int,
    read_from: Callable[[int], Generator[Marked, None, None]],
) -> Generator[Marked, None, None]:
    """A run's blocks from `start` on. The file is opened only at the first that the cache lacks."""
    assert branch.cache
    stem = _stem(branch, branch.cache, run, block_size)
    with contextlib.ExitStack() as stack:
        blocks, passed = None, 0
        for number in count(start):
            path = f"{stem}-{number}{_SUFFIX}"
            if hit := _load(path):
                file, size, stored = hit.notes["block"]
                block: Block | None = Block(file, size, stored, hit)
                last, passed = hit.notes["last"], passed + (blocks is not None)
            else:
                blocks = blocks or stack.enter_context(contextlib.closing(read_from(number)))
                (block, last), passed = next(islice(blocks, passed, None)), 0
                if block:
                    entry = Entry(path, branch.cache, last)
                    block = block._replace(decode=Miss(block.decode, entry))
            yield block, last
            if last:
                return


def _stem(branch: Branch, cache: Cache, run: int, block_size: int) -> str:
    source = branch.source
    assert isinstance(source, FileSource)
    labels = [step.label for step in branch.steps[: cache.steps]]
    # Python's own Unicode version decides what lower-casing does.
    stages = [VERSION, unicodedata.unidata_version, branch.label, branch.splits, labels, cache.key]
    place = [source.run_identity(run, block_size), block_size]
    return os.path.join(cache.directory, _hash(stages), _hash(place))


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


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
        return Hit(rows.replace_schema_metadata(), json.loads(rows.schema.metadata[_NOTES]))
    except (OSError, pa.ArrowException):
        return None


# For each folder: its size when this process last measured it, and what it has written since.
_usage: dict[str, tuple[int, int]] = {}
_usage_lock = Memo[threading.Lock]()


def _has_room(cache: Cache, size: int) -> bool:
    """Claim room for an entry. Nothing is evicted: an epoch would evict just what comes next."""
    with _usage_lock.get(os.getpid(), threading.Lock):
        measured, since = _usage.get(cache.directory, (0, cache.max_size + 1))
        if since * _RECOUNT_EVERY > cache.max_size:
            measured, since = _measure(cache.directory), 0
        # A refusal counts too, so that room made by deleting files is noticed.
        _usage[cache.directory] = measured, since + size
        return measured + since + size <= cache.max_size


def _measure(directory: str) -> int:
    """The bytes in the cache, after clearing away what killed processes left half-written."""
    total = 0
    for path in Path(directory).glob(f"*/*{_SUFFIX}*"):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if path.suffix == _PARTIAL and time.time() - status.st_mtime > _ABANDONED_AFTER:
                path.unlink()
            else:
                total += status.st_size
    return total
