"""Text classification."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

import torch

from ..._base.errors import one_of
from ..._base.names import as_names
from ..._sources.files import Paths
from ..._text.words.encoder import PAD, UNK
from ..pipe import DataPipe
from ..vocab import Vocab
from .ends import delivered, rows_of

Tokenizer = str | Callable[[str], Iterable[Any]]


def classification_pipeline(
    source: Paths | DataPipe,
    *,
    text: str | Iterable[str] = "text",
    label: str = "label",
    tokenizer: Tokenizer = "basic_english",
    ngrams: int = 1,
    vocab: Vocab | None = None,
    labels: Vocab | None = None,
    min_freq: int = 1,
    max_length: int | None = None,
    batch_size: int = 64,
    layout: Literal["padded", "flat"] = "padded",
    shuffle: bool = True,
    seed: int = 0,
    device: torch.device | str | None = None,
    **read_options: Any,
) -> DataPipe:
    """Batches of "label" and "text", with "text_lengths" or, if flat, "text_offsets".

    `source` is a pipe of rows, or paths to read with `read_options`. Several `text` columns are
    joined. Labels of any type are numbered from 0, and " 3" and "3.0" count as "3". The two
    vocabularies are built unless given: get them with `pipe.vocab("text")` and
    `pipe.vocab("label")`, and pass them in for evaluation.

    >>> pipe = st.classification_pipeline("data/topics.csv", batch_size=8)
    >>> sorted(next(iter(st.DataLoader(pipe))))
    ['label', 'text', 'text_lengths']
    """
    one_of(("padded", "flat"), layout=layout)
    texts = as_names(text)
    if {label, "label"} & set(texts):
        raise ValueError(f'text must name neither the label column nor "label", got {list(texts)}')
    rows = rows_of(source, [label, *texts], read_options).join_columns(label, into="label")
    rows = rows._tidy_labels()
    words = rows if texts == ("text",) else rows.join_columns(texts, into="text")
    words = words.tokenize("text", tokenizer, ngrams=ngrams)
    if max_length is not None:
        words = words.truncate("text", max_length)
    if vocab is None:
        vocab = words.build_vocab("text", min_freq=min_freq, specials=[UNK, PAD])
    if labels is None:
        labels = _in_natural_order(rows.build_vocab("label"))
    if "" in labels:
        raise ValueError("some rows have no label. Pass a pipe that drops them with filter.")
    pipe = words.to_ids("text", vocab).to_ids("label", labels)
    pipe = pipe.shuffle(seed) if shuffle else pipe
    if layout == "flat":
        return delivered(pipe.batch(batch_size).flatten("text"), device)
    return delivered(pipe.bucket_by_length("text", batch_size).pad("text"), device)


def _in_natural_order(labels: Vocab) -> Vocab:
    """Sorted, so that labels 0 to n keep their numbers whatever their counts."""
    numbers = all(label.removeprefix("-").isdecimal() for label in labels)
    return Vocab(sorted(labels, key=int) if numbers else sorted(labels))
