"""CoNLL: a token and its tags on each line, and a blank line after each sentence."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import Array, Lists, Spans, offsets_of, to_arrow, to_numpy
from ..._base.errors import DataError
from ..._base.names import as_names
from ..base import Records
from ..files import Paths, Setting
from ..storage import File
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
        chosen = self._among("read_conll", self._fields)
        self._places = {ours: self._fields.index(theirs) for ours, theirs in chosen.items()}

    def peek_columns(self) -> Sequence[str]:
        return list(self._places)

    def _shared_setting(self, file: File) -> Setting:
        return Setting({}, True)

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
        text = pc.ascii_rtrim(lines.text(data, np.arange(len(lines.starts))), " \t")
        initials = data.take(lines.starts, mode="clip")
        fields = self._split(text)
        fits = fields.lengths == self.width
        starts_document = _matching(text, initials == ord("-"), r"^-DOCSTART-(\s|$)")
        sentences = Paragraphs.of(lines.filled & ~starts_document)
        left_out = self._left_out(text, initials == ord("#"), fits, sentences)
        sentences = sentences.keeping(~left_out)

        faults = {
            line: f"expected {self.width} fields, found {fields.lengths[line]}."
            for line in sentences.lines[~fits[sentences.lines]].tolist()
        }
        firsts, last = fields.offsets[sentences.lines], len(fields.values) - 1
        columns = {
            name: sentences.grouped(fields.values.take(to_arrow(np.minimum(firsts + place, last))))
            for name, place in self.places.items()
        }
        faults |= encoding_faults(data, lines.starts)
        return sentences.records(columns, lines.starts, faults)

    def _split(self, text: pa.Array) -> Lists:
        fields = Lists.of(pc.split_pattern(text, "\t" if self.tabs else " "))
        if self.tabs:
            return fields
        _, starts, ends = Spans.of(fields.values)
        filled = starts < ends  # several spaces count as one
        return Lists(fields.values.filter(to_arrow(filled)), offsets_of(filled)[fields.offsets])

    def _left_out(self, text: pa.Array, hashed: Array, fits: Array, sentences: Paragraphs) -> Array:
        """For each line of the sentences, whether it is something other than a token."""
        if self.conllu:
            marked = to_numpy(pc.match_substring_regex(text, r"^\d+[-.]\d+\t"))
            return (hashed | marked)[sentences.lines]
        # "#" is a token too. So a comment stands above its sentence, and cannot pass for a token.
        comment = _matching(text, hashed & ~fits, "^# ") | _matching(text, hashed, "^# [^=\t]* = ")
        tokens = offsets_of(~comment[sentences.lines])
        before = np.repeat(tokens[sentences.offsets[:-1]], np.diff(sentences.offsets))
        return tokens[1:] == before


def _matching(text: pa.Array, likely: Array, pattern: str) -> Array:
    """Which lines match. Only the `likely` ones are tried."""
    found = np.zeros(len(text), np.bool_)
    found[likely] = to_numpy(pc.match_substring_regex(text.filter(to_arrow(likely)), pattern))
    return found
