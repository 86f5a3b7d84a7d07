"""Turning rows that can be read once into a dataset that can be indexed."""

from collections.abc import Iterable
from typing import Any

from torch.utils.data import Dataset

from .._left_out import SUBWORDS, left_out

__all__ = ["to_map_style_dataset"]


class _Rows(Dataset[Any]):
    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]


def to_map_style_dataset(iter_data: Iterable[Any]) -> Dataset[Any]:
    """Read all the rows into memory.

    >>> from streamtext.compat.data.functional import to_map_style_dataset
    >>> to_map_style_dataset(iter("abc"))[1]
    'b'
    """
    return _Rows(list(iter_data))


LEFT_OUT = {
    "generate_sp_model": "Use sentencepiece.SentencePieceTrainer.train",
    "load_sp_model sentencepiece_numericalizer sentencepiece_tokenizer": SUBWORDS,
    "custom_replace filter_wikipedia_xml": "Use re.sub, in a map stage or on each line",
    "simple_space_split": "Use map(str.split, lines)",
    "numericalize_tokens_from_iterator": "Use map(vocab.lookup_indices, rows)",
}

__getattr__ = left_out(__name__, LEFT_OUT)
