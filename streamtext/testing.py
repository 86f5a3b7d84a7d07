"""Checks for a pipe that holds your own source, format or stage."""

import json
from collections.abc import Generator, Iterator, Mapping, Set
from contextlib import closing
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from . import DataLoader, DataPipe

__all__ = ["assert_resumes"]

_Flat = dict[str, str]  # a batch's values, each under the path that leads to it

_ADVICE = (
    "Each function in the pipe must give the same result for the same input. Keep no state between"
    " calls, and take random numbers from the generator that random=True gives."
)


def assert_resumes(pipe: DataPipe, *, every: int = 1, max_steps: int = 10_000) -> None:
    """Raise `AssertionError` unless workers and resuming leave the pipe's batches unchanged.

    It reads the pipe, reads it again with two workers, and then reads the rest from a state saved
    at each step. That takes long for a long pipe, so `every=100` tries only every hundredth state,
    and the last. A pipe of more than `max_steps` is taken to be endless, and is a `ValueError`.

    >>> from streamtext.testing import assert_resumes
    >>> assert_resumes(st.from_iterable(["a", "b", "c"]).shuffle().batch(2))
    """
    if every < 1:
        raise ValueError(f"every must be at least 1, got {every}")
    loader = DataLoader(pipe, shard_ranks=False)
    states, batches = [json.dumps(loader.state_dict())], list[_Flat]()
    with closing(_flattened(loader)) as steps:
        for batch in steps:
            if len(batches) >= max_steps:
                raise ValueError(
                    f"assert_resumes: the pipe has not ended after {max_steps:,} steps. If it is"
                    " endless, end it with take(n). If not, pass a larger max_steps, and every=."
                )
            batches.append(batch)
            states.append(json.dumps(loader.state_dict()))
    _compare(pipe, batches, "read a second time", states[0], 0)
    _compare(pipe, batches, "with 2 workers", states[0], 0, workers=2)
    for step in sorted({*range(every, len(batches), every), len(batches)}):
        _compare(pipe, batches, f"resumed after step {step}", states[step], step)


def _compare(
    pipe: DataPipe, batches: list[_Flat], how: str, state: str, step: int, workers: int = 0
) -> None:
    loader, fault = DataLoader(pipe, workers, shard_ranks=False), None
    try:
        loader.load_state_dict(json.loads(state))
        with closing(_flattened(loader)) as steps:
            for expected, found in zip_longest(batches[step:], steps):
                if expected != found:
                    fault = _difference(expected, found)
                    break
                step += 1
    except Exception as error:
        raise AssertionError(
            f"{how}, step {step + 1} raised {type(error).__name__}: {error}\n{_ADVICE}"
        ) from error
    if fault:
        raise AssertionError(f"{how}, step {step + 1} {fault}.\n{_ADVICE}")


def _difference(expected: _Flat | None, found: _Flat | None) -> str:
    if expected is None or found is None:
        return "is missing" if found is None else "comes after the end of the first reading"
    pairs = ((path, expected.get(path), found.get(path)) for path in expected | found)
    path, was, now = next(pair for pair in pairs if pair[1] != pair[2])
    return f"differs: {path} was {was or 'absent':.300}, and is {now or 'absent':.300}"


def _flattened(loader: DataLoader) -> Generator[_Flat, None, None]:
    with closing(iter(loader)) as batches:  # type: ignore[type-var]
        for batch in batches:
            yield dict(_leaves(batch, "batch"))


def _leaves(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """Values as text, in which NaN equals NaN, and which nothing can change later."""
    if isinstance(value, torch.Tensor) and not value.is_nested:
        yield path, f"{value.to_dense().tolist()} ({value.dtype}, shape {list(value.shape)})"
    elif isinstance(value, torch.Tensor):
        yield from _leaves(value.unbind(), path)
    elif isinstance(value, str | bytes | int | float | None):
        yield path, repr(value)
    elif isinstance(value, Mapping | list | tuple):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _leaves(item, f"{path}[{name!r}]")
        yield path, f"a {type(value).__name__} of {len(value)}"
    elif isinstance(value, Set):
        yield from _leaves(sorted(value, key=repr), path)
    elif callable(value):
        yield path, getattr(value, "__qualname__", type(value).__name__)
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        yield from _leaves([array.tolist(), str(array.dtype), array.shape], path)
    else:  # any other object is what pickle would keep of it
        parts = value.__reduce_ex__(2)
        yield from _leaves([[*p] if isinstance(p, Iterator) else p for p in parts], path)
