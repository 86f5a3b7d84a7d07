"""Worker processes, each with a connection of its own.

`ProcessPoolExecutor` has one queue for all results, on which it waits for ever if a worker is
killed halfway through writing. Here a death ends that worker's connection, which is seen at once.
"""

import multiprocessing
import os
import random
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.pool import ExceptionWithTraceback  # type: ignore[attr-defined]
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data._utils import worker as torch_worker

from .._base.pickling import ByValue
from .._base.randomness import GOLDEN
from .._base.stopping import call_users
from .messages import Channel, Message, packed, unpacked

_GRACE = 0.5  # seconds for a worker to finish its task, before it is killed

_in_worker = False


class Setup(NamedTuple):
    """What a worker process needs in order to look like one of torch's."""

    workers: int
    context: Any
    init: Callable[[int], None] | None
    dataset: Any
    seed: int

    @property
    def forks(self) -> bool:
        return (self.context or multiprocessing).get_start_method() == "fork"


class Processes:
    """Runs one function in other processes. Any thread may call it, and waits for the result."""

    def __init__(self, function: Callable[..., Any], setup: Setup) -> None:
        self.broken = False
        self._processes: dict[Channel, Any] = {}
        self._idle: SimpleQueue[Channel] = SimpleQueue()
        self._ends = ExitStack()
        context = setup.context or multiprocessing.get_context()
        # A source may be large, or not pickle at all.
        sent = setup._replace(context=None, dataset=setup.dataset if setup.forks else None)
        work = ByValue((function, sent))
        try:
            for number in range(setup.workers):
                ours, theirs = socket.socketpair()
                self._ends.enter_context(ours).settimeout(_GRACE)
                with theirs:
                    process = context.Process(target=_serve, args=(theirs, number, work))
                    process.daemon = True
                    process.start()
                self._processes[Channel(ours, process.is_alive)] = process
            for channel in self._processes:
                self._idle.put(channel)
                _opened(self._answer(channel))
        except BaseException:
            self.close()
            raise

    def __call__(self, *arguments: Any) -> Any:
        task = packed(arguments)
        channel = self._idle.get()
        try:
            answer = self._answer(channel, task)
        finally:
            self._idle.put(channel)
        return _opened(answer)

    def _answer(self, channel: Channel, task: Message | None = None) -> Message:
        try:
            if task:
                channel.send(task)
            return channel.receive()
        except (EOFError, OSError):
            self.broken = True
        raise RuntimeError(
            "a worker process died. It may have run out of memory, or crashed in your function;"
            " num_workers=0 will show which."
        )

    def alive(self) -> bool:
        return not self.broken and all(each.is_alive() for each in self._processes.values())

    def close(self) -> None:
        deadline = time.monotonic() + _GRACE
        dismissed = []
        with suppress(Empty):
            for _ in self._processes:
                dismissed.append(self._idle.get(timeout=max(deadline - time.monotonic(), 0)))
                with suppress(EOFError, OSError):
                    dismissed[-1].send([])
        deadline += _GRACE
        for process in self._processes.values():
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()
        self._ends.close()
        for channel in dismissed:  # for the threads that still wait for one
            self._idle.put(channel)


def _opened(answer: Message) -> Any:
    result, error = unpacked(answer)
    if error is not None:
        raise error
    return result


def base_seed(epoch: int) -> int:
    """The seed that torch would draw. The model's own draws must not depend on `num_workers`."""
    copy = torch.Generator().set_state(torch.get_rng_state())
    drawn = int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=copy))
    return (drawn + epoch * GOLDEN) % 2**63  # torch's generator keeps only the low 32 bits


def plain_worker_info() -> Any:
    """`get_worker_info` in the worker of a plain DataLoader, whose pipes divide themselves."""
    return None if _in_worker else torch_worker.get_worker_info()


# What follows runs in the worker processes.


def _serve(end: socket.socket, number: int, work: Any) -> None:
    function, setup = work.value if isinstance(work, ByValue) else work  # a fork does not pickle
    end.settimeout(None)  # the program may have set another default
    channel = Channel(end)
    with end, suppress(EOFError, ConnectionError):  # the training process has gone
        channel.send(_answer_of(_begin, number, setup))
        while task := channel.receive():
            channel.send(_answer_of(function, *unpacked(task)))


def _answer_of(function: Callable[..., Any], *arguments: Any) -> Message:
    try:
        answer = function(*arguments), None
    except Exception as error:
        answer = None, ExceptionWithTraceback(error, error.__traceback__)
    return packed(answer)


def _begin(number: int, setup: Setup) -> None:
    global _in_worker
    _in_worker, seed = True, setup.seed + number
    multiprocessing.current_process().daemon = False  # a user's function may start processes
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the training process handles it, and closes us
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    pa.set_cpu_count(1)
    torch.set_num_threads(1)
    random.seed(seed)
    torch.manual_seed(seed)
    np.random.seed(torch_worker._generate_state(setup.seed, number))
    torch_worker._worker_info = torch_worker.WorkerInfo(
        id=number, num_workers=setup.workers, seed=seed, dataset=setup.dataset
    )
    if setup.init:
        call_users("worker_init_fn", setup.init, number)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
