"""Normalising by a table of characters, which is read off the engine as they turn up.

Only plain characters have an entry: those that neither join nor change their neighbours under any
normaliser that is `LOCAL`. A piece that holds another is left to the engine. The marks of scripts
such as Thai and Devanagari are plain where they follow a letter in their canonical order.
"""

import functools
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Bytes, Int8s
from ..._base.jit import WIDTH, kernel, load_word, store_word
from ..._base.utf8 import decode
from .words import (
    ANY,
    CODES,
    END,
    GAPS,
    HAN,
    NONE,
    PIECE,
    START,
    TOKEN,
    Characters,
    Edge,
    Unsupported,
    Words,
    fits,
)

# These change a character, or a letter with its marks, whatever lies beyond.
LOCAL = {"BertNormalizer", "Lowercase", "Nmt", "Precompiled", "StripAccents"}
LOCAL |= {"NFC", "NFD", "NFKC", "NFKD"}

# Each forms one grapheme with the character after it, and `Precompiled` goes by graphemes.
_PREPENDED = "\u0600\u0601\u0602\u0603\u0604\u0605\u06dd\u070f\u0890\u0891\u08e2\u0d4e"
_BETWEEN = "0~0"  # one call on many characters is far quicker than a call on each
_ENTRY = 16  # bytes of the table for each character
_GROWTH = 4  # an entry is at most this many times the size of its character
_WIDE = "\u0800"  # from here on, two characters are too long for `Precompiled` to take as one
# A character may follow one whose `order` is no more than its `bound`.
_NOT_PLAIN, _AFTER_LETTER, _ANYWHERE = 0, 254, 255


class _Table(NamedTuple):
    entries: Bytes
    sizes: Int8s
    orders: Bytes
    bounds: Bytes


class Spelling:
    def __init__(self, normalise: Callable[[list[str]], list[str]], by_graphemes: bool) -> None:
        self._normalise = normalise
        self._by_graphemes = by_graphemes
        self._table = _Table(
            np.zeros(CODES * _ENTRY + WIDTH, np.uint8),
            np.zeros(CODES, np.int8),
            np.zeros(CODES, np.uint8),
            np.zeros(CODES, np.uint8),
        )
        self._lasts = np.zeros(CODES, np.int32)  # how a text that ends so ends, or 0 if not known
        self._characters = Characters(self._learn)
        if not by_graphemes:  # `Precompiled` has a table, which may hold anything
            self._learn_han()

        both, carriage, feed = self._spelt(["\r\n", "\r", "\n"])  # the one grapheme of ASCII
        self._drops_feed = both != carriage + feed
        if self._drops_feed and both != carriage:
            self._table.bounds[ord("\r")] = _NOT_PLAIN
            self._lasts[ord("\r")] = 0

    def _spelt(self, texts: list[str]) -> list[str]:
        """Each as it comes out in the middle of a text."""
        [whole] = self._normalise([_BETWEEN.join(["", *texts, ""])])
        spelt = whole.split(_BETWEEN)[1:-1]
        if len(spelt) != len(texts):
            raise Unsupported("a normaliser that changes digits")
        return spelt

    def _learn(self, characters: list[str]) -> None:
        bounds = {each: bound for each in characters if (bound := _bound_of(each))}
        # Memory views are far quicker to index than arrays.
        entries, sizes, orders, own_bounds = (each.data for each in self._table)
        lasts = self._lasts.data
        for character, text in zip(bounds, self._spelt(list(bounds)), strict=True):
            code, spelt, bound = ord(character), text.encode(), bounds[character]
            if len(spelt) > _GROWTH * len(character.encode()):
                continue
            entries[code * _ENTRY : code * _ENTRY + len(spelt)] = spelt
            sizes[code] = len(spelt)
            own_bounds[code] = bound
            kept = text == character or not (text or self._by_graphemes)
            orders[code] = _order_of(character) if kept else _ANYWHERE
            if text and bound >= (_ANYWHERE if self._by_graphemes else _AFTER_LETTER):
                lasts[code] = ord(text[-1])

    def _learn_han(self) -> None:
        """All stay as they are, with or without spaces around them, so the first stands for all."""
        first = HAN.start
        self._characters.meet(np.array([first]))
        codes = np.arange(first, HAN.stop, dtype="<u4")
        spelt = np.frombuffer(codes.tobytes().decode("utf-32-le").encode(), np.uint8).reshape(-1, 3)
        entries = self._table.entries[: CODES * _ENTRY].reshape(CODES, _ENTRY)
        at = entries[first].tobytes().index(spelt[0].tobytes())
        for column in (entries, *self._table[1:], self._lasts):
            column[HAN] = column[first]
        entries[HAN, at : at + 3] = spelt
        if self._lasts[first] == first:
            self._lasts[HAN] = codes
        self._characters.take_for_met(HAN)

    def apply(self, words: Words) -> Words:
        self._characters.meet_those_in(words)
        text = words.room_for_text(_GROWTH)
        return words.rewritten(text, _spell(words, self._table, self._drops_feed, text))

    def cross(self, edge: Edge) -> None:
        gap = ord(edge.gap)
        self._characters.meet(np.append(edge.left, gap))
        if self._by_graphemes:
            unknown = (edge.left > 0xFFFF) & (self._lasts[edge.left] == 0)
            edge.join(edge.follows(set(_PREPENDED)) | unknown)
        # Whether a sigma is the last of its word may be judged across a full stop.
        if edge.gap in GAPS.replace(".", "") and self._table.sizes[gap] == 1 and self._lasts[gap]:
            edge.gap = chr(self._lasts[gap])
        else:
            edge.join()
        lasts = self._lasts[edge.left]
        edge.left = np.where(lasts == 0, ANY, lasts)


def _bound_of(character: str) -> int:
    if character.isascii() or HAN.start <= ord(character) < HAN.stop:
        return _ANYWHERE
    kind, once = unicodedata.category(character), unicodedata.ucd_3_2_0.category(character)
    parts = unicodedata.normalize("NFKD", character)
    # Every version of the engine knows what Unicode 3.2 held, if its class is still the same.
    if kind[0] != once[0]:
        emoji = kind == "So" and once == "Cn" and parts == character
        return _ANYWHERE if emoji else _NOT_PLAIN
    jamo = "\u1100" <= parts[0] <= "\u11ff" and not "가" <= character <= "힣"
    if kind[0] == "C" or jamo or character in _PREPENDED + "Σ":  # a last sigma has its own case
        return _NOT_PLAIN
    if kind[0] != "M" and unicodedata.category(parts[0])[0] != "M":
        return _ANYWHERE
    if not _WIDE <= character <= "\uffff" or parts[0] in _composing():
        return _NOT_PLAIN
    return unicodedata.combining(parts[0]) or _AFTER_LETTER


def _order_of(character: str) -> int:
    kind = unicodedata.category(character)
    carries = kind in ("Lo", "Mn", "Mc", "So") and character >= _WIDE and character != "\ufffd"
    if carries and unicodedata.is_normalized("NFKD", character):
        return max(unicodedata.combining(character), 1)
    return _ANYWHERE


@functools.cache
def _composing() -> set[str]:
    """The marks that can make one character with what precedes them. Kana are the last such."""
    forms = (unicodedata.decomposition(chr(code)).split() for code in range(0x3100))
    return {chr(int(form[1], 16)) for form in forms if len(form) == 2 and form[0][0] != "<"}


@kernel
def _spell(words: Words, table: _Table, drops_feed: bool, out: Bytes) -> int:
    text, rows, to = words.text, words.rows, 0
    for word in range(len(rows)):
        at, end = np.int64(rows[word, START]), rows[word, END]
        rows[word, START] = to
        plain = fits(out, to + _GROWTH * (end - at))
        if rows[word, TOKEN] != NONE and plain:
            out[to] = 0  # its text is of no more use, but it must not be empty
            to += 1
            at = end
        order = _ANYWHERE
        while at < end and plain:
            code, step = decode(text, at)
            at += step
            if code == 0x0D and drops_feed and at < end and text[at] == 0x0A:
                at += 1
            entry = np.uint64(code)
            plain = order <= table.bounds[entry]
            order = table.orders[entry]
            for i in range(0, _ENTRY, 8):
                store_word(out, to + i, load_word(table.entries, code * _ENTRY + i))
            to += table.sizes[entry]
        rows[word, END] = to
        words.sure[rows[word, PIECE]] &= plain
    return to
