"""The stages that say where batches go, and how many. The runtime carries them out."""

import torch

from .._base.errors import at_least
from .call import Call, Phase
from .recipe import Recipe


def add_pin_memory(recipe: Recipe, call: Call) -> Recipe:
    recipe.require_batches(call)
    return recipe.then(call, Phase.DELIVERY, pinned=True)


def add_to(recipe: Recipe, call: Call, device: str) -> Recipe:
    recipe.require_batches(call)
    return recipe.then(call, Phase.DELIVERY, device=torch.device(device))


def add_take(recipe: Recipe, call: Call, n: int) -> Recipe:
    at_least(0, n=n)
    return recipe.then(call, Phase.DELIVERY, limits=recipe.limits.taking(n))


def add_repeat(recipe: Recipe, call: Call, times: int | None) -> Recipe:
    at_least(1, times=times)
    if recipe.limits.repeated:
        raise ValueError("repeat: the pipe repeats already. Keep one repeat.")
    limits = recipe.limits._replace(epochs=times, repeated=True)
    return recipe.then(call, Phase.DELIVERY, limits=limits)
