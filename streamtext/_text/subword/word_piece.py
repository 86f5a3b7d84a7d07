"""WordPiece, as in BERT."""

import numpy as np

from ..._base.arrays import Array, Bytes, Int32s, Int64s
from ..._base.jit import kernel
from .config import Config
from .trie import child, trie_of
from .words import END, NONE, PIECE, START, TOKEN, Edge, Unsupported, Words


class WordPiece:
    name = "WordPiece"

    def __init__(self, model: Config) -> None:
        vocab = model["vocab"]
        if model["unk_token"] not in vocab:
            raise Unsupported("no token for unknown words")
        self._trie = trie_of(vocab, np.fromiter(vocab.values(), np.int64))
        self._prefix = np.frombuffer(model["continuing_subword_prefix"].encode(), np.uint8)
        self._unknown = vocab[model["unk_token"]]
        self._most = min(model["max_input_chars_per_word"], 2**31)

    def encode(self, words: Words, ids: Array, lengths: Array) -> int:
        return _word_piece(words, self._trie, self._prefix, self._unknown, self._most, ids, lengths)

    def cross(self, edge: Edge) -> None:
        edge.join()


@kernel
def _word_piece(
    words: Words, trie: Int64s, prefix: Bytes, unknown: int, most: int, ids: Int32s, lengths: Int32s
) -> int:
    """Take the longest token that matches, again and again. A word that gets stuck is unknown."""
    text, rows, count, inner = words.text, words.rows, 0, 0
    for byte in prefix:
        inner = child(trie, inner, byte)[0] if inner != NONE else NONE
    for word in range(len(rows)):
        at, end = int(rows[word, START]), int(rows[word, END])
        first, root, characters = count, 0, 0
        if rows[word, TOKEN] != NONE:
            ids[count] = rows[word, TOKEN]
            count += 1
            at = end
        if end - at > most:
            for i in range(at, end):
                characters += text[i] & 0xC0 != 0x80
        while at < end:
            node, longest, i = root, NONE, at
            while i < end and node != NONE and characters <= most:
                node, found = child(trie, node, text[np.uint64(i)])
                i += 1
                if found != NONE:
                    longest, at = found, i
            if longest == NONE:
                longest, count, at = unknown, first, end
            ids[count] = longest
            count, root = count + 1, inner
        lengths[rows[word, PIECE]] += count - first
    return count
