"""Token files to shuffled, packed batches on one core, against random slices of a memory map.

The peer takes inputs and targets as nanoGPT does, with no document boundaries. A tuned form of it
keeps its map open and indexes with plain numbers. Memory is an epoch's peak, at two sizes.
"""

import argparse
import re
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import streamtext as st
from streamtext._sources.formats.tokens.megatron import index_of

from .common import in_new_process, interleaved, made, report

EOS = 50256
LENGTH, ROWS = 1024, 12  # nanoGPT's
_PEER_BATCHES = 3000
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


def slices(path: Path, tuned: bool) -> dict[str, float]:
    kept = np.memmap(path, np.uint16, "r")

    def batch() -> list[torch.Tensor]:
        ids = kept if tuned else np.memmap(path, np.uint16, "r")
        starts = torch.randint(len(ids) - LENGTH, (ROWS,))
        starts = starts.tolist() if tuned else starts

        def row(start: Any, shift: int) -> torch.Tensor:
            start = start + shift if shift else start
            return torch.from_numpy(ids[start : start + LENGTH].astype(np.int64))

        return [torch.stack([row(start, shift) for start in starts]) for shift in (0, 1)]

    began = time.perf_counter()
    tokens = sum(batch()[0].numel() for _ in range(_PEER_BATCHES))
    return {"speed": tokens / (time.perf_counter() - began) / 1e6}


def ours(path: Path, **options: Any) -> dict[str, float]:
    """A whole epoch, from building the pipe."""
    began = time.perf_counter()
    pipe = st.language_model_pipeline(path, length=LENGTH, batch_size=ROWS, **options)
    tokens = sum(batch["input_ids"].numel() for batch in st.DataLoader(pipe))
    return {"speed": tokens / (time.perf_counter() - began) / 1e6}


def speeds(folder: str, runs: int) -> dict[str, dict[str, float]]:
    torch.set_num_threads(1)
    list(st.language_model_pipeline(st.from_iterable([{"input_ids": [1, 2]}])))  # the kernels
    path = Path(folder, "bare.bin")
    bare = partial(ours, path, dtype="uint16")
    contenders = {
        "memory map": partial(slices, path, tuned=False),
        "tuned memory map": partial(slices, path, tuned=True),
        "Megatron's index, with boundaries": partial(ours, Path(folder, "indexed.bin")),
        "divided at eos, with boundaries": partial(bare, eos=EOS),
        "inputs and targets alone": partial(bare, attention="none", shift=True),
    }
    return interleaved(contenders, runs)


def peak(folder: str) -> float:
    ours(Path(folder, "indexed.bin"))
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=150, help="of tokens in the corpus")
    parser.add_argument("--runs", type=int, default=3, help="runs of each contender")
    parser.add_argument("--only", choices=["speed", "memory"])
    given = parser.parse_args()
    if given.only != "memory":
        folder = corpus(given.millions, 700)
        found = in_new_process("benchmarks.token_files:speeds", folder, given.runs, cores=1)
        peer = found.pop("memory map")["speed"]
        tuned = found.pop("tuned memory map")["speed"]
        report("memory map: million tokens a second", peer)
        report("  tuned", tuned)
        for name, figures in found.items():
            report(f"{name}: million tokens a second", figures["speed"])
            report("  times the memory map's", figures["speed"] / peer, least=2)
            report("  times the tuned one's", figures["speed"] / tuned)
    if given.only != "speed":
        # With documents of 40 ids, the index is a quarter of the size of the data.
        small, large = (
            in_new_process("benchmarks.token_files:peak", corpus(millions, 40), cores=1)
            for millions in (given.millions, 10 * given.millions)
        )
        report("short documents: peak MB", small)
        report("  at ten times the size, as a multiple", large / small, most=1.1)
