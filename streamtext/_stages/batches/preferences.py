"""Batches of preferences: the chosen rows, and then the rejected ones, in one tensor."""

from functools import partial

import torch
from torch.nn.functional import pad

from ..recipe import Phase, Recipe
from ..rows.aligning import IGNORED
from ..step import Context, Step
from .batch import Batch
from .model_inputs import padded_alone
from .pad import Pad

SIDES = ("chosen", "rejected")


def add_preference_inputs(recipe: Recipe) -> Recipe:
    label, codec = "preference_inputs()", recipe.columns[SIDES[0]].codec
    value, layouts = (codec and codec.pad_id) or 0, dict(recipe.layouts)
    for side in SIDES:
        layouts[side] = Step(label, Pad(value, "right", None, 1, True), (side,))
        layouts[f"{side}_labels"] = Step(label, partial(padded_alone, IGNORED), (f"{side}_labels",))
    steps, known = (Step(label, partial(stacked, value)),), recipe.columns.blurred()
    return recipe.then(label, Phase.BATCHES, layouts=layouts, batch_steps=steps, columns=known)


def stacked(pad_id: int, batch: Batch, context: Context) -> Batch:
    rest = dict(batch)
    width = max(rest.pop(f"{side}_lengths").max().item() for side in SIDES)

    def both(suffix: str, value: int) -> torch.Tensor:
        halves = [rest.pop(side + suffix).long() for side in SIDES]
        return torch.cat([pad(each, (0, width - each.shape[1]), value=value) for each in halves])

    inputs = Batch(
        input_ids=both("", pad_id),
        attention_mask=both("_mask", 0),
        completion_mask=(both("_labels", IGNORED) != IGNORED).long(),
    )
    inputs.extras = rest
    return inputs
