"""The readers of files that store columns."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._sources.files import WINDOW_SIZE, OnError, Paths
from ..._sources.formats.arrow import ArrowSource
from ..._sources.formats.parquet import ParquetSource
from ..pipe import DataPipe
from .start import pipe_of


def read_parquet(
    paths: Paths,
    *,
    columns: str | Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
    partitions: bool = False,
) -> DataPipe:
    """Read Parquet from a path, URL, glob, folder or list of them. Only `columns` are fetched.

    With `partitions`, folder names such as `lang=de` become string columns. Naming one in `columns`
    does that too.

    >>> import pyarrow as pa, pyarrow.parquet as pq
    >>> pq.write_table(pa.table({"id": [7], "text": ["hello"]}), "notes.parquet")
    >>> list(st.read_parquet("notes.parquet", columns="text"))
    [{'text': 'hello'}]
    """
    source = ParquetSource(**locals())
    return pipe_of(source, read_parquet, columns=source.columns, partitions=partitions)


def read_arrow(
    paths: Paths,
    *,
    columns: str | Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read Arrow IPC files or streams, or a folder that `save_to_disk` of `datasets` wrote.

    >>> import pyarrow as pa, pyarrow.feather as feather
    >>> feather.write_feather(pa.table({"id": [7], "text": ["hello"]}), "notes.arrow")
    >>> list(st.read_arrow("notes.arrow"))
    [{'id': 7, 'text': 'hello'}]
    """
    source = ArrowSource(**locals())
    return pipe_of(source, read_arrow, columns=source.columns)
