"""Threads: running an iterator ahead, computing a value once, and stopping cleanly."""

import concurrent.futures.thread  # noqa: F401  (its exit hook must be added before ours)
import ctypes
import math
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import repeat
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any, Generic, TypeVar

T = TypeVar("T")
U = TypeVar("U")

_PATIENCE = 1.0  # seconds

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_WORTH_IT = 1.0  # seconds of work; after less, taking the pages again would be a large share


class Stalled(RuntimeError):
    """No item came in time."""


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Background(Iterator[T]):
    """Runs a generator on a thread, until the items waiting weigh `capacity`.

    An exception reaches the consumer in its place, after the items before it. No lock is taken for
    each item: the weights made and taken each have one writer. With no capacity, it does not start
    until `allow` gives it some.
    """

    def __init__(
        self,
        items: Generator[T, None, None],
        capacity: int,
        weigh: Callable[[T], int] = lambda _: 1,
        timeout: float | None = None,
        name: str = "prefetch",
    ) -> None:
        self._capacity, self._weigh, self._timeout = capacity, weigh, timeout
        self._made = self._taken = self._due = 0
        self._waiting: SimpleQueue[tuple[T, int] | None] = SimpleQueue()  # None ends it
        self._ending: BaseException | None = None
        self._cancelled = False
        self._room, self._wake_at = threading.Event(), math.inf
        self._thread = threading.Thread(
            target=self._produce, args=(items,), name=f"streamtext-{name}", daemon=True
        )
        if capacity:
            self._thread.start()

    @property
    def started(self) -> bool:
        return self._thread.ident is not None

    @property
    def ready(self) -> bool:
        """Whether an item is waiting. An exception or the end does not count."""
        return self._made > self._taken

    @property
    def allowance(self) -> int:
        """How much it may be ahead at this moment."""
        return max(self._capacity, self._due - self._made)

    def allow(self, capacity: int, due: int = 0) -> None:
        """Change the capacity. The next items up to the weight `due` are made regardless of it."""
        self._capacity, self._due = capacity, self._taken + due
        if not (self.started or self._cancelled):
            self._thread.start()
        elif self._made < self._due:
            self._room.set()

    def _produce(self, items: Generator[T, None, None]) -> None:
        try:
            with closing(items):
                for item in items:
                    self._made += self._weigh(item)
                    self._waiting.put((item, self._made))
                    if self._made >= max(self._taken + self._capacity, self._due):
                        self._wait_for_room()
                    if self._cancelled:
                        break
        except BaseException as error:
            self._ending = error
        self._waiting.put(None)

    def _wait_for_room(self) -> None:
        self._room.clear()
        # Waking a thread is slow, so it is woken for several items at a time.
        self._wake_at = wake_at = self._made - self._capacity * 7 / 8
        if not (self._taken > wake_at or self._made < self._due or self._cancelled):
            self._room.wait()

    def __next__(self) -> T:
        try:
            entry = None if self._cancelled else self._waiting.get(timeout=self._timeout)
        except Empty:
            raise Stalled(
                f"the loader timed out after {self._timeout:g} seconds without a batch. Look for"
                " a function or a source that is stuck, or raise timeout."
            ) from None
        if entry is None:
            self._waiting.put(None)
            # Keeping the exception would tie its frames, and their data, into a cycle.
            raise CancelledError if self._cancelled else self._take_ending()
        item, self._taken = entry
        if self._taken > self._wake_at and not self._room.is_set():
            self._room.set()
        return item

    def _take_ending(self) -> BaseException:
        ending, self._ending = self._ending, None
        return ending or StopIteration()

    def cancel(self) -> None:
        """Ask the thread to stop. The consumer's next request raises `CancelledError`."""
        self._cancelled = True
        self._room.set()
        self._waiting.put(None)

    def close(self) -> list[T]:
        """Stop the thread, wait for it, and return the items that were never taken."""
        self.cancel()
        if self.started and self._thread is not threading.current_thread():
            self._thread.join()
        left = []
        with suppress(Empty):
            while True:
                left.append(self._waiting.get_nowait())
        self._waiting.put(None)
        return [entry[0] for entry in left if entry]


def side_by_side(
    function: Callable[[U], T], items: Iterable[U], most: int
) -> Generator[T, None, None]:
    """As `map`, on threads. Item n is not even asked for until item n - `most` is done."""
    if most == 1:
        yield from map(function, items)
        return
    running: deque[Future[T]] = deque()
    with Cleanup() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(most, "streamtext-helper"))
        for future in map(pool.submit, repeat(function), items):
            running.append(future)
            if len(running) == most:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def hand_out(futures: Sequence[Future[T]], results: Sequence[T | BaseException]) -> None:
    """End each with its result or error. The first goes last, so its waiter is woken once."""
    for future, result in zip(reversed(futures), reversed(results), strict=True):
        if isinstance(result, BaseException):
            future.set_exception(result)
        else:
            future.set_result(result)


class Cleanup(ExitStack):
    """Closes things that wait for threads, on a thread of its own where waiting could hang.

    The garbage collector may close a loop on one of the very threads to be waited for. And after
    Ctrl-C or a timeout, one of them may be stuck in the user's code.
    """

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        ours = threading.current_thread().name.startswith("streamtext-")
        if not (ours or isinstance(error, KeyboardInterrupt | Stalled)):
            return super().__exit__(kind, error, traceback)
        # Not named as ours, so that what it closes does wait.
        thread = threading.Thread(target=self.pop_all().close, name="cleanup", daemon=False)
        thread.start()
        thread.join(0 if ours else _PATIENCE)
        return False


class Memo(Generic[T]):
    """Computes the value for each key once, however many threads ask. A pickled copy is empty."""

    def __init__(self) -> None:
        self._values: dict[Hashable, T] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._values:
            # A forked child must not wait on a lock that a thread of its parent held.
            turn = (os.getpid(), key)
            with self._locks.setdefault(turn, threading.Lock()):
                if key not in self._values:
                    self._values[key] = compute()
            self._locks.pop(turn, None)
        return self._values[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()


_open: "weakref.WeakSet[Any]" = weakref.WeakSet()
_inherited: list[Any] = []


def closed_at_exit(owner: T) -> T:
    """Register a generator or a pool whose threads must stop before the interpreter does."""
    _open.add(owner)
    return owner


def _close_all() -> None:
    for owner in sorted(_open, key=lambda each: not isinstance(each, Generator)):
        if not getattr(owner, "gi_running", False):
            owner.close()


# Thread pools are joined before `atexit` hooks run. This comes before that, as it is added later.
threading._register_atexit(_close_all)  # type: ignore[attr-defined]


def _disown() -> None:
    """A forked child has the owners but not their threads, so it must never close them."""
    _inherited.extend(_open)
    _open.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)


@contextmanager
def trimmed_afterwards() -> Iterator[None]:
    """For work on threads that then end. It does nothing without glibc.

    glibc keeps what threads free in separate heaps. The next threads are dealt those heaps in
    another order, so in time each heap would grow to the size that the hungriest thread needs.
    """
    began = perf_counter()
    try:
        yield
    finally:
        if _trim and perf_counter() - began >= _WORTH_IT:
            _trim(ctypes.c_size_t(0))
