"""How items get from the batching thread to the training loop, and to its device.

Only the training thread calls the device. An allocation on any other thread would break a CUDA
graph that is being captured.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from operator import attrgetter
from typing import Any

import torch

from .._base.threads import Background
from .._stages.batches.batch import map_tensors
from .._stages.batches.collate import CELL, Item
from .._stages.recipe import Recipe
from .batch_stages import BatchStages
from .devices import Link, can_pin, link_to
from .parcels import MOST_BYTES, Hollow, Parcel, parcels_of

_PARCELS_AHEAD = 2

# Enough items wait to cover a change of window: up to this many cells, or 256 steps.
CELLS_AHEAD = 1 << 22
_LEAST_CELLS = CELLS_AHEAD // 256


def uses_accelerator(recipe: Recipe) -> bool:
    return _moves(recipe) or (recipe.pinned and can_pin())


def _moves(recipe: Recipe) -> bool:
    return recipe.device is not None and recipe.device.type != "cpu"


def delivery_for(recipe: Recipe, stages: BatchStages, may_group: bool) -> "Delivery":
    """`may_group` if this rank takes every item of one lane, and never repeats one."""
    if stages.has_late:
        return AfterLateStages(stages, _to_device(recipe))
    in_lists = recipe.batching and not recipe.collated
    staged = in_lists or recipe.batch_steps or recipe.traced or recipe.device or recipe.pinned
    if staged or not may_group:
        return _to_device(recipe)
    return BatchesInGroups() if recipe.batching else InGroups()


def _to_device(recipe: Recipe) -> "Delivery":
    if recipe.device and (link := link_to(recipe.device)):
        return InParcels(link)
    if _moves(recipe):
        return OneByOne(recipe.device)
    return OneByOne(None) if uses_accelerator(recipe) else Delivery()


class Delivery:
    """This one leaves batches where they are."""

    in_groups = False  # an item is to stand for many steps

    def weight(self, item: Item) -> int:
        return max(item.cells, item.size // CELL, _LEAST_CELLS)

    def one(self, item: Item) -> Item:
        """Move a batch that the training thread has made."""
        return item

    def all(self, items: Background[Item], threads: ExitStack) -> Iterator[Item]:
        """Move those of the batching thread. Any thread of its own is stopped by the stack."""
        return items


class InGroups(Delivery):
    """Rows cross between the threads many at a time."""

    in_groups = True

    def weight(self, item: Item) -> int:
        return max(item.cells, item.size // CELL, item.rows * _LEAST_CELLS)

    def all(self, items: Background[Item], threads: ExitStack) -> Iterator[Item]:
        return chain.from_iterable(map(attrgetter("value"), items))


class BatchesInGroups(InGroups):
    """So do batches, whose tensors the training thread then makes."""

    def all(self, items: Background[Item], threads: ExitStack) -> Iterator[Item]:
        batches = super().all(items, threads)
        # A tensor made in inference mode could never be trained on, or changed outside it.
        outside = torch.inference_mode(False)(next)
        while batch := (outside if torch.is_inference_mode_enabled() else next)(batches, None):
            yield batch


class AfterLateStages(Delivery):
    """The training thread finishes each batch, and then moves it."""

    def __init__(self, stages: BatchStages, then: Delivery) -> None:
        self._stages = stages
        self._then = then

    def one(self, item: Item) -> Item:
        return self._then.one(self._stages.late(item))

    def all(self, items: Background[Item], threads: ExitStack) -> Iterator[Item]:
        return map(self.one, items)


class OneByOne(Delivery):
    """Moves each tensor by itself, or with no device, pins it.

    A view of a pinned parcel would not do: torch would not know that the loop's own copy of it is
    under way, and could use its memory again.
    """

    def __init__(self, device: torch.device | None) -> None:
        self._device = device

    def one(self, item: Item) -> Item:
        return item._replace(value=map_tensors(self._moved, item.value))

    def all(self, items: Background[Item], threads: ExitStack) -> Iterator[Item]:
        return map(self.one, items)

    def _moved(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._device:
            return tensor.to(self._device)
        return tensor.pin_memory() if tensor.is_cpu else tensor


class InParcels(Delivery):
    """A thread of its own packs the parcels. Each is sent while the one before it is handed out."""

    def __init__(self, link: Link) -> None:
        self._link = link
        # A buffer is filled once. For each that is sent, the training thread puts a new one here.
        self._blank: deque[torch.Tensor] = deque()

    def one(self, item: Item) -> Item:
        parcel = Parcel([Hollow(item)], self._link.staging)
        return next(self._received(parcel, *self._link.send(parcel.take_buffer())))

    def all(self, items: Background[Item], threads: ExitStack) -> Iterator[Item]:
        parcels = Background(parcels_of(items, self._staging), _PARCELS_AHEAD)
        threads.callback(parcels.close)
        threads.callback(items.cancel)
        return chain.from_iterable(self._opened(parcels))

    def _staging(self, size: int) -> torch.Tensor:
        """Ordinary memory if no buffer will do, as at the start. The link then copies it."""
        if self._blank and (buffer := self._blank.popleft()).nbytes >= size:
            return buffer
        return torch.empty(size, dtype=torch.uint8, device="cpu")

    def _opened(self, parcels: Background[Parcel]) -> Iterator[Iterator[Item]]:
        for parcel in parcels:
            sent = self._sent(parcel)
            while parcels.ready:
                following = self._sent(next(parcels))
                yield self._received(*sent)
                sent = following
            yield self._received(*sent)

    def _sent(self, parcel: Parcel) -> tuple[Parcel, torch.Tensor, Any]:
        self._blank.append(self._link.staging(max(parcel.size, MOST_BYTES)))
        return parcel, *self._link.send(parcel.take_buffer())

    def _received(self, parcel: Parcel, arrived: torch.Tensor, arrival: Any) -> Iterator[Item]:
        for item in parcel.opened(arrived):
            self._link.receive(arrival)
            yield item
