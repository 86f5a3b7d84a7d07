"""Dividing sources into windows that follow their order, and dealing those to ranks.

A section is a stretch of neighbouring runs, found from listed sizes. It can be entered only at its
start, and it has as many windows as its blocks turn out to fill: usually one, but many for a large
compressed file. Several ranks share such a section. Each passes over the others' blocks unparsed.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...._base.arrays import Array, offsets_of
from ...._sources.base import Source
from ...._stages.recipe import Recipe
from ...._stored.predictions import Cut, Key
from ...plan import Share, Sizes, bundle_sizes, default_sizes
from ...ranks.exchange import Ranks

# Results are often far larger than their text, and a kill loses a window's. So one is smaller than
# the reader's: this part of it, or `_ENOUGH`, which still gives buckets of even lengths.
_PART = 8
_ENOUGH = 8 << 20
_WINDOWS_PER_RANK = 4  # that a small corpus is divided into, within reason
_SECTIONS_PER_RANK = 8  # with fewer, ranks share them, or some would end long before others


def cuts_of(recipe: Recipe, world: int) -> list[Cut]:
    """For a job that starts on this many ranks."""

    def cut(source: Source, sizes: Sizes) -> Cut:
        in_bytes = source.unit == "B"
        size = source.unpacked_size() if in_bytes else source.size()
        window = sizes.window
        if not recipe.has_window_function:  # which may count on seeing as much as a loader shows it
            most = min(window, max(window // _PART, _ENOUGH)) if in_bytes else window
            least = most // (_PART * world)
            window = min(most, max(size // (_WINDOWS_PER_RANK * world), least, sizes.block))
        section = window * source.size() // max(size, 1)
        return Cut(sizes.block, sizes.bundle, window, max(section, 1))

    sources = [branch.source for branch in recipe.branches]
    return list(map(cut, sources, default_sizes(recipe)))


def sections_of(recipe: Recipe, cuts: Sequence[Cut]) -> list["Sections"]:
    """A source with no weight in its mix has none."""
    every = []
    for number, cut in enumerate(cuts):
        source = recipe.branches[number].source
        sizes = Sizes(cut.block, cut.window, cut.bundle)
        runs = np.empty(0, np.int64)
        if recipe.mix is None or recipe.mix.weights[number]:
            runs = np.maximum(bundle_sizes(source, sizes, source.bundles(cut.block, cut.bundle)), 1)
        stretches = offsets_of(runs, np.int64)[:-1] // cut.section
        starts = np.flatnonzero(np.diff(stretches, prepend=-1))
        every.append(Sections(number, sizes, runs, np.append(starts, len(runs)), cut.section))
    return every


@dataclass(frozen=True)
class Sections:
    """Of one source."""

    source: int
    sizes: Sizes
    runs: Array  # the listed size of each run, or bundle of runs
    starts: Array  # each section's first run, and then the number of runs
    unit: int  # the listed size of a section of one window

    def __len__(self) -> int:
        return len(self.starts) - 1

    def own(self, ranks: Ranks, left: Iterable[int], done: Callable[[Key], bool]) -> "Portion":
        """A rank's windows of the sections `left`.

        The deal takes no account of what is done, as ranks that do not talk see that differently.
        """
        rank, world, _ = ranks
        sizes = np.diff(offsets_of(self.runs, np.int64)[self.starts])
        wanted = np.ceil(sizes / max(sizes.sum(), 1) * world * _SECTIONS_PER_RANK)
        readers = np.minimum(wanted, sizes // self.unit).clip(1, world).astype(np.int64)
        firsts = offsets_of(readers, np.int64)[:-1]
        # Each round of the ranks starts one later, or one rank might have every first window.
        turns = (rank - firsts - firsts // world) % world

        def wants(key: Key) -> bool:
            return key.number % readers[key.section] == turns[key.section] and not done(key)

        return Portion(self, [each for each in left if turns[each] < readers[each]], wants)

    def starting_at(self, first: Key) -> "Portion":
        """Every window from that key on."""
        sections = [each for each in range(len(self)) if (self.source, each) >= first[:2]]
        return Portion(self, sections, first.__le__)


class Portion:
    """The windows of one source that are to be read. It can be read once.

    The feeding thread gives each block its window's key, and the batching thread takes those keys.
    """

    def __init__(self, whole: Sections, sections: Sequence[int], wants: Callable[[Key], bool]):
        self.whole = whole
        self.sections = sections
        self.wants = wants
        self._windows = Counter[int]()  # that each section has begun
        self._filled = 0  # of the latest
        self._taken: deque[Key] = deque()  # for each block that is on its way to a worker
        starts = whole.starts
        each = [np.arange(starts[section], starts[section + 1]) for section in sections]
        self._runs = np.concatenate([np.empty(0, np.int64), *each])
        self._section_of = starts.searchsorted(self._runs, "right") - 1

    @cached_property
    def share(self) -> Share:
        edges = offsets_of(self.whole.runs[self._runs], np.int64)
        return Share(self._runs, edges, 0, int(edges[-1]), wants=self._wants_block)

    def _wants_block(self, index: int, size: int) -> bool:
        section = int(self._section_of[index])
        if not self._windows[section] or self._filled >= self.whole.sizes.window:
            self._windows[section] += 1
            self._filled = 0
        self._filled += size
        key = Key(self.whole.source, section, self._windows[section] - 1)
        if wanted := self.wants(key):
            self._taken.append(key)
        return wanted

    def next_key(self) -> Key:
        """Of the next block that comes back from the workers."""
        return self._taken.popleft()

    def is_last(self, key: Key) -> bool:
        """Whether it ends its section. A later block must have come back, or else the end."""
        return key.number + 1 >= self._windows[key.section]

    def blank(self) -> Iterator[Key]:
        """At the end, a window for each section that had no block, as a file may be empty."""
        keys = (Key(self.whole.source, each, 0) for each in self.sections)
        return (key for key in keys if not self._windows[key.section] and self.wants(key))
