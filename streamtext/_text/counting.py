"""Counting tokens, and putting them in a vocabulary's order."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._util.arrays import Array, Spans, frozen, to_arrow, to_numpy
from .._util.jit import kernel
from .table import TokenTable


class TokenCounts:
    def __init__(self, capacity: int = 1 << 14) -> None:
        self._table = TokenTable(capacity)
        self._counts = np.zeros(capacity, np.int64)

    def add(self, tokens: Spans, counts: Array | None = None) -> None:
        """Count each token once, or as often as `counts` says."""
        numbers = self._table.add(tokens)
        if self._table.size > len(self._counts):
            self._counts = np.pad(self._counts, (0, self._table.size))
        _tally(self._counts, numbers, frozen(np.zeros(0, np.int64)) if counts is None else counts)

    def merge(self, counted: pa.RecordBatch) -> None:
        """Add the result of another counter's `to_arrow`."""
        self.add(Spans.of(counted["token"]).padded(), to_numpy(counted["count"]))

    def to_arrow(self) -> pa.RecordBatch:
        columns = [self._table.tokens().cast(pa.string()), self._used_counts()]
        return pa.RecordBatch.from_arrays(columns, ["token", "count"])

    def _used_counts(self) -> pa.Array:
        return to_arrow(self._counts[: self._table.size])

    def ranked(
        self, min_freq: int, max_tokens: int | None, specials: Sequence[str], special_first: bool
    ) -> list[str]:
        """Tokens by falling count, ties by code point, with the specials at one end."""
        table = pa.table({"token": self._table.tokens(), "count": self._used_counts()})
        table = table.filter(to_arrow(self._counts[: len(table)] >= min_freq))
        order = pc.sort_indices(table, [("count", "descending"), ("token", "ascending")])
        if max_tokens is not None:
            order = order[: max_tokens - len(specials)]
        tokens = table["token"].take(order)
        if specials:
            taken = pc.is_in(tokens, pa.array(specials, pa.large_string()))
            tokens = tokens.filter(pc.invert(taken))
        words = tokens.to_pylist()
        return [*specials, *words] if special_first else [*words, *specials]


@kernel
def _tally(totals: Array, numbers: Array, counts: Array) -> None:
    for i in range(len(numbers)):
        totals[numbers[i]] += counts[i] if len(counts) else 1
