"""Steps over uneven batches, against gradients that are worked out by hand.

The loss is the mean of `slope * x`, so a batch's gradient is the mean of its numbers.
"""

from itertools import product
from statistics import fmean

import pytest
import torch

import streamtext as st

BATCHES = [[1.0], [2.0, 4.0, 9.0], [3.0, 5.0], [7.0] * 5, [20.0], [6.0, 1.0], [8.0, 2.0, 2.0]]
PIPE = st.from_iterable([{"x": each} for each in BATCHES]).batch(1).pad("x", value=0)


def tokens(batch):
    return batch["x"].numel()


def with_lightning(world, accumulation, weight):
    import lightning

    from streamtext.integrations.lightning import IgnoreFillers

    found = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.slope = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch):
            return (self.slope * batch["x"]).mean()

        def on_before_optimizer_step(self, optimizer):
            found.append(self.slope.grad.item())

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=world,
        max_epochs=2,
        accumulate_grad_batches=accumulation,
        callbacks=[IgnoreFillers(weight)],
        **dict.fromkeys(quiet, False),
    )
    trainer.fit(Module(), st.DataLoader(PIPE, lanes=1))
    return found


def with_accelerate(world, accumulation, weight):
    from accelerate import Accelerator

    from streamtext.integrations.accelerate import backward, prepare

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=accumulation)
    line = torch.nn.Linear(1, 1, bias=False)
    model, optimizer = accelerator.prepare(line, torch.optim.SGD(line.parameters(), 0.1))
    loader = prepare(accelerator, PIPE, lanes=1)
    found = []
    while loader.epoch < 2:
        for batch in loader:
            with accelerator.accumulate(model):
                loss = model(batch["x"].float().T).mean()
                backward(accelerator, loader, loss, weight and weight(batch))
                if accelerator.sync_gradients:
                    found.append(line.weight.grad.item())
                optimizer.step()
                optimizer.zero_grad()
    return found


def check(train, world):
    """On two ranks, the eighth batch is a filler."""
    for accumulation, weight in product([1, 2, 3], [None, tokens]):
        size = world * accumulation
        steps = [BATCHES[start : start + size] for start in range(0, len(BATCHES), size)]
        if weight:
            expected = [fmean(x for batch in step for x in batch) for step in steps]
        else:
            expected = [fmean(map(fmean, step)) for step in steps]
            # The trainers divide a short last step by the whole accumulation.
            expected[-1] *= -(-len(steps[-1]) // world) / accumulation
        found = train(world, accumulation, weight)
        assert found == pytest.approx(expected * 2), (accumulation, weight, found, expected)
