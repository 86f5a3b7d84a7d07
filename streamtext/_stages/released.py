"""A recipe as release 0.1.0 pickled it, with a slot for each window stage."""

from dataclasses import replace
from typing import Any

from . import recipe
from .windows.mix import INTERLEAVE
from .windows.shuffle import SHUFFLE


class Recipe:
    def __setstate__(self, state: dict[str, Any]) -> None:
        _, packing, batching = map(state.pop, ("phase", "packing", "batching"))
        steps = [
            state["seed"] is not None and SHUFFLE,
            state["mix"] and INTERLEAVE,
            packing and replace(packing, reshapes=True),
            batching,
        ]
        state |= {"window_steps": tuple(filter(None, steps))}
        vars(self).update(state, batch_size=batching and batching.run.fixed)
        self.__class__ = recipe.Recipe  # type: ignore[assignment]
