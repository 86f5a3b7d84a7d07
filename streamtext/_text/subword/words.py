"""What the steps of a tokenizer pass on: the words of some pieces, and the edge at a cut."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import filterfalse
from typing import NamedTuple, Protocol

import numpy as np

from ..._base.arrays import Array, Bools, Bytes, Int32Grid, Int32s, Spans, frozen
from ..._base.jit import WIDTH, between, inline, kernel, lowest_bit
from ..._base.threads import Memo
from ..._base.utf8 import decode

ID_BITS = 20  # of an id or a rank, so that three fit in a word
NO_ID = (1 << ID_BITS) - 1  # more than any of those
NONE = -1

ANY = 0x110000  # in place of a code point, a character that is not known
CODES = ANY + 1  # entries in a table of characters. It takes memory only where it is touched
START, END, PIECE, TOKEN = range(4)  # the columns of `Words.rows`

# What a piece may start with. No mark can make one character with any of these.
BLANKS, SIGNS = " \t\n\r", "()*+,-./_"
GAPS = BLANKS + SIGNS
WHITE_SPACE = frozenset(filter(str.isspace, map(chr, range(0x3001)))) - set("\x1c\x1d\x1e\x1f")

# Most of the characters ever met. Each range is of plain letters in every version of Unicode.
HAN = slice(0x4E00, 0x9FA6)
HANGUL = slice(0xAC00, 0xD7A4)


class Unsupported(Exception):
    """A part of the tokenizer that only its engine can run."""


class Words(NamedTuple):
    """Ranges of text[:size], in order. A word with a TOKEN, such as an added token, has that id."""

    text: Bytes  # padded
    size: int
    rows: Int32Grid
    sure: Bools  # for each piece. A step takes this mark off one that it leaves to the engine

    @classmethod
    def of(cls, pieces: Spans) -> "Words":
        """From padded pieces that lie end to end, from the start of their buffer."""
        count = len(pieces.starts)
        rows = np.empty((count, 4), np.int32)
        words = cls(pieces.data, pieces.ends.item(-1), rows, np.empty(count, np.bool_))
        _one_for_each(pieces, words)
        return words

    def spans(self) -> Spans:
        return Spans.over(self.text, self.rows[:, START].copy(), self.rows[:, END].copy())

    def room_for_rows(self) -> Array:
        return np.empty((self.size + len(self.rows), 4), np.int32)

    def room_for_text(self, growth: int, extra: int = 0) -> Array:
        """For words that grow that many times, and by `extra` bytes. See `fits`."""
        size = growth * self.size + extra * len(self.rows) + 2 * WIDTH
        return np.empty(min(size, 2**31 - 1), np.uint8)

    def rewritten(self, text: Array, size: int) -> "Words":
        return Words(frozen(text), size, self.rows, self.sure)

    def with_rows(self, rows: Array) -> "Words":
        return Words(self.text, self.size, rows, self.sure)

    @property
    def longest(self) -> int:
        return int((self.rows[:, END] - self.rows[:, START]).max(initial=0))


@inline
def fits(text: Array, end: int) -> bool:
    return end + WIDTH <= len(text)


@inline
def put(rows: Array, count: int, start: int, end: int, piece: int, token: int) -> int:
    """Add a row unless it is empty, and return how many there are."""
    row = np.uint64(count)
    rows[row, START] = start
    rows[row, END] = end
    rows[row, PIECE] = piece
    rows[row, TOKEN] = token
    return count + (start < end)


@kernel
def _one_for_each(pieces: Spans, words: Words) -> None:
    for piece in range(len(words.rows)):
        put(words.rows, piece, pieces.starts[piece], pieces.ends[piece], piece, NONE)
        words.sure[piece] = True


@dataclass
class Edge:
    """Cuts between each of some characters and one `gap`, as the steps so far have left them."""

    left: Array  # code points, or ANY
    gap: str
    joined: Array  # where a step could give other words for the two sides apart
    parted: Array  # where a step is sure to end a word, so that later ones cannot matter

    def join(self, where: Array | bool = True) -> None:
        self.joined |= where & ~self.parted

    def follows(self, characters: set[str] | frozenset[str]) -> Array:
        """Where the character on the left may be one of these."""
        codes = [*map(ord, characters), ANY] if characters else []
        return np.isin(self.left, codes)


class Step(Protocol):
    def apply(self, words: Words) -> Words:
        """It may change the rows that it is given."""

    def cross(self, edge: Edge) -> None:
        """Update the edge with what this step does there."""


class Characters:
    """Has a step's tables filled in as characters turn up, since asking the engine takes time."""

    def __init__(self, learn: Callable[[list[str]], None]) -> None:
        self._learn = learn
        self._lock = Memo[threading.Lock]()
        self._met = np.zeros(CODES, np.bool_)
        self._met[ANY] = True
        self.meet(np.arange(0x80))

    def meet(self, codes: Array) -> None:
        if not self._met[codes].all():
            self._meet_new(codes[~self._met[codes]])

    def take_for_met(self, codes: slice) -> None:
        """The step has filled these in by itself."""
        self._met[codes] = True

    def _meet_new(self, codes: Array) -> None:
        met = self._met.data
        with self._lock.get(os.getpid(), threading.Lock):
            if new := sorted(filterfalse(met.__getitem__, set(codes.tolist()))):
                self._learn(list(map(chr, new)))
                for code in new:
                    met[code] = True

    def meet_those_in(self, words: Words) -> None:
        codes = np.empty(words.size // 2, np.int32)
        if count := _unmet(words.text, words.size, self._met, codes):
            self._meet_new(codes[:count])


@kernel
def _unmet(text: Bytes, size: int, met: Bools, codes: Int32s) -> int:
    at = count = 0
    while at < size:
        if text[at] < 0x80:
            at += lowest_bit(between(text, at, 0x80, 0xFF))
        else:
            code, step = decode(text, at)
            codes[count] = code
            count += not met[code]
            at += step
    return count
