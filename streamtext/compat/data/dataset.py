"""Datasets of the earlier interface: a list of examples in memory, and their fields."""

import gc
import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch.utils.data

from ..._base.errors import DataError, listed, no_such_column
from ..._sources.storage import File
from ..._sources.text.streams import one_file, text_lines
from ..utils import unicode_csv_reader
from .example import Example, as_list

__all__ = ["Dataset", "TabularDataset"]

_DELIMITERS = {"csv": ",", "tsv": "\t"}


class Dataset(torch.utils.data.Dataset[Example]):
    """Examples and their fields. `dataset.text` iterates the values of the field "text".

    >>> from streamtext.compat.data import Dataset, Example, Field
    >>> fields = [("text", Field())]
    >>> list(Dataset([Example.fromlist(["a cat"], fields)], fields).text)
    [['a', 'cat']]
    """

    sort_key: Any = None

    def __init__(
        self,
        examples: Iterable[Example],
        fields: Any,
        filter_pred: Callable[[Example], bool] | None = None,
    ) -> None:
        if filter_pred is not None:
            examples = (each for each in examples if filter_pred(each))
        self.examples = examples if isinstance(examples, list) else _collected(examples)
        self.fields: dict[str, Any] = {}
        for name, field in dict(fields).items():
            several = isinstance(name, tuple)
            self.fields.update(zip(name, field, strict=True) if several else [(name, field)])

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: Any) -> Any:
        return self.examples[index]

    def __iter__(self) -> Iterator[Example]:
        return iter(self.examples)

    def __getattr__(self, name: str) -> Iterator[Any]:
        fields = vars(self).get("fields", ())  # absent while unpickling
        if name not in fields:
            raise AttributeError(f"the dataset has no {name!r}; its fields are {listed(fields)}")
        return (getattr(example, name) for example in self.examples)

    @classmethod
    def splits(
        cls,
        path: str | os.PathLike[str] | None = None,
        root: str = ".data",
        train: str | None = None,
        validation: str | None = None,
        test: str | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """A dataset for each file named, from the folder `path`."""
        if path is None:
            raise NotImplementedError("pass the files' folder as path=")
        make: Any = cls  # a subclass that reads a file
        names = [name for name in (train, validation, test) if name is not None]
        return tuple(make(os.path.join(path, name), **kwargs) for name in names)

    def split(
        self,
        split_ratio: float | Sequence[float] = 0.7,
        stratified: bool = False,
        strata_field: str = "label",
        random_state: Any = None,
    ) -> tuple["Dataset", ...]:
        """Divide at random. `random_state` is a result of `random.getstate()`.

        As in torchtext, three ratios are (train, test, valid), yet give (train, valid, test).
        """
        ratios = [split_ratio, 1 - split_ratio] if isinstance(split_ratio, float) else split_ratio
        if not isinstance(ratios, Sequence) or len(ratios) not in (2, 3) or min(ratios) <= 0:
            raise ValueError(
                "split_ratio must be between 0 and 1, or two or three positive sizes, got"
                f" {split_ratio!r}"
            )
        if stratified and strata_field not in self.fields:
            raise ValueError(f"strata_field: {no_such_column(strata_field, self.fields)}")
        strata = defaultdict(list)
        for example in self.examples:
            strata[getattr(example, strata_field) if stratified else None].append(example)

        rng = generator(random_state)
        parts = [Dataset([], self.fields) for _ in ratios]
        for stratum in strata.values():
            shuffled = rng.sample(stratum, len(stratum))
            for part, ratio in zip(parts[:-1], ratios, strict=False):
                size = round(ratio / sum(ratios) * len(stratum))
                part.examples += shuffled[:size]
                del shuffled[:size]
            parts[-1].examples += shuffled
        for part in parts:
            part.sort_key = self.sort_key
        return parts[0], *reversed(parts[1:])

    def filter_examples(self, field_names: Iterable[str]) -> None:
        """Remove from each example the tokens that these fields' vocabularies lack."""
        for name in field_names:
            known = self.fields[name].vocab.stoi
            for example in self.examples:
                setattr(example, name, [word for word in getattr(example, name) if word in known])


def _collected(examples: Iterable[Example]) -> list[Example]:
    """The garbage collector runs rarely meanwhile, as every example survives it."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], 100_000))  # 0 means never
    try:
        return list(examples)
    finally:
        gc.set_threshold(*thresholds)


def generator(state: Any = None) -> random.Random:
    """A copy of Python's generator, so that `random.seed` governs it and is left undisturbed."""
    rng = random.Random()
    rng.setstate(random.getstate() if state is None else state)
    return rng


class TabularDataset(Dataset):
    """The rows of a "csv", "tsv" or "json" file, the last with one object on each line.

    `fields` is a list with a (name, field) for each column, or a dict from the names in the
    header, or the JSON keys, to (name, field).

    >>> from streamtext.compat.data import Field, LabelField, TabularDataset
    >>> fields = {"text": ("words", Field()), "label": ("topic", LabelField())}
    >>> list(vars(TabularDataset("data/topics.csv", "csv", fields)[0]))
    ['words', 'topic']
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        format: str,
        fields: Any,
        skip_header: bool = False,
        csv_reader_params: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        format, by_name = format.lower(), isinstance(fields, Mapping)
        if format == "json":
            if not by_name:
                raise ValueError('for "json", fields must be a dict from key to (name, field)')
            examples = _json_examples(one_file(path), fields, skip_header)
        elif format in _DELIMITERS:
            if by_name and skip_header:
                raise ValueError("a dict of fields needs the header, so leave skip_header out")
            dialect = {"delimiter": _DELIMITERS[format], **(csv_reader_params or {})}
            examples = _csv_examples(one_file(path), fields, skip_header, dialect)
        else:
            raise KeyError(f'format must be "csv", "tsv" or "json", got {format!r}')
        if by_name:
            fields = [pair for uses in fields.values() for pair in as_list(uses)]
        super().__init__(examples, fields, **kwargs)


def _json_examples(file: File, fields: Mapping[str, Any], skip_header: bool) -> Iterator[Example]:
    for number, line in enumerate(text_lines(file), 1):
        if number > skip_header and line.strip():
            try:
                yield Example.fromJSON(line, fields)
            except ValueError as error:
                remedy = "Each line must be one JSON object, with a value for each of the fields."
                raise DataError._at(file.name, f"line {number}", f"{error}.", remedy) from error


def _csv_examples(
    file: File, fields: Any, skip_header: bool, dialect: Mapping[str, Any]
) -> Iterator[Example]:
    rows, places = _csv_rows(file, dialect), None
    _, header = next(rows, (0, [])) if skip_header or isinstance(fields, Mapping) else (0, [])
    if isinstance(fields, Mapping):
        for key in fields:
            if key not in header:
                raise DataError._at(file.name, None, f"{no_such_column(key, header)}.")
        places = {key: header.index(key) for key in fields}
        used = list(places.values())
    else:
        used = [at for at, (_, field) in enumerate(fields) if field is not None]
    needed = max(used, default=-1) + 1
    for number, row in rows:
        if len(row) < needed:
            cause = f"expected {needed} cells, found {len(row)}."
            remedy = "Mend the row, or check format= and fields=."
            raise DataError._at(file.name, f"line {number}", cause, remedy)
        yield Example.fromCSV(row, fields, places)


def _csv_rows(file: File, dialect: Mapping[str, Any]) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the number of its first line."""
    start, taken = 1, 0

    def lines() -> Iterator[str]:
        nonlocal taken
        for line in text_lines(file):
            taken += 1
            yield line
        if taken >= start:  # the reader wants more of a row, and would settle for the end
            remedy = (
                'If quotes are plain text here, pass csv_reader_params={"quoting": csv.QUOTE_NONE}.'
            )
            raise DataError._at(file.name, f"line {start}", "a quote is never closed.", remedy)

    for row in unicode_csv_reader(lines(), **dialect):
        if row:
            yield start, row
        start = taken + 1
