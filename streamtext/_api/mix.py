"""`mix`: several pipes as one, in fixed proportions."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from .._base.errors import listed, one_of, quoted
from .._base.names import call
from .._stages.columns import Column, Columns
from .._stages.recipe import Mix, Phase, Recipe, Written
from .pipe import DataPipe


def mix(
    pipes: Iterable[DataPipe],
    weights: Sequence[float] | None = None,
    *,
    by: Literal["rows", "tokens"] = "rows",
    column: str = "text",
    exhausted: Literal["stop", "drain", "repeat"] = "drain",
) -> DataPipe:
    """Interleave pipes of rows, weighed by rows or by the tokens of `column`.

    When one runs out, "drain" goes on with the others, so that each row comes once; "stop" ends
    the epoch; and "repeat" starts that one again, until every pipe has been through once.

    >>> pipes = [st.from_iterable(["a"] * 99), st.from_iterable(["b"] * 99)]
    >>> "".join(row["text"] for row in st.mix(pipes, weights=[2, 1]).take(9))
    'abaabaaba'
    """
    one_of(("rows", "tokens"), by=by)
    one_of(("stop", "drain", "repeat"), exhausted=exhausted)
    each = [] if isinstance(pipes, DataPipe) else list(pipes)
    if not each or not all(isinstance(pipe, DataPipe) for pipe in each):
        raise TypeError("mix takes a list of pipes, as in mix([a, b], weights=[0.7, 0.3])")
    recipes = [pipe._recipe for pipe in each]
    given = [1.0] * len(recipes) if weights is None else [float(weight) for weight in weights]
    if len(given) != len(recipes) or not all(0 < w < math.inf for w in given):
        raise ValueError(
            f"mix needs a positive weight for each of {len(recipes)} pipes, got {given}"
        )
    for recipe in recipes:
        recipe.allow("mix", Phase.ROWS)
        if recipe.mix:
            raise ValueError("a mix cannot be mixed again. Pass all the pipes to one mix.")
    weighed = column if by == "tokens" else None
    options = call("", weights=given, tokens_of=weighed, exhausted=exhausted)[1:]
    label = f"mix([{', '.join('.'.join(recipe.fingerprint) for recipe in recipes)}], {options}"
    columns = _common([recipe.columns for recipe in recipes])
    if weighed:
        columns = columns.require("mix", [weighed], "tokens", "ids")
    mixed = Recipe(
        branches=tuple(recipe.branches[0] for recipe in recipes),
        columns=columns,
        chain=(Written(label, Phase.ROWS),),
        mix=Mix(tuple(weight / sum(given) for weight in given), weighed, exhausted),
        seed=next((recipe.seed for recipe in recipes if recipe.seed is not None), None),
    )
    return DataPipe(mixed)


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
        merged[name] = Column("unknown" if others else kind, next(iter(codecs.values()), None))
    return Columns(merged, bool(complete))
