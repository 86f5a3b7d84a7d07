"""Text classification, and regression."""

from collections.abc import Iterable
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import is_list, with_column
from ..._base.errors import StageError, one_of
from ..._base.json_values import is_json
from ..._base.names import as_names
from ..._sources.json_columns import as_numbers
from ..._stages.batches.repeats import add_unlabelling
from ..._text.subword import is_subword
from ..._text.words.encoder import PAD, UNK
from ..pipe import DataPipe
from ..vocab import Vocab
from . import ends

BATCH_SIZE = ends.DefaultSize(64)


def classification_pipeline(
    source: ends.Rows,
    *,
    text: str | Iterable[str] = "text",
    label: str | None = "label",
    tokenizer: Any = "basic_english",
    ngrams: int = 1,
    vocab: Vocab | None = None,
    labels: Vocab | None = None,
    min_freq: int = 1,
    max_length: int | None = None,
    batch_size: int | None = BATCH_SIZE,
    max_tokens: int | None = None,
    lengths: Iterable[int] | None = None,
    layout: Literal["padded", "flat"] = "padded",
    shuffle: bool = True,
    seed: int = 0,
    device: ends.Device = None,
    pair: str | None = None,
    task: Literal["single_label", "multi_label", "regression"] = "single_label",
    keep: str | Iterable[str] = (),
    keep_order: bool | None = None,
    **read_options: Any,
) -> DataPipe:
    """Batches of "label" and "text", with "text_lengths" or, if flat, "text_offsets".

    With a subword tokenizer they are model inputs instead, and `pair` may name a second text.

    `source` is a pipe of rows, a frame, table or dataset, or paths to read with `read_options`.
    Several `text` columns are joined. Labels of any type are numbered from 0, and " 3" and "3.0"
    count as "3". The `task` "multi_label" takes a list of them in each row, and "regression" takes
    numbers. The two vocabularies are built unless given: get them with `pipe.vocab("text")` and
    `pipe.vocab("label")`, and pass them in for evaluation. `label=None` is for prediction.
    `keep` names columns to carry along, and `keep_order` gives the rows in the source's order.
    A batch has `batch_size` rows, 64 by default, or at most `max_tokens` cells. `lengths` fixes its
    shapes, as in `bucket_by_length`.

    >>> pipe = st.classification_pipeline("data/topics.csv", batch_size=8)
    >>> sorted(next(iter(st.DataLoader(pipe))))
    ['label', 'text', 'text_lengths']
    >>> pipe = st.classification_pipeline("data/topics.csv", tokenizer="data/tokenizer.json")
    >>> list(next(iter(pipe)))
    ['input_ids', 'attention_mask', 'labels']
    """
    one_of(("padded", "flat"), layout=layout)
    one_of(("single_label", "multi_label", "regression"), task=task)
    texts, subword = as_names(text), is_subword(tokenizer)
    if {label, "label"} & {*texts, pair or texts[0]}:
        raise ValueError(f'text must name neither the label column nor "label", got {list(texts)}')
    if subword and (vocab is not None or (min_freq, layout) != (1, "padded")):
        raise ValueError("vocab, min_freq and layout do not apply to a subword tokenizer")
    if layout == "flat" and (max_tokens is not None or lengths is not None):
        raise ValueError('max_tokens and lengths are for padded batches. Leave out layout="flat".')
    column = "input_ids" if subword else "text"
    keep = ends.kept(keep, column, pair, *([label, "label"] if label else []))
    names = [label, *texts, pair, *(name for name in keep if name not in texts)]
    rows = ends.rows_of(source, names, read_options)
    if label is not None:
        rows, labels = _labelled(rows, label, task, labels, subword)
    pipe = rows
    if texts != (column,):
        pipe = pipe.join_columns(texts, into=column, keep=bool({*keep} & {*texts}))
    options = {"max_length": max_length} if subword else {}
    pipe = pipe.tokenize(column, tokenizer, ngrams=ngrams, pair=pair, **options)  # type: ignore[arg-type]
    if not subword:
        pipe = pipe if max_length is None else pipe.truncate(column, max_length)
        if vocab is None:
            vocab = pipe.build_vocab(column, min_freq=min_freq, specials=[UNK, PAD])
        pipe = pipe.to_ids(column, vocab)
    if label is not None and labels is not None:
        pipe = pipe.to_ids("label", labels, multi_hot=task == "multi_label")
    if label and not (subword or shuffle) and keep_order is None and layout == "padded":
        ends.warn_of_reordering("classification_pipeline", "sorted by length")
        keep_order = False
    ordered = ends.in_order(keep_order, shuffle, label is not None)
    size = ends.rows_in_a_batch(batch_size, max_tokens, BATCH_SIZE)
    if layout == "flat" and size is not None:
        pipe = pipe.shuffle(seed) if shuffle and not ordered else pipe
        return ends.delivered(pipe.batch(size).flatten(column), device)
    pipe = ends.batched(
        pipe,
        column,
        size,
        ordered=ordered,
        shuffle=shuffle,
        seed=seed,
        max_tokens=max_tokens,
        lengths=lengths,
        balance=subword,
    )
    pipe = pipe.model_inputs(column, label and "label") if subword else pipe.pad(column)
    if lengths is not None and label and not subword and task == "single_label":
        pipe = DataPipe(add_unlabelling(pipe._recipe, "label"))
    return ends.delivered(pipe, device)


def _labelled(
    given: DataPipe, label: str, task: str, labels: Vocab | None, subword: bool
) -> tuple[DataPipe, Vocab | None]:
    """The rows with their labels in "label", and the vocabulary of those if they need one."""
    if task == "single_label":
        rows = given.join_columns(label, into="label")._tidy_labels()
    else:
        rows = given if label == "label" else given.rename({label: "label"})
    if task == "regression":
        if labels is not None:
            raise ValueError('task="regression" takes no vocabulary of labels')
        return ends.read_as(rows, float_labels), None
    if labels is None:
        try:
            labels = rows.build_vocab("label", order="natural")
        except StageError as error:
            if task == "single_label" and "holds list<" in str(error):
                raise ValueError('the labels are lists. Pass task="multi_label".') from error
            raise
        # Each score would be a class, which released programs with word tokenizers may rely on.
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


def float_labels(rows: pa.RecordBatch) -> pa.RecordBatch:
    values = rows["label"]
    values = as_numbers(values) if is_json(values.type) else values
    values = pc.utf8_trim_whitespace(values) if values.type == pa.string() else values
    kind = pa.list_(pa.float32()) if is_list(values.type) else pa.float32()
    return with_column(rows, "label", values.cast(kind, safe=False))
