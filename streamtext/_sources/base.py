"""What every source provides: runs, each a sequence of blocks that decode to records."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from .._base.arrays import Array
from .._base.errors import Fault

# Each block costs some Python, which holds the GIL, and smaller ones left the workers queueing
# for it. Fewer to a window would mix worse.
BLOCKS_PER_WINDOW = 64
_FEWEST_BLOCKS = 32  # so that a small corpus still spreads over the workers


class Problem(NamedTuple):
    """A bad record: its position and `Fault`. It is raised or skipped, as `on_error` says."""

    position: int
    cause: str
    remedy: str = ""
    or_skip: bool = False
    records: int = 1

    @property
    def fault(self) -> Fault:
        return Fault(self.cause, self.remedy, self.or_skip)


class Place(NamedTuple):
    """A record's, for a person."""

    file: str  # or words for several files
    within: str  # such as "line 812"

    def __str__(self) -> str:
        return f"{self.file}, {self.within}"


class Records(NamedTuple):
    rows: pa.RecordBatch
    # Where each row is in its file, as a byte offset or a row number. Block size cannot change it.
    positions: Array
    problems: Sequence[Problem] = ()


# The files that share a block: each one's name, and the position in the block of its position 0.
Files = Sequence[tuple[str, int]]


def origin(files: Files, position: int) -> tuple[str, int]:
    """A record's file, and its position in that file."""
    name, start = files[bisect_right(files, position, key=lambda each: each[1]) - 1]
    return name, position - start


class Block(NamedTuple):
    """Whole records, fetched but perhaps not parsed. It pickles, and needs no more I/O."""

    file: str  # the file's relative name, or words for several files
    size: int  # how much of a window it fills
    stored: int  # how much of its run's listed size it accounts for
    decode: Callable[[], Records]
    files: Files = ()
    keys: Array | None = None  # what `split` hashes for each record, if not its position
    followed: bool = False  # by another of its run, for sure. Else one is read ahead to find out

    def apart(self) -> Iterator["Block"]:
        """A block for each of the `files`, unless a cache has dropped the rows' positions."""
        if self.files and len((records := self.decode()).positions):
            cuts = records.positions.searchsorted([start for _, start in self.files]).tolist()
            for (name, start), (low, high) in zip(self.files, pairwise([*cuts, None]), strict=True):
                own = records.rows[low:high], records.positions[low:high] - start
                yield Block(name, 0, 0, partial(Records, *own))


class Source(ABC):
    """A run can be entered only at its start. A plain text file is many runs of one block."""

    window_size: int
    skips_bad_records = False
    smallest_block = 1
    sized = True  # the runs' sizes are real
    sharded = False  # it divides itself among ranks and workers
    unit = " rows"  # of its sizes, as a progress bar shows it
    local = False  # its runs are files on this machine, which take no time to open
    cacheable = False  # it is a `FileSource`, with a `run_identity` and a `setting`
    function: Callable[..., Any] | None = None  # the user's, which its label cannot pin down

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """A short JSON description of the contents, which a saved state must match."""

    def probed(self, probes: int | None = None) -> tuple[int, int] | None:
        """A number of probes, by default its own, and the checksum of the contents that they find.

        None if it cannot be had cheaply.
        """
        return None

    @abstractmethod
    def size(self) -> int:
        """The listed size of everything."""

    def unpacked_size(self) -> int:
        """The listed size, or an estimate of the contents where that is far larger."""
        return self.size()

    def most_expansion(self) -> float:
        """Contents over this many times the listed size are too unlikely to be worth a probe."""
        return 1000 if self.local else 32  # a remote one holds up the first batch for longer

    @abstractmethod
    def runs(self, block_size: int) -> Array:
        """The size of each run, in file order."""

    @abstractmethod
    def read(self, run: int, block_size: int) -> Generator[Block, None, None]:
        """The blocks of one run. Several threads call this at once."""

    def bundle_size(self) -> int:
        """How many neighbouring runs are best dealt and read as one."""
        return 1

    def bundles(self, block_size: int, most: int) -> Sequence[int]:
        """The first run of each bundle of up to `most`, and then the number of runs."""
        return range(len(self.runs(block_size)) + 1)

    def read_bundle(self, runs: range, block_size: int) -> Generator[Block, None, None]:
        """The records of these runs, perhaps in fewer blocks."""
        for run in runs:
            yield from self.read(run, block_size)

    @abstractmethod
    def readers(self) -> int:
        """How many threads should read."""

    def peek_columns(self) -> Sequence[str] | None:
        """The column names if they can be had at once, to check a chain as it is built."""
        return None

    def class_names(self, column: str) -> tuple[str, ...]:
        """What the column's numbers stand for, if it is a `ClassLabel` of `datasets`."""
        return ()

    @property
    def one_shot(self) -> bool:
        """Whether it can be read only once."""
        return False

    def describe(self) -> dict[str, Any]:
        """What the start of the data shows, for a person.

        Files give "format" and "columns", and "codec", "encoding", "delimiter" and "quoting" where
        those apply.
        """
        return {"columns": list(self.peek_columns() or ())}

    def for_some_columns(self) -> "Source":
        """Itself, for a pipe that keeps only columns that it names, and so misses no others."""
        return self

    def check_divisible(self) -> None:  # noqa: B027
        """Raise if several of a plain DataLoader's workers cannot each read their own copy."""

    def file_of(self, file: str, position: int | None) -> str | None:
        """A record's file, given its block's name for that. With no position it may be unknown."""
        return file

    def place(self, file: str, position: int, *, quick: bool = False) -> Place:
        """Name a record's place for a person. If `quick`, do little reading to find it."""
        return Place(file, f"row {position + 1}")

    def block_size(self, window_size: int) -> int:
        """Small enough that a window mixes many blocks, and that small data still divides."""
        wanted = max(self.unpacked_size() // _FEWEST_BLOCKS, self.smallest_block)
        return max(min(wanted, window_size // BLOCKS_PER_WINDOW), 1)

    def listed_block_size(self, block_size: int) -> int:
        """The listed size up to which a run is taken for a single block, and so is never shared."""
        return min(block_size, max(self.size() // _FEWEST_BLOCKS, self.smallest_block))
