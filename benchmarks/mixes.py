"""Peak memory and the time to the first batch of a mix of 1, 10 and 100 sources, and of many lanes.

With --against, the peer is another git revision, which must give the same batches.
"""

import gzip
import os
import re
import time
import warnings
import zlib
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from . import corpora
from .common import ROOT, arguments, in_new_process, interleaved, made, plain_csv, report
from .revisions import checkout


def shards(corpus: Path, count: int) -> Path:
    """A folder of gzip files, each with the corpus three times."""

    def write(folder: Path) -> None:
        folder.mkdir()
        (folder / "0.csv.gz").write_bytes(gzip.compress(plain_csv(corpus, 3).read_bytes(), 1))
        for number in range(1, count):
            os.link(folder / "0.csv.gz", folder / f"{number}.csv.gz")

    return made(f"{plain_csv(corpus).stem}-shards-{count}", write) / "*.csv.gz"


def _status(file: str, name: str) -> int:
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self", file).read_text())[1])


def measure(path: str, vocabulary: str, sources: int, lanes: int, steps: int) -> dict[str, Any]:
    """Every source reads the same files, each in an order of its own. Weights fall as 1/n."""
    import streamtext as st

    warnings.simplefilter("ignore")
    vocab = st.Vocab.load(vocabulary)
    pipes = [corpora.read(path).tokenize("text").to_ids("text", vocab) for _ in range(sources)]
    mixed = st.mix(pipes, [1 / (n + 1) for n in range(sources)], by="tokens", exhausted="drain")
    list(
        st.from_iterable(["a"])
        .tokenize("text")
        .to_ids("text", vocab)
        .shuffle()
        .pack("text", 4, value=1)
    )
    loader = st.DataLoader(mixed.shuffle().pack("text", 2048, value=1).batch(8), lanes=lanes)
    began, before, batches = time.perf_counter(), _status("io", "rchar"), iter(loader)
    checksum = zlib.crc32(next(batches)["text"].numpy())
    first, read = time.perf_counter() - began, _status("io", "rchar") - before
    for batch in islice(batches, steps):
        checksum = zlib.crc32(batch["text"].numpy(), checksum)
    seconds, peak = time.perf_counter() - began, _status("status", "VmHWM") * 1024 / 1e6
    return {
        "first": first,
        "read": read / 1e6,
        "seconds": seconds,
        "peak": peak,
        "checksum": checksum,
    }


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--against", help="a commit, branch or tag to run as well")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--only", nargs="+", default=[""], help="jobs whose name holds one")
    options = parser.parse_args()
    corpus = options.corpus
    vocabulary = corpora.vocabulary(plain_csv(corpus))
    inputs = {
        "plain": partial(plain_csv, corpus, 10),
        "one gzip file each": partial(shards, corpus, 1),
        "16 gzip files each": partial(shards, corpus, 16),
    }
    jobs = {f"{n} sources, {kind}": (inputs[kind], n, 1) for kind in inputs for n in (1, 10, 100)}
    jobs["64 lanes, plain"] = partial(plain_csv, corpus, 200), 1, 64
    homes = {"this checkout": ROOT}
    if options.against:
        homes[options.against] = checkout(options.against)
    for name, (files, sources, lanes) in jobs.items():
        if not any(word in name for word in options.only):
            continue
        job = "benchmarks.mixes:measure", files(), vocabulary, sources, lanes, options.steps
        runs = {key: partial(in_new_process, *job, paths=[home]) for key, home in homes.items()}
        found = interleaved(runs, options.runs)
        if len({each["checksum"] for each in found.values()}) > 1:
            raise SystemExit(f"{name}: the batches differ")
        for home, figures in found.items():
            print(f"{name}: {home}")
            report("  seconds to the first batch", figures["first"])
            report("  MB read before it", figures["read"])
            report("  seconds in all", figures["seconds"])
            report("  MB at the peak", figures["peak"], most=1500 if lanes == 1 else None)
