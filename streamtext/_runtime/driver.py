"""The one object that owns epochs. Each loader and adapter is a thin face on a `Driver`."""

import hashlib
import warnings
import weakref
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from time import perf_counter
from typing import Any

from .._base.errors import DataError
from .._base.pickling import ByValue
from .._base.threads import Cleanup, closed_at_exit
from .._recipe.compile import compiled
from .._recipe.matching import with_saved_dates
from .._sources.origins import Origin
from .._stages.recipe import Recipe
from .._stages.step import Counts, new_counts
from . import changes
from .epoch import Epoch
from .mixing.clock import mixed_up_to, refuse_uneven_ends
from .plan import Part, Plan, default_lanes, default_sizes
from .ranks.exchange import Exchange, Ranks
from .ranks.lanes import check_lanes
from .ranks.launch import refuse_undivided
from .reporting import tracing
from .reporting.stats import DELIVERED, progress_bar
from .spill.choice import with_spills
from .spill.store import open_spills
from .state import LanePosition, Position, States, place_of
from .trainers import holds_a_batch_back, refuse_second_sharding
from .work import Workers

_STATE_RANKS = (
    "Pass rank= and world_size= to st.DataLoader, or call torch.distributed.init_process_group"
    " before the loop. For this process to get every batch, pass shard_ranks=False."
)


@dataclass(frozen=True)
class Options:
    start_workers: Callable[..., Workers] = Workers
    persistent_workers: bool = False
    stated: Ranks | None = field(default_factory=Ranks)  # None to ask the group, as a loop starts
    group: Any = None
    part: Part = field(default_factory=Part)
    lanes: int | None = None
    uneven: str = "fill"
    rank_timeout: float = 600
    progress: bool = False
    title: str | None = None  # of the progress bar, in place of the epoch
    timeout: float | None = None
    keeper: str | None = None  # of the spills, if they are to outlive this process
    lags: bool = False  # the caller is known to hold each batch back until it has the next

    def ranks(self) -> Ranks:
        return self.stated or Ranks.of(self.group)


@dataclass(slots=True)
class _Step:
    epoch: Epoch
    number: int  # counted from 1, and from where the epoch was resumed
    is_filler: bool
    origins: list[list[Origin]] | None


@dataclass
class _Iteration:
    """A loop over the pipe. It is one epoch, or under `repeat` several."""

    start: Position  # of its current epoch
    latest: _Step | None = None  # that the training loop has been given
    lags: bool = False  # the caller holds each batch back until it has the next
    begun: bool = False
    ended: bool = False
    end: Position | None = None  # of its current epoch, as `Epoch.end`
    counts: Counts = field(default_factory=new_counts)

    def position(self) -> Position:
        return self.latest.epoch.position(self.latest.number) if self.latest else self.start

    def following(self) -> Position:
        """Where the next loop starts."""
        only_fetched = self.lags and self.latest is None and not self.ended
        used = self.begun and not only_fetched
        return self.start.at_epoch(self.start.epoch + 1) if used else self.start


class Driver:
    """Owns the position and any persistent workers. Only the training thread calls it."""

    _outer: _Iteration | None = None  # an earlier one that has gone on since, around a nested loop

    def __init__(self, recipe: Recipe, options: Options, epoch: int = 0) -> None:
        self.recipe, self.options = recipe, options
        self._states = self._new_states()
        self._iteration = _Iteration(Position(epoch))  # the latest to be started or chosen
        self._workers: Workers | None = None
        self._warned: dict[str, object] = {}

    def _new_states(self) -> States:
        rank, world, _ = self.options.stated or Ranks()
        return States(self.recipe, self.options.part, (rank, world) if world > 1 else ())

    def copy(self) -> "Driver":
        return _started((self.recipe, self.options, self._following()))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts where this one's next loop would."""
        return _started, (ByValue((self.recipe, self.options, self._following())),)

    def _following(self) -> Position:
        now = self._iteration
        start = now.following()
        return start if start is now.start else self._counted(start, now)

    def _counted(self, start: Position, now: _Iteration) -> Position:
        """The start of a later epoch, with a schedule's count of all that the loop has given."""
        if not self.recipe.scheduled:
            return start
        end = now.end or now.position()
        return start._replace(mixed=mixed_up_to(end, self.options.ranks(), self.options.part))

    @property
    def _now(self) -> _Iteration:
        """The loop that gave the latest batch."""
        return self._outer or self._iteration

    @property
    def is_filler(self) -> bool:
        now = self._now
        return now.latest is not None and now.latest.is_filler and (now.lags or not now.ended)

    @property
    def origins(self) -> list[list[Origin]]:
        if not self.recipe.traced:
            raise ValueError("origins need st.DataLoader(pipe, trace=True)")
        return (self._now.latest and self._now.latest.origins) or []

    @property
    def counts(self) -> Counts:
        return self._now.counts

    @property
    def epoch(self) -> int:
        return self._iteration.following().epoch if self._now.ended else self._now.start.epoch

    def upcoming(self) -> Position:
        """Where the next loop starts, with its sizes and lanes chosen."""
        return self.settled(self._following())

    def revise(self, change: Callable[[Recipe], Recipe]) -> None:
        """For the loops to come, with a change that no state records. The place is kept."""
        self.recipe = change(self.recipe)
        self._states = self._new_states()
        start = self._iteration.start
        if start.recipe:
            self._iteration.start = start._replace(recipe=change(start.recipe))

    def start_at(self, position: Position) -> None:
        self._iteration, self._outer = _Iteration(position), None

    def set_epoch(self, epoch: int) -> None:
        start = self._iteration.start
        if not self._iteration.begun:
            # Under `repeat`, a training loop knows only the epoch that it began with.
            if epoch in (start.epoch, start.epoch - start.repeats):
                return
            if start.step:
                warnings.warn(
                    f"set_epoch({epoch}) discards the loaded state, which is at step {start.step:,}"
                    f" of epoch {start.epoch}. To resume, count epochs from loader.epoch.",
                    stacklevel=3,
                )
        chosen = start.at_epoch(epoch)
        goes_on = epoch > start.epoch and (self._iteration.begun or start.step)
        self.start_at(self._counted(chosen, self._iteration) if goes_on else chosen)

    def default_epoch(self, epoch: int) -> None:
        """Start at this epoch, unless a loop, a state or `set_epoch` has chosen another."""
        if not self._iteration.begun and self._iteration.start == Position(0):
            self.start_at(Position(epoch))

    def state_dict(self, *, roll_over: bool = True) -> dict[str, Any]:
        """After a loop has ended, `roll_over` gives the next epoch's start, not this one's end."""
        now = self._now
        position = self._following() if now.ended and roll_over else now.position()
        return self._states.write(self.settled(position))

    def load_state_dict(self, state: Mapping[str, Any], on_change: str = "raise") -> None:
        saved = self._states.read(state)
        calls = with_saved_dates(saved.identity.calls, self.recipe.calls)
        if calls != tuple(self.recipe.calls):
            self.recipe = compiled(calls).delivered_as(self.recipe)
            self._states = self._new_states()
            if self._workers:
                self._workers.close()
                self._workers = None
            saved = self._states.read(state)
        position = saved.position
        if saved.difference:
            position = changes.go_on(saved, self._states.identity, self.recipe, on_change)
        if self.options.lanes not in (None, len(position.lanes)):
            warnings.warn(
                f"the state was saved with lanes={len(position.lanes)}, which is used in place of"
                f" lanes={self.options.lanes}",
                stacklevel=3,
            )
        self.start_at(position)

    def settled(self, position: Position) -> Position:
        """With its lanes, sizes and spills chosen. It may read a little, but spills nothing."""
        position = position if position.lanes else self._with_lanes(position)
        if all(each.spilled is not None for each in position.sizes):
            return position
        return position._replace(sizes=with_spills(position.recipe or self.recipe, position.sizes))

    def _with_lanes(self, position: Position) -> Position:
        sizes = default_sizes(self.recipe)
        lanes = self.options.lanes or default_lanes(self.recipe, sizes, self.options.ranks().world)
        sizes = default_sizes(self.recipe, lanes * self.options.part.of)
        return position._replace(sizes=sizes, lanes=(LanePosition(),) * lanes)

    def iterate(self) -> Generator[Any, None, None]:
        """Nothing happens until the first item is asked for. Closing it stops all the work."""
        return closed_at_exit(self._loop())

    def _loop(self) -> Generator[Any, None, None]:
        ranks, limits = self.options.ranks(), self.recipe.limits
        refuse_second_sharding(ranks.world)
        if not self.options.stated:
            refuse_undivided(self.recipe, ranks, _STATE_RANKS)
        with Cleanup() as stack:
            try:
                start = self.upcoming()
                lanes = len(start.lanes)
                plan = Plan(self.recipe, start.sizes, start.epoch, lanes, self.options.part)
                check_lanes(plan, ranks.world)
                if self.recipe.scheduled:
                    refuse_uneven_ends(ranks, self.options.uneven)
                workers = self._get_workers(stack, start)
            except Exception as error:
                with suppress(RuntimeError, TimeoutError):
                    if exchange := Exchange.open(ranks, self.options.rank_timeout):
                        exchange.fail(error)
                raise
            lags = self.options.lags or holds_a_batch_back()
            now = self._iteration = _Iteration(start, lags=lags, begun=True)
            self._outer = None
            while True:
                steps, left = start.step, limits.steps_left(start.step, start.taken)
                if left != 0:
                    steps += yield from self._run_epoch(now, ranks, workers, left)
                if limits.ends(start.repeats + 1, start.taken + steps):
                    break
                if steps == 0:
                    raise DataError(self._nothing_to_repeat())
                other_recipe = start.recipe is not None
                start = self._counted(start._replace(step=steps).repeated(), now)
                now.start = start = self.settled(start)
                now.end = None
                if other_recipe:
                    workers.close()
                    workers = self._get_workers(stack, start)
        now.ended = True

    def _nothing_to_repeat(self) -> str:
        if (ranks := self.options.stated) and ranks.world > 1:
            return f"repeat: rank {ranks.rank} of {ranks.world} has no batch, so it cannot repeat."
        if self.options.part.of == 1:
            return "repeat: the pipe has nothing to give, so it cannot repeat."
        return (
            f"repeat: {self.options.part} has no rows to repeat. Use fewer workers, or"
            " st.DataLoader, which shares small data among any number."
        )

    def _get_workers(self, stack: ExitStack, position: Position) -> Workers:
        recipe = position.recipe or self.recipe
        start = partial(self.options.start_workers, recipe, epoch=position.epoch)
        if position.recipe or not self.options.persistent_workers:
            return stack.enter_context(closing(start()))
        if self._workers is None or self._workers.broken:
            if self._workers:
                self._workers.close()
            self._workers = start()
            weakref.finalize(self, self._workers.close)
        return self._workers

    def _run_epoch(
        self, now: _Iteration, ranks: Ranks, workers: Workers, most: int | None
    ) -> Generator[Any, None, int]:
        """Yield the batches, and return how many there were."""
        options, start, counts = self.options, now.start, now.counts
        recipe = start.recipe or self.recipe
        plan = Plan(recipe, start.sizes, start.epoch, len(start.lanes), options.part, self._warned)
        plan = replace(plan, mixed=start.mixed)
        exchange = Exchange.open(ranks, options.rank_timeout)
        delivered = [f"{DELIVERED}{n}" for n in range(len(self.recipe.branches))]
        title = options.title or f"epoch {start.epoch}"
        try:
            if exchange:
                exchange.agree(self._facts(start))
            # Before anything that has a time limit.
            plan = replace(plan, spills=open_spills(recipe, start.sizes, options.keeper))
            epoch = Epoch(plan, start, ranks, exchange, options.uneven, counts, options.timeout)
            with (
                progress_bar(self.recipe, title, options.progress) as show,
                closing(epoch.run(workers)) as steps,
            ):
                asked = perf_counter()
                for (value, rows, tokens, cells, _, sources, origins), is_filler in islice(
                    steps, most
                ):
                    counts["steps"] += 1
                    counts["rows"] += rows
                    if is_filler or tokens or cells:
                        counts["filler_steps"] += is_filler
                        counts["tokens"] += tokens
                        counts["cells"] += cells
                    for source, amount in sources:
                        counts[delivered[source]] += amount
                    if origins:
                        tracing.handed_over(value, origins)
                    if show:
                        show(epoch.bytes_done())
                    counts["seconds_waiting"] += perf_counter() - asked
                    step = _Step(epoch, epoch.steps, is_filler, origins)
                    now.latest = now.latest if now.lags else step
                    if self._iteration.begun:
                        self._outer = None if now is self._iteration else now
                    yield value
                    now.latest, asked = step, perf_counter()
        except Exception as error:
            if exchange:
                exchange.fail(error)
            raise
        now.end = epoch.end
        return epoch.steps

    def _facts(self, start: Position) -> dict[str, Any]:
        place = repr(place_of(start)).encode()
        return {
            "recipe": (start.recipe or self.recipe).fingerprint,
            "files": self._states.identity.sources,
            "sizes of blocks and windows": start.sizes,
            "epoch": start.epoch,
            "number of lanes": len(start.lanes),
            "place to resume from": [start.step, hashlib.sha256(place).hexdigest()[:16]],
            "option uneven": self.options.uneven,
        }


def _started(parts: tuple[Recipe, Options, Position]) -> Driver:
    recipe, options, start = parts
    driver = Driver(recipe, options)
    driver.start_at(start)
    return driver
