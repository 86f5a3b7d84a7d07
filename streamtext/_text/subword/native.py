"""Calling compiled engines from several threads, in a process that may fork."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..._base.threads import Memo, usable_cores


class Native:
    """An engine that pickles as the function that builds it."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build, self._built = build, Memo[Any]()

    def get(self) -> Any:
        return self._built.get(None, self._build)

    @contextmanager
    def running(self) -> Iterator[Any]:
        engine = self.get()
        with _cores.free:
            yield engine


class _Cores:
    """A call takes one core. A fork takes them all, or its child could inherit an engine's lock."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._count, self._forking = usable_cores(), threading.Lock()
        self.free = threading.Semaphore(self._count)

    def take_all(self) -> None:
        self._forking.acquire()
        for _ in range(self._count):
            self.free.acquire()

    def give_all(self) -> None:
        self.free.release(self._count)
        self._forking.release()


_cores = _Cores()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_cores.take_all, after_in_parent=_cores.give_all, after_in_child=_cores.reset
    )
