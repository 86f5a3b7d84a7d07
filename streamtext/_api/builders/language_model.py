"""Causal language modelling."""

import os
from collections.abc import Callable, Iterable
from functools import partial, update_wrapper
from typing import Any, Literal

import torch

from ..._base.errors import one_of
from ..._stages.batches.batch import Batch
from ..._stages.windows.pack.masks import block_diagonal_mask
from ..pipe import DataPipe
from . import ends


def language_model_pipeline(
    source: ends.Rows,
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
    device: ends.Device = None,
    sliding_window: int | None = None,
    mask_dtype: torch.dtype = torch.float32,
    parse_special_tokens: bool = False,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    **read_options: Any,
) -> DataPipe:
    """Packed batches of "input_ids", "labels" and "position_ids", for `model(**batch)`.

    `source` is a pipe of rows, a frame, table or dataset, or paths to read with `read_options`.
    Each document ends with `eos`, by default the subword tokenizer's end token. See `tokenize` for
    `parse_special_tokens`. A transformers model tells documents apart by the "positions";
    `attention` can add a "mask" or the arguments of "flash" attention.
    A model uses a mask as it is, so give its `sliding_window`, and its dtype as `mask_dtype`.
    `fill` makes every batch `batch_size` rows, and `cache` names a folder for the ids.
    `keep_order` gives the documents in the source's order. Packing leaves no column to `keep`.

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
    if keep:
        raise ValueError("keep: a packed row holds several documents, so their columns are dropped")
    if mode == "best_fit" and keep_order:
        raise ValueError('mode="best_fit" reorders documents, so keep_order needs mode="concat"')
    if mode == "best_fit" and not shuffle and keep_order is None:
        ends.warn_of_reordering("language_model_pipeline", "packed by size", 'mode="concat"')
    engine = ends.subword("language_model_pipeline", tokenizer, parse_special_tokens)
    pipe = ends.rows_of(source, [text], read_options).rename({text: "input_ids"})
    pipe = pipe.tokenize("input_ids", engine, parse_special_tokens=parse_special_tokens)
    end = engine.find(eos) if isinstance(eos, str) else engine.eos_id if eos is None else eos
    if end is None:
        wanted = "end token" if eos is None else f"token {eos!r}"
        raise ValueError(f"the tokenizer has no {wanted}. Pass one of its tokens or ids as eos=.")
    if engine.templates.single[-1][0] != end:  # some add it themselves
        pipe = pipe.add_tokens("input_ids", eos=end)
    pipe = pipe if cache is None else pipe.cache(cache)
    pipe = pipe.shuffle(seed) if shuffle and not keep_order else pipe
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
    return ends.delivered(pipe.batch(batch_size, fill=fill).map(inputs), device)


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
    edges = dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], batch["cu_seqlens"])
    longest = dict.fromkeys(["max_length_q", "max_length_k"], batch["max_seqlen"])
    return model_inputs(batch) | edges | longest


_INPUTS: dict[str, Callable[[Batch], dict[str, Any]]] = {
    "positions": model_inputs,
    "mask": masked_inputs,
    "flash": flash_inputs,
}
