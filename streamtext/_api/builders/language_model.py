"""Causal language modelling."""

import os
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, Literal

import torch

from ..._base.errors import one_of
from ..._sources.files import Paths
from ..._stages.batches.batch import Batch
from ..._stages.windows.pack.masks import block_diagonal_mask
from ..._text.subword import engine_of, is_subword
from ..pipe import DataPipe
from .ends import delivered, rows_of


def language_model_pipeline(
    source: Paths | DataPipe,
    tokenizer: Any,
    *,
    text: str = "text",
    length: int = 1024,
    batch_size: int = 8,
    mode: Literal["concat", "best_fit"] = "concat",
    eos: str | int | None = None,
    attention: Literal["positions", "mask", "flash"] = "positions",
    fill: bool = False,
    cache: str | os.PathLike[str] | None = None,
    shuffle: bool = True,
    seed: int = 0,
    device: torch.device | str | None = None,
    sliding_window: int | None = None,
    mask_dtype: torch.dtype = torch.float32,
    **read_options: Any,
) -> DataPipe:
    """Packed batches of "input_ids", "labels" and "position_ids", for `model(**batch)`.

    `source` is a pipe of rows, or paths to read with `read_options`. Each document ends with
    `eos`, by default the subword tokenizer's end token. A transformers model tells documents apart
    by the "positions"; `attention` can add a "mask" or the arguments of "flash" attention.
    A model uses a mask as it is, so give its `sliding_window`, and its dtype as `mask_dtype`.
    `fill` makes every batch `batch_size` rows, and `cache` names a folder for the ids.

    >>> pipe = st.language_model_pipeline("data/topics.csv", "data/tokenizer.json", length=64)
    >>> batch = next(iter(st.DataLoader(pipe)))
    >>> list(batch), batch["input_ids"].shape
    (['input_ids', 'labels', 'position_ids', 'use_cache'], torch.Size([8, 64]))
    """
    one_of(_INPUTS, attention=attention)
    inputs = _INPUTS[attention]
    if attention == "mask":
        options: dict[str, Any] = {"dtype": mask_dtype, "sliding_window": sliding_window}
        inputs = update_wrapper(partial(masked_inputs, **options), masked_inputs)
        block_diagonal_mask(torch.zeros(1, 1), **options)  # a bad option fails here
    elif (sliding_window, mask_dtype) != (None, torch.float32):
        raise ValueError('sliding_window and mask_dtype need attention="mask"')
    if not is_subword(tokenizer):
        raise TypeError(f"language_model_pipeline needs a subword tokenizer, got {tokenizer!r}")
    engine = engine_of(tokenizer)
    pipe = rows_of(source, [text], read_options).rename({text: "input_ids"})
    pipe = pipe.tokenize("input_ids", engine)
    end = engine.find(eos) if isinstance(eos, str) else engine.eos_id if eos is None else eos
    if end is None:
        wanted = "end token" if eos is None else f"token {eos!r}"
        raise ValueError(f"the tokenizer has no {wanted}. Pass one of its tokens or ids as eos=.")
    if engine.templates.single[-1][0] != end:  # some add it themselves
        pipe = pipe.add_tokens("input_ids", eos=end)
    pipe = pipe if cache is None else pipe.cache(cache)
    pipe = pipe.shuffle(seed) if shuffle else pipe
    pipe = pipe.pack(
        "input_ids",
        length,
        mode=mode,
        value=end,
        labels=True,
        position_ids=True,
        document_ids=attention == "mask",
        cu_seqlens=attention == "flash",
    )
    return delivered(pipe.batch(batch_size, fill=fill).map(inputs), device)


def model_inputs(batch: Batch) -> dict[str, Any]:
    # A model that keeps a cache ignores the boundaries in the position ids, and does not say so.
    names = ("input_ids", "labels", "position_ids")
    return {name: batch[name] for name in names} | {"use_cache": False}


def masked_inputs(
    batch: Batch, dtype: torch.dtype = torch.float32, sliding_window: int | None = None
) -> dict[str, Any]:
    # Eager attention adds its mask to the scores, so a boolean one would hide nothing.
    mask = block_diagonal_mask(batch["document_ids"], dtype=dtype, sliding_window=sliding_window)
    return model_inputs(batch) | {"attention_mask": mask}


def flash_inputs(batch: Batch) -> dict[str, Any]:
    ends = dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], batch["cu_seqlens"])
    longest = dict.fromkeys(["max_length_q", "max_length_k"], batch["max_seqlen"])
    return model_inputs(batch) | ends | longest


_INPUTS: dict[str, Callable[[Batch], dict[str, Any]]] = {
    "positions": model_inputs,
    "mask": masked_inputs,
    "flash": flash_inputs,
}
