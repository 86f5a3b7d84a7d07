"""How every reader ends."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..._sources.base import Source
from ..._stages.call import Call
from ..._stages.recipe import Recipe
from ..pipe import DataPipe


def pipe_of(source: Source, reader: Callable[..., DataPipe], **options: Any) -> DataPipe:
    """`options` are those of the reader that decide its rows. A state knows the files by itself."""
    call = replace(Call.of(reader, options), source=source, columns=source.peek_columns())
    return DataPipe(Recipe.of(call))


def decoding(source: Any) -> dict[str, str | None]:
    """The options that say how a source's bytes become text."""
    return {"encoding": source.encoding, "encoding_errors": source.encoding_errors}
