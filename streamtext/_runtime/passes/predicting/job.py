"""One rank's part in `predict`: into a table, or into a folder that may be part done."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from ...._sources.storage.output import Output
from ...._stages.batches.batch import Batch
from ...._stages.recipe import Recipe
from ...._stored.predictions import Cut, Key, Shard
from ...ranks.exchange import Ranks
from ...ranks.team import Team
from ...reporting.stats import progress_bar
from ...work import Workers
from . import recipes, sameness
from .batches import Step, Unit, batches_of
from .folder import Folder
from .model import Keep, Model
from .results import end_to_end
from .sections import Portion, cuts_of, sections_of

_ALONE = "For one rank to predict alone, pass rank=0 and world_size=1"


@dataclass(frozen=True)
class Predicting:
    fn: Callable[[Batch], Any]
    epoch: int
    ranks: Ranks
    processes: int
    progress: bool
    rank_timeout: float


def to_table(recipe: Recipe, how: Predicting) -> pa.Table:
    """Every rank gets the whole of it."""
    recipes.check(recipe, how.ranks, to_folder=False)
    tables: list[tuple[Key, pa.Table]] = []

    def keep(unit: Unit, table: pa.Table | None) -> None:
        if table is not None:
            tables.append((unit.key, table))

    def whole(every: list[tuple[Key, pa.Table]]) -> pa.Table:
        return end_to_end(table for _, table in sorted(every, key=lambda each: each[0]))

    with Team(how.ranks, how.rank_timeout, _ALONE) as team:
        cuts = cuts_of(recipe, how.ranks.world)
        team.agree(lambda: {"job": sameness.new_job(recipe, how.epoch, cuts).name, "folder": None})
        work = _Work(recipe, cuts, how, team)
        work.run([range(len(each)) for each in work.sources], {}, keep)
        return team.summed(tables, whole)


def to_folder(recipe: Recipe, how: Predicting, output: Output, check_model: bool) -> int | None:
    """The folder's rows, or None if ranks that do not talk to this one have yet to end."""
    recipes.check(recipe, how.ranks, to_folder=True)
    with Team(how.ranks, how.rank_timeout, _ALONE) as team:
        own = sameness.new_job(recipe, how.epoch, cuts_of(recipe, how.ranks.world))
        team.agree(lambda: {"job": own.name, "folder": str(output)})
        job, recipe = sameness.job_in(output, recipe, own)
        work = _Work(recipe, job.cuts, how, team)
        listed = partial(Folder, output, job.name, work.sources)
        folder = listed()
        if check_model:
            work.check_model(folder, output)
        folder.begin()
        work.run(folder.sections_left(), folder.shards, folder.add)
        if how.ranks.world > 1 and not how.ranks.talk:
            with suppress(FileNotFoundError):  # another rank has moved a shard, and will go on
                return listed().finish(team.note)
            return None
        rows = team.from_rank(0, "end", lambda: listed().finish(team.note))
    if rows is None:
        raise FileNotFoundError(
            f"{output} lacks some of the shards that were written. Use a folder that all ranks"
            " share, and that no other program is changing."
        )
    return rows


class _Work:
    def __init__(self, recipe: Recipe, cuts: Sequence[Cut], how: Predicting, team: Team) -> None:
        self._recipe = recipes.prepared(recipe)
        self._how = how
        self._model = Model(how.fn, team, fills=how.ranks.talk)
        self.sources = sections_of(recipe, cuts)

    def run(self, left: Sequence[Sequence[int]], done: Mapping[Key, Shard], keep: Keep) -> None:
        """Do this rank's windows of the sections `left` in each source, but for those `done`."""
        ranks = self._how.ranks
        portions = [
            source.own(ranks, sections, done.__contains__)
            for source, sections in zip(self.sources, left, strict=True)
        ]
        behind = float(sum(shard.stored for shard in done.values()))

        def advance(stored: float) -> None:
            nonlocal behind
            behind += stored * ranks.world
            if show:
                show(behind)

        watched = self._how.progress and ranks.rank == 0
        with progress_bar(self._recipe, "predicting", watched) as show:
            with self._batches(portions, self._how.processes) as batches:
                self._model.run(batches, keep, advance)
            self._model.keep_step(partial(self._first_batch, Key(0, 0, 0)))

    def check_model(self, folder: Folder, output: Output) -> None:
        keys = [key for key, shard in folder.shards.items() if shard.rows]
        if not keys:
            return
        if any(branch.source.one_shot for branch in self._recipe.branches):
            raise ValueError(
                f"{output} holds predictions already, and an iterator cannot be read twice to check"
                " them. Give from_iterable a function that returns one, or use a new folder."
            )
        key = min(keys, key=lambda each: (each.number, each))  # the quickest to reach
        try:
            stored = folder.read(key)
        except FileNotFoundError:  # another rank is giving the shards their public names
            return
        first = self._first_batch(key)
        if first is None or first[0].unit.key != key:
            raise sameness.other_rows(output)
        sameness.check_model(output, stored, first[0], partial(self._model.repeat, *first))

    def _first_batch(self, key: Key) -> tuple[Step, Batch] | None:
        """Of that window, or of the next that has one."""
        with self._batches([each.starting_at(key) for each in self.sources], 0) as batches:
            return next((each for each in batches if each[0].unit.size), None)

    def _batches(
        self, portions: Sequence[Portion], processes: int
    ) -> AbstractContextManager[Iterator[tuple[Step, Batch]]]:
        epoch = self._how.epoch
        workers = partial(Workers, self._recipe, processes, epoch=epoch)
        return batches_of(self._recipe, epoch, portions, workers)
