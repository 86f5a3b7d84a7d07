"""A stage as a recipe holds it, and what a stage is given besides its data."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from time import perf_counter
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from .._base.arrays import Array
from .._base.errors import Fault, StageError, listed, quoted
from .._base.names import Spellings
from .._base.randomness import key
from .call import Call
from .lineage import Lineage

F = TypeVar("F", covariant=True)

Counts = defaultdict[str, float]
SECONDS = "seconds in "  # starts the names of the counts that are times


def new_counts() -> Counts:
    return defaultdict(float)


class Padding(Protocol):
    @property
    def length(self) -> int | None: ...

    @property
    def multiple_of(self) -> int: ...

    def widths(self, longest: Array) -> Array: ...


@dataclass(frozen=True)
class Step(Generic[F]):
    call: Call
    run: F
    needs: tuple[str, ...] = ()  # the columns that it reads
    # It calls the user's code, which may not be thread-safe, and which its label cannot pin down.
    foreign: bool = False
    random: bool = False
    function: Callable[..., Any] | None = None  # the user's, for `cache` to tell it from others
    # A row stage that gives a row for each, from that row's needs alone. Blocks may share a call.
    by_row: bool = False
    same_columns: bool = False  # a row stage that must give the same ones for every block
    optional: tuple[str, ...] = ()  # needs that it can do without, as a preprocessor may ask
    reshapes: bool = False  # a window stage, after which the columns are not those that were read
    takes_json: bool = False  # its needs may hold values of any type
    # A batch stage that seeds them. It and those after it must not run beside the training step.
    global_generators: bool = False
    padding: Padding | None = None  # of a layout that pads, for a budget to count its cells
    fused: Call | None = None  # an earlier call, whose work it does too

    @cached_property
    def label(self) -> str:
        return f"{self.fused}.{self.call}" if self.fused else str(self.call)

    def failure(self, error: Exception, where: str, file: str | None = None) -> StageError:
        cause = f"{type(error).__name__}: {error}" if self.foreign else str(error)
        return StageError._in(self.label, where, cause, file)


@dataclass(frozen=True)
class Context:
    counts: Counts  # a stage adds to these what it dropped or changed
    place: tuple[
        Any, ...
    ]  # the seed, the epoch, and which block, window or batch and stage this is
    label: str = ""
    lenient: bool = False  # in a preprocessor, which passes over absent columns
    lineage: Lineage = field(default_factory=lambda: Lineage(None))  # for a row stage
    # A row stage notes here why it left out a row, by its number. `on_error` then applies.
    bad_records: dict[int, Fault] = field(default_factory=dict)

    @contextmanager
    def timing(self) -> Iterator[None]:
        began = perf_counter()
        yield
        seconds = perf_counter() - began  # a call within the sum would let another thread in
        self.counts[SECONDS + self.label] += seconds

    def generator(self, seed: int) -> np.random.Generator:
        return np.random.default_rng(key(seed, *self.place))


RowStep = Step[Callable[[pa.RecordBatch, Context], pa.RecordBatch]]
BatchStep = Step[Callable[[Any, Context], Any]]


def respelt(names: list[str], needs: Sequence[str]) -> list[str]:
    """Check that the columns are there, and give them the spelling that the stage uses."""
    if set(names).issuperset(needs):
        return names
    changes = Spellings(names).changes(needs)
    return [changes.get(each, each) for each in names]


def present(names: Sequence[str], rows: pa.RecordBatch) -> list[str]:
    """All of a step's needs, except in a preprocessor."""
    there = set(rows.schema.names)
    return [name for name in names if name in there]


def with_needs(rows: pa.RecordBatch, needs: Sequence[str]) -> pa.RecordBatch:
    names = rows.schema.names
    spelt = respelt(names, needs)
    return rows if spelt is names else rows.rename_columns(spelt)


def user_step(call: Call, run: Any, fn: Callable[..., Any], random: bool, seed: int) -> Step[Any]:
    """`run` is a class made from a `UserFunction`, or a function that takes one first."""
    if not callable(fn):
        raise TypeError(f"expected a function, got {fn!r}")
    user = UserFunction(fn, seed if random else None)
    stage = run(user) if isinstance(run, type) else partial(run, user)
    return Step(call, stage, foreign=True, random=random, function=fn)


@dataclass(frozen=True)
class UserFunction:
    function: Callable[..., Any]
    seed: int | None  # if not None, the function also takes a random generator

    def bind(self, context: Context) -> Callable[[Any], Any]:
        if self.seed is None:
            return self.function
        generator = context.generator(self.seed)
        return lambda value: self.function(value, generator)


@dataclass
class SameColumns:
    """Holds a user's function to the columns that it gave first."""

    first: list[str] | None = None

    def check(self, names: Collection[str]) -> None:
        if not names or len(set(names)) < len(names):
            raise ValueError(f"the function must give columns of distinct names, got {list(names)}")
        self.first = self.first or list(names)
        if set(names) != set(self.first):
            raise ValueError(
                f"the function gave the columns {listed(self.first)}, and then {listed(names)}."
                " Give the same ones each time, with None for a missing value"
            )


def renamed(names: Sequence[str], mapping: Mapping[str, str]) -> list[str]:
    result = [mapping.get(name, name) for name in names]
    for name, count in Counter(result).items():
        if count > 1:
            raise ValueError(f"two columns would be named {quoted(name)}. Drop one with select")
    return result
