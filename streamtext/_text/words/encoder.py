"""Looking tokens up in a vocabulary."""

import functools
import hashlib
from collections.abc import Callable, Sequence

import pyarrow as pa

from ..._base.arrays import Array, Spans, strings
from ..._base.errors import quoted
from ..._base.threads import Memo
from ..table import MISSING, TokenTable

UNK, PAD = "<unk>", "<pad>"


class Encoder:
    """A vocabulary as it stood at one moment, in the form that kernels use."""

    of_classes = False  # it was just built from labels, by the rule that numbers them

    @classmethod
    def of_distinct(cls, tokens: pa.Array) -> "Encoder":
        return cls(tokens, _index(tokens, UNK))

    def __init__(self, tokens: pa.Array, default: int | None) -> None:
        if default is not None and abs(default) >= -MISSING:
            raise ValueError(f"the default index must fit in 32 bits, got {default}")
        self.tokens, self.default = tokens, default
        self._table: Memo[TokenTable] = Memo()

    @functools.cached_property
    def fingerprint(self) -> str:
        data, starts, ends = Spans.of(self.tokens)
        hashed = hashlib.sha256(repr(self.default).encode())
        hashed.update((ends - starts).data)
        hashed.update(data[: ends[-1] if len(ends) else 0].data)
        return hashed.hexdigest()[:16]

    def __str__(self) -> str:
        return f"<vocabulary {self.fingerprint} of {len(self.tokens)} tokens>"

    @property
    def pad_id(self) -> int | None:
        return self.find(PAD)

    def find(self, token: str) -> int | None:
        """The token's id if it has its own."""
        return _index(self.tokens, token)

    def decode(self, ids: Sequence[int]) -> str:
        known = range(len(self.tokens))
        return " ".join(self.tokens[i].as_py() if i in known else f"<{i}>" for i in ids)

    def encode(
        self, spans: Spans, failure: Callable[[str, int], Exception] | None = None
    ) -> tuple[Array, int]:
        """The id of each token, and how many got the default one.

        With no default, `failure` makes the error from the first unknown token and its number.
        """
        table = self._table.get(None, self._build)
        ids, unknown = table.look_up(spans, MISSING if self.default is None else self.default)
        if unknown and self.default is None:
            at = ids.argmin()
            token = spans.data[spans.starts[at] : spans.ends[at]].tobytes().decode()
            raise failure(token, int(at)) if failure else RuntimeError(unknown_token(token))
        return ids, unknown

    def _build(self) -> TokenTable:
        table = TokenTable(len(self.tokens))
        table.add(Spans.of(self.tokens).padded())
        return table


def _index(tokens: pa.Array, token: str) -> int | None:
    index = tokens.index(strings([token])[0]).as_py()
    return None if index < 0 else index


def unknown_token(token: str) -> str:
    return (
        f"the token {quoted(token)} is not in the vocabulary, which has no default index."
        f' Build it with specials=["{UNK}"], or call set_default_index'
    )
