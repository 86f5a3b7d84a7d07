"""The readers of JSON."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._base.names import call
from ..._sources.files import WINDOW_SIZE, OnError, Paths
from ..._sources.formats.jsonl.source import MAX_DEPTH, JsonlSource
from ..._sources.text.source import MAX_RECORD_SIZE
from ..._stages.recipe import Recipe
from ..pipe import DataPipe


def read_jsonl(
    paths: Paths,
    *,
    columns: str | Iterable[str] | None = None,
    types: Mapping[str, type] | None = None,
    encoding: str | None = None,
    max_record_size: int = MAX_RECORD_SIZE,
    max_depth: int = MAX_DEPTH,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read JSON Lines from a path, URL, glob, folder or list of them.

    `columns` names fields, nested ones by dotted path, and the others may then hold anything. A
    record that lacks a field gives None. The first records give each column's type, unless `types`
    maps it to int, float, bool, str, list or dict.

    >>> _ = open("posts.jsonl", "w").write('{"text": "hello", "meta": {"year": 1999}}')
    >>> list(st.read_jsonl("posts.jsonl", columns=["text", "meta.year"]))
    [{'text': 'hello', 'meta.year': 1999}]
    """
    source = JsonlSource(**locals())
    label = call(
        "read_jsonl",
        columns=source.columns,
        types=source.types or None,
        encoding=source.encoding,
        max_depth=None if max_depth == MAX_DEPTH else max_depth,
    )
    return DataPipe(Recipe.of(source, label))
