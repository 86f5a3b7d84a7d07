"""The `len` of a sized loader."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import count
from typing import Any

from ..driver import Driver
from ..state import Position
from .scans import count_steps, count_steps_left


class Length:
    """Keeps the steps of each epoch that has been counted. Only the training thread calls it."""

    def __init__(self) -> None:
        self._steps: dict[Any, int] = {}
        self._loops: list[Position] = []  # where those under way began

    def __getstate__(self) -> dict[str, Any]:
        return {"_steps": self._steps, "_loops": []}

    def of(self, driver: Driver) -> int:
        """All the steps of the loop under way, or else of the coming one, from its very start."""
        start = self._loops[-1] if self._loops else driver.upcoming()
        limits, steps = driver.recipe.limits, 0
        for done in count():
            if limits.ends(done, steps):
                break
            steps += self._of_epoch(driver, start.at_epoch(start.epoch - start.repeats + done))
        return steps if limits.total is None else min(steps, limits.total)

    def coming(self, driver: Driver) -> Iterator[int]:
        """The steps left in the epoch where the next loop starts, and then those of each other."""
        start = driver.upcoming()
        yield count_steps_left(driver, start) if start.step else self._of_epoch(driver, start)
        for epoch in count(start.epoch + 1):
            yield self._of_epoch(driver, start.at_epoch(epoch))

    def iterate(self, driver: Driver) -> Generator[Any, None, None]:
        start = driver.upcoming()._replace()  # a copy, to know it again
        self._loops.append(start)
        try:
            if driver.options.ranks().world > 1:
                self.of(driver)  # while all ranks are here, so that one alone may ask in the loop
            with closing(driver.iterate()) as steps:
                yield from steps
        finally:
            self._loops = [each for each in self._loops if each is not start]

    def forget_loops(self) -> None:
        """Another start has been chosen, which matters more than a loop that was left open."""
        self._loops = []

    def _of_epoch(self, driver: Driver, start: Position) -> int:
        recipe, ranks = driver.recipe, driver.options.ranks()
        random = any(step.random for step in (*recipe.row_steps, *recipe.window_steps))
        epoch = start.epoch if random or recipe.seed is not None else None
        start = driver.settled(start)
        key = (epoch, tuple(start.sizes), len(start.lanes), ranks.rank, ranks.world)
        if key not in self._steps:
            self._steps[key] = count_steps(driver, start)
        return self._steps[key]
