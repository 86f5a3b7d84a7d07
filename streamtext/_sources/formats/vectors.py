"""Pretrained word vectors, from the text files of GloVe, word2vec and fastText.

Each line is a token and its numbers, with single spaces between. word2vec and fastText put a
header first: the number of tokens and the number of dimensions.
"""

from array import array
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from ..._base.errors import DataError, quoted
from ..storage import File
from ..text.streams import byte_lines

Initializer = Callable[[torch.Tensor], torch.Tensor]


class WordVectors(NamedTuple):
    tokens: list[str]
    matrix: torch.Tensor  # [tokens, dimensions], float32

    @classmethod
    def read(
        cls, file: File, wanted: Container[str] | None = None, limit: int | None = None
    ) -> "WordVectors":
        """The `wanted` tokens among the first `limit`. Only their numbers are parsed and kept."""
        tokens, values, width = [], array("f"), 0
        for line, token, numbers in islice(_entries(file), limit):
            width = width or numbers.count(b" ") + 1
            if wanted is None or token in wanted:
                tokens.append(token)
                try:
                    values.extend(map(float, numbers.split(b" ")))
                except ValueError:
                    raise _malformed(file, line, f"{quoted(token)} has a non-number") from None
        if not width:
            raise DataError._about(
                file.name, "holds no vectors.", "Copy or download the file again."
            )
        matrix = np.asarray(values, np.float32).reshape(len(tokens), width)
        return cls(tokens, torch.from_numpy(matrix))

    def arranged(self, tokens: Sequence[str], unk_init: Initializer | None) -> torch.Tensor:
        """A row for each token. Of a token's several vectors, the last counts."""
        places = {token: place for place, token in enumerate(self.tokens)}
        rows = torch.tensor([places.get(token, -1) for token in tokens], dtype=torch.int64)
        matrix, found = torch.zeros(len(tokens), self.matrix.shape[1]), rows >= 0
        matrix[found] = self.matrix[rows[found]]
        if unk_init is not None and not found.all():
            matrix[~found] = unk_init(matrix[~found])
        return matrix


def _entries(file: File) -> Iterator[tuple[int, str, bytes]]:
    """The line number, token and unparsed numbers of each vector."""
    count, promised, width = 0, None, 0
    for number, line in enumerate(map(bytes.rstrip, byte_lines(file)), 1):
        if not line:
            continue
        token, _, numbers = line.partition(b" ")
        if number == 1 and token.isdigit() and numbers.isdigit():
            promised, width = int(token), int(numbers)
            continue
        found = line.count(b" ")
        if not width and not all(map(_is_number, numbers.split(b" "))):
            raise _malformed(file, number, "expected a token and then numbers")
        width = width or found
        if found > width:  # some GloVe tokens hold spaces, such as ". . ."
            token = line.rsplit(b" ", width)[0]
            numbers = line[len(token) + 1 :]
        if found < width or (found > width and _is_number(token.rpartition(b" ")[2])):
            raise _malformed(file, number, f"expected {width} numbers, found {found}")
        count += 1
        # word2vec cuts long tokens in the middle of a character. Escaped, they match no word.
        yield number, token.decode(errors="surrogateescape"), numbers
    if promised not in (None, count):
        cause = f"the header promises {promised:,} vectors, but there are {count:,}."
        remedy = "Download the file again, or correct its first line."
        raise DataError._at(file.name, None, cause, remedy)


def _is_number(text: bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _malformed(file: File, line: int, cause: str) -> DataError:
    remedy = "Pass a whole GloVe or word2vec file in text form, not a binary one or a zip archive."
    return DataError._at(file.name, f"line {line}", f"{cause}.", remedy)
