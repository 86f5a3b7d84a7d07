"""How every builder starts: its source as a pipe of rows, and its tokenizer."""

import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

from ..._base.errors import DataError, quoted
from ..._base.names import as_names, spelling_of
from ..._runtime.passes import counting
from ..._sources.files import Paths, stores_for
from ..._sources.formats.jsonl.array import JsonSource
from ..._sources.formats.jsonl.source import JsonlSource
from ..._sources.huggingface import is_streaming
from ..._sources.sniffing import arrays_in, format_of
from ..._stages.call import Call
from ..._stages.recipe import Recipe
from ..._text.subword import Engine, engine_of, is_subword
from ..._text.words.classes import list_as_text, spells_list
from ..pipe import DataPipe
from ..readers.choosing import read_any
from ..readers.python import from_iterable


class Table(Protocol):
    """A pandas or Polars frame, an Arrow table or a `datasets` dataset."""

    @property
    def shape(self) -> tuple[int, int]: ...


Rows = Paths | DataPipe | Table


def rows_of(
    source: Any, columns: Sequence[str | None], options: dict[str, Any], lists: bool = False
) -> DataPipe:
    """Just these columns, but for any that is None. `lists` says that they hold lists."""
    names = [name for name in columns if name is not None]
    if (rows := at_hand(source, options)) is not None:
        return rows.select(names)
    stores = stores_for(source, options.get("storage_options"))
    format = options.get("format") or format_of(stores, options | {"columns": names})
    if format == "tokens":
        raise ValueError(
            "the files hold token ids, not text. Pass them to language_model_pipeline with no"
            " tokenizer, or read them with read_tokens."
        )
    if lists and format in ("csv", "text") and not options.get("format"):
        _refuse_lists_in_cells(stores, names, options)
        format = "conll"  # the one plain text that holds lists, under whatever suffix
    options = options | {"format": format}
    if format == "fasttext" and "label" in names:
        return read_any(stores, **options)._with(Call("only_label")).select(names)
    return read_any(stores, columns=names, **options)


def _refuse_lists_in_cells(stores: Any, names: Sequence[str], options: dict[str, Any]) -> None:
    """A table that pandas or `datasets` wrote has each list as text."""
    first: list[Any] = []
    with suppress(TypeError, ValueError), warnings.catch_warnings():  # it is no such table
        warnings.simplefilter("ignore")
        table = read_any(stores, columns=names, **options | {"format": "csv"})
        first = counting.first_values(table._recipe, names[0], 1)
    for cell in first[0][:1].to_pylist() if first else ():
        if isinstance(cell, str) and spells_list(cell):
            raise DataError(f"in {quoted(names[0])}, {list_as_text(cell)}")


def whole_rows_of(source: Any, rare: Sequence[str], options: dict[str, Any]) -> DataPipe:
    """All the columns, and the `rare` fields of JSON too, though its first records lack them.

    Any other field that appears late is of no use to the builder, and so is no error. A JSON file
    that is one object with such a field is one row.
    """
    rows = at_hand(source, options)
    if rows is None:
        rows = read_any(source, **options)
    reader, *stages = rows._recipe.calls
    files = reader.source
    if stages or not isinstance(files, JsonlSource) or files.columns:
        return rows
    files = files.declaring(rare)
    if isinstance(files, JsonSource) and files.field is None:
        keys = arrays_in(files.files[0], {"encoding": files.encoding})
        files.takes_objects = not keys or any(spelling_of(name, keys) for name in rare)
    return DataPipe(Recipe.of(replace(reader, source=files)))


def is_at_hand(source: Any) -> bool:
    """Whether it is a pipe or a table, and not paths."""
    shape = getattr(source, "shape", None)
    is_table = is_streaming(source) or (isinstance(shape, tuple) and len(shape) == 2)
    return is_table or isinstance(source, DataPipe)


def at_hand(source: Any, options: dict[str, Any]) -> DataPipe | None:
    """None for paths."""
    if not isinstance(source, DataPipe):
        return from_iterable(source, **options) if is_at_hand(source) else None
    if options:
        raise TypeError(f"unexpected arguments {list(options)}: a pipe needs no reading options")
    return source


def kept(keep: str | Iterable[str], *changed: str | None) -> tuple[str, ...]:
    names = as_names(keep) if keep else ()
    for name in set(names) & set(changed):
        raise ValueError(
            f"keep cannot name {quoted(name)}, which the builder changes. Pass a pipe that copies"
            " it to another name with map."
        )
    return names


def subword(builder: str, tokenizer: Any, parse_special_tokens: bool | None) -> Engine:
    if not is_subword(tokenizer):
        raise TypeError(f"{builder} needs a subword tokenizer, got {tokenizer!r}")
    return engine_of(tokenizer, parse_special_tokens)


def of_sentence_model(tokenizer: Any, max_length: int | None) -> tuple[Any, int | None]:
    """The same, or if it is a model of sentence-transformers, its tokenizer and usual limit."""
    if not hasattr(tokenizer, "max_seq_length"):
        return tokenizer, max_length
    return tokenizer.tokenizer, tokenizer.max_seq_length if max_length is None else max_length


def pair_of(name: str, value: Any) -> Sequence[Any]:
    """An option for the source and the target, which may be given once for both."""
    each = value if isinstance(value, tuple | list) else [value]
    if len(each) not in (1, 2):
        raise ValueError(f"{name} must be one for both sides or a pair, got {len(each)} items")
    return each[0], each[-1]
