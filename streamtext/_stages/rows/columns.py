"""Stages that choose, name and join columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import as_text, is_number, strings, with_column
from ..._base.names import as_names
from ..batches.batch import ROW_MASK
from ..batches.functions import add_renaming
from ..call import Call
from ..columns import Column, Columns
from ..recipe import Recipe
from ..step import Context, Step, present, renamed


def add_select(recipe: Recipe, call: Call, columns: tuple[str, ...]) -> Recipe:
    known = recipe.columns.require(call, columns)
    if recipe.batching and ROW_MASK in known.known:  # only that tells repeats from real rows
        columns = tuple(dict.fromkeys([*columns, ROW_MASK]))
    kept = Columns({name: known[name] for name in columns}, True)
    if recipe.batching:
        return add_renaming(recipe, call, dict(zip(columns, columns, strict=True)), True, kept)
    if not any(branch.steps or branch.cache for branch in recipe.branches):
        branches = (replace(b, source=b.source.for_some_columns()) for b in recipe.branches)
        recipe = replace(recipe, branches=tuple(branches))
    return recipe.with_row_step(Step(call, Select(columns), columns, optional=columns), kept)


@dataclass(frozen=True)
class Select:
    columns: Sequence[str]

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        return rows.select(present(self.columns, rows))


def add_rename(recipe: Recipe, call: Call, mapping: Mapping[str, str]) -> Recipe:
    known = recipe.columns.require(call, as_names(mapping))
    new_names = renamed(list(known.known), mapping)
    known = replace(known, known=dict(zip(new_names, known.known.values(), strict=True)))
    if recipe.batching:
        return add_renaming(recipe, call, mapping, False, known)
    recipe = recipe.with_row_step(
        Step(call, partial(rename, mapping), tuple(mapping), optional=tuple(mapping)), known
    )
    if (mix := recipe.mix) and mix.column:  # it is weighed after all the row stages
        return replace(recipe, mix=mix._replace(column=mapping.get(mix.column, mix.column)))
    return recipe


def rename(mapping: Mapping[str, str], rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
    return rows.rename_columns(renamed(rows.schema.names, mapping))


def add_join(
    recipe: Recipe, call: Call, columns: tuple[str, ...], into: str, separator: str, keep: bool
) -> Recipe:
    if not isinstance(separator, str):
        raise TypeError(f"separator must be a string, got {separator!r}")
    known = recipe.require(call, columns, "text", hint="Join before tokenizing.")
    known = known.without(() if keep else columns).updated({into: Column("text")})
    step = Step(call, JoinColumns(columns, into, separator, keep), columns)
    return recipe.with_row_step(step, known)


@dataclass(frozen=True)
class JoinColumns:
    columns: Sequence[str]
    into: str
    separator: str
    keep: bool

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        parts = [rows[name] for name in self.columns]
        parts = [p.cast(pa.string()) if is_number(p.type) else as_text(p) for p in parts]
        [separator] = strings([self.separator])
        joined = pc.binary_join_element_wise(*parts, separator, null_handling="replace")
        if not self.keep:
            rows = rows.drop_columns([name for name in self.columns if name != self.into])
        return with_column(rows, self.into, joined)
