"""Choosing a reader, for callers that were given only a path."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from ..._base.errors import one_of
from ..._sources.files import Paths, stores_for
from ..._sources.sniffing import format_of
from ..pipe import DataPipe
from .columnar import read_parquet
from .json import read_jsonl
from .tables import read_csv
from .texts import read_text

READERS: Mapping[str, Callable[..., DataPipe]] = {
    "csv": read_csv,
    "jsonl": read_jsonl,
    "parquet": read_parquet,
    "text": read_text,
}


def read_any(paths: Paths, *, format: str | None = None, **options: Any) -> DataPipe:
    """Read as `format`, or else with whichever reader suits the first file and the options."""
    stores = stores_for(paths, options.get("storage_options"))
    if not isinstance(options.get("columns"), str | None):
        options["columns"] = list(options["columns"])
    format = format or format_of(stores, options)
    one_of(READERS, format=format)
    reader = READERS[format]
    if unknown := options.keys() - inspect.signature(reader).parameters.keys():
        raise TypeError(f"the files are read with {reader.__name__}, which has no {min(unknown)}=")
    return reader(stores, **options)
