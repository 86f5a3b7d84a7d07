"""A stage as a recipe holds it, and what a stage is given besides its data."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from .._base.errors import StageError, no_such_column
from .._base.names import spelling_of
from .._base.randomness import key

F = TypeVar("F", covariant=True)

Counts = defaultdict[str, float]


def new_counts() -> Counts:
    return defaultdict(float)


@dataclass(frozen=True)
class Step(Generic[F]):
    label: str  # the call as the user wrote it
    run: F
    needs: tuple[str, ...] = ()  # the columns that it reads
    # It calls the user's code, which may not be thread-safe, and which its label cannot pin down.
    foreign: bool = False
    random: bool = False
    function: Callable[..., Any] | None = None  # the user's, for `cache` to tell it from others
    # Wrong results that an earlier release gave under this label, which states and caches may hold.
    corrections: tuple[str, ...] = ()

    def failure(self, error: Exception, where: str) -> StageError:
        cause = f"{type(error).__name__}: {error}" if self.foreign else error
        return StageError(f"{self.label} failed on {where}: {cause}")


@dataclass(frozen=True)
class Context:
    counts: Counts  # a stage adds to these what it dropped or changed
    place: tuple[Any, ...]  # the seed, the epoch, and which block or batch and stage this is

    def generator(self, seed: int) -> np.random.Generator:
        return np.random.default_rng(key(seed, *self.place))


RowStep = Step[Callable[[pa.RecordBatch, Context], pa.RecordBatch]]
BatchStep = Step[Callable[[Any, Context], Any]]


def with_needs(rows: pa.RecordBatch, needs: Sequence[str]) -> pa.RecordBatch:
    """Check that the columns are there, and give them the spelling that the stage uses."""
    for name in needs:
        names = rows.schema.names
        spelling = spelling_of(name, names)
        if spelling is None:
            raise ValueError(no_such_column(name, names))
        if spelling != name:
            rows = rows.rename_columns([name if each == spelling else each for each in names])
    return rows
