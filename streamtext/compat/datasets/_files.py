"""Datasets of the earlier interface, over files that the user names."""

import os
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from ..._base.errors import DataError
from ..._sources.storage import File
from ..._sources.text.streams import one_file, text_lines
from ..data import Dataset, Example, Field
from ..data.utils import pair_key
from ._formats import sentences


class TranslationDataset(Dataset):
    """Pairs of lines from `path + exts[0]` and `path + exts[1]`, less those with a blank side.

    `fields` is two fields, which become "src" and "trg", or two pairs of a name and a field.

    >>> from streamtext.compat import data, datasets
    >>> fields = data.Field(), data.Field()
    >>> pairs = datasets.TranslationDataset("data/parallel/valid", (".de", ".en"), fields)
    >>> list(vars(pairs[0]))
    ['src', 'trg']
    """

    sort_key = staticmethod(pair_key)

    def __init__(
        self,
        path: str | os.PathLike[str],
        exts: Sequence[str],
        fields: Sequence[Any],
        **kwargs: Any,
    ) -> None:
        if not isinstance(fields[0], tuple | list):
            fields = [("src", fields[0]), ("trg", fields[1])]
        source, target = (one_file(os.fspath(path) + ending) for ending in exts)
        examples = (Example.fromlist(pair, fields) for pair in _pairs(source, target))
        super().__init__(examples, fields, **kwargs)

    @classmethod
    def splits(  # type: ignore[override]
        cls,
        exts: Sequence[str],
        fields: Sequence[Any],
        path: str | os.PathLike[str] | None = None,
        root: str = ".data",
        train: str | None = "train",
        validation: str | None = "val",
        test: str | None = "test",
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """A dataset for each pair of files in the folder `path` whose stem is not None."""
        stems = train, validation, test
        return super().splits(path, root, *stems, exts=exts, fields=fields, **kwargs)


def _pairs(source: File, target: File) -> Iterator[tuple[str, str]]:
    sides = (map(str.strip, text_lines(file)) for file in (source, target))
    for number, (first, second) in enumerate(zip_longest(*sides), 1):
        if first and second:
            yield first, second
        elif (first or second) and None in (first, second):
            longer, shorter = (source, target) if first else (target, source)
            cause = f"{shorter.name} has ended, so the pairs may be out of step."
            remedy = "Give both files the same number of lines."
            raise DataError._at(longer.name, f"line {number}", cause, remedy)


class LanguageModelingDataset(Dataset):
    """A whole file as the "text" of one example, for `BPTTIterator`.

    >>> from streamtext.compat import data, datasets
    >>> corpus = datasets.LanguageModelingDataset("data/parallel/valid.en", data.Field())
    >>> len(corpus), corpus[0].text[-1]
    (1, '<eos>')
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        text_field: Field,
        newline_eos: bool = True,
        encoding: str = "utf-8",
        **kwargs: Any,
    ) -> None:
        example, line_end = Example(), ["<eos>"] if newline_eos else []
        example.text = []
        for line in text_lines(one_file(path), encoding):
            example.text += [*text_field.preprocess(line.rstrip("\r\n")), *line_end]
        super().__init__([example], [("text", text_field)], **kwargs)


class SequenceTaggingDataset(Dataset):
    """A token and its tags on each line, and a blank line after each sentence.

    `fields` has a (name, field) for each column, or (None, None) to skip one.

    >>> from streamtext.compat import data, datasets
    >>> _ = open("tagged.txt", "w").write("Oslo B-LOC\\nsleeps O\\n")
    >>> fields = [("text", data.Field()), ("tags", data.Field())]
    >>> datasets.SequenceTaggingDataset("tagged.txt", fields, separator=" ")[0]
    Example(text=['Oslo', 'sleeps'], tags=['B-LOC', 'O'])
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        fields: Sequence[Any],
        encoding: str = "utf-8",
        separator: str | None = "\t",
        **kwargs: Any,
    ) -> None:
        needed = max((n for n, (_, field) in enumerate(fields, 1) if field is not None), default=0)
        rows = sentences(path, separator, encoding, needed)
        super().__init__((Example.fromlist(row, fields) for row in rows), fields, **kwargs)

    @staticmethod
    def sort_key(example: Example) -> int:
        return max(map(len, vars(example).values()), default=0)
