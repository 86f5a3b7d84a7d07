"""What is pulling on a stream. Trainers wrap one without telling it, so the call stack is asked.

Four habits of theirs would spoil a run unseen: dividing a stream that has divided itself, telling
only a sampler which ranks share a batch, saving a state while holding a batch back, and resuming
without naming the epoch. This serves programs that hand a trainer a pipe or a loader and use
nothing from `integrations`. The classes are known by name, so nothing is imported.
"""

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

_PACKAGES = ("accelerate", "datasets", "lightning", "pytorch_lightning", "transformers")
_OF_TORCH = ("torch.utils.data.datapipes", "torch.utils.data._utils.fetch")
_MODULES = (*_PACKAGES, *_OF_TORCH, "streamtext._sources.iterable")

_PREPARED = "_is_accelerate_prepared"  # `prepare` asks a loader for this before it takes it apart

_UNWRAPPED = (
    "Keep the pipe out of accelerator.prepare and of a plain transformers Trainer, and use prepare"
    " or Trainer from streamtext.integrations. See docs/trainers.md."
)


class _Divider(NamedTuple):
    """A wrapper that keeps only a part of what it reads."""

    name: str
    remedy: str
    active: Callable[[Any], bool]
    among_workers: bool = False  # as well as among ranks


_DIVIDERS = {
    # Accelerate and transformers each have a class of this name.
    "IterableDatasetShard": _Divider(
        "IterableDatasetShard", _UNWRAPPED, lambda shard: shard.num_processes > 1
    ),
    "DataLoaderDispatcher": _Divider(
        "Accelerate's dispatch_batches", _UNWRAPPED, lambda loader: loader.state.num_processes > 1
    ),
    # It skips in a new, plain DataLoader, whose batches are not the ones that were trained on.
    "SkipDataLoader": _Divider(
        "skip_first_batches",
        "Resume with the load_state_dict of st.DataLoader, or with the Trainer from"
        " streamtext.integrations.transformers. See docs/trainers.md.",
        lambda loader: loader.skip_batches > 0,
    ),
    "StepExamplesIterable": _Divider(
        "split_dataset_by_node", "Leave that call out.", lambda examples: examples.step > 1
    ),
    "ShardingFilterIterDataPipe": _Divider(
        "sharding_filter",
        "Leave that stage out.",
        lambda stage: stage.num_of_instances > 1,
        among_workers=True,
    ),
    "IterableSource": _Divider(
        "from_iterable",
        "Add stages to the pipe itself, or pass sharded=True to from_iterable.",
        lambda source: not source.sharded,
        among_workers=True,
    ),
}


def refuse_second_sharding(ranks: int, workers: int = 1) -> None:
    """Raise if a stream that is divided among these is being read by a wrapper that divides it."""
    if ranks * workers == 1:
        return
    for name, caller in _callers():
        if name == "_Loop":
            _refuse_parting_replicas(caller.trainer, ranks)
        divider = _DIVIDERS.get(name)
        if divider and (ranks > 1 or divider.among_workers) and divider.active(caller):
            among = f"{ranks} ranks" if ranks > 1 else f"{workers} workers"
            raise RuntimeError(
                f"the pipe has divided itself among {among}, and {divider.name} would take a part"
                f" of each share, which loses rows. {divider.remedy}"
            )


def _refuse_parting_replicas(trainer: Any, ranks: int) -> None:
    replicas = (trainer.distributed_sampler_kwargs or {}).get("num_replicas") or ranks
    if replicas < ranks:
        raise RuntimeError(
            f"the pipe has divided itself among {ranks} ranks, but Lightning's strategy has a"
            f" data-parallel size of {replicas}, and ranks that share a model's step need the same"
            " batches. In the module's train_dataloader and its like, return"
            ' st.DataLoader(pipe, group=self.device_mesh["data_parallel"]).'
        )


def refuse_preparing(attribute: str) -> None:
    """Raise if this is what Accelerate asks of a loader that it is about to replace."""
    if attribute == _PREPARED and "Accelerator" in dict(_callers()):
        raise RuntimeError(
            "Accelerate would replace st.DataLoader with a loader that forgets its place, and on"
            " several ranks loses rows. Keep it out of accelerator.prepare, and make it with"
            " streamtext.integrations.accelerate.prepare(accelerator, pipe)."
        )


def in_plain_loader() -> bool:
    """Whether torch's or torchdata's loader is asking, with or without workers."""
    return "_IterableDatasetFetcher" in dict(_callers())


def holds_a_batch_back() -> bool:
    """Whether Lightning is asking. Given no length, it fetches one ahead to find the last batch."""
    return any(name == "_PrefetchDataFetcher" and each.length is None for name, each in _callers())


def trainer_epoch() -> int:
    """The epoch that Lightning is starting, or 0 if it is not the one asking.

    It loads no loader's state from a checkpoint made between epochs, and it sets a sampler's
    epoch only after fetching the first batch.
    """
    callers = dict(_callers())
    fetching = "_DataFetcher" in callers and "_FitLoop" in callers
    return callers["_FitLoop"].epoch_progress.current.processed if fetching else 0


def _callers() -> Iterator[tuple[str, Any]]:
    """Each object that has a method on this thread's stack, under the name of each of its bases."""
    frame: FrameType | None = sys._getframe()
    while frame:
        # Other frames are left alone, as reading a frame's locals keeps a copy of them alive.
        if frame.f_globals.get("__name__", "").startswith(_MODULES):
            caller = frame.f_locals.get("self")
            yield from ((kind.__name__, caller) for kind in type(caller).__mro__)
        frame = frame.f_back
