"""What the passes share: reading one lane from its start, with workers and a bar of their own."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import TypeVar

from ..._base.threads import Cleanup
from ..._stages.step import new_counts
from ..plan import Plan
from ..reporting.stats import progress_bar
from ..window import Lane, open_lanes
from ..work import Workers

T = TypeVar("T")


def from_one_lane(
    plan: Plan,
    take: Callable[[Lane], Iterable[T]],
    start_workers: Callable[[], Workers],
    title: str = "",
    progress: bool = False,
) -> Generator[T, None, None]:
    """Whatever `take` makes of the lane. Closing this stops all the work."""
    counts = new_counts()
    with Cleanup() as stack, progress_bar(plan.recipe, title, progress) as show:
        workers = stack.enter_context(closing(start_workers()))
        for each in take(open_lanes(stack, plan, {0: ()}, workers, counts)[0]):
            yield each
            if show:
                show(counts["bytes"] * plan.part.of)
