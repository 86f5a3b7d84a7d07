"""`shuffle`. Its seed also orders the runs, and whatever later stages make of the rows."""

from dataclasses import replace

from ..._base.errors import at_least
from ..._base.names import call
from ..recipe import Phase, Recipe, Written
from ..step import Context, Step
from .window import Window, WindowStep


def add_shuffle(recipe: Recipe, seed: int) -> Recipe:
    at_least(0, seed=seed)
    label = call("shuffle", seed=seed)
    if recipe.seed is not None:
        raise ValueError(f"{label}: the pipe is shuffled already. Keep one shuffle.")
    # It runs first wherever it is written, which comes to the same after `pack`.
    unpacked = tuple(each for each in recipe.chain if each.phase != Phase.PACKING)
    replace(recipe, chain=unpacked).allow(label, Phase.ROWS)
    chain, steps = (*recipe.chain, Written(label, Phase.ROWS)), (SHUFFLE, *recipe.window_steps)
    return replace(recipe, chain=chain, previous=recipe, seed=int(seed), window_steps=steps)


class Shuffle:
    grain = None

    def __call__(self, window: Window, context: Context) -> Window:
        return replace(window, order=window.shuffled(len(window.order), "rows"))


SHUFFLE: WindowStep = Step("shuffle", Shuffle())
