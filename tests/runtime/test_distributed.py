"""st.DataLoader on real gloo ranks."""

import os
import shutil
import signal
import warnings
from typing import NamedTuple

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import Join, Joinable, JoinHook

import streamtext as st
from streamtext._runtime.ranks import exchange as board
from tests.ranks import RankError, on_ranks
from tests.recipes import (
    COUNT,
    RECIPES,
    ROWS,
    bucketed,
    expected_ids,
    read,
    rows_in,
    through_json,
    write_corpus,
)
from tests.support import batches_of, inside, plain, write_csv


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


class Run(NamedTuple):
    """What one rank saw in one loop."""

    batches: list  # with None for each filler
    fillers: list
    states: list  # after each step
    stats: object
    warnings: list


def loop(pipe, state=None, in_step=False, **options):
    """`in_step` meets the other ranks at each step, as a training loop does."""
    batches, fillers, states = [], [], []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loader = st.DataLoader(pipe, rank_timeout=60, **options)
        if state:
            loader.load_state_dict(state)
        for batch in loader:
            assert batch.is_filler == loader.is_filler
            batches.append(None if batch.is_filler else plain(batch))
            fillers += [plain(batch)] * batch.is_filler
            states.append(through_json(loader.state_dict()))
            batch.clear()  # a loop may do as it likes with what it is given
            if in_step:
                dist.barrier()
    assert not loader.is_filler
    return Run(batches, fillers, states, loader.stats, [str(each.message) for each in caught])


def by_step(runs, stop=None):
    """The global sequence. It fails unless the ranks took equal steps."""
    steps = zip(*(run.batches[:stop] for run in runs), strict=True)
    return [batch for step in steps for batch in step]


def real(batches):
    return [batch for batch in batches if batch is not None]


def outcome(function, *args, **options):
    try:
        function(*args, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "finished"


def lopsided(folder):
    """On two lanes, the second has a few batches fewer."""
    return read(folder).filter(lambda row: row["id"] < 190).batch(10)


@pytest.mark.sampled
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_state_from_two_ranks_resumes_on_one_three_and_four(folder, recipe):
    pipe = RECIPES[recipe](folder)
    alone = loop(pipe, lanes=4)
    totals = [int(lane.split()[0]) for lane in inside(alone.states[-1])["lanes"]]
    in_order = min(total * 4 + lane for lane, total in enumerate(totals))
    assert in_order >= 12
    two = on_ranks(2, loop, pipe, lanes=4)
    assert two[0].states == two[1].states
    for world in (2, 1, 3, 4):
        rest = on_ranks(world, loop, pipe, two[0].states[2])
        whole = by_step(two, 3) + by_step(rest)
        assert whole[:in_order] == alone.batches[:in_order]
        assert sorted(map(repr, real(whole))) == sorted(map(repr, alone.batches))
        assert rows_in(real(whole)) == expected_ids(recipe)
        assert any(run.batches[-1] for run in rest)


def test_a_chain_of_rescalings_that_ends_among_the_fillers(folder):
    pipe = read(folder).filter(lambda row: row["id"] < 100 or row["id"] % 5 == 0).batch(4)
    state, seen = None, []
    for world, steps in [(3, 1), (2, 3), (4, 3), (3, 2), (2, None)]:
        runs = on_ranks(world, loop, pipe, state, lanes=4)
        seen += by_step(runs, steps)
        state = steps and runs[-1].states[steps - 1]
    assert None in seen[:-8]
    assert rows_in(real(seen)) == [each for each in range(COUNT) if each < 100 or each % 5 == 0]


def test_every_step_resumes_exactly_with_its_fillers(folder):
    def check():
        whole = loop(lopsided(folder), lanes=2, in_step=True)
        for step, state in enumerate(whole.states, 1):
            rest = loop(lopsided(folder), state, in_step=True)
            assert (rest.batches, rest.states) == (whole.batches[step:], whole.states[step:])
            assert rest.fillers == whole.fillers[len(whole.fillers) - len(rest.fillers) :]
        return whole

    first, second = on_ranks(2, check)
    assert not first.fillers
    assert second.fillers == [second.batches[0]] * second.stats.filler_steps != []


def test_one_rank_s_state_needs_no_call_on_the_others(folder):
    def save_on_rank_1():
        loader = st.DataLoader(bucketed(read(folder)), lanes=4)
        for _ in zip(range(4), loader, strict=False):
            dist.barrier()
        state = loader.state_dict() if dist.get_rank() else None
        dist.barrier()
        return state

    alone = loop(bucketed(read(folder)), lanes=4)
    assert inside(on_ranks(2, save_on_rank_1)[1]) == inside(alone.states[7]) | {"step": 4}


def test_the_rank_is_found_when_iteration_starts_and_each_block_is_read_once(tmp_path):
    path = write_csv(tmp_path / "rows.csv", ROWS * 3)
    loader = st.DataLoader(read(tmp_path, "rows.csv").shuffle().batch(16))  # with no ranks in sight

    def epochs():
        ids = [[plain(batch) for batch in loader if not batch.is_filler] for _ in range(2)]
        return ids, loader.stats.bytes, len(inside(loader.state_dict())["lanes"])

    ids, sizes, lanes = zip(*on_ranks(4, epochs), strict=True)
    assert lanes == (4,) * 4
    assert sum(sizes) == path.stat().st_size
    assert ids[0][0] != ids[0][1]
    for epoch in zip(*ids, strict=True):
        assert rows_in(batch for own in epoch for batch in own) == sorted([*range(COUNT)] * 3)


def test_workers_do_not_change_a_rank_s_batches(folder):
    pipe = RECIPES["two gzip files"](folder)
    runs = on_ranks(2, lambda: [loop(pipe, lanes=4, num_workers=n).batches for n in (0, 2)])
    assert all(without == with_workers for without, with_workers in runs)


def test_ranks_that_do_not_divide_the_lanes_get_a_warning(folder):
    for run in on_ranks(3, loop, read(folder).batch(50), lanes=4):
        (warning,) = run.warnings
        assert "3 ranks do not divide 4 lanes" in warning
        assert "with 1, 2, 4 ranks" in warning


def test_repeat_and_take_count_steps_on_each_rank(folder):
    pipe = lopsided(folder).repeat().take(20)
    runs = on_ranks(2, loop, pipe, lanes=2, in_step=True)
    assert [len(run.batches) for run in runs] == [20, 20]
    epoch = sum(inside(state)["epoch"] == 0 for state in runs[0].states)
    assert rows_in(real(by_step(runs, epoch))) == list(range(190))
    for step in (epoch - 1, epoch, epoch + 1, 20):
        rest = on_ranks(2, loop, pipe, runs[0].states[step - 1], in_step=True)
        assert by_step(rest) == by_step(runs)[2 * step :]


class TestGroups:
    def test_tensor_parallel_ranks_get_identical_batches(self, folder):
        def run():
            groups = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])]
            own, other = groups[:: -1 if dist.get_rank() % 2 else 1]
            assert "not in the loader's group" in outcome(loop, lopsided(folder), group=other)
            return loop(lopsided(folder), lanes=2, group=own, in_step=True)

        runs = on_ranks(4, run)
        assert runs[0][:3] == runs[1][:3]
        assert runs[2][:3] == runs[3][:3]
        assert rows_in(real(by_step(runs[::2]))) == list(range(190))

    def test_one_rank_evaluates_alone_in_the_middle_of_an_epoch(self, folder):
        def run():
            pipe, seen, alone = read(folder).batch(10), [], None
            for step, batch in enumerate(st.DataLoader(pipe)):
                seen += [plain(batch)] * (not batch.is_filler)
                if step == 2 and dist.get_rank() == 0:
                    alone = batches_of(st.DataLoader(pipe, shard_ranks=False))
                dist.barrier()
            return seen, alone

        (first, alone), (second, _) = on_ranks(2, run)
        assert rows_in(alone) == rows_in(first + second) == list(range(COUNT))

    def test_a_bare_pipe_shards_itself_and_never_communicates(self, folder):
        def in_turn():
            for turn in range(3):
                if turn == dist.get_rank():
                    batches = batches_of(bucketed(read(folder)))
                dist.barrier()
            return batches

        shards = on_ranks(3, in_turn)
        assert all(shards)
        assert rows_in(batch for shard in shards for batch in shard) == list(range(COUNT))

    def test_every_rank_builds_the_whole_vocabulary(self, folder):
        def own_rows():
            return ROWS[dist.get_rank() :: dist.get_world_size()]

        def tokens(pipe):
            return pipe.tokenize("text", "whitespace").build_vocab("text", min_freq=5).get_itos()

        def run():
            return tokens(read(folder)), tokens(st.from_iterable(own_rows, sharded=True))

        assert on_ranks(3, run) == [(tokens(read(folder)),) * 2] * 3

    def test_an_iterable_that_shards_itself_is_evened_out_and_resumes(self):
        def run():
            rows = ROWS[200:] if dist.get_rank() else ROWS[:200]
            pipe = st.from_iterable(rows, sharded=True, window_size=64).batch(25)
            whole = loop(pipe)
            assert loop(pipe, whole.states[0]).batches == whole.batches[1:]
            assert "needs a lane for each rank" in outcome(loop, pipe, lanes=4)
            return whole

        assert rows_in(real(by_step(on_ranks(2, run)))) == list(range(COUNT))


class TestUneven:
    @pytest.mark.parametrize("lanes", [None, 4])
    @pytest.mark.parametrize("count", [0, 1, 3])
    def test_fewer_rows_than_ranks(self, tmp_path, count, lanes):
        (tmp_path / "all.csv").write_text("id\n" + "".join(f"{each}\n" for each in range(count)))
        runs = on_ranks(4, loop, read(tmp_path).batch(1), lanes=lanes, in_step=True)
        assert rows_in(real(by_step(runs))) == list(range(count))
        assert all(len(filler["id"]) == 1 for run in runs for filler in run.fillers)
        assert not any(run.warnings for run in runs)

    def test_a_rank_that_a_filter_empties_repeats_another_lane_s_batch(self, folder):
        pipe = read(folder).filter(lambda row: row["id"] >= 200).batch(10)
        empty, full = on_ranks(2, loop, pipe, lanes=2, in_step=True)
        assert empty.batches == [None] * 4
        assert empty.fillers == [full.batches[0]] * 4
        assert (empty.stats.rows, full.stats.rows) == (0, 40)

    def test_the_loader_marks_a_filler_that_is_no_batch(self, folder):
        def run():
            loader = st.DataLoader(rows, lanes=2)
            return [row["id"] for row in loader if not loader.is_filler], loader.stats.steps

        rows = read(folder).filter(lambda row: row["id"] < 150)
        (first, steps), (second, same) = on_ranks(2, run)
        assert first + second == list(range(150))
        assert steps == same == len(first)

    def test_drop_stops_at_the_shortest_rank_and_reports_the_loss(self, folder):
        filled = on_ranks(2, loop, lopsided(folder), lanes=2)
        long, short = on_ranks(2, loop, lopsided(folder), lanes=2, uneven="drop", in_step=True)
        assert by_step([long, short]) == by_step(filled, len(real(filled[1].batches)))
        lost = 190 - len(rows_in(long.batches + short.batches))
        assert (long.stats.rows_dropped, short.stats.rows_dropped) == (lost, 0)
        assert f"with {lost} rows" in long.warnings[0]
        rest = on_ranks(2, loop, lopsided(folder), long.states[2], uneven="drop")
        assert by_step(rest) == by_step([long, short])[6:]

    def test_drop_with_an_empty_rank_takes_no_step(self, folder):
        pipe = read(folder).filter(lambda row: row["id"] < 30).batch(10)
        runs = on_ranks(2, loop, pipe, lanes=2, uneven="drop")
        assert [(run.batches, run.stats.rows_dropped) for run in runs] == [([], 30), ([], 0)]

    def test_allow_lets_each_rank_stop_by_itself_under_join(self, folder):
        class RowCounter(Joinable, JoinHook):
            join_device = torch.device("cpu")
            join_process_group = None

            def __init__(self):
                super().__init__()
                self.total = 0

            def join_hook(self, **options):
                return self

            def main_hook(self, rows=0):
                rows = torch.tensor(rows)
                dist.all_reduce(rows)
                self.total += int(rows)

        def run():
            counter, loader = RowCounter(), st.DataLoader(lopsided(folder), lanes=2, uneven="allow")
            with Join([counter]):
                for batch in loader:
                    Join.notify_join_context(counter)
                    counter.main_hook(len(batch["id"]))
                    loader.state_dict()
            return counter.total, loader.stats

        (total, long), (same, short) = on_ranks(2, run)
        assert total == same == 190
        assert long.steps > short.steps
        assert short.filler_steps == 0


class TestFaults:
    def test_a_dead_rank_gives_the_others_an_error(self, folder):
        def run():
            loader = st.DataLoader(lopsided(folder), lanes=2, rank_timeout=0.5)
            if dist.get_rank() == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return outcome(list, loader)

        dead, alive = on_ranks(2, run, check=False)
        assert isinstance(dead, RankError)
        assert alive.startswith("TimeoutError: rank 1 waited 0.5 s")

    def test_an_error_in_one_rank_s_rows_reaches_the_others(self, folder):
        pipe = read(folder).map(lambda row: {"id": 1 // (row["id"] - 200)}).batch(10)
        other, failing = on_ranks(2, outcome, loop, pipe, lanes=2)
        assert failing.startswith("StageError")
        assert other == f"RuntimeError: rank 1 failed with {failing}"

    def test_a_rank_that_cannot_find_the_files_stops_the_others(self, folder):
        def run():
            return outcome(loop, read(folder, ["all.csv", "absent.csv"][dist.get_rank()]).batch(9))

        other, failing = on_ranks(2, run)
        assert failing.startswith("FileNotFoundError")
        assert other == f"RuntimeError: rank 1 failed with {failing}"

    @pytest.mark.parametrize("about", ["files", "recipe", "epoch", "place to resume from"])
    def test_ranks_that_disagree_all_get_an_error(self, folder, tmp_path, about):
        shutil.copy(folder / "first.csv", tmp_path / "all.csv")
        pipe = read(folder).batch(10)
        state = loop(pipe, lanes=2).states[1]

        def run():
            odd = about if dist.get_rank() else None
            own = read(tmp_path if odd == "files" else folder).batch(9 if odd == "recipe" else 10)
            loader = st.DataLoader(own, lanes=2)
            loader.set_epoch(int(odd == "epoch"))
            if odd == "place to resume from":
                loader.load_state_dict(state)
            return outcome(list, loader)

        assert all(f"disagree about the {about}" in each for each in on_ranks(2, run))

    @pytest.mark.parametrize("uneven", ["fill", "drop"])
    def test_a_rank_that_leaves_the_loop_alone_stops_the_others(self, folder, uneven):
        def run():
            batches = iter(st.DataLoader(lopsided(folder), lanes=2, uneven=uneven))
            next(batches)
            if dist.get_rank() == 0:
                batches.close()
            dist.barrier()
            return outcome(list, batches)

        assert "rank 0 left the loop after 1 steps" in on_ranks(2, run)[1]

    def test_all_ranks_may_leave_the_loop_together(self, folder):
        def run():
            loader = st.DataLoader(lopsided(folder), lanes=2)
            for steps in (1, 10):
                assert len(list(zip(range(steps), loader, strict=False))) == steps
            return [plain(batch) for batch in loader if not batch.is_filler]

        first, second = on_ranks(2, run)
        assert rows_in(first + second) == list(range(190))

    def test_a_restarted_job_ignores_what_the_last_attempt_left_in_the_store(self, folder):
        def run():
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("TORCHELASTIC_MAX_RESTARTS", "3")
                loader = st.DataLoader(lopsided(folder), lanes=2)
                for _ in range(1 + dist.get_rank()):  # one rank gets an epoch further
                    next(iter(loader))
                dist.barrier()
                board._attempts.clear()  # as in a new process
                return loop(lopsided(folder), lanes=2)

        assert rows_in(real(by_step(on_ranks(2, run)))) == list(range(190))


def test_counted_and_estimated_steps_are_the_same_on_every_rank(folder):
    def run():
        loader = st.DataLoader(lopsided(folder), lanes=2)
        return loader.count_batches(), loader.estimate_batches(), len(list(loader))

    first, second = on_ranks(2, run)
    assert first == second
    assert first[0] == first[2]
