"""Stages on a finished batch: `map`, `transpose`, and `select` and `rename` after batching."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ..._base.errors import no_such_column, quoted
from ..call import Call, Phase
from ..columns import Columns
from ..recipe import Recipe
from ..step import Context, Step, UserFunction, renamed, respelt
from ..windows.window import Grain, Window
from .batch import ROW_MASK, Batch, succeeding
from .collate import StoredRows


def map_batch(user: UserFunction, batch: Any, context: Context) -> Any:
    result = user.bind(context)(batch)
    if result is None:
        raise TypeError("the function must return the batch, but gave None")
    return succeeding(batch, result) if isinstance(result, Mapping) else result


def add_transpose(recipe: Recipe, call: Call, columns: tuple[str, ...]) -> Recipe:
    recipe.allow(call, Phase.BATCHES)
    known = recipe.columns.require(call, columns, "matrix", hint="Pad it first.")
    return recipe.with_batch_step(Step(call, partial(transpose, columns)), known)


def transpose(columns: Sequence[str], batch: Any, context: Context) -> Any:
    for name in wanted_of(columns, batch, context):
        if name not in batch:
            raise ValueError(no_such_column(name, batch))
        if not isinstance(batch[name], torch.Tensor) or batch[name].ndim < 2:
            raise TypeError(f"{quoted(name)} is not a [batch, length] tensor. Pad it first")
        batch[name] = batch[name].transpose(0, 1).clone(memory_format=torch.contiguous_format)
    return batch


def wanted_of(names: Iterable[str], batch: Any, context: Context) -> list[str]:
    return [name for name in names if name in batch or not context.lenient]


def add_renaming(
    recipe: Recipe, call: Call, names: Mapping[str, str], only: bool, known: Columns
) -> Recipe:
    run = Renaming(names, only)
    if recipe.packing or recipe.layouts or recipe.batch_steps or ROW_MASK in recipe.columns.known:
        return recipe.with_batch_step(Step(call, run.on_batch), known)
    # No tensor has been made yet, so act on the window, and `pad` may still follow.
    step = Step(call, run, tuple(names), reshapes=True)
    return recipe.with_window_step(step, Phase.LAYOUT, columns=known)


@dataclass(frozen=True)
class Renaming:
    names: Mapping[str, str]  # from old to new
    only: bool  # other columns are dropped
    grain = Grain()

    def __call__(self, window: Window, context: Context) -> Window:
        return replace(window, rows=StoredRows(self._applied(window.rows.columns, context)))

    def on_batch(self, batch: Any, context: Context) -> Batch:
        if not isinstance(batch, Mapping):
            raise TypeError(f"the batch is a {type(batch).__name__}, which has no columns")
        return succeeding(batch, self._applied(batch, context))

    def _applied(self, given: Mapping[str, Any], context: Context) -> dict[str, Any]:
        wanted = wanted_of(self.names, given, context)
        columns = dict(zip(respelt(list(given), wanted), given.values(), strict=True))
        old = wanted if self.only else list(columns)
        return dict(zip(renamed(old, self.names), map(columns.get, old), strict=True))
