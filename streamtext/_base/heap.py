"""Giving freed memory back to the operating system."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
_WORTH_IT = 1.0  # seconds of work; after less, taking the pages again would be a large share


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
