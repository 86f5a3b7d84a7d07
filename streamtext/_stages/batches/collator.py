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
from ..call import Call, Phase
from ..recipe import Recipe
from ..step import Context, UserFunction, user_step
from .functions import map_batch


def add_collate(
    recipe: Recipe, call: Call, fn: Callable[..., Any], seed: int, on_rows: bool
) -> Recipe:
    """Without `on_rows` it is a trainer's collator, which takes a batch that has been made."""
    recipe.allow(call, Phase.BATCHES)
    maker = next(iter((*recipe.layouts.values(), *recipe.batch_steps)), None)
    if maker and on_rows:
        raise ValueError(
            f"{call} takes rows, and {maker.label} has made a batch of them. Keep one of the"
            " two, or use map, whose function takes the batch."
        )
    step = user_step(call, partial(collate, seed), fn, False, seed)
    step = replace(step, random=True, global_generators=True)
    return recipe.with_batch_step(step, recipe.columns.blurred(), collated=not on_rows)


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
