"""Reading a Hugging Face dataset, map-style or streaming, without importing `datasets`."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
from torch.utils.data import get_worker_info


def is_map_style(items: Any) -> bool:
    return isinstance(items, getattr(sys.modules.get("datasets"), "Dataset", ()))


def is_streaming(items: Any) -> bool:
    return isinstance(items, getattr(sys.modules.get("datasets"), "IterableDataset", ()))


def is_split_by_node(items: Any) -> bool:
    return is_streaming(items) and getattr(items, "_distributed", None) is not None


def worker_share(dataset: Any) -> Any:
    """What this worker of a plain DataLoader reads, if the dataset is to divide itself."""
    worker = get_worker_info()
    if worker and is_map_style(dataset):
        return dataset.shard(worker.num_workers, worker.id)
    return iter(_formatted(dataset, None)) if worker else dataset


def tables(dataset: Any, size: int) -> Iterator[pa.Table] | None:
    """The rows as they are stored, or None if Python has a hand in making them."""
    features = dataset.features
    if features is None or any(getattr(features, "_column_requires_decoding", {}).values()):
        return None
    if "extension<" in str(features.arrow_schema.types):
        return None
    if is_map_style(dataset):
        stored = dataset.format["type"] != "custom"
    else:
        stored = getattr(getattr(dataset, "_ex_iterable", None), "iter_arrow", None) is not None
    return _formatted(dataset, "arrow").iter(size) if stored else None


def rows(dataset: Any) -> Iterator[Mapping[str, Any]]:
    """Every row. In a worker `iter(dataset)` would give a share, which `dataset.iter` does not."""
    if is_map_style(dataset):
        return iter(dataset if dataset.format["type"] == "custom" else _formatted(dataset, None))
    ones = _formatted(dataset, None).iter(1)
    return ({name: values[0] for name, values in one.items()} for one in ones)


def _formatted(dataset: Any, kind: str | None) -> Any:
    """`with_format` alone forgets the chosen columns, and the epoch."""
    if is_map_style(dataset):
        chosen = dataset.format
        return dataset.with_format(
            kind, None if chosen["output_all_columns"] else chosen["columns"]
        )
    formatted = dataset.with_format(kind)
    formatted.set_epoch(dataset.epoch)
    return formatted
