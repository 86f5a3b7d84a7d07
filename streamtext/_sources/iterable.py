"""Rows from Python. An iterable is one run, and its sizes are counted in rows."""

import pickle
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import IterableDataset, IterDataPipe, get_worker_info, graph_settings

from .._base.arrays import Array, from_rows, snapshot
from .._base.errors import DataError, at_least, listed
from .._base.json_values import exact_array, parts_of
from .._base.names import as_names
from .._base.stopping import call_users, until_stopped
from . import huggingface
from .base import Block, Records, Source
from .blocks import copied, is_spent
from .class_names import class_names_in

WINDOW_ROWS = 16384

_PROTOCOLS = ("__iter__", "__getitem__")
_NAME = "the iterable"
_REMEDY = "Pass a list, or a function that returns a new iterator."
_SPENT = f"from_iterable: the iterator has already been used up. {_REMEDY}"


class IterableSource(Source):
    def __init__(
        self,
        items: Iterable[Any] | Callable[[], Iterable[Any]],
        names: Iterable[str] | None,
        sharded: bool | None,
        window_size: int,
    ) -> None:
        at_least(1, window_size=window_size)
        _check_kind(items, sharded)
        # Iterating a data frame gives its columns, not its rows.
        frame = hasattr(items, "__arrow_c_stream__") and len(getattr(items, "shape", ())) == 2
        self._items: Any = _table(items) if frame else items
        self._names = None if names is None else as_names(names)
        self._declared = sharded
        self.sharded, self.window_size = bool(sharded), window_size
        self._length = None if sharded else _length(self._items)
        self.sized = self._length is not None
        self._started = self._gave_rows = False

    def identity(self) -> dict[str, Any]:
        return self._identity

    @cached_property
    def _identity(self) -> dict[str, Any]:
        """The ends of a list tell it from another rank's slice of the same length."""
        items, last = self._items, (self._length or 0) - 1
        if last >= 0 and isinstance(items, list | tuple):
            ends = [self._end(self._row(items[n], n), n) for n in (0, len(items) - 1)]
        elif last >= 0 and huggingface.is_map_style(items):
            ends = [items.with_format("arrow")[[0, last]]]
        else:
            return {"rows": self._length}
        text = ascii([end.to_pylist() for end in ends])
        return {"rows": self._length, "as the checksum of its ends": zlib.crc32(text.encode())}

    def _end(self, row: Mapping[str, Any], position: int) -> pa.RecordBatch:
        """In Arrow's own types where it has them, since saved states hold their checksum."""
        with suppress(TypeError):
            return from_rows([row], pa.array)
        return self._converted([row], position)

    def size(self) -> int:
        return 1 << 40 if self._length is None else self._length

    def runs(self, block_size: int) -> Array:
        return np.array([self.size()])

    def readers(self) -> int:
        return 1  # some iterators, such as database cursors, cannot change threads

    def peek_columns(self) -> Sequence[str] | None:
        return self._names

    def class_names(self, column: str) -> tuple[str, ...]:
        items = self._items
        if huggingface.is_map_style(items) or huggingface.is_streaming(items):
            return class_names_in(items.features.arrow_schema, column) if items.features else ()
        return class_names_in(items.schema, column) if isinstance(items, pa.Table) else ()

    @property
    def one_shot(self) -> bool:
        return isinstance(self._items, Iterator)

    def check_divisible(self) -> None:
        if isinstance(self._items, Iterator):
            raise DataError(f"from_iterable: workers cannot share a one-shot iterator. {_REMEDY}")

    def read(self, run: int, block_size: int) -> Generator[Block, None, None]:
        one_shot = isinstance(self._items, Iterator)
        if one_shot and self._started:
            raise DataError(_SPENT)
        self._started, position = True, 0
        for part in self._parts(block_size):
            rows = self._converted(part, position)
            self._gave_rows = True
            positions = np.arange(position, position + len(rows))
            yield Block(_NAME, len(rows), len(rows), partial(Records, rows, positions))
            position += len(rows)
        if position == 0 and (one_shot or self._gave_rows):
            raise DataError(_SPENT)

    def _parts(self, size: int) -> Iterator[pa.Table | list[Mapping[str, Any]]]:
        items = self._items
        if callable(items) and not _is_iterable(items):
            items = call_users("from_iterable's function", items)
            _check_kind(items, self._declared)
        if self._declared is None:
            _refuse_in_workers(items)
        if _is_dataset(items) and self.sharded:
            items = huggingface.worker_share(items)
        if isinstance(items, pa.Table):
            yield from (items.slice(at, size) for at in range(0, len(items), size))
        elif _is_dataset(items) and (tables := huggingface.tables(items, size)):
            yield from tables
        else:
            # Each row is copied as it comes, since an iterable may reuse one dict.
            numbered = enumerate(until_stopped(_start(items)))
            copies = (self._row(item, number) for number, item in numbered)
            yield from iter(lambda: list(islice(copies, size)), [])

    def _converted(self, rows: Any, position: int) -> pa.RecordBatch:
        try:
            return copied(rows) if isinstance(rows, pa.Table) else from_rows(rows)
        except TypeError as error:
            raise DataError(f"{self.place(_NAME, position)} onwards: {error}.") from None

    def _row(self, item: Any, position: int) -> Mapping[str, Any]:
        if isinstance(item, Mapping) and item:
            return snapshot(item)
        values = item if isinstance(item, tuple | list) else (item,)
        names = self._names or getattr(item, "_fields", ("text",) * isinstance(item, str))
        if not names or len(names) != len(values) or isinstance(item, Mapping):
            raise DataError(
                f"{self.place(_NAME, position)}: got a {type(item).__name__} of {len(values)}"
                " values. Yield dicts or strings, or pass names= with a name for each value."
            )
        return dict(zip(names, map(snapshot, values), strict=True))


def _table(frame: Any) -> pa.Table:
    """pandas holds dicts as they were written, and a struct would give each the others' keys."""
    table = pa.table(frame)
    for number, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if hasattr(frame, "iloc") and any(map(pa.types.is_struct, parts_of(column.type))):
            pairs = zip(frame.iloc[:, number], column.is_valid().to_pylist(), strict=True)
            values = exact_array([value if valid else None for value, valid in pairs])
            table = table.set_column(number, name, values)
    return table


def _check_kind(items: Any, sharded: bool | None) -> None:
    kind = type(items).__name__
    if isinstance(items, Mapping):
        raise TypeError(
            f"from_iterable takes an iterable of rows, got a {kind} with the keys {listed(items)}."
            " Pass one of its values, or if they are columns, pyarrow.table(them)."
        )
    if isinstance(items, set | frozenset):
        raise TypeError(f"from_iterable: a {kind} has another order in each process. Sort it.")
    if isinstance(items, str | bytes) or not (callable(items) or _is_iterable(items)):
        raise TypeError(f"from_iterable takes an iterable of rows, got a {kind}")
    if sharded is None and huggingface.is_split_by_node(items):
        raise ValueError(
            "from_iterable: the dataset has been through split_dataset_by_node, and dividing it"
            " again would lose rows. Leave that call out, or pass sharded=True."
        )


def _start(items: Any) -> Iterator[Any]:
    if _is_dataset(items):
        return huggingface.rows(items)
    if isinstance(items, IterDataPipe):
        # Left alone, its shuffle would give each rank another order to take its share from.
        with suppress(pickle.PicklingError, TypeError, AttributeError):  # torch cannot search it
            graph_settings.apply_random_seed(items, torch.Generator().manual_seed(0))
    if not hasattr(items, "__iter__") and (length := _length(items)) is not None:
        # Not every one raises IndexError at its end.
        return map(
            partial(call_users, "the iterable's __getitem__", items.__getitem__), range(length)
        )
    iterator = call_users("the iterable's __iter__", iter, items)
    if is_spent(iterator):
        raise DataError(_SPENT)
    return iterator


def _is_iterable(items: Any) -> bool:
    return not isinstance(items, type) and any(hasattr(items, name) for name in _PROTOCOLS)


def _is_dataset(items: Any) -> bool:
    return huggingface.is_map_style(items) or huggingface.is_streaming(items)


def _length(items: Any) -> int | None:
    try:
        return len(items) if isinstance(items, Sized) else None
    except (TypeError, NotImplementedError):  # how datapipes say that they do not know
        return None


def _refuse_in_workers(items: Any) -> None:
    # A datapipe's sharding stage acts only when the DataLoader is handed the datapipe itself.
    known = isinstance(items, IterDataPipe) or _is_dataset(items)
    worker = get_worker_info()
    if worker and worker.num_workers > 1 and isinstance(items, IterableDataset) and not known:
        raise DataError(
            f"from_iterable: this {type(items).__name__} may divide itself among workers,"
            " and dividing it again would lose rows. Pass sharded=True if it divides itself"
            " among workers and ranks, sharded=False if it does not, or use st.DataLoader."
        )
