"""Fitting tokenized texts into rows: what is cut or split into windows, and where the rest goes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Int32s, Int64Grid, Lists, offsets_of, to_arrow
from ..._base.jit import kernel
from ..._base.ranges import Ranges
from ..._text.subword.templates import FIRST, SECOND, Template

TRUNCATIONS = ("longest_first", "only_first", "only_second")


def shortened(lengths: Array, room: int, truncation: str) -> Array:
    """How many tokens of each text fit in a row. Both arrays are [texts, rows]."""
    if len(lengths) == 1:
        return np.minimum(lengths, room)
    if truncation == "longest_first":  # if both must lose, the longer keeps any odd token
        shorter = np.minimum(lengths.min(axis=0), room // 2)
        longer = np.minimum(lengths.max(axis=0), room - shorter)
        return np.where(lengths[0] > lengths[1], [longer, shorter], [shorter, longer])
    cut, kept = int(truncation == "only_second"), lengths.copy()
    kept[cut] = np.minimum(lengths[cut], room - lengths[1 - cut])
    if (crowded := (kept[cut] < lengths[cut]) & (kept[cut] < 1)).any():
        raise ValueError(
            f"the {'first' if cut else 'second'} text of a pair has"
            f" {lengths[1 - cut][crowded][0]} tokens, and max_length has room for {room} in both."
            ' Raise max_length, drop such rows with filter, or pass truncation="longest_first"'
        )
    return kept


def windows(lengths: Array, kept: Array, stride: int) -> tuple[Array, Array]:
    """The row that each window is from, and how many tokens of each text it skips."""
    steps = kept - stride
    if (stuck := (kept < lengths) & (steps < 1)).any():
        raise ValueError(
            f"a window has room for {kept[stuck][0]} tokens of a text, and must hold more than"
            f" the {stride} that it shares with the last. Lower stride, or raise max_length"
        )
    counts = 1 - (kept - lengths) // np.maximum(steps, 1)  # [texts, rows]
    totals = counts.prod(axis=0)
    rows = np.repeat(np.arange(len(totals)), totals)
    numbers = np.arange(len(rows)) - offsets_of(totals, np.int64)[rows]
    if len(lengths) == 1:
        return rows, numbers * steps[:, rows]
    # Each window of one text meets each of the other. In the order of `tokenizers`, the first
    # text's first window meets the other's later ones last.
    seconds, totals = counts[1, rows], totals[rows]
    numbers = np.where(
        numbers > totals - seconds,
        numbers - totals + seconds,
        (numbers + seconds - 1) * (numbers > 0),
    )
    return rows, np.stack(np.divmod(numbers, seconds)) * steps[:, rows]


class Placing(NamedTuple):
    """Row r takes `kept[t, r]` tokens of text t, from `starts[t, r]` among all its tokens."""

    template: Template
    starts: Array
    kept: Array
    offsets: Array  # of the rows that are made

    def ids(self, texts: Sequence[Array]) -> pa.Array:
        if len(self.template) == 1 and self._takes_all(texts[0]):
            return self._lists(texts[0])
        parts = np.array([part for part, _ in self.template], np.int32)
        starts, kept = (np.ascontiguousarray(each, np.int64) for each in (self.starts, self.kept))
        out = np.empty(self.offsets.item(-1), np.int32)
        _place_ids(parts, starts, kept, texts[0], texts[-1], out)
        return self._lists(out)

    def values(self, texts: Sequence[Array], elsewhere: int) -> pa.Array:
        """Place one value for each token of the texts given."""
        out = np.full(self.offsets.item(-1), elsewhere, texts[0].dtype)
        at = self.offsets[:-1].astype(np.int64)
        for part, _ in self.template:
            if part in (FIRST, SECOND):
                text = int(part == SECOND)
                if text < len(texts):
                    Ranges.within(texts[text], self.starts[text], self.kept[text]).copy(at, out)
                at += self.kept[text]
            else:
                at += 1
        return self._lists(out)

    def by_part(self, values: Sequence[int]) -> pa.Array:
        """Give all the tokens of each part of the template one value."""
        parts = [part for part, _ in self.template]
        runs = np.ones((self.kept.shape[1], len(parts)), np.int64)  # [rows, parts]
        runs[:, parts.index(FIRST)] = self.kept[0]
        runs[:, parts.index(SECOND)] = self.kept[1]
        each = np.empty(runs.shape, np.int8)
        each[:] = values
        return self._lists(each.repeat(runs.ravel()))

    def _takes_all(self, values: Array) -> bool:
        return self.offsets[-1] == len(values) and np.array_equal(self.starts[0], self.offsets[:-1])

    def _lists(self, values: Array) -> pa.Array:
        return Lists(to_arrow(values), self.offsets).to_arrow()


@kernel
def _place_ids(
    parts: Int32s, starts: Int64Grid, kept: Int64Grid, first: Int32s, second: Int32s, out: Int32s
) -> None:
    to = 0
    for row in range(kept.shape[1]):
        for part in parts:
            if part >= 0:
                out[to] = part
                to += 1
                continue
            text = int(part == SECOND)
            ids = second if text else first
            start = starts[text, row]
            for i in range(kept[text, row]):
                out[np.uint64(to + i)] = ids[np.uint64(start + i)]
            to += kept[text, row]
