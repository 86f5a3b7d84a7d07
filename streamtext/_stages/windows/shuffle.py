"""`shuffle`. Its seed also orders the runs, and whatever later stages make of the rows."""

import os
from dataclasses import replace

from ..._base.errors import at_least
from ..call import Call, Phase
from ..recipe import Recipe
from ..step import Context, Step
from .window import Window, WindowStep

Spill = bool | str | os.PathLike[str]


def add_shuffle(recipe: Recipe, call: Call, seed: int, spill: Spill = True) -> Recipe:
    at_least(0, seed=seed)
    if not isinstance(spill, bool | str | os.PathLike):
        raise TypeError(f"spill must be True, False or a folder, got {spill!r}")
    where = spill if isinstance(spill, bool) else os.path.abspath(os.path.expanduser(spill))
    if recipe.seed is not None:
        raise ValueError(f"{call}: the pipe is shuffled already. Keep one shuffle.")
    # It runs first wherever it is written, which comes to the same after `pack`.
    unpacked = tuple(each for each in recipe.calls if each.phase != Phase.PACKING)
    replace(recipe, calls=unpacked).allow(call, Phase.ROWS)
    steps = (SHUFFLE, *recipe.window_steps)
    recipe = replace(recipe, branches=tuple(replace(each, spill=where) for each in recipe.branches))
    return replace(recipe, calls=(*recipe.calls, call), seed=int(seed), window_steps=steps)


class Shuffle:
    grain = None

    def __call__(self, window: Window, context: Context) -> Window:
        return replace(window, order=window.shuffled(len(window.order), "rows"))


SHUFFLE: WindowStep = Step(Call("shuffle"), Shuffle())
