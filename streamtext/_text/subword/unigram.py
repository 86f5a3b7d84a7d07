"""Unigram, as in T5 and XLM-R."""

from typing import Annotated, NamedTuple

import numpy as np
from numba import types

from ..._base.arrays import Array, Float64s, Int32s, Int64s, frozen
from ..._base.jit import either, inline, kernel
from .config import Config
from .trie import child, trie_of
from .words import END, ID_BITS, NONE, PIECE, START, TOKEN, Edge, Unsupported, Words

_UNKNOWN_PENALTY = 10.0  # the engine's score for an unknown character, below the lowest
# Versions of the engine round scores differently, so two paths this close are left to it.
_TIE = 1e-6
_BEST, _SECOND = range(2)  # of the paths to each place in a word

_Scores = Annotated[Array, types.float64[:, ::1]]


class _Tokens(NamedTuple):
    trie: Int64s
    scores: Float64s  # by one more than the id, after one for what is no token
    unknown: int
    penalty: float
    falls_back: bool  # to bytes, for what is unknown. That is left to the engine


class Unigram:
    name = "Unigram"

    def __init__(self, model: Config) -> None:
        if model.get("unk_id") is None:
            raise Unsupported("no token for unknown characters")
        vocab = model["vocab"]
        scores = frozen(np.array([-np.inf, *(score for _, score in vocab)], np.float64))
        self._tokens = _Tokens(
            trie_of([token for token, _ in vocab], np.arange(len(vocab))),
            scores,
            model["unk_id"],
            float(scores[1:].min()) - _UNKNOWN_PENALTY,
            bool(model.get("byte_fallback")),
        )

    def encode(self, words: Words, ids: Array, lengths: Array) -> int:
        places = words.longest + 1
        scores = np.empty((places, 2))
        paths = np.empty(places, np.int64)  # where the best path's last token starts, and its id
        return _unigram(words, self._tokens, scores, paths, ids, lengths)

    def cross(self, edge: Edge) -> None:
        edge.join()  # even where no token crosses it, as what came before changes how sums round


@inline
def _offer(scores: Array, paths: Array, end: int, score: float, path: int) -> None:
    """With no branch, as none could be predicted."""
    place = np.uint64(end)
    best = scores[place, _BEST]
    paths[place] = either(score > best, path, paths[place])
    scores[place, _BEST] = max(score, best)
    scores[place, _SECOND] = max(scores[place, _SECOND], min(score, best))


@inline
def _search(text: Array, at: int, size: int, tokens: _Tokens, scores: Array, paths: Array) -> None:
    """Viterbi's search over one word."""
    for i in range(np.uint64(size + 1)):
        scores[i, _BEST] = scores[i, _SECOND] = -np.inf
    scores[0, _BEST] = 0.0
    start = 0
    while start < size:
        after = start + 1
        while (text[np.uint64(at + after)] & 0xC0 == 0x80) & (after < size):
            after += 1
        before = scores[np.uint64(start), _BEST]
        node, known = 0, False
        for end in range(start + 1, size + 1):
            node, found = child(tokens.trie, node, text[np.uint64(at + end - 1)])
            if node == NONE:
                break
            score = before + tokens.scores[np.uint64(found + 1)]
            _offer(scores, paths, end, score, start << ID_BITS | found)
            known |= (end == after) & (found != NONE)
        if not known:
            _offer(scores, paths, after, before + tokens.penalty, start << ID_BITS | tokens.unknown)
        start = after


@kernel
def _unigram(
    words: Words, tokens: _Tokens, scores: _Scores, paths: Int64s, ids: Int32s, lengths: Int32s
) -> int:
    """Unknown neighbours become one."""
    rows, count = words.rows, 0
    for word in range(len(rows)):
        piece, first = rows[word, PIECE], count
        size = int(rows[word, END] - rows[word, START])
        if rows[word, TOKEN] != NONE:
            ids[count] = rows[word, TOKEN]
            count += 1
            size = 0
        _search(words.text, rows[word, START], size, tokens, scores, paths)
        while size:
            found, best = paths[size] & (1 << ID_BITS) - 1, scores[size, _BEST]
            unknown = found == tokens.unknown
            if best - scores[size, _SECOND] <= _TIE * abs(best) or (unknown and tokens.falls_back):
                words.sure[piece] = False
            if count == first or not unknown or ids[count - 1] != tokens.unknown:
                ids[count] = found
                count += 1
            size = paths[size] >> ID_BITS
        for i in range((count - first) // 2):
            ids[first + i], ids[count - 1 - i] = ids[count - 1 - i], ids[first + i]
        lengths[piece] += count - first
    return count
