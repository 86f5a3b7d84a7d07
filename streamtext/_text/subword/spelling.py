"""Normalising pieces by a table of characters, which is read off the engine as they turn up.

Only plain characters have an entry: those that neither join nor change their neighbours under any
normaliser that `cuts` calls local. A piece that holds another is left to the engine.
"""

import json
import os
import threading
import unicodedata
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..._base.arrays import Array, Bools, Bytes, Int8s, Int32s, Int64s, Spans, frozen
from ..._base.jit import WIDTH, copy_vector, inline, kernel
from ..._base.threads import Memo
from ..._base.utf8 import decode
from .config import Config
from .cuts import PLANE, PREPENDED
from .links import NONE, child, trie_of

SPACE = ord(" ")
OTHER, LETTER, NUMBER, BLANK = range(4)  # the classes of GPT-2's pattern

Encode = Callable[[list[str]], list[list[int]]]

_UNREAD, _NOT_PLAIN = -1, -2  # in place of a size
_ENTRY = 16  # bytes of the table for each character
_GROWTH = 4  # an entry is at most this many times the size of its character


class Spy:
    """Tokenizers whose ids show what another's parts do, as 1.x cannot run a part alone."""

    def __init__(self, config: Config, build: Callable[[str], Encode]) -> None:
        self._normalizer, self._build = config.get("normalizer"), build

    def _with(self, **parts: Any) -> Encode:
        unused = ["normalizer", "pre_tokenizer", "post_processor", "decoder"]
        empty: Config = {"version": "1.0", "added_tokens": [], **dict.fromkeys(unused)}
        return self._build(json.dumps(empty | parts))

    @cached_property
    def _bytes(self) -> Encode:
        vocab = {f"<0x{byte:02X}>": byte for byte in range(256)}
        model = {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True}
        return self._with(normalizer=self._normalizer, model=model)

    def normalised(self, texts: list[str]) -> list[str]:
        """Each as it comes out in the middle of a text."""
        if self._normalizer is None:
            return texts
        return [bytes(ids[1:-1]).decode() for ids in self._bytes([f"0{t}0" for t in texts])]

    def spacing(self, pre_tokenizer: Config) -> Callable[[list[str]], list[str]]:
        """A function that normalises texts, and has a space wherever they would be split."""
        model = {"type": "WordPiece", "vocab": {"?": 0}, "unk_token": "?"}
        model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 9}  # type: ignore[dict-item]
        words = self._with(pre_tokenizer=pre_tokenizer, model=model)

        def spaced(texts: list[str]) -> list[str]:
            texts = self.normalised(texts)
            found = list(set("".join(texts)))
            counts = map(len, words([f"0{each}0" for each in found]))
            forms = {ord(c): (c, " ", f" {c} ")[n - 1] for c, n in zip(found, counts, strict=True)}
            return [text.translate(forms) for text in texts]

        return spaced


def _is_plain(character: str) -> bool:
    if character.isascii():
        return True
    # Every version of the engine knows what Unicode 3.2 held, if its class is still the same.
    kind = unicodedata.category(character)[0]
    if kind not in "LNPSZ" or kind != unicodedata.ucd_3_2_0.category(character)[0]:
        return False
    first = unicodedata.normalize("NFKD", character)[0]
    jamo = "\u1100" <= first <= "\u11ff" and not "가" <= character <= "힣"
    mark = unicodedata.category(first)[0] == "M"
    return not (jamo or mark or character in PREPENDED + "Σ")  # a last sigma has its own lower case


def _class_of(character: str) -> int:
    kind = unicodedata.category(character)[0]
    blank = kind == "Z" or character in "\t\n\v\f\r"
    return BLANK if blank else {"L": LETTER, "N": NUMBER}.get(kind, OTHER)


class Spelling:
    def __init__(
        self, spell: Callable[[list[str]], list[str]], added: list[str], refused: str = ""
    ) -> None:
        """Pieces whose spelling holds an `added` token or a `refused` character get none."""
        self._spell, self._refused, self._lock = spell, set(refused), Memo[threading.Lock]()
        self._sizes = np.full(PLANE + 1, _UNREAD, np.int8)
        self._sizes[PLANE] = _NOT_PLAIN
        self._table = np.zeros(PLANE * _ENTRY + WIDTH, np.uint8)
        self.classes = np.zeros(PLANE, np.uint8)
        # Without their spaces they match more than the engine's would, which is safe.
        keys = [each.replace(" ", "") for each in spell(added)] if added else []
        self._added, self._guards = trie_of(keys, np.zeros(len(keys))), bool(keys)
        self.usable = all(keys)
        self._read(list(range(0x80)))

    def _read(self, codes: list[int]) -> None:
        plain = list(filter(_is_plain, map(chr, codes)))
        sizes = dict.fromkeys(codes, _NOT_PLAIN)
        for character, text in zip(plain, self._spell(plain) if plain else (), strict=True):
            code, spelt = ord(character), text.encode()
            fits = len(spelt) <= _GROWTH * len(character.encode())
            if fits and self._refused.isdisjoint(text):
                self._table.data[code * _ENTRY : code * _ENTRY + len(spelt)] = spelt
                sizes[code] = len(spelt)
                for each in text:
                    self.classes[min(ord(each), PLANE - 1)] = _class_of(each)
        self._sizes[codes] = list(sizes.values())

    def apply(self, pieces: Spans, size: int) -> tuple[Spans, Array]:
        """The spelling of pieces that hold `size` bytes, and whether each has one."""
        count = len(pieces.starts)
        out, bounds = np.empty(_GROWTH * size + 2 * WIDTH, np.uint8), np.empty(count + 1, np.int32)
        spelt, unread = np.empty(count, np.bool_), np.empty(size, np.int32)
        tables = self._sizes, self._table, self._added, self._guards
        while found := _spell(pieces, *tables, out, bounds, spelt, unread):
            with self._lock.get(os.getpid(), threading.Lock):
                codes = np.unique(unread[:found])
                self._read(codes[self._sizes[codes] == _UNREAD].tolist())
        bounds = frozen(bounds)
        return Spans(frozen(out), bounds[:-1], bounds[1:]), spelt


@kernel
def _spell(
    pieces: Spans,
    sizes: Int8s,
    table: Bytes,
    added: Int64s,
    guards: bool,
    out: Bytes,
    bounds: Int32s,
    spelt: Bools,
    unread: Int32s,
) -> int:
    """Returns how many characters it listed in `unread`. The rest counts only if that is 0."""
    to = missing = bounds[0] = 0
    for piece in range(len(spelt)):
        at, plain = np.int64(pieces.starts[piece]), True
        while at < pieces.ends[piece]:
            code, step = decode(pieces.data, at)
            at += step
            size = sizes[min(code, PLANE)]
            if size >= 0:
                copy_vector(out, to, table, code * _ENTRY, False)
                to += size
            else:
                plain, unread[missing] = False, code
                missing += size == _UNREAD
        spelt[piece] = plain and not (guards and _holds(added, out, bounds[piece], to))
        bounds[piece + 1] = to
    return missing


@inline
def _holds(trie: Array, text: Array, start: int, end: int) -> bool:
    for first in range(start, end):
        node = 0
        for at in range(first, end):
            if text[at] != SPACE:
                node, found = child(trie, node, text[at])
                if found != NONE:
                    return True
            if node <= 0:
                break
    return False
