"""Masked language modelling, as BERT was trained."""

from collections.abc import Iterable
from typing import Any

from ..pipe import DataPipe
from . import ends

BATCH_SIZE = ends.DefaultSize(32)


def masked_lm_pipeline(
    source: ends.Rows,
    tokenizer: Any,
    *,
    text: str = "text",
    max_length: int | None = 512,
    probability: float = 0.15,
    whole_words: bool = False,
    batch_size: int | None = BATCH_SIZE,
    max_tokens: int | None = None,
    lengths: Iterable[int] | None = None,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    shuffle: bool = True,
    seed: int = 0,
    device: ends.Device = None,
    **read_options: Any,
) -> DataPipe:
    """Model inputs with tokens masked anew in each epoch, and "labels" that say what they were.

    `source` is a pipe of rows, a frame, table or dataset, or paths to read with `read_options`.
    Each text is cut to `max_length`. See `mask_tokens` for the masking. `keep` names columns for
    `batch.extras`, and `keep_order` gives the rows in the source's order, as `shuffle=False` does.
    A batch has `batch_size` rows, 32 by default, or at most `max_tokens` cells. `lengths` fixes its
    shapes, as in `bucket_by_length`.

    >>> from transformers import BertTokenizer
    >>> names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "hello"]
    >>> bert = BertTokenizer({name: index for index, name in enumerate(names)})
    >>> [batch] = st.masked_lm_pipeline(st.from_iterable(["hello"]), bert, probability=1.0)
    >>> batch["labels"]
    tensor([[-100, 5, -100]])
    """
    engine, labels = ends.subword("masked_lm_pipeline", tokenizer), f"{text}_labels"
    pipe = ends.rows_of(source, [text, *ends.kept(keep, text, labels)], read_options)
    pipe = pipe.tokenize(text, engine, max_length=max_length)
    pipe = pipe.mask_tokens(text, probability, whole_words, seed=seed)
    ordered = ends.in_order(keep_order, shuffle)
    size = ends.rows_in_a_batch(batch_size, max_tokens, BATCH_SIZE)
    pipe = ends.batched(
        pipe,
        text,
        size,
        ordered=ordered,
        shuffle=shuffle,
        seed=seed,
        max_tokens=max_tokens,
        lengths=lengths,
    )
    return ends.delivered(pipe.model_inputs(text, labels), device)
