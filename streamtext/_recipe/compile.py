"""Compiling calls: each stage checks its call and adds its steps, which are then coupled."""

from collections.abc import Callable, Sequence
from functools import reduce

from .._stages import delivery
from .._stages.batches import collator, contrastive, model_inputs, pad, preferences, repeats
from .._stages.batches import functions as on_batches
from .._stages.call import Call, Phase
from .._stages.recipe import Recipe
from .._stages.rows import (
    cache,
    chats,
    columns,
    duplicates,
    functions,
    labels,
    lengths,
    masking,
    pairs,
    prompts,
    split,
    words,
)
from .._stages.windows import batch, bucket, distinct, mix, shuffle
from .._stages.windows import functions as on_windows
from .._stages.windows.pack import rows as packing
from .coupling import coupled

# Each takes the recipe so far, the call, and the call's options by name.
STAGES: dict[str, Callable[..., Recipe]] = {
    "map": functions.add_map,
    "flat_map": functions.add_flat_map,
    "filter": functions.add_filter,
    "filter_by_length": lengths.add_filter_by_length,
    "deduplicate": duplicates.add_deduplicate,
    "exclude": duplicates.add_exclude,
    "select": columns.add_select,
    "rename": columns.add_rename,
    "join_columns": columns.add_join,
    "tokenize": words.add_tokenize,
    "tokenize_chat": chats.add_tokenize_chat,
    "mask_tokens": masking.add_mask_tokens,
    "to_ids": words.add_to_ids,
    "add_tokens": lengths.add_ends,
    "truncate": lengths.add_truncate,
    "split": split.add_split,
    "cache": cache.add_cache,
    "shuffle": shuffle.add_shuffle,
    "map_window": on_windows.add_map_window,
    "pack": packing.add_pack,
    "batch": batch.add_batch,
    "bucket_by_length": bucket.add_bucket,
    "batch_by": on_windows.add_batch_by,
    "pad": pad.add_pad,
    "flatten": pad.add_flatten,
    "model_inputs": model_inputs.add_model_inputs,
    "collate": collator.add_collate,
    "transpose": on_batches.add_transpose,
    "pin_memory": delivery.add_pin_memory,
    "to": delivery.add_to,
    "take": delivery.add_take,
    "repeat": delivery.add_repeat,
    # Only builders call these.
    "tokenize_prompt": prompts.add_tokenize_prompt,
    "require_tokens": prompts.add_require_tokens,
    "tidy_labels": labels.add_tidy_labels,
    "only_label": labels.add_only_label,
    "label_vectors": labels.add_label_vectors,
    "float_labels": labels.add_float_labels,
    "batch_by_budget": bucket.add_batch_by_budget,
    "unlabel_repeats": repeats.add_unlabelling,
    "preference_inputs": preferences.add_preference_inputs,
    "spread_texts": pairs.add_spread_texts,
    "line_up_texts": pairs.add_line_up_texts,
    "batch_distinct": distinct.add_batch_distinct,
    "contrastive_inputs": contrastive.add_contrastive_inputs,
}


def compiled(calls: Sequence[Call]) -> Recipe:
    first, *rest = calls
    if first.name != "mix":
        return extended(Recipe.of(first), *rest)
    options = dict(first.options)
    pipes = list(map(compiled, options.pop("pipes")))
    return extended(mix.mixed(pipes, first, **options), *rest)


def extended(recipe: Recipe, *calls: Call) -> Recipe:
    """The same as compiling the recipe's calls and then these."""
    return coupled(reduce(_added, calls, recipe))


def _added(recipe: Recipe, call: Call) -> Recipe:
    return STAGES[call.name](recipe, call, **call.options)


def before(recipe: Recipe, phase: Phase) -> Recipe:
    """As it stood before its first call of that phase or a later one."""
    later = (place for place, call in enumerate(recipe.calls) if call.phase >= phase)
    return compiled(recipe.calls[: next(later, None)])
