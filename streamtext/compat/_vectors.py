"""A whole file of pretrained vectors, in memory."""

import os
import pathlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from .._base.errors import listed, one_of
from .._base.redaction import shown_unreached
from .._sources.formats.vectors import Initializer, WordVectors
from .._sources.text.streams import one_file
from ._downloads import Download, is_packed, obtain

Path = str | os.PathLike[str]

_GLOVE_URL = "http://nlp.stanford.edu/data/glove.{}.zip"
_FASTTEXT_URL = "https://dl.fbaipublicfiles.com/fasttext/vectors-wiki/wiki.{}.vec"
_GLOVE_WIDTHS = {
    "42B": [300],
    "840B": [300],
    "twitter.27B": [25, 50, 100, 200],
    "6B": [50, 100, 200, 300],
}


class Vectors:
    """A GloVe or word2vec text file, found at `name` or under that name in the folder `cache`.

    If it is in neither place, it is downloaded from `url`, which may give an archive that holds it.

    >>> from pathlib import Path
    >>> from streamtext.compat.vocab import Vectors
    >>> _ = Path("vectors.txt").write_text("dog 1 2\\ncat 3 4\\n")
    >>> Vectors("vectors.txt").get_vecs_by_tokens(["cat", "yak"]).tolist()
    [[3.0, 4.0], [0.0, 0.0]]
    """

    def __init__(
        self,
        name: Path,
        cache: Path | None = None,
        url: str | None = None,
        unk_init: Initializer | None = None,
        max_vectors: int | None = None,
    ) -> None:
        folder = pathlib.Path(cache or ".vector_cache").expanduser()
        self.itos, self.vectors = _read(os.fspath(name), folder, url, max_vectors or None)
        self.stoi = {token: index for index, token in enumerate(self.itos)}
        self.dim: int = self.vectors.shape[1]
        self.unk_init: Initializer = unk_init or torch.Tensor.zero_

    def __len__(self) -> int:
        return len(self.vectors)

    def __contains__(self, token: str) -> bool:
        return token in self.stoi

    def __getitem__(self, token: str) -> torch.Tensor:
        if token in self.stoi:
            return self.vectors[self.stoi[token]]
        return self.unk_init(torch.zeros(self.dim))

    def get_vecs_by_tokens(
        self, tokens: str | list[str], lower_case_backup: bool = False
    ) -> torch.Tensor:
        """One token's vector, or a matrix for a list of tokens."""
        if isinstance(tokens, str):
            return self.get_vecs_by_tokens([tokens], lower_case_backup)[0]
        if lower_case_backup:
            tokens = [token if token in self else token.lower() for token in tokens]
        return torch.stack([self[token] for token in tokens])


def _read(name: str, cache: pathlib.Path, url: str | None, limit: int | None) -> WordVectors:
    for path in (name, cache / name):
        with suppress(FileNotFoundError):
            return WordVectors.read(one_file(path), limit=limit)
    if (
        parsed := cache / f"{name}.pt"
    ).is_file():  # torchtext's own copy, which may be all there is
        tokens, _, matrix, _ = torch.load(parsed, weights_only=True)
        return WordVectors(tokens[:limit], matrix[:limit])
    if url is None:
        raise FileNotFoundError(
            f"{shown_unreached(name)}: no such file, here or in {cache}. Name a text file of"
            f" vectors, or give build_vocab one of {listed(pretrained_aliases)}."
        )
    download = Download(url)
    if not is_packed(download.name):
        download = Download(url, saved_as=name)
    return WordVectors.read(one_file(obtain(download, [name], [cache])[0]), limit=limit)


class GloVe(Vectors):
    """Stanford's vectors, by the corpus that they were trained on and their width.

    >>> from streamtext.compat.vocab import GloVe
    >>> _ = open("data/glove.6B.50d.txt", "w").write("dog" + " 0.5" * 50)
    >>> GloVe("6B", dim=50, cache="data")["dog"].shape
    torch.Size([50])
    """

    def __init__(self, name: str = "840B", dim: int | str = 300, **kwargs: Any) -> None:
        one_of(_GLOVE_WIDTHS, name=name)
        one_of(list(map(str, _GLOVE_WIDTHS[name])), dim=str(dim))
        archive = name if len(_GLOVE_WIDTHS[name]) > 1 else f"{name}.{dim}d"
        super().__init__(f"glove.{name}.{dim}d.txt", url=_GLOVE_URL.format(archive), **kwargs)


class FastText(Vectors):
    """fastText's vectors from the Wikipedia of one language.

    >>> from streamtext.compat.vocab import FastText
    >>> _ = open("data/wiki.de.vec", "w").write("1 2\\nhund 1 2\\n")
    >>> FastText("de", cache="data").itos
    ['hund']
    """

    def __init__(self, language: str = "en", **kwargs: Any) -> None:
        super().__init__(f"wiki.{language}.vec", url=_FASTTEXT_URL.format(language), **kwargs)


pretrained_aliases: dict[str, Callable[..., Vectors]] = {
    **{f"fasttext.{code}.300d": partial(FastText, code) for code in ("en", "simple")},
    **{
        f"glove.{name}.{dim}d": partial(GloVe, name, dim)
        for name, widths in _GLOVE_WIDTHS.items()
        for dim in widths
    },
}


def as_vectors(source: Vectors | Path, **kwargs: Any) -> Vectors:
    """A string is a file's name or, failing that, an alias."""
    if isinstance(source, Vectors):
        return source
    try:
        return Vectors(source, **kwargs)
    except FileNotFoundError:
        if source not in pretrained_aliases:
            raise
    return pretrained_aliases[os.fspath(source)](**kwargs)
