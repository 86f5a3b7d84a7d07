"""What a tokenizer's list of tokens says of each id."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..._base.arrays import Array

MASK_NAMES = ("[MASK]", "<mask>")

# How tokens spell the white space before a word: in SentencePiece, and in byte-level BPE.
_SPACES = (("▁",), ("Ġ", "Ċ", "ĉ", "č"))


class Vocabulary(NamedTuple):
    """Its tables go by id, and have one more entry, for any id beyond."""

    ids: Mapping[str, int]
    special_ids: Collection[int]
    mask_id: int | None

    def ordinary(self) -> Array:
        table = self._table(list(self.ids.values()))
        table[list(self.special_ids)] = False
        return table

    def opens_word(self, two_words: Sequence[int]) -> Array:
        """The ids of any `two_words` show how this tokenizer marks where one starts."""
        sample = [token for token, index in self.ids.items() if index in two_words]
        for marks in _SPACES:
            if any(token.startswith(marks) for token in sample):
                return self._table([i for token, i in self.ids.items() if token.startswith(marks)])
        if any(token.endswith("</w>") for token in sample):
            raise ValueError("whole_words needs a tokenizer that marks words' starts, not ends.")
        return self._table([i for token, i in self.ids.items() if not token.startswith("##")])

    def _table(self, ids: list[int]) -> Array:
        table = np.zeros(max(self.ids.values()) + 2, np.bool_)
        table[ids] = True
        return table
