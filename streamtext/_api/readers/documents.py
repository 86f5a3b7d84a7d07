"""The reader of whole files."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._sources.files import WINDOW_SIZE, OnError, Paths
from ..._sources.formats.documents import DocumentSource
from ..._sources.text.source import MAX_RECORD_SIZE
from ..pipe import DataPipe
from .start import decoding, pipe_of


def read_documents(
    paths: Paths,
    *,
    columns: str | Iterable[str] | None = None,
    encoding: str | None = None,
    max_record_size: int = MAX_RECORD_SIZE,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
    encoding_errors: str = "strict",
) -> DataPipe:
    """Read each file in a folder, a glob, or a zip or tar archive as one row.

    "text" is its content. "path" is its place below the folder, the archive or the glob's fixed
    part. "folder" is the name of the folder that holds it, which is often its class.

    >>> import os
    >>> os.makedirs("reviews/pos")
    >>> _ = open("reviews/pos/1.txt", "w").write("A delight.")
    >>> list(st.read_documents("reviews"))
    [{'text': 'A delight.', 'path': 'pos/1.txt', 'folder': 'pos'}]
    """
    source = DocumentSource(**locals())
    return pipe_of(source, read_documents, columns=source.columns, **decoding(source))
