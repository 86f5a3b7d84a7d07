"""Lightning on one process. trainer_checks.py has two."""

from types import SimpleNamespace

import pytest
import torch

import streamtext as st

from . import gradients

lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")


def test_a_step_is_the_mean_of_its_batches_or_tokens():
    gradients.check(gradients.with_lightning, 1)


class Noting(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.slope = torch.nn.Parameter(torch.zeros(()))
        self.seen = []

    def training_step(self, batch):
        self.seen += batch["x"].tolist()
        return self.slope * 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


ROWS = st.from_iterable([{"x": 0}] * 3)
DRAWS = ROWS.map(lambda row, rng: {"x": rng.random()}, random=True).batch(1)


@pytest.mark.parametrize(
    ("pipe", "options", "every", "refused"),
    [
        (DRAWS.repeat().take(4), {"max_epochs": 2}, 2, [4]),
        (DRAWS.repeat(2), {"max_epochs": 2}, None, [6]),
        (DRAWS, {"max_epochs": 2, "limit_train_batches": 2}, 2, [2]),
        (DRAWS, {"max_epochs": 2, "limit_train_batches": 2}, None, []),
        (DRAWS.repeat(), {"max_steps": 6}, 2, []),
        (DRAWS.take(2), {"max_epochs": 2}, 1, []),
    ],
)
def test_a_checkpoint_resumes_exactly_or_is_refused(tmp_path, pipe, options, every, refused):
    from streamtext.integrations.lightning import IgnoreFillers

    def run(*callbacks, checkpoint=None):
        quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
        quiet |= {"accelerator": "cpu", "enable_checkpointing": bool(callbacks)}
        trainer = lightning.Trainer(callbacks=[IgnoreFillers(), *callbacks], **quiet, **options)
        module = Noting()
        trainer.fit(module, st.DataLoader(pipe), ckpt_path=checkpoint)
        return module.seen

    saving = {"filename": "{step}", "every_n_train_steps": every, "save_top_k": -1}
    unbroken = run(lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, **saving))
    saved = {int(path.stem.removeprefix("step=")): path for path in tmp_path.iterdir()}
    assert saved.keys() > set(refused)
    for step in saved.keys() - {len(unbroken)}:
        if step in refused:
            with pytest.raises(ValueError, match="cannot be resumed exactly"):
                run(checkpoint=saved[step])
        else:
            assert run(checkpoint=saved[step]) == unbroken[step:]


def test_deepspeed_finds_the_batch_size():
    loader = st.DataLoader(st.from_iterable(["a"]).batch(3))
    source = SimpleNamespace(is_defined=lambda: True, dataloader=lambda: loader)
    trainer = SimpleNamespace(fit_loop=SimpleNamespace(_data_source=source))
    strategy = SimpleNamespace(lightning_module=SimpleNamespace(trainer=trainer))
    assert lightning.pytorch.strategies.DeepSpeedStrategy._auto_select_batch_size(strategy) == 3
