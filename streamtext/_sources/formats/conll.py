"""CoNLL: a token and its tags on each line, and a blank line after each sentence."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import Array, Bytes, Int32Grid, Int32s, Spans, offsets_of, to_numpy
from ..._base.errors import DataError, Fault
from ..._base.jit import find, kernel
from ..._base.names import as_names
from ..base import Records
from ..files import Paths
from ..storage import File
from ..text.boundaries import SPACE, TAB
from ..text.parsing import Parser, encoding_faults
from ..text.source import Layout
from .lines import Lines
from .paragraphs import MultilineSource, Paragraphs

CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

_SAMPLE = 20  # lines of tokens, which say how a file is laid out
_NO_TOKEN = re.compile(rb"-DOCSTART-(\s|$)|# .*=|# [^\t]*$|#[^\t ]*$|$")
_CONLLU_TOKEN = re.compile(rb"\d+([-.]\d+)?(\t[^\t]*){9}")


@dataclass(frozen=True)
class ConllLayout(Layout):
    tabs: bool = True  # they divide the fields, which may then hold spaces
    conllu: bool = False


class ConllSource(MultilineSource):
    format = "conll"

    def __init__(self, paths: Paths, *, names: Iterable[str] | None, **options: Any) -> None:
        super().__init__(paths, **options)
        self.names = None if names is None else as_names(names)
        self._fields = self.names or CONLLU
        self._fix_columns("read_conll", self._fields)
        self._places = {ours: self._fields.index(theirs) for ours, theirs in self._fixed.items()}

    def _layout(self, file: File, start: bytes, whole: bool) -> Layout | None:
        lines = (line.rstrip(b" \t") for line in start.splitlines()[: None if whole else -1])
        tokens = [line for line in lines if not _NO_TOKEN.match(line)][:_SAMPLE]
        if len(tokens) < _SAMPLE and not whole:
            return None
        tabs = 2 * sum(b"\t" in line for line in tokens) >= max(len(tokens), 1)
        widths = [len(line.split(b"\t") if tabs else line.split()) for line in tokens]
        ten_fields = 2 * sum(bool(_CONLLU_TOKEN.fullmatch(line)) for line in tokens) > len(tokens)
        conllu = ten_fields or ".conllu" in file.name.rpartition("/")[2].lower()
        if tokens and not (self.names or conllu):
            cause = f"is not CoNLL-U, and its lines have {widths[0]} fields."
            raise DataError._about(file.name, cause, "Pass names=, with a name for each.")
        if tokens and len(self._fields) not in widths:
            cause = f"has {widths[0]} fields on a line, but there are {len(self._fields)} names."
            remedy = "Pass a name for each in names=, and choose among them with columns=."
            raise DataError._about(file.name, cause, remedy)
        return ConllLayout(0, self._fields, tabs=tabs, conllu=conllu)

    def _parser(self, file: File, layout: Layout) -> Parser:
        assert isinstance(layout, ConllLayout)
        return ConllParser(self._places, len(self._fields), layout.tabs, layout.conllu)


@dataclass(frozen=True)
class ConllParser:
    places: Mapping[str, int]  # of the chosen columns among the fields
    width: int
    tabs: bool
    conllu: bool

    def __call__(self, data: Array) -> Records:
        lines = Lines.of(data)
        fields = _Fields.of(data, lines, self.width, self.tabs)
        matching = partial(_matching, Spans.over(data, lines.starts, fields.line_ends))
        initials = data.take(lines.starts, mode="clip")
        fits = fields.counts == self.width
        starts_document = matching(initials == ord("-"), r"^-DOCSTART-(\s|$)")
        sentences = Paragraphs.of(lines.filled & ~starts_document)
        left_out = self._left_out(matching, initials == ord("#"), fits, sentences)
        sentences = sentences.keeping(~left_out) if left_out.any() else sentences

        faults = {
            line: Fault(f"expected {self.width} fields, found {fields.counts[line]}.")
            for line in sentences.lines[~fits[sentences.lines]].tolist()
        }
        columns = {
            name: sentences.grouped(fields.column(data, place, sentences.lines))
            for name, place in self.places.items()
        }
        faults |= encoding_faults(data, lines.starts)
        return sentences.records(columns, lines.starts, faults)

    def _left_out(
        self,
        matching: Callable[[Array, str], Array],
        hashed: Array,
        fits: Array,
        sentences: Paragraphs,
    ) -> Array:
        """For each line of the sentences, whether it is something other than a token."""
        if self.conllu:
            return (hashed | matching(~hashed, r"^\d+[-.]\d+\t"))[sentences.lines]
        # "#" is a token too. So a comment stands above its sentence, and cannot pass for a token.
        comment = matching(hashed & ~fits, "^# ") | matching(hashed, "^# [^=\t]* = ")
        if not comment.any():
            return comment[sentences.lines]
        tokens = offsets_of(~comment[sentences.lines])
        before = np.repeat(tokens[sentences.offsets[:-1]], np.diff(sentences.offsets))
        return tokens[1:] == before


class _Fields(NamedTuple):
    """Field j of line i is data[starts[j, i]:ends[j, i]], and empty if the line lacks it."""

    starts: Int32Grid
    ends: Int32Grid
    counts: Int32s  # of each line's fields
    line_ends: Int32s  # before any last spaces and tabs

    @classmethod
    def of(cls, data: Array, lines: Lines, width: int, tabs: bool) -> "_Fields":
        starts, ends = np.zeros((2, width, len(lines.starts)), np.int32)
        fields = cls(starts, ends, np.zeros_like(lines.ends), np.empty_like(lines.ends))
        _split(data, lines, TAB if tabs else SPACE, fields)
        return fields

    def column(self, data: Array, place: int, lines: Array) -> pa.Array:
        return Spans.over(
            data, self.starts[place].take(lines), self.ends[place].take(lines)
        ).to_arrow()


@kernel
def _split(data: Bytes, lines: Lines, separator: int, out: _Fields) -> None:
    for line in range(len(lines.starts)):
        at, end = np.int64(lines.starts[line]), np.int64(lines.ends[line])
        while end > at and (data[end - 1] == SPACE or data[end - 1] == TAB):
            end -= 1
        count = 0
        while at < end:
            stop = find(data, at, end, separator, separator, separator)
            if stop > at or separator == TAB:  # several spaces count as one
                if count < len(out.starts):
                    out.starts[count, line], out.ends[count, line] = at, stop
                count += 1
            at = stop + 1
        out.counts[line], out.line_ends[line] = count, end


def _matching(lines: Spans, likely: Array, pattern: str) -> Array:
    """Which lines match. Only the `likely` ones are tried."""
    found = np.zeros(len(likely), np.bool_)
    text = Spans.over(lines.data, lines.starts[likely], lines.ends[likely]).to_arrow()
    found[likely] = to_numpy(pc.match_substring_regex(text, pattern))
    return found
