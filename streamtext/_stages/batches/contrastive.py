"""Batches for an embedder: the ids and mask of each text column, under the source's own names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..._text.subword import Engine
from ..call import Call, Phase
from ..recipe import Recipe
from ..rows.pairs import SOURCE, column_at
from ..step import Context, Step
from .batch import ROW_MASK, Batch
from .pad import Pad

DATASET_NAME = "dataset_name"  # by which sentence-transformers chooses among its losses


def add_contrastive_inputs(
    recipe: Recipe,
    call: Call,
    columns: tuple[Mapping[str, int], ...],
    sources: tuple[str, ...],
) -> Recipe:
    """`columns` has each source's, with the tokens in their prompts. A lone source has no name."""
    engine = recipe.columns[column_at(0)].codec
    assert isinstance(engine, Engine)
    pad = Pad(engine.pad_id or 0, engine.padding_side, None, 1, True, np.int64)
    places = list(map(column_at, range(max(map(len, columns)))))
    layouts = {name: Step(call, pad, (name,), padding=pad) for name in places}
    steps = (Step(call, ContrastiveInputs(columns, sources, places)),)
    known = recipe.columns.without(places).blurred()
    return recipe.then(call, Phase.BATCHES, layouts=layouts, batch_steps=steps, columns=known)


@dataclass(frozen=True)
class ContrastiveInputs:
    columns: Sequence[Mapping[str, int]]
    sources: Sequence[str]
    places: Sequence[str]

    def __call__(self, batch: Batch, context: Context) -> Batch:
        source = int(batch[SOURCE][0])
        inputs = Batch()
        for place, (name, prompt_length) in zip(
            self.places, self.columns[source].items(), strict=False
        ):
            inputs[f"{name}_input_ids"] = batch[place]
            inputs[f"{name}_attention_mask"] = batch[f"{place}_mask"]
            if prompt_length:
                inputs[f"{name}_prompt_length"] = prompt_length
        if self.sources:
            inputs[DATASET_NAME] = self.sources[source]
        used = (*self.places, SOURCE, ROW_MASK)
        inputs.extras = {name: batch[name] for name in batch if not name.startswith(used)}
        if ROW_MASK in batch and not batch[ROW_MASK].any():
            inputs.is_filler = True
        return inputs
