"""A progress bar in bytes of input, which has an end time although the rows are uncounted."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from .._sources.files import FileSource
from .._stages.recipe import Recipe
from .ranks.exchange import Ranks

_PACE = {"delay": 0.5, "mininterval": 0.1, "miniters": 1}  # quick work shows no bar


@contextmanager
def progress_bar(
    recipe: Recipe, title: str, wanted: bool
) -> Iterator[Callable[[float], None] | None]:
    """Yield a function that takes the amount done, or None off a terminal and on other ranks."""
    if not (wanted and sys.stderr and sys.stderr.isatty() and Ranks.of().rank == 0):
        yield None
        return
    sources = [branch.source for branch in recipe.branches]
    total = sum(each.size() for each in sources) if all(each.sized for each in sources) else None
    unit = "B" if isinstance(sources[0], FileSource) else " rows"
    bars: list[Any] = []

    def show(done: float) -> None:
        done = min(round(done), total or round(done))
        if not bars:
            # Begun at the first report, as a resumed epoch's leap to its place is not its speed.
            bars.append(stack.enter_context(_bar(desc=title, total=total, unit=unit, initial=done)))
        bars[0].update(max(done - bars[0].n, 0))

    with ExitStack() as stack:
        yield show


def _bar(**options: Any) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # its thread would outlive the bar

    return Bar(unit_scale=True, leave=False, dynamic_ncols=True, **_PACE, **options)
