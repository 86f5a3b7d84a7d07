"""The one object that owns epochs. Each loader and adapter is a thin face on a `Driver`."""

import hashlib
import math
import warnings
import weakref
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import Any

from .._errors import DataError
from .._recipe import Recipe
from .._stages.step import Counts, new_counts
from .._util.threads import closed_at_exit
from .board import Board, Ranks
from .epoch import Epoch
from .plan import Part, Plan, default_lanes, default_sizes
from .position import LanePosition, Position
from .progress import progress_bar
from .state import from_state, to_state
from .workers import Workers


@dataclass(frozen=True)
class Options:
    start_workers: Callable[[Recipe], Workers] = Workers
    persistent_workers: bool = False
    ranks: Callable[[], Ranks] = Ranks  # asked when iteration starts
    part: Part = field(default_factory=Part)
    lanes: int | None = None
    uneven: str = "fill"
    rank_timeout: float = 600
    progress: bool = False


@dataclass
class _Iteration:
    """A loop over the pipe. It is one epoch, or under `repeat` several."""

    start: Position  # of its current epoch
    epoch: Epoch | None = None
    begun: bool = False
    ended: bool = False
    counts: Counts = field(default_factory=new_counts)

    def position(self) -> Position:
        return self.epoch.position() if self.epoch else self.start

    def following(self) -> Position:
        """Where the next loop starts."""
        return self.start.at_epoch(self.start.epoch + 1) if self.begun else self.start


class Driver:
    def __init__(self, recipe: Recipe, options: Options, epoch: int = 0) -> None:
        self.recipe, self.options = recipe, options
        self.is_filler = False
        self._iteration = _Iteration(Position(epoch))
        self._workers: Workers | None = None

    @property
    def counts(self) -> Counts:
        return self._iteration.counts

    @property
    def epoch(self) -> int:
        return self._iteration.start.epoch + self._iteration.ended

    def upcoming(self) -> Position:
        """Where the next loop starts, with its sizes and lanes chosen."""
        return self._settled(self._iteration.following())

    def start_at(self, position: Position) -> None:
        self._iteration = _Iteration(position)

    def set_epoch(self, epoch: int) -> None:
        # Setting the epoch of a state that was just loaded keeps its place.
        if self._iteration.begun or epoch != self.epoch:
            self.start_at(self._iteration.start.at_epoch(epoch))

    def state_dict(self, *, roll_over: bool = True) -> dict[str, Any]:
        """After a loop has ended, `roll_over` gives the next epoch's start, not this one's end."""
        now = self._iteration
        position = now.following() if now.ended and roll_over else now.position()
        return to_state(self._settled(position), self.recipe, self.options.part)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        position = from_state(state, self.recipe, self.options.part)
        if self.options.lanes not in (None, len(position.lanes)):
            warnings.warn(
                f"the state was saved with lanes={len(position.lanes)}, which is used in place of"
                f" lanes={self.options.lanes}",
                stacklevel=3,
            )
        self.start_at(position)

    def _settled(self, position: Position) -> Position:
        if position.lanes:
            return position
        sizes = default_sizes(self.recipe)
        lanes = self.options.lanes or default_lanes(self.recipe, sizes, self.options.ranks().world)
        return position._replace(sizes=sizes, lanes=(LanePosition(),) * lanes)

    def iterate(self) -> Generator[Any, None, None]:
        """Nothing happens until the first item is asked for. Closing it stops all the work."""
        return closed_at_exit(self._loop())

    def _loop(self) -> Generator[Any, None, None]:
        now = self._iteration = _Iteration(self.upcoming(), begun=True)
        ranks, limits = self.options.ranks(), self.recipe.limits
        self._check_lanes(len(now.start.lanes), ranks.world)
        with ExitStack() as stack:
            workers = self._get_workers(stack)
            while True:
                start = now.start
                left = limits.steps_left(start.step, start.taken)
                if left != 0:
                    yield from self._run_epoch(now, ranks, workers, left)
                steps = start.step + (now.epoch.steps if now.epoch else 0)
                if limits.ends(start.repeats + 1, start.taken + steps):
                    break
                if steps == 0:
                    raise DataError("repeat: the pipe has nothing to give, so it cannot repeat.")
                now.start, now.epoch = start._replace(step=steps).repeated(), None
        now.ended, self.is_filler = True, False

    def _get_workers(self, stack: ExitStack) -> Workers:
        if not self.options.persistent_workers:
            return stack.enter_context(closing(self.options.start_workers(self.recipe)))
        if self._workers is None or self._workers.broken:
            self._workers = self.options.start_workers(self.recipe)
            weakref.finalize(self, self._workers.close)
        return self._workers

    def _run_epoch(
        self, now: _Iteration, ranks: Ranks, workers: Workers, most: int | None
    ) -> Generator[Any, None, None]:
        options, start, counts = self.options, now.start, now.counts
        plan = Plan(self.recipe, start.sizes, start.epoch, len(start.lanes), options.part)
        board = Board(ranks.new_store(), ranks, options.rank_timeout) if ranks.world > 1 else None
        now.epoch = epoch = Epoch(plan, start, ranks, board, counts)
        try:
            if board:
                board.agree(self._facts(start))
            with (
                progress_bar(self.recipe, f"epoch {start.epoch}", options.progress) as show,
                closing(epoch.run(workers, options.uneven)) as steps,
            ):
                asked = perf_counter()
                for item, self.is_filler in islice(steps, most):
                    counts["steps"] += 1
                    counts["filler_steps"] += self.is_filler
                    counts["rows"] += item.rows
                    counts["tokens"] += item.tokens
                    counts["cells"] += item.cells
                    if show:
                        show(epoch.bytes_done())
                    counts["seconds_waiting"] += perf_counter() - asked
                    yield item.value
                    asked = perf_counter()
        except Exception as error:
            if board:
                board.fail(error)
            raise

    def _facts(self, start: Position) -> dict[str, Any]:
        state = to_state(start, self.recipe, self.options.part)
        place = repr([state[name] for name in ("step", "dealt", "lanes")]).encode()
        return {
            "recipe": state["recipe"],
            "files": state["sources"],
            "epoch": start.epoch,
            "number of lanes": len(start.lanes),
            "place to resume from": [start.step, hashlib.sha256(place).hexdigest()[:16]],
            "option uneven": self.options.uneven,
        }

    def _check_lanes(self, lanes: int, world: int) -> None:
        if lanes != world and any(branch.source.sharded for branch in self.recipe.branches):
            raise ValueError(
                f"an iterable with sharded=True needs a lane for each rank, but there are {lanes}"
                f" lanes and {world} ranks. Leave lanes unset, and keep the number of ranks."
            )
        small = lanes == default_lanes(self.recipe, self._iteration.start.sizes, world)
        if lanes % world and not small:
            fitting = [size for size in range(1, lanes + 1) if lanes % size == 0]
            warnings.warn(
                f"{world} ranks do not divide {lanes} lanes, so each block is read by"
                f" {world // math.gcd(world, lanes)} ranks. The batches are right; with"
                f" {', '.join(map(str, fitting))} ranks each block would be read once.",
                stacklevel=1,
            )
