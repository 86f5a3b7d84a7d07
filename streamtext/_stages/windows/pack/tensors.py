"""The tensors of packed batches, made for many at once."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ...._base.arrays import Array, offsets_of
from ...._base.ranges import Ranges
from ...batches.collate import matrices, vectors
from ...rows.aligning import IGNORED
from ...step import Context, Step
from ..window import Chunked, Collated, Contents, Grouping, Layout
from .fitting import Placements
from .following import following
from .options import PackOptions


class PackedRows:
    """A window's packed rows. The tokens stay where they are until their batch is due."""

    def __init__(
        self,
        pack: PackOptions,
        columns: Mapping[str, Chunked],
        pieces: Placements,
        context: Context,
    ) -> None:
        self._pack, self.columns, self._pieces, self._context = pack, columns, pieces, context
        # Row i is made of pieces bounds[i] to bounds[i + 1].
        self._bounds = offsets_of(np.bincount(pieces.rows))
        self._before = offsets_of(pack.padded(pieces.lengths), np.int64)  # cells before each piece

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
        if batches.real is not None:  # a row that completes a batch is all padding
            ends = np.where(batches.real, ends, firsts)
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
        form = pack.boundaries
        if pack.labels:
            cells["labels"] = placed(pack.label_column, IGNORED)
        # No document is predicted from the one before it, unless it may see that one.
        if pack.labels and not (form and pack.model_labels == "labels"):
            cells["labels"][targets] = IGNORED
        if form and form.causal:
            adjoining = not form.apart and pack.multiple_of == 1
            cells[pack.model_labels][row_starts if adjoining else targets] = IGNORED
        elif form and not form.apart:
            # A row of padding attends to itself, so that no softmax is empty.
            seen = np.where(filled, filled, width)
            cells["attention_mask"] = (np.arange(width) < seen[:, None]).astype(np.int64).ravel()
        if pack.shift:
            # Each row's first label is ignored, so none moves into another row.
            cells[pack.model_labels] = np.roll(cells[pack.model_labels], -1)
            labels = pack.source_of_model_labels
            rest = following(self.columns, labels, documents, starts + lengths)
            beyond = rest.placed(np.arange(len(lengths)), len(lengths), IGNORED)
            split = beyond != IGNORED
            cells[pack.model_labels][(targets + lengths - 1)[split]] = beyond[split]
        if form or pack.position_ids or pack.document_ids or pack.cu_seqlens:
            # A row's padding counts as one more sequence, so the sequences cover every cell.
            padding = (row_starts + filled)[filled < width]
            edges = np.sort(np.concatenate([targets, padding, [size]]))
            spans = np.diff(edges)
            # Batch i has the sequences from openings[i] to openings[i + 1].
            openings = edges.searchsorted(batches.bounds * width)
        if pack.first_position is not None:
            positions = np.arange(width) + pack.first_position
            runs = Ranges.within(positions, np.zeros_like(spans), spans)
            cells["position_ids"] = runs.placed(edges[:-1], size, 0)
        if form and form.numbers_documents:
            in_batch = np.arange(len(spans)) - np.repeat(openings[:-1], np.diff(openings))
            cells["seq_idx"] = np.repeat(in_batch.astype(np.int32), spans)
        if pack.document_ids:
            cells["document_ids"] = _spread(ranks + 1, targets, lengths, size)
        heights = np.diff(batches.bounds)
        widths = np.full(batches.size, width)
        values: dict[str, Iterable[Any]] = {
            name: matrices(each, heights, widths) for name, each in cells.items()
        }
        values[f"{pack.column}_lengths"] = vectors(filled, batches.bounds)
        if pack.cu_seqlens or (form and form.lengths):
            values |= self._cumulative_lengths(edges, openings, heights)
        before = offsets_of(lengths, np.int64)[offsets_of(counts)[batches.bounds]]
        return Collated(values, np.diff(before), heights * width)

    def _cumulative_lengths(
        self, edges: Array, openings: Array, heights: Array
    ) -> dict[str, Iterable[Any]]:
        most = self._pack.max_documents
        if most:  # empty sequences at the end keep the shape constant
            counts = heights * (most + 1) + 1
            longest = np.full(len(heights), self._pack.length)
        else:
            counts = np.diff(openings) + 1
            longest = np.maximum.reduceat(np.diff(edges), openings[:-1])
        bounds = offsets_of(counts, np.int64)
        firsts = np.repeat(openings[:-1], counts)
        places = firsts + np.arange(bounds[-1]) - np.repeat(bounds[:-1], counts)
        sums = edges[np.minimum(places, np.repeat(openings[1:], counts))] - edges[firsts]
        return {
            "cu_seqlens": vectors(sums.astype(np.int32), bounds),
            "max_seqlen": longest.tolist(),
        }

    def dicts(self, order: Array) -> list[dict[str, Any]]:
        values = self._collate(Grouping(order, np.arange(len(order) + 1))).values
        columns = [[_of_row(name, each) for each in column] for name, column in values.items()]
        return [dict(zip(values, row, strict=True)) for row in zip(*columns, strict=True)]


def _spread(values: Array, starts: Array, lengths: Array, size: int) -> Array:
    """`size` cells, with each value on its stretch of them, and 0 on the others."""
    edges = np.column_stack([starts, starts + lengths]).ravel()
    each = np.zeros(len(edges) + 1, np.int64)
    each[1::2] = values
    return np.repeat(each, np.diff(edges, prepend=0, append=size))


def _of_row(name: str, value: Any) -> Any:
    """A value of a batch of one row, as the row holds it."""
    if isinstance(value, int):
        return value
    return value.tolist() if name == "cu_seqlens" else value[0].tolist()
