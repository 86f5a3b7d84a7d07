"""Text classification, and regression."""

from collections.abc import Iterable
from typing import Any, Literal

from ..._base.errors import StageError, one_of
from ..._base.names import as_names
from ..._stages.call import Call
from ..._text.subword import is_subword
from ..._text.words.encoder import PAD, UNK
from ..pipe import DataPipe
from ..vocab import Vocab
from . import head
from .tail import Device, Overlong, Tail, builder

BATCH_SIZE = 64


@builder
def classification_pipeline(
    source: head.Rows,
    tokenizer: Any = "basic_english",
    *,
    text: str | Iterable[str] = "text",
    label: str | None = "label",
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
    parse_special_tokens: bool = False,
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    shuffle: bool = True,
    seed: int = 0,
    device: Device = None,
    **read_options: Any,
) -> DataPipe:
    """Batches of "label" and "text", with "text_lengths" or, if flat, "text_offsets".

    With a subword tokenizer they are model inputs instead, and `pair` may name a second text.

    Several `text` columns are joined. Labels of any type are numbered from 0, and " 3" and "3.0"
    count as "3". The `task` "multi_label" takes a list of them in each row, and "regression" takes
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
    tail = Tail.of(locals(), BATCH_SIZE, labelled=label is not None)
    one_of(("padded", "flat"), layout=layout)
    one_of(("single_label", "multi_label", "regression"), task=task)
    texts = as_names(text)
    subword = is_subword(tokenizer)
    if {label, "label"} & {*texts, pair or texts[0]}:
        raise ValueError(f'text must name neither the label column nor "label", got {list(texts)}')
    if subword and (vocab is not None or (min_freq, layout) != (1, "padded")):
        raise ValueError("vocab, min_freq and layout do not apply to a subword tokenizer")
    if layout == "flat" and (max_tokens is not None or lengths is not None):
        raise ValueError('max_tokens and lengths are for padded batches. Leave out layout="flat".')
    column = "input_ids" if subword else "text"
    keep = head.kept(keep, column, pair, *([label, "label"] if label else []))
    names = [label, *texts, pair, *(name for name in keep if name not in texts)]
    pipe = head.rows_of(source, names, read_options)
    if label is not None:
        pipe, labels = _labelled(pipe, label, task, labels, subword)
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
    if label is not None and labels is not None:
        pipe = pipe.to_ids("label", labels, multi_hot=task == "multi_label")
    if layout == "flat":
        return tail.delivered(tail.shuffled(pipe).batch(batch_size or BATCH_SIZE).flatten(column))
    pipe = tail.batched(pipe, [column])
    pipe = pipe.model_inputs(column, label and "label") if subword else pipe.pad(column)
    if label and not subword and task == "single_label":
        pipe = tail.unlabelling(pipe, "label")
    return tail.delivered(pipe)


def _labelled(
    given: DataPipe, label: str, task: str, labels: Vocab | None, subword: bool
) -> tuple[DataPipe, Vocab | None]:
    """The rows with their labels in "label", and the vocabulary of those if they need one."""
    if task == "single_label":
        rows = given.join_columns(label, into="label")._with(Call("tidy_labels"))
    else:
        rows = given if label == "label" else given.rename({label: "label"})
    if task == "regression":
        if labels is not None:
            raise ValueError('task="regression" takes no vocabulary of labels')
        return rows._with(Call("float_labels")), None
    if labels is None:
        try:
            labels = rows.build_vocab("label", order="natural")
        except StageError as error:
            if task == "single_label" and isinstance(error.__cause__, TypeError):
                raise ValueError(f'{error}. For lists, pass task="multi_label".') from error
            raise
        if subword and task == "single_label" and _are_scores(labels):
            raise ValueError(
                'the labels are fractions. Pass task="regression", or if they are classes, their'
                " vocabulary as labels=."
            )
    if "" in labels:
        raise ValueError("some rows have no label. Pass a pipe that drops them with filter.")
    return rows, labels


def _are_scores(labels: Vocab) -> bool:
    digits = [each.removeprefix("-").replace(".", "", 1) for each in labels]
    return all(map(str.isdecimal, digits)) and any("." in each for each in labels)
