"""Keeping attention inside each document of a packed row."""

import torch

from ...._base.errors import at_least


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
