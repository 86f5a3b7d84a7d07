"""What sentence-transformers does to a dataset but not to a builder's pipe is done, or refused."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..._api.loader import DataLoader
from ..._api.pipe import DataPipe
from ..._base.errors import quoted
from ..._recipe.compile import compiled
from ..._recipe.matching import builder_of
from ..._stages.call import Call, chains_of
from ..._stages.recipe import Recipe
from ..._text.subword import Engine

# Arguments that act through the trainer's collator, and what does their work in a pipe.
_LEFT_TO_THE_PIPE = {
    "prompts": "Pass prompts to contrastive_pipeline, or add a reranker's to its text with map.",
    "router_mapping": "Give the trainer a pipe of rows, which its own collator then tokenizes.",
    "max_length": "Pass max_length to the builder.",
}

_PROBES = ("Which Words come FIRST?", "These 12 do, naïvely.")


def calls_named(name: str, recipe: Recipe) -> list[Call]:
    return [call for chain in chains_of(recipe.calls) for call in chain if call.name == name]


def source_names(pipe: DataPipe) -> tuple[str, ...]:
    """Those that its batches give as "dataset_name"."""
    calls = calls_named("contrastive_inputs", pipe._recipe)
    return calls[0].options["sources"] if calls else ()


def refuse_arguments(args: Any, recipe: Recipe) -> None:
    sampler = getattr(args.batch_sampler, "value", "custom")
    distinct = sampler.startswith("no_duplicates") and calls_named("batch_distinct", recipe)
    if sampler != "batch_sampler" and not distinct:
        raise ValueError(
            "batch_sampler has no effect on a pipe. Leave it out. The batches of"
            " contrastive_pipeline hold no text twice."
        )
    for name, remedy in _LEFT_TO_THE_PIPE.items():
        if recipe.layouts and getattr(args, name, None):
            raise ValueError(f"{name} has no effect on a builder's batches. {remedy}")


def refuse_uneven_gathering(loss: Any, loader: DataLoader, world: int) -> None:
    """A loss that gathers embeddings from the ranks would hang, unless their batches are alike."""
    losses = loss.values() if isinstance(loss, Mapping) else [loss]
    parts = (part for each in losses for part in each.modules())
    if world == 1 or not any(getattr(part, "gather_across_devices", False) for part in parts):
        return
    recipe = loader._driver.recipe
    if not (recipe.batch_size and recipe.batch_size.drop_last):
        raise ValueError(
            "gather_across_devices needs batches of one size on all ranks. Pass drop_last=True to"
            " contrastive_pipeline, or to batch."
        )
    if recipe.lockstep and (lanes := len(loader._driver.upcoming().lanes)) % world:
        raise ValueError(
            f"gather_across_devices needs all ranks at the same source, but the run has {lanes}"
            f" lanes. Use a number of ranks that divides that, not {world}."
        )


def refuse_other_ids(model: Any, recipe: Recipe, pair: bool) -> None:
    """The model must be trained on the ids that it is given when it is used."""
    engines = (call.options["tokenizer"] for call in calls_named("tokenize", recipe))
    engine = next((each for each in engines if isinstance(each, Engine)), None)
    if engine is None:
        return
    texts = [engine.encode_text(text) for text in _PROBES]
    template = engine.templates.pair if pair else engine.templates.single
    ours = [each for part, _ in template for each in (texts[-1 - part] if part < 0 else [part])]
    theirs = model.preprocess([_PROBES if pair else _PROBES[0]], max_length=len(ours) + 1)
    by_role = any(".multi_vector_encoder." in kind.__module__ for kind in type(model).__mro__)
    if by_role or torch.as_tensor(theirs.get("input_ids", ())).tolist() != [ours]:
        raise ValueError(
            f"the model and the pipe give {quoted(_PROBES[0])} different ids. Pass the model to the"
            " builder as its tokenizer. If the model does more than tokenize, as with a chat"
            " template, static embeddings or several vectors, give the trainer a pipe of rows."
        )


def cut_for(model: Any, pipe: DataPipe) -> DataPipe:
    """With the model's `max_seq_length` wherever no `max_length` was chosen."""
    recipe = pipe._recipe
    limit = model.max_seq_length
    if limit is None:
        return pipe
    builder = builder_of(recipe.calls)
    built_with = builder.options.get("max_length") if builder else None
    chosen = [call.options["max_length"] for call in calls_named("tokenize", recipe)]
    if (longest := max(filter(None, [built_with, *chosen]), default=0)) > limit:
        raise ValueError(
            f"the pipe has max_length={longest}, but the model cuts texts at {limit} tokens. Lower"
            " max_length, or raise model.max_seq_length."
        )
    if built_with or None not in chosen:
        return pipe
    return DataPipe(compiled(_cut(recipe.calls, limit)))


def _cut(calls: Sequence[Call], limit: int) -> tuple[Call, ...]:
    def changed(call: Call) -> Call:
        if call.name == "mix":
            return call.changed(pipes=tuple(_cut(each, limit) for each in call.options["pipes"]))
        subwords = call.name == "tokenize" and isinstance(call.options["tokenizer"], Engine)
        uncut = subwords and call.options["max_length"] is None
        return call.changed(max_length=limit) if uncut else call

    return tuple(map(changed, calls))
