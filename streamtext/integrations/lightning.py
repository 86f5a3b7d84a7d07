"""Fillers in Lightning. The loader itself needs nothing: pass it to `fit`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Callback
from torchmetrics import Metric

from .._api.loader import DataLoader
from ._packing import suited_to
from ._patching import replaced
from ._versions import require
from ._weighing import StepWeights

__all__ = ["IgnoreFillers"]

require("lightning")


class IgnoreFillers(Callback):
    """Gives fillers no weight in the gradients, nor in a module's logs and metrics.

    A step's gradient is the mean of its real batches', over all ranks and accumulation. `weight`
    says of a batch how many tokens or rows its loss is the mean of, so that each counts alike.

    >>> from lightning import Trainer
    >>> from streamtext.integrations.lightning import IgnoreFillers
    >>> trainer = Trainer(accelerator="cpu", callbacks=[IgnoreFillers()], logger=False)
    """

    _filler: ExitStack | None = None  # while one is being stepped on

    def __init__(self, weight: Callable[[Any], float | torch.Tensor] | None = None) -> None:
        self._weight = weight
        self._step = StepWeights()
        self._scale: torch.Tensor | None = None  # of the training batch under way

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

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if trainer.ckpt_path:
            _refuse_inexact_resume(trainer)
        self._step = StepWeights()
        accumulates = trainer.accumulate_grad_batches > 1 or not module.automatic_optimization
        if self._weight and accumulates and not _shows_steps(trainer, module):
            raise ValueError(
                "IgnoreFillers: weight cannot reach gradients that DeepSpeed or manual optimization"
                " accumulates. Leave it out, or let Lightning accumulate them."
            )

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, *_: Any) -> None:
        fillers = {_is_filler(each) for each in _each(trainer.train_dataloader)}
        if len(fillers) > 1:
            raise RuntimeError(
                "only some of this step's batches are fillers. Join the pipes with st.mix, or leave"
                " IgnoreFillers out and weigh each loss by batch.is_filler."
            )
        self._start(module, fillers == {True})
        if trainer.world_size == 1 and not self._weight:
            return
        weight = self._weight(batch) if self._weight else 1
        step = self._step if _shows_steps(trainer, module) else StepWeights()
        mean = partial(trainer.strategy.reduce, reduce_op="mean")
        self._scale = step.scale(0 if self._filler else weight, module.device, mean)

    def on_validation_batch_start(
        self, trainer: Any, module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._start(module, _is_filler(_each(trainer.val_dataloaders)[dataloader_idx]))

    def on_test_batch_start(
        self, trainer: Any, module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._start(module, _is_filler(_each(trainer.test_dataloaders)[dataloader_idx]))

    def on_before_backward(self, trainer: Any, module: Any, loss: torch.Tensor) -> None:
        # A filler still goes backward, as the other ranks wait for its gradients.
        scale = self._scale
        if scale is not None:
            loss.register_hook(lambda gradient: gradient * scale.to(gradient))

    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Any) -> None:
        # Lightning shrinks an epoch's short last step, which stays so unless weights are given.
        divisor = trainer.accumulate_grad_batches if self._weight else None
        groups = optimizer.param_groups
        self._step.correct((each for group in groups for each in group["params"]), divisor)

    def _start(self, module: Any, is_filler: bool) -> None:
        self._end()
        if is_filler:
            self._filler = ExitStack()
            self._filler.enter_context(replaced(module, log=partial(_log_nothing, module.log)))
            for each in module.modules():
                if isinstance(each, Metric):
                    self._filler.enter_context(_restored(each))

    def _end(self, *_: Any, **__: Any) -> None:
        if self._filler:
            self._filler.close()
        self._filler = None
        self._scale = None

    on_train_batch_end = on_validation_batch_end = on_test_batch_end = on_exception = _end


def _refuse_inexact_resume(trainer: Any) -> None:
    """Between epochs Lightning loads no state, and at one's last batch it may not end it."""
    loop = trainer.fit_loop
    at_end = loop.epoch_loop.batch_progress.current.ready >= trainer.num_training_batches
    limited = isinstance(trainer.limit_train_batches, int)
    for loader in _each(trainer.train_dataloader):
        if not isinstance(loader, DataLoader):
            continue
        repeated = loader._driver.recipe.limits.repeated
        inexact = at_end and (limited or repeated) if loop.restarting else repeated
        if inexact:
            raise ValueError(
                f"{trainer.ckpt_path} was saved at the end of one of Lightning's epochs, which is"
                " not one of the pipe's, so it cannot be resumed exactly. Resume from a step within"
                " an epoch. For new runs, use .take(n) without repeat or limit_train_batches."
            )


def _shows_steps(trainer: Any, module: Any) -> bool:
    """Whether a step's batches are known, and its gradients are in the parameters."""
    return module.automatic_optimization and not trainer.strategy.handles_gradient_accumulation


@contextmanager
def _restored(metric: Metric) -> Iterator[None]:
    before: dict[str, Any] = {"_update_count": metric.update_count, "_computed": None}
    for name, value in metric.metric_state.items():
        before[name] = value.clone() if isinstance(value, torch.Tensor) else list(value)
    yield
    for name, value in before.items():
        setattr(metric, name, value)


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
