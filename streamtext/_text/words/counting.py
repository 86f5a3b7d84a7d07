"""Counting tokens, and putting them in a vocabulary's order."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import (
    Array,
    Bytes,
    Int32s,
    Int64s,
    Spans,
    UInt64s,
    frozen,
    strings,
    to_arrow,
    to_numpy,
)
from ..._base.jit import kernel
from ..table import TokenTable
from .classes import are_numbered


class Ranking(NamedTuple):
    """The arguments of `TokenCounts.ranked`."""

    min_freq: int
    max_tokens: int | None
    specials: Sequence[str]
    special_first: bool
    natural: bool


class TokenCounts:
    def __init__(self, capacity: int = 1 << 15) -> None:
        self._table = TokenTable(capacity)
        self._counts = np.zeros(capacity, np.int64)

    @classmethod
    def of(cls, parts: Iterable[pa.RecordBatch]) -> "TokenCounts":
        total = cls()
        for counted in parts:
            total.merge(counted)
        return total

    def add(self, tokens: Spans, counts: Array | None = None) -> None:
        """Count each token once, or as often as `counts` says."""
        numbers = self._table.add(tokens)
        if self._table.size > len(self._counts):
            self._counts = np.pad(self._counts, (0, self._table.size))
        _tally(self._counts, numbers, frozen(np.zeros(0, np.int64)) if counts is None else counts)

    def merge(self, counted: pa.RecordBatch) -> None:
        """Add the result of another counter's `to_arrow`."""
        self.add(Spans.of(counted["token"]).padded(), to_numpy(counted["count"]))

    def __iadd__(self, other: "TokenCounts") -> "TokenCounts":
        self.merge(other.to_arrow())
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenCounts.of, ([self.to_arrow()],)

    def to_arrow(self) -> pa.RecordBatch:
        tokens, counts = self._table.tokens().cast(pa.string()), self._counts[: self._table.size]
        return pa.RecordBatch.from_arrays([tokens, to_arrow(counts)], ["token", "count"])

    def to_dict(self) -> dict[str, int]:
        return dict(zip(*self.to_arrow().to_pydict().values(), strict=True))

    def are_numbered(self) -> bool:
        """Whether the tokens are whole numbers. The first few settle it for words."""
        tokens = self._table.tokens().cast(pa.string())
        return are_numbered(tokens[:100].to_pylist()) and are_numbered(tokens.to_pylist())

    def ranked(
        self,
        min_freq: int,
        max_tokens: int | None,
        specials: Sequence[str],
        special_first: bool,
        natural: bool = False,
    ) -> pa.Array:
        """Tokens by falling count, ties by code point, with the specials at one end.

        With `natural`, the same tokens are sorted.
        """
        counts = self._counts[: self._table.size]
        tokens, added = self._table.tokens(), strings(specials)
        order = _by_count_and_bytes(np.flatnonzero(counts >= min_freq), counts, tokens)
        tokens = tokens.take(to_arrow(order[: max_tokens and max_tokens - len(specials)]))
        tokens = tokens.cast(pa.string())
        if specials:
            tokens = tokens.filter(pc.invert(pc.is_in(tokens, added)))
        if natural:
            tokens = strings(_in_natural_order(tokens.to_pylist()))
        return pa.concat_arrays([added, tokens] if special_first else [tokens, added])


def _in_natural_order(labels: Sequence[str]) -> list[str]:
    """Sorted, so that labels 0 to n keep their numbers whatever their counts."""
    numbers = all(label.removeprefix("-").isdecimal() for label in labels)
    return sorted(labels, key=int) if numbers else sorted(labels)


def _by_count_and_bytes(numbers: Array, counts: Array, tokens: pa.Array) -> Array:
    """Numbers sort far faster than strings, and the first eight bytes settle most ties.

    One Arrow sort by count and token makes building the benchmark's vocabulary 9% slower.
    """
    offsets = np.frombuffer(tokens.buffers()[1], np.int64, len(tokens) + 1)
    prefixes = np.empty(len(tokens), np.uint64)
    _prefixes(frozen(np.frombuffer(tokens.buffers()[2], np.uint8)), frozen(offsets), prefixes)
    order = numbers.take(np.argsort(prefixes.take(numbers)))
    order = order.take(np.argsort(-counts.take(order), kind="stable"))
    differs = (np.diff(counts.take(order)) != 0) | (np.diff(prefixes.take(order)) != 0)
    groups = np.concatenate([[0], np.cumsum(differs)])[: len(order)]
    tied = np.flatnonzero(np.bincount(groups)[groups] > 1)
    ties = {"group": to_arrow(groups[tied]), "token": tokens.take(to_arrow(order[tied]))}
    within = pc.sort_indices(pa.record_batch(ties), [(name, "ascending") for name in ties])
    order[tied] = order[tied][to_numpy(within)]
    return order


@kernel
def _prefixes(data: Bytes, offsets: Int64s, out: UInt64s) -> None:
    for i in range(len(out)):
        prefix = np.uint64(0)
        for at in range(offsets[i], offsets[i] + 8):
            prefix = prefix << np.uint64(8) | np.uint64(data[at] if at < offsets[i + 1] else 0)
        out[i] = prefix


@kernel
def _tally(totals: Int64s, numbers: Int32s, counts: Int64s) -> None:
    for i in range(len(numbers)):
        totals[np.uint32(numbers[i])] += counts[i] if len(counts) else 1
