"""Keeping attention inside each document of a packed row."""

from functools import partial
from typing import Any

import torch

from ...._base.errors import at_least
from ...batches.batch import Batch
from ...call import Call
from ...recipe import Recipe
from ...step import Context, Step


def add_mask_documents(recipe: Recipe, call: Call, **options: Any) -> Recipe:
    """After `model_inputs`. The options are those of `block_diagonal_mask`."""
    block_diagonal_mask(torch.zeros(1, 1), **options)  # a bad option fails here
    return recipe.with_batch_step(Step(call, partial(_masked, options)), recipe.columns)


def _masked(options: dict[str, Any], batch: Batch, context: Context) -> Batch:
    batch["attention_mask"] = block_diagonal_mask(batch.extras.pop("document_ids"), **options)
    return batch


def block_diagonal_mask(
    document_ids: torch.Tensor,
    *,
    causal: bool = True,
    dtype: torch.dtype = torch.bool,
    sliding_window: int | None = None,
) -> torch.Tensor:
    """A [batch, 1, length, length] attention mask from the "document_ids" of a packed batch.

    It is true where a token may attend. With a floating `dtype` it is 0 there and the lowest value
    elsewhere, to add to the scores. Padding attends to padding, so that no softmax is empty.
    With a `sliding_window`, a token sees only those fewer than that many places away.

    >>> import torch
    >>> st.block_diagonal_mask(torch.tensor([[1, 1, 2]]))[0, 0].int().tolist()
    [[1, 0, 0], [1, 1, 0], [0, 0, 1]]
    """
    if document_ids.ndim != 2:
        raise ValueError(f"document_ids must be [batch, length], got {list(document_ids.shape)}")
    if dtype != torch.bool and not dtype.is_floating_point:
        raise TypeError(f"dtype must be torch.bool or a floating type, got {dtype}")
    at_least(1, sliding_window=sliding_window)
    allowed = document_ids[:, None, :, None] == document_ids[:, None, None, :]
    if causal:
        allowed.tril_()
    if sliding_window is not None:
        allowed.triu_(1 - sliding_window).tril_(sliding_window - 1)
    if dtype == torch.bool:
        return allowed
    blocked = torch.full_like(allowed, torch.finfo(dtype).min, dtype=dtype)
    return blocked.masked_fill_(allowed, 0)
