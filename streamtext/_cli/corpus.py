"""The files that a command was given, and the call that reads them."""

import re
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from .._api.builders.profiles import Columns, single_types
from .._api.builders.recognising import Fit, parallel, recognise
from .._api.pipe import DataPipe
from .._api.readers.choosing import options_of, read_any
from .._api.readers.texts import read_parallel
from .._base.errors import DataError, listed, no_such_column
from .._sources.base import Source
from .._sources.files import stores_for
from .._sources.formats.csv.ambiguities import NoHeader
from .._sources.sniffing import first_file, format_of, lines_of, start_of
from .._sources.storage import Store
from .arguments import READ_OPTIONS
from .sampling import Sample, sample_of

_NAMED_PATH = re.compile(r"(\w+)=(.+)", re.DOTALL)


@dataclass(frozen=True)
class Corpus:
    format: str  # the reader is read_<format>
    paths: list[str] | dict[str, str]
    options: dict[str, Any]
    stores: Sequence[Store] = ()  # for a list of paths, so that the files are listed only once
    doubts: Sequence[str] = ()  # about the options that were added

    @cached_property
    def pipe(self) -> DataPipe:
        if isinstance(self.paths, dict):
            return read_parallel(self.paths, **self.options)
        return read_any(self.stores, format=self.format, **self.options)

    @property
    def source(self) -> Source:
        return self.pipe._recipe.branches[0].source

    def describe(self) -> dict[str, Any]:
        """How the first file is stored."""
        if not isinstance(self.paths, dict):
            return self.source.describe()
        options = {name: self.options.get(name) for name in ("encoding", "storage_options")}
        side = read_any(next(iter(self.paths.values())), format="text", **options)
        return side._recipe.branches[0].source.describe()

    def with_options(self, **options: Any) -> "Corpus":
        return replace(self, options=self.options | options)


def open_corpus(arguments: Namespace) -> Corpus:
    given = {name: getattr(arguments, name) for name in READ_OPTIONS}
    options = {name: value for name, value in given.items() if value is not None}
    if arguments.parallel:
        corpus = Corpus("parallel", _sides(arguments.paths), options)
    else:
        stores = stores_for(arguments.paths, arguments.storage_options)
        format = arguments.format or format_of(stores, options)
        corpus = Corpus(format, arguments.paths, options, stores)
    try:
        corpus.pipe  # noqa: B018
    except TypeError as error:  # an option that this format does not have
        raise ValueError(str(error)) from None
    return corpus


def with_names(corpus: Corpus, format: str | None) -> Corpus:
    """Names by place for a tab-separated file with no header. `format` is the user's choice."""
    stated = corpus.options.keys() - {"encoding", "encoding_errors", "storage_options"}
    if corpus.format not in ("csv", "text") or format == "text" or stated:
        return corpus
    lines = lines_of(start_of(first_file(corpus.stores), corpus.options))
    rows = [line.split("\t") for line in lines if line.strip()]
    if len(rows) < 2 or len(set(map(len, rows))) > 1 or len(rows[0]) < 2 or not all(rows[0]):
        return corpus
    if corpus.format == "csv" and not _lacks_header(corpus):
        return corpus
    names = [f"column_{place + 1}" for place in range(len(rows[0]))]
    doubt = "The first row is taken for a record. If it is the header, pass --skip-lines 0."
    return replace(corpus, format="csv", doubts=[doubt]).with_options(names=names)


def _lacks_header(corpus: Corpus) -> bool:
    try:
        corpus.describe()
    except DataError as error:
        return isinstance(error, NoHeader)
    return False


def sampled(corpus: Corpus, size: int) -> tuple[Corpus, Sample]:
    """A sample in which each column that could be a text or a label has one type."""
    sample = sample_of(corpus.source, size)
    if not (types := single_types(sample.rows)) or "types" not in options_of(corpus.format):
        return corpus, sample
    corpus = corpus.with_options(types=types | corpus.options.get("types", {}))
    if texts := [name for name, kind in types.items() if kind is str]:
        doubt = f"Some values of {listed(texts, 8)} are not text, and are read as their JSON."
        corpus = replace(corpus, doubts=[*corpus.doubts, doubt])
    return corpus, sample_of(corpus.source, size)


def fit_of(corpus: Corpus, columns: Columns, asked: Sequence[str] | None) -> Fit:
    strings = [each.name for each in columns.values() if each.type == "string"]
    for name in asked or ():
        if name not in columns:
            raise ValueError(f"--text: {no_such_column(name, columns)}")
        if name not in strings:
            others = listed(strings) or "none"
            raise ValueError(f"--text: {listed([name])} holds no text; those that do are {others}")
    return parallel(asked or strings) if corpus.format == "parallel" else recognise(columns, asked)


def _sides(paths: list[str]) -> dict[str, str]:
    usual = ["src", "trg"] if len(paths) == 2 else [f"text_{n + 1}" for n in range(len(paths))]
    sides = {}
    for name, path in zip(usual, paths, strict=True):
        named = _NAMED_PATH.fullmatch(path)
        sides[named[1] if named else name] = named[2] if named else path
    if len(sides) < max(len(paths), 2):
        raise ValueError("--parallel takes two or more paths, as in: de=train.de en=train.en")
    return sides
