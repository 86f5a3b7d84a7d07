"""Labels: their ids, and the stages with which a builder puts them in the column "label"."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import (
    Array,
    Lists,
    as_text,
    is_list,
    is_number,
    strings,
    to_arrow,
    to_numpy,
    with_column,
)
from ..._base.errors import Fault, RowError, quoted
from ..._base.json_values import is_json
from ..._sources.json_columns import as_numbers
from ..._text.words import classes
from ..._text.words.encoder import Encoder
from ..call import Call
from ..columns import Column
from ..recipe import Recipe
from ..step import Context, Step


def spelt_out(labels: pa.Array) -> pa.Array:
    """As text, in which a null is empty."""
    texts = labels.cast(pa.string()) if is_number(labels.type) else as_text(labels)
    return texts.fill_null(strings([""])[0]) if texts.null_count else texts


def label_ids(
    labels: pa.Array,
    offsets: Array,
    known: classes.Classes,
    unknown: Callable[[str, int], Exception],
) -> tuple[Array, dict[int, Fault]]:
    """The id of each label, and the bad rows. Row i has labels[offsets[i]:offsets[i + 1]]."""
    coded = spelt_out(labels).dictionary_encode()
    distinct = coded.dictionary.to_pylist()
    places = to_numpy(coded.indices)
    numbered = classes.are_numbered(distinct)
    found = [known.id_of(label, numbered) for label in distinct]
    if None in found:
        label = distinct[found.index(None)]
        row = int(_rows_of(offsets, places == found.index(None))[0])
        if classes.spells_list(label):
            raise RowError(classes.list_as_text(label), row)
        raise unknown(label, row)
    faults: dict[int, Fault] = {}
    for place, each in enumerate(found):
        if isinstance(each, Fault):
            faults |= dict.fromkeys(_rows_of(offsets, places == place).tolist(), each)
    ids = [each if isinstance(each, int) else classes.IGNORED for each in found]
    return np.array(ids, np.int32)[places], faults


def _rows_of(offsets: Array, chosen: Array) -> Array:
    return offsets.searchsorted(np.flatnonzero(chosen), "right") - 1


def without(rows: pa.RecordBatch, faults: dict[int, Fault], context: Context) -> pa.RecordBatch:
    """Leave these rows out, as bad records. A preprocessor answers for every row, so it raises."""
    if not faults:
        return rows
    if context.lenient:
        raise RowError(faults[min(faults)].cause, min(faults))
    context.bad_records.update(faults)
    kept = to_arrow(~np.isin(np.arange(len(rows)), list(faults)))
    context.lineage.filter(kept)
    return rows.filter(kept)


def add_tidy_labels(recipe: Recipe, call: Call) -> Recipe:
    return recipe.with_row_step(Step(call, _tidied, ("label",)), recipe.columns)


def _tidied(rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    """Spell " 3" and "3.0" as "3"."""
    labels = as_text(rows["label"]).dictionary_encode()
    names = pc.utf8_trim_whitespace(labels.dictionary)
    names = pc.replace_substring_regex(names, r"^(-?\d+)\.0*$", r"\1")
    return with_column(rows, "label", names.take(labels.indices))


def add_only_label(recipe: Recipe, call: Call) -> Recipe:
    known = recipe.columns.updated({"label": Column()})
    return recipe.with_row_step(Step(call, _only_label, ("labels",)), known)


def _only_label(rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    """fastText gives a list of labels, though most of its files have one to a row."""
    if odd := set(pc.unique(pc.list_value_length(rows["labels"])).to_pylist()) - {1}:
        raise ValueError(
            f"a row has {max(odd)} labels. Pass a pipe from read_fasttext that maps them to one,"
            ' or label="labels" and task="multi_label"'
        )
    return rows.append_column("label", rows["labels"].flatten())


def add_float_labels(recipe: Recipe, call: Call) -> Recipe:
    step = Step(call, _as_floats, ("label",), takes_json=True)
    return recipe.with_row_step(step, recipe.columns.updated({"label": Column()}))


def _as_floats(rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    column = as_numbers(rows["label"])
    cells, offsets = cells_of(column)
    scores = numbers_of(cells)
    faults = _misfits(cells, offsets, ~np.isfinite(scores), "a number") | absent(column)
    floats = to_arrow(scores)
    floats = Lists(floats, offsets).to_arrow() if is_list(column.type) else floats
    return without(with_column(rows, "label", floats), faults, context)


def add_label_vectors(
    recipe: Recipe, call: Call, columns: tuple[str, ...], vocab: Encoder
) -> Recipe:
    known = recipe.require(call, columns).without(columns)
    step = Step(call, partial(_as_vectors, columns, len(vocab.tokens)), columns, takes_json=True)
    return recipe.with_row_step(step, known.updated({"label": Column("matrix", vocab)}))


def _as_vectors(
    names: Sequence[str], width: int, rows: pa.RecordBatch, context: Context
) -> pa.RecordBatch:
    """From one column of 0/1 vectors, or from a 0/1 column for each class."""
    each = width // len(names)
    marks = np.zeros((len(rows), len(names), each), np.float32)
    faults: dict[int, Fault] = {}
    for place, name in enumerate(names):
        cells, offsets = cells_of(as_numbers(rows[name]))
        values = numbers_of(cells)
        lengths = np.diff(offsets)
        whole = lengths == each
        marks[whole, place] = values[np.repeat(whole, lengths)].reshape(-1, each)
        faults |= _misfits(cells, offsets, ~((values >= 0) & (values <= 1)), "from 0 to 1")
        ragged = Fault(f"the labels are not {each} values of 0 and 1, as in other rows.")
        faults |= dict.fromkeys(np.flatnonzero(~whole).tolist(), ragged)
    vectors = pa.FixedSizeListArray.from_arrays(to_arrow(marks.ravel()), width)
    rows = rows.drop_columns([name for name in names if name != "label"])
    return without(with_column(rows, "label", vectors), faults, context)


def cells_of(column: pa.Array) -> Lists:
    """A value that is no list counts as a list of one."""
    if is_list(column.type):
        return Lists.of(column)
    return Lists(column, np.arange(len(column) + 1, dtype=np.int32))


def absent(column: pa.Array) -> dict[int, Fault]:
    rows = np.flatnonzero(to_numpy(column.is_null())).tolist() if column.null_count else []
    return dict.fromkeys(rows, Fault("the row has no label."))


def numbers_of(cells: pa.Array) -> Array:
    """As float32, with NaN for whatever is not a number."""
    if is_json(cells.type):
        cells = pc.utf8_trim(cells.storage, '"')
    if cells.type in (pa.string(), pa.binary()):
        texts = pc.utf8_lower(pc.utf8_trim_whitespace(as_text(cells)))
        texts = pc.replace_substring(pc.replace_substring(texts, "true", "1"), "false", "0")
        sound = pc.match_substring_regex(texts, f"^{classes.NUMBER}$")
        cells = pc.if_else(sound, texts, strings(["nan"])[0])
    nan = to_arrow(np.array([np.nan], np.float32))[0]
    return to_numpy(cells.cast(pa.float32(), safe=False).fill_null(nan))


def _misfits(cells: pa.Array, offsets: Array, bad: Array, wanted: str) -> dict[int, Fault]:
    faults = {}
    shown = cells.filter(to_arrow(bad)).to_pylist() if bad.any() else []
    for row, cell in zip(_rows_of(offsets, bad).tolist(), shown, strict=True):
        if cell is None or cell == "":
            faults[row] = Fault("the row has no label.")
        elif isinstance(cell, str) and classes.spells_list(cell):
            raise RowError(classes.list_as_text(cell), row)
        else:
            faults[row] = Fault(f"the label {quoted(cell)} is not {wanted}.")
    return faults
