"""What a loader has done so far, on this rank."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from .._stages.step import Counts
from .window import FROM_SOURCE
from .work import SECONDS


@dataclass(frozen=True)
class Stats:
    """Steps, rows, tokens and padding describe what was handed over.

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
    mixed: tuple[int, ...]  # rows or tokens from each pipe of a mix
    seconds_waiting: float  # the training loop's time spent waiting for data
    seconds_by_stage: Mapping[str, float]

    @classmethod
    def of(cls, live: Counts) -> "Stats":
        counts = live.copy()  # other threads are adding to it

        def starting(prefix: str) -> dict[str, float]:
            return {k.removeprefix(prefix): v for k, v in counts.items() if k.startswith(prefix)}

        whole = [each.name for each in fields(cls) if each.type is int]
        return cls(
            **{name: int(counts[name]) for name in whole},
            padding_share=(counts["cells"] - counts["tokens"]) / max(counts["cells"], 1),
            unknown_word_rate=counts["unknown_words"] / max(counts["words"], 1),
            mixed=tuple(map(int, starting(FROM_SOURCE).values())),
            seconds_waiting=counts["seconds_waiting"],
            seconds_by_stage=starting(SECONDS),
        )
