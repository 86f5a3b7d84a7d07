"""Jobs with no process group: stated ranks, and the guard against a launcher's copies."""

import copy
import os
from itertools import islice
from unittest.mock import patch

import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import streamtext as st
from streamtext._runtime import epoch
from streamtext._runtime.ranks.launch import own_ranks
from tests.ranks import on_ranks
from tests.support import batches_of, write_csv

COUNT = 600
TORCHRUN = {"RANK": "0", "WORLD_SIZE": "2"}
SRUN = {"SLURM_NTASKS": "4", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
REFUSED = "several processes.*no process group.*rank= and world_size="


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("launchers") / "rows.csv"
    write_csv(path, [{"id": n, "text": "word " * (n % 7)} for n in range(COUNT)])
    return path


def shuffled(path, window_size=2048):
    return st.read_csv(path, types={"id": int}, window_size=window_size).shuffle().batch(16)


def ids_in(batches):
    return sorted(int(each) for batch in batches for each in batch["id"])


def letters():
    return st.from_iterable(list("abc"))


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("world", "lanes", "window_size"),
    [(2, None, 2048), (3, None, 1 << 20), (2, 4, 2048), (4, 2, 2048)],
)
@pytest.mark.filterwarnings("ignore:.*ranks do not divide")
def test_stated_ranks_give_every_row_once_and_resume(path, world, lanes, window_size, monkeypatch):
    monkeypatch.setattr(epoch, "_FORGET_EVERY", 3)
    pipe = shuffled(path, window_size)
    everything = []
    for rank in range(world):
        options = {"rank": rank, "world_size": world, "lanes": lanes}
        loader = st.DataLoader(pipe, **options)
        steps = [(batches_of([batch])[0], loader.state_dict()) for batch in loader]
        batches = [batch for batch, _ in steps]
        assert len(batches) >= COUNT // 16 // world - 2
        for done in (1, len(steps) // 2, len(steps)):
            resumed = st.DataLoader(pipe, **options)
            resumed.load_state_dict(steps[done - 1][1])
            assert batches_of(resumed) == batches[done:]
        everything += batches
    assert ids_in(everything) == list(range(COUNT))


def test_a_repeating_rank_resumes_in_a_later_epoch(path):
    pipe = shuffled(path).repeat().take(50)
    loader = st.DataLoader(pipe, rank=1, world_size=2)
    whole = batches_of(copy.copy(loader))
    assert batches_of(islice(loader, 30)) == whole[:30]
    resumed = st.DataLoader(pipe, num_workers=1, rank=1, world_size=2)
    resumed.load_state_dict(loader.state_dict())
    assert resumed.epoch == 1
    assert batches_of(resumed) == whole[30:]


@pytest.mark.parametrize("other", [{"rank": 1, "world_size": 2}, {"rank": 0, "world_size": 3}, {}])
def test_a_stated_ranks_state_fits_no_other(other):
    state = st.DataLoader(letters(), rank=0, world_size=2).state_dict()
    with pytest.raises(ValueError, match=r"rank=0 and world_size=2.*its own state"):
        st.DataLoader(letters(), **other).load_state_dict(state, on_change="repeat")


def test_a_whole_jobs_state_resumes_on_stated_ranks(path):
    loader = st.DataLoader(shuffled(path), lanes=2)
    batches = batches_of(islice(loader, 7))
    for rank in range(2):
        resumed = st.DataLoader(shuffled(path), rank=rank, world_size=2)
        resumed.load_state_dict(loader.state_dict())
        batches += batches_of(resumed)
    assert ids_in(batches) == list(range(COUNT))


@pytest.mark.thorough
def test_stated_ranks_get_the_batches_of_a_process_group(path):
    def in_group():
        with patch.dict(os.environ, TORCHRUN):
            return batches_of(st.DataLoader(shuffled(path), uneven="allow"))

    stated = [batches_of(st.DataLoader(shuffled(path), rank=n, world_size=2)) for n in range(2)]
    assert on_ranks(2, in_group) == stated


@pytest.mark.thorough
def test_a_spawned_worker_knows_of_its_parents_group_of_one():
    def rows():
        options = {"batch_size": None, "num_workers": 1, "multiprocessing_context": "spawn"}
        with patch.dict(os.environ, SRUN):
            return len(list(torch.utils.data.DataLoader(letters(), **options)))

    assert on_ranks(1, rows) == [3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "go together"),
        ({"world_size": 2}, "go together"),
        ({"rank": 2, "world_size": 2}, "less than world_size"),
        ({"rank": -1, "world_size": 2}, "at least 0"),
        ({"rank": "0", "world_size": 2}, "whole number"),
        ({"rank": 0, "world_size": 2, "uneven": "fill"}, "needs a process group"),
        ({"rank": 0, "world_size": 2, "shard_ranks": False}, "Leave group and shard_ranks out"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        st.DataLoader(letters(), **options)


def test_a_rank_with_no_batch_cannot_repeat():
    with pytest.raises(st.DataError, match="rank 3 of 4 has no batch"):
        list(st.DataLoader(letters().repeat(), rank=3, world_size=4))


@pytest.mark.parametrize(
    "variables",
    [
        TORCHRUN,
        SRUN,
        SRUN | {"SLURM_PROCID": "1", "SLURM_PTY_PORT": "1"},
        {"SLURM_NTASKS": "4", "SLURM_PROCID": "3"},
        {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2", "RANK": "0", "WORLD_SIZE": "1"},
        {"PMI_RANK": "0", "PMI_SIZE": "2"},
        {"MV2_COMM_WORLD_RANK": "1", "MV2_COMM_WORLD_SIZE": "2"},
    ],
)
def test_a_launcher_with_no_group_is_refused(variables):
    with patch.dict(os.environ, variables):
        loader = st.DataLoader(letters())
        loader.load_state_dict(loader.state_dict())  # a group may yet be made
        with pytest.raises(RuntimeError, match=REFUSED):
            next(iter(loader))
        with pytest.raises(RuntimeError, match=REFUSED):
            own_ranks(letters()._recipe, None, None)
        assert own_ranks(letters()._recipe, 1, 2)[:2] == (1, 2)


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"},  # a batch script
        {"SLURM_NTASKS": "4"},  # salloc
        SRUN | {"SLURM_STEP_NUM_TASKS": "1"},
        SRUN | {"SLURM_PTY_PORT": "1"},
        SRUN | {"RANK": "0", "WORLD_SIZE": "1"},
        {"WORLD_SIZE": "8"},
        {"RANK": "-1", "WORLD_SIZE": ""},
    ],
)
def test_one_process_in_a_larger_allocation_reads_everything(variables):
    with patch.dict(os.environ, variables):
        assert len(list(st.DataLoader(letters()))) == 3
        assert own_ranks(letters()._recipe, None, None)[:2] == (0, 1)


@pytest.mark.parametrize(
    "loop",
    [
        lambda pipe: torch.utils.data.DataLoader(pipe, batch_size=2),
        # A fork server may have started before the variables were set.
        lambda pipe: torch.utils.data.DataLoader(
            pipe, batch_size=2, num_workers=1, multiprocessing_context="fork"
        ),
        lambda pipe: StatefulDataLoader(pipe, batch_size=2),
        lambda pipe: pipe.batch(1),
    ],
)
@pytest.mark.filterwarnings("ignore:.*set_vital")
def test_other_loops_are_refused_too(loop):
    with patch.dict(os.environ, TORCHRUN), pytest.raises(RuntimeError, match=REFUSED):
        list(loop(letters()))


def test_whole_passes_work_under_a_launcher(path, tmp_path):
    with patch.dict(os.environ, TORCHRUN):
        pipe = letters()
        assert '"a"' in pipe.preview()
        assert pipe.build_vocab("text").get_itos() == list("abc")
        assert pipe.write_jsonl(tmp_path / "out") == 3
        assert len(list(pipe)) == 3
        assert len(list(st.DataLoader(pipe, shard_ranks=False))) == 3
        assert len(list(st.DataLoader(pipe, rank=0, world_size=1))) == 3
        assert len(list(st.DataLoader(st.from_iterable(list("abc"), sharded=True)))) == 3
        built = st.classification_pipeline(path, text="text", label="id", batch_size=4)
        assert len(next(iter(built))["label"]) == 4
