"""Copying runs of numbers into one buffer, from wherever they lie."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .arrays import Array, Bytes, Int32s, Int64s, offsets_of
from .jit import CHECKS_BOUNDS, brief_kernel, copy_memory, inline, kernel, pointer, prefetch

_AHEAD = 12  # ranges asked of memory before their turn
_LINE = 64  # bytes in a cache line


@dataclass(frozen=True)
class Ranges:
    """Range i is `lengths[i]` numbers from `addresses[i]` on.

    Going by address lets one kernel call read from all of a window's chunks, which then need not
    be joined.
    """

    addresses: Array  # int64
    lengths: Array
    buffers: Sequence[Array]  # of one type. Holding them keeps the addresses good

    @classmethod
    def within(cls, values: Array, starts: Array, lengths: Array) -> "Ranges":
        """values[starts[i]:][:lengths[i]], for each i."""
        return cls(_addresses(values, starts, np.empty(len(starts), np.int64)), lengths, [values])

    @classmethod
    def across(cls, lists: Sequence[tuple[Array, Array]], lengths: Array) -> "Ranges":
        """The rows of several lists in turn, each given as its values and offsets."""
        addresses, at = np.empty(len(lengths), np.int64), 0
        for values, offsets in lists:
            assert values.dtype == lists[0][0].dtype
            at += len(_addresses(values, offsets[:-1], addresses[at : at + len(offsets) - 1]))
        return cls(addresses, lengths, [values for values, _ in lists])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffers[0].dtype

    def take(self, order: Array) -> "Ranges":
        addresses, lengths = np.empty((2, len(order)), np.int64)
        _take(self.addresses, self.lengths, *_int64s(order), addresses, lengths)
        return Ranges(addresses, lengths, self.buffers)

    def parts(self, order: Array, starts: Array, lengths: Array) -> "Ranges":
        """From range `order[i]`, `lengths[i]` numbers after the first `starts[i]`."""
        addresses = self.addresses.take(order) + starts * self.dtype.itemsize
        return replace(self, addresses=addresses, lengths=lengths)

    def copy(self, targets: Array, out: Array) -> None:
        """Copy range i to out[targets[i]:], which is of the same type."""
        assert out.dtype == self.dtype
        _copy(*self._moves(targets, out), out.itemsize, out.view(np.uint8))

    def _moves(self, targets: Array, out: Array) -> list[Array]:
        if CHECKS_BOUNDS:  # numba cannot check a pointer
            assert self._lie_in_buffers()
            assert ((targets >= 0) & (targets + self.lengths <= len(out)))[self.lengths > 0].all()
        return _int64s(self.addresses, self.lengths, targets)

    def _lie_in_buffers(self) -> bool:
        ends, inside = self.addresses + self.lengths * self.dtype.itemsize, self.lengths == 0
        for values in self.buffers:
            start = _address(values)
            inside |= (start <= self.addresses) & (ends <= start + values.nbytes)
        return bool(inside.all())

    def placed(self, targets: Array, size: int, background: float) -> Array:
        """`size` cells with each range at its target, which rise. Whole numbers become int64."""
        dtype = self.dtype
        out = np.empty(size, widened(dtype))
        if out.dtype == np.int64:
            mask = -1 if dtype.kind == "i" else np.iinfo(dtype).max
            _place(*self._moves(targets, out), dtype.itemsize, mask, int(background), out)
            return out
        if self.lengths.sum() < size:
            out.fill(background)
        self.copy(targets, out)
        return out

    def end_to_end(self) -> tuple[Array, Array]:
        offsets = offsets_of(self.lengths, np.int64)
        return self.placed(offsets[:-1], int(offsets[-1]), 0), offsets


def copy_bytes(addresses: list[int], sizes: list[int], targets: list[int], out: Array) -> None:
    """Copy `sizes[i]` bytes from `addresses[i]` to out[targets[i]:]."""
    _copy(*np.array([addresses, sizes, targets], np.int64), 1, out)


def widened(dtype: np.dtype[Any]) -> DTypeLike:
    return np.int64 if dtype.kind in "iu" else dtype


def _int64s(*arrays: Array) -> list[Array]:
    return [np.asarray(each, np.int64, "C") for each in arrays]


def _address(values: Array) -> int:
    assert values.flags.c_contiguous
    return values.__array_interface__["data"][0]


def _addresses(values: Array, indices: Array, out: Array) -> Array:
    np.multiply(indices, values.itemsize, out=out, dtype=np.int64)
    out += _address(values)
    return out


@brief_kernel
def _take(
    addresses: Int64s, lengths: Int32s, order: Int64s, own_addresses: Int64s, own_lengths: Int64s
) -> None:
    for row in range(len(order)):
        own_addresses[row] = addresses[order[row]]
        own_lengths[row] = lengths[order[row]]


@kernel
def _copy(addresses: Int64s, lengths: Int64s, targets: Int64s, size: int, out: Bytes) -> None:
    for row in range(len(targets)):
        _ask_ahead(addresses, row)
        copy_memory(out, targets[row] * size, addresses[row], lengths[row] * size)


@kernel
def _place(
    addresses: Int64s,
    lengths: Int64s,
    targets: Int64s,
    size: int,
    mask: int,
    background: int,
    out: Int64s,
) -> None:
    """Numbers of `size` bytes are read as signed, and `mask` undoes that for those that are not."""
    end = 0
    for row in range(len(targets)):
        _ask_ahead(addresses, row)
        address, to = addresses[row], targets[row]
        _fill(out, end, to, background)
        end = to + lengths[row]
        if size == 8:
            for i in range(lengths[row]):
                out[np.uint64(to + i)] = pointer(address, np.int64)[i]
        elif size == 4:
            for i in range(lengths[row]):
                out[np.uint64(to + i)] = pointer(address, np.int32)[i] & mask
        elif size == 2:
            for i in range(lengths[row]):
                out[np.uint64(to + i)] = pointer(address, np.int16)[i] & mask
        else:
            for i in range(lengths[row]):
                out[np.uint64(to + i)] = pointer(address, np.int8)[i] & mask
    _fill(out, end, len(out), background)


@inline
def _fill(out: Array, start: int, stop: int, value: int) -> None:
    for at in range(start, min(stop, len(out))):
        out[np.uint64(at)] = value


@inline
def _ask_ahead(addresses: Array, row: int) -> None:
    coming = pointer(addresses[min(row + _AHEAD, len(addresses) - 1)], np.uint8)
    for line in range(3):
        prefetch(coming, line * _LINE)
