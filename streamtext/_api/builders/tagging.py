"""Token classification: a tag for each word."""

from collections.abc import Iterable
from typing import Any

from ..._stages.windows.shuffle import Spill
from ..pipe import DataPipe
from ..vocab import Vocab
from . import head, labelling
from .tail import Device, Overlong, Tail, builder

BATCH_SIZE = 32


@builder
def tagging_pipeline(
    source: head.Rows,
    tokenizer: Any,
    *,
    text: str = "tokens",
    label: str | None = "tags",
    labels: Vocab | None = None,
    max_length: int | None = None,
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
    """Model inputs from lists of words, with each word's tag in "labels" at its first token.

    The tags are numbered from 0 unless `labels` is given: get them with `pipe.vocab(label)`.
    `label=None` is for prediction, for which `batch.extras["<text>_word_index"]` has each word's
    place in its row at its first token, and -100 elsewhere. A batch has 32 rows by default.
    The manual's page on stages has the options that all builders share.

    >>> _ = open("a.conll", "w").write("Oslo B-LOC\\nsleeps O\\n")
    >>> pipe = st.tagging_pipeline("a.conll", "data/tokenizer.json", names=["tokens", "tags"])
    >>> [labels] = next(iter(pipe))["labels"]
    >>> pipe.vocab("tags").lookup_tokens(labels[labels != -100])
    ['B-LOC', 'O']
    """
    tail = Tail.of(locals(), BATCH_SIZE, labelled=label is not None)
    engine = head.subword("tagging_pipeline", tokenizer, parse_special_tokens)
    keep = head.kept(keep, text, label, f"{text}_word_index")
    pipe = head.rows_of(source, [text, label, *keep], read_options, lists=True)
    if label is not None:
        labels = labelling.classes_in(pipe, label, tags=True) if labels is None else labels
        pipe = pipe.to_ids(label, labels)
    pipe = pipe.tokenize(
        text,
        engine,
        max_length=tail.cut_at(max_length),
        parse_special_tokens=parse_special_tokens,
        align=label,
        word_index=True,
    )
    pipe = tail.dropping(pipe, {text: max_length})
    return tail.delivered(tail.batched(pipe, [text]).model_inputs(text, label))
