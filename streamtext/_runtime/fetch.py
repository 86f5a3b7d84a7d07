"""A lane's blocks from one source, in their fixed order, fetched ahead by a pool of threads."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from itertools import islice
from typing import NamedTuple

from .._base.stopping import Stop
from .._base.threads import hand_out
from .._sources.base import Block, Files, Source
from .plan import BlockShare, Share
from .state import Cursor, Slot

# A block, and whether it is its run's last. A run with no blocks gives one None.
Marked = tuple[Block | None, bool]
OpenRun = Callable[[int, int], Generator[Marked, None, None]]

# Waking a thread costs more than reading a local run this small, so several are read at a time.
_SMALL_RUN, _TOGETHER = 16 << 10, 32
_FADING = 16  # the memory of a large block loses one part in so many with each later block


class FetchPool(ThreadPoolExecutor):
    """The threads that fetch one source's blocks, for all of a rank's lanes."""

    def __init__(self, source: Source, stop: Stop, cores: int) -> None:
        self.count = source.readers()  # 1 for a user's function, which may be slow on any file
        if self.count > 1:
            self.count = max(self.count, cores)  # unpacking may be most of the work
        self.local = self.count > 1 and source.local
        self.stop = stop
        super().__init__(self.count, "streamtext-reader", stop.heed)


class BlockInfo(NamedTuple):
    """What is kept of a block once a worker has it."""

    file: str
    size: int
    stored: int
    files: Files
    bundle: int
    number: int  # of the block in its bundle
    share: BlockShare


Fetched = tuple[Block, BlockInfo, Cursor]  # with the cursor after it


def mark_last(
    blocks: Generator[Block, None, None], start: int, stop: threading.Event
) -> Generator[Marked, None, None]:
    """A run's blocks from number `start` on. Those before it are read and passed over.

    A mix may have thousands of runs open, so no variable keeps a block that has been given.
    """
    held: list[Block] = []
    with closing(blocks):
        for block in blocks:
            if stop.is_set():
                raise CancelledError
            if held:
                yield held.pop(), False
            held, start = [block] * (start <= 0), start - 1
            del block
            if held and held[0].followed:
                yield held.pop(), False
    yield (held[0] if held else None), True


def fetch_blocks(
    share: Share,
    cursor: Cursor,
    turns: int,
    block_size: int,
    open_run: OpenRun,
    pool: FetchPool,
    allowance: Callable[[], int],
) -> Generator[Fetched, None, None]:
    """Take a block from each of `turns` runs in turn, opening the next run when one ends.

    Runs are opened before their turn, until a block's worth is waiting for each thread of the pool,
    or the `allowance` of the moment.
    """
    slots: deque[Slot] = deque([*cursor.slots, *[None] * (turns - len(cursor.slots))])
    started = opened = cursor.started
    readers = {i: _Ahead(open_run(int(share.runs[i]), n), pool) for i, n in filter(None, slots)}
    # One local run has no latency to hide and nothing to be read beside it.
    here = pool.local and len(share.runs) == 1
    largest = 0  # of the latest blocks. One record, or a packed file, may be far over a block
    try:
        for reader in islice(readers.values(), min(max(allowance() // block_size, 1), pool.count)):
            reader.prepare()  # before any run that comes after it
        if here and not opened:
            readers[0] = _Ahead(open_run(int(share.runs[0]), 0), pool)
            opened = 1
        while started < len(share.runs) or any(slots):
            ahead = max(allowance() // (largest if largest > 2 * block_size else block_size), 1)
            together = pool.local and 0 < largest <= max(allowance() // _TOGETHER, _SMALL_RUN)
            horizon = share.edges[started] + min(ahead, pool.count) * block_size
            while opened < min(len(share.runs), started + min(ahead, pool.count)) and (
                share.edges[opened] < horizon or opened - started < slots.count(None)
            ):
                stop = _after_small_runs(share, opened) if together else opened + 1
                runs = [open_run(run, 0) for run in share.runs[opened:stop].tolist()]
                readers.update(enumerate(_Ahead.together(runs, pool), opened))
                opened = stop
            if slots[0] is None and started < len(share.runs):
                slots[0], started = (started, 0), started + 1
            while (slot := slots.popleft()) is None:  # no run is left to open in its place
                slots.append(None)
            index, number = slot
            block, last = readers[index].take(here)
            largest = max(block.size if block else 0, largest - largest // _FADING)
            slots.append(None if last else (index, number + 1))
            if last:
                readers.pop(index).close()
            for coming, _ in islice(filter(None, slots), 0 if here else ahead - 1):
                readers[coming].prepare()
            if block and share.wants and not share.wants(index, block.size):
                continue
            if block and (own := share.keeps(index, number)):
                after = Cursor(started, 0, cursor.cycle, tuple(slots))
                bundle = int(share.runs[index])
                yield block, BlockInfo(*block[:3], block.files, bundle, number, own), after
    finally:
        for reader in readers.values():
            reader.cancel()
        for reader in readers.values():
            reader.close()


def small_together(blocks: Iterator[Fetched], room: Callable[[], int]) -> Iterator[list[Fetched]]:
    """Neighbours in lists, each of which ends where one more like its last would not fit."""
    several: list[Fetched] = []
    size = 0
    try:
        for fetched in blocks:
            several.append(fetched)
            size += fetched[0].size
            if size + fetched[0].size >= room() or len(several) == _TOGETHER:
                yield several
                several = []
                size = 0
    except Exception:
        if several:  # what was read before a fault comes before it
            yield several
        raise
    if several:
        yield several


def _after_small_runs(share: Share, first: int) -> int:
    """Where the runs end that are opened along with number `first`."""
    stop, most = first + 1, min(first + _TOGETHER, len(share.runs))
    while stop < most and max(share.size(first), share.size(stop)) <= _SMALL_RUN:
        stop += 1
    return stop


def _read_firsts(
    runs: Sequence[Generator[Marked, None, None]], firsts: Sequence[Future[Marked]]
) -> None:
    """No result is given until all are read, or the lane's thread would be woken for each."""
    wanted = []
    results: list[Marked | BaseException] = []
    for blocks, first in zip(runs, firsts, strict=True):
        if first.set_running_or_notify_cancel():
            wanted.append(first)
            try:
                results.append(next(blocks))
            except BaseException as error:
                results.append(error)
    hand_out(wanted, results)


class _Ahead:
    """A run whose next block can be read in the pool before it is wanted."""

    def __init__(
        self,
        blocks: Generator[Marked, None, None],
        pool: FetchPool,
        first: Future[Marked] | None = None,
    ) -> None:
        self._blocks, self._pool = blocks, pool
        self._next = first

    @classmethod
    def together(
        cls, runs: Sequence[Generator[Marked, None, None]], pool: FetchPool
    ) -> list["_Ahead"]:
        """Their first blocks are read in one task."""
        firsts = [Future[Marked]() for _ in runs]
        pool.submit(_read_firsts, runs, firsts)
        return [cls(blocks, pool, first) for blocks, first in zip(runs, firsts, strict=True)]

    def prepare(self) -> Future[Marked]:
        self._next = self._next or self._pool.submit(next, self._blocks)
        return self._next

    def take(self, here: bool) -> Marked:
        """If `here`, a block that has not been asked for is read on the caller's thread."""
        if here and not self._next:
            return next(self._blocks)
        marked = self.prepare().result()
        self._next = None
        return marked

    def cancel(self) -> None:
        if self._next:
            self._next.cancel()

    def close(self) -> None:
        if self._next and not self._next.done():
            wait([self._next])
        if self._pool.count == 1:  # the source may hold what only that thread can close
            with suppress(RuntimeError):  # unless the interpreter is exiting
                self._pool.submit(self._blocks.close).result()
        self._blocks.close()
