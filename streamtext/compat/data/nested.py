"""A field whose tokens are rows of another field, as words are rows of characters."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import torch

from ..._text.words.encoder import PAD
from .field import Device, Field, as_device
from .utils import Tokenizer

__all__ = ["NestedField"]


class NestedField(Field):
    """Gives [batch, words, characters]. It shares its vocabulary with `nesting_field`.

    With `include_lengths` it also gives the sentences' lengths, and the words'.

    >>> from streamtext.compat.data import Field, NestedField
    >>> field = NestedField(Field(tokenize=list))
    >>> rows = [field.preprocess("a cat")]
    >>> field.build_vocab(rows)
    >>> field.process(rows).tolist()
    [[[2, 1, 1], [3, 2, 4]]]
    """

    def __init__(
        self,
        nesting_field: Field,
        use_vocab: bool = True,
        init_token: Any = None,
        eos_token: Any = None,
        fix_length: int | None = None,
        dtype: Any = torch.long,
        preprocessing: Callable[..., Any] | None = None,
        postprocessing: Callable[..., Any] | None = None,
        tokenize: str | Tokenizer | None = None,
        tokenizer_language: str = "en",
        include_lengths: bool = False,
        pad_token: Any = PAD,
        pad_first: bool = False,
        truncate_first: bool = False,
    ) -> None:
        options = dict(locals())
        for name in ("self", "nesting_field", "__class__"):
            del options[name]
        if isinstance(nesting_field, NestedField) or nesting_field.include_lengths:
            raise ValueError("nesting_field must be a plain Field, without include_lengths")
        if nesting_field.sequential:
            options["pad_token"] = nesting_field.pad_token
        inherited = {"lower": nesting_field.lower, "unk_token": nesting_field.unk_token}
        super().__init__(**options, **inherited, batch_first=True)
        self.nesting_field = nesting_field
        nesting_field.batch_first = True

    def preprocess(self, x: Any) -> Any:
        return list(map(self.nesting_field.preprocess, super().preprocess(x)))

    def build_vocab(self, *sources: Any, specials: Iterable[Any] = (), **kwargs: Any) -> None:
        inner = self.nesting_field
        rows: Iterable[Any] = chain.from_iterable(
            c for source in sources for c in self._columns_of(source)
        )
        rows = map(chain.from_iterable, rows) if inner.sequential else rows
        specials = [inner.init_token, inner.eos_token, *specials]
        super().build_vocab(rows, specials=specials, **kwargs)
        inner.vocab = self.vocab

    def pad(self, minibatch: Iterable[Any]) -> Any:
        inner = self.nesting_field
        if not inner.sequential:
            return super().pad(minibatch)
        # A sentence's start and end tokens are words of one character. None stands for padding.
        head, tail = (None if end is None else [end] for end in (self.init_token, self.eos_token))
        sentences = self._padder(pad_token=None, init_token=head, eos_token=tail)
        rows, lengths = sentences.pad(minibatch := list(minibatch))
        words = [word for row in rows for word in row if word is not None]
        # As in torchtext, a word that `fix_length` cuts off still sets the width.
        longest: Any = max(chain.from_iterable(minibatch), key=len, default=[])
        padded, sizes = self._padder(inner).pad([*words, longest])
        blank = [self.pad_token] * len(padded[-1]), 0
        filled = zip(padded, sizes, strict=True)
        cells = [[blank if word is None else next(filled) for word in row] for row in rows]
        tokens, sizes = ([[cell[at] for cell in row] for row in cells] for at in (0, 1))
        return (tokens, lengths, sizes) if self.include_lengths else tokens

    def _padder(self, field: Field | None = None, **changes: Any) -> Field:
        """A plain field that pads as this one, or as `field`, does, and gives the lengths."""
        padder = Field()
        vars(padder).update(vars(field or self), include_lengths=True, **changes)
        return padder

    def numericalize(self, arr: Any, device: Device = None, train: bool = True) -> Any:
        """As in torchtext, only the nesting field's `postprocessing` and `dtype` apply to ids."""
        rows, *lengths = arr if self.include_lengths else [arr]
        ids = torch.stack([self.nesting_field.numericalize(row, device=device) for row in rows])
        sizes = [torch.tensor(each, dtype=self.dtype, device=as_device(device)) for each in lengths]
        return (ids, *sizes) if sizes else ids
