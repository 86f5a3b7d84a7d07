"""What `write_tokens` makes of a column of ids: Megatron's `.bin` and `.idx`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Lists, lengths_of, to_arrow, to_numpy
from ..._base.errors import RowError, StageError, listed, no_such_column
from ..._sources.formats.tokens import megatron
from ..._sources.formats.tokens.source import holds, type_of_ids
from ..._sources.numbers import DType
from ..._stages.call import Call
from ..._stages.columns import Codec
from ..._stages.recipe import Recipe
from ..._stages.step import Context, Step
from ..._stages.windows.window import numbers_in
from ..._text.subword import Engine
from ..._text.words.encoder import Encoder
from .writers import Format


def for_tokens(recipe: Recipe, column: str, dtype: Any) -> tuple[Recipe, Format]:
    """The recipe also checks the ids where it can, so that an error names their file and row."""
    call = Call("write_tokens", {"column": column})
    known = recipe.columns.require(call, [column], "ids", "matrix")
    chosen = _narrowest(known[column].codec) if dtype is None else type_of_ids(dtype)
    if chosen not in megatron.TYPES.values():
        names = listed(each.name for each in megatron.TYPES.values())
        raise ValueError(f"Megatron's files cannot hold {chosen}. Pass one of {names} as dtype.")
    shards = _TokenShards(column, chosen)
    if not any(step.reshapes for step in recipe.window_steps):
        check = Step(call, shards.check, (column,))
        branches = tuple(replace(each, steps=(*each.steps, check)) for each in recipe.branches)
        recipe = replace(recipe, branches=branches)
    return recipe, Format("tokens", shards.prepare, {"bin": _ids, "idx": shards.index})


def _narrowest(codec: Codec | None) -> DType:
    """All the shards have one type, so it goes by the vocabulary and not by the ids."""
    size = len(codec.tokens) if isinstance(codec, Encoder) else None
    if isinstance(codec, Engine) and (vocabulary := codec.vocabulary()):
        size = max(vocabulary.ids.values()) + 1
    return np.dtype(np.uint16 if size and size <= 1 << 16 else np.int32)


@dataclass(frozen=True)
class _TokenShards:
    column: str
    dtype: DType

    def check(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        self._fitting(rows)
        return rows

    def prepare(self, slices: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in slices:
            try:
                ids, offsets = self._fitting(rows)
            except (TypeError, ValueError) as error:
                raise StageError(f"write_tokens: {error}") from None
            lists = Lists(to_arrow(ids.astype(self.dtype)), offsets)
            yield pa.record_batch({"ids": lists.to_arrow()})

    def _fitting(self, rows: pa.RecordBatch) -> tuple[Array, Array]:
        """The column's values and offsets."""
        if self.column not in rows.schema.names:
            raise ValueError(no_such_column(self.column, rows.schema.names))
        ids, offsets = numbers_in(rows[self.column])
        if ids.dtype.kind not in "iu":
            raise TypeError(f"the lists hold {ids.dtype} values, not ids")
        if not holds(self.dtype, ids):
            limits = np.iinfo(self.dtype)
            at = np.flatnonzero((ids < limits.min) | (ids > limits.max))[0]
            cause = f"the id {ids[at]:,} does not fit in {self.dtype}. Pass a wider dtype."
            raise RowError(cause, int(offsets.searchsorted(at, "right")) - 1)
        return ids, offsets

    def index(self, table: pa.Table) -> bytes:
        lengths = np.concatenate(list(map(lengths_of, table["ids"].chunks)))
        return megatron.index_of(lengths, self.dtype)


def _ids(table: pa.Table) -> bytes:
    return b"".join(to_numpy(Lists.of(each).values).data for each in table["ids"].chunks)
