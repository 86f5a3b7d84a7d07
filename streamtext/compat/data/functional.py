"""Functions over an iterable of lines or rows."""

import os
import re
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from typing import IO, Any

from torch.utils.data import Dataset
from torch.utils.data.datapipes.map import SequenceWrapper

from ..._sources.text.streams import one_file

__all__ = [
    "custom_replace",
    "filter_wikipedia_xml",
    "generate_sp_model",
    "load_sp_model",
    "numericalize_tokens_from_iterator",
    "sentencepiece_numericalizer",
    "sentencepiece_tokenizer",
    "simple_space_split",
    "to_map_style_dataset",
]

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_MARKUP = [
    ("<.*>", ""),
    ("&amp;", "&"),
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("<ref[^<]*</ref>", ""),
    ("<[^>]*>", ""),
    (r"\[http:[^] ]*", "["),
    (r"\|(thumb|left|right|\d+px)", ""),
    (r"\[\[image:[^][]*\|", ""),
    (r"\[\[category:([^]|]*)[^]]*]]", r"[[\1]]"),
    (r"\[\[[a-z-]*:[^]]*]]", ""),  # links to other languages
    (r"\[\[[^]|]*\|", "[["),  # a link's target, where it has a text of its own
    (r"\{\{[^}]*}}", ""),
    (r"\{[^}]*}", ""),
    (r"[][]", ""),
    ("&[^;]*;", " "),
]


def to_map_style_dataset(iter_data: Iterable[Any]) -> Dataset[Any]:
    """Read all the rows into memory.

    >>> from streamtext.compat.data.functional import to_map_style_dataset
    >>> to_map_style_dataset(iter("abc"))[1]
    'b'
    """
    return SequenceWrapper(list(iter(iter_data)), deepcopy=False)


def custom_replace(
    replace_pattern: Iterable[tuple[str, str]],
) -> Callable[[Iterable[str]], Iterator[str]]:
    """A function that makes each replacement, in turn, in each line.

    >>> from streamtext.compat.data.functional import custom_replace
    >>> list(custom_replace([(r"\\d+", "N")])(["room 101"]))
    ['room N']
    """
    return partial(_replaced, [(re.compile(old), new) for old, new in replace_pattern])


def _replaced(changes: list[tuple[re.Pattern[str], str]], lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        for old, new in changes:
            line = old.sub(new, line)
        yield line


def simple_space_split(iterator: Iterable[str]) -> Iterator[list[str]]:
    """Each line's words.

    >>> from streamtext.compat.data.functional import simple_space_split
    >>> list(simple_space_split(["a  cat"]))
    [['a', 'cat']]
    """
    return (line.split() for line in iterator)


def numericalize_tokens_from_iterator(
    vocab: Any, iterator: Iterable[Iterable[str]], removed_tokens: Container[str] | None = None
) -> Iterator[Iterator[int]]:
    """An iterator of ids for each row.

    >>> from streamtext.compat.data.functional import numericalize_tokens_from_iterator
    >>> [list(ids) for ids in numericalize_tokens_from_iterator({"a": 7}, [["a", "."]], ["."])]
    [[7]]
    """
    for tokens in iterator:
        yield (vocab[token] for token in tokens if token not in (removed_tokens or ()))


def filter_wikipedia_xml(text_iterator: Iterable[str]) -> Iterator[str]:
    """The lines of a Wikipedia dump as words from a to z, less redirects and those left empty.

    >>> from streamtext.compat.data.functional import filter_wikipedia_xml
    >>> list(filter_wikipedia_xml(["[[Apollo program|Apollo]] 8", "<id>12</id>"]))
    ['apollo eight']
    """
    lines = (line for line in text_iterator if "#redirect" not in line and "#REDIRECT" not in line)
    for line in custom_replace(_MARKUP)(lines):
        spelled = re.sub("[0-9]", lambda digit: f" {_DIGITS[int(digit[0])]} ", line)
        if words := re.findall("[A-Za-z]+", spelled):
            yield " ".join(words).lower()


def generate_sp_model(
    filename: str | os.PathLike[str],
    vocab_size: int = 20000,
    model_type: str = "unigram",
    model_prefix: str = "m_user",
) -> None:
    """Train SentencePiece on a file's lines, and write `model_prefix` + ".model" and ".vocab"."""
    _sentencepiece().SentencePieceTrainer.train(
        input=[os.fspath(filename)],
        vocab_size=vocab_size,
        model_type=model_type,
        model_prefix=model_prefix,
    )


def load_sp_model(spm: str | os.PathLike[str] | IO[bytes]) -> Any:
    """A `SentencePieceProcessor`, which `tokenize` also takes, from a path, a URL or a file."""
    with one_file(spm).open() if isinstance(spm, str | os.PathLike) else nullcontext(spm) as file:
        return _sentencepiece().SentencePieceProcessor(model_proto=file.read())


def sentencepiece_numericalizer(sp_model: Any) -> Callable[[Iterable[str]], Iterator[list[int]]]:
    """A function from lines to their ids."""
    return partial(map, partial(sp_model.encode, out_type=int))


def sentencepiece_tokenizer(sp_model: Any) -> Callable[[Iterable[str]], Iterator[list[str]]]:
    """A function from lines to their pieces."""
    return partial(map, partial(sp_model.encode, out_type=str))


def _sentencepiece() -> Any:
    try:
        import sentencepiece
    except ImportError as error:
        raise ImportError("SentencePiece needs pip install 'streamtext[sentencepiece]'") from error
    return sentencepiece
