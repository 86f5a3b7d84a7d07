"""The lengths of a sample's texts, and the padding that batches of them would need."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .._api.pipe import DataPipe
from .._api.readers import from_iterable
from .._api.vocab import Vocab
from .._base.arrays import Array
from .._text.words.encoder import UNK

_BINS = 12


def measure(
    rows: pa.Table, texts: Sequence[str], apart: bool, tokenizer: str, batch_size: int
) -> tuple[dict[str, Array], dict[str, list[Array]]]:
    """Each column's lengths, and by way of batching, the lengths in each column of each batch.

    The real stages are run. The texts are joined into one column, unless they are to be `apart`.
    """
    pipe = from_iterable(rows.select(texts), window_size=len(rows) + 1)
    names = list(texts) if apart else [" + ".join(texts)]
    pipe = pipe if apart else pipe.join_columns(texts, into=names[0])
    nothing = Vocab([UNK])
    nothing.set_default_index(0)
    for name in names:
        pipe = pipe.tokenize(name, tokenizer).to_ids(name, nothing)
    pipe = pipe.shuffle()
    batches = {
        "shuffled": list(_batch_lengths(pipe.batch(batch_size), names)),
        "bucketed": list(_batch_lengths(pipe.bucket_by_length(names, batch_size), names)),
    }
    whole = np.concatenate(batches["shuffled"], axis=1)
    return dict(zip(names, whole, strict=True)), batches


def _batch_lengths(pipe: DataPipe, names: Sequence[str]) -> Iterator[Array]:
    """[column, row] for each batch. Nothing is padded, as one long row could fill the memory."""
    for name in names:
        pipe = pipe.flatten(name)
    for batch in pipe:
        yield np.array(
            [np.diff(batch[f"{n}_offsets"].numpy(), append=len(batch[n])) for n in names]
        )


def padding_share(batches: Sequence[Array]) -> float:
    cells = sum(int(batch.max(axis=1).sum()) * batch.shape[1] for batch in batches)
    return (cells - sum(int(batch.sum()) for batch in batches)) / max(cells, 1)


def summary(lengths: Array) -> dict[str, Any]:
    median, high = np.percentile(lengths, [50, 99], method="inverted_cdf").tolist()
    edges = _edges(lengths)
    counts = np.diff(np.sort(lengths).searchsorted(edges)).tolist()
    return {
        "min": int(lengths.min()),
        "median": int(median),
        "mean": round(float(lengths.mean()), 1),
        "p99": int(high),
        "max": int(lengths.max()),
        "histogram": [
            {"from": low, "to": high - 1, "rows": count}
            for low, high, count in zip(edges, edges[1:], counts, strict=False)
        ],
    }


def is_heavy_tailed(lengths: Array) -> bool:
    return bool(np.percentile(lengths, 99) > max(5 * np.median(lengths), 4 * _BINS))


def _edges(lengths: Array) -> list[int]:
    """Powers of two for a heavy tail. Otherwise round steps, and a last bin for the outliers."""
    low, top = int(lengths.min()), int(lengths.max())
    if is_heavy_tailed(lengths):
        return [*(1 << n >> 1 for n in range(low.bit_length(), top.bit_length() + 1)), top + 1]
    high = int(np.percentile(lengths, 99.5))
    steps = (digit * 10**power for power in range(12) for digit in (1, 2, 3, 5))
    step = next(step for step in steps if high // step - low // step < _BINS)
    edges = list(range(low // step * step, high + step + 1, step))
    return edges if edges[-1] > top else [*edges, top + 1]
