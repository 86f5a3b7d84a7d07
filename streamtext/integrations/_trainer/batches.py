"""From any pipe to batches of a model's arguments."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from transformers.utils import find_labels

from ..._api.pipe import DataPipe
from ..._stages.batches.batch import ROW_MASK, Batch
from ..._stages.recipe import Limits
from ..._stages.rows.aligning import IGNORED

Collator = Callable[[list[dict[str, Any]]], Any]


def collated(
    pipe: DataPipe, size: int, drop_last: bool, collator: Collator, chosen: bool, seed: int
) -> DataPipe:
    """Add the stages that the pipe lacks. A collator that was not `chosen` is only a default."""
    pipe = DataPipe(pipe._recipe.without_delivery())
    if not pipe._recipe.batching:
        if pipe._recipe.limits != Limits():
            raise ValueError("take and repeat count steps. Call batch on the pipe before them.")
        pipe = pipe.batch(size, drop_last=drop_last)
    recipe = pipe._recipe
    if not (recipe.packing or recipe.layouts or recipe.batch_steps):
        return pipe.collate(_named(_collate_rows, collator), seed=seed)
    if not chosen:
        return pipe
    if not recipe.collated:
        raise ValueError(
            "the pipe has a collate stage, and the Trainer has a data_collator. Keep one."
        )
    options = {"fn": _named(_collate_batch, collator), "seed": seed}
    return pipe._then(pipe.collate, options, on_rows=False)


def _named(run: Callable[..., Any], collator: Collator) -> Callable[[Any], Any]:
    """States and errors know the stage by the Trainer's word for it."""

    function: Any = partial(run, collator)
    function.__name__ = "data_collator"
    return function


def _collate_rows(collator: Collator, rows: list[dict[str, Any]]) -> Any:
    real = [row.pop(ROW_MASK) for row in rows if ROW_MASK in row]
    batch = collator(rows)
    return {**batch, ROW_MASK: torch.tensor(real)} if real else batch


def _collate_batch(collator: Collator, batch: Mapping[str, Any]) -> Any:
    """Give the collator the rows that a builder's batch was made of."""
    size = rows_in(batch)
    columns = {name: value for name, value in batch.items() if _has_rows(value, size)}
    lists = (each.tolist() if isinstance(each, torch.Tensor) else each for each in columns.values())
    rows = [_unpadded(dict(zip(columns, row, strict=True))) for row in zip(*lists, strict=True)]
    result = dict(_collate_rows(collator, rows))
    if "position_ids" in batch and "attention_mask" not in batch:
        # Given any mask, a model lets packed documents see each other.
        result.pop("attention_mask", None)
    lost = {"position_ids", *batch.keys() - columns.keys()} - result.keys()
    return result | {name: value for name, value in batch.items() if name in lost}


def _unpadded(row: dict[str, Any]) -> dict[str, Any]:
    mask = row.get("attention_mask")
    if not isinstance(mask, list) or not all(isinstance(each, int) for each in mask):
        return row
    for name, values in row.items():
        if isinstance(values, list) and len(values) == len(mask):
            padding = {value for value, real in zip(values, mask, strict=True) if not real}
            # A decoder's labels may be as wide as the input by chance.
            if name == "input_ids" or padding <= ({IGNORED} if name == "labels" else {0, IGNORED}):
                row[name] = [value for value, real in zip(values, mask, strict=True) if real]
    return row


def _has_rows(value: Any, size: int) -> bool:
    sized = isinstance(value, list) or (isinstance(value, torch.Tensor) and value.ndim > 0)
    return sized and len(value) == size


def rows_in(batch: Mapping[str, Any]) -> int:
    """Ids that lie end to end outnumber the rows, so the shortest tensor tells."""
    tensors = (each for each in batch.values() if isinstance(each, torch.Tensor) and each.ndim)
    return min(map(len, tensors), default=1)


def arguments_of(model: torch.nn.Module, label_names: list[str]) -> set[str] | None:
    """The columns that a model or its loss takes, or None if it takes any."""
    parameters = inspect.signature(model.forward).parameters
    if any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
        return None
    return {*parameters, *label_names, *find_labels(type(model)), "labels"}


def as_arguments(wanted: set[str] | None, training: bool, given: Any) -> Batch:
    """Without unused columns, nor any repeat from `fill=True` that would be counted."""
    if not isinstance(given, Batch):
        raise TypeError(
            f"the Trainer needs a dict of the model's arguments, but a batch is a"
            f" {type(given).__name__}. Return a dict from the pipe's last stage."
        )
    if wanted is None and "input_ids_mask" in given and "attention_mask" not in given:
        raise ValueError(
            'the model would ignore "input_ids_mask", and attend to the padding. End the pipe with'
            " model_inputs in place of pad."
        )
    real = given.pop(ROW_MASK, given.extras.get(ROW_MASK))
    batch = Batch(each for each in given.items() if wanted is None or each[0] in wanted)
    if real is None or real.all():
        return batch
    labels = batch.get("labels")
    ignored = isinstance(labels, torch.Tensor) and bool((labels[~real] == IGNORED).all())
    if ignored and (training or "cu_seq_lens_q" in batch):
        return batch  # in the shape that `fill` was asked to keep
    if _has_rows(batch.get("completion_mask"), 2 * len(real)):  # the chosen, then the rejected
        masks = {len(real): real, 2 * len(real): real.repeat(2)}  # a margin is one to a pair
        for name, value in batch.items():
            if isinstance(value, torch.Tensor) and value.ndim and len(value) in masks:
                batch[name] = value[masks[len(value)]]
        return batch
    rows = int(real.sum())
    return Batch((k, v[:rows] if _has_rows(v, len(real)) else v) for k, v in batch.items())
