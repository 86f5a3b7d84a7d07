"""How a builder starts when it has no tokenizer: its source as a pipe of ids."""

from contextlib import suppress
from typing import Any

import pyarrow as pa

from ..._base.arrays import is_list
from ..._base.errors import at_least, no_such_column, quoted
from ..._base.json_values import is_json
from ..._base.names import spelling_of
from ..._runtime.passes import counting
from ..._sources.files import stores_for
from ..._sources.formats.tokens.source import TokenSource
from ..._sources.sniffing import format_of
from ..pipe import DataPipe
from ..readers.choosing import read_any
from . import head

NAMES = ("input_ids", "tokens", "token_ids")  # of a column of ids, the likeliest first


def ids_of(source: Any, text: str, eos: Any, length: int, options: dict[str, Any]) -> DataPipe:
    """With the ids as "input_ids". Files that mark no documents are read in rows of `length`."""
    if isinstance(eos, str):
        raise TypeError(f"with no tokenizer, eos must be an id, got {eos!r}")
    at_least(0, eos=eos)
    pipe = head.at_hand(source, options)
    if pipe is None:
        pipe = _read(source, eos, length, options)
    column = _column_of(pipe, text)
    return pipe if column == "input_ids" else pipe.rename({column: "input_ids"})


def is_cut_to(pipe: DataPipe, length: int) -> bool:
    """Whether its rows were read at this length, and so need no packing but for a file's last."""
    sources = [branch.source for branch in pipe._recipe.branches]
    return all(isinstance(each, TokenSource) and each.length == length for each in sources)


def _read(paths: Any, eos: int | None, length: int, options: dict[str, Any]) -> DataPipe:
    stores = stores_for(paths, options.get("storage_options"))
    format = "tokens"
    with suppress(FileNotFoundError):  # Megatron's files are named by what both start with
        format = options.get("format") or format_of(stores, options)
    options = options | {"format": format}
    if format != "tokens":
        return read_any(stores, **options)
    pipe = read_any(stores, eos=eos, **options)
    files = pipe._recipe.branches[0].source
    assert isinstance(files, TokenSource)
    if eos is None and not files.has_own_rows():
        return read_any(stores, length=length, **options)
    return pipe


def _column_of(pipe: DataPipe, text: str) -> str:
    """The first rows are read, so that a forgotten tokenizer fails now and not in training."""
    recipe = pipe._recipe
    known = recipe.columns.known
    names = (*NAMES, "ids", text) if text == "text" else (text,)
    if text in known and known[text].kind == "ids":
        return text
    is_of_ids = all(isinstance(branch.source, TokenSource) for branch in recipe.branches)
    chunks = [] if is_of_ids and recipe.columns.complete else counting.first_rows(recipe, 1)
    schema = chunks[0].schema if chunks else None
    present = list(known) if schema is None else schema.names
    found = [spelt for name in names if (spelt := spelling_of(name, present))]
    if schema is None:
        return (*found, *names)[0]
    for name in found:
        if _may_be_ids(schema.field(name).type):
            return name
    cause = no_such_column(names[0], present)
    if found:
        cause = f"{quoted(found[0])} holds {schema.field(found[0]).type} values, not lists of ids"
    raise TypeError(f"{cause}. Pass a tokenizer, or name the column of ids with text=.")


def _may_be_ids(kind: pa.DataType) -> bool:
    if is_list(kind):
        return pa.types.is_integer(kind.value_type) or pa.types.is_null(kind.value_type)
    return is_json(kind)
