"""Gathering tensors from ranks whose batches differ in size, or are fillers."""

from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from .._runtime.ranks.exchange import Ranks
from .._stages.batches.batch import map_tensors
from .._stages.rows.aligning import IGNORED


def gather_rows(values: Any, ranks: Ranks, is_filler: bool = False) -> Any:
    """Each tensor joined to the other ranks' along its first axis. A filler's are left out."""
    return map_tensors(partial(_gathered, ranks, is_filler), values)


def _gathered(ranks: Ranks, is_filler: bool, tensor: torch.Tensor) -> torch.Tensor:
    own = torch.atleast_1d(tensor.detach())
    if ranks.world == 1:
        return own
    own = own[:0] if is_filler else own
    shapes = torch.stack(_from_all(torch.tensor(own.shape, device=own.device), ranks))
    padded = own.new_full(shapes.amax(0).tolist(), IGNORED if own.dtype.is_signed else 0)
    padded[tuple(map(slice, own.shape))] = own
    parts = zip(_from_all(padded, ranks), shapes[:, 0].tolist(), strict=True)
    return torch.cat([part[:rows] for part, rows in parts])


def _from_all(tensor: torch.Tensor, ranks: Ranks) -> list[torch.Tensor]:
    parts = [torch.empty_like(tensor) for _ in range(ranks.world)]
    dist.all_gather(parts, tensor, ranks.group)
    return parts
