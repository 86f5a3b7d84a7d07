"""The regular expressions that tokenizers split by, as graphs for `patterns.py` to walk.

An atom is what matches one character, such as `[^\\s\\p{L}]`. What it means is not decided here.
Only greedy runs of atoms, groups that match at most once, and `(?!atom)` are read.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from .words import NONE, Unsupported

MATCHED = 0  # the node at which every match ends
UNLESS = -1  # as `least`, marks a node that takes nothing, and fails if its atom comes next
# A set of atoms is a mask, which may also have these bits.
ENDS, PEEKS = 1 << 62, 1 << 61

_MOST_ATOMS, _MOST_NODES, _UNBOUNDED = 61, 1000, 2**31
_INSIDE = r"\\.|[^\\\[\]]"
_ATOM = (
    r"\\[pP]\{\w+\}|\\[sSdDwWrnt]|\\[^\w<>`']"
    rf"|\[(?:{_INSIDE}|\[(?:{_INSIDE})+\])+\]|[^\\\[\](){{}}|?*+^$]"
)
_RUN = re.compile(rf"({_ATOM})(?:([?*+])|\{{(\d{{1,6}})(,\d{{0,6}})?\}})?")
_LOOK = re.compile(rf"\(\?!({_ATOM})\)")
_GROUP = re.compile(r"\((?:\?:)?(?!\?)")
# Only English endings, since elsewhere one character may fold into two, as ß does.
_CASELESS = re.compile(r"\(\?i:(?=(?:'(?:[stmd]|re|ve|ll)\|?)+\))")
_COUNTS = {None: (1, 1), "?": (0, 1), "*": (0, _UNBOUNDED), "+": (1, _UNBOUNDED)}


class Node(NamedTuple):
    """Takes a run of one atom and goes on to `then`. If that fails, `otherwise` is tried."""

    atom: int
    least: int
    most: int
    then: int
    otherwise: int
    opens: int  # the atoms that can come first, leaving out `otherwise`


class _Run(NamedTuple):
    atom: str
    least: int
    most: int


class _Group(NamedTuple):
    branches: Sequence[Sequence["_Run | _Group"]]


class Expression:
    """Bit n of a mask stands for atoms[n]. It raises `Unsupported` for what it cannot read."""

    def __init__(self, source: str) -> None:
        self.atoms: list[str] = []
        self.nodes = [Node(0, 0, 0, NONE, NONE, ENDS)]
        group, end = _read(source, 0, caseless=False)
        self.root = self._add_group(group, MATCHED)
        too_large = len(self.atoms) > _MOST_ATOMS or len(self.nodes) > _MOST_NODES
        if end < len(source) or too_large or self.opens(self.root) & (ENDS | PEEKS):
            raise Unsupported(source)

    def _add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _add_run(self, run: _Run, then: int) -> int:
        if run.atom not in self.atoms:
            self.atoms.append(run.atom)
        opens = atom = 1 << self.atoms.index(run.atom)
        if run.least == UNLESS:
            opens = PEEKS | self.opens(then) & ~ENDS
        elif run.least == 0:
            opens |= self.opens(then)
        return self._add(Node(atom, run.least, run.most, then, NONE, opens))

    def _add_group(self, group: _Group, then: int) -> int:
        later = NONE
        for branch in reversed(group.branches):
            first = then
            for each in reversed(branch):
                run = isinstance(each, _Run)
                first = self._add_run(each, first) if run else self._add_group(each, first)  # type: ignore[arg-type]
            if later != NONE:
                node = self.nodes[first]
                if first == MATCHED or node.otherwise != NONE:
                    node = Node(0, 0, 0, first, NONE, self.opens(first))
                first = self._add(node._replace(otherwise=later))
            later = first
        return later

    def _choices(self, index: int) -> list[Node]:
        choices = []
        while index != NONE:
            choices.append(self.nodes[index])
            index = self.nodes[index].otherwise
        return choices

    def opens(self, index: int) -> int:
        """The atoms that can come first from a node on."""
        mask = 0
        for node in self._choices(index):
            mask |= node.opens
        return mask

    def first_choice(self, atoms: int) -> int:
        """The node at which to start, for a character that these atoms match."""
        index = self.root
        while not self.nodes[index].opens & atoms and self.nodes[index].otherwise != NONE:
            index = self.nodes[index].otherwise
        return index

    def before(self, atoms: int) -> int:
        """The atoms after which a match may take one of these, or look ahead."""
        mask = 0
        for node in self.nodes[1:]:
            following = self.opens(node.then) | (node.atom if node.most > 1 else 0)
            if node.least != UNLESS and following & (atoms | PEEKS):
                mask |= node.atom
        return mask

    def enough(self) -> int:
        """The atoms at which a match is sure to be found, whatever follows."""
        masks = [0]  # by node. Each leads only to earlier ones
        for node in self.nodes[1:]:
            mask = masks[node.otherwise] if node.otherwise != NONE else 0
            if 0 <= node.least <= 1 <= node.most and self.opens(node.then) & ENDS:
                mask |= node.atom
            masks.append(mask | masks[node.then] if node.least == 0 else mask)
        return masks[self.root]


def _read(source: str, at: int, caseless: bool) -> tuple[_Group, int]:
    """The branches from `at` to a closing bracket or the end, and where that is."""
    branches: list[list[_Run | _Group]] = [[]]
    while at < len(source) and source[at] != ")":
        if source[at] == "|":
            branches.append([])
            at += 1
        elif found := _RUN.match(source, at):
            atom = f"(?i:{found[1]})" if caseless else found[1]
            branches[-1].append(_Run(atom, *_counts(*found.groups()[1:])))
            at = found.end()
        elif found := _LOOK.match(source, at):
            branches[-1].append(_Run(found[1], UNLESS, 1))
            at = found.end()
        elif found := _GROUP.match(source, at) or _CASELESS.match(source, at):
            group, at = _read(source, found.end(), found.re is _CASELESS)
            optional = source.startswith(")?", at)
            branches[-1].append(_Group([*group.branches, []]) if optional else group)
            at += 1 + optional
        else:
            raise Unsupported(source)
    return _Group(branches), at


def _counts(sign: str | None, least: str | None, rest: str | None) -> tuple[int, int]:
    if least is None:
        return _COUNTS[sign]
    most = int(least) if rest is None else int(rest[1:] or _UNBOUNDED)
    if most < int(least):
        raise Unsupported(f"{{{least}{rest}}}")
    return int(least), most
