"""What a model needs that the Trainer leaves to a collator, or forgets."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from ..._stages.batches.batch import Batch


def with_decoder_inputs(
    model: Any, hides_labels: bool, finish: Callable[[Any], Batch], given: Any
) -> Batch:
    """A model makes them of its labels, but the Trainer keeps those for a loss of its own."""
    batch = finish(given)
    labels = batch.get("labels")
    targets = isinstance(labels, torch.Tensor) and labels.ndim == 2
    if not targets or batch.keys() & {"decoder_input_ids", "decoder_inputs_embeds"}:
        return batch
    if hasattr(model, "prepare_decoder_input_ids_from_labels"):
        batch["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(labels=labels)
    elif hides_labels and model.can_generate():
        raise ValueError(
            f"with label_smoothing_factor or compute_loss_func, {type(model).__name__} gets no"
            ' labels to make its decoder\'s input of. Add "decoder_input_ids" to the batches.'
        )
    return batch


def forget_evaluation(trainer: Any) -> None:
    """Evaluation marks a model as prepared. It would get no DDP, and the ranks would drift."""
    sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
    if trainer.args.world_size == 1 or trainer.model is None or sharded:
        return
    if not any(isinstance(m, DistributedDataParallel) for m in trainer.model_wrapped.modules()):
        trainer.model_wrapped = trainer.model
        vars(trainer.model).pop("_is_accelerate_prepared", None)
