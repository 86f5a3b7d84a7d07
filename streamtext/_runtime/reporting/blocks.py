"""What to count, warn of or raise as each block comes back from a worker."""

import warnings

from ..._base.errors import StageError
from ..._sources.advice import refusal, skipping
from ..._sources.base import Problem, origin
from ..._stages.step import Counts, SameColumns
from ..fetch import BlockInfo
from ..plan import Plan
from ..program import Outcome


class Reporter:
    """For one source in one lane. Only the batching thread calls it."""

    def __init__(self, plan: Plan, branch: int, counts: Counts) -> None:
        self._source = plan.recipe.branches[branch].source
        self._block_size = plan.sizes[branch].block
        self._counts = counts
        self._steady = [step for step in plan.recipe.branches[branch].steps if step.same_columns]
        self._columns = SameColumns()
        self._warned: set[str] = set()

    def report(self, block: BlockInfo, outcome: Outcome) -> None:
        speaks = block.share.low == 0  # of lanes that divide a block, one speaks for it
        if speaks:
            for name, count in outcome.counts.items():
                self._counts[name] += count
            self._counts["bytes"] += block.stored
        if speaks or not self._source.skips_bad_records:
            for problem in outcome.problems:
                self._bad_record(problem, block, gave_rows=outcome.rows is not None)
        if outcome.rows is not None:
            self._check_columns(outcome.rows.schema.names, block.file)

    def placed(self, error: StageError, block: BlockInfo, position: int) -> StageError:
        """The error with its record's place, which a worker cannot name."""
        file, position = origin(block.files or [(block.file, 0)], position)
        place = self._source.place(file, position)
        own = self._source.file_of(file, position)
        placed = StageError._in(str(error.stage), str(place), error.cause, own)
        placed.place = place.within
        return placed

    def _check_columns(self, names: list[str], file: str) -> None:
        """Here, as no worker process sees every block."""
        for step in self._steady:
            try:
                self._columns.check(names)
            except ValueError as error:
                raise step.failure(error, file, file) from None

    def _bad_record(self, problem: Problem, block: BlockInfo, gave_rows: bool) -> None:
        file, position = origin(block.files or [(block.file, 0)], problem.position)
        problem = problem._replace(position=position)
        if not self._source.skips_bad_records:
            raise refusal(self._source, file, problem, self._block_size)
        self._counts["rows_skipped"] += problem.records
        if file not in self._warned:
            self._warned.add(file)
            warning = skipping(self._source, file, problem, self._block_size, gave_rows)
            warnings.warn(warning, stacklevel=1)
