"""`Preprocessor`: a pipe's stages as a function, for the program that serves its model."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._runtime.passes.at_once import AtOnce
from .._sources.iterable import IterableSource
from .._stages.batches.batch import Batch
from .._stages.recipe import Call, Recipe
from . import saving
from .methods.batches import BatchMethods
from .methods.rows import RowMethods


class Preprocessor:
    """Turns strings or dicts into one `Batch`, as training did. Get one from `pipe.preprocessor()`.

    Several threads may call it at once.

    >>> pipe = st.from_iterable(["b a"]).tokenize("text").to_ids("text", st.Vocab(["a", "b"]))
    >>> pipe.shuffle().batch(8).pad("text", value=0).preprocessor().save("input")
    >>> st.Preprocessor.load("input")(["A b", "b"])
    {'text': tensor([[0, 1], [1, 0]]), 'text_lengths': tensor([2, 1])}
    """

    def __init__(self, calls: Sequence[Call]) -> None:
        self._calls = tuple(calls)
        self._run = AtOnce(_replayed(calls))
        self._text = _text_column(calls)

    def __call__(
        self, inputs: str | Mapping[str, Any] | Iterable[str | Mapping[str, Any]]
    ) -> Batch:
        """A string stands for the first column that is tokenized. A dict gives any columns."""
        each = [inputs] if isinstance(inputs, str | Mapping) else inputs
        return self._run([{self._text: one} if isinstance(one, str) else one for one in each])

    def __repr__(self) -> str:
        return "Preprocessor" + "".join(f"\n  .{label}" for label in self._run.labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Preprocessor, (self._calls,)

    def save(self, folder: str | os.PathLike[str], **storage_options: Any) -> None:
        """Write the stages as JSON, with their vocabularies and tokenizers, to a path or a URL.

        Your own functions are noted by name only.
        """
        saving.save(self._calls, os.fspath(folder), storage_options)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        functions: Mapping[str, Any] | Iterable[Callable[..., Any]] = (),
        **storage_options: Any,
    ) -> "Preprocessor":
        """Read what `save` wrote. It runs no code but yours, which `functions` gives by name."""
        if not isinstance(functions, Mapping):
            functions = {saving.name_of(each): each for each in functions}
        return saving.load(cls, os.fspath(folder), functions, storage_options)


class _Stages(RowMethods, BatchMethods):
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe

    def _with(self, recipe: Recipe) -> "_Stages":
        return _Stages(recipe)


def _replayed(calls: Sequence[Call]) -> Recipe:
    stages = _Stages(Recipe.of(IterableSource((), None, None, 1), "the input"))
    for name, arguments, options, on_batches in calls:
        # A stage that is left out, such as `mask_tokens`, may have made columns that others name.
        columns = replace(stages._recipe.columns, complete=False)
        stages = _Stages(replace(stages._recipe, columns=columns))
        stages = stages.batch(1) if on_batches and not stages._recipe.batching else stages
        stages = getattr(stages, name)(*arguments, **options)
    return stages._recipe


def _text_column(calls: Sequence[Call]) -> str:
    """The column that is tokenized first, by the name that it had at the start."""
    first = next((n for n, call in enumerate(calls) if call.name == "tokenize"), None)
    if first is None:
        return "text"
    column = calls[first].arguments[0]
    for name, arguments, options, _ in reversed(calls[:first]):
        if name == "rename":
            mapping = {**(arguments[0] if arguments and arguments[0] else {}), **options}
            column = next((old for old, new in mapping.items() if new == column), column)
        elif name == "join_columns" and (*arguments, "text")[1] == column:
            names = [arguments[0]] if isinstance(arguments[0], str) else arguments[0]
            column = names[0] if len(names) == 1 else column
    return column
