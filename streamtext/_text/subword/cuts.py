"""Where a text can be cut into pieces whose ids do not depend on each other.

A cut may come before a run of white space, or before a sign that follows a word. Whether it is
sound depends on the characters on its two sides, which are passed through the tokenizer's steps.
Each says whether it could treat the sides differently apart, until one is sure to end a word there.
"""

from collections.abc import Callable

import numpy as np

from ..._base.arrays import Array, Bools, Int32s, Spans, frozen
from ..._base.jit import ONE, WIDTH, between, equal, kernel, lowest_bit
from ..._base.utf8 import decode
from .steps import Steps
from .words import BLANKS, CODES, GAPS, Characters, Edge, Unsupported

_BITS = np.zeros(0x80, np.int32)  # that stand for the gaps in a mask
_BITS[list(map(ord, GAPS))] = 1 << np.arange(len(GAPS))
_READ = 1 << len(GAPS)
_RARE = 0.01  # of the pieces. To leave so few cuts unmade costs less than to prove them


class Cuts:
    """`model` is the last step's say. It raises `Unsupported` if words cannot be cut apart."""

    def __init__(self, steps: Steps, model: Callable[[Edge], None]) -> None:
        self._steps = steps
        self._model = model
        self._allowed = np.zeros(CODES, np.int32)  # the gaps at which to cut after each character
        self._characters = Characters(self._learn)
        after_letters = np.bitwise_or.reduce(self._allowed[ord("a") : ord("z")])
        spaces, self._lines, self._signs = (bool(after_letters & _BITS[each]) for each in b" \n,")
        if not spaces:
            raise Unsupported("no cuts")

        # Where each text gets a mark for a space, a piece leaves out its first. An added token
        # gets none, so the space before or after one must stay in a piece with it.
        self._kept_before = steps.added.first_bytes if steps.added else np.zeros(256, np.bool_)
        if steps.prepends and self._kept_before[ord(" ")]:
            raise Unsupported("an added token that starts with a space")

    def _learn(self, characters: list[str]) -> None:
        codes = np.array(list(map(ord, characters)))
        allowed = np.full(len(codes), _READ, np.int32)
        for gap in GAPS if codes.max() < 0x80 else BLANKS:  # the rest are too rare to repay it
            edge = Edge(codes, gap, np.zeros(len(codes), np.bool_), np.zeros(len(codes), np.bool_))
            if self._steps.prepends and self._steps.added:
                edge.join(edge.follows(self._steps.added.last_characters))
            for cross in [*(step.cross for step in self._steps.each), self._model]:
                if not (edge.joined | edge.parted).all():
                    cross(edge)
            allowed[~edge.joined] |= _BITS[ord(gap)]
        self._allowed[codes] = allowed

    def apply(self, rows: Spans) -> tuple[Spans, Array]:
        """The pieces of padded rows that lie end to end, and each row's offset among them."""
        size = rows.ends.item(-1) - rows.starts.item(0)
        bounds = np.empty(size + len(rows.starts) + 2, np.int32)
        offsets = np.empty(len(rows.starts) + 1, np.int32)
        unmet = np.empty(size // 3 + 1, np.int32)
        rules = self._allowed, self._lines, self._signs, self._steps.prepends, self._kept_before
        missing = _cut(rows, *rules, bounds, offsets, unmet)
        if missing > _RARE * offsets.item(-1):
            self._characters.meet(unmet[:missing])
            _cut(rows, *rules, bounds, offsets, unmet)

        count = offsets.item(-1)
        starts = bounds[:count]
        if self._steps.prepends:
            starts = starts + 1
            starts[offsets[:-1][rows.starts < rows.ends]] -= 1
        return Spans(rows.data, frozen(starts), frozen(bounds[1 : count + 1])), offsets


@kernel
def _cut(
    rows: Spans,
    allowed: Int32s,
    lines: bool,
    signs: bool,
    skips: bool,
    kept_before: Bools,
    bounds: Int32s,
    offsets: Int32s,
    unmet: Int32s,
) -> int:
    """Returns how many characters it listed in `unmet`. It does not cut after those."""
    data, count, missing = rows.data, 0, 0
    for row in range(len(rows.starts)):
        start, end = rows.starts[row], rows.ends[row]
        offsets[row], bounds[count] = count, start
        count += start < end
        carried = carried_sign = ONE
        for at in range(start, end, WIDTH):
            gaps = equal(data, at, 0x20)
            if lines:
                gaps |= between(data, at, 0x09, 0x0A) | equal(data, at, 0x0D)
            firsts = gaps & ~(gaps << ONE | carried)
            carried = gaps >> np.uint64(63)
            if signs:
                marks = between(data, at, ord("("), ord("/")) | equal(data, at, ord("_"))
                firsts |= marks & ~((gaps | marks) << ONE | carried_sign)
                carried_sign = (gaps | marks) >> np.uint64(63)
            if end - at < WIDTH:
                firsts &= (ONE << np.uint64(end - at)) - ONE
            while firsts:
                bounds[np.uint64(count)] = gap = at + lowest_bit(firsts)
                firsts &= firsts - ONE
                before = gap - 1
                code = np.int64(data[np.uint64(before)])
                if code >= 0x80:
                    while before > start and data[before] & 0xC0 == 0x80:
                        before -= 1
                    unmet[missing] = code = decode(data, before)[0]
                    missing += allowed[code] == 0
                cuts = allowed[np.uint64(code)] & _BITS[data[np.uint64(gap)]] != 0
                if skips:
                    cuts &= gap + 1 < end and not kept_before[data[np.uint64(gap + 1)]]
                count += cuts
        bounds[count] = end
    offsets[len(rows.starts)] = count
    return missing
