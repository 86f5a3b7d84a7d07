"""A run of training: its batches, its length, and its place in each checkpoint."""

import json
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_callback import ExportableState

from ..._api.loader import DataLoader
from ..._runtime.changes import Unfit
from ..._runtime.passes.length import Length
from ..._stages.batches.batch import Batch


class TrainingBatches:
    """What the Trainer loops over. It has no `len` or `set_epoch`, as the loader knows better."""

    def __init__(self, loader: DataLoader, finish: Callable[[Any], Batch]) -> None:
        self.loader, self._finish = loader, finish
        self.steps_before = 0  # of the optimizer, in the checkpoint
        self._taken = 0  # batches, in this epoch
        self._resumed = False  # and nothing has been taken since
        self._lengths: dict[int, int] = {}  # of the epochs that have been counted
        self._loop: Generator[Batch, None, None] | None = None

    def resume(self, checkpoint: Path, may_restart: bool, on_change: Any) -> None:
        path = checkpoint / "trainer_state.json"
        if not path.is_file():  # it holds only weights, so the Trainer starts at step 0
            return
        state = json.loads(path.read_text(encoding="utf-8"))
        self.steps_before = state["global_step"]
        place = state.get("stateful_callbacks", {}).get(KeepPlace.__name__, {}).get("place")
        remedy = "pass ignore_data_skip=True to keep the rest of it and start the data again"
        try:
            if not place:
                raise ValueError("It was saved by a Trainer that had no pipe, so it has no place.")
            self.loader.load_state_dict(place, on_change=on_change)
        except ValueError as error:
            if may_restart:
                return
            cause = str(error)
            if isinstance(error, Unfit):
                cause += " The Trainer takes on_change in loader_options."
            raise ValueError(
                f"{checkpoint} cannot be resumed exactly; {remedy}. The cause: {cause}"
            ) from None
        self._taken = self.loader._driver.upcoming().step
        self._resumed = True

    def count_steps(self, epochs: float, accumulation: int) -> int:
        """The optimizer's steps when so many epochs are done. Every rank must call this."""
        if self.loader._driver.recipe.limits.repeated:
            raise ValueError(
                "num_train_epochs cannot count a pipe that repeats. Leave repeat out, or set"
                " max_steps."
            )
        steps, taken = self.steps_before, self._taken
        coming = Length().coming(self.loader._driver)
        for epoch, left in zip(range(self.loader.epoch, math.ceil(epochs)), coming, strict=False):
            self._lengths[epoch] = taken + left
            wanted = math.ceil(self._lengths[epoch] * min(epochs - epoch, 1))
            steps, taken = steps + math.ceil(max(wanted - taken, 0) / accumulation), 0
        if self._lengths and not steps:
            raise ValueError(_EMPTY)
        return steps

    @property
    def epochs_done(self) -> float:
        """With a fraction, if the epoch has been counted."""
        epoch = self.loader.epoch
        return epoch + self._taken / (self._lengths.get(epoch) or math.inf)

    def __iter__(self) -> Iterator[Batch]:
        self.close()
        self._loop = self._epoch()
        return self._loop

    def _epoch(self) -> Generator[Batch, None, None]:
        resumed, self._resumed = self._resumed, False
        self._taken = before = self._taken if resumed else 0
        with closing(iter(self.loader)) as batches:  # type: ignore[type-var]
            for batch in batches:
                self._taken += 1
                yield self._finish(batch)
        empty, self._taken = self._taken == before, 0
        if empty and not resumed:
            raise ValueError(_EMPTY)
        if empty:  # it was saved after an epoch's last batch, and an empty epoch would end the run
            yield from self._epoch()

    def close(self) -> None:
        if self._loop:
            self._loop.close()


_EMPTY = "train_dataset gives no batches. See what its stages leave with pipe.preview()."


class KeepPlace(TrainerCallback, ExportableState):
    """Puts the loader's state in trainer_state.json, under this class's name."""

    batches: TrainingBatches | None = None

    def state(self) -> dict[str, Any]:
        return {"place": self.batches and self.batches.loader.state_dict()}

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self.batches = others["train_dataloader"]
        # The Trainer saves only over an entry, and a plain one's checkpoint has none.
        state.stateful_callbacks.setdefault(type(self).__name__, {})


class CountEpochs(TrainerCallback):
    """The Trainer takes all epochs to be of one length. This comes before other callbacks."""

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        state.epoch = others["train_dataloader"].epochs_done

    on_epoch_end = on_step_end
