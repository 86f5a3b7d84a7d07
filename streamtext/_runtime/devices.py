"""Finding a device, and copying one buffer to it."""

from typing import Any, NamedTuple

import torch


def accelerator() -> torch.device | None:
    if hasattr(torch, "accelerator"):  # from torch 2.6
        return torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    devices = map(torch.device, ("cuda", "xpu", "mps"))
    return next(filter(_count, devices), None)


def can_pin() -> bool:
    """Apple's devices share the host's memory."""
    device = accelerator()
    return device is not None and device.type != "mps"


def resolve(device: torch.device | str | int) -> torch.device:
    if device == "auto":
        return accelerator() or torch.device("cpu")
    if isinstance(device, int):
        device = f"{(accelerator() or torch.device('cuda')).type}:{device}"
    target = torch.device(device)
    if target.type not in ("cpu", "meta"):
        _check_present(target)
    return target


def _check_present(device: torch.device) -> None:
    name = device.type.upper()
    count = _count(device)
    if count == 0:
        raise RuntimeError(
            f'to("{device}"): no {name} device is available. Use to("auto") to fall back to the'
            " CPU."
        )
    if count is not None and (device.index or 0) >= count:
        raise RuntimeError(
            f'to("{device}"): the last {name} device that this process sees is number {count - 1}.'
            f' Use the local rank, or to("{device.type}") for the current device.'
        )


def _count(device: torch.device) -> int | None:
    """How many there are of its type, or None if it works and torch cannot count them."""
    module = getattr(torch, device.type, None)
    if module and hasattr(module, "device_count"):
        return module.device_count()
    try:
        torch.empty(0, device=device)
    except (ImportError, RuntimeError):
        return 0
    return None


class Link:
    """Copies buffers of bytes to a device. Only the training thread may call it.

    This one waits for each copy. It stands in for `CudaLink` on "meta", where a pipe is tried out.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def staging(self, size: int) -> torch.Tensor:
        """Memory of the host from which a copy is quick."""
        return torch.empty(size, dtype=torch.uint8, device="cpu")

    def send(self, buffer: torch.Tensor) -> tuple[torch.Tensor, Any]:
        """Start a copy. Return it, and what `receive` needs before it is used."""
        return buffer.to(self.device, copy=True), None

    def receive(self, arrival: Any) -> None:
        """Called before each use of the copy."""


class _Arrival(NamedTuple):
    copy: torch.Tensor
    event: Any
    streams: set[Any]  # that wait for the event


class CudaLink(Link):
    """Copies on a side stream, while the steps before go on."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        super().__init__(self._stream.device)  # "cuda" means the training thread's current device

    def staging(self, size: int) -> torch.Tensor:
        # torch keeps pinned memory for reuse, and gives it out only once its copies have finished.
        with torch.cuda.device(self.device):  # or pinning would make a context on another
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def send(self, buffer: torch.Tensor) -> tuple[torch.Tensor, Any]:
        # The memory belongs to the step's stream, as any tensor's does. A step that is still
        # queued there may be reading what it held before.
        copy = torch.empty(len(buffer), dtype=torch.uint8, device=self.device)
        self._stream.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self._stream):
            copy.copy_(buffer.pin_memory(), non_blocking=True)
        copy.record_stream(self._stream)  # a loop may end while the copy is under way
        return copy, _Arrival(copy, self._stream.record_event(), set())

    def receive(self, arrival: _Arrival) -> None:
        # A loop may change its stream between two batches of one copy, as a graph's warm-up does.
        stream = torch.cuda.current_stream(self.device.index)
        if stream not in arrival.streams:
            arrival.streams.add(stream)
            stream.wait_event(arrival.event)
            arrival.copy.record_stream(stream)


def link_to(device: torch.device) -> Link | None:
    """None for a device on which a tensor may not be a view of a buffer of bytes."""
    kind = {"cuda": CudaLink, "meta": Link}.get(device.type)
    return kind(device) if kind else None
