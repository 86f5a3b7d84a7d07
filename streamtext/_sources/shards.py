"""Rows from a user's function of a shard. Each shard is a run, and sizes are counted in rows."""

import copy
import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.errors import DataError, StageError, at_least, causes
from .._base.names import name_of
from .._base.redaction import masked, shown_unreached
from .base import BLOCKS_PER_WINDOW, Block, Source
from .blocks import Blocks

_LONGEST_NAME = 80
# The names under which a dict, or a database's connection string, holds credentials.
_SECRET = re.compile(
    r"(?i)passw|pwd|secret|credential|signature|(api|access|account|private)[-_]?key"
    r"|(token|auth|authorization|cookie|headers|storage_options)\b"
)
_SETTING = re.compile(rf"(?:{_SECRET.pattern.removeprefix('(?i)')})\w*=[^;&\s]+", re.IGNORECASE)


class ShardSource(Source):
    def __init__(
        self,
        shards: Iterable[Any],
        read: Callable[[Any], Iterable[Any]],
        sizes: Iterable[int] | None,
        window_size: int,
    ) -> None:
        at_least(1, window_size=window_size)
        if not callable(read):
            raise TypeError(f"from_shards: read must be a function, got a {type(read).__name__}")
        if isinstance(shards, str | bytes | Mapping | set | frozenset):
            raise TypeError(f"from_shards takes a list of shards, got a {type(shards).__name__}")
        self._shards = copy.deepcopy(list(shards))
        self._texts = _as_json(self._shards)
        self.sized = sizes is not None
        sizes = [window_size] * len(self._shards) if sizes is None else list(sizes)
        if len(sizes) != len(self._shards):
            raise ValueError(f"from_shards got {len(self._shards)} shards but {len(sizes)} sizes")
        for size in sizes:
            at_least(0, **{"each size": size})
        self._sizes = np.array(sizes, np.int64)
        self._read = self.function = read
        self.window_size = window_size
        self._label = f"from_shards({name_of(read)})"
        self._blocks = Blocks(self._label, files=False)

    def identity(self) -> dict[str, Any]:
        text = json.dumps([self._texts, self._sizes.tolist() if self.sized else None])
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        return {"shards": len(self._shards), "as the digest of its shards and sizes": digest}

    def size(self) -> int:
        return int(self._sizes.sum())

    def unpacked_size(self) -> int:
        return 1 << 50  # reading may be slow however few the rows are, so each rank gets a lane

    def block_size(self, window_size: int) -> int:
        return max(min(self.size(), window_size) // BLOCKS_PER_WINDOW, 1)

    def runs(self, block_size: int) -> Array:
        return self._sizes

    def readers(self) -> int:
        return 1  # the function may not be thread-safe, and may hold a database connection

    def read(self, run: int, block_size: int) -> Generator[Block, None, None]:
        text, secrets = _discreet(self._texts[run])
        if len(text) > _LONGEST_NAME:
            text = f"{text[:_LONGEST_NAME]}... (at index {run})"
        elif secrets:  # which may be all that tells it from another
            text = f"{text} (at index {run})"
        name = f"shard {text}"
        shard = copy.deepcopy(self._shards[run])  # `read` may use it up
        try:
            yield from self._blocks.of(name, partial(self._read, shard), block_size)
            return
        except (DataError, StageError) as error:
            chain = [*causes(error)]
            told = " ".join(f"{each} {each!r}" for each in chain)
            if not secrets or masked(told, "", {"": secrets}) == told:
                raise
            own = error.__cause__ or error
            cause = masked(f"{type(own).__name__}: {own}", "", {"": secrets})
        raise StageError._in(self._label, name, cause, None)  # out here, so that nothing is chained


def _discreet(text: str) -> tuple[str, list[str]]:
    """A shard's JSON as it may be shown, and the texts in it that hold secrets."""
    secrets: list[str] = []

    def cleaned(value: Any, secret: bool) -> Any:
        if isinstance(value, dict):
            return {k: cleaned(v, secret or bool(_SECRET.search(k))) for k, v in value.items()}
        if isinstance(value, list):
            return [cleaned(each, secret) for each in value]
        if not isinstance(value, str):
            return value
        safe = "***" if secret else _SETTING.sub("***", shown_unreached(value))
        if safe != value:
            secrets.append(value)
        return safe

    safe = cleaned(json.loads(text), False)
    return json.dumps(safe) if secrets else text, secrets


def _as_json(shards: list[Any]) -> list[str]:
    try:
        texts = [json.dumps(shard, sort_keys=True, allow_nan=False) for shard in shards]
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"from_shards: each shard must be a JSON value, for a state to identify it ({error})."
            " Use strings, numbers, lists and dicts."
        ) from None
    if not texts:
        raise ValueError("from_shards: the list of shards is empty")
    [(text, count)] = Counter(texts).most_common(1)
    if count > 1:
        text = _discreet(text)[0]
        raise ValueError(
            f"from_shards: shard {text[:_LONGEST_NAME]} is listed twice, so its rows would be read"
            " twice. Remove one, or use mix to give it more weight."
        )
    return texts
