"""The loop that calls `fn`. Each window's results are put in order and stored on another thread."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import torch

from ...._base.errors import quoted
from ...._stages.batches.batch import Batch, map_tensors
from ...ranks.team import Team
from .batches import Step, Unit
from .results import Columns, CopyBack, Result, Types, as_rows, table_of

Keep = Callable[[Unit, pa.Table | None], None]  # takes a window's results, or None for no rows


class Model:
    """The user's function. Only the thread that called `predict` calls this."""

    def __init__(self, fn: Callable[[Batch], Any], team: Team, fills: bool) -> None:
        self._fn = fn
        self._team = team
        self._fills = fills
        self._back = CopyBack()
        self._steps = 0
        self._spare: tuple[Step, Batch] | None = None  # for fillers to repeat

    def repeat(self, step: Step, batch: Batch) -> pa.RecordBatch:
        """The results for a batch that are not to be kept. The batch stays as it is."""
        filler = map_tensors(torch.clone, batch)
        filler.is_filler = True
        with torch.no_grad():
            return as_rows(self._result(step, filler).columns())

    def run(
        self, batches: Iterable[tuple[Step, Batch]], keep: Keep, advance: Callable[[float], None]
    ) -> None:
        """`advance` is told how much of the source's listed size each batch accounts for."""
        with _Gathering(keep) as gathering, torch.no_grad():
            behind: Result | None = None  # on its way from the device
            for step, batch in batches:
                unit = step.unit
                self._team.note()
                advance(unit.stored / max(unit.size, 1))
                if not unit.size:
                    gathering.close(step)
                    continue
                if step.number == 0 and self._fills:
                    self._team.report(self._steps + unit.size, final=False)
                    self._spare = self._spare or (step, map_tensors(torch.clone, batch))
                result = self._result(step, batch)
                self._steps += 1
                if behind:
                    gathering.add(behind)
                behind = result if self._back.overlaps else None
                if not behind:
                    gathering.add(result)
            if behind:
                gathering.add(behind)

    def keep_step(self, find_spare: Callable[[], tuple[Step, Batch] | None]) -> None:
        """Take fillers until every rank has ended, as a sharded model needs all at each call."""
        self._team.report(self._steps, final=True)
        while self._team.any_rank_has(self._steps):
            self._spare = self._spare or find_spare()
            assert self._spare  # another rank has a batch
            self.repeat(*self._spare)
            self._steps += 1

    def _result(self, step: Step, batch: Batch) -> Result:
        made = {name: each for name, each in batch.extras.items() if name not in step.untouched}
        added = {name: batch.get(name) for name in step.untouched} | batch.extras
        given = self._fn(batch)
        result = Result(step, given, made, self._back)
        for name in added.keys() & given.keys():
            if given[name] is not added[name]:
                raise step.failure(
                    f"fn gave a column {quoted(name)}, which would replace the rows' own. Give it"
                    " another name."
                )
        return result


class _Gathering:
    """Holds the open window's results, and those of one more while its thread stores them."""

    def __init__(self, keep: Keep) -> None:
        self._keep = keep
        self._thread = ThreadPoolExecutor(1, "streamtext-writer")
        self._storing: Future[None] | None = None
        self._types = Types()
        self._open: list[Columns] = []

    def __enter__(self) -> "_Gathering":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        """A window that is complete is stored, whatever has become of the next."""
        self._thread.shutdown()
        if self._storing and not error:
            self._storing.result()

    def add(self, result: Result) -> None:
        step = result.step
        self._open.append(result.columns())
        self._types.check(self._open[-1], step)
        if step.number + 1 == step.unit.size:
            self.close(step)

    def close(self, step: Step) -> None:
        """With the last batch of a window."""
        if self._storing:
            self._storing.result()
        batches = []
        if step.unit.size:
            batches, self._open = self._open, []
        self._storing = self._thread.submit(self._store, step, batches)

    def _store(self, step: Step, batches: list[Columns]) -> None:
        self._keep(step.unit, table_of(step, batches) if batches else None)
