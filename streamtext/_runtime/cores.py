"""How many threads a process should keep busy: its share of the cores that its job may use."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

from .._base.threads import usable_cores
from .ranks.exchange import Ranks

CHOICE = "STREAMTEXT_NUM_THREADS"

# Where torchrun, Accelerate and Ray, then DeepSpeed, Open MPI, MPICH and Slurm give the number of
# ranks on this machine. A launcher that runs inside another comes before it.
_LOCAL_RANKS = (
    "LOCAL_WORLD_SIZE",
    "LOCAL_SIZE",
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "SLURM_STEP_TASKS_PER_NODE",  # as in "8(x4)"
)

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def own_cores() -> int:
    if chosen := os.environ.get(CHOICE):
        if not (chosen.isdecimal() and int(chosen)):
            raise ValueError(f"{CHOICE} must be a whole number of at least 1, got {chosen!r}")
        return int(chosen)
    shared = min([_cores_of_job(), *_quotas()])
    return max(min(usable_cores(), shared // _local_ranks()), 1)


def _cores_of_job() -> int:
    """A launcher that binds each rank to some of its cores has divided them already."""
    with suppress(AttributeError, OSError):  # only Linux says
        return len(os.sched_getaffinity(0) | os.sched_getaffinity(os.getppid()))
    return usable_cores()


def _local_ranks() -> int:
    for name in _LOCAL_RANKS:
        if ranks := re.match(r"[1-9]\d*", os.environ.get(name, "")):
            return int(ranks[0])
    # Lightning and `torch.multiprocessing.spawn` do not say, but start a rank for each GPU.
    world = Ranks.of().world
    return world if world == 1 else min(world, torch.cuda.device_count() or world)


def _quotas() -> Iterator[int]:
    """In cores, of each control group that this process lies within. Containers have them."""
    for folder in _group_folders():
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # no such file, or a quota of "max"
                text = " ".join((folder / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _group_folders() -> Iterator[Path]:
    """Up to the root, which is where a container sees its own group."""
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                root = _GROUPS / "cpu" if controllers else _GROUPS
                own = Path(path.lstrip("/"))
                yield from (root / each for each in (own, *own.parents))
