"""Running the batch stages: early ones on the batching thread, late ones on the training thread.

The first that seeds the global generators, and all after it, are late. Dropout draws from those
generators too, and no lock could keep another thread's draws out.
"""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from .._stages.batches.collate import Item
from .._stages.step import SECONDS, BatchStep, Context, Counts
from .plan import Plan
from .reporting import tracing


class BatchStages:
    def __init__(self, plan: Plan, counts: Counts) -> None:
        self._plan = plan
        self._counts = counts
        steps = list(enumerate(plan.recipe.batch_steps))
        first_late = next((n for n, step in steps if step.global_generators), len(steps))
        self._early = steps[:first_late]
        self._late = steps[first_late:]
        self.has_late = bool(self._late)

    def early(self, item: Item, lane: int, number: int) -> Item:
        """If there are late stages, the result's value is for `late` alone."""
        if not (self._early or self._late):
            return item
        value = self._run(self._early, item.value, lane, number)
        return Item((value, lane, number) if self._late else value, *item[1:])

    def late(self, item: Item) -> Item:
        return Item(self._run(self._late, *item.value), *item[1:])

    def _run(
        self, steps: Sequence[tuple[int, BatchStep]], value: Any, lane: int, number: int
    ) -> Any:
        plan = self._plan
        traced = plan.recipe.traced
        place = (plan.recipe.seed, plan.epoch, "batch", plan.global_lane(lane), number)
        for index, step in steps:
            context = Context(self._counts, (*place, index), step.label)
            began = perf_counter()  # `context.timing` would cost more than many a stage
            try:
                value = tracing.run(step, value, context) if traced else step.run(value, context)
            except Exception as error:
                raise step.failure(error, "a batch") from error
            self._counts[SECONDS + step.label] += perf_counter() - began
        return value
