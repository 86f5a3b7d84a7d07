"""Byte-pair encoding, over bytes as in GPT-2 or over characters as in Llama 2."""

import re
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Int32Grid, Int32s, Spans, offsets_of, strings
from ..._base.jit import ONE, VECTOR, inline, kernel
from ..._base.utf8 import decode
from ..table import TokenTable
from .config import Config
from .merging import GROUP, MOST_SYMBOLS, Merges, Work, merge_all, open_word, write_word
from .ranks import Ranks
from .words import ANY, END, NONE, PIECE, START, TOKEN, Edge, Unsupported, Words

_BYTE = re.compile(r"<0x[0-9A-F]{2}>$")


class _Alphabet(NamedTuple):
    """The id of each character and byte, or NONE. The last entry is for all later characters."""

    inner: Int32s
    final: Int32s  # at the end of a word
    bytes: Int32s  # empty unless unknown characters fall back to these
    unknown: int
    fuses: bool  # whether unknown neighbours become one


class Bpe:
    name = "BPE"

    def __init__(self, model: Config) -> None:
        vocab, unknown = model["vocab"], model.get("unk_token")
        if model.get("continuing_subword_prefix") or (unknown and unknown not in vocab):
            raise Unsupported("a prefix within words, or an unknown token that has no id")
        self._suffix = model.get("end_of_word_suffix") or ""
        if self._suffix and model.get("byte_fallback"):
            raise Unsupported("a suffix that may fall back to bytes")
        fallback = [f"<0x{byte:02X}>" for byte in range(256) if model.get("byte_fallback")]
        self._alphabet = _Alphabet(
            _ids_by_code(vocab, ""),
            _ids_by_code(vocab, self._suffix),
            np.array([vocab.get(token, NONE) for token in fallback], np.int32),
            vocab[unknown] if unknown else NONE,
            bool(model.get("fuse_unk")),
        )

        merges = [each.split(" ") if isinstance(each, str) else each for each in model["merges"]]
        pairs = np.fromiter(map(vocab.__getitem__, chain.from_iterable(merges)), np.int64)
        results = np.fromiter(map(vocab.__getitem__, map("".join, merges)), np.int32)
        self._merges = Merges(Ranks.of(pairs[::2], pairs[1::2]), results)
        self._vocab, self._pairs, self._unknown = vocab, pairs.reshape(-1, 2), unknown
        self._seams: dict[str, tuple[set[str], bool]] = {}
        self._ignores_merges = bool(model.get("ignore_merges"))  # for a word that is a token
        self._whole, self._whole_ids = self._whole_words()

    def _whole_words(self) -> tuple[TokenTable, Array]:
        """The words that become one token, and their ids and then NONE. Most words are such."""
        vocab = self._vocab
        suffix = "" if self._ignores_merges else self._suffix
        tokens = [token for token in vocab if token.endswith(suffix) and token != suffix]
        spelt = Spans.of(strings(token.removesuffix(suffix) for token in tokens)).padded()
        own = np.array([vocab[token] for token in tokens], np.int32)
        whole = np.ones(len(tokens), np.bool_)
        if tokens and not self._ignores_merges:
            words = Words.of(spelt)
            ids = np.zeros(words.size + VECTOR, np.int32)
            lengths = np.zeros(len(tokens), np.int32)
            self._merged(words, ids, lengths)
            whole = (lengths == 1) & (ids[offsets_of(lengths)[:-1]] == own)
        table = TokenTable(len(tokens))
        table.add(Spans.over(spelt.data, spelt.starts[whole], spelt.ends[whole]))
        return table, np.append(own[whole], np.int32(NONE))

    def encode(self, words: Words, ids: Array, lengths: Array) -> int:
        numbers, _ = self._whole.look_up(words.spans(), -1)
        _label_whole(numbers, self._whole_ids, words.rows)
        return self._merged(words, ids, lengths)

    def _merged(self, words: Words, ids: Array, lengths: Array) -> int:
        return _bpe(words, self._alphabet, self._merges, Work.empty(), ids, lengths)

    def cross(self, edge: Edge) -> None:
        """The first merge over the edge would join a token that ends there to one that starts."""
        if self._suffix or self._ignores_merges or edge.gap not in self._vocab:
            edge.join()
            return
        if edge.gap not in self._seams:
            self._seams[edge.gap] = self._seam(edge.gap)
        lasts, joins_unknown = self._seams[edge.gap]
        inner = self._alphabet.inner
        unknown = inner[np.minimum(edge.left, len(inner) - 1)] == NONE
        edge.join(edge.follows(lasts) | (unknown | (edge.left == ANY)) & joins_unknown)

    def _seam(self, gap: str) -> tuple[set[str], bool]:
        """The characters that may merge with the gap, and whether an unknown one may."""
        starting = [index for token, index in self._vocab.items() if token.startswith(gap)]
        before = self._pairs[np.isin(self._pairs[:, 1], starting), 0]
        tokens = [self._tokens[index] for index in before.tolist()]
        stand_ins = (_BYTE.search(each) or each.endswith(self._unknown or " ") for each in tokens)
        all_bytes = (self._alphabet.bytes != NONE).sum() == 256
        dropped = not (self._unknown or all_bytes)
        return {each[-1] for each in tokens}, dropped or any(stand_ins)

    @cached_property
    def _tokens(self) -> dict[int, str]:
        return {index: token for token, index in self._vocab.items()}


def _ids_by_code(vocab: dict[str, int], suffix: str) -> Array:
    size = 1 + len(suffix)
    singles = [token for token in vocab if len(token) == size and token.endswith(suffix)]
    codes = [ord(token[0]) for token in singles]
    ids = np.full(max(codes, default=0) + 2, NONE, np.int32)
    ids[codes] = [vocab[token] for token in singles]
    return ids


@inline
def _symbols(
    text: Array, at: int, end: int, alphabet: _Alphabet, symbols: Array, first: int
) -> int:
    """Write the ids of a word's characters, and return how many. NONE if only the engine knows."""
    count = np.uint64(first)
    fusing = False
    while at < end:
        code, size = decode(text, at)
        table = alphabet.inner if at + size < end else alphabet.final
        found = table[np.uint64(min(code, len(table) - 1))]
        if found != NONE:
            symbols[count] = found
            count += ONE
        elif len(alphabet.bytes):
            for i in range(at, at + size):
                symbols[count] = alphabet.bytes[text[i]]
                if symbols[count] == NONE:
                    return NONE
                count += ONE
        elif alphabet.unknown == NONE:
            return NONE
        elif not fusing:
            symbols[count] = alphabet.unknown
            count += ONE
        fusing = found == NONE and alphabet.fuses
        at += size
    return np.int64(count) - first  # type: ignore[return-value]


@kernel
def _label_whole(numbers: Int32s, ids: Int32s, rows: Int32Grid) -> None:
    for word in range(len(rows)):
        token = rows[word, TOKEN]
        rows[word, TOKEN] = ids[numbers[word]] if token == NONE else token


@inline
def _open_group(
    words: Words, start: int, alphabet: _Alphabet, merges: Merges, work: Work
) -> tuple[int, int]:
    """From word `start` on. Return the word at which it stops, and how many it has opened."""
    rows = words.rows
    stop, first, opened = start, 0, 0
    while stop < len(rows) and first < GROUP:
        word = np.uint64(stop)
        stop += 1
        if rows[word, TOKEN] != NONE:
            continue
        at, end = rows[word, START], rows[word, END]
        size = NONE
        if end - at <= MOST_SYMBOLS:
            size = _symbols(words.text, at, end, alphabet, work.symbols, first + 1)
        if size == NONE:
            words.sure[rows[word, PIECE]] = False
            continue
        rows[word, START] = first  # its text is of no more use
        first = open_word(work, merges, opened, first, size)
        opened += 1
    return stop, opened


@kernel
def _bpe(
    words: Words, alphabet: _Alphabet, merges: Merges, work: Work, ids: Int32s, lengths: Int32s
) -> int:
    rows = words.rows
    count = start = 0
    while start < len(rows):
        stop, opened = _open_group(words, start, alphabet, merges, work)
        merge_all(work, merges, opened)
        for word in range(np.uint64(start), np.uint64(stop)):
            before = count
            piece = np.uint64(rows[word, PIECE])
            if rows[word, TOKEN] != NONE:
                ids[np.uint64(count)] = rows[word, TOKEN]
                count += 1
            elif words.sure[piece]:
                count = write_word(work, rows[word, START], ids, count)
            lengths[piece] += count - before
        start = stop
    return count
