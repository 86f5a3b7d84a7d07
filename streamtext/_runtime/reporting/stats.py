"""What a loader has done so far on this rank: its counts, and its progress bar."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, fields
from typing import Any

from ..._stages.recipe import Recipe
from ..._stages.step import SECONDS, Counts
from ..ranks.exchange import Ranks

FROM_SOURCE = "from source "  # starts the names of the counts of what each source gave to a mix
DELIVERED = "delivered from "  # starts the names of the counts of what each source has handed over
_PACE = {"delay": 0.5, "mininterval": 0.1, "miniters": 1}  # quick work shows no bar


@dataclass(frozen=True)
class Stats:
    """Steps, rows, tokens, padding and `delivered` describe what was handed over.

    The rest describe the reading, which runs ahead, summed over the workers.
    """

    steps: int
    filler_steps: int
    rows: int
    tokens: int
    padding_share: float
    bytes: int
    unknown_word_rate: float
    rows_skipped: int  # bad records, under on_error="skip"
    rows_filtered: int
    rows_truncated: int
    rows_dropped: int  # by drop_last or uneven="drop"
    mixed: tuple[int, ...]  # rows or tokens read from each pipe of a mix
    seconds_waiting: float  # the training loop's time spent waiting for data
    seconds_by_stage: Mapping[str, float]
    # The same unit as `mixed`, by each source's name or else its number. Empty after `map_window`.
    delivered: Mapping[str | int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, live: Counts, recipe: Recipe) -> "Stats":
        counts = live.copy()  # other threads are adding to it

        def starting(prefix: str) -> dict[str, float]:
            return {k.removeprefix(prefix): v for k, v in counts.items() if k.startswith(prefix)}

        sources = len(recipe.branches) if recipe.mix else 0
        names: Sequence[str | int] = ()
        if recipe.mix and not recipe.remakes_rows:
            names = recipe.mix.names or range(sources)
        whole = [each.name for each in fields(cls) if each.type is int]
        return cls(
            **{name: int(counts[name]) for name in whole},
            padding_share=(counts["cells"] - counts["tokens"]) / max(counts["cells"], 1),
            unknown_word_rate=counts["unknown_words"] / max(counts["words"], 1),
            mixed=tuple(int(counts[f"{FROM_SOURCE}{n}"]) for n in range(sources)),
            seconds_waiting=counts["seconds_waiting"],
            seconds_by_stage=starting(SECONDS),
            delivered={name: int(counts[f"{DELIVERED}{n}"]) for n, name in enumerate(names)},
        )


Show = Callable[[float], None] | None


def progress_bar(recipe: Recipe, title: str, wanted: bool) -> AbstractContextManager[Show]:
    """Rank 0's bar for a pass over the sources."""
    if not (wanted and _is_watched(sys.stderr) and Ranks.of().rank == 0):
        return nullcontext()
    sources = [branch.source for branch in recipe.branches]
    total = sum(each.size() for each in sources) if all(each.sized for each in sources) else None
    return bar_of(title, total, sources[0].unit, wanted)


@contextmanager
def bar_of(title: str, total: int | None, unit: str, wanted: bool) -> Iterator[Show]:
    """Yield a function that takes the amount done, or None if no one would see a bar."""
    if not (wanted and _is_watched(sys.stderr)):
        yield None
        return
    bars: list[Any] = []

    def show(done: float) -> None:
        done = min(round(done), total or round(done))
        if not bars:
            # Begun at the first report, as a resumed epoch's leap to its place is not its speed.
            bars.append(stack.enter_context(_bar(desc=title, total=total, unit=unit, initial=done)))
        bars[0].update(max(done - bars[0].n, 0))

    with ExitStack() as stack:
        yield show


def _is_watched(stream: Any) -> bool:
    """A notebook's stream is no terminal, but it redraws a line like one, with no widgets."""
    packages = {kind.__module__.partition(".")[0] for kind in type(stream).__mro__}
    return "ipykernel" in packages or bool(stream and stream.isatty())


def _bar(**options: Any) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):
        monitor_interval = 0  # its thread would outlive the bar

    return Bar(unit_scale=True, leave=False, dynamic_ncols=True, **_PACE, **options)
