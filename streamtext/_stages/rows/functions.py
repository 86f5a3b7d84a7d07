"""Row stages that call the user's function: `map`, `flat_map` and `filter`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import admitted, from_rows, snapshot, to_arrow
from ..._base.json_values import exact_array
from ..._base.stopping import until_stopped
from ..arrow_functions import as_structs, restored, stayed
from ..batches.functions import map_batch
from ..call import Call
from ..recipe import Recipe
from ..step import Context, SameColumns, UserFunction, user_step

Function = Callable[..., Any]


def add_map(
    recipe: Recipe, call: Call, fn: Function, batched: bool, random: bool, seed: int, on_rows: bool
) -> Recipe:
    """`on_rows` leaves each batch a list of rows, as torch's `collate_fn` takes it."""
    known = recipe.columns.blurred()
    if recipe.batching and not batched:
        step = user_step(call, map_batch, fn, random, seed)
        return recipe.with_batch_step(step, known, collated=recipe.collated and not on_rows)
    run = map_chunk if batched else map_rows
    return recipe.with_row_step(user_step(call, run, fn, random, seed), known)


def add_flat_map(recipe: Recipe, call: Call, fn: Function, random: bool, seed: int) -> Recipe:
    step = user_step(call, flat_map_rows, fn, random, seed)
    return recipe.with_row_step(replace(step, same_columns=True), recipe.columns.blurred())


def add_filter(
    recipe: Recipe, call: Call, fn: Function, batched: bool, random: bool, seed: int
) -> Recipe:
    run = filter_chunk if batched else filter_rows
    return recipe.with_row_step(user_step(call, run, fn, random, seed), recipe.columns)


def _on_each(function: Function, rows: pa.RecordBatch) -> list[Any]:
    # Not `map`, which would take the function's StopIteration for the end of the rows.
    return [function(row) for row in until_stopped(rows.to_pylist())]


def map_rows(user: UserFunction, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    function = user.bind(context)
    results = _on_each(lambda row: snapshot(function(row)), rows)
    for result in results:
        if not isinstance(result, Mapping) or not result:
            raise TypeError(f"the function must return the row as a dict, but gave {result!r:.60}")
    return from_rows(results)


def flat_map_rows(user: UserFunction, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    function, results = user.bind(context), list[Mapping[str, Any]]()
    columns, sizes = SameColumns(), []
    for row in until_stopped(rows.to_pylist()):
        many, before = function(row), len(results)
        if isinstance(many, Mapping | str) or not isinstance(many, Iterable):
            raise TypeError(f"the function must return or yield rows, but gave {many!r:.60}")
        for result in until_stopped(many):
            if not isinstance(result, Mapping) or not result:
                raise TypeError(f"each row must be a dict, but the function gave {result!r:.60}")
            columns.check(result)
            results.append(snapshot(result))
        sizes.append(len(results) - before)
    context.counts["rows_filtered"] += sizes.count(0)
    context.lineage.take(np.repeat(np.arange(len(rows)), sizes))
    return from_rows(results)


def map_chunk(user: UserFunction, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    result = user.bind(context)(given := as_structs(rows))
    if not isinstance(result, Mapping | pa.RecordBatch | pa.Table):
        raise TypeError(
            "the function must return a pyarrow RecordBatch or Table, or a dict of columns,"
            f" but gave a {type(result).__name__}"
        )
    if isinstance(result, Mapping):
        result = {k: exact_array(v) if isinstance(v, list) else v for k, v in result.items()}
    table = pa.table(result)
    if not table.num_columns:
        raise TypeError("the function gave no columns. It must return all those to keep")
    if not stayed(table, given):
        context.lineage.lose(context.label)
    columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    return admitted(restored(pa.RecordBatch.from_arrays(columns, table.column_names), given, rows))


def filter_rows(user: UserFunction, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    keeps = np.fromiter(map(bool, _on_each(user.bind(context), rows)), np.bool_, len(rows))
    return keep(rows, to_arrow(keeps), context)


def filter_chunk(user: UserFunction, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    return keep(rows, user.bind(context)(as_structs(rows)), context)


def keep(rows: pa.RecordBatch, keeps: Any, context: Context) -> pa.RecordBatch:
    keeps = keeps.combine_chunks() if isinstance(keeps, pa.ChunkedArray) else keeps
    kept = rows.filter(keeps)
    context.lineage.filter(keeps)
    context.counts["rows_filtered"] += len(rows) - len(kept)
    return kept
