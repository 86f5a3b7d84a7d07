"""The lengths of a sample's texts, the padding that their batches need, and a picture of both."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa

from .._api.loader import DataLoader
from .._api.pipe import DataPipe
from .._api.readers.python import from_iterable
from .._api.vocab import Vocab
from .._base.arrays import Array, is_list
from .._base.redaction import shown
from .._text.words.encoder import UNK
from .terminal import fitted

_BINS = 12

_SUFFIXES = (".png", ".svg", ".pdf")
_COLORS, _PADDING = ("#2b6cb0", "#2f9e7d", "#805ad5", "#718096"), "#f6c9a0"
_BATCHES_SHOWN, _PLOT_BINS = 8, 60
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "text.parse_math": False,  # names may hold dollar signs
}


def measure(
    rows: pa.Table, tokenizer: str | None, batch_size: int
) -> tuple[dict[str, Array], dict[str, list[Array]]]:
    """Each column's lengths, and by way of batching, the lengths in each column of each batch.

    The real stages are run. With no tokenizer, the columns hold tokens or ids.
    """
    names = rows.column_names
    pipe = from_iterable(rows, window_size=len(rows) + 1)
    nothing = Vocab([UNK])
    nothing.set_default_index(0)
    for name in names:
        if tokenizer:
            pipe = pipe.tokenize(name, tokenizer)
        if tokenizer or not _holds_ids(rows[name].type):
            pipe = pipe.to_ids(name, nothing)
    pipe = pipe.shuffle(spill=False)
    batches = {
        "shuffled": list(_batch_lengths(pipe.batch(batch_size), names)),
        "bucketed": list(_batch_lengths(pipe.bucket_by_length(names, batch_size), names)),
    }
    whole = np.concatenate(batches["shuffled"], axis=1)
    return dict(zip(names, whole, strict=True)), batches


def _holds_ids(kind: pa.DataType) -> bool:
    return is_list(kind) and pa.types.is_integer(kind.value_type)


def _batch_lengths(pipe: DataPipe, names: Sequence[str]) -> Iterator[Array]:
    """[column, row] for each batch. Nothing is padded, as one long row could fill the memory."""
    for name in names:
        pipe = pipe.flatten(name)
    for batch in DataLoader(pipe, shard_ranks=False):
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


def check_plot(path: str) -> None:
    """Fail before the corpus is read."""
    if find_spec("matplotlib") is None:
        remedy = 'Install it with: pip install "streamtext[plot]"'
        raise ImportError(f"--plot needs matplotlib. {remedy}")
    if "://" in path:
        raise ValueError(f"--plot {shown(path)}: name a local file")
    if not path.lower().endswith(_SUFFIXES):
        raise ValueError(f"--plot {path}: the name must end in one of {', '.join(_SUFFIXES)}")
    if not os.path.isdir(os.path.dirname(path) or "."):
        raise ValueError(f"--plot {path}: there is no such folder")


def draw_plot(
    path: str,
    facts: dict[str, Any],
    lengths: Mapping[str, Array],
    batches: Mapping[str, Sequence[Array]],
) -> None:
    """Lengths, and batches with and without bucketing."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    if not lengths:
        raise ValueError("--plot: no column holds text, so there is nothing to draw")
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # names in scripts that the font lacks
        figure = Figure(figsize=(13, 4.4), layout="constrained")
        first, *others = figure.subplots(1, 3, width_ratios=[1.25, 1, 1])
        _draw_lengths(first, lengths, facts["tokenizer"] or "stored")
        others[1].sharex(others[0])
        for axes, (way, each) in zip(others, batches.items(), strict=True):
            _draw_batches(axes, each, fitted(next(iter(lengths)), 30))
            axes.set_title(f"{way.capitalize()}: {facts['padding'][way]:.1%} padding")
        others[0].set_xlim(left=0)
        others[1].legend(loc="upper right", frameon=False)
        files = ", ".join(os.path.basename(each.rstrip("/")) for each in facts["paths"])
        rows = f"{'all' if facts['sample']['whole'] else 'a sample of'} {facts['sample']['rows']:,}"
        title = f"{fitted(files, 70)}: {rows} rows, in batches of {facts['batch_size']}"
        figure.suptitle(title, fontweight="bold")
        figure.savefig(path, dpi=130)


def _draw_lengths(axes: Any, lengths: Mapping[str, Array], tokenizer: str) -> None:
    every = np.concatenate(list(lengths.values()))
    heavy, top = is_heavy_tailed(every), int(every.max()) + 1
    if heavy:
        edges: Array = 2 ** np.arange(top.bit_length() + 1)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:,.0f}")
    else:
        step = -(-top // _PLOT_BINS)
        edges = np.arange(0, top + step, step) - 0.5
    for number, (name, each) in enumerate(lengths.items()):
        counts = np.histogram(np.maximum(each, heavy), edges)[0]
        look = {"color": _COLORS[number % len(_COLORS)], "fill": len(lengths) == 1}
        label = f"{fitted(name, 30)} (median {np.median(each):,.0f})"
        axes.stairs(
            counts / len(each), edges, label=label, linewidth=2 * (len(lengths) > 1), **look
        )
    axes.yaxis.set_major_formatter(lambda share, _: f"{share * 100:g}%")
    axes.set(title="Lengths", xlabel=f"{tokenizer} tokens", ylabel="share of rows")
    axes.margins(x=0, y=0.15)
    axes.legend(loc="upper right", frameon=False)


def _draw_batches(axes: Any, batches: Sequence[Array], name: str) -> None:
    """Typical batches from narrow to wide, each as the rectangle that it fills in memory."""
    ordered = sorted((batch[0] for batch in batches), key=np.max)
    count, height = min(_BATCHES_SHOWN, len(ordered)), max(map(len, ordered))
    for number in range(count):
        rows = np.sort(ordered[int((number + 0.5) * len(ordered) / count)])
        edges = number + 0.6 + 0.8 * np.arange(len(rows) + 1) / height
        look = {"orientation": "horizontal", "fill": True}
        labels = [None, None] if number else ["padding", "tokens"]
        axes.stairs(rows[-1:], edges[[0, -1]], color=_PADDING, label=labels[0], **look)
        axes.stairs(rows, edges, color=_COLORS[0], label=labels[1], **look)
    axes.set(xlabel=f"position in {name}", ylabel=f"{count} typical batches", yticks=[])
    axes.set_ylim(count + 0.5, 0.5)
