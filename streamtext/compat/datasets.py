"""Datasets over the user's own files. Those that torchtext downloaded are left out."""

import os
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

from .._base.errors import DataError
from .._sources.storage import File
from .._sources.text.streams import one_file, text_lines
from ._left_out import left_out
from .data import Dataset, Example, Field
from .data.utils import pair_key

__all__ = ["LanguageModelingDataset", "TranslationDataset"]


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


_FETCH = "Nothing is downloaded: fetch the files, then use"

__getattr__ = left_out(
    __name__,
    {
        "IWSLT IWSLT2016 IWSLT2017 Multi30k WMT14": (
            f"{_FETCH} TranslationDataset.splits(path=...) or st.read_parallel"
        ),
        "CC100 EnWik9 PennTreebank WikiText2 WikiText103": (
            f"{_FETCH} LanguageModelingDataset or st.read_text"
        ),
        "AG_NEWS AmazonReviewFull AmazonReviewPolarity BABI20 CNNDM CoLA DATASETS DBpedia IMDB MNLI"
        " MRPC MultiNLI QNLI QQP RTE SNLI SQuAD1 SQuAD2 SST SST2 STSB SogouNews TREC"
        " TextClassificationDataset WNLI XNLI YahooAnswers YelpReviewFull YelpReviewPolarity"
        " text_classification": (
            f"{_FETCH} data.TabularDataset, st.read_csv, st.read_jsonl or st.read_parquet"
        ),
        "CoNLL2000Chunking SequenceTaggingDataset UDPOS": (
            "Make each sentence with data.Example.fromlist, and pass the list to data.Dataset"
        ),
    },
)
