"""Counting tokens or values, in one pass that the ranks may share."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import cycle
from operator import iadd
from typing import Any

import pyarrow as pa

from ..._base.threads import side_by_side
from ..._stages.recipe import Recipe
from ..._stages.rows.words import add_count, add_count_values
from ..._text.words.counting import Ranking, TokenCounts
from ..cores import own_cores
from ..plan import Part, Plan, default_sizes
from ..ranks.exchange import Ranks
from ..ranks.team import Team
from ..read import Chunk
from ..window import Lane
from ..work import Workers
from .one_lane import from_one_lane

_ALONE = "For one rank to count alone, leave out distributed=True and sharded=True"

# Adding up the blocks' counts is about a fifth of the work, so one thread keeps up with these.
_CORES_PER_TABLE = 4


@dataclass(frozen=True)
class Counting:
    processes: int = 0
    progress: bool = True
    distributed: bool = False
    rank_timeout: float = 600


def vocabulary(recipe: Recipe, names: tuple[str, ...], ranking: Ranking, how: Counting) -> pa.Array:
    """The tokens of these columns, in order. Only these are sent to every rank, not the counts."""
    counting = add_count(recipe, names, ranking.natural)
    with _share(counting, "vocabulary", how, ranking._asdict()) as (chunks, team):
        return team.summed(_added_up(chunks), lambda counts: counts.ranked(*ranking))


def labels_or_words(
    recipe: Recipe, names: tuple[str, ...], ranking: Ranking, how: Counting
) -> dict[str, int] | pa.Array:
    """Of columns that were not tokenized: the counts of their labels, or else their `vocabulary`.

    They are labels if they are numbers, or the order is natural. A ranking that adds tokens or
    leaves some out cannot keep their numbers, and just sorts them.
    """

    def finished(counts: TokenCounts) -> dict[str, int] | pa.Array:
        natural = ranking.natural or counts.are_numbered()
        whole = ranking.min_freq <= 1 and ranking.max_tokens is None and not ranking.specials
        if natural and whole and len(names) == 1:
            return counts.to_dict()
        return counts.ranked(*ranking._replace(natural=natural))

    counting = add_count(recipe, names, True)
    with _share(counting, "vocabulary", how, ranking._asdict()) as (chunks, team):
        return team.summed(_added_up(chunks), finished)


def _added_up(chunks: Iterator[pa.RecordBatch]) -> TokenCounts:
    """Several tables take turns, so the tokens are in no particular order."""
    tables = [TokenCounts() for _ in range(max(own_cores() // _CORES_PER_TABLE, 1))]
    turns = zip(cycle(tables), chunks)
    list(side_by_side(lambda turn: TokenCounts.merge(*turn), turns, len(tables)))
    return reduce(iadd, tables)


def count_labels(recipe: Recipe, column: str) -> dict[str, int]:
    with _share(add_count(recipe, (column,), True), "vocabulary", Counting(), {}) as (chunks, team):
        return team.summed(TokenCounts.of(chunks), TokenCounts.to_dict)


def first_values(recipe: Recipe, column: str, rows: int = 1000) -> list[pa.Array]:
    return [chunk[column] for chunk in first_rows(recipe, rows)]


def first_rows(recipe: Recipe, rows: int) -> list[pa.RecordBatch]:
    """The first chunks. There are none if looking would use up an iterator."""
    if any(branch.source.one_shot for branch in recipe.branches):
        return []
    parts = []
    with _share(recipe, "labels", Counting(progress=False), {}) as (chunks, _):
        for chunk in chunks:
            parts.append(chunk)
            rows -= len(chunk)
            if rows <= 0:
                break
    return parts


def count_tokens(recipe: Recipe, names: tuple[str, ...]) -> TokenCounts:
    with _share(add_count(recipe, names, False), "vocabulary", Counting(), {}) as (chunks, team):
        return team.summed(TokenCounts.of(chunks), lambda counts: counts)


def count_values(recipe: Recipe, column: str, how: Counting) -> Counter[Any]:
    """How often each value is in the column, or each item in its lists."""
    with _share(add_count_values(recipe, column), "counting", how, {}) as (chunks, team):
        own = Counter[Any]()
        for rows in chunks:
            own.update(dict(zip(*rows.to_pydict().values(), strict=True)))
        return team.summed(own, lambda counts: counts)


@contextmanager
def every_chunk(recipe: Recipe, title: str, how: Counting) -> Iterator[Iterator[pa.RecordBatch]]:
    """In the order of the sources, and of each one's records."""
    with _share(recipe, title, how, {}) as (chunks, _):
        yield chunks


@contextmanager
def _share(
    recipe: Recipe, title: str, how: Counting, options: Mapping[str, Any]
) -> Iterator[tuple[Iterator[pa.RecordBatch], Team]]:
    """This rank's chunks, and the ranks that have the rest. Each source is read once."""
    recipe, sources = replace(recipe, mix=None, seed=None), [b.source for b in recipe.branches]
    ranks = Ranks.of() if how.distributed or any(each.sharded for each in sources) else Ranks()
    with Team(ranks, how.rank_timeout, _ALONE) as team:
        facts = {"recipe": recipe.fingerprint} | {f"option {k}": v for k, v in options.items()}
        team.agree(lambda: facts | {"files": [each.identity() for each in sources]})
        plan = Plan(recipe, default_sizes(recipe), 0, lanes=1, part=Part(ranks.rank, ranks.world))
        workers = partial(Workers, recipe, how.processes)
        chunks = from_one_lane(plan, partial(_chunks, team), workers, title, how.progress)
        with closing(chunks):
            yield (chunk.rows for chunk in chunks if chunk.rows), team


def _chunks(team: Team, lane: Lane) -> Iterator[Chunk]:
    for reader in lane.readers:
        while chunk := reader.take():
            yield chunk
            team.note()
