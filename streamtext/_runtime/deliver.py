"""Pinning batches and moving them to a device."""

from contextlib import nullcontext
from typing import Any

import torch

from .._stages.batches.batch import map_tensors
from .._stages.recipe import Recipe


def accelerator() -> torch.device | None:
    if hasattr(torch, "accelerator"):  # from torch 2.6
        return torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    found = [name for name in ("cuda", "xpu") if getattr(torch, name).is_available()]
    found += ["mps"] * torch.backends.mps.is_available()
    return torch.device(found[0]) if found else None


def _can_pin() -> bool:
    """Apple's devices share the host's memory."""
    return (device := accelerator()) is not None and device.type != "mps"


def resolve(device: torch.device | str | int) -> torch.device:
    if device == "auto":
        return accelerator() or torch.device("cpu")
    if isinstance(device, int):
        device = f"{(accelerator() or torch.device('cuda')).type}:{device}"
    target = torch.device(device)
    if target.type == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(
            f'to("{target}"): no CUDA device is available. Use to("auto") to fall back to the CPU.'
        )
    return target


def uses_accelerator(recipe: Recipe) -> bool:
    moves = recipe.device is not None and recipe.device.type != "cpu"
    return moves or (recipe.pinned and _can_pin())


class Transfer:
    """`send` runs ahead on a thread of its own, and `receive` on the training thread."""

    def __init__(self, recipe: Recipe) -> None:
        self._pins = recipe.pinned and _can_pin()
        self._device, self._stream = recipe.device, None
        if self._device is not None and self._device.type == "cuda":
            self._stream = torch.cuda.Stream(self._device)
            self._device = self._stream.device  # "cuda" means the training thread's current device
        # A new thread starts on device 0, and pinning there would create a context on it.
        self._home = None
        if self._stream is not None or (self._pins and torch.cuda.is_available()):
            self._home = self._device if self._stream is not None else torch.cuda.current_device()

    def send(self, batch: Any) -> tuple[Any, Any]:
        """Start the copy on a side stream. Return the batch, and the event of its arrival."""
        # A filler is sent from the training thread, whose current device must not change.
        with nullcontext() if self._home is None else torch.cuda.device(self._home):
            if self._pins:
                batch = map_tensors(lambda each: each.pin_memory() if each.is_cpu else each, batch)
            if self._stream is None:
                return batch, None
            with torch.cuda.stream(self._stream):
                batch = map_tensors(lambda each: each.to(self._device, non_blocking=True), batch)
                return batch, self._stream.record_event()

    def receive(self, batch: Any, arrival: Any) -> Any:
        if arrival is None:
            device = self._device
            return batch if device is None else map_tensors(lambda each: each.to(device), batch)
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(arrival)
        # Otherwise the side stream could reuse a tensor's memory while the step still reads it.
        map_tensors(lambda each: each.record_stream(stream), batch)
        return batch
