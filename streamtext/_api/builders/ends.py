"""How every builder starts and ends."""

from typing import Any

import torch

from ..._sources.files import Paths
from ..pipe import DataPipe
from ..readers.choosing import read_any


def rows_of(source: Paths | DataPipe, columns: list[str], options: dict[str, Any]) -> DataPipe:
    if not isinstance(source, DataPipe):
        return read_any(source, columns=columns, **options)
    if options:
        raise TypeError(f"unexpected arguments {list(options)}: a pipe needs no reading options")
    return source.select(columns)


def delivered(pipe: DataPipe, device: torch.device | str | None) -> DataPipe:
    if device is None or str(device) == "cpu":
        return pipe
    return pipe.pin_memory().to(device)
