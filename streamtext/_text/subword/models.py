"""WordPiece, Unigram and byte-level BPE, for pieces of plain characters.

Each kernel takes spelt pieces, and writes their ids end to end with their offsets. It skips a piece
that is not marked `done`, and takes the mark off one whose ids it cannot be sure of.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Bools, Bytes, Float64s, Int32Grid, Int32s, Int64s, Spans, frozen
from ..._base.jit import inline, kernel
from ..._base.utf8 import decode
from .config import Config, kinds, parts
from .cuts import LOCAL
from .links import ID_BITS, NONE, child, rank, ranks_of, trie_of
from .spelling import BLANK, NUMBER, SPACE, Spelling, Spy

_LONGEST = 1024  # bytes in a word. Merging takes time by the square of this
_UNKNOWN_PENALTY = 10.0  # the engine's score for an unknown character, below the lowest
# Versions of the engine round scores differently, so two paths this close are left to it.
_TIE = 1e-6


class Model(NamedTuple):
    name: str
    spelling: Spelling
    run: Callable[..., None]

    @classmethod
    def of(cls, config: Config, added: list[str], spy: Spy) -> "Model | None":
        """For a tokenizer whose cuts are proved, if there is a kernel for its parts."""
        model, steps = config["model"], parts(config, "pre_tokenizer")
        normalizers, last = set(kinds(parts(config, "normalizer"))), steps[-1]
        vocab = model["vocab"]
        top = max(vocab.values()) if isinstance(vocab, dict) else len(vocab)
        if max(top, len(model.get("merges", ()))) >= 1 << ID_BITS or not normalizers <= LOCAL:
            return None
        if "merges" in model:
            affixes = "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"
            if kinds(steps) not in (["ByteLevel"], ["Digits", "ByteLevel"]) or normalizers:
                return None
            if last.get("add_prefix_space", True) or any(map(model.get, affixes)):
                return None
            if steps[1:] and not steps[0].get("individual_digits"):
                return None
            spelling = Spelling(spy.normalised, added)
            made = cls("BPE", spelling, _bpe_of(model, spelling.classes, len(steps) > 1))
        elif "max_input_chars_per_word" in model:
            if kinds(steps) not in (["BertPreTokenizer"], ["WhitespaceSplit"]):
                return None
            if model["unk_token"] not in vocab:
                return None
            made = cls("WordPiece", Spelling(spy.spacing(last), added), _word_piece_of(model))
        elif isinstance(vocab, list) and kinds(steps) == ["WhitespaceSplit", "Metaspace"]:
            if not last.get("add_prefix_space", True) or last.get("prepend_scheme") == "never":
                return None
            if model.get("unk_id") is None or model.get("byte_fallback"):
                return None
            spelling = Spelling(spy.spacing(steps[0]), added, last["replacement"])
            made = cls("Unigram", spelling, _unigram_of(model, last["replacement"]))
        else:
            return None
        return made if made.spelling.usable else None

    def encode(self, pieces: Spans, size: int) -> tuple[Array, Array, Array]:
        """Ids and offsets for pieces that hold `size` bytes, and which of them are done."""
        spelt, done = self.spelling.apply(pieces, size)
        ids = np.empty(spelt.ends.item(-1) + len(done), np.int32)
        offsets = np.zeros(len(done) + 1, np.int32)
        self.run(spelt, done, ids, offsets, np.empty((4, _LONGEST + 8), np.int32))
        return ids[: offsets[-1]], offsets, done


@inline
def _next_word(text: Array, at: int, end: int) -> tuple[int, int]:
    while at < end and text[at] == SPACE:
        at += 1
    stop = at
    while stop < end and text[stop] != SPACE:
        stop += 1
    return at, stop


def _word_piece_of(model: Config) -> Callable[..., None]:
    vocab = model["vocab"]
    trie = trie_of(vocab, np.fromiter(vocab.values(), np.int64))
    prefix = np.frombuffer(model["continuing_subword_prefix"].encode(), np.uint8)
    most = min(model["max_input_chars_per_word"], 2**31)
    return partial(_word_piece, trie, prefix, vocab[model["unk_token"]], most)


@kernel
def _word_piece(
    trie: Int64s,
    prefix: Bytes,
    unknown: int,
    most: int,
    pieces: Spans,
    done: Bools,
    ids: Int32s,
    offsets: Int32s,
    _: Int32Grid,
) -> None:
    """Take the longest token that matches, again and again. A word that gets stuck is unknown."""
    text, count, inner = pieces.data, 0, 0
    for byte in prefix:
        inner = child(trie, inner, byte)[0] if inner != NONE else NONE
    for piece in range(len(done)):
        at, end = _next_word(text, np.int64(pieces.starts[piece]), pieces.ends[piece])
        while done[piece] and at < end:
            first, root, characters = count, 0, 0
            for i in range(at, end):
                characters += text[i] & 0xC0 != 0x80
            while at < end:
                node, longest, i = root, NONE, at
                while i < end and node != NONE and characters <= most:
                    node, found = child(trie, node, text[i])
                    i += 1
                    if found != NONE:
                        longest, at = found, i
                if longest == NONE:
                    longest, count, at = unknown, first, end
                ids[count] = longest
                count, root = count + 1, inner
            at, end = _next_word(text, end, pieces.ends[piece])
        offsets[piece + 1] = count


def _unigram_of(model: Config, mark: str) -> Callable[..., None]:
    vocab = model["vocab"]
    scores = frozen(np.array([score for _, score in vocab], np.float64))
    trie = trie_of([token for token, _ in vocab], np.arange(len(vocab)))
    fixed = trie, scores, np.frombuffer(mark.encode(), np.uint8), model["unk_id"]
    penalty = float(scores.min()) - _UNKNOWN_PENALTY
    return lambda *arrays: _unigram(*fixed, penalty, *arrays, np.empty(_LONGEST + 8))


@kernel
def _unigram(
    trie: Int64s,
    scores: Float64s,
    mark: Bytes,
    unknown: int,
    penalty: float,
    pieces: Spans,
    done: Bools,
    ids: Int32s,
    offsets: Int32s,
    work: Int32Grid,
    best: Float64s,
) -> None:
    """Viterbi's search over each word, with the mark before it. Unknown neighbours become one."""
    word, starts, tokens, tied = work[0], work[1], work[2], work[3]  # by position in the word
    text, count = pieces.data, 0
    for piece in range(len(done)):
        at, end = _next_word(text, np.int64(pieces.starts[piece]), pieces.ends[piece])
        while done[piece] and at < end:
            size = len(mark) + end - at
            if size > _LONGEST:
                done[piece] = False
                break
            for i in range(size):
                word[i] = mark[i] if i < len(mark) else text[at + i - len(mark)]
                best[i + 1] = -np.inf
            best[0], word[size], start = 0.0, 0, 0
            while start < size:
                after = start + 1
                while word[after] & 0xC0 == 0x80:
                    after += 1
                node, i = 0, start
                while i < size and (node != NONE or i < after):
                    node, found = child(trie, node, word[i]) if node != NONE else (NONE, NONE)
                    i += 1
                    if found != NONE or i == after:
                        score = best[start] + (penalty if found == NONE else scores[found])
                        close = abs(score - best[i]) <= _TIE * abs(score)
                        if score > best[i]:
                            best[i], starts[i], tied[i] = score, start, close
                            tokens[i] = unknown if found == NONE else found
                        elif close:
                            tied[i] = True
                start = after
            first = count
            while size:
                done[piece] &= not tied[size]
                if count == first or tokens[size] != unknown or ids[count - 1] != unknown:
                    ids[count] = tokens[size]
                    count += 1
                size = starts[size]
            for i in range((count - first) // 2):
                ids[first + i], ids[count - 1 - i] = ids[count - 1 - i], ids[first + i]
            at, end = _next_word(text, end, pieces.ends[piece])
        count = offsets[piece + 1] = count if done[piece] else offsets[piece]


def _bpe_of(model: Config, classes: Array, digits: bool) -> Callable[..., None]:
    vocab = model["vocab"]
    merges = [each.split(" ") if isinstance(each, str) else each for each in model["merges"]]
    pairs = np.fromiter(map(vocab.__getitem__, chain.from_iterable(merges)), np.int64)
    merged = np.fromiter(map(vocab.__getitem__, map("".join, merges)), np.int32)
    # A byte that prints stands for itself, and the others for the characters from U+0100 on.
    others = iter(range(0x100, 0x200))
    codes = (b if b != SPACE and chr(b).isprintable() else next(others) for b in range(256))
    alphabet = np.array([vocab.get(chr(code), NONE) for code in codes], np.int32)
    return partial(_bpe, ranks_of(pairs[::2], pairs[1::2]), merged, alphabet, classes, digits)


@inline
def _match(text: Array, at: int, end: int, classes: Array, digits: bool) -> int:
    """Where GPT-2's pattern ends its next word. With `digits`, each was split off beforehand."""
    if text[at] == ord("'") and at + 1 < end:
        a, b = text[at + 1], text[at + 2] if at + 2 < end else 0
        if a == ord("s") or a == ord("t") or a == ord("m") or a == ord("d"):
            return at + 2
        if (b == ord("e") and (a == ord("r") or a == ord("v"))) or a == b == ord("l"):
            return at + 3
    code, size = decode(text, at)
    kind = classes[code]
    if digits and kind == NUMBER:
        return at + size
    if code == SPACE and at + 1 < end:
        following = classes[decode(text, at + 1)[0]]
        kind = kind if digits and following == NUMBER else following
    last, stop, following = at, at + size, kind
    while stop < end:
        code, size = decode(text, stop)
        following = classes[code]
        if following != kind:
            break
        last, stop = stop, stop + size
    # White space leaves its last character to the word that follows.
    leaves = kind == BLANK and stop < end and last > at and not (digits and following == NUMBER)
    return last if leaves else stop


@kernel
def _bpe(
    ranks: Int64s,
    merged: Int32s,
    alphabet: Int32s,
    classes: Bytes,
    digits: bool,
    pieces: Spans,
    done: Bools,
    ids: Int32s,
    offsets: Int32s,
    work: Int32Grid,
) -> None:
    """Merge the pair of lowest rank, the leftmost first, until none has a rank."""
    text, count, order = pieces.data, 0, work[0]  # order[i] ranks the pair that starts at i
    for piece in range(len(done)):
        at = np.int64(pieces.starts[piece])
        while done[piece] and at < pieces.ends[piece]:
            size = _match(text, at, pieces.ends[piece], classes, digits) - at
            word = ids[count:]
            for i in range(size):
                word[i] = alphabet[text[at + i]]
                done[piece] &= word[i] != NONE and size <= _LONGEST
            if not done[piece]:
                break
            at += size
            for i in range(size - 1):
                order[i] = rank(ranks, word[i], word[i + 1])
            while size > 1:
                lowest = order[0]
                for i in range(size - 1):
                    lowest = min(lowest, order[i])
                if lowest >= len(merged):
                    break
                first = 0
                while order[first] != lowest:
                    first += 1
                word[first], size = merged[lowest], size - 1
                for i in range(first + 1, size):
                    word[np.uint64(i)] = word[np.uint64(i + 1)]
                    order[np.uint64(i)] = order[np.uint64(i + 1)]
                for i in range(max(first - 1, 0), min(first + 1, size - 1)):
                    order[i] = rank(ranks, word[i], word[i + 1])
            count += size
        count = offsets[piece + 1] = count if done[piece] else offsets[piece]
