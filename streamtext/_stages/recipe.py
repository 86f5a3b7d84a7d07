"""A recipe: a pipe's calls, and the steps that they compile to, in the order that they run."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from .._base.errors import quoted
from .._sources.base import Source
from .call import Call, Phase, chains_of
from .columns import Columns, Kind
from .step import BatchStep, RowStep, Step
from .windows.phases import Phases
from .windows.window import Grain, Layout, WindowStep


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
    call: Call  # of its reader
    splits: tuple[Split, ...] = ()
    steps: tuple[RowStep, ...] = ()
    cache: Cache | None = None
    spill: bool | str = True  # whether a shuffle may keep its long runs on disk, or where


class Mix(NamedTuple):
    phases: Phases  # just one, unless it has a schedule
    column: str | None  # whose tokens are weighed; None weighs rows
    exhausted: str  # "stop", "drain" or "repeat"
    names: tuple[str, ...] = ()  # none if the pipes were given as a list
    dither: bool = False  # lots decide whether a row that is partly due joins a window
    scheduled: bool = False  # states count its rows or tokens, even with one phase
    lockstep: bool = False  # every lane reads all the rows, and takes its own batch of each step

    @property
    def weights(self) -> tuple[float, ...]:
        """Each source's share, or under a schedule its largest."""
        return self.phases.peaks

    @property
    def unit(self) -> str:
        return "tokens" if self.column else "rows"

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


@dataclass(frozen=True)
class Recipe:
    calls: tuple[Call, ...]
    branches: tuple[Branch, ...]
    columns: Columns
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
    traced: bool = False  # each row is to come with its origins

    @classmethod
    def of(cls, reader: Call) -> "Recipe":
        assert reader.source
        return cls((reader,), (Branch(reader.source, reader),), Columns.named(reader.columns))

    def then(self, call: Call, phase: Phase, **changes: Any) -> "Recipe":
        """Add a stage, if it may come here."""
        self.allow(call, phase)
        return replace(self, calls=(*self.calls, replace(call, phase=phase)), **changes)

    def allow(self, call: object, phase: Phase) -> None:
        for earlier in self.calls:
            if earlier.phase > phase:
                raise ValueError(f"{call} cannot follow {earlier}. Move it before that.")
            if earlier.phase == phase and phase in (Phase.PACKING, Phase.BATCHING):
                raise ValueError(f"{call} cannot follow {earlier}. Keep one of the two.")
        if phase in (Phase.LAYOUT, Phase.BATCHES):
            self.require_batches(call)

    def require_batches(self, call: object) -> None:
        if not self.batching:
            raise ValueError(f"{call} acts on batches. Call batch or bucket_by_length before it.")

    def require(self, call: object, names: Iterable[str], *kinds: Kind, hint: str = "") -> Columns:
        """Check that a row stage may come here, and that its columns suit it."""
        self.allow(call, Phase.ROWS)
        return self.columns.require(call, names, *kinds, hint=hint)

    def with_row_step(self, step: RowStep, columns: Columns) -> "Recipe":
        branches = tuple(replace(each, steps=(*each.steps, step)) for each in self.branches)
        return self.then(step.call, Phase.ROWS, branches=branches, columns=columns)

    def with_batch_step(self, step: BatchStep, columns: Columns, **changes: Any) -> "Recipe":
        steps = (*self.batch_steps, step)
        return self.then(step.call, Phase.BATCHES, batch_steps=steps, columns=columns, **changes)

    def with_window_step(self, step: WindowStep, phase: Phase, **changes: Any) -> "Recipe":
        return self.then(step.call, phase, window_steps=(*self.window_steps, step), **changes)

    def without_delivery(self) -> "Recipe":
        """Its calls of `to`, `take` and their like still hold, but no longer bar other stages."""
        return replace(self, calls=tuple(c for c in self.calls if c.phase != Phase.DELIVERY))

    def delivered_as(self, other: "Recipe") -> "Recipe":
        kept = ("pinned", "device", "limits", "traced")
        return replace(self, **{name: getattr(other, name) for name in kept})

    def uncached(self) -> "Recipe":
        """For reading at another block size, whose entries no epoch would use."""
        return replace(self, branches=tuple(replace(each, cache=None) for each in self.branches))

    @property
    def scheduled(self) -> bool:
        return self.mix is not None and self.mix.scheduled

    @property
    def packing(self) -> Call | None:
        return next((call for call in self.calls if call.phase == Phase.PACKING), None)

    @property
    def batching(self) -> Call | None:
        """The call that makes batches, if there is one."""
        return next((call for call in self.calls if call.phase == Phase.BATCHING), None)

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
    def lockstep(self) -> bool:
        return self.mix is not None and self.mix.lockstep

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
        """For ranks to compare: the calls that decide the batches."""
        every = (call for chain in chains_of(self.calls) for call in chain)
        dates = [f"date={call.options['date']}" for call in every if call.options.get("date")]
        return [str(replace(call, shown={})) for call in self.calls if call.decisive] + dates
