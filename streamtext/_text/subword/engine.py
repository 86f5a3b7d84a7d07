"""What a subword tokenizer must provide, and the form in which a pipe holds one."""

import hashlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from ..._base.arrays import Array, strings
from ..._base.threads import Memo
from .templates import Templates
from .vocabulary import Vocabulary

# For tokenizers that list their special tokens without saying what each is for.
_PAD_NAMES = ("<pad>", "[PAD]", "<|pad|>", "<|padding|>")
_END_NAMES = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")

PROBE = "Its ids tell most tokenizers apart: 12345, naïve, 世界.\n"


@runtime_checkable
class SubwordTokenizer(Protocol):
    """Any object with `encode_chunk` can be given to `tokenize`. These are used if it has them:

    - `fingerprint`: a string that changes whenever the ids would. `cache` needs it, or a key.
    - `pad_id` and `eos_id`: for `pad`, `pack` and `language_model_pipeline`.
    - `token_to_id(token)` and `decode(ids)`: for `add_tokens` and `preview`.

    >>> class Bytes:
    ...     def encode_chunk(self, texts):
    ...         rows = [text.encode() for text in texts.to_pylist()]
    ...         return list(b"".join(rows)), [len(row) for row in rows]
    >>> list(st.from_iterable(["hi"]).tokenize("text", Bytes()))
    [{'text': [104, 105]}]
    """

    def encode_chunk(self, texts: pa.StringArray) -> tuple[ArrayLike, ArrayLike]:
        """The ids of all the texts end to end, and how many each text has. No text is null."""
        ...


class SubwordEncoder(Protocol):
    """An engine, or a quicker way to the same ids."""

    method: str  # how, in words that follow "by". An engine has none

    def encode_chunk(self, texts: pa.StringArray) -> tuple[Array, Array]: ...


class Engine(ABC):
    """A tokenizer as it stood when it was given. It pickles, and threads can share it."""

    content: str | None = None  # pins down the ids, if anything can
    templates = Templates()
    own_pad_id: int | None = None
    eos_id: int | None = None
    truncation_side = "right"
    padding_side = "right"
    home: str | None = None  # the folder or repository that it came from, with its model's files
    other_names: tuple[str, ...] = ()  # that it has under other versions of its library
    mistyped_pairs = False  # its library's quick call gives all of a pair the type id 0
    misread = False  # a quicker way could once give other ids than its own
    method = ""
    matched: tuple[str, ...] = ()  # the added tokens that it looks for in text
    specials: tuple[str, ...] = ()  # its special tokens, if it can list them
    parses_special = False  # whether text can spell those
    mask_token: str | None = None  # if it names one
    # The name of the engine that was once used in its place, with another side or language.
    mistaken_for: str | None = None

    @abstractmethod
    def encode_chunk(self, texts: pa.StringArray) -> tuple[Array, Array]:
        """As in `SubwordTokenizer`, adding no special tokens."""

    def fastest(self) -> SubwordEncoder:
        """The quickest way to these ids. It is chosen once in each process, and never pickled."""
        return self

    def offsets_lacking(self) -> str | None:
        """Why it has no `encode_with_offsets`, and what to do."""
        return "offsets need a tokenizer that the tokenizers library runs. Give a tokenizer.json."

    def encode_with_offsets(self, texts: pa.StringArray) -> tuple[Array, Array, Array]:
        """As `encode_chunk`, and then each token's start and end in characters: [2, tokens]."""
        raise ValueError(self.offsets_lacking())

    def vocabulary(self) -> Vocabulary | None:
        """None unless it can list its tokens."""
        return None

    @cached_property
    def needs_space(self) -> bool:
        """Whether a word alone needs a space before it to get the ids that it has in a text."""
        first, bare, spaced, both = map(self.encode_text, ["a", "b", " b", "a b"])
        return bare != spaced and both == first + spaced

    @abstractmethod
    def find(self, token: str) -> int | None: ...

    @abstractmethod
    def _decode(self, ids: Sequence[int]) -> str: ...

    def decode(self, ids: Sequence[int]) -> str:
        try:
            return self._decode(ids)
        except Exception:  # an id that the user added, for which each library has its own error
            return " ".join(map(str, ids))

    @property
    def pad_id(self) -> int | None:
        # Lengths, masks and labels never go by the pad id, so the end token can serve.
        return self.eos_id if self.own_pad_id is None else self.own_pad_id

    @cached_property
    def takes_type_ids(self) -> bool:
        """Whether its model is given a pair's type ids. It is set where the tokenizer says so."""
        # A pair that does not end with a special token has types only by its library's default.
        token, kind = self.templates.pair[-1]
        return token >= 0 and kind != 0

    @cached_property
    def name(self) -> str:
        return self._name_with(self.templates)

    def _name_with(self, templates: Templates) -> str:
        described = repr([templates, self.pad_id, self.eos_id]) + (self.content or "")
        return f"tokenizer {digest(described)}"

    @property
    def portable_name(self) -> str | None:
        """The same under every version of its library, if `other_names` cannot be known."""
        return None

    def __str__(self) -> str:
        return f"<{self.name}>"

    def encode_text(self, text: str) -> list[int]:
        return self.encode_chunk(strings([text]))[0].tolist()

    def name_roles(self, specials: Collection[str], pad: str | None, eos: str | None) -> None:
        """Set the pad and end ids from their tokens, or failing that, from customary names."""
        self.specials = tuple(sorted(specials))
        pad = pad or next((name for name in _PAD_NAMES if name in specials), None)
        eos = eos or next((name for name in _END_NAMES if name in specials), None)
        self.own_pad_id, self.eos_id = (self.find(name) if name else None for name in (pad, eos))


class Custom(Engine):
    """The user's own `SubwordTokenizer`. It is called by one thread at a time."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer, self._lock = tokenizer, Memo[threading.Lock]()
        self.content = getattr(tokenizer, "fingerprint", None)
        if not isinstance(self.content, str | None):
            raise TypeError(f"a tokenizer's fingerprint must be a string, got {self.content!r:.60}")
        if self.content is None:
            self.name = type(tokenizer).__name__
        self.own_pad_id = getattr(tokenizer, "pad_id", None)
        self.eos_id = getattr(tokenizer, "eos_id", None)

    def encode_chunk(self, texts: pa.StringArray) -> tuple[Array, Array]:
        with self._lock.get(os.getpid(), threading.Lock):
            # Copies, as it may fill the same buffers again.
            ids, lengths = (np.asarray(each).copy() for each in self._tokenizer.encode_chunk(texts))
        for each in (ids, lengths):
            if each.ndim != 1 or (each.size and each.dtype.kind not in "iu"):
                raise TypeError("encode_chunk must return two flat arrays of whole numbers")
            if each.size and not 0 <= each.min() <= each.max() < 2**31:
                raise ValueError("encode_chunk must return numbers from 0 to 2**31 - 1")
        if len(lengths) != len(texts) or lengths.sum() != len(ids):
            raise ValueError(
                f"encode_chunk gave {len(ids)} ids for {len(texts)} texts, but {len(lengths)}"
                f" lengths that add up to {lengths.sum()}"
            )
        return ids.astype(np.int32, copy=False), lengths.astype(np.int64, copy=False)

    def find(self, token: str) -> int | None:
        return getattr(self._tokenizer, "token_to_id", lambda _: None)(token)

    def _decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids)


def flattened(rows: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    lengths = lengths_in(rows)
    return np.fromiter(chain.from_iterable(rows), np.int32, lengths.sum()), lengths


def spliced(
    ids: Array, lengths: Array, empty: Array, more: Array, counts: Array
) -> tuple[Array, Array]:
    """Fill the rows at the indices `empty` with `more` ids, `counts` to each."""
    filled = lengths.astype(np.int64)
    ids = np.insert(ids, np.repeat(np.cumsum(filled)[empty], counts), more)
    filled[empty] = counts
    return ids, filled


def lengths_in(rows: Sequence[Any]) -> Array:
    return np.fromiter(map(len, rows), np.int64, len(rows))


def digest(content: str | bytes) -> str:
    data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
    return hashlib.sha256(data).hexdigest()[:16]
