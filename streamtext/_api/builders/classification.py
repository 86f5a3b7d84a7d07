"""Text classification, and regression."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from ..._base.errors import one_of
from ..._base.names import as_names
from ..._stages.call import Call
from ..._stages.windows.shuffle import Spill
from ..._text.subword import is_subword
from ..._text.words.encoder import PAD, UNK
from ..pipe import DataPipe
from ..vocab import Vocab
from . import head, labelling
from .tail import Device, Overlong, Tail, builder

BATCH_SIZE = 64


@builder
def classification_pipeline(
    source: head.Rows,
    tokenizer: Any = "basic_english",
    *,
    text: str | Iterable[str] = "text",
    label: str | Iterable[str] | None = "label",
    ngrams: int = 1,
    vocab: Vocab | None = None,
    labels: Vocab | None = None,
    min_freq: int = 1,
    layout: Literal["padded", "flat"] = "padded",
    pair: str | None = None,
    task: Literal["single_label", "multi_label", "regression"] = "single_label",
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
    """Batches of "label" and "text", with "text_lengths" or, if flat, "text_offsets".

    With a subword tokenizer they are model inputs instead, and `pair` may name a second text. For a
    reranker, `tokenizer` may be the `CrossEncoder`, whose `max_seq_length` is then the limit.

    Several `text` columns are joined. Labels of any type get ids from 0, and the model needs
    `len(pipe.vocab("label"))` outputs. The `task` "multi_label" takes a list of labels or a 0/1
    vector in each row, or several 0/1 columns as `label`, and "regression" takes
    numbers. The two vocabularies are built unless given: get them with `pipe.vocab("text")` and
    `pipe.vocab("label")`, and pass them in for evaluation. `label=None` is for prediction.
    A batch has 64 rows by default.
    The manual's page on stages has the options that all builders share.

    >>> pipe = st.classification_pipeline("data/topics.csv", batch_size=8)
    >>> sorted(next(iter(st.DataLoader(pipe))))
    ['label', 'text', 'text_lengths']
    >>> pipe = st.classification_pipeline("data/topics.csv", tokenizer="data/tokenizer.json")
    >>> list(next(iter(pipe)))
    ['input_ids', 'attention_mask', 'labels']
    """
    tokenizer, max_length = head.of_sentence_model(tokenizer, max_length)
    tail = Tail.of(locals(), BATCH_SIZE, labelled=label is not None)
    one_of(("padded", "flat"), layout=layout)
    one_of(("single_label", "multi_label", "regression"), task=task)
    texts = as_names(text)
    subword = is_subword(tokenizer)
    targets = () if label is None else as_names(label)
    if len(targets) > 1 and task != "multi_label":
        raise ValueError(f'label names {len(targets)} columns, which needs task="multi_label"')
    if {*targets, "label"} & {*texts, pair or texts[0]}:
        raise ValueError(f'text must name neither the label column nor "label", got {list(texts)}')
    if subword and (vocab is not None or (min_freq, layout) != (1, "padded")):
        raise ValueError("vocab, min_freq and layout do not apply to a subword tokenizer")
    if layout == "flat" and (max_tokens is not None or lengths is not None):
        raise ValueError('max_tokens and lengths are for padded batches. Leave out layout="flat".')
    column = "input_ids" if subword else "text"
    keep = head.kept(keep, column, pair, *([*targets, "label"] if targets else []))
    names = [*targets, *texts, pair, *(name for name in keep if name not in texts)]
    pipe = head.rows_of(source, names, read_options)
    vectors: Sequence[str] = ()  # the columns that hold 0 and 1
    if len(targets) > 1:
        labels = labelling.named_by_place(len(targets), labels or Vocab(targets))
        vectors = list(labels) if set(labels) == set(targets) else targets
    elif targets:
        pipe, labels, vectors = _labelled(pipe, targets[0], task, labels)
    if texts != (column,):
        pipe = pipe.join_columns(texts, into=column, keep=bool({*keep} & {*texts}))
    limit = tail.cut_at(max_length)
    pipe = pipe.tokenize(
        column,
        tokenizer,
        ngrams=ngrams,
        pair=pair,
        max_length=limit if subword else None,
        parse_special_tokens=parse_special_tokens,
    )
    pipe = tail.dropping(pipe, {column: max_length})
    if not subword:
        pipe = pipe if limit is None else pipe.truncate(column, limit)
        if vocab is None:
            vocab = pipe.build_vocab(column, min_freq=min_freq, specials=[UNK, PAD])
        pipe = pipe.to_ids(column, vocab)
    if vectors and labels is not None:
        pipe = labelling.with_vectors(pipe, vectors, labels)
    elif targets and labels is not None:
        pipe = pipe.to_ids("label", labels, multi_hot=task == "multi_label")
    if layout == "flat":
        return tail.delivered(tail.shuffled(pipe).batch(batch_size or BATCH_SIZE).flatten(column))
    pipe = tail.batched(pipe, [column])
    pipe = pipe.model_inputs(column, "label" if targets else None) if subword else pipe.pad(column)
    if label and not subword and task == "single_label":
        pipe = tail.unlabelling(pipe, "label")
    return tail.delivered(pipe)


def _labelled(
    given: DataPipe, label: str, task: str, labels: Vocab | None
) -> tuple[DataPipe, Vocab | None, Sequence[str]]:
    """The rows with their labels in "label", their vocabulary, and that name if it has vectors."""
    if task == "single_label":
        rows = given.join_columns(label, into="label")._with(Call("tidy_labels"))
        return rows, labelling.single_classes(rows) if labels is None else labels, ()
    rows = given if label == "label" else given.rename({label: "label"})
    if task == "regression":
        if labels is not None:
            raise ValueError('task="regression" takes no vocabulary of labels')
        return rows._with(Call("float_labels")), None, ()
    if width := labelling.vector_width(rows, labels):
        return rows, labelling.named_by_place(width, labels), ["label"]
    return rows, labelling.classes_in(rows, "label") if labels is None else labels, ()
