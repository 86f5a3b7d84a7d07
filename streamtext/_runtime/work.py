"""The workers, which decode each block and run the row stages on it: threads, or processes.

Any worker may take any block, and results are used in the order asked, so the number of workers
cannot affect the batches.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from .._base.stopping import heeding
from .._base.threads import Cleanup, closed_at_exit, hand_out
from .._sources.base import Block
from .._stages.recipe import Recipe
from .cores import own_cores
from .processes import Processes, Setup, base_seed
from .program import Outcome, Program, Task, Turn

_QUEUED_PER_WORKER = 3


class Workers:
    """Owns the threads or processes. Each `Feed`'s thread submits blocks to it."""

    def __init__(
        self,
        recipe: Recipe,
        processes: int = 0,
        context: Any = None,
        start: Callable[[int], None] | None = None,
        cores: int | None = None,
        *,
        epoch: int = 0,
        dataset: Any = None,
        prefetch: int | None = None,
    ) -> None:
        self.cores = cores or own_cores()  # that this process may keep busy
        programs = [Program.of(branch, recipe) for branch in recipe.branches]
        self._run: Callable[..., Outcome] = partial(_run, programs)
        self._owner, self._processes = os.getpid(), None
        if processes:
            setup = Setup(processes, context, start, dataset, base_seed(epoch))
            for program in programs if setup.forks else ():
                program.prepare()
            # All are up before any thread of ours, so none is forked from the middle of a read.
            self._run = self._processes = Processes(self._run, setup)
            threads = 2 * processes  # one unpacks a result while the other sends a block
        else:
            threads = self.cores  # built-in stages release the GIL
        self.most_queued = (processes or threads) * (prefetch or _QUEUED_PER_WORKER)
        self._pool = ThreadPoolExecutor(threads, "streamtext-worker")
        self._users_thread = ThreadPoolExecutor(1, "streamtext-function")
        self._queues = [bool(each.users_steps) and threads > 1 > processes for each in programs]
        self._programs, self._lock = programs, threading.Lock()
        self._latest: dict[int, Turn] = {}  # by branch
        closed_at_exit(self)

    def takes_several(self, branch: int) -> bool:
        """Blocks that fail together are run again, which a user's function might notice."""
        return not (self._processes or self._programs[branch].users_steps)

    def submit(self, branch: int, tasks: Sequence[Task]) -> list[Future[Outcome]]:
        """Several go to one worker."""
        if len(tasks) == 1:
            return [self._submit(branch, *tasks[0])]
        outcomes = [Future[Outcome]() for _ in tasks]
        for each in outcomes:
            each.set_running_or_notify_cancel()  # they end with the task, and cannot be cancelled
        task = self._pool.submit(heeding(_run_together), self._programs[branch], tasks)
        task.add_done_callback(partial(_end_each, outcomes))
        return outcomes

    def _submit(self, branch: int, block: Block, place: tuple[Any, ...]) -> Future[Outcome]:
        if not self._queues[branch]:
            return self._pool.submit(heeding(self._run), branch, block, place)
        with self._lock:
            turn = Turn(self._programs[branch], self._latest.get(branch), self._users_thread)
            outcome = self._pool.submit(heeding(turn.run), block, place)
            self._latest[branch] = turn
        outcome.add_done_callback(turn.end)
        return outcome

    @property
    def broken(self) -> bool:
        """Whether a process has died."""
        return self._processes is not None and not self._processes.alive()

    def close(self) -> None:
        if os.getpid() == self._owner:
            self._owner = 0
            with Cleanup() as cleanup:
                cleanup.callback(self._users_thread.shutdown)
                cleanup.callback(self._pool.shutdown)
                if self._processes:
                    cleanup.callback(self._processes.close)
                cleanup.callback(self._pool.shutdown, wait=False, cancel_futures=True)


def _run(programs: Sequence[Program], branch: int, block: Block, place: tuple[Any, ...]) -> Outcome:
    return programs[branch].run(block, place)


def _run_together(program: Program, tasks: Sequence[Task]) -> Sequence[Outcome | Exception]:
    with suppress(Exception):
        return program.run_together(tasks)
    results: list[Outcome | Exception] = []
    for task in tasks:  # so that the error comes in its place, and names it
        try:
            results.append(program.run(*task))
        except Exception as error:
            results.append(error)
    return results


def _end_each(outcomes: list[Future[Outcome]], task: Future[Sequence[Outcome | Exception]]) -> None:
    try:
        results: Sequence[Outcome | BaseException] = task.result()
    except BaseException as error:
        results = [error] * len(outcomes)
    hand_out(outcomes, results)
