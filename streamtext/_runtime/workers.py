"""The pool that turns blocks into chunks: threads, or processes if `num_workers` is set.

Any worker may take any block, and results are used in the order asked, so the number of workers
cannot affect the batches.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from .._base.stopping import heeding
from .._base.threads import Cleanup, closed_at_exit, usable_cores
from .._sources.base import Block
from .._stages.recipe import Recipe
from .processes import Processes, Setup, base_seed
from .work import Chunk, Program

# Beyond this, threads mostly wait for the GIL.
_MOST_THREADS = 4
_QUEUED_PER_WORKER = 3


class Workers:
    def __init__(
        self,
        recipe: Recipe,
        processes: int = 0,
        context: Any = None,
        start: Callable[[int], None] | None = None,
        threads: int = _MOST_THREADS,
        *,
        epoch: int = 0,
        dataset: Any = None,
        prefetch: int | None = None,
    ) -> None:
        programs = [Program.of(branch, recipe) for branch in recipe.branches]
        self._run: Callable[..., Chunk] = partial(_run, programs)
        self._owner, self._processes = os.getpid(), None
        if processes:
            setup = Setup(processes, context, start, dataset, base_seed(epoch))
            for program in programs if setup.forks else ():
                program.prepare()
            # All are up before any thread of ours, so none is forked from the middle of a read.
            self._run = self._processes = Processes(self._run, setup)
            threads = 2 * processes  # one pickles while the other waits
        else:
            # Built-in stages release the GIL. A user's function is not assumed to be thread-safe.
            safe = all(program.thread_safe for program in programs)
            threads = min(usable_cores(), threads) if safe else 1
        self.most_queued = (processes or threads) * (prefetch or _QUEUED_PER_WORKER)
        self._pool = ThreadPoolExecutor(threads, "streamtext-worker")
        closed_at_exit(self)

    def submit(self, branch: int, block: Block, place: tuple[Any, ...]) -> Future[Chunk]:
        return self._pool.submit(heeding(self._run), branch, block, place)

    @property
    def broken(self) -> bool:
        """Whether a process has died."""
        return self._processes is not None and not self._processes.alive()

    def close(self) -> None:
        if os.getpid() == self._owner:
            self._owner = 0
            with Cleanup() as cleanup:
                cleanup.callback(self._pool.shutdown)
                if self._processes:
                    cleanup.callback(self._processes.close)
                cleanup.callback(self._pool.shutdown, wait=False, cancel_futures=True)


def _run(programs: Sequence[Program], branch: int, block: Block, place: tuple[Any, ...]) -> Chunk:
    return programs[branch].run(block, place)
