"""What the training programs share: joining a `torchrun` job, and checkpoints."""

import argparse
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import nn


class Stateful(Protocol):
    """A model, an optimizer, a scheduler or an `st.DataLoader`."""

    def state_dict(self) -> Mapping[str, Any]: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


@contextmanager
def job() -> Iterator[torch.device]:
    """Yield this process's device, inside a process group if `torchrun` started it."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if "RANK" not in os.environ or dist.is_initialized():
        yield device
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
        dist.barrier()  # rank 0 may host the store, so it must not leave first
    finally:
        dist.destroy_process_group()


def is_main() -> bool:
    return not dist.is_initialized() or dist.get_rank() == 0


def say(message: str) -> None:
    """Print once for the whole job."""
    if is_main():
        print(message, flush=True)


def replicated(model: nn.Module) -> nn.Module:
    """The model to train through. Keep the plain one for checkpoints and evaluation."""
    return nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model


def summed(values: torch.Tensor) -> torch.Tensor:
    """The sum over all ranks. Every rank must call this."""
    total = values.detach().clone()
    if dist.is_initialized():
        dist.all_reduce(total)
    return total


def parse_with_checkpoints(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None, every: int | None = None
) -> argparse.Namespace:
    """`every` is the default steps between checkpoints, for a program that saves within epochs."""
    add = parser.add_argument_group("checkpoints").add_argument
    add("--checkpoint", type=Path, help="a file that every node can read, saved after each epoch")
    if every:
        add("--checkpoint-every", type=int, default=every, help="also save after this many steps")
    add("--resume", action="store_true", help="go on from the checkpoint, if there is one")
    args = parser.parse_args(argv)
    if args.resume and not args.checkpoint:
        parser.error("--resume needs --checkpoint")
    if every and args.checkpoint_every < 1:
        parser.error("--checkpoint-every must be at least 1")
    return args


def save_checkpoint(path: Path, **parts: Stateful) -> None:
    """Replace the checkpoint in one step, so that a job killed at any moment leaves a whole one.

    Only rank 0 writes: its loader's state covers every rank.
    """
    if not is_main():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    with partial.open("wb") as file:
        torch.save({name: part.state_dict() for name, part in parts.items()}, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def load_checkpoint(path: Path, **parts: Stateful) -> bool:
    """Restore the parts and return True, or return False if nothing has been saved yet."""
    if not path.exists():
        return False
    saved = torch.load(path, map_location="cpu", weights_only=True)
    for name, part in parts.items():
        part.load_state_dict(saved[name])
    return True
