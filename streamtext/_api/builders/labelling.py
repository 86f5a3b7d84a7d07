"""What the builders do with a column of labels, before they give it ids."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..._base.arrays import Lists, is_list, is_number
from ..._base.errors import DataError, StageError
from ..._runtime.passes import counting
from ..._sources.json_columns import typed
from ..._stages.call import Call
from ..._stages.rows.labels import numbers_of
from ..._text.words import classes
from ..labels import class_names, vocabulary_of
from ..pipe import DataPipe
from ..vocab import Vocab


def classes_in(rows: DataPipe, column: str, tags: bool = False) -> Vocab:
    counts = counting.count_labels(rows._recipe, column)
    return Vocab._of(vocabulary_of(rows._recipe, column, counts, counting.Counting(), tags))


def single_classes(rows: DataPipe) -> Vocab:
    try:
        labels = classes_in(rows, "label")
    except StageError as error:
        if isinstance(error.__cause__, TypeError):
            raise ValueError(f'{error}. For lists, pass task="multi_label".') from error
        raise
    scores = all(map(classes.is_number, labels)) and not all(map(classes.is_whole, labels))
    if scores and not class_names(rows._recipe, "label"):
        raise ValueError(
            'the labels are fractions. Pass task="regression", or if they are classes, their'
            " vocabulary as labels=."
        )
    return labels


def vector_width(rows: DataPipe, labels: Vocab | None) -> int | None:
    """The length of the rows' 0/1 vectors, or None if the first rows hold lists of classes."""
    parts = [typed(part) for part in counting.first_values(rows._recipe, "label")]
    for part in parts:
        if part.type == pa.string() and labels is None:
            _refuse_joined(part.drop_null().unique().to_pylist())
    lists = [Lists.of(part.drop_null()) for part in parts if is_list(part.type)]
    lists = [each for each in lists if len(each.values)]
    if not lists or class_names(rows._recipe, "label"):
        return None
    values = np.concatenate([numbers_of(each.values) for each in lists])
    if all(is_number(each.values.type) for each in lists):
        values = values[~np.isnan(values)]
    lengths = np.bincount(np.concatenate([each.lengths for each in lists]))
    width = int(lengths.argmax())
    # A list of the classes 0 and 1 is no longer than two, and seldom as long in every row.
    alike = width > 2 or (width == 2 and lengths[2] == lengths.sum())
    fits = labels is None or len(labels) == width or width > 2
    return width if alike and fits and ((values >= 0) & (values <= 1)).all() else None


def _refuse_joined(cells: Sequence[str]) -> None:
    for cell in cells:
        if classes.spells_list(cell) or re.search("[,;|]", cell):
            raise DataError(classes.list_as_text(cell))


def with_vectors(rows: DataPipe, columns: Sequence[str], labels: Vocab) -> DataPipe:
    options = {"columns": tuple(columns), "vocab": labels._frozen()}
    return rows._with(Call("label_vectors", options, bare=2))


def named_by_place(width: int, labels: Vocab | None) -> Vocab:
    if labels is not None and len(labels) != width:
        raise ValueError(
            f"the rows have {width} values of 0 and 1 each, but labels= names {len(labels)} classes"
        )
    return Vocab(map(str, range(width))) if labels is None else labels
