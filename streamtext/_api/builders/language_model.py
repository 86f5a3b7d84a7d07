"""Causal language modelling."""

import os
from collections.abc import Iterable
from typing import Any, Literal

import torch

from ..._stages.windows.pack.boundaries import Mask
from ..._stages.windows.shuffle import Spill
from ..models.choosing import Attention
from ..pipe import DataPipe
from . import head
from .ids import ids_of, is_cut_to
from .tail import Device, Tail, builder

BATCH_SIZE = 8


@builder
def language_model_pipeline(
    source: head.Rows,
    tokenizer: Any = None,
    *,
    text: str = "text",
    length: int | None = None,
    mode: Literal["concat", "best_fit"] = "concat",
    eos: str | int | None = None,
    attention: Attention | None = None,
    shift: bool = False,
    multiple_of: int = 1,
    fill: bool = False,
    cache: str | os.PathLike[str] | None = None,
    sliding_window: int | None = None,
    mask_dtype: torch.dtype = torch.float32,
    max_length: int = 1024,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    parse_special_tokens: bool | None = None,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    shuffle: bool = True,
    spill: Spill = True,
    seed: int = 0,
    device: Device = None,
    model: Any = None,
    **read_options: Any,
) -> DataPipe:
    """Packed batches of "input_ids", "labels" and the documents' boundaries, for `model(**batch)`.

    Rows are `max_length` long, for which `length` is another name. A longer document goes on in
    the next row. Each ends with `eos`, by default the subword tokenizer's end token. A batch has 8
    rows by default, and `fill` completes a short one. `cache` names a folder for the ids. Packing
    leaves no column to `keep`.

    `shift` makes "labels" the next tokens, for a loop whose loss does not shift them. `multiple_of`
    pads each document to a multiple of it, as context parallelism needs.

    `model` is asked which form of boundaries keeps documents apart, and refused if none does.
    `attention` names a form: "positions", "flash", "mask", or "none" to let documents see each
    other. With no `model`, give a mask the model's `sliding_window`, and `mask_dtype`.
    The manual's page on stages has the options that all builders share.

    With no `tokenizer`, `source` holds ids, and nothing is added to them. They are in the column
    `text`, or else "input_ids" or "tokens". Token files with no index are divided into documents
    at the id `eos`, and without that each row is one document. Rows are padded with `eos`, or 0.

    >>> pipe = st.language_model_pipeline("data/topics.csv", "data/tokenizer.json", length=64)
    >>> batch = next(iter(st.DataLoader(pipe)))
    >>> list(batch)[:3], batch["input_ids"].shape
    (['input_ids', 'labels', 'position_ids'], torch.Size([8, 64]))
    """
    tail = Tail.of(locals(), BATCH_SIZE)
    length = max_length if length is None else length
    if attention != "mask" and (sliding_window, mask_dtype) != (None, torch.float32):
        raise ValueError('sliding_window and mask_dtype need attention="mask"')
    if keep:
        raise ValueError("keep: a packed row holds several documents, so their columns are dropped")
    if tokenizer is None:
        pipe = ids_of(source, text, eos, length, read_options)
        end = int(eos or 0)
        if mode == "concat" and is_cut_to(pipe, length):
            mode = "best_fit"  # or one short row would have all those after it split in two
    else:
        pipe, end = _tokenized(source, tokenizer, text, eos, parse_special_tokens, read_options)
    pipe = pipe if cache is None else pipe.cache(cache)
    pipe = tail.shuffled(pipe).pack(
        "input_ids",
        length,
        mode=tail.whole_documents if mode == "best_fit" else mode,
        value=end,
        multiple_of=multiple_of,
        labels=True,
        position_ids=True,
    )
    pipe = pipe.batch(tail.packed_rows(length), fill=fill)
    options = {"column": "input_ids", "shift": shift, "model": model, "attention": attention}
    pipe = pipe._model_inputs(options, Mask(mask_dtype, sliding_window), for_decoder=True)
    return tail.delivered(pipe)


def _tokenized(
    source: head.Rows,
    tokenizer: Any,
    text: str,
    eos: str | int | None,
    parse_special_tokens: bool | None,
    read_options: dict[str, Any],
) -> tuple[DataPipe, int]:
    """The texts as "input_ids", and the token that ends each."""
    engine = head.subword("language_model_pipeline", tokenizer, parse_special_tokens)
    pipe = head.rows_of(source, [text], read_options).rename({text: "input_ids"})
    pipe = pipe.tokenize("input_ids", engine, parse_special_tokens=parse_special_tokens)
    end = engine.find(eos) if isinstance(eos, str) else engine.eos_id if eos is None else eos
    if end is None:
        wanted = "end token" if eos is None else f"token {eos!r}"
        raise ValueError(f"the tokenizer has no {wanted}. Pass one of its tokens or ids as eos=.")
    # Some tokenizers add it themselves, even to a text that ends with it.
    if parse_special_tokens or engine.templates.single[-1][0] != end:
        pipe = pipe.add_tokens("input_ids", eos=end)
    return pipe, end
