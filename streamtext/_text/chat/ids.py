"""The ids of a chat's text, and which of them lie in the parts that are trained on."""

import json
import re
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import Any

import numpy as np

from ..._base.arrays import Array, offsets_of, strings
from ..._base.threads import Memo
from ..subword import Engine
from ..subword.huggingface import Tokenizers
from .turns import Parts

Tokens = tuple[Array, Array]  # one row's ids, and whether each is trained on

_as_json = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=str).encode


def any_of(tokens: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


def tokens_of(engine: Engine, rows: Sequence[Parts]) -> list[Tokens]:
    """The ids are the whole text's. A token that straddles an edge is trained on.

    Tokenizing the parts too shows where the edges are, if that gives the same ids. It is far
    quicker than asking the engine for offsets.
    """
    quick = engine.fastest()
    if quick is engine or not rows:
        return _by_offsets(engine, rows)
    ids, lengths = quick.encode_chunk(strings(map("".join, rows)))
    parted, sizes = quick.encode_chunk(strings(chain.from_iterable(rows)))
    counts = np.fromiter(map(len, rows), np.int64, len(rows))
    firsts = offsets_of(counts)
    trained = np.repeat((np.arange(len(sizes)) - np.repeat(firsts[:-1], counts)) % 2 == 1, sizes)
    cuts = offsets_of(sizes)[firsts[1:-1]]
    wholes = np.split(ids, np.cumsum(lengths)[:-1])
    found = list(zip(np.split(parted, cuts), np.split(trained, cuts), strict=True))
    unequal = [n for n, whole in enumerate(wholes) if whole.tobytes() != found[n][0].tobytes()]
    for number, tokens in zip(
        unequal, _by_offsets(engine, [rows[n] for n in unequal]), strict=True
    ):
        found[number] = tokens
    return found


def _by_offsets(engine: Engine, rows: Sequence[Parts]) -> list[Tokens]:
    if not rows:
        return []
    ids, lengths, (starts, ends) = engine.encode_with_offsets(strings(map("".join, rows)))
    starts = np.minimum(starts, ends - 1)  # some tokenizers trim a space down to nothing
    found, last = [], 0
    for parts, length in zip(rows, lengths.tolist(), strict=True):
        own, last = slice(last, last + length), last + length
        edges, trained = list(accumulate(map(len, parts))), np.zeros(length, np.bool_)
        for start, end in zip(edges[::2], edges[1::2], strict=False):
            trained |= (ends[own] > start) & (starts[own] < end) & (start < end)
        found.append((ids[own], trained))
    return found


class Spelt:
    """Keeps as text the special tokens that a message spells, though its template's are parsed.

    They pass through the template in disguise. Then the template's own get a prefix, and go to a
    copy of the tokenizer that knows them only with it. No text can guess the key of either.
    """

    def __init__(self, engine: Tokenizers) -> None:
        self._engine, self._key, self._copy = engine, uuid.uuid4().hex, Memo[Tokenizers]()
        self._added = [each for each in engine.added_tokens() if each["special"]]
        self._tokens = [each["content"] for each in self._added]
        self._special = any_of(self._tokens)
        self._in_json = any_of(_as_json(token)[1:-1] for token in self._tokens)

    def is_in(self, value: Any) -> bool:
        return bool(self._in_json.search(_as_json(value)))

    def disguised(self, value: Any) -> Any:
        return _each_string(value, lambda text: self._special.sub(self._disguise, text))

    def _disguise(self, token: re.Match[str]) -> str:
        return f"{self._key}{self._tokens.index(token[0])}x"

    def tokens_of(self, parts: Parts) -> Tokens:
        """For text that was made from disguised messages."""
        prefixed = (self._special.sub(rf"{self._key}z\g<0>", each) for each in parts)
        parts = [self._disguises.sub(lambda m: self._tokens[int(m[1])], each) for each in prefixed]
        added = [each | {"content": f"{self._key}z{each['content']}"} for each in self._added]
        copy = self._copy.get(None, lambda: self._engine.parsing_only(added))
        [(made, trained)] = _by_offsets(copy, [parts])
        ids = made.copy()
        for each in added:
            ids[made == copy.find(each["content"])] = each["id"]
        return ids, trained

    @cached_property
    def _disguises(self) -> re.Pattern[str]:
        return re.compile(rf"{self._key}(\d+)x")


def _each_string(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_each_string(k, change): _each_string(v, change) for k, v in value.items()}
    if isinstance(value, list):
        return [_each_string(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
