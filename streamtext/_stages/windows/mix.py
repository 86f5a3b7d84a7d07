"""`mix`: several recipes as one. The runtime reads them by weight, and this interleaves them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._base.errors import listed, quoted
from ..call import Call, Phase
from ..columns import Columns
from ..recipe import Mix, Recipe
from ..step import Context, Step
from .shuffle import SHUFFLE
from .window import Window, WindowStep


def weights_for(
    weights: Sequence[float] | Mapping[str, float] | None, names: Sequence[str], count: int
) -> list[float]:
    """One for each of `count` pipes, in their order."""
    weights = _in_order(weights, names) if isinstance(weights, Mapping) else weights
    given = [1.0] * count if weights is None else [float(weight) for weight in weights]
    if len(given) != count or not any(given) or not all(0 <= w < math.inf for w in given):
        raise ValueError(
            f"mix needs a positive weight for each of {count} pipes, or 0 for some of them,"
            f" got {given}"
        )
    return given


def mixed(
    recipes: Sequence[Recipe],
    call: Call,
    weights: Sequence[float],
    exhausted: str,
    dither: bool,
    tokens_of: str | None,
    names: tuple[str, ...],
) -> Recipe:
    for recipe in recipes:
        recipe.allow("mix", Phase.ROWS)
        if recipe.mix:
            raise ValueError("a mix cannot be mixed again. Pass all the pipes to one mix.")
    columns = _common([recipe.columns for recipe in recipes])
    if tokens_of:
        columns = columns.require("mix", [tokens_of], "tokens", "ids")
    seed = next((recipe.seed for recipe in recipes if recipe.seed is not None), None)
    shares = tuple(weight / sum(weights) for weight in weights)
    return Recipe(
        calls=(call,),
        branches=tuple(recipe.branches[0] for recipe in recipes),
        columns=columns,
        mix=Mix(shares, tokens_of, exhausted, names, dither),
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
