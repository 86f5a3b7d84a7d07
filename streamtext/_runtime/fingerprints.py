"""Reading a recipe's fingerprint, which is all that a state says of the pipe that saved it."""

import json
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from .._stages.recipe import Mix
from .._stages.windows.window import Grain

_STRING = r'"(?:\\.|[^"\\])*"'
_MIX = re.compile(
    rf"mix\(\[(.*)\], weights=(\[[^]]*\])(?:, tokens_of=({_STRING}))?"
    r', exhausted="(\w+)"(, dither=True)?\)',
    re.S,
)
_PACK = re.compile(rf"pack\(({_STRING}), (\d+)")
_BATCH_SIZE = re.compile(
    r"(?:batch\(|bucket_by_length\(.*batch_size=)(\d+)(?!.*(?:max_tokens|lengths)=)"
)
_NEEDS_A_WINDOW = re.compile(
    r"(shuffle|map_window|bucket_by_length|batch_by)\(|pack\(.*, (mode|max_documents)="
)
_AFTER_ROW_STAGES = ("map_window(", "pack(", "batch(", "bucket_by_length(", "batch_by(")


class Outline(NamedTuple):
    chains: list[list[str]]  # for each source: its reader's call, and each later one
    mix: Mix | None

    @classmethod
    def of(cls, fingerprint: Sequence[str]) -> "Outline":
        if not (found := _MIX.fullmatch(fingerprint[0])):
            return cls([list(fingerprint)], None)
        given = json.loads(found[2])
        weights = tuple(weight / sum(given) for weight in given)
        chains = [[*_split(each, "."), *fingerprint[1:]] for each in _split(found[1], ",")]
        column = found[3] and json.loads(found[3])
        return cls(chains, Mix(weights, column, found[4], dither=bool(found[5])))

    @property
    def shuffle(self) -> str | None:
        """The call whose seed orders every source."""
        calls = (call for chain in self.chains for call in chain)
        return next((call for call in calls if call.startswith("shuffle(")), None)

    def row_stages(self, source: int) -> list[str]:
        calls = takewhile(lambda call: not call.startswith(_AFTER_ROW_STAGES), self.chains[source])
        return [call for call in calls if not call.startswith("shuffle(")]

    @property
    def grain(self) -> Grain | None:
        if self.mix or any(map(_NEEDS_A_WINDOW.match, self.chains[0])):
            return None
        size, pack = self._first(_BATCH_SIZE), self._first(_PACK)
        rows = int(size[1]) if size else 1
        return Grain(rows * int(pack[2]), json.loads(pack[1])) if pack else Grain(rows)

    @property
    def rows_in_a_step(self) -> int | None:
        """If that is fixed, and they are rows as they were read."""
        later = [call for call in self.chains[0] if call.startswith(_AFTER_ROW_STAGES)]
        size = _BATCH_SIZE.match(later[0]) if later else None
        return int(size[1]) if size else None if later else 1

    def _first(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return next(filter(None, map(pattern.match, self.chains[0])), None)


def _split(text: str, separator: str) -> list[str]:
    """At each separator outside strings and brackets."""
    parts, depth, start = [], 0, 0
    for token in re.finditer(rf"{_STRING}|[][(){{}}.,]", text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == separator and not depth:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()]
