"""Tokenizing lists of words, and carrying a value from each word to its first token."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base.arrays import Array, Lists, as_text, is_list, is_number, offsets_of, strings, to_numpy
from ..._base.errors import quoted
from ..._text.subword import Engine, SubwordEncoder
from ..._text.words.classes import IGNORED as IGNORED
from ..columns import Codec


@dataclass(frozen=True)
class Labels:
    """The codec of a column that has `IGNORED` where a token has no value, and on padding."""

    names: Codec | None = None  # of the other values
    pad_id = IGNORED

    def __str__(self) -> str:
        return f"<labels from {self.names}>" if self.names else "<labels>"

    def find(self, token: str) -> int | None:
        return self.names.find(token) if self.names else None

    def decode(self, ids: Sequence[int]) -> str:
        if self.names is None:
            return " ".join(map(str, ids))
        return " ".join("_" if each < 0 else self.names.decode([each]) for each in ids)


def texts_of(column: pa.Array) -> pa.Array:
    texts = as_text(column)
    return texts.fill_null("") if texts.null_count else texts


class Words(NamedTuple):
    """Lists of words, tokenized. Word w has ids[bounds[w]:bounds[w + 1]]."""

    lists: Lists
    ids: Array
    bounds: Array

    @classmethod
    def of(cls, column: pa.Array, engine: Engine, encoder: SubwordEncoder) -> "Words":
        lists = Lists.of(column)
        if not len(lists.values):
            return cls(lists, np.empty(0, np.int32), np.zeros(1, np.int64))
        words = texts_of(lists.values)
        ids, lengths = encoder.encode_chunk(_spaced(words, engine) if engine.needs_space else words)
        return cls(lists, ids, offsets_of(lengths, np.int64))

    @property
    def lengths(self) -> Array:
        """The tokens in each row."""
        return np.diff(self.bounds[self.lists.offsets])

    def places(self) -> Array:
        """For each token, its word's place in the row."""
        places = np.arange(len(self.lists.values), dtype=np.int32)
        return self._spread(places - np.repeat(self.lists.offsets[:-1], self.lists.lengths))

    def aligned(self, name: str, column: pa.Array) -> Array:
        """For each token, its word's value in `column`."""
        lists = Lists.of(column) if is_list(column.type) else None
        if lists is None or (len(lists.values) and not is_number(lists.values.type)):
            raise TypeError(
                f"{quoted(name)} holds {column.type} values, and align needs lists of numbers."
                " Call to_ids on a list of tags first"
            )
        if not np.array_equal(lists.offsets, self.lists.offsets):
            row = int(np.argmax(lists.lengths != self.lists.lengths))
            words = self.lists.to_arrow()[row].as_py()
            raise ValueError(
                f"{quoted(name)} has {lists.lengths[row]} values for the {len(words)} words"
                f" {quoted(' '.join(map(str, words)))}. Give it one for each word, or drop such"
                " rows with filter"
            )
        if lists.values.null_count:
            raise ValueError(f"{quoted(name)} holds a null. Put {IGNORED} in its place with map")
        floating = pa.types.is_floating(lists.values.type)
        return self._spread(to_numpy(lists.values if floating else lists.values.cast(pa.int64())))

    def _spread(self, values: Array) -> Array:
        out = np.full(len(self.ids), IGNORED, values.dtype)
        present = self.bounds[:-1] < self.bounds[1:]  # a normaliser may leave nothing of a word
        out[self.bounds[:-1][present]] = values[present]
        return out


def _spaced(words: pa.Array, engine: Engine) -> pa.Array:
    """As `add_prefix_space` does, which leaves out empty words and added tokens."""
    bare = pc.or_(pc.starts_with(words, " "), pc.is_in(words, strings(["", *engine.matched])))
    return pc.if_else(bare, words, pc.binary_replace_slice(words, 0, 0, " "))
