"""Noticing a run that `shuffle` can do little for, as it is read from its start in every epoch."""

import warnings

import numpy as np

from ..._base.errors import DataWarning, escaped
from ..._sources.base import Block
from ..plan import Plan, Share

_MANY_WINDOWS = 4


class LongRuns:
    """Watches one pass over a lane's share, since a listing gives only compressed sizes."""

    def __init__(self, plan: Plan, branch: int, share: Share) -> None:
        self._plan, self._most = plan, _MANY_WINDOWS * plan.sizes[branch].window
        self._listed: dict[int, int] = {}
        if plan.recipe.seed is not None and plan.recipe.branches[branch].source.unit == "B":
            # Where a lane has many more runs than it opens at once, their order shuffles it.
            sizes = np.diff(share.edges.clip(share.low, share.high))
            large = sizes * plan.open_runs >= share.high - share.low
            self._listed = dict(zip(share.runs[large].tolist(), sizes[large].tolist(), strict=True))
        self._read = dict.fromkeys(self._listed, 0)

    def note(self, run: int, block: Block) -> None:
        if run not in self._read:
            return
        self._read[run] += block.size
        size = max(self._read[run], self._listed[run])
        if size >= self._most and self._plan.first_to_warn("long run"):
            warnings.warn(
                f"{escaped(block.file)}, or a row group of it, spans many windows and can be read"
                " only from its start, so shuffle gives its rows in nearly the same order in every"
                " epoch. Shard it once with write_parquet and read the shards, or raise"
                " window_size.",
                DataWarning,
                stacklevel=1,
            )
