"""The steps that put a mark before each word, or write its bytes as other characters."""

from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from ..._base.arrays import Bytes, Int8s, frozen
from ..._base.jit import WIDTH, kernel, load_word, store_word
from .words import ANY, END, NONE, PIECE, START, TOKEN, Edge, Unsupported, Words, fits

_ENTRY = 4  # bytes in the longest character

# In byte-level BPE a byte that prints stands for itself, and the others for those from U+0100 on.
_HIDDEN = [byte for byte in range(256) if byte == 0x20 or not chr(byte).isprintable()]
BYTE_LEVEL = {byte: chr(byte) for byte in range(256)}
BYTE_LEVEL |= {byte: chr(0x100 + n) for n, byte in enumerate(_HIDDEN)}


class When(IntEnum):
    """Which words get the mark."""

    NEVER = 0
    ALWAYS = 1
    IF_MISSING = 2
    IF_MISSING_AT_START = 3  # of the whole text


class Marking:
    """`changes` gives a character for all bytes, or for some of those of ASCII."""

    def __init__(
        self, changes: Mapping[int, str], mark: str = " ", when: When = When.NEVER
    ) -> None:
        if any(len(each) != 1 for each in [mark, *changes.values()]):
            raise Unsupported(mark)
        self._changes, self._mark, self._when = changes, mark, when
        spelt = [
            changes[byte].encode() if byte in changes else bytes([byte]) for byte in range(256)
        ]
        spelt.append(mark.encode())  # as if it were byte 256
        entries = b"".join(each.ljust(_ENTRY) for each in spelt) + bytes(WIDTH)
        self._entries = frozen(np.frombuffer(entries, np.uint8))
        self._sizes = frozen(np.array(list(map(len, spelt)), np.int8))

    def apply(self, words: Words) -> Words:
        text = words.room_for_text(_ENTRY, _ENTRY)
        return words.rewritten(
            text, _mark(words, self._entries, self._sizes, int(self._when), text)
        )

    def cross(self, edge: Edge) -> None:
        lasts = (
            ANY if code == ANY else self._changed(chr(code), -1) for code in edge.left.tolist()
        )
        edge.left = np.fromiter(lasts, np.int64, len(edge.left))
        edge.gap = chr(self._changed(edge.gap, 0))
        # A piece must start with the mark. If it gets one anyway, `Cuts` leaves that one out.
        if self._when != When.NEVER:
            edge.join(edge.gap != self._mark)

    def _changed(self, character: str, side: int) -> int:
        return ord(self._changes.get(character.encode()[side], character))


@kernel
def _mark(words: Words, entries: Bytes, sizes: Int8s, when: int, out: Bytes) -> int:
    text, rows, to = words.text, words.rows, 0
    for word in range(len(rows)):
        start, end, piece = rows[word, START], rows[word, END], rows[word, PIECE]
        rows[word, START] = to
        if not fits(out, to + _ENTRY * (end - start + 1)):
            words.sure[piece] = False
            end = start

        wanted = when != When.NEVER.value and start < end and rows[word, TOKEN] == NONE
        if when == When.IF_MISSING_AT_START.value:
            wanted &= word == 0 or rows[word - 1, PIECE] != piece
        if wanted and when != When.ALWAYS.value:
            missing = False
            for i in range(sizes[256]):
                byte = entries[_ENTRY * text[start] + i] if text[start] < 0x80 else text[start + i]
                missing |= byte != entries[_ENTRY * 256 + i]
            wanted = missing
        if wanted:
            store_word(out, to, load_word(entries, _ENTRY * 256))
            to += sizes[256]

        for at in range(np.uint64(start), np.uint64(end)):
            byte = text[at]
            store_word(out, to, load_word(entries, _ENTRY * byte))
            to += sizes[byte]
        rows[word, END] = to
    return to
