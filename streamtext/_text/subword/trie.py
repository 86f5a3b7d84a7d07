"""A trie of tokens' bytes in one array, so that a step down reads one word and needs no search.

A node is an offset that no other node has, and the root is 0. Its link for a byte is at
`trie[node + byte]`. Nodes' links interleave, so each holds its byte, to be told from the others.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc

from ..._base.arrays import Array, Bools, Int64Grid, Int64s, Spans, frozen, strings, to_numpy
from ..._base.jit import inline, kernel
from .words import NONE

# A link is the node that it leads to, above one more than an id, above one more than its byte.
_ID_SHIFT, _NODE_SHIFT = 9, 32
_BYTES = 256
_LEAF = 1  # the one node that has no links
_SLOT, _FIRST, _STOP, _DEPTH = range(4)  # of a node yet to be placed: its link, and its tokens


def trie_of(tokens: Iterable[str], ids: Array) -> Array:
    """Where a token is given twice, its last id stands."""
    texts = strings(tokens)
    order = pc.array_sort_indices(texts)
    spans = Spans.of(texts.take(order))
    own = ids.astype(np.int64)[to_numpy(order)]
    waiting = np.empty((len(texts) + 1, 4), np.int64)
    room = len(spans.data) + 2 * _BYTES
    while True:
        slots = np.zeros(room, np.int64)
        if size := _lay_out(spans, own, waiting, np.zeros(room, np.bool_), slots):
            return frozen(slots[:size].copy())
        room *= 2


@inline
def child(trie: Array, node: int, byte: int) -> tuple[int, int]:
    """The node that a byte leads to and the id of the token that ends there. Either may be NONE."""
    link = trie[np.uint64(node + byte)]
    if link & (1 << _ID_SHIFT) - 1 != byte + 1:
        return NONE, NONE
    return link >> _NODE_SHIFT, (np.uint32(link) >> _ID_SHIFT) - 1  # type: ignore[return-value]


@inline
def _branch(tokens: Spans, first: int, stop: int, depth: int, waiting: Array, top: int) -> int:
    """Add a row for each byte that these tokens have at `depth`, with that byte as its SLOT."""
    last = NONE
    for token in range(first, stop):
        byte = np.int64(tokens.data[tokens.starts[token] + depth])
        if byte != last:
            waiting[top, _SLOT] = last = byte  # type: ignore[assignment]
            waiting[top, _FIRST] = token
            waiting[top, _DEPTH] = depth + 1
            top += 1
        waiting[top - 1, _STOP] = token + 1
    return top


@inline
def _clashes(slots: Array, node: int, children: Array) -> bool:
    row = 0
    while row < len(children) and not slots[node + children[row, _SLOT]]:
        row += 1
    return row < len(children)


@kernel
def _lay_out(tokens: Spans, ids: Int64s, waiting: Int64Grid, taken: Bools, slots: Int64s) -> int:
    """From sorted tokens. Return how many slots are needed, or 0 if there are too few.

    It goes depth first, which keeps the last links of a token together in the cache. The
    cursor never goes back to fill a gap, which keeps the time linear.
    """
    waiting[0, _SLOT], waiting[0, _FIRST] = NONE, 0
    waiting[0, _STOP], waiting[0, _DEPTH] = len(ids), 0
    taken[_LEAF] = True
    top, cursor, size = 1, 0, _LEAF + _BYTES
    while top:
        below = top - 1
        slot, first, stop, depth = waiting[below]
        found, node = NONE, _LEAF
        while first < stop and tokens.ends[first] - tokens.starts[first] == depth:
            found = ids[first]
            first += 1
        top = _branch(tokens, first, stop, depth, waiting, below)

        if top > below:
            children = waiting[below:top]
            node = max(cursor - children[0, _SLOT], 0)
            while node + _BYTES < len(slots) and (taken[node] or _clashes(slots, node, children)):
                node += 1
            if node + _BYTES >= len(slots):
                return 0
            taken[node] = True
            cursor = node + children[0, _SLOT]
            size = max(size, node + _BYTES)
            for row in range(len(children)):
                slots[node + children[row, _SLOT]] = children[row, _SLOT] + 1
                children[row, _SLOT] += node
        if slot != NONE:
            slots[slot] |= node << _NODE_SHIFT | found + 1 << _ID_SHIFT
    return size
