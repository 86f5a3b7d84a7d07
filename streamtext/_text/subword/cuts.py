"""Where a text can be cut into pieces whose ids do not depend on each other.

A piece is a run of white space and the word after it. It keeps that white space, so the engine
sees each character of a piece with the neighbours that can matter to it. Whether cuts are sound is
decided from the parts that a tokenizer.json names, and a part that is not named here forbids them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array, Bools, Int32s, Spans, frozen
from ..._base.jit import ONE, WIDTH, between, equal, kernel, lowest_bit
from ..._base.utf8 import decode
from .config import Config, kinds, parts

PLANE = 0x10000  # the tables cover the first plane of Unicode
UNSPELLABLE = "\ufdd0 "  # a noncharacter, and a space, at which text is split

# These change a character, or a letter with its marks, whatever lies beyond.
LOCAL = {"BertNormalizer", "Lowercase", "Nmt", "Precompiled", "StripAccents"}
LOCAL |= {"NFC", "NFD", "NFKC", "NFKD"}
_SQUEEZE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}
_STRIP_END = {"type": "Strip", "strip_left": False, "strip_right": True}

_DROP_SPACE = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
# These treat each word alike, wherever it lies in the text.
_PER_WORD = _DROP_SPACE | {"ByteLevel", "Digits", "Metaspace", "Punctuation", "Split"}

_SPACES = "".join(chr(code) for code in range(0x3001) if chr(code).isspace()) + "\u180e"
# Each forms one grapheme with the character after it, and `Precompiled` goes by graphemes.
PREPENDED = "\u0600\u0601\u0602\u0603\u0604\u0605\u06dd\u070f\u0890\u0891\u08e2\u0d4e"
_PRINTABLE = [chr(code) for code in range(0x21, 0x7F)]


class Cuts(NamedTuple):
    joins: Array  # for each code point, whether no cut may follow it. The last is for other planes
    lines: bool  # whether to cut before tabs and line ends, as well as spaces

    @classmethod
    def proved(
        cls, config: Config, added: list[Config], normalised: Callable[[list[str]], list[str]]
    ) -> "Cuts | None":
        """`added` holds the added tokens that the engine looks for."""
        normalizers, steps = parts(config, "normalizer"), parts(config, "pre_tokenizer")
        if not steps or not all(
            each.get("type") in LOCAL or each in (_SQUEEZE, _STRIP_END) for each in normalizers
        ):
            return None
        drops, gentle = _drops_space(steps), set(kinds(normalizers)) <= {"NFC"}
        if not drops and not _splits_before_space(steps):
            return None
        if drops:
            lines = True
        else:  # any other normaliser may turn what precedes the space into white space, or nothing
            lines = gentle and steps[-1]["type"] == "ByteLevel"
            lines = lines and not steps[-1].get("add_prefix_space", True)
        joins = np.full(PLANE + 1, not (drops or gentle))
        joins[list(map(ord, _PRINTABLE))] = False
        joins[[*map(ord, _SPACES + PREPENDED + UNSPELLABLE), PLANE]] = True
        # The content of a `Precompiled` map could be anything.
        gaps = [" ", "\t", "\n", "\r", "\r\n"] if lines else [" "]
        if not all(each.isspace() for each in normalised(gaps)) or normalised([" "]) != [" "]:
            return None
        if not all(each and each.split() == [each] for each in normalised(_PRINTABLE)):
            return None
        for token in added:
            text = token["content"].removeprefix(UNSPELLABLE)
            if token.get("normalized") and not gentle:
                [text] = normalised([text])
            spaced = any(each in _SPACES for each in text)
            reaches = spaced or token.get("rstrip")
            if (reaches and token.get("normalized") and normalizers) or not text:
                return None
            if spaced and (token.get("single_word") or text[0] in _SPACES):
                return None
            for each, after in zip(text, text[1:] + " " * bool(token.get("rstrip")), strict=False):
                joins[min(ord(each), PLANE)] |= after in _SPACES
        return cls(frozen(joins), lines)

    def apply(self, rows: Spans) -> tuple[Spans, Array]:
        """The pieces of padded rows that lie end to end, and each row's offset among them."""
        size = rows.ends.item(-1) - rows.starts.item(0)
        bounds = np.empty(size // 2 + len(rows.starts) + 2, np.int32)
        offsets = np.empty(len(rows.starts) + 1, np.int32)
        count = _cut(rows, self.joins, self.lines, bounds, offsets)
        bounds = frozen(bounds)
        return Spans(rows.data, bounds[:count], bounds[1 : count + 1]), offsets


def _drops_space(steps: list[Config]) -> bool:
    return (
        steps[0].get("type") in _DROP_SPACE
        and set(kinds(steps)) <= _PER_WORD
        and all(step.get("prepend_scheme") != "first" for step in steps)
    )


def _splits_before_space(steps: list[Config]) -> bool:
    if kinds(steps) == ["Metaspace"]:
        return steps[0].get("split", True)
    known = kinds(steps) in (["ByteLevel"], ["Digits", "ByteLevel"])
    return known and steps[-1].get("use_regex", True)


@kernel
def _cut(rows: Spans, joins: Bools, lines: bool, bounds: Int32s, offsets: Int32s) -> int:
    data, count = rows.data, 0
    for row in range(len(rows.starts)):
        start, end = rows.starts[row], rows.ends[row]
        offsets[row], bounds[count] = count, start
        count += start < end
        carried = ONE
        for at in range(start, end, WIDTH):
            gaps = equal(data, at, 0x20)
            if lines:
                gaps |= between(data, at, 0x09, 0x0A) | equal(data, at, 0x0D)
            firsts = gaps & ~(gaps << ONE | carried)
            carried = gaps >> np.uint64(63)
            if end - at < WIDTH:
                firsts &= (ONE << np.uint64(end - at)) - ONE
            while firsts:
                bounds[np.uint64(count)] = before = at + lowest_bit(firsts)
                firsts &= firsts - ONE
                before -= 1
                code = np.int64(data[np.uint64(before)])
                if code >= 0x80:
                    while before > start and data[before] & 0xC0 == 0x80:
                        before -= 1
                    code = min(decode(data, before)[0], PLANE)  # type: ignore[arg-type]
                count += not joins[np.uint64(code)]
        bounds[count] = end
    offsets[len(rows.starts)] = count
    return count
