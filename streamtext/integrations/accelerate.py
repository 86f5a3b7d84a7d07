"""A loader for a training loop that uses Accelerate."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any
from weakref import WeakKeyDictionary

import torch
from accelerate import Accelerator, DistributedType
from accelerate.state import GradientState

from .._api.loader import DataLoader
from .._api.pipe import DataPipe
from ._gathering import gather_rows
from ._packing import suited_to
from ._versions import require
from ._weighing import StepWeights

__all__ = ["backward", "gather_for_metrics", "prepare"]

require("accelerate")

_steps: WeakKeyDictionary[Accelerator, StepWeights] = WeakKeyDictionary()  # that are under way


class _Accumulated(DataLoader):
    """Fetches a batch ahead to tell `accumulate` of the last one, as Accelerate's loaders do."""

    end_of_dataloader = False
    remainder = -1  # no rows for `accelerator.gather_for_metrics` to drop

    def __init__(self, pipe: DataPipe, **options: Any) -> None:
        super().__init__(pipe, **options)
        self._driver.options = replace(self._driver.options, lags=True)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        end = object()
        state = GradientState()
        state._add_dataloader(self)
        try:
            with closing(super().__iter__()) as batches:  # type: ignore[type-var]
                for batch, following in pairwise(chain(batches, [end])):
                    self.end_of_dataloader = following is end
                    yield batch
        finally:
            state._remove_dataloader(self)


def prepare(
    accelerator: Accelerator,
    pipe: DataPipe,
    *,
    checkpoint: bool = True,
    model: Any = None,
    **options: Any,
) -> DataLoader:
    """In place of `accelerator.prepare(loader)`: an `st.DataLoader` with these options.

    Its batches are on the accelerator's device. With `checkpoint`, `save_state` keeps its place.
    Packed batches get the form that `model` honours: by default, the one prepared before this.

    >>> from accelerate import Accelerator
    >>> from streamtext.integrations.accelerate import prepare
    >>> list(prepare(Accelerator(cpu=True), st.from_iterable([{"x": 1}]).batch(1)))
    [{'x': tensor([1])}]
    """
    if not isinstance(pipe, DataPipe):
        raise TypeError(
            f"prepare takes a DataPipe and a loader's options, got a {type(pipe).__name__}"
        )
    mesh = accelerator.torch_device_mesh
    shared = {"tp", "cp", "sp"} & set(mesh.mesh_dim_names) if mesh else set()
    if "group" not in options and any(mesh[name].size() > 1 for name in shared):
        raise ValueError(
            "prepare: ranks that share a model's step need the same batches. Pass the data-parallel"
            " ranks as group=."
        )
    pipe = suited_to(torch.nn.ModuleList(accelerator._models) if model is None else model, pipe)
    # The loader may be what makes batches, so `pipe.to` would be too early.
    kind = _Accumulated if accelerator.gradient_accumulation_steps > 1 else DataLoader
    loader = kind(DataPipe(replace(pipe._recipe, device=accelerator.device)), **options)
    if checkpoint:
        accelerator.register_for_checkpointing(loader)
    return loader


def backward(
    accelerator: Accelerator,
    loader: DataLoader,
    loss: torch.Tensor,
    weight: float | torch.Tensor | None = None,
) -> None:
    """In place of `accelerator.backward`, for the mean loss of the loader's latest batch.

    A step's gradient is then the mean of its real batches', over all ranks and `accumulate`.
    `weight` is how many tokens or rows the loss is the mean of, so that each of them counts alike.

    >>> import torch
    >>> from accelerate import Accelerator
    >>> from streamtext.integrations.accelerate import backward, prepare
    >>> accelerator = Accelerator(cpu=True)
    >>> loader = prepare(accelerator, st.from_iterable([{"x": 1}, {"x": 2}]).batch(2))
    >>> slope = torch.ones((), requires_grad=True)
    >>> for batch in loader:
    ...     backward(accelerator, loader, (slope * batch["x"]).mean(), weight=len(batch["x"]))
    >>> slope.grad
    tensor(1.5000)
    """
    hidden = accelerator.distributed_type == DistributedType.DEEPSPEED  # it keeps the gradients
    if hidden and weight is not None and accelerator.gradient_accumulation_steps > 1:
        raise ValueError(
            "backward: weight cannot reach the gradients that DeepSpeed accumulates. Leave it out,"
            " or set gradient_accumulation_steps=1."
        )
    # Accelerate shrinks an epoch's short last step, which stays so unless weights are given.
    divisor = None if weight is None else accelerator.gradient_accumulation_steps
    if weight is None:
        weight = 1
    step = StepWeights() if hidden else _steps.setdefault(accelerator, StepWeights())
    scale = step.scale(
        0 if loader.is_filler else weight,
        accelerator.device,
        lambda own: accelerator.reduce(own, "mean"),
    )
    accelerator.backward(loss * scale)  # a filler too, as the other ranks wait for its gradients
    if accelerator.sync_gradients:
        groups = (group for each in accelerator._optimizers for group in each.param_groups)
        parameters = {parameter for group in groups for parameter in group["params"]}
        parameters.update(*(model.parameters() for model in accelerator._models))
        step.correct(parameters, divisor)


def gather_for_metrics(loader: DataLoader, values: Any) -> Any:
    """All ranks' tensors for the loader's latest batch, joined by rows, with no filler's.

    `values` is a tensor, or a tuple or dict of them. Shorter rows are padded with -100.

    >>> from streamtext.integrations.accelerate import gather_for_metrics
    >>> loader = st.DataLoader(st.from_iterable([{"x": 1}, {"x": 2}]).batch(2))
    >>> [gather_for_metrics(loader, batch["x"]) for batch in loader]
    [tensor([1, 2])]
    """
    return gather_rows(values, loader._driver.options.ranks(), loader.is_filler)
