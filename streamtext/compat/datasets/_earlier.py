"""The earlier form of a named dataset: a `Dataset` class with `splits` and `iters`."""

import inspect
import os
import random
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from ..data import BPTTIterator, BucketIterator, Dataset, Example, Field
from ..data.field import Device
from . import _formats
from ._catalog import CATALOG, Split, folders_of, locate
from ._files import LanguageModelingDataset, SequenceTaggingDataset, TranslationDataset

_GRADES = ["very negative", "negative", "neutral", "positive", "very positive"]


class Splits:
    """Goes before a `Dataset` class that reads one split, given its path and then its fields."""

    _name: str  # in the catalog
    _reader: type

    @classmethod
    def splits(cls, *args: Any, **options: Any) -> tuple[Any, ...]:
        """A dataset for each split. It takes the fields, `root`, and the other options by name.

        `train`, `validation` and `test` name other files, or with None leave a split out.
        """
        corpus = CATALOG[cls._name]
        roles = {"train": "train", "test": "test"}
        splits = {roles.get(name, "validation"): each for name, each in corpus.splits.items()}
        parameters = list(inspect.signature(cls._reader).parameters.values())[1:]
        required = [p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
        options |= zip([*required, "root", *splits][: len(args)], args, strict=True)
        root, folder = Path(options.pop("root", ".data")).expanduser(), options.pop("path", None)
        known = {_file_name(each): each for each in splits.values()}
        names = {role: options.pop(role, _file_name(each)) for role, each in splits.items()}

        def path_of(name: str) -> str:
            if folder is not None:
                return os.path.join(folder, name)
            endings = options.get("exts", corpus.endings)
            folders = folders_of(cls._name, root)[::-1]
            if name in known:
                return locate(known[name], endings, folders)
            return str(Path(locate(splits["train"], endings, folders)).parent / name)

        make: Any = cls
        own = {"train": {"subtrees": True}} if options.pop("train_subtrees", False) else {}
        return tuple(
            make(path_of(name), **options, **own.get(role, {}))
            for role, name in names.items()
            if name is not None
        )


def _file_name(split: Split) -> str:
    return PurePosixPath(split.earlier or split.member).name


class _Labelled(Dataset):
    def _fill(
        self, rows: Iterable[tuple[str, str]], text_field: Any, label_field: Any, **kwargs: Any
    ) -> None:
        fields = [("text", text_field), ("label", label_field)]
        super().__init__((Example.fromlist(row, fields) for row in rows), fields, **kwargs)

    @staticmethod
    def sort_key(example: Example) -> int:
        return len(example.text)

    @classmethod
    def iters(
        cls: Any,
        batch_size: int = 32,
        device: Device = None,
        root: str = ".data",
        vectors: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """An iterator for each split, with plain fields."""
        text, label = Field(), Field(sequential=False)
        splits = cls.splits(text, label, root=root, **kwargs)
        text.build_vocab(splits[0], vectors=vectors)
        label.build_vocab(splits[0])
        return BucketIterator.splits(splits, batch_size=batch_size, device=device)


class _Reviews(_Labelled):
    def __init__(self, path: str, text_field: Any, label_field: Any, **kwargs: Any) -> None:
        labels = "pos", "neg"
        found = _formats.reviews(*(Path(path, label) for label in labels))
        self._fill(((text, labels[n - 1]) for n, text in found), text_field, label_field, **kwargs)


class _Trees(_Labelled):
    def __init__(
        self,
        path: str,
        text_field: Any,
        label_field: Any,
        subtrees: bool = False,
        fine_grained: bool = False,
        **kwargs: Any,
    ) -> None:
        labels = _GRADES if fine_grained else [each.removeprefix("very ") for each in _GRADES]
        rows = ((text, labels[grade]) for text, grade in _formats.trees(path, subtrees))
        self._fill(rows, text_field, label_field, **kwargs)


class _Questions(_Labelled):
    def __init__(
        self,
        path: str,
        text_field: Any,
        label_field: Any,
        fine_grained: bool = False,
        **kwargs: Any,
    ) -> None:
        self._fill(_formats.questions(path, fine_grained), text_field, label_field, **kwargs)


class _RunningText(LanguageModelingDataset):
    @classmethod
    def iters(
        cls: Any,
        batch_size: int = 32,
        bptt_len: int = 35,
        device: Device = None,
        root: str = ".data",
        vectors: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """An iterator for each split, with a plain field."""
        text = Field()
        splits = cls.splits(text, root=root, **kwargs)
        text.build_vocab(splits[0], vectors=vectors)
        return BPTTIterator.splits(splits, batch_size=batch_size, bptt_len=bptt_len, device=device)


class _Chunks(Splits, SequenceTaggingDataset):
    @classmethod
    def splits(cls, *args: Any, validation_frac: float = 0.1, **options: Any) -> tuple[Any, ...]:
        """The corpus has no validation set, so the same part of its training set always serves."""
        train, *test = super().splits(*args, **{"separator": " ", **options})
        if options.get("train", "") is None:
            return train, *test
        return *train.split(1 - validation_frac, random_state=random.Random(0).getstate()), *test


READERS: dict[str, type] = {
    "IMDB": _Reviews,
    "SST": _Trees,
    "TREC": _Questions,
    "Multi30k": TranslationDataset,
    **dict.fromkeys(["WikiText2", "WikiText103", "PennTreebank"], _RunningText),
    "UDPOS": SequenceTaggingDataset,
    "CoNLL2000Chunking": _Chunks,
}
