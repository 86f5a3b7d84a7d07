"""Fields: how one column's text becomes tokens, and a batch of those becomes a tensor."""

import inspect
import struct
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from ..._base.arrays import Array
from ..._text.words.encoder import PAD, UNK
from .._counted import Vocab
from .dataset import Dataset
from .utils import Tokenizer, get_tokenizer

__all__ = ["Field", "LabelField", "RawField"]

Device = torch.device | str | int | None


def as_device(device: Device) -> torch.device | None:
    """-1 is the CPU, and any other number is a GPU."""
    if device is None:
        return None
    if isinstance(device, int):
        device = "cpu" if device < 0 else f"cuda:{device}"
    target = torch.device(device)
    if target.type == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(f"no CUDA device is available for {target}. Pass device=-1 for the CPU.")
    return target


def end_to_end(rows: Iterable[Sequence[Any]]) -> list[Any]:
    tokens: list[Any] = []
    for row in rows:
        tokens.extend(row)
    return tokens


def packed_ids(tokens: Sequence[Any], stoi: Mapping[Any, int]) -> bytes:
    """The ids as int64s. `struct` converts Python's integers faster than NumPy does."""
    return struct.pack(f"{len(tokens)}q", *map(stoi.__getitem__, tokens))


def train_flag(field: Any, train: bool) -> dict[str, bool]:
    """The argument `train`, only if postprocessing takes it: few overriding methods do."""
    function = getattr(field, "postprocessing", None)
    if function is None:
        return {}
    try:
        signature = inspect.signature(getattr(function, "convert_token", function))
    except ValueError:  # some built-in functions have none
        return {}
    return {"train": train} if any(map(_is_flag, list(signature.parameters.values())[2:3])) else {}


def _is_flag(third: inspect.Parameter) -> bool:
    positional = third.kind in (third.POSITIONAL_ONLY, third.POSITIONAL_OR_KEYWORD)
    return positional and (third.default is third.empty or third.name == "train")


class RawField:
    """A column that reaches the batch as a list, through no steps but the functions given.

    >>> from streamtext.compat.data import RawField
    >>> RawField(postprocessing=sorted).process(["b", "a"])
    ['a', 'b']
    """

    def __init__(
        self,
        preprocessing: Callable[..., Any] | None = None,
        postprocessing: Callable[..., Any] | None = None,
        is_target: bool = False,
    ) -> None:
        self.preprocessing, self.postprocessing = preprocessing, postprocessing
        self.is_target = is_target

    def preprocess(self, x: Any) -> Any:
        return x if self.preprocessing is None else self.preprocessing(x)

    def process(self, batch: Any, device: Device = None, train: bool = True) -> Any:
        return batch if self.postprocessing is None else self.postprocessing(batch)


class Field(RawField):
    """A column of text, labels or numbers.

    `preprocess` tokenizes, lower-cases, drops stop words and calls `preprocessing`. `process`
    truncates, adds the start and end tokens, pads, looks up ids and calls `postprocessing`.

    >>> from streamtext.compat.data import Field
    >>> field = Field(lower=True, batch_first=True)
    >>> rows = [field.preprocess(text) for text in ["A cat", "a"]]
    >>> field.build_vocab(rows)
    >>> field.process(rows).tolist()
    [[2, 3], [2, 1]]
    """

    def __init__(
        self,
        sequential: bool = True,
        use_vocab: bool = True,
        init_token: Any = None,
        eos_token: Any = None,
        fix_length: int | None = None,
        dtype: Any = torch.long,
        preprocessing: Callable[..., Any] | None = None,
        postprocessing: Callable[..., Any] | None = None,
        lower: bool = False,
        tokenize: str | Tokenizer | None = None,
        tokenizer_language: str = "en",
        include_lengths: bool = False,
        batch_first: bool = False,
        pad_token: Any = PAD,
        unk_token: Any = UNK,
        pad_first: bool = False,
        truncate_first: bool = False,
        stop_words: Iterable[str] | None = None,
        is_target: bool = False,
        *,
        tensor_type: Any = None,
    ) -> None:
        super().__init__(preprocessing, postprocessing, is_target)
        if not isinstance(stop_words, Iterable | None):
            raise ValueError(f"stop_words must be a collection of words, got {stop_words!r}")
        kind = tensor_type or dtype
        self.dtype: torch.dtype = getattr(kind, "dtype", kind)  # a class like torch.FloatTensor
        self.sequential, self.use_vocab, self.lower = sequential, use_vocab, lower
        self.tokenize = get_tokenizer(tokenize, tokenizer_language)
        self.stop_words = None if stop_words is None else set(stop_words)
        self.init_token, self.eos_token, self.unk_token = init_token, eos_token, unk_token
        self.pad_token = pad_token if sequential else None
        self.fix_length, self.pad_first, self.truncate_first = fix_length, pad_first, truncate_first
        self.include_lengths, self.batch_first = include_lengths, batch_first
        self._vocab: Any = None

    @property
    def vocab(self) -> Any:
        """What `build_vocab` made. It can be set, to share one or to restore a saved one."""
        if self._vocab is None:
            raise AttributeError("the Field has no vocabulary yet. Call build_vocab(dataset) first")
        return self._vocab

    @vocab.setter
    def vocab(self, vocab: Any) -> None:
        self._vocab = vocab

    def build_vocab(self, *sources: Any, specials: Iterable[Any] = (), **kwargs: Any) -> None:
        """Count datasets' columns that use this field, or other iterables of preprocessed rows.

        The options are those of the earlier `Vocab`, such as `min_freq` and `vectors`.
        """
        columns = [column for source in sources for column in self._columns_of(source)]
        if sources and not columns:
            warnings.warn("no column of these datasets uses this Field", stacklevel=2)
        rows = chain.from_iterable(columns)
        counts = Counter(chain.from_iterable(rows) if self.sequential else rows)
        own = [self.unk_token, self.pad_token, self.init_token, self.eos_token]
        specials = [token for token in [*own, *specials] if token is not None]
        self.vocab = Vocab(counts, specials=specials, unk_token=self.unk_token or UNK, **kwargs)

    def _columns_of(self, source: Any) -> list[Iterable[Any]]:
        if not isinstance(source, Dataset):
            return [source]
        names = [name for name, field in source.fields.items() if field is self]
        return [[getattr(example, name) for example in source] for name in names]

    def preprocess(self, x: Any) -> Any:
        """One raw value to its tokens. A list counts as tokenized already."""
        is_text = self.sequential and isinstance(x, str)
        if is_text and self.tokenize is str.split:
            # Interned, a corpus's words fit in the processor's cache, and are hashed once.
            x = list(map(sys.intern, (x.lower() if self.lower else x).split()))
        else:
            x = self.tokenize(x.rstrip("\n")) if is_text else x
            if self.lower:
                x = x.lower() if isinstance(x, str) else list(map(sys.intern, map(str.lower, x)))
        if self.stop_words and self.sequential and self.use_vocab:
            x = [word for word in x if word not in self.stop_words]
        return x if self.preprocessing is None else self.preprocessing(x)

    def process(self, batch: Any, device: Device = None, train: bool = True) -> Any:
        """Preprocessed rows to a tensor, or with `include_lengths` to it and the lengths."""
        return self.numericalize(self.pad(batch), device=device, **train_flag(self, train))

    def pad(self, minibatch: Iterable[Any]) -> Any:
        """Lists of tokens of one length. With `include_lengths`, also the lengths unpadded."""
        rows = list(minibatch)
        if not self.sequential:
            return rows
        head, tail = ([] if end is None else [end] for end in (self.init_token, self.eos_token))
        added = len(head) + len(tail)
        if self.fix_length is None:
            room = max(map(len, rows), default=0)
        elif (room := self.fix_length - added) < 0:
            raise ValueError(f"fix_length must be at least {added}, for the start and end tokens")
        elif self.truncate_first:
            rows = [row[max(len(row) - room, 0) :] for row in rows]
        else:
            rows = [row[:room] for row in rows]
        filler = [self.pad_token] * room
        if self.pad_first:
            padded = [[*filler[len(row) :], *head, *row, *tail] for row in rows]
        else:
            padded = [[*head, *row, *tail, *filler[len(row) :]] for row in rows]
        return (padded, [len(row) + added for row in rows]) if self.include_lengths else padded

    def numericalize(self, arr: Any, device: Device = None, train: bool = True) -> Any:
        """What `pad` gave, as tensors: [length, batch] unless `batch_first`."""
        if self.include_lengths and not isinstance(arr, tuple):
            raise ValueError("include_lengths needs a sequential Field, and (rows, lengths) here")
        rows, lengths = arr if isinstance(arr, tuple) else (arr, None)
        values = self._ids(rows) if self.use_vocab else self._numbers(rows)
        if self.postprocessing is not None:
            values = values.tolist() if self.use_vocab else values
            vocab = self.vocab if self.use_vocab else None
            values = self.postprocessing(values, vocab, *train_flag(self, train).values())
        return self._tensors(values, lengths, as_device(device))

    def _tensors(self, values: Any, lengths: Any, device: Device) -> Any:
        by_column = self.sequential and not self.batch_first
        if isinstance(values, np.ndarray):  # NumPy transposes small arrays faster than torch
            tensor = torch.from_numpy((values.T if by_column else values).copy())
        else:
            tensor = torch.as_tensor(values, dtype=self.dtype)
            tensor = tensor.t().contiguous() if by_column else tensor
        tensor = tensor.to(device, self.dtype)
        if self.include_lengths:
            return tensor, torch.tensor(list(lengths), dtype=self.dtype, device=device)
        return tensor

    def _ids(self, rows: Sequence[Any]) -> Array:
        shape, tokens = [len(rows)], rows
        if self.sequential:
            shape += set(map(len, rows)) or {0}
            if len(shape) > 2:
                raise ValueError("the rows differ in length. Call process, which pads them")
            tokens = end_to_end(rows)
        return np.frombuffer(packed_ids(tokens, self.vocab.stoi), np.int64).reshape(shape)

    def _numbers(self, rows: Sequence[Any]) -> Any:
        if not self.sequential:
            convert = float if self.dtype.is_floating_point else int
            return [convert(value) if isinstance(value, str) else value for value in rows]
        if self.postprocessing is None:
            for text in (item for row in rows for item in row if isinstance(item, str)):
                if text == self.pad_token:
                    raise TypeError("use_vocab=False needs a number as pad_token, such as 0")
                raise ValueError(
                    f"use_vocab=False needs numbers, got {text!r}. Convert them in preprocessing"
                )
        return rows


class LabelField(Field):
    """A field with one label in each row, and no unknown token.

    >>> from streamtext.compat.data import LabelField
    >>> field = LabelField()
    >>> field.build_vocab(["pos", "neg", "pos"])
    >>> field.vocab.itos
    ['pos', 'neg']
    """

    def __init__(self, **kwargs: Any) -> None:
        kwargs.update(sequential=False, unk_token=None, is_target=True)
        super().__init__(**kwargs)
