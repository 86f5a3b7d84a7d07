"""Which pipes give a result for each row, and how their window stages run for `predict`.

Through those stages a window's stored rows stay in the source's order. Only row numbers move.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ...._base.arrays import Array, to_arrow
from ...._base.names import as_names
from ...._recipe.matching import builder_of
from ...._sources.origins import Lost
from ...._stages.arrow_functions import rows_among
from ...._stages.batches.collate import StoredRows
from ...._stages.call import Call
from ...._stages.recipe import Recipe
from ...._stages.step import Context, Step
from ...._stages.windows.batch import keeping_short_batches
from ...._stages.windows.window import Window, WindowStage, WindowStep
from ...ranks.exchange import Ranks

_IN_ORDER = ("batch", "batch_by_budget")  # the calls with which a builder keeps the order


def check(recipe: Recipe, ranks: Ranks, to_folder: bool) -> None:
    if recipe.packing:
        raise ValueError(
            f"predict gives a result for each row, and {recipe.packing} joins and splits rows. Use"
            " bucket_by_length in its place, and for long texts, tokenize with stride=."
        )
    if not recipe.batching:
        raise ValueError("predict calls fn on batches. Call batch or bucket_by_length before it.")
    if recipe.limits.repeated:
        raise ValueError("predict gives one result for each row. Leave repeat out.")
    if recipe.mix and recipe.mix.exhausted != "drain":
        raise ValueError(
            "predict gives one result for each row, and a mix with"
            f' exhausted="{recipe.mix.exhausted}" leaves out or repeats some. Pass "drain".'
        )
    if not recipe.collated or any(step.global_generators for step in recipe.batch_steps):
        raise ValueError(
            "predict cannot tell where collate puts each row. Use pad or model_inputs, or leave"
            " collate out and call its function inside fn."
        )
    if to_folder and recipe.limits.per_epoch is not None:
        raise ValueError("predict writes a folder for the whole corpus. Leave take out, or folder.")
    if ranks.world > 1 and any(branch.source.sharded for branch in recipe.branches):
        raise ValueError(
            "predict divides the rows itself, and an iterable with sharded=True has no one order."
            " Pass the whole of it, or give each rank its own folder, rank=0 and world_size=1."
        )
    if ranks.world > 1 and not (to_folder or ranks.talk):
        raise ValueError(
            "ranks that are given rank and world_size do not talk, so none could return the whole"
            " table. Give predict a folder that they share."
        )


def prepared(recipe: Recipe) -> Recipe:
    """Its sources come one after another, no short batch is dropped, and errors know the place."""
    steps = [
        replace(step, run=Followed(step.run)) if step.foreign and step.reshapes else step
        for step in keeping_short_batches(recipe).window_steps
    ]
    if _ordered_by_default(recipe):
        padded = tuple(name for name, step in recipe.layouts.items() if step.padding)
        by_length: WindowStep = Step(Call("predict"), LongestFirst(padded))
        names = [step.call.name for step in steps]
        steps.insert(next(n for n, name in enumerate(names) if name in _IN_ORDER), by_length)
    return replace(recipe, mix=None, window_steps=tuple(steps), traced=True)


def kept_by_builder(recipe: Recipe) -> tuple[str, ...]:
    """The columns of its `keep`, which are no extras in batches of words."""
    builder = builder_of(recipe.calls)
    keep = builder and builder.options.get("keep")
    return as_names(keep) if keep else ()


def _ordered_by_default(recipe: Recipe) -> bool:
    """A builder keeps the order only so that results line up, which `predict` sees to anyway."""
    call = recipe.batching
    if not (call and call.builder and call.name in _IN_ORDER):
        return False
    return not call.builder.options.get("keep_order") and recipe.limits.per_epoch is None


@dataclass(frozen=True)
class LongestFirst:
    columns: tuple[str, ...]
    grain = None

    def __call__(self, window: Window, context: Context) -> Window:
        lengths = np.zeros(len(window.order), np.int64)
        for name in window.rows.columns.keys() & self.columns:
            column = window.rows.columns[name]
            if column.type.num_fields:  # a label for each row has no length
                lengths += column.lengths[window.order]
        return replace(window, order=window.order[np.argsort(-lengths, kind="stable")])


@dataclass(frozen=True)
class Followed:
    """Runs a `map_window`, and finds the row that each of its rows was."""

    stage: WindowStage
    grain = None

    def __call__(self, window: Window, context: Context) -> Window:
        result = self.stage(window, context)
        if not len(result.order):
            return result
        assert window.origins
        rows = StoredRows(result.rows.columns).taken(result.order)
        came_from = window.order
        if result.origins and result.origins.blocks[0] == Lost(context.label):
            came_from = came_from[_found(window, result)]
        stored = np.argsort(came_from, kind="stable")
        return replace(
            result,
            rows=StoredRows.of(pa.table(rows.take(to_arrow(stored)))),
            order=np.argsort(stored),
            origins=window.origins[came_from[stored]],
        )


def _found(window: Window, result: Window) -> Array:
    given = StoredRows(window.rows.columns).taken(window.order)
    made = StoredRows(result.rows.columns).taken(result.order)
    shared = [name for name in made.schema.names if name in given.schema.names]
    places = rows_among(made, given, shared) if shared else []
    if not places:
        raise ValueError(
            "predict cannot tell where the function's rows came from, as it has both moved and"
            " changed them. Change rows with map or flat_map, and only move or drop them here"
        )
    return np.array(places)
