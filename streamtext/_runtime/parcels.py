"""A parcel: the tensors of several batches in one buffer, which reaches a device in one copy."""

import copy
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from itertools import accumulate, repeat
from typing import Any

import torch

from .._base.ranges import copy_bytes
from .._base.threads import Background
from .._stages.batches.batch import Batch, map_tensors
from .._stages.batches.collate import Item

# A batch that is kept holds on to its whole parcel. One that is larger than this goes alone.
MOST_BYTES = 2 << 20
MOST_BATCHES = 64
ALIGNMENT = 256  # as a device's allocator gives, and compiled kernels assume

Staging = Callable[[int], torch.Tensor]  # gives at least that many bytes of the host's memory


class Hollow:
    """A batch with its tensors taken out, so that the training thread need not look for them."""

    def __init__(self, item: Item) -> None:
        self.tensors: list[torch.Tensor] = []
        self._measures = item[1:]
        self._whole = {"value": item.value}
        self._gaps: list[tuple[dict[Any, Any], Any]] = []
        for holder in self._holders():
            for name in holder:
                self._take_from(holder, name)
        self.size = sum(map(_room_for, self.tensors))

    def _holders(self) -> list[dict[Any, Any]]:
        """Dicts of our own, whose entries make up the batch."""
        if type(self._whole["value"]) is not Batch:
            return [self._whole]
        batch = self._whole["value"] = copy.copy(self._whole["value"])
        if not vars(batch).get("extras"):
            return [batch]
        batch.extras = dict(batch.extras)
        return [batch, batch.extras]

    def _take_from(self, holder: dict[Any, Any], name: Any) -> None:
        """A bare tensor leaves None. Any other entry stays, to be rebuilt around its views."""
        entry = holder[name]
        if _is_plain(entry):
            found = [entry]
            holder[name] = None
        else:
            found = _tensors_in(entry)
        if found:
            self._gaps.append((holder, name))
            self.tensors += (each.contiguous() for each in found if _is_plain(each))

    def filled(self, views: Iterator[torch.Tensor], device: torch.device) -> Item:
        for holder, name in self._gaps:
            if holder[name] is None:
                holder[name] = next(views)
            else:
                holder[name] = map_tensors(partial(_moved, views, device), holder[name])
        self._gaps = []  # or the packing thread might be the last to hold the device's memory
        return Item(self._whole.pop("value"), *self._measures)


def _tensors_in(value: Any) -> list[torch.Tensor]:
    found = []

    def note(tensor: torch.Tensor) -> torch.Tensor:
        found.append(tensor)
        return tensor

    map_tensors(note, value)
    return found


def _is_plain(value: Any) -> bool:
    """Whether it is a tensor whose bytes, type and shape are all that there is to it."""
    if type(value) is not torch.Tensor or not value.is_cpu or value.layout != torch.strided:
        return False
    special = value.requires_grad or value.is_quantized or value.is_nested
    return not (special or value.is_conj() or value.is_neg())


def _moved(views: Iterator[torch.Tensor], device: torch.device, old: torch.Tensor) -> torch.Tensor:
    return next(views) if _is_plain(old) else old.to(device)


def _room_for(tensor: torch.Tensor) -> int:
    """Even an empty tensor gets some, as `torch.save` tells tensors apart by their addresses."""
    return -(-max(tensor.nbytes, 1) // ALIGNMENT) * ALIGNMENT


class Parcel:
    """Making one calls no device, so any thread may do it."""

    def __init__(self, batches: Sequence[Hollow], staging: Staging) -> None:
        tensors = [tensor for batch in batches for tensor in batch.tensors]
        *starts, self.size = accumulate(map(_room_for, tensors), initial=0)
        sizes = [each.nbytes for each in tensors]
        self._buffer = staging(self.size)
        addresses = [each.data_ptr() for each in tensors]
        copy_bytes(addresses, sizes, starts, self._buffer.numpy())
        self._batches = batches
        self._places = [slice(at, at + size) for at, size in zip(starts, sizes, strict=True)]
        self._dtypes = [each.dtype for each in tensors]
        self._shapes = [each.shape for each in tensors]
        for batch in batches:
            batch.tensors.clear()  # here, as freeing one would take the GIL from the training loop

    def take_buffer(self) -> torch.Tensor:
        """Only once. Freeing pinned memory calls the device, so the sender must hold it last."""
        return vars(self).pop("_buffer")[: self.size]

    def opened(self, arrived: torch.Tensor) -> Iterator[Item]:
        """The batches, as views of the buffer's copy. Each is made when it is asked for.

        A slice of a storage shares its memory, but is a storage of its own. So each tensor has its
        own version for autograd, and `torch.save` writes none of its neighbours.
        """
        device = arrived.device
        storage = arrived.untyped_storage()
        parts = repeat(storage) if arrived.is_meta else map(storage.__getitem__, self._places)
        blanks = (torch.empty(0, dtype=dtype, device=device) for dtype in self._dtypes)
        views = map(torch.Tensor.set_, blanks, parts, repeat(0), self._shapes)  # type: ignore[arg-type]
        return map(Hollow.filled, self._batches, repeat(views), repeat(device))


def parcels_of(items: Background[Item], staging: Staging) -> Generator[Parcel, None, None]:
    """Of the batches that are ready, so that none waits for those after it."""
    batches: list[Hollow] = []
    size = 0
    for item in items:
        batch = Hollow(item)
        if batches and size + batch.size > MOST_BYTES:
            yield Parcel(batches, staging)
            batches = []
            size = 0
        batches.append(batch)
        size += batch.size
        if len(batches) == MOST_BATCHES or not items.ready:
            yield Parcel(batches, staging)
            batches = []
            size = 0
