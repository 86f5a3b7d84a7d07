"""The pure schedule and the log, against dealing batches out one by one."""

import math
import random
from itertools import zip_longest

from hypothesis import given
from hypothesis import strategies as some

from streamtext._runtime.ranks.schedule import LoggedWindow, Schedule, WindowLog, given_after
from streamtext._runtime.state import Cursor, LanePosition, lane_from_text, lane_to_text

WORLDS = some.integers(1, 12) | some.sampled_from([16, 48, 64, 255, 1000, 1024])


@some.composite
def lane_totals(draw):
    lanes = draw(some.integers(1, 12) | some.sampled_from([32, 64, 1024]))
    rng = random.Random(draw(some.integers(0, 1000)))
    most = draw(some.integers(0, 30 if lanes <= 12 else 4))
    least = draw(some.integers(0, most))
    return [rng.randint(least, most) for _ in range(lanes)]


def run(totals, given, dealt, world, steps):
    """Each step's (lane, number) for every rank, or None for a rank that has run out."""
    ranks, drawn = [], {}
    for rank in range(world):
        schedule = Schedule.of(rank, world, len(totals), dealt)
        left = sum(totals[lane] - given[lane] for lane in schedule.lanes)
        if schedule.peers * len(schedule.lanes) > 64:
            # Peers all make the same draws, so for speed they are made once.
            if schedule.lanes not in drawn:
                drawn[schedule.lanes] = draws(schedule._replace(peers=1, turn=0), totals, given)
            own = drawn[schedule.lanes][schedule.turn :: schedule.peers]
        else:
            own = draws(schedule, totals, given)
        assert len(own) == schedule.steps(left)
        ranks.append(own[:steps])
    return list(zip_longest(*ranks))


def draws(schedule, totals, given):
    lanes = {lane: iter(range(given[lane], totals[lane])) for lane in schedule.lanes}
    result = list(schedule.draw(lanes, given))
    assert all(number == batch for _, number, batch in result)
    return [(lane, number) for lane, number, _ in result]


@given(lane_totals(), some.lists(some.tuples(WORLDS, some.integers(0, 6)), max_size=4), WORLDS)
def test_any_chain_of_rescalings_keeps_the_order_and_gives_each_batch_once(totals, chain, last):
    lanes, order = len(totals), []
    counts, dealt = [0] * lanes, 0
    for world, steps in [*chain, (last, sum(totals))]:
        taken = run(totals, counts, dealt, world, steps)
        order += [batch for step in taken for batch in step]
        seen = list(counts)
        for lane, _ in filter(None, (batch for step in taken for batch in step)):
            seen[lane] += 1
        counts = given_after(len(taken), world, counts, lambda lane, n: min(n, totals[lane]))
        assert counts == seen
        dealt += len(taken) * world
    everything = [(lane, number) for lane in range(lanes) for number in range(totals[lane])]
    assert sorted(filter(None, order)) == everything
    until_one_runs_out = min(total * lanes + lane for lane, total in enumerate(totals))
    assert order[:until_one_runs_out] == [
        (number % lanes, number // lanes) for number in range(until_one_runs_out)
    ]


@given(some.lists(some.integers(0, 12), min_size=1, max_size=8), some.integers(1, 8), some.data())
def test_a_state_never_waits_for_a_batch_that_no_rank_has_tried_to_draw(totals, world, data):
    steps, tried = data.draw(some.integers(0, 12)), [0] * len(totals)

    def batches(lane):
        for number in range(totals[lane]):
            tried[lane] = max(tried[lane], number + 1)
            yield number
        tried[lane] = math.inf

    for rank in range(world):
        schedule = Schedule.of(rank, world, len(totals), 0)
        drawn = schedule.draw({lane: batches(lane) for lane in schedule.lanes}, [0] * len(totals))
        for _ in range(steps):
            next(drawn, None)

    def reach(lane, n):
        assert n <= tried[lane]
        return min(n, totals[lane])

    given_after(steps, world, [0] * len(totals), reach)


@given(some.lists(some.lists(some.integers(0, 4), max_size=12), min_size=1, max_size=4))
def test_the_ledger_finds_each_lane_s_window_also_after_forgetting(windows):
    start = [LanePosition()] * len(windows)
    whole, forgetful = (WindowLog(start, None, range(len(start))) for _ in range(2))
    for lane, sizes in enumerate(windows):
        for number, size in enumerate([*sizes, None]):
            for log in (whole, forgetful):
                log.record(lane, LoggedWindow(LanePosition(sum(sizes[:number]), number), size))
    for steps in range(sum(map(sum, windows)) + 1):
        positions = whole.positions(steps, 1)
        assert sum(lane.given for lane in positions) == steps
        for lane, sizes in zip(positions, windows, strict=True):
            assert lane.given == sum(sizes[: lane.window]) + lane.offset
            assert lane.offset <= [*sizes, 0][lane.window]
        assert forgetful.positions(steps, 1) == positions
        forgetful.forget(steps, 1)
    assert all(window >= positions[lane].window for lane, window in forgetful._entries)


def test_a_lane_survives_being_written():
    cursors = (Cursor(), Cursor(9, 0, 2, (None, None, (8, 1), None, (3, 40))), Cursor(0, 5))
    for lane in [LanePosition(), LanePosition(7, 2, 3, 99, cursors)]:
        assert lane_from_text(lane_to_text(lane)) == lane
