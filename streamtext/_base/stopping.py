"""Stopping threads in the middle of a wait, be it a backoff or a stalled connection.

A thread heeds one `Stop`. Code at any depth can then wait on its behalf, with nothing passed down.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from .errors import StageError

T = TypeVar("T")
U = TypeVar("U")

_thread = threading.local()


class Stop(threading.Event):
    """An event that, when set, also interrupts what the threads that heed it are waiting for."""

    def __init__(self) -> None:
        super().__init__()
        self.interrupts: dict[int, Callable[[], Any]] = {}  # by thread

    def set(self) -> None:
        super().set()
        for interrupt in self.interrupts.copy().values():
            interrupt()

    def heed(self) -> None:
        """Make this the calling thread's stop."""
        _thread.stop = self

    def awaited(self, future: Future[T]) -> Future[T]:
        """Wait for it. If stopped first, leave it running."""
        if not future.done():
            thread = threading.get_ident()
            woken = SimpleQueue[Any]()  # many times quicker than an Event
            future.add_done_callback(lambda _: woken.put(None))
            self.interrupts[thread] = partial(woken.put, None)
            try:
                if not self.is_set():
                    woken.get()
            finally:
                del self.interrupts[thread]
        if self.is_set():
            raise CancelledError
        return future


def _current() -> Stop:
    if not hasattr(_thread, "stop"):
        Stop().heed()
    return _thread.stop


def heeding(function: Callable[..., T]) -> Callable[..., T]:
    """For another thread to call, under this one's stop."""
    return partial(_call_heeding, _current(), function)


def _call_heeding(stop: Stop, function: Callable[..., T], *arguments: Any) -> T:
    stop.heed()
    pause(0)
    return function(*arguments)


def until_stopped(items: Iterable[T]) -> Iterator[T]:
    """For a loop that runs the user's code, which may be slow, on each item."""
    is_set = _current().is_set
    for item in items:
        if is_set():
            raise CancelledError
        yield item


def call_users(name: str, function: Callable[..., T], *arguments: Any) -> T:
    """A `StopIteration` from the user's function must not be taken for the end of the data."""
    try:
        return function(*arguments)
    except StopIteration as error:
        raise StageError(f"{name} failed with StopIteration") from error


def pause(seconds: float) -> None:
    stop = _current()
    if stop.wait(seconds) if seconds else stop.is_set():
        raise CancelledError


@contextmanager
def stoppable() -> Iterator[None]:
    """A stretch that may call `on_stop`. Once stopped, it ends in `CancelledError` regardless."""
    stop = _current()
    pause(0)
    try:
        yield
    except Exception:
        if not stop.is_set():
            raise
    finally:
        stop.interrupts.pop(threading.get_ident(), None)
    pause(0)


def on_stop(interrupt: Callable[[], Any]) -> None:
    """Say how another thread can end the wait that this one is about to begin."""
    stop = _current()
    stop.interrupts[threading.get_ident()] = interrupt
    if stop.is_set():
        interrupt()


class Helpers:
    """A pool of threads that stop when it is closed, or when a thread waiting on it is stopped."""

    def __init__(self, threads: int) -> None:
        self._stop, self._owner = Stop(), os.getpid()
        self._pool = ThreadPoolExecutor(threads, "streamtext-fetcher", self._stop.heed)
        self.submit = self._pool.submit

    def result(self, future: Future[T]) -> T:
        with stoppable():
            on_stop(self._stop.set)
            return future.result()

    def map(self, function: Callable[[U], T], items: Iterable[U]) -> list[T]:
        return [self.result(future) for future in [self.submit(function, each) for each in items]]

    def close(self) -> None:
        if os.getpid() == self._owner:  # a forked child shares the sockets, but has no threads
            self._stop.set()
            self._pool.shutdown(cancel_futures=True)
