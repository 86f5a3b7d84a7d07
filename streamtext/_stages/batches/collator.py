"""`collate`: the user's function makes each batch, and may draw from the global generators."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ..._base.randomness import key
from ..recipe import Phase, Recipe
from ..step import BatchStep, Context, UserFunction, user_step
from .functions import map_batch


def add_collate(recipe: Recipe, fn: Callable[..., Any], seed: int) -> Recipe:
    step = collating_step(fn, seed)
    recipe.allow(step.label, Phase.BATCHES)
    if maker := next(iter((*recipe.layouts.values(), *recipe.batch_steps)), None):
        raise ValueError(
            f"{step.label} takes rows, and {maker.label} has made a batch of them. Keep one of the"
            " two, or use map, whose function takes the batch."
        )
    return replace(recipe.with_batch_step(step, recipe.columns.blurred()), collated=False)


def collating_step(fn: Callable[..., Any], seed: int) -> BatchStep:
    step = user_step("collate", partial(collate, seed), fn, False, seed)
    return replace(step, random=True, global_generators=True)


def collate(seed: int, user: UserFunction, rows: Any, context: Context) -> Any:
    with _seeded(key(seed, *context.place)):
        return map_batch(user, rows, context)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Only the CPU's generators are touched, as `torch.manual_seed` would reseed every device."""
    python, numpy, cpu = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        # All three are Mersenne Twisters, which one seed would make agree.
        random.seed(key(seed, "python"))
        np.random.seed(key(seed, "numpy") % 2**32)
        torch.default_generator.manual_seed(key(seed, "torch"))
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(cpu)
