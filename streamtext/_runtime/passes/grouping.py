"""The pass of `deduplicate` and `exclude`. Each row's hash goes to disk, and DuckDB groups them.

DuckDB sees only numbers, under names of ours, so nothing of the user's is ever part of a query.
"""

import errno
import os
import secrets
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, to_arrow, to_numpy
from ..._base.errors import at_least
from ..._stages.call import Call
from ..._stages.recipe import Recipe
from ..._stages.rows.duplicates import Found, add_hashing, check_comparable
from ..cores import own_cores
from ..spill.folders import Folder, root_for
from .counting import Counting, every_chunk

_REPEATED = """
    SELECT high, low, arg_min(place, number) FROM hashes
    GROUP BY high, low HAVING count(*) > 1 ORDER BY high, low
"""
_DISTINCT = "SELECT DISTINCT high, low FROM hashes ORDER BY high, low"

_LEAST_MEMORY = 256 << 20
_MEMORY_PER_THREAD = 256 << 20
_RESULT_ROWS = 1 << 16  # taken from DuckDB at a time
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Resources:
    memory_limit: int
    spill: str | os.PathLike[str] | None
    num_workers: int
    progress: bool

    def __post_init__(self) -> None:
        at_least(_LEAST_MEMORY, memory_limit=self.memory_limit)
        at_least(0, num_workers=self.num_workers)
        if not isinstance(self.spill, str | os.PathLike | None) or "://" in str(self.spill):
            raise ValueError("spill must be a local or mounted folder")

    @property
    def root(self) -> Path:
        return root_for(self.spill is None or os.path.abspath(os.path.expanduser(self.spill)))


def deduplicating(recipe: Recipe, columns: tuple[str, ...], how: Resources) -> Call:
    """The call, with the values that are repeated."""
    call = Call("deduplicate", {"columns": columns}, bare=1)
    hashing = add_hashing(recipe, call, columns, placed=True)
    if mix := recipe.mix:  # a pipe that is never read must not take values from those that are
        order = sorted(range(len(mix.weights)), key=lambda number: not mix.weights[number])
        hashing = replace(hashing, branches=tuple(hashing.branches[number] for number in order))
    return call.changed(repeated=_found(hashing, call.name, _REPEATED, how))


def excluding(recipe: Recipe, other: Recipe, columns: tuple[str, ...], how: Resources) -> Call:
    """The call, with the values that `other` has."""
    call = Call("exclude", {"columns": columns}, bare=1)
    recipe.require(call, columns)
    check_comparable(recipe, other, columns)
    try:
        hashing = add_hashing(other, call, columns, placed=False)
    except ValueError as error:
        raise ValueError(f"in the other pipe, {error}") from None
    found = _found(hashing, call.name, _DISTINCT, how)
    return Call(call.name, {"other": found, "columns": columns}, bare=2)


def _found(hashing: Recipe, stage: str, query: str, how: Resources) -> Found:
    try:
        import duckdb
    except ImportError as error:
        raise ImportError(f"{stage} needs pip install 'streamtext[duckdb]'") from error
    folder = Folder(how.root, secrets.token_hex(12))
    try:
        hashes = folder.path / "hashes"
        with every_chunk(hashing, stage, Counting(how.num_workers, how.progress)) as chunks:
            any_rows = _write_numbered(chunks, hashes)
        if not any_rows:
            return Found(np.empty((0, 3), np.uint64))
        with (
            duckdb.connect(config=_settings(folder.path, how.memory_limit)) as connection,
            pa.OSFile(str(hashes)) as file,
            tempfile.TemporaryFile(dir=how.root.parent) as table,
        ):
            connection.execute("SET enable_progress_bar = false")
            connection.register("hashes", pa.ipc.open_stream(file).__arrow_c_stream__())
            return Found(_mapped(connection.sql(query).to_arrow_reader(_RESULT_ROWS), table))
    except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
        if isinstance(error, OSError) and error.errno not in _DISK_FULL:
            raise
        cause = str(error).partition("\n")[0]
        raise OSError(
            errno.ENOSPC,
            f"{stage} has too little room in {how.root.parent} ({cause}). Pass a folder on a larger"
            " disk as spill=, or raise memory_limit.",
        ) from error
    finally:
        folder.release()


def _write_numbered(chunks: Iterable[pa.RecordBatch], path: Path) -> bool:
    """As an Arrow stream, with each row's "number". False if there are none."""
    count = 0
    with path.open("wb") as file:
        for rows in chunks:
            rows = rows.append_column("number", to_arrow(np.arange(count, count + len(rows))))
            if not count:
                file.write(rows.schema.serialize())
            file.write(rows.serialize())
            count += len(rows)
    return count > 0


def _settings(folder: Path, memory_limit: int) -> dict[str, Any]:
    own = memory_limit // 2  # DuckDB counts only its buffers, and the reading has used some too
    return {
        "memory_limit": f"{own}B",
        "threads": min(max(own // _MEMORY_PER_THREAD, 1), own_cores()),
        "temp_directory": str(folder / "groups"),
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }


def _mapped(result: pa.RecordBatchReader, file: IO[bytes]) -> Array:
    """The file has no name, so the system frees it with the last process that maps it."""
    width = len(result.schema)
    for rows in result:
        file.write(np.column_stack([to_numpy(column) for column in rows.columns]).data)
    file.flush()
    if not file.tell():
        return np.empty((0, width), np.uint64)
    return np.asarray(np.memmap(file, np.uint64, "r")).reshape(-1, width)
