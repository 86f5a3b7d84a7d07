"""How many threads a process uses, and that their number changes nothing."""

import gc
import os
import threading
from dataclasses import replace

import pytest

import streamtext as st
from streamtext._runtime import collators, cores, work
from streamtext._runtime.ranks.exchange import Ranks
from streamtext._stages.batches import collate
from tests.support import WORDS, assert_resumes, make_rows, plain, thorough, write_csv

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

ROWS = make_rows(200)
VOCAB = st.Vocab(["<unk>", "<pad>", *WORDS])


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Describes a machine of 64 cores, and returns the process's share of it."""

    def share(own=64, launcher=64, groups="0::/", files=None, **variables):
        for name in (cores.CHOICE, *cores._LOCAL_RANKS):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        for name, text in {"own": groups, **(files or {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(cores, "_OWN_GROUPS", tmp_path / "own")
        monkeypatch.setattr(cores, "_GROUPS", tmp_path)

        def affinity(pid):
            return set(range(launcher if pid else own))

        monkeypatch.setattr(os, "sched_getaffinity", affinity, raising=False)
        return cores.own_cores()

    return share


def first_version(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


NESTED = {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "800000 100000"}
SHARES = {
    "alone": (64, {}),
    "bound": (4, {"own": 4}),
    "torchrun": (8, {"LOCAL_WORLD_SIZE": "8"}),
    "torchrun on some cores": (2, {"own": 16, "launcher": 16, "LOCAL_WORLD_SIZE": "8"}),
    "bound by the launcher": (8, {"own": 8, "SLURM_STEP_TASKS_PER_NODE": "8(x4)"}),
    "bound to a socket": (8, {"own": 32, "OMPI_COMM_WORLD_LOCAL_SIZE": "8"}),
    "torchrun in Slurm": (16, {"LOCAL_WORLD_SIZE": "4", "SLURM_STEP_TASKS_PER_NODE": "1"}),
    "more ranks than cores": (1, {"LOCAL_WORLD_SIZE": "100"}),
    "no quota": (64, {"files": {"cpu.max": "max 100000"}}),
    "quota": (3, {"files": {"cpu.max": "250000 100000"}}),
    "tiny quota": (1, {"files": {"cpu.max": "1000 100000"}}),
    "shared quota": (4, {"files": {"cpu.max": "800000 100000"}, "LOCAL_WORLD_SIZE": "2"}),
    "outer quota": (3, {"groups": "0::/pod/job", "files": NESTED}),
    "old, none": (64, {"groups": "1:cpu:/", "files": first_version("cpu", -1)}),
    "old": (2, {"groups": "3:cpu,cpuacct:/docker/a:b", "files": first_version("cpu", 200_000)}),
    "chosen": (100, {"STREAMTEXT_NUM_THREADS": "100", "LOCAL_WORLD_SIZE": "8"}),
}


@pytest.mark.parametrize("case", SHARES)
def test_a_process_takes_its_share_of_the_cores(machine, case):
    expected, description = SHARES[case]
    assert machine(**description) == expected


@pytest.mark.parametrize(("gpus", "expected"), [(0, 4), (8, 8)])
def test_ranks_that_no_launcher_counts_are_one_for_each_gpu(machine, monkeypatch, gpus, expected):
    monkeypatch.setattr(Ranks, "of", lambda: Ranks(0, 16))
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    assert machine() == expected


@pytest.mark.parametrize("chosen", ["0", "-1", "all"])
def test_a_wrong_choice_is_refused(machine, chosen):
    with pytest.raises(ValueError, match="STREAMTEXT_NUM_THREADS must be a whole number"):
        machine(STREAMTEXT_NUM_THREADS=chosen)


@pytest.fixture
def rows(tmp_path):
    return st.read_csv(write_csv(tmp_path / "rows.csv", ROWS), types={"id": int}, window_size=8192)


@pytest.fixture
def collating(monkeypatch):
    """Windows have several groups, and none is too small to hand over. Gives who made them."""
    monkeypatch.setattr(collators, "_SMALL_GROUP", 1)
    monkeypatch.setattr(collators, "_CELLS_PER_CORE", 64)
    monkeypatch.setattr(collate, "_GROUP_BATCHES", 2)
    names = set()
    group = collate.Collation.group

    def noted(*arguments):
        names.add(threading.current_thread().name.partition("_")[0])
        return group(*arguments)

    monkeypatch.setattr(collate.Collation, "group", noted)
    return names


def ids(rows):
    return rows.tokenize("text").to_ids("text", VOCAB)


def mixed(rows):
    both = st.mix(
        [ids(rows), ids(st.from_iterable(make_rows(50, seed=1)))], [2, 1], exhausted="drain"
    )
    return both.shuffle().batch(4).pad("text")


PIPES = {
    "bucketed": lambda rows: ids(rows).shuffle().bucket_by_length("text", 4).model_inputs("text"),
    "streamed": lambda rows: ids(rows).batch(7, fill=True).pad("text"),
    "packed": lambda rows: ids(rows).shuffle().pack("text", 16, labels=True).batch(3),
    "mixed": mixed,
}


def all_that_shows(pipe, workers):
    loader = st.DataLoader(pipe, workers, trace=True)
    steps = [(plain(batch), repr(loader.origins), loader.state_dict()) for batch in loader]
    return steps, replace(loader.stats, seconds_waiting=0, seconds_by_stage={})


@pytest.mark.parametrize("workers", [0, thorough(3)])
@pytest.mark.parametrize("kind", PIPES)
def test_batches_and_states_are_the_same_on_any_threads(
    rows, collating, monkeypatch, kind, workers
):
    pipe = PIPES[kind](rows)
    monkeypatch.setenv(cores.CHOICE, "1")
    alone = all_that_shows(pipe, 0)
    assert collating == {"streamtext-prefetch"}
    monkeypatch.setenv(cores.CHOICE, "16")
    assert all_that_shows(pipe, workers) == alone
    assert "streamtext-collator" in collating


def test_collators_resume_within_a_group(rows, collating, monkeypatch):
    monkeypatch.setenv(cores.CHOICE, "16")
    assert_resumes(lambda: st.DataLoader(PIPES["bucketed"](rows)), every=23)


def test_a_collators_error_comes_in_its_turn_and_ends_the_threads(collating, monkeypatch):
    monkeypatch.setenv(cores.CHOICE, "16")
    lists = [{"x": [n] * (9 if n == 300 else 1)} for n in range(400)]
    loop = iter(st.DataLoader(st.from_iterable(lists).batch(2).pad("x", value=0, length=2)))
    gc.collect()
    before = set(threading.enumerate())
    seen = []
    with pytest.raises(st.StageError, match="a row has 9 tokens"):
        seen.extend(n for batch in loop for n in batch["x"][:, 0].tolist())
    assert seen == list(range(len(seen)))
    assert 288 <= len(seen) <= 300  # all but the group that failed
    assert set(threading.enumerate()) <= before


def test_batches_do_not_wait_for_a_source_that_has_paused(collating, monkeypatch):
    monkeypatch.setenv(cores.CHOICE, "16")
    go_on = threading.Event()

    def live():
        yield from ({"x": n} for n in range(100))
        go_on.wait(30)

    for batch in st.DataLoader(st.from_iterable(live, window_size=64).batch(2), timeout=20):
        if batch["x"][0] == 80:
            go_on.set()
    assert go_on.is_set()


def test_window_and_batch_functions_share_a_thread(rows, monkeypatch):
    monkeypatch.setenv(cores.CHOICE, "16")
    threads = set()

    def noting(value):
        threads.add(threading.current_thread())
        return value

    list(rows.map_window(noting).batch(8).map(noting))
    assert len(threads) == 1


def test_more_than_four_blocks_are_worked_on_at_once(rows, monkeypatch):
    monkeypatch.setenv(cores.CHOICE, "9")
    all_here = threading.Event()
    threads = set()

    run = work.Program.run

    def waiting(*arguments):
        threads.add(threading.current_thread())
        if len(threads) == 9:
            all_here.set()
        assert all_here.wait(20)
        return run(*arguments)

    monkeypatch.setattr(work.Program, "run", waiting)
    assert len(list(rows)) == len(ROWS)


def test_shards_are_the_same_on_any_threads(rows, monkeypatch, tmp_path):
    found = []
    for threads in ("1", "16"):
        monkeypatch.setenv(cores.CHOICE, threads)
        assert rows.write_parquet(tmp_path / threads, shard_size=512, progress=False) == len(ROWS)
        found.append({path.name: path.read_bytes() for path in (tmp_path / threads).iterdir()})
    assert found[0] == found[1]
    assert len(found[0]) > 8


@pytest.mark.parametrize("column", ["text", "id"])
def test_a_vocabulary_is_the_same_on_any_threads(rows, monkeypatch, column):
    found = []
    for threads in ("1", "16"):
        monkeypatch.setenv(cores.CHOICE, threads)
        found.append(list(rows.tokenize("text").build_vocab(column, progress=False)))
    assert found[0] == found[1]
    assert set(found[0]) >= set(WORDS if column == "text" else map(str, range(len(ROWS))))
