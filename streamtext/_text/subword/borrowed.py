"""gigatoken in place of `tokenizers`, for the texts on which the two must agree."""

import functools
import unicodedata
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Bools, Spans, frozen, to_arrow
from ..._base.jit import WIDTH, between, kernel, lowest_bit
from ..._base.utf8 import decode
from .config import Config, kinds, parts
from .engine import SubwordEncoder, spliced
from .native import Native
from .others import by_gigatoken, native_gigatoken

SMALLEST = 4096  # bytes. A call costs gigatoken some 0.3 ms, however little it is given
_CHECKED = 0x20000  # every code point from here on counts as recent


class Borrowed:
    method = "gigatoken"

    def __init__(self, native: Native, otherwise: SubwordEncoder) -> None:
        self._native, self._otherwise = native, otherwise

    @classmethod
    def of(
        cls, config: Config, active: list[Config], otherwise: SubwordEncoder
    ) -> "Borrowed | None":
        """`active` holds the added tokens that text can spell."""
        if "merges" not in config["model"] or find_spec("gigatoken") is None:
            return None
        if not _splits_alike(config) or set(kinds(parts(config, "normalizer"))) - {"NFC"}:
            return None
        if active and not _are_simple(config, active):
            return None
        try:
            return cls(native_gigatoken(config | {"added_tokens": active}), otherwise)
        except Exception:  # it names no class for what it cannot load
            return None

    def encode_chunk(self, texts: pa.Array) -> tuple[Array, Array]:
        rows = Spans.of(texts)
        if not len(texts) or rows.ends.item(-1) - rows.starts.item(0) < SMALLEST:
            return self._otherwise.encode_chunk(texts)
        ids, lengths = by_gigatoken(self._native, texts)
        recent = np.zeros(len(texts), np.bool_)
        if not _mark(rows, _recent(), recent):
            return ids, lengths
        left = np.flatnonzero(recent)
        more = self._otherwise.encode_chunk(texts.take(to_arrow(left)))
        return spliced(ids[np.repeat(~recent, lengths)], lengths * ~recent, left, *more)


def was_misread(config: Config) -> bool:
    """Whether gigatoken could once be taken for it, though it passes over one of its steps."""
    steps = kinds(parts(config, "pre_tokenizer"))
    loads = (
        "merges" in config["model"] and "ByteLevel" in steps and steps != ["Digits", "ByteLevel"]
    )
    return loads and not _splits_alike(config)


def _splits_alike(config: Config) -> bool:
    """gigatoken refuses patterns that it does not know, but passes over other steps in silence."""
    *splits, last = parts(config, "pre_tokenizer") or [{}]
    if last.get("type") != "ByteLevel":
        return False
    if not splits:
        return last.get("use_regex", True)
    only_spells = not (last.get("use_regex", True) or last.get("add_prefix_space", True))
    return only_spells and all(
        "Regex" in step.get("pattern", ()) and step["behavior"] == "Isolated" and not step["invert"]
        for step in splits
    )


def _are_simple(config: Config, active: list[Config]) -> bool:
    """Whether added tokens match only as they are spelt, and no two matches can overlap."""
    flags = ["single_word", "lstrip", "rstrip", *["normalized"] * bool(config.get("normalizer"))]
    spelt = sorted(token["content"] for token in config["added_tokens"])
    return (
        not any(token.get(flag) for token in active for flag in flags)
        and {each[:1] for each in spelt}.isdisjoint("".join(each[1:] for each in spelt))
        and not any(later.startswith(each) for each, later in pairwise(spelt))
    )


@functools.cache
def _recent() -> Array:
    """What may be a letter, mark or number to one library and unassigned to the other.

    They follow different versions of Unicode. Both know all that version 3.2 held.
    """
    characters = np.arange(_CHECKED + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    then, now = (
        np.frombuffer("".join(map(data.category, characters)).encode(), "S2")
        for data in (unicodedata.ucd_3_2_0, unicodedata)
    )
    recent = (then == b"Cn") & ~np.isin(now.astype("S1"), [b"P", b"S"])
    recent[_CHECKED] = True
    return frozen(recent)


@kernel
def _mark(rows: Spans, recent: Bools, out: Bools) -> int:
    """Mark the rows that hold a recent character, and count those characters."""
    data, at, end, row, count = rows.data, np.int64(rows.starts[0]), rows.ends[-1], 0, 0
    while at < end:
        if data[at] >= 0x80:
            code, size = decode(data, at)
            if recent[min(code, _CHECKED)]:
                while rows.ends[row] <= at:
                    row += 1
                out[row], count = True, count + 1
            at += size
        else:
            at += lowest_bit(between(data, at, 0x80, 0xFF)) if at + WIDTH <= len(data) else 1
    return count
