"""Tokenizers, n-grams, and the sort key of sentence pairs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from ..._text.words.tokenizers import DEFINITIONS

__all__ = ["get_tokenizer", "interleave_keys", "ngrams_iterator"]

Tokenizer = Callable[[str], Any]


def get_tokenizer(tokenizer: str | Tokenizer | None, language: str = "en") -> Tokenizer:
    """A function from text to tokens: None splits at white space; "basic_english"; "spacy".

    >>> from streamtext.compat.data.utils import get_tokenizer
    >>> get_tokenizer("basic_english")("It's OK.")
    ['it', "'", 's', 'ok', '.']
    """
    if tokenizer is None:
        return DEFINITIONS["whitespace"]
    if callable(tokenizer):
        return tokenizer
    if tokenizer == "spacy":
        return partial(_spacy_tokens, _spacy_tokenizer(language))
    if tokenizer != "basic_english":
        raise ValueError(
            f'the tokenizer must be None, "basic_english", "spacy" or a function, got'
            f" {tokenizer!r}. Pass another library's as a function, such as"
            " sacremoses.MosesTokenizer().tokenize"
        )
    if language != "en":
        raise ValueError(f'basic_english needs language="en", got {language!r}. Use "spacy"')
    return DEFINITIONS["basic_english"]


def _spacy_tokenizer(language: str) -> Any:
    try:
        import spacy
    except ImportError as error:
        raise ImportError('the tokenizer "spacy" needs spaCy: pip install spacy') from error
    try:
        return spacy.load(language).tokenizer
    except OSError:
        if not (language.isalpha() and len(language) <= 3):
            raise
        # A bare code such as "en" named a model in spaCy 2. The language's rules need no model.
        return spacy.blank(language).tokenizer


def _spacy_tokens(tokenizer: Any, text: str) -> list[str]:
    return [token.text for token in tokenizer(text)]


def ngrams_iterator(token_list: Sequence[str], ngrams: int) -> Iterator[str]:
    """The tokens, then their 2-grams, and so on up to `ngrams`.

    >>> from streamtext.compat.data.utils import ngrams_iterator
    >>> list(ngrams_iterator(["a", "b", "c"], 2))
    ['a', 'b', 'c', 'a b', 'b c']
    """
    yield from token_list
    for size in range(2, ngrams + 1):
        for start in range(len(token_list) - size + 1):
            yield " ".join(token_list[start : start + size])


def interleave_keys(a: int, b: int) -> int:
    """Weave the bits of two lengths into one sort key, with a's the higher of each pair.

    >>> from streamtext.compat.data import interleave_keys
    >>> bin(interleave_keys(0b11, 0b01))
    '0b1011'
    """
    # Binary digits read in base 4 land on every other bit.
    return 2 * int(f"{a:b}", 4) + int(f"{b:b}", 4)


def pair_key(example: Any) -> int:
    return interleave_keys(len(example.src), len(example.trg))
