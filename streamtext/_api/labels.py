"""A pipe's classes: the names that its source gives them, and their vocabulary."""

from collections.abc import Mapping, Sequence

from .._base.arrays import strings
from .._base.errors import DataError, listed, quoted
from .._recipe.compile import extended
from .._runtime.passes import counting
from .._stages.call import Call, chains_of
from .._stages.recipe import Recipe
from .._text.words.classes import Classes, are_numbered, classes_of
from .._text.words.encoder import Encoder


def class_names(recipe: Recipe, column: str) -> tuple[str, ...]:
    """Of the `ClassLabel` whose numbers the column holds, if it does."""
    found = {_names_after(calls, column) for calls in chains_of(recipe.calls)} - {()}
    if len(found) > 1:
        one, other, *_ = sorted(found)
        raise DataError(
            f"the sources number the classes of {quoted(column)} differently: {listed(one, 8)}"
            f" in one, and {listed(other, 8)} in another. Turn the numbers into names with map."
        )
    return next(iter(found), ())


def _names_after(calls: Sequence[Call], column: str) -> tuple[str, ...]:
    for call in reversed(calls[1:]):
        options = call.options
        if call.name in ("map", "flat_map", "only_label") or options.get("column") == column:
            return ()  # the numbers may mean something else by now
        if call.name == "rename":
            column = next((old for old, new in options["mapping"].items() if new == column), column)
        elif call.name == "join_columns" and options["into"] == column:
            column, *others = options["columns"]
            if others:
                return ()
    return calls[0].source.class_names(column) if calls[0].source else ()


def names_to_look_up(recipe: Recipe, column: str, encoder: Encoder) -> tuple[str, ...] | None:
    """The column's class names, if the vocabulary has them all."""
    names = class_names(recipe, column)
    return names if names and set(names) <= set(encoder.tokens.to_pylist()) else None


def vocabulary_of(
    recipe: Recipe,
    column: str,
    counts: Mapping[str, int],
    how: counting.Counting,
    tags: bool = False,
) -> Encoder:
    """From the counts of the column's labels. A bad one raises, with its place, unless skipped."""
    names = class_names(recipe, column) if are_numbered(counts) else ()
    tokens = names or classes_of(counts, tags)
    encoder = Encoder.of_distinct(strings(tokens))
    encoder.of_classes = True
    doubtful = counts.keys() if names else counts.keys() - tokens
    if not doubtful:
        return encoder
    classes = Classes(tokens, names)
    sound = all(isinstance(classes.id_of(label, True), int) for label in doubtful)
    if not sound and not all(branch.source.skips_bad_records for branch in recipe.branches):
        options = {"column": column, "vocab": encoder, "multi_hot": False, "names": names or None}
        looking_up = Call("to_ids", options, frozenset({"multi_hot", "names"}), bare=2)
        counting.count_values(extended(recipe, looking_up), column, how)
    return encoder
