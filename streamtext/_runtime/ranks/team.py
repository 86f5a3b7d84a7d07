"""Ranks that share one pass over the data, such as writing a folder or counting tokens.

What they tell each other goes through the store, as a collective would leave the others waiting
for a rank that has failed.
"""

import math
import pickle
import time
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from typing_extensions import Self

from .exchange import Exchange, Ranks

# A rank has one part in the store at a time, so the store's host holds no more than this for each.
_PART = 1 << 20
_BETWEEN_NOTES = 1.0  # seconds


class Sum(Protocol):
    def __iadd__(self, other: Self, /) -> Self: ...


S = TypeVar("S", bound=Sum)
T = TypeVar("T")


class Team:
    """An error on one rank stops them all. Ranks wait for as long as any other shows progress."""

    def __init__(self, ranks: Ranks, timeout: float, alone: str) -> None:
        """`alone` tells a user how one rank can make the call by itself."""
        self._rank, self._world, _ = ranks
        self._exchange = Exchange.open(ranks, timeout, alone)  # None for a lone rank
        self._pause, self._noted = min(_BETWEEN_NOTES, timeout / 10), -math.inf

    def __enter__(self) -> "Team":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._exchange and error:
            self._exchange.fail(error)
        elif self._exchange:
            self._exchange.leave()

    def agree(self, facts: Callable[[], dict[str, Any]]) -> None:
        if self._exchange:
            self._exchange.agree(facts())

    def note(self) -> None:
        """Show that the work goes on, so that a rank that ends hours early keeps waiting."""
        if self._exchange and (now := time.monotonic()) >= self._noted + self._pause:
            self._noted = now
            self._exchange.check(0)
            self._exchange.post("latest", [self._rank, now])

    def from_rank(self, rank: int, name: str, work: Callable[[], Any]) -> Any:
        """Do the work on that rank, and give its result, a small JSON value, to all."""
        if (exchange := self._exchange) is None:
            return work()
        if rank == self._rank:
            exchange.post(f"{name}/{rank}", [work()])
        return self._wait(lambda: exchange.read(f"{name}/{rank}"))[0]

    def report(self, steps: int, *, final: bool) -> None:
        """Say that this rank has at least this many steps to take, or exactly this many."""
        if self._exchange:
            self._exchange.report(steps, final=final)

    def any_rank_has(self, step: int) -> bool:
        while exchange := self._exchange:
            latest = exchange.read("latest")
            try:
                return exchange.any_rank_has(step)
            except TimeoutError:
                if exchange.read("latest") == latest:
                    raise
        return False

    def summed(self, own: S, finish: Callable[[S], T]) -> T:
        """Add up what the ranks have, in their order, and give all of them `finish` of the sum.

        The sums go up a binomial tree and the result comes down it, so no rank meets more than
        log2(world) others or holds more than two sums.
        """
        rank, world = self._rank, self._world
        if world == 1:
            return finish(own)
        reach = rank & -rank or world  # its subtree is the ranks up to rank + reach
        children = [rank + 2**n for n in range((min(reach, world - rank) - 1).bit_length())]
        for child in children:
            own += pickle.loads(self._receive(f"up/{child}"))
        if rank:
            self._send(f"up/{rank}", pickle.dumps(own))
        result = self._receive(f"down/{rank}") if rank else pickle.dumps(finish(own))
        for child in reversed(children):
            self._send(f"down/{child}", result)
        return pickle.loads(result)

    def _send(self, name: str, data: bytes) -> None:
        exchange = self._exchange
        assert exchange
        for start in range(0, len(data) + 1, _PART):  # the last part is short, or empty
            self._wait(lambda: exchange.offer(name, data[start : start + _PART]))  # noqa: B023

    def _receive(self, name: str) -> bytes:
        exchange, parts = self._exchange, list[bytes]()
        assert exchange
        while not parts or len(parts[-1]) == _PART:
            parts.append(self._wait(lambda: exchange.accept(name)))
            self.note()
        return b"".join(parts)

    def _wait(self, answer: Callable[[], T | None]) -> T:
        exchange, latest = self._exchange, None
        assert exchange

        def news() -> list[T | None] | None:
            result = answer()
            return [result] if result is not None or exchange.read("latest") != latest else None

        while True:
            latest = exchange.read("latest")
            [result] = exchange.wait(news, "to do their share", 0)
            if result is not None:
                return result
