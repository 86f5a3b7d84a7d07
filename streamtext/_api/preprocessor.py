"""`Preprocessor`: a pipe's stages as a function, for the program that serves its model."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from .._base.names import name_of
from .._recipe.compile import extended
from .._runtime.passes.at_once import AtOnce
from .._sources.iterable import IterableSource
from .._stages.batches.batch import Batch
from .._stages.call import Call, Phase, chains_of
from .._stages.recipe import Recipe
from .._stored import preprocessors
from .._text.subword import engine_of, is_subword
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
        preprocessors.save(self._calls, os.fspath(folder), storage_options)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        functions: Mapping[str, Any] | Iterable[Callable[..., Any]] = (),
        **storage_options: Any,
    ) -> "Preprocessor":
        """Read what `save` wrote. It runs no code but yours, which `functions` gives by name."""
        if not isinstance(functions, Mapping):
            functions = {name_of(each): each for each in functions}

        def made(calls: Sequence[Call]) -> "Preprocessor":
            return cls(list(map(_completed, calls)))

        return preprocessors.load(made, os.fspath(folder), functions, storage_options)


def repeated_among(calls: Sequence[Call]) -> list[Call]:
    """Of a mix, those of its first pipe. Packing and a user's collating end them."""
    if any(call.name == "contrastive_inputs" for call in calls):
        raise ValueError(
            "preprocessor: an embedder is served one text at a time, with the prompt of its role."
            " Use the model's encode, or tokenize and model_inputs."
        )
    calls = list(takewhile(lambda call: call.name not in ("pack", "collate"), chains_of(calls)[0]))
    return [c for c in calls if c.name in preprocessors.REPEATED and not c.options.get("random")]


def _completed(call: Call) -> Call:
    """With any option that is newer than its folder, and knowing which have their defaults."""
    method = getattr(RowMethods, call.name, None) or getattr(BatchMethods, call.name, None)
    if method is None or call.name == "rename":
        return replace(call, bare=len(call.options))
    parameters = inspect.signature(method).parameters.values()
    given = {each.name: each.default for each in parameters if each.default is not each.empty}
    given = {name: given[name] for name in given.keys() - {"model", "attention"}} | {**call.options}
    if is_subword(given.get("tokenizer", "whitespace")):  # one of the user's comes as it is
        given["tokenizer"] = engine_of(given["tokenizer"])
    more: dict[str, Any] = {"on_rows": False} if call.name == "map" else {}
    more |= {name: given[name] for name in ("names", "literal") if name in given}
    return replace(Call.of(method, given, **more), phase=call.phase)


def _replayed(calls: Sequence[Call]) -> Recipe:
    recipe = Recipe.of(Call("the input", source=IterableSource((), None, None, 1)))
    for call in calls:
        # A stage that is left out, such as `mask_tokens`, may have made columns that others name.
        recipe = replace(recipe, columns=replace(recipe.columns, complete=False))
        if call.phase > Phase.BATCHING and not recipe.batching:
            recipe = extended(recipe, Call("batch", {"size": 1, "drop_last": False, "fill": False}))
        recipe = extended(recipe, call)
    return recipe


def _text_column(calls: Sequence[Call]) -> str:
    """The column that is tokenized first, by the name that it had at the start."""
    first = next((n for n, call in enumerate(calls) if call.name == "tokenize"), None)
    if first is None:
        return "text"
    column = calls[first].options["column"]
    for call in reversed(calls[:first]):
        options = call.options
        if call.name == "rename":
            column = next((old for old, new in options["mapping"].items() if new == column), column)
        elif call.name == "join_columns" and options["into"] == column:
            column = options["columns"][0] if len(options["columns"]) == 1 else column
    return column
