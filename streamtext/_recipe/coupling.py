"""Telling stages what later ones will do. Coupling a recipe twice changes nothing."""

from collections.abc import Sequence
from dataclasses import replace

from .._stages.batches.functions import Renaming
from .._stages.batches.model_inputs import PackedInputs
from .._stages.recipe import Recipe
from .._stages.windows.bucket import Bucketing
from .._stages.windows.pack.rows import Checking, Pack
from .._stages.windows.window import WindowStep


def coupled(recipe: Recipe) -> Recipe:
    steps = list(recipe.window_steps)
    for place, step in enumerate(steps):
        if isinstance(step.run, Bucketing):
            steps[place] = replace(step, run=_knowing_widths(step.run, steps[place:], recipe))
        elif isinstance(step.run, Pack):
            pack = _serving_the_model(step.run, recipe)
            steps[place] = replace(step, run=pack)
            recipe = _checking_for(pack, recipe)
    return replace(recipe, window_steps=tuple(steps))


def _knowing_widths(buckets: Bucketing, later: Sequence[WindowStep], recipe: Recipe) -> Bucketing:
    """A budget counts the cells of a column as it will be padded."""
    renamings = [step.run for step in reversed(later) if isinstance(step.run, Renaming)]
    for name, layout in recipe.layouts.items():
        for renaming in renamings:
            name = next((old for old, new in renaming.names.items() if new == name), name)
        if layout.padding:
            buckets = buckets.padded(name, layout.padding, layout.label)
    return buckets


def _serving_the_model(pack: Pack, recipe: Recipe) -> Pack:
    """`model_inputs` needs positions and labels, whether or not `pack` was asked for them."""
    for step in recipe.batch_steps:
        if isinstance(step.run, PackedInputs):
            return pack.for_a_model(step.run.labels, step.run.boundaries, step.run.shift)
    return pack


def _checking_for(pack: Pack, recipe: Recipe) -> Recipe:
    """The rows are checked for all that `pack` will make."""
    streams = recipe.grain is not None
    branches = []
    for branch in recipe.branches:
        steps = [
            replace(step, run=replace(step.run, pack=pack, streams=streams))
            if isinstance(step.run, Checking)
            else step
            for step in branch.steps
        ]
        branches.append(replace(branch, steps=tuple(steps)))
    return replace(recipe, branches=tuple(branches))
