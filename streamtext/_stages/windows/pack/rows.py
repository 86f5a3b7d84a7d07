"""The packing stage: its options, its checks, and placing a window's documents."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ...._base.arrays import Array, is_list, lengths_of
from ...._base.errors import at_least, one_of, quoted
from ...._base.names import as_names
from ...batches.collate import check_padding
from ...call import Call, Phase
from ...columns import Column, Columns
from ...recipe import Recipe
from ...rows.aligning import IGNORED, Labels
from ...step import Context, Step
from ..window import Grain, Window, numbers_in
from .boundaries import Boundaries
from .fitting import Placements, best_fit, end_to_end
from .following import with_following
from .options import PackOptions
from .tensors import PackedRows

_FITS: dict[str, Callable[[Array, int, int], Placements]] = {
    "concat": end_to_end,
    "next_fit": partial(end_to_end, whole=True),
    "best_fit": best_fit,
}


def padding_of(
    known: Columns, companions: str | Iterable[str] | Mapping[str, float]
) -> Mapping[str, float]:
    if isinstance(companions, Mapping):
        return companions
    names = as_names(companions)
    return {name: IGNORED if isinstance(known[name].codec, Labels) else 0 for name in names}


def add_pack(
    recipe: Recipe,
    call: Call,
    column: str,
    length: int,
    mode: str,
    value: int | None,
    companions: Mapping[str, float],
    max_documents: int | None,
    multiple_of: int = 1,
    **extras: Any,
) -> Recipe:
    at_least(1, length=length, max_documents=max_documents, multiple_of=multiple_of)
    if length % multiple_of:
        raise ValueError(f"length must be a multiple of multiple_of, {multiple_of}, got {length}")
    one_of(_FITS, mode=mode)
    companions = dict(companions)
    recipe.allow(call, Phase.PACKING)
    names = as_names([column, *companions])
    own = extras["labels"] if isinstance(extras["labels"], str) else None
    read = names if own is None or own in names else (*names, own)
    known = recipe.columns.require(call, read, "ids")
    added = {name: Column("matrix") for name, wanted in extras.items() if wanted}
    added[f"{column}_lengths"] = Column("vector")
    if extras["cu_seqlens"]:
        added |= dict.fromkeys(["cu_seqlens", "max_seqlen"], Column("vector"))
    for name in added.keys() & names:
        raise ValueError(f"{call}: two columns would be named {quoted(name)}. Rename yours.")
    padding = {column: known[column].pad_value(call, column, value), **companions}
    run = Pack(column, int(length), padding, mode, max_documents, int(multiple_of), **extras)
    run.refuse_replacing(known.known)
    needed = [name for step in recipe.window_steps for name in step.needs]
    kept = tuple(dict.fromkeys([*read, *needed, (recipe.mix and recipe.mix.column) or column]))
    check = Step(call, Checking(run, kept), kept)
    columns = Columns({name: Column("matrix", known[name].codec) for name in names} | added, True)
    branches = recipe.branches
    if not any(step.reshapes for step in recipe.window_steps):
        branches = tuple(replace(each, steps=(*each.steps, check)) for each in branches)
    step = Step(call, run, read, reshapes=True)
    return recipe.with_window_step(step, Phase.PACKING, branches=branches, columns=columns)


@dataclass(frozen=True)
class Pack(PackOptions):
    @property
    def grain(self) -> Grain | None:
        fills_rows = self.mode == "concat" and self.max_documents is None and self.multiple_of == 1
        return Grain(self.length, self.column) if fills_rows else None

    @property
    def reads(self) -> Mapping[str, float]:
        """Each column that is packed, and its padding."""
        return {self.label_column: IGNORED, **self.padding}

    def for_a_model(self, labels: str, boundaries: Boundaries, shift: bool = False) -> "Pack":
        """Making the boundaries, and the labels unless they are a companion."""
        pack = replace(self, boundaries=boundaries, model_labels=labels, shift=shift)
        if labels in self.padding and labels != self.column:
            return replace(pack, padding={**self.padding, labels: IGNORED})
        return replace(pack, labels=self.labels or True)

    def refuse_replacing(self, present: Collection[str]) -> None:
        made = {
            "position_ids": self.first_position is not None,
            "document_ids": self.document_ids,
            "cu_seqlens": self.cu_seqlens,
        }
        for name in made:
            if made[name] and name in present:
                raise ValueError(
                    f"pack makes its own {quoted(name)}, and the rows have a column of that name."
                    " Leave yours out with select, or rename it and pack it among the companions"
                )

    def with_own_labels(self, types: Mapping[str, pa.DataType]) -> "Pack":
        """Labels that are the ids come from the rows, if those say which tokens to leave out."""
        for name in ("labels", f"{self.column}_labels"):
            per_token = name in types and is_list(types[name]) and name not in self.padding
            if self.labels is True and per_token:
                return replace(self, labels=name)
        return self

    def check_own_labels(self, name: str, own: pa.Array, ids: pa.Array) -> None:
        if np.array_equal(lengths_of(own), lengths_of(ids)):
            labels = _flat(own)
            if ((labels == _flat(ids)) | (labels == IGNORED)).all():
                return
        raise ValueError(
            f"the rows have their own {quoted(name)}, which are not just their ids with {IGNORED}"
            f" on some. To pack them, pass labels={quoted(name)}. To train on every token, leave"
            " them out with select"
        )

    def check(self, kept: Sequence[str], rows: pa.RecordBatch, streams: bool) -> pa.RecordBatch:
        self.refuse_replacing(rows.schema.names)
        pack = self.with_own_labels({field.name: field.type for field in rows.schema})
        if pack is not self:
            own = pack.label_column
            self.check_own_labels(own, rows[own], rows[self.column])
            kept = list(dict.fromkeys([*kept, own]))
        for name, padding in self.reads.items():
            check_padding(name, numbers_in(rows[name])[0].dtype, padding)
            if name != self.column:
                self._check_companion(name, lengths_of(rows[name]), lengths_of(rows[self.column]))
        rows = rows.select(kept)
        return with_following(rows, pack.source_of_model_labels) if self.shift and streams else rows

    def _check_companion(self, name: str, own: Array, lengths: Array) -> None:
        for row in np.flatnonzero(own != lengths)[:1]:
            raise ValueError(
                f"a row has {lengths[row]} values in {quoted(self.column)} but {own[row]} in"
                f" {quoted(name)}. A companion needs one value for each token"
            )

    def __call__(self, window: Window, context: Context) -> Window:
        columns = window.rows.columns
        blend = window.blend
        self.refuse_replacing(columns)  # again, for columns that a window stage has made
        pack = self.with_own_labels({name: each.type for name, each in columns.items()})
        if pack is not self:
            own = pack.label_column
            self.check_own_labels(own, columns[own].whole, columns[self.column].whole)
        for name, padding in self.reads.items():
            check_padding(name, columns[name].ranges.dtype, padding)
            if name != self.column:
                self._check_companion(name, columns[name].lengths, columns[self.column].lengths)
        pieces = self._placed(columns[self.column].lengths.take(window.order).astype(np.int64))
        pieces = pieces._replace(documents=window.order[pieces.documents])
        packed = PackedRows(pack, columns, pieces, context)
        # Shuffled again, so that the rows of one long document do not share a batch.
        order = window.shuffled(len(packed), "packed")
        if blend and len(order) and (window.seed is not None or self.mode == "best_fit"):
            weights = pieces.lengths if blend.by_tokens else pieces.starts == 0
            order = blend.balanced(order, pieces.rows, pieces.documents, weights)
        return replace(window, rows=packed, order=order, blend=None)

    def _placed(self, lengths: Array) -> Placements:
        pieces = _FITS[self.mode](
            self.padded(lengths), self.length, self.max_documents or self.length
        )
        if self.multiple_of == 1:
            return pieces
        # Every cut is at a multiple too, so no piece is only padding.
        left = lengths[pieces.documents] - pieces.starts
        return pieces._replace(lengths=np.minimum(pieces.lengths, left))


def _flat(lists: pa.Array) -> Array:
    values, offsets = numbers_in(lists)
    return values[offsets[0] : offsets[-1]]


@dataclass(frozen=True)
class Checking:
    """A row stage, so that an error names its file and no unused column reaches the window."""

    pack: Pack
    kept: Sequence[str]
    streams: bool = False  # a window may end inside a document

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        return self.pack.check(self.kept, rows, self.streams)
