"""How every builder starts and ends."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.compute as pc
import torch

from ..._base.errors import quoted
from ..._base.names import as_names
from ..._sources.files import Paths, stores_for
from ..._sources.huggingface import is_streaming
from ..._sources.sniffing import format_of
from ..._stages.rows.functions import add_map
from ..._text.subword import Engine, engine_of, is_subword
from ..pipe import DataPipe
from ..readers.choosing import read_any
from ..readers.python import from_iterable


class Table(Protocol):
    """A pandas or Polars frame, an Arrow table or a `datasets` dataset."""

    @property
    def shape(self) -> tuple[int, int]: ...


Rows = Paths | DataPipe | Table
Device = torch.device | str | None


def rows_of(
    source: Any, columns: Sequence[str | None], options: dict[str, Any], lists: bool = False
) -> DataPipe:
    """Just these columns, but for any that is None. `lists` says that they hold lists."""
    names = [name for name in columns if name is not None]
    if (rows := _at_hand(source, options)) is not None:
        return rows.select(names)
    stores = stores_for(source, options.get("storage_options"))
    format = options.get("format") or format_of(stores, options | {"columns": names})
    if lists and format in ("csv", "text") and not options.get("format"):
        format = "conll"  # the one plain text that holds lists, under whatever suffix
    options = options | {"format": format}
    if format == "fasttext" and "label" in names:
        return read_as(read_any(stores, **options), only_label).select(names)
    return read_any(stores, columns=names, **options)


def whole_rows_of(source: Any, rare: Iterable[str], options: dict[str, Any]) -> DataPipe:
    """All the columns, and the `rare` fields of JSON too, though its first records lack them."""
    if (rows := _at_hand(source, options)) is not None:
        return rows
    stores = stores_for(source, options.get("storage_options"))
    options = options | {"format": options.get("format") or format_of(stores, options)}
    if options["format"] in ("json", "jsonl") and not options.get("columns"):
        options["types"] = {**dict.fromkeys(rare, object), **(options.get("types") or {})}
    return read_any(stores, **options)


def _at_hand(source: Any, options: dict[str, Any]) -> DataPipe | None:
    """None for paths."""
    shape = getattr(source, "shape", None)
    if is_streaming(source) or (isinstance(shape, tuple) and len(shape) == 2):
        return from_iterable(source, **options)
    if isinstance(source, DataPipe) and options:
        raise TypeError(f"unexpected arguments {list(options)}: a pipe needs no reading options")
    return source if isinstance(source, DataPipe) else None


def read_as(rows: DataPipe, convert: Callable[[pa.RecordBatch], pa.RecordBatch]) -> DataPipe:
    """A conversion that belongs to the reading, as `types=` does, so no preprocessor repeats it."""
    return DataPipe(add_map(rows._recipe, convert, True, False, 0))


def only_label(rows: pa.RecordBatch) -> pa.RecordBatch:
    """fastText gives a list of labels, though most of its files have one to a row."""
    if odd := set(pc.unique(pc.list_value_length(rows["labels"])).to_pylist()) - {1}:
        raise ValueError(
            f"a row has {max(odd)} labels. Pass a pipe from read_fasttext that maps them to one,"
            ' or label="labels" and task="multi_label"'
        )
    return rows.append_column("label", rows["labels"].flatten())


def kept(keep: str | Iterable[str], *changed: str | None) -> tuple[str, ...]:
    names = as_names(keep) if keep else ()
    for name in set(names) & set(changed):
        raise ValueError(
            f"keep cannot name {quoted(name)}, which the builder changes. Pass a pipe that copies"
            " it to another name with map."
        )
    return names


def subword(builder: str, tokenizer: Any, parse_special_tokens: bool = False) -> Engine:
    if not is_subword(tokenizer):
        raise TypeError(f"{builder} needs a subword tokenizer, got {tokenizer!r}")
    return engine_of(tokenizer, parse_special_tokens)


def in_order(keep_order: bool | None, shuffle: bool, labelled: bool = True) -> bool:
    """Predictions must line up with their rows, so those without labels are not shuffled."""
    return not (shuffle and labelled) if keep_order is None else keep_order


def warn_of_reordering(builder: str, how: str, remedy: str = "keep_order=True") -> None:
    warnings.warn(
        f"{builder}: with shuffle=False the rows are still {how}, so results will not line up with"
        f" the source. Pass {remedy} for its order, or keep_order=False to accept this.",
        stacklevel=3,
    )


class DefaultSize(int):
    """A `batch_size` that the caller did not choose, so that `max_tokens` takes its place."""


def rows_in_a_batch(batch_size: int | None, max_tokens: int | None, default: int) -> int | None:
    if batch_size is None or isinstance(batch_size, DefaultSize):
        return int(default) if max_tokens is None else None
    return batch_size


def batched(
    rows: DataPipe,
    columns: str | Sequence[str],
    size: int | None,
    *,
    ordered: bool,
    shuffle: bool,
    seed: int,
    max_tokens: int | None = None,
    lengths: Iterable[int] | None = None,
    balance: bool = True,
) -> DataPipe:
    """In the source's order, or else by length. Pipes that 0.1.0 could build must not `balance`."""
    if not ordered:
        rows = rows.shuffle(seed) if shuffle else rows
        return rows.bucket_by_length(
            columns, size, max_tokens=max_tokens, lengths=lengths, balance=balance
        )
    if max_tokens is not None or lengths is not None or size is None:
        option = "max_tokens" if lengths is None else "lengths"
        raise ValueError(
            f"{option} sorts the rows by length. Give batch_size alone to keep their order, or"
            " pass keep_order=False."
        )
    return rows.batch(size)


def delivered(pipe: DataPipe, device: Device) -> DataPipe:
    return pipe if device is None or str(device) == "cpu" else pipe.to(device)
