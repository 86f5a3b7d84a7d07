"""The stages with which `classification_pipeline` puts its labels in the column "label"."""

import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import as_text, is_list, with_column
from ..._base.json_values import is_json
from ..._sources.json_columns import as_numbers
from ..call import Call
from ..columns import Column
from ..recipe import Recipe
from ..step import Context, Step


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
    values = rows["label"]
    values = as_numbers(values) if is_json(values.type) else values
    values = pc.utf8_trim_whitespace(values) if values.type == pa.string() else values
    kind = pa.list_(pa.float32()) if is_list(values.type) else pa.float32()
    return with_column(rows, "label", values.cast(kind, safe=False))
