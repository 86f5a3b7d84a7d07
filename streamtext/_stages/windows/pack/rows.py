"""The packing stage, and the tensors of packed batches."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ...._base.arrays import Array, offsets_of
from ...._base.errors import DataWarning, quoted
from ...._base.ranges import Ranges
from ...batches.pad import Cut, Laid, check_padding, matrices, vectors
from ...step import Context
from ..chunked import Rows, numbers_in, size_of
from .fitting import Pieces, best_fit, end_to_end

IGNORED = -100  # the label that torch's cross entropy skips


@dataclass(frozen=True)
class Pack:
    column: str
    length: int
    padding: Mapping[str, float]  # the value for the column, and for each of its companions
    mode: str
    max_documents: int | None
    position_ids: bool
    document_ids: bool
    labels: bool
    cu_seqlens: bool

    @property
    def fills_rows(self) -> bool:
        """Whether rows end every `length` tokens, wherever the documents do."""
        return self.mode == "concat" and self.max_documents is None

    def warn_of_replacing(self, present: Collection[str]) -> None:
        for name in ("labels", "position_ids", "document_ids", "cu_seqlens"):
            if getattr(self, name) and name in present:
                warnings.warn(
                    f"pack({name}=True) makes its own {quoted(name)}, which replaces the rows'"
                    f" column of that name. To pack yours, pass companions={{{quoted(name)}:"
                    f" {IGNORED if name == 'labels' else 0}}} in its place.",
                    DataWarning,
                    stacklevel=1,
                )

    def check(self, kept: Sequence[str], rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        """A row stage, so that an error names its file and no unused column reaches the window."""
        self.warn_of_replacing(rows.schema.names)
        lists = {name: numbers_in(rows[name]) for name in self.padding}
        for name, (values, offsets) in lists.items():
            check_padding(name, values.dtype, self.padding[name])
            if name != self.column and (offsets != lists[self.column][1]).any():
                own, lengths = np.diff(offsets), np.diff(lists[self.column][1])
                row = (own != lengths).argmax()
                raise ValueError(
                    f"a row has {lengths[row]} values in {quoted(self.column)} but {own[row]} in"
                    f" {quoted(name)}. A companion needs one value for each token"
                )
        return rows.select(kept)

    def __call__(self, documents: Rows, order: Array) -> "Packed":
        fit = best_fit if self.mode == "best_fit" else end_to_end
        lengths = documents[self.column].lengths.take(order).astype(np.int64)
        pieces = fit(lengths, self.length, self.max_documents or self.length)
        return Packed(self, documents, pieces._replace(documents=order[pieces.documents]))


class Packed:
    """A window's packed rows. The tokens stay where they are until `lay` is called."""

    def __init__(self, pack: Pack, documents: Rows, pieces: Pieces) -> None:
        self._pack, self.pieces, self.nbytes = pack, pieces, size_of(documents)
        self._documents = {name: documents[name].ranges for name in pack.padding}
        # Row i is made of pieces bounds[i] to bounds[i + 1].
        self._bounds = offsets_of(np.bincount(pieces.rows))
        self._before = offsets_of(pieces.lengths, np.int64)  # the tokens before each piece

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def lay(self, cut: Cut) -> Laid:
        pack, width, size = self._pack, self._pack.length, len(cut.order) * self._pack.length
        firsts, ends = self._bounds[cut.order], self._bounds[cut.order + 1]
        if cut.real is not None:
            ends = np.where(cut.real, ends, firsts)  # a row that completes a batch is all padding
        counts = ends - firsts
        filled = self._before[ends] - self._before[firsts]
        row_starts = np.arange(len(cut.order)) * width
        ranks = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        chosen = np.repeat(firsts, counts) + ranks
        targets = np.repeat(row_starts - self._before[firsts], counts) + self._before[chosen]
        documents, starts, lengths = (each.take(chosen) for each in self.pieces[:3])

        def placed(name: str, padding: float) -> Array:
            return (
                self._documents[name]
                .parts(documents, starts, lengths)
                .placed(targets, size, padding)
            )

        cells = {name: placed(name, padding) for name, padding in pack.padding.items()}
        if pack.labels:
            cells["labels"] = placed(pack.column, IGNORED)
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
        heights, widths = np.diff(cut.bounds), np.full(cut.batches, width)
        values: dict[str, Sequence[Any]] = {
            name: matrices(each, heights, widths) for name, each in cells.items()
        }
        values[f"{pack.column}_lengths"] = vectors(filled, cut.bounds)
        if pack.cu_seqlens:
            values |= self._cumulative_lengths(edges, cut.bounds * width)
        return Laid(values, np.add.reduceat(filled, cut.bounds[:-1]), heights * width)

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
        values = self.lay(Cut(order, np.arange(len(order) + 1))).values
        columns = [[_of_row(name, each) for each in column] for name, column in values.items()]
        return [dict(zip(values, row, strict=True)) for row in zip(*columns, strict=True)]


def _of_row(name: str, value: Any) -> Any:
    """A value of a batch of one row, as the row holds it."""
    if isinstance(value, int):
        return value
    return value.tolist() if name == "cu_seqlens" else value[0].tolist()
