"""Masked language modelling, as BERT was trained."""

from collections.abc import Iterable
from typing import Any

from ..._stages.windows.shuffle import Spill
from ..pipe import DataPipe
from . import head
from .tail import Device, Overlong, Tail, builder

BATCH_SIZE = 32


@builder
def masked_lm_pipeline(
    source: head.Rows,
    tokenizer: Any,
    *,
    text: str = "text",
    probability: float = 0.15,
    whole_words: bool = False,
    max_length: int | None = 512,
    overlong: Overlong = "cut",
    batch_size: int | None = None,
    max_tokens: int | None = None,
    lengths: Iterable[int] | None = None,
    parse_special_tokens: bool | None = None,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    shuffle: bool = True,
    spill: Spill = True,
    seed: int = 0,
    device: Device = None,
    **read_options: Any,
) -> DataPipe:
    """Model inputs with tokens masked anew in each epoch, and "labels" that say what they were.

    See `mask_tokens` for the masking. A batch has 32 rows by default.
    The manual's page on stages has the options that all builders share.

    >>> from transformers import BertTokenizer
    >>> names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hello"]
    >>> bert = BertTokenizer({name: index for index, name in enumerate(names)})
    >>> [batch] = st.masked_lm_pipeline(st.from_iterable(["hello"]), bert, probability=1.0)
    >>> batch["labels"]
    tensor([[-100, 5, -100]])
    """
    tail = Tail.of(locals(), BATCH_SIZE)
    engine = head.subword("masked_lm_pipeline", tokenizer, parse_special_tokens)
    labels = f"{text}_labels"
    pipe = head.rows_of(source, [text, *head.kept(keep, text, labels)], read_options)
    pipe = pipe.tokenize(
        text, engine, max_length=tail.cut_at(max_length), parse_special_tokens=parse_special_tokens
    )
    pipe = tail.dropping(pipe, {text: max_length})
    pipe = pipe.mask_tokens(text, probability, whole_words, seed=seed)
    return tail.delivered(tail.batched(pipe, [text]).model_inputs(text, labels))
