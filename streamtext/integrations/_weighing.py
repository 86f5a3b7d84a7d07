"""Making a step's gradient the weighted mean of its batches', across accumulation and ranks."""

from collections.abc import Callable, Iterable
from typing import Any

import torch


class StepWeights:
    """For a trainer that averages gradients over ranks, and sums them over a step's batches.

    A step's total weight is known only at its last batch. So losses are scaled as if all its
    batches weighed as much as the first, and `correct` mends the gradients afterwards.
    """

    def __init__(self) -> None:
        self._means: list[torch.Tensor] = []  # over the ranks, for each batch of the step so far

    def scale(
        self, weight: Any, device: torch.device, mean_of_ranks: Callable[[torch.Tensor], Any]
    ) -> torch.Tensor:
        """What to multiply a batch's mean loss by. Every rank must call this."""
        own = torch.as_tensor(weight).detach().to(device, torch.float32).reshape(())
        self._means.append(mean_of_ranks(own.clone()))
        return own / self._unit()

    def correct(self, parameters: Iterable[torch.Tensor], divisor: int | None = None) -> None:
        """End the step. The trainer has divided each loss by `divisor`, or by their number."""
        divisor = divisor or len(self._means)
        if self._means and divisor > 1:
            total = float(torch.stack(self._means).sum())
            factor = divisor * float(self._unit()) / total if total else 1.0
            if factor != 1:
                for parameter in parameters:
                    if parameter.grad is not None:
                        parameter.grad.mul_(factor)
        self._means = []

    def _unit(self) -> torch.Tensor:
        first = self._means[0]
        return torch.where(first > 0, first, 1.0)
