"""Accelerate on one process. trainer_checks.py has two."""

import pytest
import torch

import streamtext as st
from tests.support import batches_of

from . import gradients

accelerate = pytest.importorskip("accelerate")
from streamtext.integrations.accelerate import prepare  # noqa: E402

ROWS = st.from_iterable([{"x": n} for n in range(6)])


def test_preparing_a_loader_is_refused():
    accelerator = accelerate.Accelerator(cpu=True)
    with pytest.raises(RuntimeError, match=r"forgets its place.*integrations\.accelerate\.prepare"):
        accelerator.prepare(torch.nn.Linear(1, 1), st.DataLoader(ROWS.batch(2)))
    plain = accelerator.prepare(torch.utils.data.DataLoader(ROWS, 6))
    assert batches_of(plain) == [{"x": list(range(6))}]


def test_the_place_is_saved_with_the_state(tmp_path):
    first, second = accelerate.Accelerator(cpu=True), accelerate.Accelerator(cpu=True)
    loader, resumed = (prepare(each, ROWS, batch_size=2) for each in (first, second))
    prepare(first, ROWS, checkpoint=False)
    next(iter(loader))
    first.save_state(str(tmp_path))
    second.load_state(str(tmp_path))
    assert batches_of(resumed) == [{"x": [2, 3]}, {"x": [4, 5]}]


def test_a_step_is_the_mean_of_its_batches_or_tokens():
    gradients.check(gradients.with_accelerate, 1)


@pytest.mark.parametrize("sized", [False, True])
def test_fetching_ahead_for_accumulation_keeps_the_place(sized):
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
    loader = prepare(accelerator, ROWS, batch_size=2, sized=sized)
    rests = []
    for state in [loader.state_dict() for _ in loader]:
        loader.load_state_dict(state)
        rests.append((loader.epoch, [batch["x"][0] for batch in batches_of(loader)]))
    assert rests == [(0, [2, 4]), (0, [4]), (1, [0, 2, 4])]
