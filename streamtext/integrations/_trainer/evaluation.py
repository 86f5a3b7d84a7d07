"""A run of evaluation, in which each row counts once."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import chain, pairwise
from typing import Any

import torch

from ..._api.loader import DataLoader
from ..._api.pipe import DataPipe
from ..._runtime.ranks.exchange import Ranks
from ..._stages.batches.batch import Batch
from ..._stages.rows.aligning import IGNORED
from ..._stages.windows.bucket import InOrder
from .._gathering import gather_rows
from .batches import rows_in


class EvaluationBatches:
    """What the Trainer loops over. It adds up the loss, as the Trainer weighs all batches alike."""

    def __init__(self, loader: DataLoader, finish: Callable[[Any], Batch]) -> None:
        self.loader, self._finish = loader, finish
        self.is_filler = self.is_last = False  # of the latest batch
        self._rows = 0
        self._losses: list[torch.Tensor] = []  # each a batch's mean and its weight

    def __iter__(self) -> Iterator[Batch]:
        self._rows, self._losses = 0, []
        self.loader.set_epoch(0)  # so that random stages are the same at each evaluation
        with closing(iter(self.loader)) as batches:  # type: ignore[type-var]
            with warnings.catch_warnings():  # one lane is what keeps the order
                warnings.filterwarnings("ignore", r"\d+ ranks do not divide 1 lanes")
                first = next(batches, None)
            if first is None:
                raise ValueError("the pipe gives no batches to evaluate. Look at pipe.preview().")
            steps: Iterator[Any] = chain([first], batches, [None])
            for given, following in pairwise(steps):
                batch = self._finish(given)
                self.is_filler, self.is_last = given.is_filler, following is None
                self._rows += 0 if self.is_filler else rows_in(batch)
                yield batch
        self.is_filler = False

    def gather(self, values: Any) -> Any:
        return gather_rows(values, Ranks.of(), self.is_filler)

    def add_loss(self, loss: torch.Tensor, weight: float) -> None:
        if weight and not self.is_filler:
            self._losses.append(torch.stack([loss.float().mean(), loss.float().new_tensor(weight)]))

    def totals(self, device: torch.device, only_finite: bool) -> tuple[int, float | None]:
        """The rows of all ranks, and their mean loss. Every rank must call this."""
        own = torch.stack(self._losses) if self._losses else torch.empty(0, 2)
        rows, pairs = gather_rows([torch.tensor(self._rows).to(device), own.to(device)], Ranks.of())
        finite = pairs[:, 0].isfinite()
        losses, weights = (
            (pairs[finite] if only_finite and finite.any() else pairs).cpu().double().T
        )
        return int(rows.sum()), float(losses @ weights / weights.sum()) if len(losses) else None


def refuse_reordering(pipe: DataPipe) -> None:
    """Predictions are bare arrays, so only their order says which row each belongs to."""
    for step in pipe._recipe.window_steps:
        packs_in_order = getattr(step.run, "mode", None) in ("concat", "next_fit")
        if step.run.grain is None and not packs_in_order and not isinstance(step.run, InOrder):
            raise ValueError(
                f"predict: {step.call} may reorder the rows, so predictions would not line up with"
                " the source. Pass keep_order=True to the builder, or use batch without shuffle."
                " For metrics alone, use evaluate."
            )


def labels_in(batch: Mapping[str, Any]) -> int:
    """How many terms a batch's loss is the mean of."""
    labels = batch.get("labels")
    return int((labels != IGNORED).sum()) if isinstance(labels, torch.Tensor) else rows_in(batch)
