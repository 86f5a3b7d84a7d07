"""The later form of a named dataset: a torch datapipe for each split."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch.hub
from torch.utils.data import IterDataPipe
from torch.utils.data.datapipes.iter import ShardingFilter

from ..._base.errors import listed
from . import _datapipes
from ._catalog import CATALOG, folders_of, locate

_datapipes.register()


def datapipes(
    name: str,
    root: str | os.PathLike[str] | None = None,
    split: str | Sequence[str] | None = None,
    language_pair: Sequence[str] | None = None,
) -> Any:
    corpus = CATALOG[name]
    splits = [split] if isinstance(split, str) else list(split or corpus.splits)
    if unknown := [each for each in splits if each not in corpus.splits]:
        raise TypeError(  # torchtext's kind of error
            f"{name} has no split {listed(unknown)}; its splits are {listed(corpus.splits)}"
        )
    endings = [f".{code}" for code in language_pair] if language_pair else corpus.endings
    if sorted(endings) != sorted(corpus.endings):
        raise ValueError(f"{name} has no language_pair {language_pair!r}")
    defaults = [os.path.join(torch.hub._get_torch_home(), "text"), "~/.torchtext/cache", ".data"]
    roots = [Path(each).expanduser().absolute() for each in (defaults if root is None else [root])]
    folders = [folder for each in roots for folder in folders_of(name, each)]
    pipes = tuple(Rows(partial(_read, name, each, endings, folders)) for each in splits)
    return pipes[0] if isinstance(split, str) else pipes


def _read(name: str, split: str, endings: Sequence[str], folders: list[Path]) -> Iterator[Any]:
    corpus = CATALOG[name]
    assert corpus.rows
    stem = locate(corpus.splits[split], endings, folders)
    return corpus.rows(*(Path(stem + ending) for ending in endings))


class _Source(IterDataPipe[Any]):
    def __init__(self, read: Callable[[], Iterator[Any]]) -> None:
        self._read = read
        self._count: int | None = None

    def __iter__(self) -> Iterator[Any]:
        yield from self._read()

    def __len__(self) -> int:
        if self._count is None:
            self._count = sum(1 for _ in self._read())
        return self._count


class Rows(ShardingFilter):
    """A DataLoader divides it among workers and ranks, and shuffles it if asked to.

    `len` and `next` are for programs from before torchtext 0.12.
    """

    def __init__(self, read: Callable[[], Iterator[Any]]) -> None:
        super().__init__(_Source(read).shuffle().set_shuffle(False))
        self._read = read

    def __next__(self) -> Any:
        if "_cursor" not in vars(self):
            self._cursor = self._read()
        return next(self._cursor)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_cursor"}
