"""Choosing the form of packed batches, by `attention=`, the model, or its configuration."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import torch

from ..._base.errors import at_least, one_of
from ..._recipe.coupling import coupled
from ..._stages.batches.batch import Batch
from ..._stages.batches.collate import StoredRows
from ..._stages.batches.model_inputs import PackedInputs, masks_tokens
from ..._stages.recipe import Recipe
from ..._stages.step import Context, new_counts
from ..._stages.windows.pack.boundaries import Boundaries, Mask
from ..._stages.windows.pack.rows import Pack
from ..._stages.windows.window import Grouping, Window
from . import asking, configuration

Attention = Literal["positions", "mask", "flash", "none"]


def chosen(
    recipe: Recipe,
    column: str,
    attention: Attention | None,
    model: Any,
    mask: Mask | None = None,
    for_decoder: bool = False,
) -> Boundaries:
    """For a recipe that packs. `mask` has the user's own options for one."""
    if attention is not None:
        one_of(get_args(Attention), attention=attention)
    if mask:
        at_least(1, sliding_window=mask.sliding_window)
        mask.of(torch.zeros(1, 1), causal=True)  # a bad dtype fails here
    causal = not masks_tokens(recipe)
    if attention == "none":
        return Boundaries.none(causal)
    by_default = attention is None and (not causal or configuration.transformers_major() == 4)
    if attention == "mask" or (by_default and model is None):
        form = Boundaries(causal=causal, lengths=False, mask=mask or Mask())
    else:
        form = Boundaries(causal=causal, lengths=attention != "positions")
    if model is None:
        config = configuration.beside(getattr(recipe.columns[column].codec, "home", None))
        if causal and configuration.is_encoder(config):  # a decoder may have borrowed its tokenizer
            return form if for_decoder or attention else _for_either(form, config)
        return _by_configuration(recipe, form, config, "the model beside the tokenizer")
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch module, got a {type(model).__name__}")
    inner = next(iter(transformers_models_in(model)), model)
    if _is_whole(inner):
        return _asked(recipe, form, inner)
    return _by_configuration(recipe, form, getattr(inner, "config", None), "the model")


def suited(recipe: Recipe, module: torch.nn.Module) -> Recipe:
    """With the form for the transformers model in a trainer's module, if the recipe has a form."""
    inputs = next((s.run for s in recipe.batch_steps if isinstance(s.run, PackedInputs)), None)
    if inputs is None or not inputs.boundaries.apart:
        return recipe
    form = inputs.boundaries
    model = next(iter(transformers_models_in(module)), None)
    if model is None:
        return recipe
    if _is_whole(model):
        with suppress(asking.CannotRun):
            return with_form(recipe, _asked(recipe, form, model))
    return with_form(recipe, _by_configuration(recipe, form, model.config, "the model"))


def with_form(recipe: Recipe, form: Boundaries) -> Recipe:
    calls = [c.changed(boundaries=form) if "boundaries" in c.options else c for c in recipe.calls]
    steps = [
        replace(step, run=replace(step.run, boundaries=form))
        if isinstance(step.run, PackedInputs)
        else step
        for step in recipe.batch_steps
    ]
    return coupled(replace(recipe, calls=tuple(calls), batch_steps=tuple(steps)))


def transformers_models_in(module: torch.nn.Module) -> list[Any]:
    """The outermost comes first. Adapters, DDP and compilers wrap it, and change no boundary."""
    library = sys.modules.get("transformers.modeling_utils")
    return [m for m in module.modules() if library and isinstance(m, library.PreTrainedModel)]


def _is_whole(model: torch.nn.Module) -> bool:
    """A sharded model runs only inside its trainer's step, and one with no weights not at all."""
    homes = ("torch.distributed.tensor", "torch.distributed._tensor")  # the second in torch 2.4
    sharded = tuple(filter(None, (getattr(sys.modules.get(h), "DTensor", None) for h in homes)))
    return not any(
        each.is_meta
        or hasattr(each, "ds_id")
        or getattr(each, "_fsdp_flattened", False)
        or isinstance(each, sharded)
        for each in model.parameters()
    )


def _length_of(recipe: Recipe) -> int:
    assert recipe.packing
    return int(recipe.packing.options["length"])


def _asked(recipe: Recipe, form: Boundaries, model: torch.nn.Module) -> Boundaries:
    rows = recipe.batch_size.rows if recipe.batch_size else 2
    return asking.form_for(model, form, _packed, _length_of(recipe), rows)


def _packed(documents: Sequence[list[int]], length: int, form: Boundaries) -> Mapping[str, Any]:
    """One batch, by the stages that will make the real ones."""
    pack = Pack("ids", length, {"ids": documents[0][0]}, "next_fit").for_a_model("labels", form)
    context = Context(new_counts(), ())
    rows = StoredRows.of(pa.table({"ids": documents}))
    window = pack(Window(rows, np.arange(len(documents)), None), context)
    values = window.rows.collate(
        Grouping(window.order, np.array([0, len(window.order)])), {}
    ).values
    batch = Batch((name, each) for name, [each] in values.items())
    return PackedInputs("ids", "labels", form)(batch, context)


def _by_configuration(recipe: Recipe, form: Boundaries, config: Any, whose: str) -> Boundaries:
    kind = config and configuration.class_of(config, form.causal)
    if not kind:
        return form
    # Only encoders start their positions late, or have convolutions that their settings hide.
    encoder = configuration.outline(kind, config) if configuration.is_encoder(config) else None
    if configuration.is_recurrent(kind, config) or (encoder and configuration.convolves(encoder)):
        fault = "has recurrent or convolution layers"
    elif not configuration.takes(kind, "position_ids") and not (form.mask and form.causal):
        fault = "takes no position_ids"
    else:
        if form.mask and form.mask.sliding_window is None:
            mask = configuration.mask_for(config, form.mask.dtype, form.causal, _length_of(recipe))
            form = replace(form, mask=mask)
        if encoder:
            form = replace(form, first_position=configuration.first_position_of(encoder))
        return form
    raise ValueError(
        f"{whose}, {kind.__name__}, {fault}, so packed documents would see each other."
        f" {configuration.REMEDY} With model=, a model that is whole and on its device is asked"
        " whether another form keeps them apart."
    )


def _for_either(form: Boundaries, config: Any) -> Boundaries:
    """An encoder's tokenizer, in a pipe that does not show whether its model sees both ways."""
    kind = configuration.class_of(config, causal=True)
    if kind and not configuration.first_position_of(configuration.outline(kind, config)):
        return form
    raise ValueError(
        f"the tokenizer is that of an encoder, {config.model_type}, whose packed rows need other"
        " boundaries than a decoder's. Pass the model that is to be trained as model=."
    )
