"""Telling texts apart by their hashes, and dealing rows into batches that hold no text twice."""

from typing import Any, NamedTuple

import numpy as np

from .._base.arrays import Array, Bytes, Int64Grid, Int64s, UInt64s
from .._base.jit import inline, kernel, load_word

_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)

# A row tries this many of the first batches that have room, and then goes after all that hold one
# of its texts. So time stays linear where a few texts are in most rows.
_MOST_TRIES = 64


def hashes(data: Array, offsets: Array) -> Array:
    """An int64 for each data[offsets[i]:offsets[i + 1]]. A collision only parts two rows."""
    result = np.empty(len(offsets) - 1, np.uint64)
    _hash_each(data.view(np.uint8), offsets.astype(np.int64) * data.itemsize, result)
    return result.view(np.int64)


@inline
def _mixed(value: Any) -> Any:
    value *= _ODD
    return value ^ value >> _HALF


@kernel
def _hash_each(data: Bytes, offsets: Int64s, out: UInt64s) -> None:
    for row in range(len(out)):
        start = offsets[row]
        end = offsets[row + 1]
        whole = end - (end - start) % 8
        value = _mixed(np.uint64(end - start))
        for at in range(start, whole, 8):
            value = _mixed(value ^ load_word(data, at))
        for at in range(whole, end):
            value = _mixed(value ^ np.uint64(data[at]))
        out[row] = value


class _Deal(NamedTuple):
    held: Int64s  # a hash set of each text in each batch, with 0 in its free slots
    after: Int64s  # for each text, the batch that follows the last to hold it
    sizes: Int64s  # of each batch
    onward: Int64s  # for a batch with room, itself; for a full one, a later batch


def distinct_batches(keys: Array, size: int) -> Array:
    """The number of each row's batch: the first that has room, and none of the row's keys.

    `keys` is [rows, keys]. The batches are numbered from 0, with no gaps.
    """
    _, texts, counts = np.unique(keys.ravel(), return_inverse=True, return_counts=True)
    texts = np.where(counts[texts] > 1, texts, -1).astype(np.int64).reshape(keys.shape)
    slots = 2 << int((texts >= 0).sum()).bit_length()
    deal = _Deal(
        held=np.zeros(slots, np.int64),
        after=np.zeros(len(counts), np.int64),
        sizes=np.zeros(len(keys) + 1, np.int64),
        onward=np.arange(len(keys) + 1, dtype=np.int64),
    )
    batches = np.empty(len(keys), np.int64)
    _deal_rows(texts, min(size, len(keys)), deal, batches)
    return batches


@inline
def _with_room(onward: Array, batch: int) -> int:
    """The first such batch from this one on. The way there is halved for next time."""
    while onward[batch] != batch:
        onward[batch] = onward[onward[batch]]
        batch = onward[batch]
    return batch


@inline
def _entry(deal: _Deal, text: int, batch: int) -> int:
    return text * len(deal.sizes) + batch + 1


@inline
def _slot(held: Array, entry: int) -> int:
    """Where the entry is, or else would go."""
    slot = np.int64(_mixed(np.uint64(entry)) & np.uint64(len(held) - 1))
    while held[slot] != 0 and held[slot] != entry:
        slot = (slot + 1) & (len(held) - 1)
    return int(slot)


@inline
def _clashes(texts: Array, row: int, deal: _Deal, batch: int) -> bool:
    for column in range(texts.shape[1]):
        text = texts[row, column]
        if text >= 0 and deal.held[_slot(deal.held, _entry(deal, text, batch))] != 0:
            return True
    return False


@inline
def _batch_for(texts: Array, row: int, deal: _Deal) -> int:
    batch = 0
    for _ in range(_MOST_TRIES):
        batch = _with_room(deal.onward, batch)
        if not _clashes(texts, row, deal, batch):
            return batch
        batch += 1
    for column in range(texts.shape[1]):
        if texts[row, column] >= 0:
            batch = max(batch, deal.after[texts[row, column]])
    return _with_room(deal.onward, batch)


@kernel
def _deal_rows(texts: Int64Grid, size: int, deal: _Deal, out: Int64s) -> None:
    """`texts` has -1 for one that is in no other place."""
    for row in range(len(out)):
        batch = out[row] = _batch_for(texts, row, deal)
        deal.sizes[batch] += 1
        if deal.sizes[batch] == size:
            deal.onward[batch] = batch + 1
        for column in range(texts.shape[1]):
            text = texts[row, column]
            if text >= 0:
                entry = _entry(deal, text, batch)
                deal.held[_slot(deal.held, entry)] = entry
                deal.after[text] = max(deal.after[text], batch + 1)
