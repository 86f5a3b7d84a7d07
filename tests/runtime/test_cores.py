"""How many threads a process uses, and that their number changes nothing."""

import os

import pytest

from streamtext._runtime import cores
from streamtext._runtime.ranks.exchange import Ranks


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
    "bound by the launcher": (8, {"own": 8, "SLURM_NTASKS_PER_NODE": "8"}),
    "bound to a socket": (8, {"own": 32, "OMPI_COMM_WORLD_LOCAL_SIZE": "8"}),
    "torchrun in Slurm": (16, {"LOCAL_WORLD_SIZE": "4", "SLURM_NTASKS_PER_NODE": "1"}),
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
