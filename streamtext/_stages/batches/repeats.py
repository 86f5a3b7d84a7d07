"""Taking the labels from the repeats that complete a batch, for builders that end with `pad`."""

from functools import partial

from ..call import Call
from ..recipe import Recipe
from ..rows.aligning import IGNORED
from ..step import Context, Step
from .batch import ROW_MASK, Batch


def add_unlabelling(recipe: Recipe, call: Call, column: str, pad_id: float | None) -> Recipe:
    """`column` holds a class for each row, or else a decoder's targets, padded with `pad_id`."""
    if column in recipe.layouts:
        run = partial(
            _without_targets, column, recipe.columns[column].pad_value(call, column, pad_id)
        )
    else:
        run = partial(_without_classes, column)
    return recipe.with_batch_step(Step(call, run), recipe.columns)


def _without_classes(column: str, batch: Batch, context: Context) -> Batch:
    batch[column].masked_fill_(~batch[ROW_MASK], IGNORED)
    return batch


def _without_targets(column: str, pad_id: float, batch: Batch, context: Context) -> Batch:
    """The first token stays: it is no target, and attention over only padding gives NaN."""
    repeats = ~batch[ROW_MASK]
    batch[column][:, 1:].masked_fill_(repeats[:, None], pad_id)
    batch[f"{column}_lengths"].masked_fill_(repeats, 1)
    return batch
