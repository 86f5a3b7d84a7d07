"""`Preprocessor`: a pipe's stages as a function, for the program that serves its model."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._base.names import name_of
from .._recipe.compile import extended
from .._runtime.passes.at_once import AtOnce
from .._sources.iterable import IterableSource
from .._stages.batches.batch import Batch
from .._stages.call import Call, Phase, chains_of
from .._stages.recipe import Recipe
from .._stages.rows.prompts import as_prompting, prompt_call
from .._stored import preprocessors
from .._text.subword import engine_of, is_subword
from .methods.batches import BatchMethods
from .methods.rows import RowMethods

Input = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]

_MESSAGE_KEYS = ({"role", "content"}, {"role", "tool_calls"}, {"from", "value"})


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
        self._prompting = next((call for call in calls if call.name == "tokenize_prompt"), None)

    def __call__(self, inputs: Input | Iterable[Input]) -> Batch:
        """A string stands for the first column that is tokenized. A dict gives any columns.

        For chats, a string is a user's message, and a list of messages is one chat.
        """
        each: Any = [inputs] if isinstance(inputs, str | Mapping) else list(inputs)
        if self._prompting and _is_chat(each):
            each = [each]
        return self._run(list(map(self._as_row, each)))

    def _as_row(self, one: Any) -> Any:
        if self._prompting and isinstance(one, str):
            is_message = "prompt" not in self._prompting.options["named"]
            one = [{"role": "user", "content": one}] if is_message else one
        is_value = isinstance(one, str) or (self._prompting and isinstance(one, list | tuple))
        return {self._text: one} if is_value else one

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


def _is_chat(items: Sequence[Any]) -> bool:
    """As opposed to rows, which may have a column "role" too."""
    return bool(items) and all(
        isinstance(each, Mapping) and any(each.keys() >= keys for keys in _MESSAGE_KEYS)
        for each in items
    )


def repeated_among(calls: Sequence[Call]) -> list[Call]:
    """Of a mix, those of its first pipe. Packing, a user's collating and a chat's ids end them."""
    if any(call.name == "contrastive_inputs" for call in calls):
        raise ValueError(
            "preprocessor: an embedder is served one text at a time, with the prompt of its role."
            " Use the model's encode, or tokenize and model_inputs."
        )
    repeated: list[Call] = []
    for call in chains_of(calls)[0]:
        if call.name in ("pack", "collate"):
            break
        if call.name == "tokenize_chat":
            return [*repeated, *_for_generating(as_prompting(call))]
        if call.name in preprocessors.REPEATED and not call.options.get("random"):
            repeated.append(call)
    return repeated


def _for_generating(prompting: Call) -> list[Call]:
    column = prompting.options["column"]
    select = Call("select", {"columns": (column, *prompting.options["keep"])})
    inputs = Call("model_inputs", {"column": column, "side": "left"}, phase=Phase.BATCHES)
    return [prompting, _completed(select), _completed(inputs)]


def _completed(call: Call) -> Call:
    """With any option that is newer than its folder, and knowing which have their defaults."""
    if call.name == "tokenize_prompt":
        return prompt_call(**call.options)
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
    stages = ("tokenize", "tokenize_prompt")
    first = next((n for n, call in enumerate(calls) if call.name in stages), None)
    if first is None:
        return "text"
    column = calls[first].options["column"]
    if (named := calls[first].options.get("named")) is not None:
        column = named.get("messages") or named.get("prompt") or "messages"
    for call in reversed(calls[:first]):
        options = call.options
        if call.name == "rename":
            column = next((old for old, new in options["mapping"].items() if new == column), column)
        elif call.name == "join_columns" and options["into"] == column:
            column = options["columns"][0] if len(options["columns"]) == 1 else column
    return column
