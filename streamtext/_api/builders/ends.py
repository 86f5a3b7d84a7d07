"""How every builder starts and ends."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch

from ..._sources.files import Paths, stores_for
from ..._sources.sniffing import format_of
from ..pipe import DataPipe
from ..readers.choosing import read_any


def rows_of(source: Paths | DataPipe, columns: list[str], options: dict[str, Any]) -> DataPipe:
    if isinstance(source, DataPipe):
        if options:
            raise TypeError(
                f"unexpected arguments {list(options)}: a pipe needs no reading options"
            )
        return source.select(columns)
    stores = stores_for(source, options.get("storage_options"))
    format = options.get("format") or format_of(stores, options | {"columns": columns})
    options = options | {"format": format}
    if format == "fasttext" and "label" in columns:
        return read_any(stores, **options).map(only_label, batched=True).select(columns)
    return read_any(stores, columns=columns, **options)


def only_label(rows: pa.RecordBatch) -> pa.RecordBatch:
    """fastText gives a list of labels, though most of its files have one to a row."""
    if odd := set(pc.unique(pc.list_value_length(rows["labels"])).to_pylist()) - {1}:
        raise ValueError(
            f"a row has {max(odd)} labels. Pass a pipe from read_fasttext that maps them to one"
        )
    return rows.append_column("label", rows["labels"].flatten())


def delivered(pipe: DataPipe, device: torch.device | str | None) -> DataPipe:
    if device is None or str(device) == "cpu":
        return pipe
    return pipe.pin_memory().to(device)
