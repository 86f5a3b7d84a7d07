"""Torch modules that take one row, as a list, or a batch, as a list of lists.

>>> from streamtext.compat import transforms as T
>>> prepare = T.Sequential(T.Truncate(2), T.AddToken(0), T.ToTensor(padding_value=1))
>>> prepare([[5, 6, 7], [8]]).tolist()
[[0, 5, 6], [0, 8, 1]]
"""

import os
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn import Module, Sequential

from .._api.vocab import Vocab
from .._sources.text.streams import one_file, text_lines
from . import functional
from ._left_out import SUBWORDS, left_out
from ._subwords import BERTTokenizer, GPT2BPETokenizer, SentencePieceTokenizer
from .data.functional import custom_replace

__all__ = [
    "AddToken",
    "BERTTokenizer",
    "GPT2BPETokenizer",
    "LabelToIndex",
    "PadTransform",
    "RegexTokenizer",
    "SentencePieceTokenizer",
    "Sequential",
    "StrToIntTransform",
    "ToTensor",
    "Truncate",
    "VocabTransform",
]


class VocabTransform(Module):
    """Tokens to ids."""

    def __init__(self, vocab: Vocab) -> None:
        super().__init__()
        self.vocab = vocab

    def forward(self, input: Any) -> Any:
        return functional.on_each_row(self.vocab.lookup_indices, input)


class Truncate(Module):
    """Keep the first `max_seq_len` items."""

    def __init__(self, max_seq_len: int) -> None:
        super().__init__()
        self.max_seq_len = max_seq_len

    def forward(self, input: Any) -> Any:
        return functional.truncate(input, self.max_seq_len)


class AddToken(Module):
    """Put a token or an id at the start, or with `begin=False` at the end."""

    def __init__(self, token: int | str, begin: bool = True) -> None:
        super().__init__()
        self.token, self.begin = token, begin

    def forward(self, input: Any) -> Any:
        return functional.add_token(input, self.token, self.begin)


class ToTensor(Module):
    """Ids to a tensor. Rows of unequal length need a `padding_value`."""

    def __init__(self, padding_value: int | None = None, dtype: torch.dtype = torch.long) -> None:
        super().__init__()
        self.padding_value, self.dtype = padding_value, dtype

    def forward(self, input: Any) -> torch.Tensor:
        return functional.to_tensor(input, self.padding_value, self.dtype)


class StrToIntTransform(Module):
    """Ids that are written as strings, to numbers."""

    def forward(self, input: Any) -> Any:
        return functional.str_to_int(input)


class RegexTokenizer(Module):
    """Make each replacement in a text, with Python's `re`, and split it at spaces."""

    def __init__(self, patterns_list: Iterable[tuple[str, str]]) -> None:
        super().__init__()
        self._replace = custom_replace(patterns_list)

    def forward(self, line: str) -> list[str]:
        return list(filter(None, next(self._replace([line])).split(" ")))


class PadTransform(Module):
    """Extend a tensor's last dimension to `max_length`. A longer one is left as it is."""

    def __init__(self, max_length: int, pad_value: int) -> None:
        super().__init__()
        self.max_length, self.pad_value = max_length, pad_value

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        missing = max(self.max_length - x.shape[-1], 0)
        return torch.nn.functional.pad(x, (0, missing), value=self.pad_value)


class LabelToIndex(Module):
    """A label, or a list of them, to its place among names given in a list or a file's lines."""

    def __init__(
        self,
        label_names: Iterable[str] | None = None,
        label_path: str | os.PathLike[str] | None = None,
        sort_names: bool = False,
    ) -> None:
        super().__init__()
        if (label_names is None) == (label_path is None):
            raise ValueError("give either label_names or label_path")
        if label_path is not None:
            label_names = filter(None, map(str.strip, text_lines(one_file(label_path))))
        self.label_names = (sorted if sort_names else list)(label_names or ())
        self._labels = Vocab(self.label_names)
        self._labels.set_default_index(None)

    def forward(self, input: str | list[str]) -> int | list[int]:
        return self._labels[input] if isinstance(input, str) else self._labels(input)


__getattr__ = left_out(
    __name__,
    {
        "CLIPTokenizer CharBPETokenizer": SUBWORDS,
        "MaskTransform": "Mask ids with the mask_tokens stage of a st.DataPipe",
    },
)
