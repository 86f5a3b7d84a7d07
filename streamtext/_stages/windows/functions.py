"""Window stages that call the user's function: `map_window` and `batch_by`."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, admitted, digest, offsets_of
from ..._sources.origins import Lost, Origins
from ..arrow_functions import as_structs, restored, stayed
from ..batches.collate import StoredRows
from ..call import Call, Phase
from ..recipe import Recipe
from ..step import Context, SameColumns, UserFunction, user_step
from .window import Grouping, Window


def add_map_window(
    recipe: Recipe, call: Call, fn: Callable[..., Any], random: bool, seed: int
) -> Recipe:
    step = replace(user_step(call, MapWindow, fn, random, seed), reshapes=True)
    return recipe.with_window_step(step, Phase.WINDOWS, columns=recipe.columns.blurred())


@dataclass(frozen=True)
class MapWindow:
    user: UserFunction
    columns: SameColumns = field(default_factory=SameColumns)
    grain = None

    def __call__(self, window: Window, context: Context) -> Window:
        exact = _rows(window)
        result = self.user.bind(context)(pa.table(given := as_structs(exact)))
        if not isinstance(result, pa.Table | pa.RecordBatch):
            raise TypeError(f"the function must return a pyarrow Table, but gave {result!r:.60}")
        context.counts["rows_filtered"] += max(len(window.order) - len(result), 0)
        if not result.num_rows:
            return replace(window, order=window.order[:0])
        self.columns.check(result.schema.names)
        origins = window.origins and window.origins[window.order]
        if origins and not stayed(pa.table(result), given):
            origins = Origins.lost(Lost(context.label), len(result))
        [rows] = pa.table(result).combine_chunks().to_batches()
        rows = admitted(restored(rows, given, exact))
        checksum = zlib.crc32(repr(list(map(digest, rows.columns))).encode(), window.digest)
        stored = StoredRows.of(pa.table(rows))
        return replace(
            window,
            rows=stored,
            order=np.arange(len(rows)),
            blend=None,
            digest=checksum,
            origins=origins,
        )


def add_batch_by(
    recipe: Recipe, call: Call, fn: Callable[..., Any], random: bool, seed: int
) -> Recipe:
    step = user_step(call, BatchBy, fn, random, seed)
    if recipe.packing and not recipe.batching:
        raise ValueError(f"{step.call} cannot follow pack, whose rows are all alike. Use batch.")
    return recipe.with_window_step(step, Phase.BATCHING)


@dataclass(frozen=True)
class BatchBy:
    user: UserFunction
    grain = None

    def __call__(self, window: Window, context: Context) -> Window:
        result = self.user.bind(context)(pa.table(as_structs(_rows(window))))
        count = len(window.order)
        if isinstance(result, Mapping | str) or not isinstance(result, Iterable):
            raise TypeError(f"the function must give a list for each batch, got {result!r:.60}")
        groups = [_row_numbers(batch) for batch in result]
        numbers = np.concatenate([np.empty(0, np.int64), *groups])
        for wrong in numbers[(numbers < 0) | (numbers >= count)][:1]:
            raise ValueError(f"the function named row {wrong}, but the rows are 0 to {count - 1}")
        for twice in np.flatnonzero(np.bincount(numbers) > 1)[:1]:
            raise ValueError(f"the function named row {twice} twice. A row may be in one batch")
        bounds = offsets_of(np.array(list(map(len, groups)), np.int64), np.int64)
        checksum = zlib.crc32(numbers.tobytes() + bounds.tobytes(), window.digest)
        return replace(window, batches=Grouping(window.order[numbers], bounds), digest=checksum)


def _row_numbers(batch: Any) -> Array:
    numbers = np.asarray(batch)
    if numbers.ndim != 1 or not len(numbers) or numbers.dtype.kind not in "iu":
        raise TypeError(f"a batch must be one or more row numbers, got {batch!r:.60}")
    return numbers.astype(np.int64)  # a copy, as a generator may fill the same array again


def _rows(window: Window) -> pa.RecordBatch:
    return StoredRows(window.rows.columns).taken(window.order)
