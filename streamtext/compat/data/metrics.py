"""BLEU."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import reduce
from operator import or_

__all__ = ["bleu_score"]

Tokens = Sequence[Hashable]


def bleu_score(
    candidate_corpus: Sequence[Tokens],
    references_corpus: Sequence[Sequence[Tokens]],
    max_n: int = 4,
    weights: Sequence[float] = (0.25, 0.25, 0.25, 0.25),
) -> float:
    """The corpus's score from 0 to 1, with no smoothing. Each candidate has a list of references.

    >>> from streamtext.compat.data.metrics import bleu_score
    >>> round(bleu_score(["a dog runs home now".split()], [["a dog runs home".split()]]), 3)
    0.669
    """
    # torchtext's kind of error
    if len(weights) != max_n:
        raise AssertionError(f"weights must hold max_n={max_n} numbers, got {len(weights)}")
    if len(candidate_corpus) != len(references_corpus):
        counts = f"{len(candidate_corpus):,} candidates, but {len(references_corpus):,}"
        raise AssertionError(f"there are {counts} lists of references")
    matched, possible, expected_length = [0] * max_n, [0] * max_n, 0
    for candidate, references in zip(candidate_corpus, references_corpus, strict=True):
        if any(isinstance(each, str) for each in (candidate, *references)):
            raise TypeError(
                "found a string in place of a list of tokens. Each candidate is a list of tokens,"
                " and has a list of such lists as its references"
            )
        expected_length += min(map(len, references), key=lambda n: abs(n - len(candidate)))
        for at in range(max_n):
            given = _ngrams(candidate, at + 1)
            allowed = reduce(or_, (_ngrams(each, at + 1) for each in references))
            matched[at] += (given & allowed).total()
            possible[at] += given.total()
    if not all(matched):
        return 0.0
    precision = sum(w * math.log(m / p) for w, m, p in zip(weights, matched, possible, strict=True))
    return math.exp(precision + min(1 - expected_length / possible[0], 0))


def _ngrams(tokens: Tokens, size: int) -> Counter[tuple[Hashable, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(size)), strict=False))
