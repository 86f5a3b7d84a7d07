"""The steps that go by a pattern: splitting at its matches, and replacing them."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Bytes, Int32Grid, Int64Grid, Int64s, frozen
from ..._base.jit import copy_bytes, inline, kernel
from ..._base.utf8 import decode
from .expressions import ENDS, MATCHED, PEEKS, UNLESS, Expression
from .words import (
    ANY,
    CODES,
    END,
    HAN,
    HANGUL,
    NONE,
    PIECE,
    START,
    TOKEN,
    Characters,
    Edge,
    Words,
    fits,
    put,
)

# Given a pattern's atoms, a function that picks those of some characters that each one matches.
Reader = Callable[[list[str]], Callable[[list[str]], list[Collection[str]]]]

_ATOM, _LEAST, _MOST, _THEN, _OTHERWISE, _OPENS = range(6)  # the fields of a `Node`
_NODE, _AT, _SPARE = range(3)  # of a choice to come back to. SPARE characters can be given back
_REPLACED = -2  # as a TOKEN
# What could stand for a letter of `HAN` or `HANGUL` in a pattern: its code, or the letter itself.
_MAY_NAME_LETTERS = re.compile(r"\\[xuUo\d]|[^\0-\u4dff]")
_EFFORT = 256  # for each byte of a word. One that needs more is left to the engine


class _Graph(NamedTuple):
    nodes: Int64Grid
    root: int
    roots: Int64s  # by a match's first byte, the first of the root's choices that is worth trying
    masks: Int64s  # the atoms that match each character


class Pattern:
    def __init__(self, source: str, reader: Reader) -> None:
        self._expression = expression = Expression(source)
        self._pick = reader(expression.atoms)
        self._masks = np.zeros(CODES, np.int64)
        self._enough = expression.enough()
        self._characters = Characters(self._learn)
        roots = np.full(256, expression.root, np.int64)
        roots[:0x80] = list(map(expression.first_choice, self._masks[:0x80].tolist()))
        nodes = np.array(expression.nodes, np.int64)
        self._graph = _Graph(nodes, expression.root, roots, self._masks)
        if not _MAY_NAME_LETTERS.search(source):
            self._learn_as_one(HAN)
            self._learn_as_one(HANGUL)

    def _learn_as_one(self, letters: slice) -> None:
        first, last = self._atoms(np.array([letters.start, letters.stop - 1]))
        if first == last:
            self._masks[letters] = first
            self._characters.take_for_met(letters)

    def _learn(self, characters: list[str]) -> None:
        masks = self._masks.data
        for bit, picked in enumerate(self._pick(characters)):
            for character in picked:
                masks[ord(character)] |= 1 << bit

    def _atoms(self, codes: Array) -> Array:
        self._characters.meet(codes)
        return self._masks[codes]

    def _atoms_of(self, character: str) -> int:
        return self._atoms(np.array([ord(character)])).item()

    def spans(self, edge: Edge) -> Array | bool:
        """Where a match may reach over the edge, or look over it."""
        before = self._expression.before(self._atoms_of(edge.gap))
        return bool(before) and (self._atoms(edge.left) & before != 0) | (edge.left == ANY)

    def always_takes(self, codes: Array) -> Array:
        return self._atoms(codes) & self._enough != 0

    def may_take(self, codes: Array) -> Array:
        return self._atoms(codes) != 0

    def may_start_with(self, character: str) -> bool:
        return bool(self._atoms_of(character) & self._expression.opens(self._expression.root))

    def split(self, words: Words, matches: bool, gaps: bool, label: int = NONE) -> Words:
        """Keep the `matches`, with `label` as their TOKEN, or the `gaps` between them, or both."""
        self._characters.meet_those_in(words)
        rows = words.room_for_rows()
        choices = np.empty((2 * len(self._graph.nodes), 3), np.int64)
        count = _split(words, self._graph, matches, gaps, label, choices, rows)
        return words.with_rows(rows[:count])


class Split(NamedTuple):
    pattern: Pattern
    keeps_matches: bool = True
    keeps_gaps: bool = True

    def apply(self, words: Words) -> Words:
        return self.pattern.split(words, self.keeps_matches, self.keeps_gaps)

    def cross(self, edge: Edge) -> None:
        edge.join(self.pattern.spans(edge))
        starts = self.pattern.always_takes(np.array([ord(edge.gap)]))
        edge.parted |= self.pattern.always_takes(edge.left) | starts | (not self.keeps_gaps)


class Replace:
    def __init__(self, pattern: Pattern, content: str) -> None:
        self._pattern = pattern
        self._content = content

    def apply(self, words: Words) -> Words:
        words = self._pattern.split(words, True, True, _REPLACED)
        content = frozen(np.frombuffer(self._content.encode(), np.uint8))
        text = words.room_for_text(1, len(content))
        size, count = _rejoin(words, content, text)
        return words.rewritten(text, size).with_rows(words.rows[:count])

    def cross(self, edge: Edge) -> None:
        self._cross_left(edge)
        if not self._pattern.may_start_with(edge.gap) or self._content.startswith(edge.gap):
            return
        if self._content and self._pattern.always_takes(np.array([ord(edge.gap)])):
            edge.gap = self._content[0]
        else:
            edge.join()

    def _cross_left(self, edge: Edge) -> None:
        edge.join(self._pattern.spans(edge))
        edge.left = np.where(self._pattern.may_take(edge.left), ANY, edge.left)


class StripEnd(Replace):
    """Its pattern is a run of white space with nothing after it."""

    def cross(self, edge: Edge) -> None:
        # A gap is stripped only with the rest of its piece, which is then the last of its text.
        edge.join(self._pattern.spans(edge))


@inline
def _atoms_at(text: Array, at: int, end: int, masks: Array) -> tuple[int, int]:
    """The atoms that match the next character, and its size."""
    if at >= end:
        return 0, 0
    lead = text[np.uint64(at)]
    if lead < 0x80:
        return masks[lead], 1
    code, size = decode(text, at)
    return masks[np.uint64(code)], size


@inline
def _match(
    text: Array, start: int, end: int, graph: _Graph, choices: Array, effort: int
) -> tuple[int, int]:
    """Where the match at `start` ends, or `start` if there is none, and the effort left."""
    nodes, masks = graph.nodes, graph.masks
    node, at, depth = np.uint64(graph.roots[text[np.uint64(start)]]), start, 0
    while node != MATCHED:
        atoms, size = _atoms_at(text, at, end, masks)
        possible = atoms | ENDS | PEEKS
        while not nodes[node, _OPENS] & possible and nodes[node, _OTHERWISE] != NONE:
            node = np.uint64(nodes[node, _OTHERWISE])
        if node == MATCHED:
            break
        if nodes[node, _OTHERWISE] != NONE:
            depth = _remember(choices, depth, nodes[node, _OTHERWISE], at, 0)

        atom, least, most = nodes[node, _ATOM], nodes[node, _LEAST], nodes[node, _MOST]
        count = 0
        while atoms & atom and count < most:
            at += size
            count += 1
            atoms, size = _atoms_at(text, at, end, masks)
        effort -= count + 1

        if count >= least and not (count and least == UNLESS):
            node = np.uint64(nodes[node, _THEN])
            if count > max(least, 0):
                depth = _remember(choices, depth, np.int64(node), at, count - least)
        elif depth and effort > 0:
            depth -= 1
            node, at = np.uint64(choices[depth, _NODE]), choices[depth, _AT]
            spare = choices[depth, _SPARE]
            if spare:
                at -= 1
                while text[at] & 0xC0 == 0x80:
                    at -= 1
                if spare > 1:
                    depth = _remember(choices, depth, np.int64(node), at, spare - 1)
        else:
            return start, effort
    return at, effort


@inline
def _remember(choices: Array, depth: int, node: int, at: int, spare: int) -> int:
    row = np.uint64(depth)
    choices[row, _NODE] = node
    choices[row, _AT] = at
    choices[row, _SPARE] = spare
    return depth + 1


@kernel
def _split(
    words: Words,
    graph: _Graph,
    matches: bool,
    gaps: bool,
    label: int,
    choices: Int64Grid,
    out: Int32Grid,
) -> int:
    text, rows, count = words.text, words.rows, 0
    opening = 0
    node = graph.root
    while node != NONE:
        opening |= graph.nodes[node, _OPENS]
        node = graph.nodes[node, _OTHERWISE]

    for word in range(len(rows)):
        start, end = np.int64(rows[word, START]), np.int64(rows[word, END])
        piece, token = rows[word, PIECE], rows[word, TOKEN]
        at, effort = start, _EFFORT * (end - start)
        while at < end and token == NONE and effort > 0:
            atoms, size = _atoms_at(text, at, end, graph.masks)
            stop = at
            if atoms & opening:
                stop, effort = _match(text, at, end, graph, choices, effort)
            if stop == at:
                at += size
                continue
            if gaps:
                count = put(out, count, start, at, piece, NONE)
            if matches:
                count = put(out, count, at, stop, piece, label)
            at = start = stop
        if gaps or token != NONE:
            count = put(out, count, start, end, piece, token)
        if effort <= 0 and start < end:
            words.sure[piece] = False
    return count


@kernel
def _rejoin(words: Words, content: Bytes, text: Bytes) -> tuple[int, int]:
    """Undo a split, with `content` for each match. Only added tokens part a piece's words."""
    rows = words.rows
    to = count = 0
    for word in range(len(rows)):
        start, end = rows[word, START], rows[word, END]
        piece, token = rows[word, PIECE], rows[word, TOKEN]
        first = to
        if not fits(text, to + end - start + len(content)):
            words.sure[piece] = False
        elif token == _REPLACED:
            to = copy_bytes(text, to, content, 0, len(content))
        else:
            to = copy_bytes(text, to, words.text, start, end)
        last = max(count - 1, 0)
        if count and token < 0 and rows[last, PIECE] == piece and rows[last, TOKEN] == NONE:
            rows[last, END] = to
        else:
            count = put(rows, count, first, to, piece, max(token, NONE))
    return to, count
