"""fastText's format: a text on each line, in which some words are labels."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import Array, Lists, Spans, offsets_of, strings, to_arrow, to_numpy
from ..base import Records
from ..files import Paths
from ..storage import File
from ..text.boundaries import CR, LF, SPACE, TAB
from ..text.parsing import Parser, encoding_faults, sound_records
from ..text.source import Layout, TextSource
from .lines import Lines

LABEL_PREFIX = "__label__"
_COLUMNS = ("labels", "text")


class FastTextSource(TextSource):
    format = "fasttext"

    def __init__(self, paths: Paths, *, label_prefix: str, **options: Any) -> None:
        super().__init__(paths, **options)
        if label_prefix.split() != [label_prefix]:
            raise ValueError(f"label_prefix must be the start of a word, got {label_prefix!r}")
        self._prefix = label_prefix.encode()
        self._fix_columns("read_fasttext", _COLUMNS)

    def _layout(self, file: File, start: bytes, whole: bool) -> Layout:
        return Layout(0, _COLUMNS)

    def _parser(self, file: File, layout: Layout) -> Parser:
        return partial(_parse, self._prefix, self._fixed)


def _parse(prefix: bytes, chosen: Mapping[str, str], data: Array) -> Records:
    lines = Lines.of(data)
    numbers = np.flatnonzero(lines.filled)
    firsts, lasts = lines.starts[numbers], lines.ends[numbers]
    starts, ends = _words_with(prefix, data, firsts)
    offsets = np.append(starts.searchsorted(firsts), len(starts)).astype(np.int32)
    labels = Lists(Spans.over(data, starts + len(prefix), ends).to_arrow(), offsets)
    # A line's text is what lies around its labels: one part more than it has labels.
    parts = Spans.over(
        data, np.insert(ends, offsets[:-1], firsts), np.insert(starts, offsets[1:], lasts)
    )
    text = _joined(parts.to_arrow(), offsets + np.arange(len(offsets)))
    found = {"labels": labels.to_arrow(), "text": text}
    columns = {ours: found[theirs] for ours, theirs in chosen.items()}
    return sound_records(columns, numbers, lines.starts, encoding_faults(data, lines.starts))


def _words_with(prefix: bytes, data: Array, lines: Array) -> tuple[Array, Array]:
    """Where each word with the prefix starts and ends. `lines` are where lines start."""
    gaps = (data == SPACE) | (data == TAB) | (data == LF) | (data == CR)
    starts = np.flatnonzero(data[: max(len(data) - len(prefix) + 1, 0)] == prefix[0])
    for index, byte in enumerate(prefix):
        starts = starts[data[starts + index] == byte]
    starts = starts[gaps[starts - 1] | np.isin(starts, lines)]
    ends = np.append(np.flatnonzero(gaps), len(data))
    return starts.astype(np.int32), ends[ends.searchsorted(starts)].astype(np.int32)


def _joined(parts: pa.Array, offsets: Array) -> pa.Array:
    parts = pc.ascii_trim(parts, " \t")
    filled = to_numpy(pc.binary_length(parts)) > 0
    lists = Lists(parts.filter(to_arrow(filled)), offsets_of(filled)[offsets])
    return pc.binary_join(lists.to_arrow(), strings([" "])[0])
