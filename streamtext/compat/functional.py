"""Functions that take one row, as a list, or a batch, as a list of lists.

>>> from streamtext.compat import functional as F
>>> F.to_tensor(F.add_token(F.truncate([[5, 6, 7], [8]], 2), 0), padding_value=1).tolist()
[[0, 5, 6], [0, 8, 1]]
"""

from collections.abc import Callable
from typing import Any

import torch

__all__ = ["add_token", "str_to_int", "to_tensor", "truncate"]


def _is_batch(input: Any) -> bool:
    if not isinstance(input, list | tuple):
        raise TypeError(f"expected a list or a list of lists, got a {type(input).__name__}")
    return bool(input) and isinstance(input[0], list | tuple)


def on_each_row(change: Callable[[Any], Any], input: Any) -> Any:
    return [change(row) for row in input] if _is_batch(input) else change(input)


def truncate(input: Any, max_seq_len: int) -> Any:
    """Keep the first `max_seq_len` items."""
    return on_each_row(lambda row: row[:max_seq_len], input)


def add_token(input: Any, token_id: int | str, begin: bool = True) -> Any:
    """Put a token or an id at the start, or with `begin=False` at the end."""
    return on_each_row(lambda row: [token_id, *row] if begin else [*row, token_id], input)


def str_to_int(input: Any) -> Any:
    """Ids that are written as strings, to numbers."""
    return on_each_row(lambda row: list(map(int, row)), input)


def to_tensor(
    input: Any, padding_value: int | None = None, dtype: torch.dtype = torch.long
) -> torch.Tensor:
    """Ids to a tensor. Rows of unequal length need a `padding_value`."""
    if _is_batch(input):
        width = max(map(len, input))
        if padding_value is None and min(map(len, input)) < width:
            raise ValueError("the rows differ in length. Give a padding_value")
        input = [[*row, *[padding_value] * (width - len(row))] for row in input]
    return torch.tensor(input, dtype=dtype)
