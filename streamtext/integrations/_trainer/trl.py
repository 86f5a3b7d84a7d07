"""TRL prepares a dataset, but not a pipe. What it would have done is done here, or refused."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase, ProcessorMixin, TrainingArguments

from ..._stages.batches.batch import Batch
from ..._stages.rows.aligning import IGNORED
from .._versions import require
from .batches import Collator

_PACK = "Pass pack=True to chat_pipeline, or use pack."

# Options with which TRL would change the data, and what does so in a pipe.
_LEFT_TO_THE_PIPE = {
    "packing": _PACK,
    "eval_packing": _PACK,
    "padding_free": _PACK,
    "assistant_only_loss": "The labels of chat_pipeline and tokenize_chat do that already.",
    "precompute_ref_log_probs": "Leave it out, so that the reference model runs at each step.",
    "chat_template_path": "Set the tokenizer's chat_template before you build the pipe.",
}


def classes_from_trl(trainer: Any) -> list[type]:
    return [kind for kind in type(trainer).__mro__ if kind.__module__.startswith("trl.")]


def refuse_trainer(trainer: Any) -> None:
    for kind in classes_from_trl(trainer):
        require("trl")
        if vars(kind).keys() & {"get_train_dataloader", "_get_train_sampler"}:
            raise TypeError(
                f"{kind.__name__} arranges its own batches, so it cannot take a pipe. Give it"
                " datasets.Dataset.from_list(list(rows))."
            )


def refuse_preparing(given: Sequence[Any]) -> None:
    """`given` is what a trainer is about to be built with, which it will change."""
    args = next((each for each in given if isinstance(each, TrainingArguments)), None)
    tokenizers = (each.tokenizer if isinstance(each, ProcessorMixin) else each for each in given)
    tokenizer = next((t for t in tokenizers if isinstance(t, PreTrainedTokenizerBase)), None)
    for name, remedy in _LEFT_TO_THE_PIPE.items():
        if value := getattr(args, name, None):
            raise ValueError(f"{name}={value!r} has no effect on a pipe. {remedy}")
    end = getattr(args, "eos_token", None)
    if end is not None and end != getattr(tokenizer, "eos_token", None):
        raise ValueError(
            f"eos_token={end!r} has no effect on a pipe. Set the tokenizer's eos_token before you"
            " build the pipe, and pass that tokenizer as processing_class."
        )


def with_labels(only_completions: bool | None, collator: Collator, rows: list[Any]) -> Any:
    """SFTTrainer makes labels of a row's masks, unless it has labels."""
    return collator([_labelled(row, only_completions) for row in rows])


def _labelled(row: dict[str, Any], only_completions: bool | None) -> dict[str, Any]:
    masks = _masks_in(row, only_completions)
    if "labels" in row or not masks:
        return row
    tokens = zip(row["input_ids"], *(row[name] for name in masks), strict=True)
    labels = [token if all(bits) else IGNORED for token, *bits in tokens]
    return {name: row[name] for name in row if name not in masks} | {"labels": labels}


def _masks_in(columns: dict[str, Any], only_completions: bool | None) -> list[str]:
    if only_completions is None:
        only_completions = "prompt" in columns and "completion" in columns
    names = ["completion_mask", "assistant_masks"] if only_completions else ["assistant_masks"]
    return [name for name in names if name in columns]


def checked(args: Any, finish: Callable[[Any], Batch], given: Any) -> Batch:
    """The model's arguments, unless TRL would have masked or cut them."""
    batch = finish(given)
    if hasattr(args, "completion_only_loss") and "labels" in batch:
        _refuse_unused_masks(given.extras | given, args.completion_only_loss)
    limit = getattr(args, "max_length", None)
    # The default was not asked for, and the pipe has a limit of its own.
    if limit not in (None, getattr(type(args), "max_length", None)) and _longest(batch) > limit:
        raise ValueError(
            f"max_length={limit} does not cut a pipe, which has a sequence of {_longest(batch)}"
            " tokens. Pass max_length to its builder, or use truncate."
        )
    return batch


def _refuse_unused_masks(columns: dict[str, Any], only_completions: bool | None) -> None:
    for name in _masks_in(columns, only_completions):
        mask = columns[name]
        labels = columns["labels"]
        aligned = isinstance(mask, torch.Tensor) and mask.shape == labels.shape
        if not aligned or (labels[mask == 0] != IGNORED).any():
            raise ValueError(
                f'the batch\'s labels do not follow its column "{name}". Give the trainer the'
                " pipe's rows, before batch and pack, or make labels of the mask and drop it."
            )


def _longest(batch: Batch) -> int:
    if "position_ids" in batch:
        return int(batch["position_ids"].max()) + 1
    mask = batch.get("attention_mask")
    if mask is not None and mask.ndim == 2:
        return int((mask != 0).sum(1).max())
    return batch["input_ids"].shape[-1] if "input_ids" in batch else 0
