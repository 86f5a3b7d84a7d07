"""Fillers in Lightning. The loader itself needs nothing: pass it to `fit`."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback

from .._api.loader import DataLoader
from ._packing import suited_to
from ._patching import replaced

__all__ = ["IgnoreFillers"]


class IgnoreFillers(Callback):
    """Gives fillers no weight in the gradients, nor in the numbers that a module logs.

    >>> from lightning import Trainer
    >>> from streamtext.integrations.lightning import IgnoreFillers
    >>> trainer = Trainer(accelerator="cpu", callbacks=[IgnoreFillers()], logger=False)
    """

    _filler: ExitStack | None = None  # while one is being stepped on

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        """Packed batches get their form here, as Lightning fetches one before any later hook."""
        process = trainer.strategy.process_dataloader
        self._suiting = ExitStack()
        self._suiting.enter_context(
            replaced(
                trainer.strategy,
                process_dataloader=lambda data: process(suited_to(pl_module, data)),
            )
        )

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._suiting.close()

    def on_train_batch_start(self, trainer: Any, module: Any, *_: Any) -> None:
        fillers = {_is_filler(each) for each in _each(trainer.train_dataloader)}
        if len(fillers) > 1:
            raise RuntimeError(
                "only some of this step's batches are fillers. Join the pipes with st.mix, or leave"
                " IgnoreFillers out and weigh each loss by batch.is_filler."
            )
        self._start(module, fillers == {True})

    def on_validation_batch_start(
        self, trainer: Any, module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._start(module, _is_filler(_each(trainer.val_dataloaders)[dataloader_idx]))

    def on_test_batch_start(
        self, trainer: Any, module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._start(module, _is_filler(_each(trainer.test_dataloaders)[dataloader_idx]))

    def on_before_backward(self, trainer: Any, module: Any, loss: torch.Tensor) -> None:
        # It still goes backward, as the other ranks wait for its gradients.
        if self._filler:
            loss.register_hook(torch.zeros_like)

    def _start(self, module: Any, is_filler: bool) -> None:
        self._end()
        if is_filler:
            self._filler = ExitStack()
            self._filler.enter_context(replaced(module, log=partial(_log_nothing, module.log)))

    def _end(self, *_: Any, **__: Any) -> None:
        if self._filler:
            self._filler.close()
        self._filler = None

    on_train_batch_end = on_validation_batch_end = on_test_batch_end = on_exception = _end


def _each(loaders: Any) -> list[Any]:
    if not isinstance(loaders, Mapping | list | tuple):
        return [loaders]
    members = loaders.values() if isinstance(loaders, Mapping) else loaders
    return [loader for member in members for loader in _each(member)]


def _is_filler(loader: Any) -> bool:
    return isinstance(loader, DataLoader) and loader.is_filler


def _log_nothing(
    log: Callable[..., None], name: str, value: Any, *others: Any, **named: Any
) -> None:
    """The call is still made, as other ranks may wait for it. A repeat moves no `max` or `min`."""
    if named.get("reduce_fx") in ("sum", torch.sum) and not isinstance(value, torch.nn.Module):
        value = value * 0
    log(name, value, *others, **named | {"batch_size": 0})
