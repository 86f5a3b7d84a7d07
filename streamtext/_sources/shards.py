"""Rows from a user's function of a shard. Each shard is a run, and sizes are counted in rows."""

import copy
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._base.arrays import Array
from .._base.errors import at_least
from .._base.names import name_of
from .base import BLOCKS_PER_WINDOW, Block, Source
from .blocks import Blocks

_LONGEST_NAME = 80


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
        self._blocks = Blocks(f"from_shards({name_of(read)})", files=False)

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
        text, shard = self._texts[run], copy.deepcopy(self._shards[run])  # `read` may use it up
        if len(text) > _LONGEST_NAME:
            text = f"{text[:_LONGEST_NAME]}... (at index {run})"
        return self._blocks.of(f"shard {text}", partial(self._read, shard), block_size)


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
        raise ValueError(
            f"from_shards: shard {text[:_LONGEST_NAME]} is listed twice, so its rows would be read"
            " twice. Remove one, or use mix to give it more weight."
        )
    return texts
