"""Token classification: a tag for each word."""

from collections.abc import Iterable
from typing import Any

from ..pipe import DataPipe
from ..vocab import Vocab
from . import ends

BATCH_SIZE = ends.DefaultSize(32)


def tagging_pipeline(
    source: ends.Rows,
    tokenizer: Any,
    *,
    text: str = "tokens",
    label: str | None = "tags",
    labels: Vocab | None = None,
    max_length: int | None = None,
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
    """Model inputs from lists of words, with each word's tag in "labels" at its first token.

    `source` is a pipe of rows, a frame, table or dataset, or paths to read with `read_options`.
    The tags are numbered from 0 unless `labels` is given: get them with `pipe.vocab(label)`.
    `label=None` is for prediction, for which `batch.extras["<text>_word_index"]` has each word's
    place in its row at its first token, and -100 elsewhere. `keep` names more columns for
    `batch.extras`, and `keep_order` gives the rows in the source's order, as `shuffle=False` does.
    A batch has `batch_size` rows, 32 by default, or at most `max_tokens` cells. `lengths` fixes its
    shapes, as in `bucket_by_length`.

    >>> _ = open("a.conll", "w").write("Oslo B-LOC\\nsleeps O\\n")
    >>> pipe = st.tagging_pipeline("a.conll", "data/tokenizer.json", names=["tokens", "tags"])
    >>> [labels] = next(iter(pipe))["labels"]
    >>> pipe.vocab("tags").lookup_tokens(labels[labels != -100])
    ['B-LOC', 'O']
    """
    engine = ends.subword("tagging_pipeline", tokenizer)
    keep = ends.kept(keep, text, label, f"{text}_word_index")
    pipe = ends.rows_of(source, [text, label, *keep], read_options, lists=True)
    if label is not None:
        labels = pipe.build_vocab(label, order="natural") if labels is None else labels
        pipe = pipe.to_ids(label, labels)
    pipe = pipe.tokenize(text, engine, max_length=max_length, align=label, word_index=True)
    ordered = ends.in_order(keep_order, shuffle, label is not None)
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
    return ends.delivered(pipe.model_inputs(text, label), device)
