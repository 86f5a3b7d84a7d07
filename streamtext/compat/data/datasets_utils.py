"""The wrapper in which torchtext's raw datasets came."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from torch.utils.data import IterableDataset, get_worker_info

from ..._base.errors import DataWarning

__all__ = ["_RawTextIterableDataset"]

_END = object()


class _RawTextIterableDataset(IterableDataset[Any]):
    """The first `full_num_lines` rows of an iterator. It can be read once, and then raises.

    >>> from streamtext.compat.data.datasets_utils import _RawTextIterableDataset
    >>> list(_RawTextIterableDataset("news", 1, iter([(3, "Shares rise")])))
    [(3, 'Shares rise')]
    """

    def __init__(self, description: str, full_num_lines: int, iterator: Iterable[Any]) -> None:
        self.description = description
        self.full_num_lines = self.num_lines = full_num_lines
        self._rows, self._given = iter(iterator), 0

    def __len__(self) -> int:
        return self.num_lines

    def __str__(self) -> str:
        return self.description

    def pos(self) -> int | None:
        """The index of the row that was given last."""
        return self._given - 1 if self._given else None

    def __next__(self) -> Any:
        row = next(self._rows)
        if self._given == self.num_lines:
            self._rows = iter(())
            warnings.warn(
                f"{self} has more than the {self.num_lines:,} rows declared; the rest are left out",
                DataWarning,
                stacklevel=2,
            )
            raise StopIteration
        self._given += 1
        return row

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        if worker is not None and worker.num_workers > 1:
            raise RuntimeError(
                f"every worker would read all of {self}, so rows would repeat. Use num_workers=0,"
                " to_map_style_dataset, or a reader such as st.read_csv."
            )
        before = self._given
        while (row := next(self, _END)) is not _END:
            yield row
        if self._given == before and self.num_lines != 0:
            raise RuntimeError(
                f"{self} is used up: a raw dataset can be read once, and an earlier pass, such as"
                " building the vocabulary, has read it. Make a new one for each pass, or keep its"
                " rows with to_map_style_dataset."
            )
