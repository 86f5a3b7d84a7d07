"""Where a tokenizer puts its special tokens around one text, or a pair.

They are learnt from an example and added here, so that pairs, type ids and `max_length` work
alike with every engine.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

FIRST, SECOND = -1, -2  # stand for the texts' own ids

Template = tuple[tuple[int, int], ...]  # (id, type id) for each part, in order

# Gives the ids of one text or two with the special tokens, and their type ids if it has any.
Wrap = Callable[..., tuple[Sequence[int], Sequence[int] | None]]


class Templates(NamedTuple):
    single: Template = ((FIRST, 0),)
    pair: Template = ((FIRST, 0), (SECOND, 1))

    def without_specials(self) -> "Templates":
        return Templates(*(tuple(part for part in each if part[0] < 0) for each in self))

    @classmethod
    def learnt(
        cls, encode: Callable[[str], list[int]], wrap: Wrap, word: str = "", pairs: bool = True
    ) -> "Templates":
        """`word` is any that the tokenizer knows. Without `pairs`, each text is wrapped alone."""
        first = f"a b c 1 2 3 {word}".strip()
        second = f"{first} {first}"
        single = _template(*wrap(first), {FIRST: encode(first)})
        if not pairs:
            return cls(single, (*single, *((SECOND if i == FIRST else i, 1) for i, _ in single)))
        # The second holds the first, so it is looked for before it.
        texts = {SECOND: encode(second), FIRST: encode(first)}
        return cls(single, _template(*wrap(first, second), texts))


def _template(
    wrapped: Sequence[int], given_types: Sequence[int] | None, texts: dict[int, list[int]]
) -> Template:
    ids, types = list(wrapped), list(given_types or [0] * len(wrapped))
    for slot, own in texts.items():
        places = [at for at in range(len(ids)) if own and ids[at : at + len(own)] == own]
        if not places:
            raise ValueError(
                "cannot tell where this tokenizer puts its special tokens. Wrap it in a"
                " SubwordTokenizer."
            )
        at = places[-1]
        ids[at : at + len(own)], types[at : at + len(own)] = [slot], [types[at]]
    return tuple(zip(ids, types, strict=True))
