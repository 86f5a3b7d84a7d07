"""The functions that start a pipe. Each is lazy: rows are read when the pipe is iterated."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from ._pipe import DataPipe
from ._recipe import Recipe
from ._sources.csv import CsvSource
from ._sources.files import WINDOW_SIZE, Paths
from ._sources.iterable import WINDOW_ROWS, IterableSource
from ._sources.parquet import ParquetSource
from ._sources.storage import store_for
from ._sources.textfiles import MAX_RECORD_SIZE
from ._util.names import call

OnError = Literal["raise", "skip"]


def read_csv(
    paths: Paths,
    *,
    names: Iterable[str] | None = None,
    columns: str | Iterable[str] | None = None,
    types: Mapping[str, type] | None = None,
    delimiter: str | None = None,
    quoting: bool | None = None,
    encoding: str | None = None,
    sequential: bool = False,
    max_record_size: int = MAX_RECORD_SIZE,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read CSV or TSV from a path, URL, glob, folder or list of them.

    `names` means that the files have no header. Cells are strings unless `types` maps their
    column to int, float or bool. `sequential` reads each file from its start, as one run.

    >>> sorted(next(iter(st.read_csv("data/topics.csv"))))
    ['label', 'text']
    """
    source = CsvSource(
        paths,
        names=names,
        columns=columns,
        types=types,
        delimiter=delimiter,
        quoting=quoting,
        encoding=encoding,
        sequential=sequential,
        max_record_size=max_record_size,
        storage_options=storage_options,
        on_error=on_error,
        window_size=window_size,
    )
    label = call(
        "read_csv",
        names=source.names,
        columns=source.columns,
        types=source.types or None,
        delimiter=delimiter,
        quoting=None if quoting is None else int(quoting),
        encoding=source.encoding,
        sequential=sequential,
    )
    return DataPipe(Recipe.of(source, label))


def read_parquet(
    paths: Paths,
    *,
    columns: str | Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read Parquet from a path, URL, glob, folder or list of them. Only `columns` are fetched.

    >>> import pyarrow as pa, pyarrow.parquet as pq
    >>> pq.write_table(pa.table({"id": [7], "text": ["hello"]}), "notes.parquet")
    >>> list(st.read_parquet("notes.parquet", columns="text"))
    [{'text': 'hello'}]
    """
    source = ParquetSource(
        paths,
        columns=columns,
        storage_options=storage_options,
        on_error=on_error,
        window_size=window_size,
    )
    return DataPipe(Recipe.of(source, call("read_parquet", columns=source.columns)))


def from_iterable(
    iterable: Iterable[Any] | Callable[[], Iterable[Any]],
    *,
    names: Iterable[str] | None = None,
    sharded: bool | None = None,
    window_size: int = WINDOW_ROWS,
) -> DataPipe:
    """Read dicts, strings (as column "text") or tuples (with `names`) from Python.

    Give something that can be iterated again in the same order, or a function that returns an
    iterator. `sharded` says that it divides itself among ranks and workers. `window_size` counts
    rows.

    >>> list(st.from_iterable([(1, "good")], names=["label", "text"]))
    [{'label': 1, 'text': 'good'}]
    """
    source = IterableSource(iterable, names, sharded, window_size)
    label = call("from_iterable", names=source.peek_columns(), sharded=sharded)
    return DataPipe(Recipe.of(source, label))


def read_any(paths: Paths, **options: Any) -> DataPipe:
    """Read with whichever reader suits the first file."""
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    first = store_for(os.fspath(paths[0]), options.get("storage_options") or {}).list()[0]
    return (read_parquet if first.read(0, 4) == b"PAR1" else read_csv)(paths, **options)
