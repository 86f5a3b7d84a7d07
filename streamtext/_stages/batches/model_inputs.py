"""`model_inputs`: batches that hold just the arguments of a transformers model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._base.arrays import is_list, is_number
from ..._base.errors import quoted
from ..._base.names import as_names, call
from ..columns import Column, Columns
from ..recipe import Phase, Recipe
from ..rows.aligning import IGNORED, Labels
from ..rows.subwords import TypeIds
from ..step import Context, Step
from ..windows.pack.rows import Pack
from ..windows.window import Chunked, Collated, Grouping, Layout
from .batch import ROW_MASK, Batch
from .collate import matrices, vectors
from .pad import Pad

_FLASH = {
    "cu_seq_lens_q": "cu_seqlens",
    "cu_seq_lens_k": "cu_seqlens",
    "max_length_q": "max_seqlen",
    "max_length_k": "max_seqlen",
}


def add_model_inputs(recipe: Recipe, column: str, labels: str | None) -> Recipe:
    label = call("model_inputs", column, labels=labels)
    packs = [step.run for step in recipe.window_steps if isinstance(step.run, Pack)]
    labels = "labels" if any(labels == pack.labels for pack in packs) else labels
    known = recipe.columns.require(label, as_names([column]))
    known = known.require(label, [] if labels is None else as_names([labels]))
    changes, run = (_packed if packs else _padded)(recipe, label, known, column, labels)
    # `vocab` finds the labels' vocabulary under their own name, and under "labels".
    if labels is not None and isinstance(aligned := known[labels].codec, Labels):
        known = known.updated({labels: Column(codec=aligned.names)})
    codecs = {new: Column(codec=known[old].codec) for new, old in run.names.items()}
    columns, steps = known.blurred().updated(codecs), (*recipe.batch_steps, Step(label, run))
    return recipe.then(label, Phase.BATCHES, batch_steps=steps, columns=columns, **changes)


def _padded(
    recipe: Recipe, label: str, known: Columns, column: str, labels: str | None
) -> tuple[dict[str, object], "ModelInputs"]:
    recipe.allow(label, Phase.LAYOUT)
    known.require(label, [column], "ids")
    codec = known[column].codec
    names = {"input_ids": column, "attention_mask": f"{column}_mask"}
    # The mask hides the padding, so any id will do where none is known.
    layouts: dict[str, Layout] = {
        column: Pad((codec and codec.pad_id) or 0, "right", None, 1, True)
    }
    if types := _type_column(known, column):
        layouts[types] = partial(padded_alone, 0)
        names |= {"token_type_ids": types} if getattr(codec, "takes_type_ids", True) else {}
    if labels is not None:
        known.require(label, [labels], "ids", "label", "matrix", hint="Call to_ids first.")
        names["labels"] = labels
        layouts.setdefault(labels, as_labels)
    steps = {name: Step(label, layout, (name,)) for name, layout in layouts.items()}
    # Extras with a value for each token line up with the ids, unless a `map` has dropped them.
    companions = {
        name: Step(label, partial(padded_alone, each.codec.pad_id))
        for name, each in known.known.items()
        if isinstance(each.codec, TypeIds | Labels)
    }
    return {"layouts": {**companions, **recipe.layouts, **steps}}, ModelInputs(names, packed=False)


def _type_column(known: Columns, column: str) -> str | None:
    """The type ids that `tokenize` made with this column, which may have been renamed since."""
    types = [name for name, each in known.known.items() if type(each.codec) is TypeIds]
    own = [name for name in types if name == f"{column}_type_ids"]
    orphans = [name for name in types if name.removesuffix("_type_ids") not in known.known]
    return next(iter(own + orphans), None)


def _packed(
    recipe: Recipe, label: str, known: Columns, column: str, labels: str | None
) -> tuple[dict[str, object], "ModelInputs"]:
    """Have `pack` make the positions and labels, whether or not it was asked for them."""
    [(step, pack)] = (
        (each, each.run) for each in recipe.window_steps if isinstance(each.run, Pack)
    )
    labels = labels or "labels"
    if labels in pack.padding and labels != column:
        pack = replace(pack, position_ids=True, padding={**pack.padding, labels: IGNORED})
    elif labels in ("labels", pack.label_column):
        pack, labels = replace(pack, position_ids=True, labels=pack.labels or True), "labels"
    else:
        raise ValueError(f"{label}: pack {quoted(labels)} too, with labels={quoted(labels)}.")
    steps = tuple(replace(step, run=pack) if each is step else each for each in recipe.window_steps)
    names = {"input_ids": column, "labels": labels, "position_ids": "position_ids"}
    return {"window_steps": steps}, ModelInputs(names | (_FLASH if pack.cu_seqlens else {}), True)


def padded_alone(value: int, name: str, column: Chunked, batches: Grouping) -> Collated:
    """With no lengths, and not counted among the batch's tokens."""
    padded = Pad(value, "right", None, 1, False)(name, column, batches)
    return Collated({name: padded.values[name]})


def as_labels(name: str, column: Chunked, batches: Grouping) -> Collated:
    """Ids as int64 and other numbers as float32, which is how a model chooses its loss."""
    column = column.for_tensors
    if is_number(column.type):
        values = column.numbers.take(batches.order)
        values = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        made = Collated({name: vectors(values, batches.bounds)})
    elif not is_list(column.type):
        raise TypeError(f"{quoted(name)} holds {column.type} values, not ids. Call to_ids first")
    elif column.ranges.dtype.kind in "iu":
        made = padded_alone(IGNORED, name, column, batches)
    else:
        made = _float_rows(name, column, batches)
    if batches.real is not None:  # a repeat that completes a batch must add nothing to the loss
        for each, real in zip(
            made.values[name], vectors(batches.real, batches.bounds), strict=True
        ):
            if not each.is_floating_point():
                each[~real] = IGNORED
    return made


def _float_rows(name: str, column: Chunked, batches: Grouping) -> Collated:
    rows = column.ranges.take(batches.order)
    least, most = column.lengths.min(), column.lengths.max()
    if least != most:
        raise ValueError(
            f"rows of {quoted(name)} hold from {least} to {most} numbers. Give each as many"
        )
    cells, heights = rows.end_to_end()[0].astype(np.float32), np.diff(batches.bounds)
    return Collated({name: matrices(cells, heights, np.full_like(heights, most))})


@dataclass(frozen=True)
class ModelInputs:
    names: Mapping[str, str]  # each of the model's arguments, and the column that it comes from
    packed: bool

    def __call__(self, batch: Batch, context: Context) -> Batch:
        names = self.names
        # A server's rows have no labels. In training, the layout has checked that they do.
        inputs = Batch(
            (new, batch[old]) for new, old in names.items() if new != "labels" or old in batch
        )
        used = {*names.values(), f"{names['input_ids']}_lengths"}
        inputs.extras = {name: value for name, value in batch.items() if name not in used}
        if self.packed:
            if "labels" in inputs:  # no document is predicted from the one before it
                inputs["labels"].masked_fill_(inputs["position_ids"] == 0, IGNORED)
            # A model that keeps a cache ignores the boundaries in the position ids, in silence.
            inputs["use_cache"] = False
            return inputs
        if names.get("labels") == names["input_ids"]:
            real = inputs["attention_mask"]
            real = real & batch[ROW_MASK][:, None] if ROW_MASK in batch else real
            inputs["labels"] = inputs["labels"].masked_fill(~real, IGNORED)
        inputs["attention_mask"] = inputs["attention_mask"].long()
        return inputs
