"""The readers of JSON."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..._sources.files import WINDOW_SIZE, OnError, Paths
from ..._sources.formats.jsonl.array import JsonSource
from ..._sources.formats.jsonl.source import MAX_DEPTH, JsonlSource
from ..._sources.text.source import MAX_RECORD_SIZE
from ..pipe import DataPipe
from .start import decoding, pipe_of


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
    encoding_errors: str = "strict",
) -> DataPipe:
    """Read JSON Lines from a path, URL, glob, folder or list of them.

    `columns` names fields, nested ones by dotted path, and the others may then hold anything. A
    record that lacks a field gives None. Each value is what `json.loads` gives, unless `types`
    maps its field to int, float, bool, str, list or dict. `object` only declares a rare field,
    as one that the first records lack is otherwise an error.
    `encoding_errors` is as `errors` in Python's `open`.

    >>> _ = open("posts.jsonl", "w").write('{"text": "hello", "meta": {"year": 1999}}')
    >>> list(st.read_jsonl("posts.jsonl", columns=["text", "meta.year"]))
    [{'text': 'hello', 'meta.year': 1999}]
    """
    return _pipe(JsonlSource(**locals()), read_jsonl)


def read_json(
    paths: Paths,
    field: str | None = None,
    *,
    columns: str | Iterable[str] | None = None,
    types: Mapping[str, type] | None = None,
    encoding: str | None = None,
    max_record_size: int = MAX_RECORD_SIZE,
    max_depth: int = MAX_DEPTH,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
    encoding_errors: str = "strict",
) -> DataPipe:
    """Stream the objects of a file's JSON array, or of the array under its top-level `field`.

    The options are those of `read_jsonl`, and each item is read as a line is there.

    >>> _ = open("squad.json", "w").write('{"version": 2, "data": [{"title": "Mill"}]}')
    >>> list(st.read_json("squad.json", field="data"))
    [{'title': 'Mill'}]
    """
    return _pipe(JsonSource(**locals()), read_json, field=field)


def _pipe(source: JsonlSource, reader: Callable[..., DataPipe], **options: Any) -> DataPipe:
    options |= {"columns": source.columns, "types": source.types or None}
    return pipe_of(source, reader, max_depth=source.max_depth, **options, **decoding(source))
