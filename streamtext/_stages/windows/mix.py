"""`mix`: several recipes as one. The runtime reads them by weight, and this interleaves them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from ..._base.errors import listed, quoted
from ..call import Call, Phase
from ..columns import Columns
from ..recipe import Mix, Recipe
from ..step import Context, Step
from .phases import Phases
from .shuffle import SHUFFLE
from .window import Window, WindowStep

Weights = Sequence[float] | Mapping[str, float]


def weights_for(weights: Weights | None, names: Sequence[str], count: int) -> list[float]:
    """One for each of `count` pipes, in their order."""
    weights = _in_order(weights, names) if isinstance(weights, Mapping) else weights
    given = [1.0] * count if weights is None else [float(weight) for weight in weights]
    if len(given) != count or not any(given) or not all(0 <= w < math.inf for w in given):
        raise ValueError(
            f"mix needs a positive weight for each of {count} pipes, or 0 for some of them,"
            f" got {given}"
        )
    return given


def schedule_for(
    schedule: Iterable[tuple[float, Weights]], names: Sequence[str], count: int
) -> list[tuple[int, list[float]]]:
    """With whole amounts, and the weights in the pipes' order."""
    try:
        phases = [(float(start), weights_for(each, names, count)) for start, each in schedule]
    except TypeError as error:
        raise TypeError(
            "mix: a schedule is a list of amounts and weights, as in [(0, [9, 1]), (9e9, [1, 1])]"
            f" ({error})"
        ) from None
    starts = [start for start, _ in phases]
    rising = all(before + 1 <= after < math.inf for before, after in pairwise(starts))
    if starts[:1] != [0] or not rising:
        raise ValueError(
            "mix: a schedule's amounts are numbers of rows or tokens, which start at 0 and rise,"
            f" got {starts}"
        )
    return [(math.ceil(start), weights) for start, weights in phases]


def mixed(
    recipes: Sequence[Recipe],
    call: Call,
    weights: Sequence[float] | None,
    exhausted: str,
    dither: bool,
    tokens_of: str | None,
    names: tuple[str, ...],
    schedule: Sequence[tuple[int, Sequence[float]]] | None = None,
) -> Recipe:
    for recipe in recipes:
        recipe.allow("mix", Phase.ROWS)
        if recipe.mix:
            raise ValueError("a mix cannot be mixed again. Pass all the pipes to one mix.")
    columns = _common([recipe.columns for recipe in recipes])
    if tokens_of:
        columns = columns.require("mix", [tokens_of], "tokens", "ids")
    seed = next((recipe.seed for recipe in recipes if recipe.seed is not None), None)
    phases = Phases.of(schedule or [(0, weights or ())])
    return Recipe(
        calls=(call,),
        branches=tuple(recipe.branches[0] for recipe in recipes),
        columns=columns,
        mix=Mix(phases, tokens_of, exhausted, names, dither, schedule is not None),
        seed=seed,
        window_steps=(INTERLEAVE,) if seed is None else (SHUFFLE, INTERLEAVE),
    )


def _in_order(weights: Mapping[str, float], names: Sequence[str]) -> list[float]:
    if not names:
        raise TypeError('weights by name need pipes by name, as in mix({"web": a, "code": b}, ...)')
    for name in weights:
        if name not in names:
            raise ValueError(f"mix: no source is named {name!r}; the sources are {listed(names)}")
    if missing := [name for name in names if name not in weights]:
        raise ValueError(f"mix: no weight is given for {listed(missing)}. Pass 0 to leave one out.")
    return [weights[name] for name in names]


def _common(each: Sequence[Columns]) -> Columns:
    complete = [columns.known for columns in each if columns.complete]
    for known in complete:
        if known.keys() != complete[0].keys():
            raise ValueError(
                f"mix: one pipe has the columns {listed(complete[0])} and another has"
                f" {listed(known)}. Make them agree with select or rename."
            )
    merged = {}
    for name in dict.fromkeys(name for columns in each for name in columns.known):
        codecs = {str(codec): codec for columns in each if (codec := columns[name].codec)}
        if len(codecs) > 1:
            raise ValueError(f"mix: the ids in {quoted(name)} come from different vocabularies.")
        kind, *others = {columns[name].kind for columns in each}
        merged[name] = replace(
            max((columns[name] for columns in each), key=lambda c: len(c.opening + c.closing)),
            kind="unknown" if others else kind,
            codec=next(iter(codecs.values()), None),
        )
    return Columns(merged, bool(complete))


class Interleave:
    grain = None

    def __call__(self, window: Window, context: Context) -> Window:
        if window.blend is None:  # a sample of one source
            return window
        return replace(window, order=window.blend.interleaved(window.order, window.key("merge")))


INTERLEAVE: WindowStep = Step(Call("mix"), Interleave())
