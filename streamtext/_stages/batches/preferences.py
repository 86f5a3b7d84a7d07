"""Batches of preferences: the chosen rows, and then the rejected ones, in one tensor."""

from functools import partial

import torch
from torch.nn.functional import pad

from ..call import Call, Phase
from ..recipe import Recipe
from ..rows.aligning import IGNORED
from ..rows.chats import MARGIN
from ..step import Context, Step
from .batch import ROW_MASK, Batch
from .model_inputs import padded_beside
from .pad import Pad

SIDES = ("chosen", "rejected")


def add_preference_inputs(recipe: Recipe, call: Call) -> Recipe:
    codec = recipe.columns[SIDES[0]].codec
    value = (codec and codec.pad_id) or 0
    ids = Pad(value, "right", None, 1, True)
    layouts = dict(recipe.layouts)
    for side in SIDES:
        layouts[side] = Step(call, ids, (side,))
        labels = f"{side}_labels"
        layouts[labels] = Step(call, partial(padded_beside, ids, IGNORED), (labels,))
    steps = (Step(call, partial(stacked, value)),)
    known = recipe.columns.blurred()
    return recipe.then(call, Phase.BATCHES, layouts=layouts, batch_steps=steps, columns=known)


def stacked(pad_id: int, batch: Batch, context: Context) -> Batch:
    rest = dict(batch)
    width = max(rest[side].shape[1] for side in SIDES)
    for side in SIDES:
        del rest[f"{side}_lengths"]

    def both(suffix: str, value: int) -> torch.Tensor:
        halves = [rest.pop(side + suffix).long() for side in SIDES]
        return torch.cat([pad(each, (0, width - each.shape[1]), value=value) for each in halves])

    inputs = Batch(
        input_ids=both("", pad_id),
        attention_mask=both("_mask", 0),
        completion_mask=(both("_labels", IGNORED) != IGNORED).long(),
    )
    margins = rest.pop(MARGIN)
    if not margins.isnan().all():
        inputs["margin"] = margins.nan_to_num(0.0)
    if ROW_MASK in rest:  # a repeat that completes a batch must give no gradient
        inputs["completion_mask"] *= rest[ROW_MASK].repeat(2)[:, None]
    inputs.extras = rest
    return inputs
