"""Rows from Python. An iterable is one run, and its sizes are counted in rows."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, IterDataPipe

from .._errors import DataError, at_least
from .._util.arrays import Array, from_rows
from .._util.names import as_names
from .base import Block, Records, Source

WINDOW_ROWS = 16384

_NAME = "the iterable"
_REMEDY = "Pass a list, or a function that returns a new iterator."


class IterableSource(Source):
    def __init__(
        self,
        items: Iterable[Any] | Callable[[], Iterable[Any]],
        names: Iterable[str] | None,
        sharded: bool | None,
        window_size: int,
    ) -> None:
        at_least(1, window_size=window_size)
        if isinstance(items, str | bytes | Mapping) or not (
            callable(items) or hasattr(items, "__iter__") or hasattr(items, "__getitem__")
        ):
            raise TypeError(
                f"from_iterable takes an iterable of rows, got a {type(items).__name__}"
            )
        self._items = items
        self._names = None if names is None else as_names(names)
        self._may_shard = sharded is None and _may_shard_itself(items)
        self.sharded, self.window_size = bool(sharded), window_size
        self._length = None if sharded else _length(items)
        self.sized = self._length is not None
        self._started = self._gave_rows = False

    def identity(self) -> dict[str, Any]:
        return {"rows": self._length}

    def size(self) -> int:
        return 1 << 40 if self._length is None else self._length

    def runs(self, block_size: int) -> Array:
        return np.array([self.size()])

    def readers(self) -> int:
        return 1  # some iterators, such as database cursors, cannot change threads

    def peek_columns(self) -> Sequence[str] | None:
        return self._names

    def check_divisible(self) -> None:
        if isinstance(self._items, Iterator):
            raise DataError(f"from_iterable: workers cannot share a one-shot iterator. {_REMEDY}")
        if self._may_shard:
            raise DataError(
                f"from_iterable: this {type(self._items).__name__} may divide itself among workers,"
                " and dividing it again would lose rows. Pass sharded=True if it divides itself"
                " among workers and ranks, sharded=False if it does not, or use st.DataLoader."
            )

    def read(self, run: int, block_size: int) -> Generator[Block, None, None]:
        one_shot = isinstance(self._items, Iterator)
        spent = DataError(f"from_iterable: the iterator has already been used up. {_REMEDY}")
        if one_shot and self._started:
            raise spent
        self._started = True
        iterable = hasattr(self._items, "__iter__") or not callable(self._items)
        iterator = iter(self._items if iterable else self._items())  # type: ignore[arg-type, operator]
        position = 0
        # Each row is copied as it comes, since an iterable may reuse one dict.
        copies = (self._row(item, number) for number, item in enumerate(iterator))
        while rows := list(islice(copies, block_size)):
            self._gave_rows = True
            try:
                converted = from_rows(rows)
            except TypeError as error:
                raise DataError(f"{self.place(_NAME, position)} onwards: {error}.") from None
            positions = np.arange(position, position + len(rows))
            yield Block(_NAME, len(rows), len(rows), partial(Records, converted, positions))
            position += len(rows)
        if position == 0 and (one_shot or self._gave_rows):
            raise spent

    def _row(self, item: Any, position: int) -> Mapping[str, Any]:
        if isinstance(item, Mapping) and item:
            return dict(item)
        values = item if isinstance(item, tuple | list) else (item,)
        names = self._names or getattr(item, "_fields", ("text",) * isinstance(item, str))
        if not names or len(names) != len(values) or isinstance(item, Mapping):
            raise DataError(
                f"{self.place(_NAME, position)}: got a {type(item).__name__} of {len(values)}"
                " values. Yield dicts or strings, or pass names= with a name for each value."
            )
        return dict(zip(names, values, strict=True))


def _length(items: Any) -> int | None:
    try:
        return len(items) if isinstance(items, Sized) else None
    except (TypeError, NotImplementedError):  # how datapipes say that they do not know
        return None


def _may_shard_itself(items: Any) -> bool:
    # A datapipe's sharding stage acts only when the DataLoader is handed the datapipe itself.
    return isinstance(items, IterableDataset) and not isinstance(items, IterDataPipe)
