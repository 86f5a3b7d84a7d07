"""`model_inputs`: batches that hold just the arguments of a transformers model."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from ..._base.arrays import is_list, is_number
from ..._base.errors import at_least, one_of, quoted
from ..._base.names import as_names
from ..._text.subword import Engine
from ..call import Call, Phase, chains_of
from ..columns import Column, Columns
from ..recipe import Recipe
from ..rows.aligning import IGNORED, Labels
from ..rows.subwords import TypeIds
from ..step import Context, Step
from ..windows.pack.boundaries import Boundaries
from ..windows.pack.rows import Pack
from ..windows.window import Chunked, Collated, Grain, Grouping, Layout, Window
from .batch import ROW_MASK, Batch
from .collate import StoredRows, matrices, vectors
from .pad import Pad

_FLASH = {
    "cu_seq_lens_q": "cu_seqlens",
    "cu_seq_lens_k": "cu_seqlens",
    "max_length_q": "max_seqlen",
    "max_length_k": "max_seqlen",
    "seq_idx": "seq_idx",
}


def add_model_inputs(
    recipe: Recipe,
    call: Call,
    column: str,
    labels: str | None,
    side: str | None,
    length: int | None,
    multiple_of: int,
    shift: bool = False,
    boundaries: Boundaries = Boundaries(),  # noqa: B008
) -> Recipe:
    at_least(1, length=length, multiple_of=multiple_of)
    one_of(("left", "right"), side=side or "right")
    pack = next((step.run for step in recipe.window_steps if isinstance(step.run, Pack)), None)
    if pack and (side == "left" or length or multiple_of > 1):
        raise ValueError(
            f"{call}: packed rows are not padded again. Leave out side, length and multiple_of,"
            " and give pack the length and multiple_of that you want."
        )
    if shift and (masks_tokens(recipe) or not boundaries.causal):
        raise ValueError(
            f"{call}: shift is for a model that predicts the next token, and these batches are for"
            " one that sees both ways. Leave it out."
        )
    if pack and pack.multiple_of > 1 and not boundaries.causal:
        raise ValueError(
            f"{call}: a model that sees both ways would see the padding of each document. Leave"
            " multiple_of out of pack."
        )
    if shift and not pack and labels is None:
        labels = column
    labels = "labels" if pack and labels == pack.labels else labels
    known = recipe.columns.require(call, as_names([column]))
    known = known.require(call, [] if labels is None else as_names([labels]))
    if pack:
        packed = PackedInputs(column, _packed_labels(call, pack, column, labels), boundaries, shift)
        names = packed.names
    else:
        codec = known[column].codec
        side = side or (codec.padding_side if isinstance(codec, Engine) else "right")
        # The mask hides the padding, so any id will do where none is known.
        pad = Pad((codec and codec.pad_id) or 0, side, length, multiple_of, True, np.int64)
        recipe, names = _padded(recipe, call, known, column, labels, pad)
        if shift and labels not in (None, column):
            check = Step(call, OneForEachToken(column, names["labels"]), (column, names["labels"]))
            recipe = replace(recipe, window_steps=(*recipe.window_steps, check))
    # `vocab` finds the labels' vocabulary under their own name, and under "labels".
    if labels is not None and isinstance(aligned := known[labels].codec, Labels):
        known = known.updated({labels: Column(codec=aligned.names)})
    codecs = {new: Column(codec=known[old].codec) for new, old in names.items()}
    step = Step(call, packed if pack else ModelInputs(names, shift))
    return recipe.with_batch_step(step, known.blurred().updated(codecs))


def masks_tokens(recipe: Recipe) -> bool:
    return any(call.name == "mask_tokens" for own in chains_of(recipe.calls) for call in own)


def _padded(
    recipe: Recipe, call: Call, known: Columns, column: str, labels: str | None, pad: Pad
) -> tuple[Recipe, dict[str, str]]:
    """The recipe with the layouts, and the column that each of the model's arguments is."""
    recipe.allow(call, Phase.LAYOUT)
    known.require(call, [column], "ids")
    codec = known[column].codec
    names = {"input_ids": column, "attention_mask": f"{column}_mask"}
    layouts: dict[str, Layout] = {column: pad}
    if types := _type_column(known, column):
        layouts[types] = partial(padded_beside, pad, 0)
        names |= {"token_type_ids": types} if getattr(codec, "takes_type_ids", True) else {}
    if labels is not None:
        known.require(call, [labels], "ids", "label", "matrix", hint="Call to_ids first.")
        names["labels"] = labels
        layouts.setdefault(labels, partial(as_labels, pad, isinstance(known[labels].codec, Labels)))
    steps = {name: Step(call, layout, (name,), padding=pad) for name, layout in layouts.items()}
    # Extras with a value for each token line up with the ids, unless a `map` has dropped them.
    companions = {
        name: Step(call, partial(padded_beside, pad, each.codec.pad_id))
        for name, each in known.known.items()
        if isinstance(each.codec, TypeIds | Labels)
    }
    windows = recipe.window_steps
    # Text that was tokenized by itself is a decoder's target, however long it happens to be.
    others = [name for name in companions | steps if not isinstance(known[name].codec, Engine)]
    if pad.side == "left" and others:
        windows = (*windows, Step(call, LiningUp(column, tuple(others)), tuple(steps)))
    every: dict[str, Step[Any]] = {**companions, **recipe.layouts, **steps}
    return replace(recipe, layouts=every, window_steps=windows), names


@dataclass(frozen=True)
class LiningUp:
    """Marks the columns that have a value for each token.

    It goes by a whole window, as in one batch the targets may be as long as their sources.
    """

    column: str
    others: tuple[str, ...]
    grain = Grain()

    def __call__(self, window: Window, context: Context) -> Window:
        columns = dict(window.rows.columns)
        if self.column not in columns:
            return window
        lengths = columns[self.column].for_tensors.lengths
        for name in columns.keys() & self.others:
            own = columns[name].for_tensors
            if is_list(own.type) and np.array_equal(own.lengths, lengths):
                columns[name] = copy.copy(own)
                columns[name].per_token = True
        return replace(window, rows=StoredRows(columns))


@dataclass(frozen=True)
class OneForEachToken:
    """Checks that labels can be shifted."""

    column: str
    labels: str
    grain = Grain()

    def __call__(self, window: Window, context: Context) -> Window:
        columns = window.rows.columns
        if self.labels not in columns:  # a server's rows
            return window
        own = columns[self.labels].for_tensors
        ids = columns[self.column].for_tensors
        if not (is_list(own.type) and np.array_equal(own.lengths, ids.lengths)):
            raise ValueError(
                f"shift needs a label in {quoted(self.labels)} for each token of"
                f" {quoted(self.column)}. Leave it out for classes, or a decoder's targets"
            )
        return window


def _type_column(known: Columns, column: str) -> str | None:
    """The type ids that `tokenize` made with this column, which may have been renamed since."""
    types = [name for name, each in known.known.items() if type(each.codec) is TypeIds]
    own = [name for name in types if name == f"{column}_type_ids"]
    orphans = [name for name in types if name.removesuffix("_type_ids") not in known.known]
    return next(iter(own + orphans), None)


def _packed_labels(call: Call, pack: Pack, column: str, labels: str | None) -> str:
    labels = labels or "labels"
    is_companion = labels in pack.padding and labels != column
    if not is_companion and labels not in ("labels", pack.label_column):
        raise ValueError(f"{call}: pack {quoted(labels)} too, with labels={quoted(labels)}.")
    return labels if is_companion else "labels"


def padded_beside(ids: Pad, value: int, name: str, column: Chunked, batches: Grouping) -> Collated:
    """To the widths that the ids would get, with no lengths, and not counted among the tokens."""
    side = ids.side if column.per_token else "right"
    padded = replace(ids, value=value, side=side, mask=False)(name, column, batches)
    return Collated({name: padded.values[name]})


def as_labels(ids: Pad, aligned: bool, name: str, column: Chunked, batches: Grouping) -> Collated:
    """Ids as int64 and other numbers as float32, which is how a model chooses its loss.

    `aligned` says that `tokenize` made them, so that even floats have `IGNORED` for no label.
    """
    column = column.for_tensors
    if is_number(column.type):
        values = column.numbers.take(batches.order)
        values = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
        made = Collated({name: vectors(values, batches.bounds)})
    elif not is_list(column.type):
        raise TypeError(f"{quoted(name)} holds {column.type} values, not ids. Call to_ids first")
    elif column.ranges.dtype.kind in "iu":
        made = padded_beside(ids, IGNORED, name, column, batches)
    elif aligned:
        padded = padded_beside(ids, IGNORED, name, column, batches).values[name]
        made = Collated({name: [each.float() for each in padded]})
    else:
        made = _float_rows(name, column, batches)
    if batches.real is None:
        return made
    # A repeat that completes a batch must add nothing to the loss.
    labels = list(made.values[name])
    for each, real in zip(labels, vectors(batches.real, batches.bounds), strict=True):
        if aligned or not each.is_floating_point():
            each[~real] = IGNORED
    return Collated({name: labels})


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
    shift: bool = False

    def __call__(self, batch: Batch, context: Context) -> Batch:
        names = self.names
        # A server's rows have no labels. In training, the layout has checked that they do.
        inputs = Batch(
            (new, batch[old]) for new, old in names.items() if new != "labels" or old in batch
        )
        used = {*names.values(), f"{names['input_ids']}_lengths"}
        inputs.extras = {name: value for name, value in batch.items() if name not in used}
        if names.get("labels") == names["input_ids"]:
            real = inputs["attention_mask"].bool()
            real = real & batch[ROW_MASK][:, None] if ROW_MASK in batch else real
            inputs["labels"] = inputs["labels"].masked_fill(~real, IGNORED)
        if self.shift and "labels" in inputs:
            inputs["labels"] = _shifted(inputs["labels"], inputs["attention_mask"])
        return inputs


def _shifted(labels: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Padding on the left predicts nothing."""
    following = labels.roll(-1, 1)
    following[:, -1:] = IGNORED
    return following.masked_fill_(mask == 0, IGNORED)


@dataclass(frozen=True)
class PackedInputs:
    """`pack` has made the tensors for many batches at once. Only a mask is too large for that."""

    column: str
    labels: str
    boundaries: Boundaries
    shift: bool = False

    @cached_property
    def names(self) -> dict[str, str]:
        """Each of the model's arguments, and the column that it comes from."""
        form = self.boundaries
        names = {"input_ids": self.column, "labels": self.labels}
        if form.first_position is not None:
            names["position_ids"] = "position_ids"
        if not (form.apart or form.causal):
            names["attention_mask"] = "attention_mask"
        return names | (_FLASH if form.lengths else {})

    @cached_property
    def _used(self) -> set[str]:
        return {*self.names.values(), *_FLASH.values(), "position_ids", f"{self.column}_lengths"}

    def __call__(self, batch: Batch, context: Context) -> Batch:
        form = self.boundaries
        inputs = Batch({new: batch[old] for new, old in self.names.items()})
        inputs.extras = {name: batch[name] for name in batch if name not in self._used}
        if form.cache_off:
            inputs["use_cache"] = False
        if form.mask:
            inputs["attention_mask"] = form.mask.of(batch["seq_idx"], form.causal)
        return inputs
