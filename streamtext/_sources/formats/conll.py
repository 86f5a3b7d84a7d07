"""CoNLL: a token and its tags on each line, and a blank line after each sentence."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import Array, Bytes, Int32Grid, Int32s, Spans, offsets_of, to_numpy
from ..._base.errors import DataError, Fault
from ..._base.jit import find, kernel
from ..._base.names import as_names, spelling_of
from ..base import Records
from ..files import Paths
from ..storage import File
from ..text.boundaries import SPACE, TAB
from ..text.parsing import Parser, encoding_faults
from ..text.source import Layout
from .lines import Lines
from .paragraphs import MultilineSource, Paragraphs

CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")

# By the number of fields: plain pairs, CoNLL-2000 and 2002, and CoNLL-2003.
_USUAL = {
    1: ("tokens",),
    2: ("tokens", "tags"),
    3: ("tokens", "pos", "tags"),
    4: ("tokens", "pos", "chunks", "tags"),
}
_IN_CONLLU = {"tokens": "form", "tags": "upos"}

_SAMPLE = 20  # lines of tokens, which say how a file is laid out
_NO_TOKEN = re.compile(rb"-DOCSTART-(\s|$)|#|$")
_CONLLU_TOKEN = re.compile(rb"\d+([-.]\d+)?(\t[^\t]*){9}")
_SPAN_TAG = re.compile(rb"O|[BIESLU]-\S+")


@dataclass(frozen=True)
class ConllLayout(Layout):
    tabs: bool = True  # they divide the fields, which may then hold spaces
    conllu: bool = False
    numbered: bool = False  # each token's line starts with its number


class ConllSource(MultilineSource):
    format = "conll"

    def __init__(self, paths: Paths, *, names: Iterable[str] | None, **options: Any) -> None:
        super().__init__(paths, **options)
        self.names = None if names is None else as_names(names)
        if self.names:
            self._fix_columns("read_conll", self.names)

    def _shared_setting(self, file: File) -> dict[str, Any]:
        return {}  # the first file, which names the columns, is in each run's identity

    def _layout(self, file: File, start: bytes, whole: bool) -> Layout | None:
        tokens = _first_tokens(start, whole)
        if len(tokens) < _SAMPLE and not whole:
            return None
        if not tokens:  # there may still be hashtags
            tokens = re.findall(rb"(?m)^#\S*\t[^\r\n]*|^#\S* [^\s=]+(?=\r?$)", start)[:_SAMPLE]
        tabs, rows = _divided(tokens)
        conllu = _is_conllu(tokens) or ".conllu" in file.name.rpartition("/")[2].lower()
        names = self.names or (CONLLU if conllu else _usual_names(file.name, rows))
        if names is None:
            return ConllLayout(0, None)
        if rows and len(names) not in map(len, rows):
            cause = f"has {len(rows[0])} fields on a line, but there are {len(names)} names."
            remedy = "Pass a name for each in names=, and choose among them with columns=."
            raise DataError._about(file.name, cause, remedy)
        return ConllLayout(0, names, tabs=tabs, conllu=conllu, numbered=_is_numbered(rows))

    def _parser(self, file: File, layout: Layout) -> Parser:
        assert isinstance(layout, ConllLayout)
        assert layout.names
        places = {name: place for place, name in enumerate(layout.names)}
        if layout.names == CONLLU:
            asked = [name for name in _IN_CONLLU if spelling_of(name, self.columns or ())]
            places |= {name: places[_IN_CONLLU[name]] for name in asked}
        chosen = self._fixed or self._choose(file, list(places))
        places = {ours: places[theirs] for ours, theirs in chosen.items()}
        return ConllParser(places, len(layout.names), layout.tabs, layout.conllu, layout.numbered)


def is_conll(start: bytes) -> bool:
    """Whether text is surely CoNLL: CoNLL-U, or sentences with a column of tags such as B-LOC."""
    tokens = _first_tokens(start, True)
    rows = _divided(tokens)[1]
    if len(set(map(len, rows))) != 1 or len(rows[0]) < 2:
        return False
    has_sentences = re.search(rb"\n[ \t\r]*\n", start)
    return _is_conllu(tokens) or bool(has_sentences and _tag_places(rows))


def _first_tokens(start: bytes, whole: bool) -> list[bytes]:
    lines = (line.rstrip(b" \t") for line in start.splitlines()[: None if whole else -1])
    return list(islice((line for line in lines if not _NO_TOKEN.match(line)), _SAMPLE))


def _divided(tokens: Sequence[bytes]) -> tuple[bool, list[list[bytes]]]:
    """Whether tabs divide these lines, and their fields."""
    tabs = 2 * sum(b"\t" in line for line in tokens) >= max(len(tokens), 1)
    return tabs, [line.split(b"\t") if tabs else line.split() for line in tokens]


def _is_conllu(tokens: Sequence[bytes]) -> bool:
    return 2 * sum(bool(_CONLLU_TOKEN.fullmatch(line)) for line in tokens) > len(tokens)


def _is_numbered(rows: Sequence[Sequence[bytes]]) -> bool:
    if len(rows) < 2 or not all(len(row) > 2 and row[0].isdigit() for row in rows):
        return False
    numbers = [int(row[0][:18]) for row in rows]
    return numbers[0] <= 1 and all(b in (a + 1, numbers[0]) for a, b in pairwise(numbers))


def _tag_places(rows: Sequence[Sequence[bytes]]) -> list[int]:
    """The fields that hold only tags of spans."""
    columns = enumerate(zip(*rows, strict=True))
    return [place for place, cells in columns if all(map(_SPAN_TAG.fullmatch, cells))]


def _usual_names(file: str, rows: Sequence[Sequence[bytes]]) -> Sequence[str] | None:
    if not rows:
        return None
    width = mode(map(len, rows))
    rows = [row for row in rows if len(row) == width]
    tags = _tag_places(rows)
    names: Sequence[str] | None = _USUAL.get(width)
    if _is_numbered(rows):
        known = {0: "id", 1: "tokens", next((each for each in tags if each > 1), 2): "tags"}
        found = [known.get(place, f"column_{place + 1}") for place in range(width)]
        names = found if tags or width == 3 else None
    elif width == 2 and tags == [0]:
        names = ("tags", "tokens")
    elif tags and width - 1 not in tags:
        names = None
    if names is None:
        cause = f"has {width} fields on a line, in none of the usual layouts."
        raise DataError._about(file, cause, "Pass names=, with a name for each.")
    if rows[0][0].lower() in (b"word", b"words", b"token", b"tokens") and (
        rows[0][-1].lower().removesuffix(b"s") in (b"tag", b"label", b"ner", b"ner_tag")
    ):
        remedy = "CoNLL has none, so remove it. If it is a token, pass names=."
        raise DataError._about(file, "starts with a line that looks like a header.", remedy)
    return names


@dataclass(frozen=True)
class ConllParser:
    places: Mapping[str, int]  # of the chosen columns among the fields
    width: int
    tabs: bool
    conllu: bool
    numbered: bool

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
        if self.numbered:
            return hashed[sentences.lines]
        # "#" is a token too. So a comment stands above its sentence, and cannot pass for a token.
        comment = matching(hashed & ~fits, "^#[ \t]") | matching(hashed, "^# [^=\t]* = ")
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
