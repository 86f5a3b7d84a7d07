"""`deduplicate` and `exclude`: dropping rows by a table of hashes that an earlier pass has made.

A row is judged by its value and its record's place alone, so no block depends on any other.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, to_arrow
from ..._base.errors import quoted
from ..._base.hashing import rows_with
from ..._base.randomness import key
from ..call import Call, Phase
from ..lineage import Lineage
from ..recipe import Recipe
from ..step import Context, Step
from .functions import keep
from .hashes import hashes_of

_Run = Callable[..., pa.RecordBatch]


@dataclass(frozen=True, eq=False)
class Found:
    """What a pass found. States and caches know it by its text."""

    # Sorted rows of uint64: a hash's two halves, and for a repeated value, its first row's place.
    table: Array

    def __str__(self) -> str:
        return f"<{len(self.table)} values, {self._digest}>"

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self.table.reshape(-1).data).hexdigest()[:16]


def add_deduplicate(
    recipe: Recipe, call: Call, columns: tuple[str, ...], repeated: Found
) -> Recipe:
    return _on_each_branch(recipe, call, columns, partial(_first_rows, repeated))


def add_exclude(recipe: Recipe, call: Call, other: Found, columns: tuple[str, ...]) -> Recipe:
    step = Step(call, partial(_other_rows, other, columns), columns, takes_json=True)
    return recipe.with_row_step(step, recipe.require(call, columns))


def add_hashing(recipe: Recipe, call: Call, columns: tuple[str, ...], placed: bool) -> Recipe:
    """For the pass: each row becomes its hash, and if `placed`, its place."""
    for step in recipe.row_steps:
        if step.random:
            raise ValueError(
                f"{call}: {step.call} gives other rows in each epoch, and the pass sees only one."
                f" Move it after {call.name}."
            )
    for branch in recipe.branches:
        if branch.source.sharded:
            raise ValueError(
                f"{call} must read the whole source, and one with sharded=True gives each rank a"
                " part. Use from_shards, or leave sharded out."
            )
        if placed and branch.source.one_shot:
            raise ValueError(
                f"{call} would use the iterator up. Pass a list, or a function that returns a new"
                " iterator."
            )
    return _on_each_branch(recipe, call, columns, partial(_hashed_rows, placed))


def _on_each_branch(recipe: Recipe, call: Call, columns: tuple[str, ...], run: _Run) -> Recipe:
    """Each is told its number, as two pipes of a mix may have files of one name."""
    known = recipe.require(call, columns)
    branches = []
    for number, branch in enumerate(recipe.branches):
        step = Step(call, partial(run, columns, number), columns, takes_json=True)
        branches.append(replace(branch, steps=(*branch.steps, step)))
    return recipe.then(call, Phase.ROWS, branches=tuple(branches), columns=known)


def _hashed_rows(
    placed: bool, columns: tuple[str, ...], branch: int, rows: pa.RecordBatch, context: Context
) -> pa.RecordBatch:
    hashes = hashes_of(rows, columns)
    made = {"high": hashes[:, 0], "low": hashes[:, 1]}
    if placed:
        made["place"] = _places(context.lineage, branch)
    return pa.RecordBatch.from_arrays(list(map(to_arrow, made.values())), list(made))


def _first_rows(
    repeated: Found, columns: tuple[str, ...], branch: int, rows: pa.RecordBatch, context: Context
) -> pa.RecordBatch:
    entries = rows_with(hashes_of(rows, columns), repeated.table)
    keeps = entries < 0
    repeats = np.flatnonzero(~keeps)
    places = _places(context.lineage, branch)
    firsts = repeats[places[repeats] == repeated.table[entries[repeats], 2]]
    # A record may give several rows with one value. They are always in the same block.
    keeps[firsts[np.unique(entries[firsts], return_index=True)[1]]] = True
    return keep(rows, to_arrow(keeps), context)


def _other_rows(
    other: Found, columns: tuple[str, ...], rows: pa.RecordBatch, context: Context
) -> pa.RecordBatch:
    return keep(rows, to_arrow(rows_with(hashes_of(rows, columns), other.table) < 0), context)


def _places(lineage: Lineage, branch: int) -> Array:
    """A number for each row's record. It need differ only among the rows that share a value."""
    if lineage.positions is None:
        raise ValueError(
            f"{lineage.lost_by} hides which record each row is from, so the first cannot be told"
            " from its repeats. Have a batched function hand on one column untouched, or call it"
            " after deduplicate"
        )
    starts = np.array([start for _, start in lineage.files])
    keys = np.array([key(branch, name) for name, _ in lineage.files], np.uint64)
    files = starts.searchsorted(lineage.positions, "right") - 1
    return keys[files] + (lineage.positions - starts[files]).astype(np.uint64)


def check_comparable(own: Recipe, other: Recipe, columns: tuple[str, ...]) -> None:
    """Tokens never equal text, nor ids those of another tokenizer."""
    for name in columns:
        both = own.columns[name], other.columns[name]
        made = [each.kind == "tokens" or each.codec is not None for each in both]
        if any(made) and (not all(made) or str(both[0].codec) != str(both[1].codec)):
            raise ValueError(
                f"exclude: {quoted(name)} is not tokenized alike in the two pipes, so its values"
                " would not match. Call exclude before tokenize and to_ids."
            )
