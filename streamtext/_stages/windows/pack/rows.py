"""The packing stage, and the tensors of packed batches."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ...._base.arrays import Array, lengths_of, offsets_of
from ...._base.errors import DataWarning, at_least, one_of, quoted
from ...._base.names import as_names
from ...._base.ranges import Ranges
from ...batches.collate import check_padding, matrices, vectors
from ...call import Call, Phase
from ...columns import Column, Columns
from ...recipe import Recipe
from ...rows.aligning import IGNORED, Labels
from ...step import Context, Step
from ..window import Chunked, Collated, Contents, Grain, Grouping, Layout, Window, numbers_in
from .fitting import Placements, best_fit, end_to_end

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
    **extras: Any,
) -> Recipe:
    at_least(1, length=length, max_documents=max_documents)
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
    run = Pack(column, int(length), padding, mode, max_documents, **extras)
    run.warn_of_replacing(known.known)
    needed = [name for step in recipe.window_steps for name in step.needs]
    kept = tuple(dict.fromkeys([*read, *needed, (recipe.mix and recipe.mix.column) or column]))
    check = Step(call, partial(run.check, kept), kept)
    columns = Columns({name: Column("matrix", known[name].codec) for name in names} | added, True)
    branches = recipe.branches
    if not any(step.reshapes for step in recipe.window_steps):
        branches = tuple(replace(each, steps=(*each.steps, check)) for each in branches)
    step = Step(call, run, read, reshapes=True)
    return recipe.with_window_step(step, Phase.PACKING, branches=branches, columns=columns)


@dataclass(frozen=True)
class Pack:
    column: str
    length: int
    padding: Mapping[str, float]  # the value for the column, and for each of its companions
    mode: str
    max_documents: int | None
    position_ids: bool
    document_ids: bool
    labels: bool | str  # or the column that holds them
    cu_seqlens: bool

    @property
    def grain(self) -> Grain | None:
        fills_rows = self.mode == "concat" and self.max_documents is None
        return Grain(self.length, self.column) if fills_rows else None

    @property
    def label_column(self) -> str:
        return self.labels if isinstance(self.labels, str) else self.column

    @property
    def reads(self) -> Mapping[str, float]:
        """Each column that is packed, and its padding."""
        return {self.label_column: IGNORED, **self.padding}

    def for_a_model(self, labels: str) -> "Pack":
        """Making the positions, and the labels unless they are a companion."""
        if labels in self.padding and labels != self.column:
            return replace(self, position_ids=True, padding={**self.padding, labels: IGNORED})
        return replace(self, position_ids=True, labels=self.labels or True)

    def warn_of_replacing(self, present: Collection[str]) -> None:
        for name in ("labels", "position_ids", "document_ids", "cu_seqlens"):
            if getattr(self, name) and name in present and name != self.labels:
                yours = 'labels="labels"' if name == "labels" else f"companions={quoted(name)}"
                warnings.warn(
                    f"pack({name}=True) makes its own {quoted(name)}, which replaces the rows'"
                    f" column of that name. To pack yours, pass {yours} in its place.",
                    DataWarning,
                    stacklevel=1,
                )

    def check(self, kept: Sequence[str], rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        """A row stage, so that an error names its file and no unused column reaches the window."""
        self.warn_of_replacing(rows.schema.names)
        for name, padding in self.reads.items():
            check_padding(name, numbers_in(rows[name])[0].dtype, padding)
            if name != self.column:
                self._check_companion(name, lengths_of(rows[name]), lengths_of(rows[self.column]))
        return rows.select(kept)

    def _check_companion(self, name: str, own: Array, lengths: Array) -> None:
        for row in np.flatnonzero(own != lengths)[:1]:
            raise ValueError(
                f"a row has {lengths[row]} values in {quoted(self.column)} but {own[row]} in"
                f" {quoted(name)}. A companion needs one value for each token"
            )

    def __call__(self, window: Window, context: Context) -> Window:
        columns, blend = window.rows.columns, window.blend
        self.warn_of_replacing(columns)  # again, for columns that a window stage has made
        for name, padding in self.reads.items():
            check_padding(name, columns[name].ranges.dtype, padding)
            if name != self.column:
                self._check_companion(name, columns[name].lengths, columns[self.column].lengths)
        fit = _FITS[self.mode]
        lengths = columns[self.column].lengths.take(window.order).astype(np.int64)
        pieces = fit(lengths, self.length, self.max_documents or self.length)
        pieces = pieces._replace(documents=window.order[pieces.documents])
        packed = PackedRows(self, columns, pieces, context)
        # Shuffled again, so that the rows of one long document do not share a batch.
        order = window.shuffled(len(packed), "packed")
        if blend and len(order) and (window.seed is not None or self.mode == "best_fit"):
            weights = pieces.lengths if blend.by_tokens else pieces.starts == 0
            order = blend.balanced(order, pieces.rows, pieces.documents, weights)
        return replace(window, rows=packed, order=order, blend=None)


class PackedRows:
    """A window's packed rows. The tokens stay where they are until their batch is due."""

    def __init__(
        self, pack: Pack, columns: Mapping[str, Chunked], pieces: Placements, context: Context
    ) -> None:
        self._pack, self.columns, self._pieces, self._context = pack, columns, pieces, context
        # Row i is made of pieces bounds[i] to bounds[i + 1].
        self._bounds = offsets_of(np.bincount(pieces.rows))
        self._before = offsets_of(pieces.lengths, np.int64)  # the tokens before each piece

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def contents(self, order: Array) -> Contents:
        firsts = self._bounds[order]
        counts = self._bounds[order + 1] - firsts
        chosen = np.arange(counts.sum()) + np.repeat(firsts - (np.cumsum(counts) - counts), counts)
        places = np.repeat(np.arange(len(order)), counts)
        return Contents(places, *(each.take(chosen) for each in self._pieces[:3]))

    def collate(self, batches: Grouping, layouts: Mapping[str, Step[Layout]]) -> Collated:
        with self._context.timing():
            return self._collate(batches)

    def _collate(self, batches: Grouping) -> Collated:
        pack, width, size = self._pack, self._pack.length, len(batches.order) * self._pack.length
        firsts, ends = self._bounds[batches.order], self._bounds[batches.order + 1]
        if batches.real is not None:
            ends = np.where(
                batches.real, ends, firsts
            )  # a row that completes a batch is all padding
        counts = ends - firsts
        filled = self._before[ends] - self._before[firsts]
        row_starts = np.arange(len(batches.order)) * width
        ranks = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        chosen = np.repeat(firsts, counts) + ranks
        targets = np.repeat(row_starts - self._before[firsts], counts) + self._before[chosen]
        documents, starts, lengths = (each.take(chosen) for each in self._pieces[:3])

        def placed(name: str, padding: float) -> Array:
            return (
                self.columns[name]
                .ranges.parts(documents, starts, lengths)
                .placed(targets, size, padding)
            )

        cells = {name: placed(name, padding) for name, padding in pack.padding.items()}
        if pack.labels:
            cells["labels"] = placed(pack.label_column, IGNORED)
            cells["labels"][targets] = IGNORED
        if pack.position_ids or pack.document_ids or pack.cu_seqlens:
            # A row's padding counts as one more sequence, so the sequences cover every cell.
            padding = (row_starts + filled)[filled < width]
            edges = np.sort(np.concatenate([targets, padding, [size]]))
        if pack.position_ids:
            runs = Ranges.within(np.arange(width), np.zeros_like(edges[1:]), np.diff(edges))
            cells["position_ids"] = runs.placed(edges[:-1], size, 0)
        if pack.document_ids:
            numbers = np.zeros(len(edges) - 1, np.int64)
            numbers[edges.searchsorted(targets)] = ranks + 1
            cells["document_ids"] = np.repeat(numbers, np.diff(edges))
        heights, widths = np.diff(batches.bounds), np.full(batches.size, width)
        values: dict[str, Sequence[Any]] = {
            name: matrices(each, heights, widths) for name, each in cells.items()
        }
        values[f"{pack.column}_lengths"] = vectors(filled, batches.bounds)
        if pack.cu_seqlens:
            values |= self._cumulative_lengths(edges, batches.bounds * width)
        return Collated(values, np.add.reduceat(filled, batches.bounds[:-1]), heights * width)

    def _cumulative_lengths(self, edges: Array, batch_edges: Array) -> dict[str, Sequence[Any]]:
        width, most = self._pack.length, self._pack.max_documents
        sums, longest = [], []
        for first, last in pairwise(edges.searchsorted(batch_edges).tolist()):
            own = (edges[first : last + 1] - edges[first]).astype(np.int32)
            if most:  # empty sequences at the end keep the shape constant
                own = np.pad(own, (0, own[-1] // width * (most + 1) + 1 - len(own)), "edge")
            sums.append(torch.from_numpy(own))
            longest.append(width if most else int(np.diff(own).max()))
        return {"cu_seqlens": sums, "max_seqlen": longest}

    def dicts(self, order: Array) -> list[dict[str, Any]]:
        values = self._collate(Grouping(order, np.arange(len(order) + 1))).values
        columns = [[_of_row(name, each) for each in column] for name, column in values.items()]
        return [dict(zip(values, row, strict=True)) for row in zip(*columns, strict=True)]


def _of_row(name: str, value: Any) -> Any:
    """A value of a batch of one row, as the row holds it."""
    if isinstance(value, int):
        return value
    return value.tolist() if name == "cu_seqlens" else value[0].tolist()
