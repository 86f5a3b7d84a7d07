"""The vocabulary: tokens in a fixed order, with torchtext's methods and a file format."""

import functools
import json
import operator
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, SupportsIndex

import pyarrow as pa

from .. import _pickles
from .._base.arrays import strings
from .._base.errors import DataError, quoted
from .._base.redaction import shown
from .._sources.storage.whole import read_bytes, write_bytes
from .._stored import vocabularies
from .._text.words.encoder import UNK, Encoder, unknown_token

if TYPE_CHECKING:
    from torch import Tensor


class Vocab:
    """Maps tokens to ids and back. If it holds `"<unk>"`, unknown tokens get that id.

    >>> vocab = st.Vocab(["<unk>", "<pad>", "the", "cat"])
    >>> vocab(["the", "dog"])
    [2, 0]
    >>> vocab.lookup_tokens([2, 3])
    ['the', 'cat']
    """

    _first_tokens: pa.Array

    def __init__(self, tokens: Iterable[str]) -> None:
        if isinstance(tokens, set | frozenset):
            raise TypeError("a set has another order in each process. Pass sorted(tokens)")
        self._itos = list(_not_a_string(tokens))
        for kind in set(map(type, self._itos)):
            if not issubclass(kind, str):
                raise TypeError(f"a token must be a string, got a value of type {kind.__name__}")
        if len(self._stoi) < len(self._itos):
            token = Counter(self._itos).most_common(1)[0][0]
            raise RuntimeError(f"the token {quoted(token)} is given twice")
        self._default = self._stoi.get(UNK)
        self._encoder: Encoder | None = None

    @classmethod
    def _of(cls, encoder: Encoder) -> "Vocab":
        """Makes no Python string or dictionary until one is asked for, as a pipe needs neither."""
        vocab = cls.__new__(cls)
        vocab._first_tokens, vocab._default = encoder.tokens, encoder.default
        vocab._encoder = encoder
        return vocab

    def _frozen(self) -> Encoder:
        self._encoder = self._encoder or Encoder(strings(self._itos), self._default)
        return self._encoder

    @functools.cached_property
    def _itos(self) -> list[str]:
        return self._first_tokens.to_pylist()

    @functools.cached_property
    def _stoi(self) -> dict[str, int]:
        return dict(zip(self._itos, range(len(self._itos)), strict=True))

    def __len__(self) -> int:
        return len(self._itos)

    def __iter__(self) -> Iterator[str]:
        return iter(self._itos)

    def __contains__(self, token: str) -> bool:
        return _token(token) in self._stoi

    def __getitem__(self, token: str) -> int:
        index = self._stoi.get(_token(token), self._default)
        if index is None:
            raise RuntimeError(unknown_token(token))
        return index

    def __repr__(self) -> str:
        return f"Vocab({len(self):,} tokens)"

    def lookup_indices(self, tokens: Iterable[str]) -> list[int]:
        """The id of each token. Calling the vocabulary, or `forward`, does the same."""
        known = self._stoi
        return [known[token] if token in known else self[token] for token in _not_a_string(tokens)]

    __call__ = forward = lookup_indices

    def lookup_token(self, index: SupportsIndex) -> str:
        return self._itos[self._checked(index, len(self))]

    def lookup_tokens(self, indices: Iterable[SupportsIndex]) -> list[str]:
        """The token of each id, from a list or a tensor."""
        return [self.lookup_token(index) for index in indices]

    def get_itos(self) -> list[str]:
        return self._itos.copy()

    def get_stoi(self) -> dict[str, int]:
        return self._stoi.copy()

    def get_default_index(self) -> int | None:
        return self._default

    def set_default_index(self, index: int | None) -> None:
        """Set the id of unknown tokens. With None they raise."""
        self._default = None if index is None else operator.index(index)
        self._encoder = None

    def append_token(self, token: str) -> None:
        self.insert_token(token, len(self))

    def insert_token(self, token: str, index: int) -> None:
        """Later tokens move up by one. As in torchtext, the default index does not move."""
        if token in self:
            raise RuntimeError(f"the token {quoted(token)} is already in the vocabulary")
        index = self._checked(index, len(self) + 1)
        self._itos.insert(index, token)
        self._stoi.update(zip(self._itos[index:], range(index, len(self)), strict=True))
        self._encoder = None

    def _checked(self, index: SupportsIndex, stop: int) -> int:
        index = operator.index(index)
        if not 0 <= index < stop:
            raise RuntimeError(f"id {index} is out of range for {len(self)} tokens")
        return index

    def load_vectors(
        self,
        path: str | os.PathLike[str],
        *,
        unk_init: "Callable[[Tensor], Tensor] | None" = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> "Tensor":
        """A [tokens, dimensions] matrix from a GloVe or word2vec text file, maybe compressed.

        Tokens that the file lacks get zeros, or what `unk_init` makes of them, as with
        `torch.nn.init.normal_`. The file is streamed, and only this vocabulary's rows are kept.

        >>> from pathlib import Path
        >>> _ = Path("vectors.txt").write_text("dog 1 2\\ncat 3 4\\n")
        >>> st.Vocab(["<unk>", "cat"]).load_vectors("vectors.txt").tolist()
        [[0.0, 0.0], [3.0, 4.0]]
        """
        from .._sources.formats.vectors import WordVectors  # torch is slow to import
        from .._sources.text.streams import one_file

        file = one_file(path, storage_options)
        vectors = WordVectors.read(file, self._stoi)
        if not vectors.tokens:
            raise DataError(
                f"{file.name} has a vector for none of the vocabulary's {len(self):,} tokens."
                " Check that the two agree in language, case and tokenizer."
            )
        return vectors.arranged(self._itos, unk_init)

    def save(self, path: str | os.PathLike[str], **storage_options: Any) -> None:
        """Write a JSON file, to a path or an fsspec URL.

        >>> st.Vocab(["<unk>", "cat"]).save("vocab.json")
        >>> st.Vocab.load("vocab.json")(["cat", "dog"])
        [1, 0]
        """
        content = json.dumps(Vocab.__getstate__(self), ensure_ascii=False, indent=0).encode()
        write_bytes(os.fspath(path), content + b"\n", storage_options)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **storage_options: Any) -> "Vocab":
        """Read what `save` wrote."""
        url = os.fspath(path)
        content = read_bytes(url, storage_options)
        try:
            tokens, default = vocabularies.unpacked(json.loads(content))
            vocab = cls(tokens)
            vocab.set_default_index(default)
        except (ValueError, TypeError, RuntimeError) as error:
            name = shown(url).rpartition("/")[2]
            raise DataError(
                f"{name} cannot be loaded as a vocabulary: {error}. Pass a file that Vocab.save"
                " wrote, or give a list of tokens to Vocab(...)."
            ) from None
        return vocab

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if type(self) is not Vocab:
            return super().__reduce_ex__(protocol)
        return _pickles.vocab, (self.__getstate__(),)

    def __getstate__(self) -> dict[str, Any]:
        return vocabularies.packed(self._itos, self._default)

    def __setstate__(self, state: Any) -> None:
        tokens, default = vocabularies.unpacked(state)
        Vocab.__init__(self, tokens)
        self.set_default_index(default)


def _token(token: Any) -> str:
    if not isinstance(token, str):
        raise TypeError(f"a token must be a string, got {token!r}")
    return token


def _not_a_string(tokens: Iterable[str]) -> Iterable[str]:
    if isinstance(tokens, str):
        raise TypeError(f"expected a list of tokens, got the string {quoted(tokens)}")
    return tokens
