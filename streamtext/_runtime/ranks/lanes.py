"""Whether a number of lanes suits a number of ranks."""

import math
import warnings

from .. import budget
from ..plan import Plan, default_lanes


def check_lanes(plan: Plan, world: int) -> None:
    lanes = plan.lanes
    if lanes != world and any(branch.source.sharded for branch in plan.recipe.branches):
        raise ValueError(
            f"an iterable with sharded=True needs a lane for each rank, but there are {lanes}"
            f" lanes and {world} ranks. Leave lanes unset, and keep the number of ranks."
        )
    groups = math.gcd(lanes, world)
    budget.warn_if_large(plan, lanes // groups)
    if lanes % world == 0:
        return
    if plan.recipe.lockstep:
        warnings.warn(
            f"{world} ranks do not divide {lanes} lanes, so they will not always be at the same"
            " source. Each pair still comes once. Start a run with as many lanes= as the most"
            " ranks that it will have.",
            stacklevel=1,
        )
    elif lanes != default_lanes(plan.recipe, plan.sizes, world):  # as small data has few
        fitting = [size for size in range(1, lanes + 1) if lanes % size == 0]
        warnings.warn(
            f"{world} ranks do not divide {lanes} lanes, so each block is read by"
            f" {world // groups} ranks. The batches are right; with"
            f" {', '.join(map(str, fitting))} ranks each block would be read once.",
            stacklevel=1,
        )
