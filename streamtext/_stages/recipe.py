"""A pipe's recipe: plain data that says what to do, in the order that it happens."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import torch

from .._base.errors import quoted
from .._base.names import key_of
from .._sources.base import Source
from .columns import Columns, Kind
from .step import BatchStep, RowStep, Step
from .windows.window import Grain, Layout, WindowStep


class Phase(float, Enum):
    """Stages come in this order. Pickles hold the numbers."""

    ROWS = 0
    WINDOWS = 0.5
    PACKING = 1
    BATCHING = 2
    LAYOUT = 3
    BATCHES = 4
    DELIVERY = 5


class Split(NamedTuple):
    """Keeps the records whose hash lies in [low, high)."""

    seed: int
    low: float
    high: float


class Cache(NamedTuple):
    directory: str
    key: str | None
    max_size: int
    steps: int  # how many of the branch's steps come before it
    marks: tuple[int, ...] = ()  # tell apart the user's functions that share a name and a key


@dataclass(frozen=True)
class Branch:
    """A source, and all that happens to each of its blocks."""

    source: Source
    label: str
    splits: tuple[Split, ...] = ()
    steps: tuple[RowStep, ...] = ()
    cache: Cache | None = None


class Mix(NamedTuple):
    weights: tuple[float, ...]
    column: str | None  # whose tokens are weighed; None weighs rows
    exhausted: str  # "stop", "drain" or "repeat"
    names: tuple[str, ...] = ()  # none if the pipes were given as a list
    dither: bool = False  # lots decide whether a row that is partly due joins a window

    def describe(self, source: int) -> str:
        if self.names:
            return f"source {quoted(self.names[source])}"
        return f"pipe {source + 1} of {len(self.weights)}"


class BatchSize(NamedTuple):
    rows: int
    drop_last: bool


class Limits(NamedTuple):
    per_epoch: int | None = None  # a `take` before `repeat`, or without one
    epochs: int | None = 1  # None is for ever
    total: int | None = None  # a `take` after `repeat`
    repeated: bool = False

    def steps_left(self, in_epoch: int, in_earlier_epochs: int) -> int | None:
        """How many more steps this epoch may take."""
        bounds = [self.per_epoch, None if self.total is None else self.total - in_earlier_epochs]
        return min((max(n - in_epoch, 0) for n in bounds if n is not None), default=None)

    def ends(self, epochs: int, steps: int) -> bool:
        return any(
            n is not None and done >= n for done, n in [(epochs, self.epochs), (steps, self.total)]
        )

    def divided(self, number: int, among: int) -> "Limits":
        """One worker's share, where a loader takes from each worker in turn."""
        per_epoch, total = (
            n and len(range(number, n, among)) for n in (self.per_epoch, self.total)
        )
        return self._replace(
            per_epoch=per_epoch, total=total, epochs=1 if per_epoch == 0 else self.epochs
        )

    def taking(self, steps: int) -> "Limits":
        if self.repeated:
            return self._replace(total=steps if self.total is None else min(steps, self.total))
        return self._replace(
            per_epoch=steps if self.per_epoch is None else min(steps, self.per_epoch)
        )


class Call(NamedTuple):
    """A call of a pipe's method, from which a preprocessor makes the same stage."""

    name: str
    arguments: Sequence[Any]
    options: Mapping[str, Any]
    on_batches: bool


class Written(NamedTuple):
    label: str
    phase: Phase
    decisive: bool = True  # it affects what the batches hold


@dataclass(frozen=True)
class Recipe:
    branches: tuple[Branch, ...]
    columns: Columns
    chain: tuple[Written, ...]  # the calls as the user wrote them
    previous: "Recipe | None" = None  # without the last of them
    mix: Mix | None = None
    seed: int | None = None  # None is unshuffled
    window_steps: tuple[WindowStep, ...] = ()
    batch_size: BatchSize | None = None  # if every full batch has the same
    collated: bool = True  # False leaves each batch a list of rows
    layouts: Mapping[str, Step[Layout]] = field(default_factory=dict)
    batch_steps: tuple[BatchStep, ...] = ()
    pinned: bool = False
    device: torch.device | None = None
    limits: Limits = field(default_factory=Limits)
    calls: tuple[Call, ...] | None = None  # None in a pickle of release 0.1.0
    traced: bool = False  # each row is to come with its origins

    @classmethod
    def of(cls, source: Source, label: str) -> "Recipe":
        columns = Columns.named(source.peek_columns())
        return cls((Branch(source, label),), columns, (Written(label, Phase.ROWS),), calls=())

    def then(self, label: str, phase: Phase, **changes: Any) -> "Recipe":
        """Add a stage, if it may come here."""
        self.allow(label, phase)
        chain = (*self.chain, Written(label, phase, decisive=phase != Phase.DELIVERY))
        return replace(self, chain=chain, previous=self, **changes)

    def allow(self, label: str, phase: Phase) -> None:
        for earlier in self.chain:
            if earlier.phase > phase:
                raise ValueError(f"{label} cannot follow {earlier.label}. Move it before that.")
            if earlier.phase == phase and phase in (Phase.PACKING, Phase.BATCHING):
                raise ValueError(f"{label} cannot follow {earlier.label}. Keep one of the two.")
        if phase in (Phase.LAYOUT, Phase.BATCHES) and not self.batching:
            raise ValueError(f"{label} acts on batches. Call batch or bucket_by_length before it.")

    def require(self, label: str, names: Iterable[str], *kinds: Kind, hint: str = "") -> Columns:
        """Check that a row stage may come here, and that its columns suit it."""
        self.allow(label, Phase.ROWS)
        return self.columns.require(label, names, *kinds, hint=hint)

    def with_row_step(self, step: RowStep, columns: Columns) -> "Recipe":
        branches = tuple(replace(each, steps=(*each.steps, step)) for each in self.branches)
        return self.then(step.label, Phase.ROWS, branches=branches, columns=columns)

    def with_batch_step(self, step: BatchStep, columns: Columns) -> "Recipe":
        steps = (*self.batch_steps, step)
        return self.then(step.label, Phase.BATCHES, batch_steps=steps, columns=columns)

    def with_window_step(self, step: WindowStep, phase: Phase, **changes: Any) -> "Recipe":
        return self.then(step.label, phase, window_steps=(*self.window_steps, step), **changes)

    def before(self, phase: Phase) -> "Recipe":
        """As it stood before its first stage of that phase or a later one."""
        return self.previous.before(phase) if self.previous and self.phase >= phase else self

    def uncached(self) -> "Recipe":
        """For reading at another block size, whose entries no epoch would use."""
        return replace(self, branches=tuple(replace(each, cache=None) for each in self.branches))

    @property
    def phase(self) -> Phase:
        return max(each.phase for each in self.chain)

    @property
    def batching(self) -> str | None:
        """The label of the stage that makes batches, if there is one."""
        return next((each.label for each in self.chain if each.phase == Phase.BATCHING), None)

    @property
    def grain(self) -> Grain | None:
        """The least that a window may hold, or None if some stage needs a whole one."""
        size, tokens_of = 1, None
        for step in self.window_steps:
            if step.run.grain is None:
                return None
            size, tokens_of = size * step.run.grain.size, tokens_of or step.run.grain.tokens_of
        return Grain(size, tokens_of)

    @property
    def has_window_function(self) -> bool:
        """If so, a small window says nothing of what a whole one gives."""
        return any(step.foreign for step in self.window_steps)

    @property
    def remakes_rows(self) -> bool:
        """Whether a user's function returns a window's rows, with nothing to say where from."""
        return any(step.foreign and step.reshapes for step in self.window_steps)

    @property
    def row_steps(self) -> list[RowStep]:
        return [step for branch in self.branches for step in branch.steps]

    @property
    def fingerprint(self) -> list[str]:
        """The calls that decide the batches. How they are delivered, and how many, is left out."""
        return [key_of(each.label) for each in self.chain if each.decisive]
