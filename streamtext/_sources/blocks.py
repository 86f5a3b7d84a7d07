"""From a function's stream of dicts or Arrow batches to blocks that depend on that stream alone."""

import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import groupby
from types import GeneratorType
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from .._base.arrays import admitted, from_rows, snapshot
from .._base.errors import DataError, StageError, listed
from .._base.names import Spellings, as_names
from .._base.stopping import pause, until_stopped
from .._base.threads import Memo
from .base import Block, Problem, Records
from .json_columns import joined

Item: TypeAlias = Mapping[str, Any] | pa.RecordBatch | pa.Table
_Part: TypeAlias = dict[str, Any] | pa.RecordBatch | DataError  # our copy, of a block at most

_started_generators: "weakref.WeakSet[Any]" = weakref.WeakSet()


class Blocks:
    """Serves all the runs of one source, on any threads, and holds them to the same columns.

    Sizes count rows, or if the runs are `files`, bytes. Only a file's records can be marked as bad.
    """

    def __init__(self, stage: str, columns: Sequence[str] | None = None, *, files: bool) -> None:
        self._stage, self._columns, self._files = stage, columns, files
        self._first: Memo[tuple[str, Sequence[str]]] = Memo()

    def of(
        self, name: str, produce: Callable[[], Iterable[Any]], block_size: int
    ) -> Generator[Block, None, None]:
        """The blocks of the run called `name`. Each is under about twice `block_size`."""
        parts: list[_Part] = []
        size = position = 0
        try:
            with closing(_started(produce)) as items:
                for part, weight in self._parts(name, until_stopped(items), block_size):
                    parts.append(part)
                    size += weight
                    if size >= block_size:
                        block, position = _block(name, parts, size, position)
                        parts, size = [], 0
                        yield block
            if parts:
                yield _block(name, parts, size, position)[0]
        except DataError:
            raise
        except Exception as error:
            pause(0)  # being stopped is no failure
            cause = f"{type(error).__name__}: {error}"
            raise StageError._in(self._stage, name, cause, name if self._files else None) from error

    def _parts(self, name: str, items: Iterable[Any], size: int) -> Iterator[tuple[_Part, int]]:
        latest, chosen = None, {}
        for item in items:
            if isinstance(item, DataError) and self._files:
                yield item, len(str(item)) + 1
                continue
            is_row = isinstance(item, Mapping)
            if not (is_row or isinstance(item, pa.RecordBatch | pa.Table)):
                kind = type(item).__name__
                raise TypeError(f"it must yield dicts or Arrow record batches, but gave a {kind}")
            if not is_row and not len(item):
                continue
            if (names := list(item) if is_row else item.schema.names) != latest:
                latest, chosen = names, self._choose(name, as_names(names))
            if is_row:
                row = {ours: snapshot(item[theirs]) for ours, theirs in chosen.items()}
                yield row, _bytes_in(row) if self._files else 1
                continue
            table = pa.table({ours: item[theirs] for ours, theirs in chosen.items()})
            each = _bytes_of(table) // len(table) + 1 if self._files else 1
            step = max(size // each, 1)
            for at in range(0, len(table), step):
                rows = copied(table.slice(at, step))
                yield rows, max(rows.nbytes, len(rows)) if self._files else len(rows)

    def _choose(self, name: str, names: Sequence[str]) -> dict[str, str]:
        """Map each column to be delivered to the function's spelling of it."""
        # The first that this process meets, since a resume must not open a finished run.
        first, expected = self._first.get("columns", lambda: (name, names))
        if self._columns is None and set(names) != set(expected):
            raise ValueError(
                f"it gave the columns {listed(names)}, after {listed(expected)} in {first}. Give"
                " every row the same columns, with None for a missing value."
            )
        return Spellings(names).matched(self._columns or names)


def _bytes_of(table: pa.Table) -> int:
    try:
        return table.nbytes
    except pa.ArrowTypeError:  # pyarrow 21 cannot measure views of strings, which Polars writes
        return table.get_total_buffer_size()


def _started(produce: Callable[[], Iterable[Any]]) -> Generator[Any, None, None]:
    """Closing this closes what the function returned, and a StopIteration in it is an error."""
    items = produce()
    if is_spent(items):
        raise ValueError("it returned a generator that has been used already. Make a new one")
    yield from items


def is_spent(items: Any) -> bool:
    """Whether this generator has been handed out before. Ask only once, as it is started."""
    if not isinstance(items, GeneratorType):
        return False
    spent = items in _started_generators
    _started_generators.add(items)
    return spent


def _block(name: str, parts: Sequence[_Part], size: int, position: int) -> tuple[Block, int]:
    """The block, and the position after it. A bad record has a position too."""
    positions: list[int] = []
    problems, good = [], []
    for part in parts:
        count = len(part) if isinstance(part, pa.RecordBatch) else 1
        if isinstance(part, DataError):
            problems.append(
                Problem(position, f"{part._statement.removesuffix('.')}.", part.remedy or "")
            )
        else:
            good.append(part)
            positions += range(position, position + count)
        position += count
    batches: list[Any] = []
    for kind, alike in groupby(good, type):
        group: list[Any] = list(alike)
        batches += [from_rows(group)] if kind is dict else group
    if len(batches) > 1:
        batches = [copied(joined(list(map(pa.table, batches))))]
    rows = batches[0] if batches else from_rows([])
    decode = partial(Records, rows, np.array(positions, np.int64), problems)
    return Block(name, size, size, decode), position


def copied(table: pa.Table) -> pa.RecordBatch:
    """A slice would take the whole of its table's buffers along to a worker."""
    columns = [pa.concat_arrays(column.chunks) for column in table.columns]
    return admitted(pa.RecordBatch.from_arrays(columns, table.column_names))


def _bytes_in(value: Any) -> int:
    """Roughly. It decides where blocks end, so saved states depend on it."""
    if isinstance(value, str | bytes):
        return 4 + len(value)
    if isinstance(value, list | dict):
        return 4 + sum(map(_bytes_in, value.values() if isinstance(value, dict) else value))
    return 8
