"""Jobs with no process group: ranks that the caller states, and launchers that need them stated."""

import os

from ..._base.errors import at_least
from ..._stages.recipe import Recipe
from .exchange import Ranks

# Each launcher's variables for the number of a process, and for how many it started.
_LAUNCHERS = {
    "RANK": "WORLD_SIZE",  # torchrun, and all that imitate it
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",  # MPICH and Intel MPI
}
# Not SLURM_NTASKS, which the one process of a batch script has too.
_SLURM = {"SLURM_PROCID": "SLURM_STEP_NUM_TASKS"}


def own_ranks(recipe: Recipe, rank: int | None, world_size: int | None) -> Ranks:
    """Those stated, or else the process group's. It raises if a launcher's job has neither."""
    if stated := stated_ranks(rank, world_size):
        return stated
    ranks = Ranks.of()
    remedy = (
        "Pass rank= and world_size=, or call torch.distributed.init_process_group first. For this"
        " process to take every row, pass rank=0 and world_size=1."
    )
    refuse_undivided(recipe, ranks, remedy)
    return ranks


def stated_ranks(rank: int | None, world_size: int | None) -> Ranks | None:
    """They have no group, and so never talk."""
    at_least(0, rank=rank)
    at_least(1, world_size=world_size)
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise ValueError("rank and world_size go together. Pass both, or neither.")
    if rank >= world_size:
        raise ValueError(f"rank must be less than world_size, which is {world_size}, got {rank}")
    return Ranks(int(rank), int(world_size))


def refuse_undivided(recipe: Recipe, ranks: Ranks, remedy: str) -> None:
    """Raise if a launcher started several processes, and nothing divides the rows among them."""
    if ranks.group is not None or all(branch.source.sharded for branch in recipe.branches):
        return
    # An allocation may be larger than the job that a launcher starts within it.
    launchers = _in_use(_LAUNCHERS) or _in_use(_SLURM)
    for rank, size in launchers.items():
        if _number(rank) > 0 or (_number(size) > 1 and not _is_shell(rank)):
            said = [f"{name}={_number(name)}" for name in (rank, size) if name in os.environ]
            raise RuntimeError(
                f"a launcher started several processes ({', '.join(said)}), but there is no"
                f" process group, so each would read the whole corpus. {remedy}"
            )


def _in_use(launchers: dict[str, str]) -> dict[str, str]:
    """A size with no rank was only exported, for a launch that is still to come."""
    return {rank: size for rank, size in launchers.items() if _number(rank) >= 0}


def _is_shell(rank: str) -> bool:
    """`srun --pty` gives the terminal to its first task, and leaves the others idle."""
    return rank in _SLURM and "SLURM_PTY_PORT" in os.environ


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else -1
