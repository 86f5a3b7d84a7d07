"""Word tokenizers: the built-in ones, and any function from a string to its tokens."""

import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Lists, Spans, as_text, frozen, is_list, offsets_of
from ..._base.errors import DataWarning
from ..._base.jit import WIDTH
from ..._base.stopping import until_stopped
from ..._base.threads import Memo
from . import splitting

_ENGLISH_TOKEN = re.compile(r"[^\s'.,()!?;:]+|['.,()!?]")

_LONG_ROW = 32  # bytes: more than a word, and about ten Chinese characters
_JUDGED_ROWS = 64  # of each block
_NO_SPACES = (
    'For text without spaces, such as Chinese, use "characters", a subword tokenizer or a function'
    " that finds the words."
)


def basic_english(text: str) -> list[str]:
    """Lower-case, and split at white space and around punctuation, as torchtext did."""
    return _ENGLISH_TOKEN.findall(text.lower().replace('"', "").replace("<br />", " "))


# What each built-in tokenizer means. The kernels give exactly these tokens.
DEFINITIONS: dict[str, Callable[[str], list[str]]] = {
    "basic_english": basic_english,
    "whitespace": str.split,
    "characters": list,
}


class Tokens(NamedTuple):
    """The tokens of many rows: row i has spans offsets[i] to offsets[i + 1]."""

    spans: Spans  # padded
    offsets: Array

    @classmethod
    def of(cls, array: pa.Array) -> "Tokens":
        """From lists of strings, or from strings, each of which is then one token."""
        if is_list(array.type):
            values, offsets = Lists.of(array)
            if values.null_count:
                raise TypeError("a list of tokens holds None. Drop it in the tokenizer or in map")
        else:
            values, offsets = array, frozen(np.arange(len(array) + 1, dtype=np.int32))
        return cls(Spans.of(as_text(values)).padded(), offsets)

    def to_arrow(self) -> pa.Array:
        return Lists(self.spans.to_arrow(), self.offsets).to_arrow()

    def with_ngrams(self, n: int) -> "Tokens":
        if n == 1:
            return self
        lengths = self.offsets[1:] - self.offsets[:-1]
        offsets = offsets_of(np.maximum(lengths[:, None] - np.arange(n), 0).sum(axis=1))
        size = int((self.spans.ends - self.spans.starts + 1).sum())
        data = np.empty(size + WIDTH, np.uint8)
        starts, ends = (np.empty(int(offsets[-1]), np.int32) for _ in range(2))
        splitting.add_ngrams(*self.spans, self.offsets, n, data, starts, ends)
        return Tokens(Spans.over(data, starts, ends), frozen(offsets))


class UnsplitRows:
    """Notices if most of the text at a block's start is in long rows of a single token.

    That is an error where English rules met another script. A rule that the user chose gives what
    was asked for, and so gets one warning.
    """

    def __init__(self, label: str) -> None:
        self._label, self._warned = label, Memo[None]()

    def check(self, texts: Spans, offsets: Array, strict: bool = False) -> None:
        offsets = offsets[: _JUDGED_ROWS + 1]
        single = offsets[1:] - offsets[:-1] == 1
        if not single.any():
            return
        sizes = texts.ends[:_JUDGED_ROWS] - texts.starts[:_JUDGED_ROWS]
        long = np.flatnonzero(single & (sizes >= _LONG_ROW))
        if 2 * sizes[long].sum() > sizes.sum():
            first = texts.data[texts.starts[long[0]] :][:_LONG_ROW]
            if strict and len(long) > 2 and not first.tobytes().isascii():
                raise ValueError(f"it leaves long rows as a single token. {_NO_SPACES}")
            # A block may be one row, and one web address says nothing of the rest.
            if len(long) > 2 or not first.tobytes().isascii():
                self._warned.get(None, self._warn)

    def _warn(self) -> None:
        cause = f"{self._label} leaves long rows as a single token."
        warnings.warn(DataWarning._of(cause, cause, _NO_SPACES), stacklevel=1)


@dataclass(frozen=True)
class WordTokenizer:
    rule: str | Callable[[str], Iterable[Any]]
    lower: bool = False
    ngrams: int = 1
    unsplit: UnsplitRows | None = field(default=None, compare=False, repr=False)

    def __call__(self, texts: pa.Array, lenient: bool = True) -> pa.Array:
        if isinstance(self.rule, str):
            return self.split(texts, lenient).to_arrow()
        rows = _call_on_each(self.rule, texts, self.lower)
        if self.unsplit:
            self.unsplit.check(Spans.of(as_text(texts)), Lists.of(rows).offsets)
        return Tokens.of(rows).with_ngrams(self.ngrams).to_arrow() if self.ngrams > 1 else rows

    def split(self, texts: pa.Array, lenient: bool = True) -> Tokens:
        """Apply a built-in rule. A null text has no tokens."""
        source = Spans.of(as_text(texts)).padded()
        english, words = self.rule == "basic_english", self.rule != "characters"
        size = int(source.ends[-1] - source.starts[0]) if len(texts) else 0
        room = size * 3 // 2 + len(texts) + 2 * WIDTH
        text, row_ends = np.empty(room, np.uint8), np.empty(len(texts), np.int32)
        splitting.normalise(
            *source, splitting.properties(), self.lower or english, words, english, text, row_ends
        )
        starts, ends = np.empty(room, np.int32), np.empty(room, np.int32)
        offsets = np.empty(len(texts) + 1, np.int32)
        if words:
            splitting.split_words(text, row_ends, english, starts, ends, offsets)
        else:
            splitting.split_characters(text, row_ends, starts, ends, offsets)
        if self.unsplit:
            self.unsplit.check(source, offsets, strict=english and not lenient)
        spans = Spans.over(text, starts[: offsets[-1]], ends[: offsets[-1]])
        return Tokens(spans, frozen(offsets)).with_ngrams(self.ngrams)


def _call_on_each(rule: Callable[[str], Iterable[Any]], texts: pa.Array, lower: bool) -> pa.Array:
    rows = []
    for text in until_stopped(as_text(texts).to_pylist()):
        tokens = [] if text is None else rule(text.lower() if lower else text)
        if isinstance(tokens, str | dict) or not isinstance(tokens, Iterable):
            raise TypeError(f"the tokenizer must return a list, but gave a {type(tokens).__name__}")
        rows.append(tokens if isinstance(tokens, list) else list(tokens))
    lists = pa.array(rows, pa.list_(pa.null()) if not any(rows) else None)
    lists.validate(full=True)  # the tokens may have been Arrow's own
    return lists
