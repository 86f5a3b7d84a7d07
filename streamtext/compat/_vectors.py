"""A whole file of pretrained vectors, in memory."""

import os

import torch

from .._base.redaction import shown_unreached
from .._sources.formats.vectors import Initializer, WordVectors
from .._sources.storage import File
from .._sources.text.streams import one_file

Path = str | os.PathLike[str]


class Vectors:
    """A GloVe or word2vec text file, found at `name` or under that name in the folder `cache`.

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
        file = _find(name, cache or ".vector_cache")
        self.itos, self.vectors = WordVectors.read(file, limit=max_vectors or None)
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


def _find(name: Path, cache: Path) -> File:
    try:
        return one_file(name)
    except FileNotFoundError:
        cached = os.path.join(cache, name)
        if os.path.isfile(cached):
            return one_file(cached)
    raise FileNotFoundError(
        f"{shown_unreached(os.fspath(name))}: no such file, here or in {cache}. Vectors are never"
        ' downloaded: fetch the text file and name it, as in Vectors("glove.6B.100d.txt").'
    )
