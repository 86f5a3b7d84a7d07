"""Token files to shuffled, packed batches on one core, against random slices of a memory map.

The peer takes its batches as nanoGPT does: inputs and targets, with no document boundaries. Ours
have labels and boundaries. Memory is the peak for an epoch, and for one of ten times the size.
"""

import argparse
import re
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamtext._sources.formats.tokens.megatron import index_of

from .common import in_new_process, interleaved, made, report

EOS = 50256
LENGTH, ROWS = 1024, 12  # nanoGPT's
_DRAWN = 1 << 23  # ids, which are repeated to fill a file


def corpus(millions: int, mean: int) -> Path:
    """Megatron's files, of documents with `mean` ids. bare.bin is the same ids with no index."""

    def write(folder: Path) -> None:
        folder.mkdir()
        draw = np.random.default_rng(0)
        lengths = draw.geometric(1 / mean, _DRAWN // mean)
        ids = draw.integers(0, EOS, lengths.sum(), np.uint16)
        ids[lengths.cumsum() - 1] = EOS
        copies = round(millions * 1e6 / len(ids))
        with (folder / "indexed.bin").open("wb") as file:
            file.writelines([ids.tobytes()] * copies)
        (folder / "indexed.idx").write_bytes(index_of(np.tile(lengths, copies), ids.dtype))
        (folder / "bare.bin").hardlink_to(folder / "indexed.bin")

    return made(f"tokens-{millions}-{mean}", write)


def slices(path: str) -> dict[str, float]:
    import torch

    torch.set_num_threads(1)
    ids = np.memmap(path, np.uint16, "r")  # nanoGPT maps it anew for each batch, which is slower

    def batch() -> tuple[torch.Tensor, ...]:
        starts = torch.randint(len(ids) - LENGTH, (ROWS,)).tolist()
        return tuple(
            torch.stack([torch.from_numpy(ids[at : at + LENGTH].astype(np.int64)) for at in each])
            for each in (starts, [at + 1 for at in starts])
        )

    batch()
    began = time.perf_counter()
    tokens = sum(batch()[0].numel() for _ in range(len(ids) // (LENGTH * ROWS)))
    return {"speed": tokens / (time.perf_counter() - began) / 1e6}


def ours(path: str, options: dict[str, Any]) -> dict[str, float]:
    import streamtext as st

    list(st.language_model_pipeline(st.from_iterable([{"input_ids": [1, 2]}])))  # the kernels
    began = time.perf_counter()
    pipe = st.language_model_pipeline(path, length=LENGTH, batch_size=ROWS, **options)
    tokens = sum(batch["input_ids"].numel() for batch in st.DataLoader(pipe))
    seconds = time.perf_counter() - began
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return {"speed": tokens / seconds / 1e6, "peak": int(peak) * 1024 / 1e6}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=200, help="of tokens in the corpus")
    parser.add_argument("--runs", type=int, default=3, help="runs of each contender")
    given = parser.parse_args()
    run = partial(in_new_process, "benchmarks.token_files:ours", cores=1)
    indexed = corpus(given.millions, 700) / "indexed.bin"
    bare = indexed.with_name("bare.bin")
    contenders = {
        "memory map": partial(in_new_process, "benchmarks.token_files:slices", bare, cores=1),
        "Megatron's index": partial(run, indexed, {}),
        "bare ids, divided at eos": partial(run, bare, {"dtype": "uint16", "eos": EOS}),
        "bare ids, in whole rows": partial(run, bare, {"dtype": "uint16"}),
    }
    found = interleaved(contenders, given.runs)
    peer = found.pop("memory map")["speed"]
    report("memory map: million tokens a second", peer)
    for name, figures in found.items():
        report(f"{name}: million tokens a second", figures["speed"])
        report("  times the memory map's", figures["speed"] / peer, least=2)
    # With documents of 40 ids, the index is a quarter of the size of the data.
    small, large = (
        run(corpus(given.millions * times // 2, 40) / "indexed.bin", {})["peak"]
        for times in (1, 10)
    )
    report("short documents: peak MB", small)
    report("  at ten times the size, as a multiple", large / small, most=1.1)
