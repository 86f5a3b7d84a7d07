"""The `len` of a sized loader."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from ..driver import Driver
from ..state import Position
from .scans import Counted, count_rest


class Length:
    """Keeps the steps of each epoch that has been counted. Only the training thread calls it."""

    def __init__(self) -> None:
        self._steps: dict[Any, Counted] = {}
        self._loops: list[Position] = []  # where those under way began

    def __getstate__(self) -> dict[str, Any]:
        return {"_steps": self._steps, "_loops": []}

    def of(self, driver: Driver) -> int:
        """All the steps of the loop under way, or else of the coming one, from its very start."""
        start = self._loops[-1] if self._loops else driver.upcoming()
        limits = driver.recipe.limits
        # Where a schedule stood in the loop's earlier epochs is forgotten, but not their steps.
        done, steps = (start.repeats, start.taken) if driver.recipe.scheduled else (0, 0)
        epochs = self._from(driver, start.at_epoch(start.epoch - start.repeats + done))
        while not limits.ends(done, steps):
            steps += next(epochs)
            done += 1
        return steps if limits.total is None else min(steps, limits.total)

    def coming(self, driver: Driver) -> Iterator[int]:
        """The steps left in the epoch where the next loop starts, and then those of each other."""
        yield from self._from(driver, driver.upcoming())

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

    def _from(self, driver: Driver, start: Position) -> Iterator[int]:
        while True:
            steps, mixed = (
                count_rest(driver, start) if start.step else self._of_epoch(driver, start)
            )
            yield steps
            start = start.at_epoch(start.epoch + 1)._replace(mixed=mixed)

    def _of_epoch(self, driver: Driver, start: Position) -> Counted:
        recipe, ranks = driver.recipe, driver.options.ranks()
        random = any(step.random for step in (*recipe.row_steps, *recipe.window_steps))
        epoch = start.epoch if random or recipe.seed is not None else None
        start = driver.settled(start)
        key = (epoch, start.mixed, tuple(start.sizes), len(start.lanes), ranks.rank, ranks.world)
        if key not in self._steps:
            self._steps[key] = count_rest(driver, start.at_epoch(start.epoch))
        return self._steps[key]
