"""`split`: dividing records among pipes, by a hash of where each lies or of what it holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import Array, Lists, Spans, UInt64s, is_list, strings, to_arrow
from ..._base.errors import listed
from ..._base.jit import kernel
from ..._base.json_values import is_json
from ..._base.randomness import key, uniform
from ..._sources.base import Block, Files
from ..call import Call, Phase
from ..recipe import Recipe, Split
from ..step import Context, RowStep, Step, with_needs
from .masking import MaskTokens

_BETWEEN = "\x1f"  # the parts of a value, when it is spelt out
_FNV_START = 0xCBF29CE484222325


def add_split(
    recipe: Recipe,
    call: Call,
    fractions: Sequence[float],
    seed: int,
    by: tuple[str, ...] | None,
    part: int,
) -> Recipe:
    if min(fractions, default=0) <= 0 or not math.isclose(sum(fractions), 1):
        raise ValueError(f"fractions must be positive and add up to 1, got {list(fractions)}")
    low, high = [0, *accumulate(fractions[:-1]), 1][part : part + 2]
    if by is not None:
        for branch in recipe.branches:
            if maker := _random_maker(branch.steps, by):
                raise ValueError(
                    f"{call}: {maker} may give {listed(by)} another value in each epoch, which"
                    " would move trained rows into validation. Split before that stage."
                )
        # The depth makes splitting a part again independent. All the pipes of a mix get the same.
        earlier = [step.run.depth for step in recipe.row_steps if isinstance(step.run, KeepPart)]
        depth = max(earlier, default=-1) + 1
        run = KeepPart(by, Split(key(seed, "by", depth), low, high), depth)
        # It states no needs, as those would force a column of JSON into one type.
        return recipe.with_row_step(Step(call, run), recipe.require(call, by))
    if any(branch.source.sharded for branch in recipe.branches):
        raise ValueError(
            "split goes by each record's position, which in an iterable with sharded=True changes"
            " with the ranks and workers. Split the iterable itself, or pass by= a column."
        )
    branches = tuple(
        replace(each, splits=(*each.splits, Split(key(seed, len(each.splits)), low, high)))
        for each in recipe.branches
    )
    return recipe.then(call, Phase.ROWS, branches=branches)


def _random_maker(steps: Sequence[RowStep], names: Sequence[str]) -> Call | None:
    """The random stage that these columns may come from. A function may make any column."""
    maker = None
    made: set[str] = set()
    for step in steps:
        changes_values = step.foreign and step.call.name in ("map", "flat_map")
        if isinstance(step.run, MaskTokens):
            maker = step.call
            made |= {step.run.column, step.run.label_column}
        elif changes_values and step.random:
            return step.call
        elif made and (changes_values or step.call.name == "rename"):
            return maker
    return maker if made.intersection(names) else None


def own_part(
    splits: Sequence[Split], rows: pa.RecordBatch, positions: Array, block: Block
) -> tuple[pa.RecordBatch, Array]:
    keys, files = positions if block.keys is None else block.keys, block.files or [(block.file, 0)]
    for split in splits:
        draws = _draws(split.seed, keys, files)
        kept = (split.low <= draws) & (draws < split.high)
        rows, positions, keys = rows.filter(to_arrow(kept)), positions[kept], keys[kept]
    return rows, positions


@dataclass(frozen=True)
class KeepPart:
    """Users rely on a value's part, so its spelling and hash must never change."""

    columns: tuple[str, ...]
    part: Split
    depth: int

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        rows, hashes = with_needs(rows, self.columns), np.full(len(rows), _FNV_START, np.uint64)
        for name in self.columns:
            _add_to_hashes(Spans.of(_spelt(rows[name])), hashes)
        draws = uniform(self.part.seed, hashes.view(np.int64))
        kept = to_arrow((self.part.low <= draws) & (draws < self.part.high))
        context.lineage.filter(kept)
        return rows.filter(kept)


def _spelt(array: pa.Array) -> pa.Array:
    """As text that does not depend on the type that a block happens to have. A null is empty."""
    if array.type in (pa.string(), pa.binary()):
        return array.fill_null("") if array.null_count else array
    if is_list(array.type):
        items, offsets = Lists.of(array)
        lists = Lists(_spelt(items), offsets).to_arrow()
        return pc.binary_join(lists, strings([_BETWEEN]).cast(lists.type.value_type)[0])
    if is_json(array.type) or pa.types.is_nested(array.type):
        return strings(map(_spelling, array.to_pylist()))
    is_bytes = pa.types.is_fixed_size_binary(array.type)
    return _spelt(array.cast(pa.binary() if is_bytes else pa.string()))


def _spelling(value: Any) -> str:
    if isinstance(value, dict):
        value = sorted(item for item in value.items() if item[1] is not None)
    if isinstance(value, list | tuple):
        return _BETWEEN.join(map(_spelling, value))
    if type(value) in (str, int):
        return str(value)
    return pa.scalar(value).cast(pa.string()).as_py() or ""


@kernel
def _add_to_hashes(texts: Spans, hashes: UInt64s) -> None:
    """FNV-1a, of each text's length and then its bytes. `uniform` mixes the result."""
    prime = np.uint64(0x100000001B3)
    for i in range(len(hashes)):
        value = (hashes[i] ^ np.uint64(texts.ends[i] - texts.starts[i])) * prime
        for at in range(texts.starts[i], texts.ends[i]):
            value = (value ^ np.uint64(texts.data[at])) * prime
        hashes[i] = value


def _draws(seed: int, positions: Array, files: Files) -> Array:
    """A record's draw depends on its file's name and its position there, whatever its block."""
    parts = np.split(positions, positions.searchsorted([start for _, start in files[1:]]))
    pairs = zip(files, parts, strict=True)
    return np.concatenate([uniform(key(seed, name), own - start) for (name, start), own in pairs])
