"""Lightning on one process. trainer_checks.py has two."""

from types import SimpleNamespace

import pytest

import streamtext as st

from . import gradients

lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")


def test_a_step_is_the_mean_of_its_batches_or_tokens():
    gradients.check(gradients.with_lightning, 1)


def test_deepspeed_finds_the_batch_size():
    loader = st.DataLoader(st.from_iterable(["a"]).batch(3))
    source = SimpleNamespace(is_defined=lambda: True, dataloader=lambda: loader)
    trainer = SimpleNamespace(fit_loop=SimpleNamespace(_data_source=source))
    strategy = SimpleNamespace(lightning_module=SimpleNamespace(trainer=trainer))
    assert lightning.pytorch.strategies.DeepSpeedStrategy._auto_select_batch_size(strategy) == 3
