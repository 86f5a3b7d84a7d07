"""Choosing a reader, for callers that were given only a path."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from ..._base.errors import one_of
from ..._sources.files import Paths, stores_for
from ..._sources.sniffing import format_of
from ..pipe import DataPipe
from .columnar import read_arrow, read_parquet
from .documents import read_documents
from .json import read_json, read_jsonl
from .tables import read_csv, read_excel
from .texts import read_conll, read_fasttext, read_text
from .tokens import read_mds, read_tokens

READERS: Mapping[str, Callable[..., DataPipe]] = {
    "csv": read_csv,
    "excel": read_excel,
    "jsonl": read_jsonl,
    "json": read_json,
    "parquet": read_parquet,
    "arrow": read_arrow,
    "text": read_text,
    "documents": read_documents,
    "conll": read_conll,
    "fasttext": read_fasttext,
    "tokens": read_tokens,
    "mds": read_mds,
}


def options_of(format: str) -> Collection[str]:
    return inspect.signature(READERS[format]).parameters.keys()


def read_any(paths: Paths, *, format: str | None = None, **options: Any) -> DataPipe:
    """Read as `format`, or else with whichever reader suits the first file and the options."""
    stores = stores_for(paths, options.get("storage_options"))
    if not isinstance(options.get("columns"), str | None):
        options["columns"] = list(options["columns"])
    format = format or format_of(stores, options)
    one_of(READERS, format=format)
    reader = READERS[format]
    if unknown := options.keys() - set(options_of(format)):
        raise TypeError(f"the files are read with {reader.__name__}, which has no {min(unknown)}=")
    return reader(stores, **options)
