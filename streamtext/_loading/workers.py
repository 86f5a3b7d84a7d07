"""The pool that turns blocks into chunks: threads, or processes if `num_workers` is set.

Any worker may take any block, and results are used in the order asked, so the number of workers
cannot affect the batches.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from typing import Any

import pyarrow as pa

from .._recipe import Recipe
from .._sources.base import Block
from .._util.pickling import ByValue
from .._util.threads import usable_cores
from .chunks import Chunk, Program

# Beyond this, threads mostly wait for the GIL.
_MOST_THREADS = 4


class Workers:
    def __init__(
        self,
        recipe: Recipe,
        processes: int = 0,
        context: Any = None,
        start: Callable[[int], None] | None = None,
        threads: int = _MOST_THREADS,
    ) -> None:
        self._programs = [Program.of(branch, recipe) for branch in recipe.branches]
        self._owner, self._processes = os.getpid(), processes
        self._pool: Executor
        if processes:
            self.count = processes
            self._start_processes(context or multiprocessing.get_context(), start)
        else:
            # Built-in stages release the GIL. A user's function is not assumed to be thread-safe.
            safe = all(program.thread_safe for program in self._programs)
            self.count = min(usable_cores(), threads) if safe else 1
            self._pool = ThreadPoolExecutor(self.count, "streamtext-worker")

    def _start_processes(self, context: Any, start: Callable[[int], None] | None) -> None:
        """All are up before any thread of ours, so none is forked from the middle of a read."""
        if context.get_start_method() == "fork":
            for program in self._programs:
                program.prepare()
        setup = (context.Barrier(self._processes), ByValue((self._programs, start)))
        self._pool = ProcessPoolExecutor(self._processes, context, _set_up, setup)
        try:
            for started in [self._pool.submit(_begin) for _ in range(self._processes)]:
                started.result()
        except BaseException:
            self.close()
            raise

    def submit(self, branch: int, block: Block, place: tuple[Any, ...]) -> Future[Chunk]:
        if self._processes:
            return self._pool.submit(_run, branch, block, place)
        return self._pool.submit(self._programs[branch].run, block, place)

    @property
    def broken(self) -> bool:
        """Whether a process has died, after which the pool takes no more work."""
        try:
            self._pool.submit(int)
        except BrokenExecutor:
            return True
        return False

    def close(self) -> None:
        if os.getpid() == self._owner:
            self._pool.shutdown(cancel_futures=True)


# What follows runs in the worker processes.

_barrier: Any = None
_programs: Sequence[Program] = ()
_start: Callable[[int], None] | None = None


def _set_up(barrier: Any, work: Any) -> None:
    global _barrier, _programs, _start
    _barrier = barrier
    _programs, _start = work.value if isinstance(work, ByValue) else work  # a fork does not pickle
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the training process handles it, and closes us
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    pa.set_cpu_count(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _begin() -> None:
    number = _barrier.wait()
    if _start:
        _start(number)


def _run(branch: int, block: Block, place: tuple[Any, ...]) -> Chunk:
    return _programs[branch].run(block, place)
