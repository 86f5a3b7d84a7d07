"""A loader for a training loop that uses Accelerate."""

from dataclasses import replace
from typing import Any

import torch
from accelerate import Accelerator

from .._api.loader import DataLoader
from .._api.pipe import DataPipe
from ._gathering import gather_rows
from ._packing import suited_to

__all__ = ["gather_for_metrics", "prepare"]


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
    loader = DataLoader(DataPipe(replace(pipe._recipe, device=accelerator.device)), **options)
    if checkpoint:
        accelerator.register_for_checkpointing(loader)
    return loader


def gather_for_metrics(loader: DataLoader, values: Any) -> Any:
    """All ranks' tensors for the loader's latest batch, joined by rows, with no filler's.

    `values` is a tensor, or a tuple or dict of them. Shorter rows are padded with -100.

    >>> from streamtext.integrations.accelerate import gather_for_metrics
    >>> loader = st.DataLoader(st.from_iterable([{"x": 1}, {"x": 2}]).batch(2))
    >>> [gather_for_metrics(loader, batch["x"]) for batch in loader]
    [tensor([1, 2])]
    """
    return gather_rows(values, loader._driver.options.ranks(), loader.is_filler)
