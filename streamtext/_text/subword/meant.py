"""Telling a text that plainly means its special tokens from one that holds a stray.

Each text is judged alone, so the verdict cannot depend on blocks, workers or the epoch.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import Array, Bools, Bytes, Spans, to_arrow, to_numpy
from ..._base.jit import find, kernel

# Tokens that frame a text or a turn. People quote these, and "<s>" is HTML too.
_FRAMING = re.compile(
    r"(?i)^\W*(s|unk|pad|padding|mask|cls|sep|bos|eos)\W*$|of.?(text|turn|sentence)|im_|eot|header"
)
_STRIKE = "<s>"
_FIRST_SENTINEL = "<extra_id_0>"
_SHORTEST = 3  # bytes in a token that can be meant
_KEY = 6  # bytes of each token that the quick search looks for. A zero stands for any


@dataclass(frozen=True)
class Meant:
    tokens: tuple[str, ...]
    keys: tuple[bytes, ...]
    pattern: str
    end: str | None = None  # the token that is added after each text

    @classmethod
    def of(cls, specials: Collection[str]) -> "Meant | None":
        tokens = sorted(token for token in specials if len(token.strip().encode()) >= _SHORTEST)
        if not tokens:
            return None
        every = _any_of(tokens)
        patterns = []
        if openers := [token for token in tokens if token != _STRIKE]:
            patterns.append(rf"^\s*{_any_of(openers)}.*{every}")
        if _STRIKE in tokens:
            patterns.append(rf"^\s*{_STRIKE}(.*{every}\s*$|\s*\[INST\])")
        if markers := [token for token in tokens if not _FRAMING.search(token)]:
            patterns.append(f"{_any_of(markers)}.*{_any_of(markers)}")
        if _FIRST_SENTINEL in tokens:
            patterns.append(_FIRST_SENTINEL)
        return cls(tuple(tokens), tuple(sorted(set(map(_key, tokens)))), "|".join(patterns))

    def suspects(self, texts: pa.Array) -> Array:
        """The rows that may spell a token. Ordinary text has none, and costs a pass or two."""
        if not len(texts):
            return np.empty(0, np.int64)
        found = np.zeros(len(texts), np.bool_)
        keys = np.frombuffer(b"".join(self.keys), np.uint8)
        any_found = _mark_rows(Spans.of(texts), keys, found)
        return np.flatnonzero(found) if any_found else np.empty(0, np.int64)

    def first_among(self, texts: pa.Array) -> tuple[int, str] | None:
        """The first row that means its special tokens, and one of them."""
        rows = self.suspects(texts)
        if not len(rows):
            return None
        suspects = texts.take(to_arrow(rows))
        matches = pc.match_substring_regex(suspects, f"(?s){self.pattern}")
        if self.end:
            ended = pc.ends_with(pc.utf8_rtrim_whitespace(suspects), self.end)
            if self.end == "</s>":
                ended = pc.and_not(ended, pc.match_substring(suspects, _STRIKE))
            matches = pc.or_(matches, ended)
        for row in rows[to_numpy(pc.indices_nonzero(matches))[:1]].tolist():
            text = texts[row].as_py()
            return row, min((token for token in self.tokens if token in text), key=text.index)
        return None


def _any_of(tokens: Iterable[str]) -> str:
    escaped = (re.sub(r"([!-/:-@\[-^`{-~])", r"\\\1", token) for token in tokens)
    return f"(?:{'|'.join(escaped)})"


def _key(token: str) -> bytes:
    """From its first sign, as letters are too common to search for."""
    spelt = token.strip().encode()
    places = range(len(spelt) - _SHORTEST + 1)
    start = next((at for at in places if not spelt[at : at + 1].isalnum()), 0)
    first, rest = spelt[start : start + 1], spelt[start + 1 : start + _KEY]
    return (first + rest.partition(b" ")[0]).ljust(_KEY, b"\0")  # a list of words has no spaces


@kernel
def _mark_rows(rows: Spans, keys: Bytes, found: Bools) -> bool:
    """The keys are sorted, and there is one pass for each byte that some start with."""
    data = rows.data
    stop = rows.ends[-1]
    any_found = False
    for first in range(0, len(keys), _KEY):
        anchor = keys[first]
        if first and anchor == keys[first - _KEY]:
            continue
        row = 0
        at = find(data, rows.starts[0], stop, anchor, anchor, anchor)
        while at < stop:
            while rows.ends[row] <= at:
                row += 1
            for key in range(first, len(keys), _KEY):
                same = True
                for i in range(_KEY):
                    same &= not keys[key + i] or (at + i < stop and data[at + i] == keys[key + i])
                found[row] |= same
                any_found |= same
            at = find(data, at + 1, stop, anchor, anchor, anchor)
    return any_found
