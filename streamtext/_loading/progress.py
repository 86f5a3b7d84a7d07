"""A progress bar in bytes of input, which has an end time although the rows are uncounted."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._recipe import Recipe
from .._sources.files import FileSource
from .board import Ranks


@contextmanager
def progress_bar(
    recipe: Recipe, title: str, wanted: bool
) -> Iterator[Callable[[float], None] | None]:
    """Yield a function that takes the amount done, or None off a terminal and on other ranks."""
    if not (wanted and sys.stderr and sys.stderr.isatty() and Ranks.of().rank == 0):
        yield None
        return
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # its thread would outlive the bar

    sources = [branch.source for branch in recipe.branches]
    total = sum(each.size() for each in sources) if all(each.sized for each in sources) else None
    unit = "B" if isinstance(sources[0], FileSource) else " rows"
    with Bar(desc=title, total=total, unit=unit, unit_scale=True, delay=0.5, leave=False) as bar:
        yield lambda done: bar.update(max(min(int(done), total or int(done)) - bar.n, 0))
