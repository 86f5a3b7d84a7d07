"""An epoch's plan: how each source's runs are dealt into lanes. It needs only listed sizes."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._base.arrays import Array
from .._base.randomness import GOLDEN, key, permutation
from .._base.threads import Memo
from .._sources.base import Block, Source
from .._stages.recipe import Branch, Recipe

_FEWEST_BLOCKS_PER_LANE = 16

# In a mix, a source with fewer blocks than this for each lane is small. Lanes divide the rows of
# the first blocks of a run that they share, and every few passes their shares double, as
# reading a whole block for a sliver of it would soon cost more than the rest of the mix.
_SMALL_BLOCKS_PER_LANE, _DIVIDED_BLOCKS, _PASSES_TO_DOUBLE = 4, 64, 4

# A lane with no rows of a repeated source skips to this pass, from which it has them all.
UNDIVIDED = 1 << 40


class Sizes(NamedTuple):
    block: int
    window: int
    bundle: int = 1  # how many neighbouring runs may be dealt as one
    small: bool = False  # whole blocks would not divide it evenly among the lanes of a mix
    number: int | None = None  # its place in the mix that began this epoch, if that has changed
    limits_rows: bool = True  # tiny rows end a window early. A state may say that they did not
    spilled: tuple[int, ...] | None = ()  # the bundles dealt by the block. None until it is chosen

    def anew(self) -> "Sizes":
        """Without what held for one epoch alone."""
        return Sizes(self.block, self.window, self.bundle, self.small, spilled=None)


class Spilled(Protocol):
    """A bundle whose blocks can be read in any order."""

    sizes: Array

    def read(self, branch: Branch, number: int) -> Generator[tuple[Block | None, bool], None, None]:
        """One block, marked as a run's last."""


Spills = Mapping[int, Mapping[int, Spilled]]  # by branch, and then by bundle


class Part(NamedTuple):
    """Which of several independent readers this is, under a plain DataLoader."""

    number: int = 0
    of: int = 1

    def __str__(self) -> str:
        return f"reader {self.number + 1} of {self.of}"


def default_sizes(recipe: Recipe, all_lanes: int = 1) -> tuple[Sizes, ...]:
    def of(source: Source) -> Sizes:
        block, shared = source.block_size(source.window_size), all_lanes > 1 and bool(recipe.mix)
        shared = shared and not recipe.lockstep
        size = source.unpacked_size() if source.unit == "B" else source.size()
        small = shared and source.sized and size // block < _SMALL_BLOCKS_PER_LANE * all_lanes
        return Sizes(block, source.window_size, source.bundle_size(), small, spilled=None)

    return tuple(of(branch.source) for branch in recipe.branches)


def bundle_sizes(source: Source, sizes: Sizes, bundles: Sequence[int]) -> Array:
    listed = source.runs(sizes.block)
    return np.add.reduceat(listed, bundles[:-1]) if sizes.bundle > 1 else listed


def default_lanes(recipe: Recipe, sizes: tuple[Sizes, ...], world: int) -> int:
    """A lane for each rank, unless the data is too small to divide evenly."""
    sources = [(branch.source, each) for branch, each in zip(recipe.branches, sizes, strict=True)]
    if recipe.lockstep or any(source.sharded for source, _ in sources):
        return world
    if sum(source.unpacked_size() / each.window for source, each in sources) <= 1:
        return 1
    blocks = max(source.unpacked_size() // each.block for source, each in sources)
    most = blocks // _FEWEST_BLOCKS_PER_LANE
    return max(n for n in range(1, world + 1) if world % n == 0 and n <= max(most, 1))


class BlockShare(NamedTuple):
    """The rows of a block that are one lane's: the range [low, high) of `size`, once scaled."""

    low: int = 0
    high: int = 1
    size: int = 1
    phase: int = 0  # under `size`. It decides the rounding, so that no lane is always favoured

    def of(self, rows: int) -> slice:
        return slice(*((rows * each + self.phase) // self.size for each in (self.low, self.high)))


class Share(NamedTuple):
    """One lane's share of a source: the range [low, high) of its runs laid end to end."""

    runs: Array
    edges: Array  # where each run starts, and the last one ends
    low: int
    high: int
    by_rows: bool = False
    # Asked of each block in turn, with its run's index and its size. None takes them all.
    wants: Callable[[int, int], bool] | None = None

    def size(self, index: int) -> int:
        return int(self.edges[index + 1] - self.edges[index])

    def keeps(self, index: int, block: int) -> BlockShare | None:
        """What this lane has of a block of run `index`. Only the first and last runs are shared.

        Each lane reads a shared run, which keeps lanes even when there are few compressed files.
        A run's blocks cannot be counted before it is read, so they are scattered evenly over it.
        """
        start, size = int(self.edges[index]), self.size(index)
        point = (block * GOLDEN % 2**64) * size >> 64
        if self.by_rows and block < _DIVIDED_BLOCKS:
            return BlockShare(max(self.low - start, 0), min(self.high - start, size), size, point)
        return BlockShare() if self.low <= start + point < self.high else None


class Deal:
    """Runs in this epoch's order, cut into lanes of equal size."""

    def __init__(self, sizes: Array, seed: int | None, block_size: int | None) -> None:
        """With no `block_size`, even a run of one block may be shared, by its rows."""
        self._order = np.arange(len(sizes)) if seed is None else permutation(seed, len(sizes))
        self._edges = np.concatenate([[0], np.cumsum(np.maximum(sizes[self._order], 1))])
        self._block_size = block_size

    def share(self, lane: int, lanes: int) -> Share:
        low, high = self._bound(lane, lanes), self._bound(lane + 1, lanes)
        first = int(self._edges.searchsorted(low, "right")) - 1
        stop = int(self._edges.searchsorted(high)) if low < high else first
        runs, edges = self._order[first:stop], self._edges[first : stop + 1]
        return Share(runs, edges, low, high, by_rows=self._block_size is None)

    def _bound(self, lane: int, lanes: int) -> int:
        """Between two runs if that keeps lanes within 5% of even; otherwise inside one."""
        total = int(self._edges[-1])
        ideal = total * lane // lanes
        if ideal == total:
            return total
        index = int(self._edges.searchsorted(ideal, "right"))
        before, after = self._edges[index - 1 : index + 1].tolist()
        nearest = before if ideal - before <= after - ideal else after
        one_block = after - before <= (self._block_size or 0)
        return nearest if one_block or abs(nearest - ideal) * 40 * lanes <= total else ideal


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    sizes: tuple[Sizes, ...]
    epoch: int
    lanes: int
    part: Part = field(default_factory=Part)
    warned: dict[str, object] | None = None  # what a loader has said once. A scan says nothing
    spills: Spills = field(default_factory=dict)
    mixed: int | None = None  # as in the epoch's `Position`

    @cached_property
    def _memo(self) -> Memo[Any]:
        return Memo()

    @property
    def all_lanes(self) -> int:
        return self.lanes * self.part.of

    @property
    def dividing_lanes(self) -> int:
        """Among how many the data is divided. Lanes in lockstep each read it all."""
        return 1 if self.recipe.lockstep else self.all_lanes

    @property
    def open_runs(self) -> int:
        """How many runs a lane takes turns among. Many lanes mix the data by themselves."""
        return 1 if self.recipe.seed is None else min(max(64 // self.dividing_lanes, 2), 16)

    @property
    def repeats(self) -> bool:
        """Whether a source starts again each time that it runs out."""
        return self.recipe.mix is not None and self.recipe.mix.exhausted == "repeat"

    def global_lane(self, lane: int) -> int:
        return self.part.number * self.lanes + lane

    def reading_lane(self, lane: int) -> int:
        """The global lane whose windows this one makes."""
        return self.global_lane(lane) % self.dividing_lanes

    def first_to_warn(self, topic: str) -> bool:
        """True once for each loader, whichever threads ask."""
        mark = object()
        return self.warned is not None and self.warned.setdefault(topic, mark) is mark

    def seed(self, *place: str | int) -> int | None:
        """The seed for one choice in this epoch, or None if the pipe is not shuffled."""
        return None if self.recipe.seed is None else key(self.recipe.seed, self.epoch, *place)

    def share(self, branch: int, lane: int, cycle: int) -> Share:
        deal = partial(self._deal, branch, cycle)
        dealt = deal() if cycle else self._memo.get(branch, deal)
        shares, turn = self.shares(branch, cycle), cycle * self.sizes[branch].small
        return dealt.share((self.global_lane(lane) + turn) % shares, shares)

    def shares(self, branch: int, cycle: int) -> int:
        """Into how many a pass over the source is divided. Tiny shares are not worth repeating."""
        if self.recipe.branches[branch].source.sharded or cycle >= UNDIVIDED:
            return 1
        doublings = cycle // _PASSES_TO_DOUBLE if self.sizes[branch].small else 0
        return max(self.dividing_lanes >> doublings, 1)

    def number(self, branch: int) -> int:
        """What the source's random choices are drawn from."""
        number = self.sizes[branch].number
        return branch if number is None else number

    def runs_in(self, branch: int, bundle: int) -> range:
        """The source's runs that a share has as one."""
        return range(*self._bundles(branch)[bundle : bundle + 2])

    def piece(self, branch: int, run: int) -> tuple[int, int] | None:
        """The bundle and the block that a share's run stands for, if that bundle is spilled.

        Its first block keeps the bundle's number, and the others are numbered after all bundles.
        """
        spills = self.spills.get(branch)
        if not spills:
            return None
        if run in spills:
            return run, 0
        later = run - (len(self._bundles(branch)) - 1)
        for bundle, spill in spills.items():
            count = max(len(spill.sizes) - 1, 0)
            if 0 <= later < count:
                return bundle, later + 1
            later -= count
        return None

    def _bundles(self, branch: int) -> Sequence[int]:
        source, sizes = self.recipe.branches[branch].source, self.sizes[branch]
        return self._memo.get(
            ("bundles", branch), lambda: source.bundles(sizes.block, sizes.bundle)
        )

    def _deal(self, branch: int, cycle: int) -> Deal:
        source, block_size = self.recipe.branches[branch].source, self.sizes[branch].block
        seed = self.seed("runs", self.number(branch), cycle)
        sizes = bundle_sizes(source, self.sizes[branch], self._bundles(branch))
        for bundle, spill in self.spills.get(branch, {}).items():
            if len(spill.sizes):  # its blocks divide its listed size among them
                parts = spill.sizes * (sizes[bundle] / max(spill.sizes.sum(), 1))
                sizes = np.concatenate([sizes, np.ceil(parts[1:]).astype(np.int64)])
                sizes[bundle] = np.ceil(parts[0])
        unshared = None if self.sizes[branch].small else source.listed_block_size(block_size)
        return Deal(sizes, seed, unshared)
