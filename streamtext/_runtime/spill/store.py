"""One run's blocks on disk: pickled end to end, as a worker would get them, and an index.

The index appears by a rename, once the blocks are whole. Only a running job reads a spill, so the
format is free to change.
"""

import errno
import hashlib
import os
import pickle
import secrets
import shutil
import sys
from array import array
from collections.abc import Generator
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np
import pyarrow as pa

from ..._base.errors import escaped
from ..._sources.base import Source
from ..._sources.files import FileSource
from ..._stages.recipe import Branch, Recipe
from ..._stored import caches
from ..cache import Hit, Miss, blocks_of, through_cache
from ..fetch import Marked
from ..plan import Sizes, Spills
from ..reporting.stats import bar_of
from .folders import Folder, locked, root_for

_JUDGED_AFTER = 8 << 20  # bytes written, from which the whole size is foreseen

# A source's spills last as long as it does, and so over all the epochs of its pipes.
_held: "WeakKeyDictionary[Source, dict[Any, Spill]]" = WeakKeyDictionary()


def open_spills(
    recipe: Recipe, sizes: tuple[Sizes, ...], keeper: str | None = None, progress: bool = True
) -> Spills:
    """Find or write each spill that the sizes ask for."""
    spills: dict[int, dict[int, Spill]] = {}
    for number, (branch, own) in enumerate(zip(recipe.branches, sizes, strict=True)):
        for bundle in own.spilled or ():
            runs = range(*branch.source.bundles(own.block, own.bundle)[bundle : bundle + 2])
            spill = _opened(branch, runs, own.block, progress)
            if keeper:
                spill.folder.keep_for(keeper)
            spills.setdefault(number, {})[bundle] = spill
    return spills


def _opened(branch: Branch, runs: range, block_size: int, progress: bool) -> "Spill":
    source = branch.source
    assert isinstance(source, FileSource)
    if not branch.cache:  # which opens no file either, once it is full
        for file in source.files_of(runs[0], block_size):
            file.read(0, 1)  # raises if it has changed since it was listed
    root = root_for(branch.spill)
    cached = branch.cache and caches.folder_of(branch, branch.cache)
    held = _held.setdefault(source, {})
    key = (root, runs, block_size, cached)
    if key not in held or not held[key].is_whole():  # something may clean the temporary folder
        folder = Folder(root, _name(branch, source, runs, block_size, cached))
        try:
            held[key] = Spill(folder, branch, runs, block_size, progress)
        except BaseException:
            folder.release()
            raise
    return held[key]


def _name(branch: Branch, source: FileSource, runs: range, block_size: int, cached: Any) -> str:
    """The same in two processes only if their blocks are sure to be."""
    files = [file for run in runs for file in source.files_of(run, block_size)]
    if not all(file.version for file in (*files, source.files[0])):
        return secrets.token_hex(12)
    try:
        # A function's name does not say what it does, and it may go by the program's arguments.
        function = source.function and [cloudpickle.dumps(source.function), sys.argv]
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError):
        return secrets.token_hex(12)
    contents = [(source.run_identity(run, block_size), source.setting(files[0])) for run in runs]
    reader = [branch.call.name, branch.call.stored, function]
    facts = [_code(), reader, contents, block_size, cached]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]


@cache
def _code() -> list[Any]:
    """Pickles name functions and classes, so only one installation may share them."""
    return [__file__, os.stat(__file__).st_mtime_ns, sys.version, pa.__version__, np.__version__]


class Spill:
    """Any thread may read it. It must not refer to its source, whose end is what releases it."""

    def __init__(
        self, folder: Folder, branch: Branch, runs: range, block_size: int, progress: bool
    ) -> None:
        self.folder = folder
        self._runs = runs
        self._block_size = block_size
        self._blocks = folder.path / "blocks"
        self._index = folder.path / "index"
        self._blocks.touch(0o600)
        with locked(self._blocks):
            if not self._index.exists():
                self._write(branch, progress)
        index = np.fromfile(self._index, np.int64).reshape(-1, 2)
        self._edges = np.concatenate([[0], index[:, 0]])
        self.sizes = index[:, 1]  # of each block

    def is_whole(self) -> bool:
        return self._blocks.exists() and self._index.exists()

    def read(self, branch: Branch, number: int) -> Generator[Marked, None, None]:
        """One block, as a run of its own."""
        if number >= len(self.sizes):
            yield None, True
            return

        def read_from(first: int) -> Generator[Marked, None, None]:
            start, stop = self._edges[first : first + 2].tolist()
            if start == stop:  # the cache had it then, and has lost it since
                yield from blocks_of(branch, self._runs, self._block_size, first, cached=False)
                return
            with self._blocks.open("rb") as file:
                file.seek(start)
                block = pickle.load(file)
            yield block, first == len(self.sizes) - 1

        if branch.cache:
            blocks = through_cache(branch, self._runs, number, self._block_size, read_from)
        else:
            blocks = read_from(number)
        with closing(blocks):
            block, _ = next(blocks)
        yield block, True

    def _write(self, branch: Branch, progress: bool) -> None:
        source = branch.source
        assert isinstance(source, FileSource)
        name = escaped(source.locate(self._runs[0], self._block_size)[0].name)
        listed = int(source.runs(self._block_size)[self._runs.start : self._runs.stop].sum())
        index = array("q")  # where each block ends, and its size
        done = 0
        try:
            with (
                self._blocks.open("wb") as file,
                bar_of(f"unpacking {name}", listed, "B", progress) as show,
                closing(blocks_of(branch, self._runs, self._block_size)) as blocks,
            ):
                for block, _ in blocks:
                    if block is None:
                        break
                    if block.stored and done and file.tell() >= _JUDGED_AFTER:
                        _check_room(self.folder.path, file.tell() * (listed - done) // done)
                    if isinstance(block.decode, Miss):
                        block = block._replace(decode=block.decode.decode)
                    if not isinstance(block.decode, Hit):
                        cloudpickle.dump(block, file, pickle.HIGHEST_PROTOCOL)
                    index.extend([file.tell(), block.size])
                    done += block.stored
                    if show:
                        show(done)
            unfinished = self._index.with_suffix(".part")
            unfinished.write_bytes(index)
            unfinished.replace(self._index)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            os.truncate(self._blocks, 0)
            raise OSError(
                error.errno,
                f"{name} can be read only from its start, so shuffle unpacks it, but"
                f" {self.folder.path.parent} has too little room: {error.strerror}. Pass a larger"
                ' disk as shuffle(spill="folder"), or shard the file once with write_parquet. If'
                " its rows are in random order already, pass shuffle(spill=False).",
            ) from None


def _check_room(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        amounts = f"about {needed / 1e6:,.0f} MB more are needed, and {free / 1e6:,.0f} MB are free"
        raise OSError(errno.ENOSPC, amounts)
