"""The step that cuts words at added tokens."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Bools, Int32Grid, Int32s, Int64s, frozen
from ..._base.jit import kernel
from .trie import child, trie_of
from .words import END, NONE, PIECE, START, TOKEN, WHITE_SPACE, Edge, Unsupported, Words, put


class Token(NamedTuple):
    text: str
    id: int | None  # None for a special one that is not parsed. It still hides any that it overlaps
    lstrip: bool
    rstrip: bool
    single_word: bool


class Added:
    """Takes the leftmost and longest. A piece with a token that has flags is left to the engine."""

    def __init__(self, tokens: list[Token]) -> None:
        texts = [token.text for token in tokens]
        if not all(texts):
            raise Unsupported("an added token that is normalised to nothing")
        self._tokens = tokens
        self._pairs = {pair for text in texts for pair in pairwise(text)}
        self._trie = trie_of(texts, np.arange(len(texts)))
        self.first_bytes = np.zeros(256, np.bool_)
        self.first_bytes[[text.encode()[0] for text in texts]] = True
        self.last_characters = {text[-1] for text in texts}

        counts = Counter(texts)
        self._ids = np.full(len(tokens), NONE, np.int32)
        for index, token in enumerate(tokens):
            flagged = token.lstrip or token.rstrip or token.single_word
            if token.id is not None and not flagged and counts[token.text] == 1:
                self._ids[index] = token.id

    def apply(self, words: Words) -> Words:
        rows = words.room_for_rows()
        count = _cut_at_tokens(words, self.first_bytes, self._trie, frozen(self._ids), rows)
        return words.with_rows(rows[:count])

    def cross(self, edge: Edge) -> None:
        reaching = {before for before, after in self._pairs if after == edge.gap}
        for token in self._tokens:
            if token.lstrip or token.rstrip:
                reaching |= WHITE_SPACE
            if token.rstrip or (token.single_word and edge.gap not in WHITE_SPACE):
                reaching.add(token.text[-1])
            if token.single_word and token.text[0] == edge.gap:
                edge.join()
        edge.join(edge.follows(reaching))


@kernel
def _cut_at_tokens(words: Words, firsts: Bools, trie: Int64s, ids: Int32s, out: Int32Grid) -> int:
    text, rows, count = words.text, words.rows, 0
    for word in range(len(rows)):
        start, end = np.int64(rows[word, START]), np.int64(rows[word, END])
        piece, token = rows[word, PIECE], rows[word, TOKEN]
        at = start if token == NONE else end
        while at < end:
            longest, stop = NONE, at + 1
            if firsts[text[np.uint64(at)]]:
                node, i = 0, at
                while i < end and node != NONE:
                    node, found = child(trie, node, text[i])
                    i += 1
                    if found != NONE:
                        longest, stop = found, i
            if longest != NONE:
                words.sure[piece] &= ids[longest] != NONE
                count = put(out, count, start, at, piece, NONE)
                count = put(out, count, at, stop, piece, max(ids[longest], 0))
                start = stop
            at = stop
        count = put(out, count, start, end, piece, token)
    return count
