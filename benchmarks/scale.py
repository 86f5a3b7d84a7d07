"""Peak memory and the time to the first batch, as the corpus grows. It writes about 10 GB."""

import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

import streamtext as st

from . import contenders, corpora
from .common import arguments, in_new_process, interleaved, made, plain_csv, report

DISTINCT = 4_000_000


def _peak() -> float:
    """In MB. `ru_maxrss` would include the parent's peak."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def memory(vocabulary: str, path: str, epochs: int) -> dict[str, float]:
    imports = _peak()
    loader = st.DataLoader(contenders.main_job(path, st.Vocab.load(vocabulary)))
    rows = sum(len(batch["label"]) for _ in range(epochs) for batch in loader)
    return {"imports": imports, "peak": _peak(), "rows": rows}


def first_batch(vocabulary: str, path: str) -> dict[str, float]:
    vocab, began = st.Vocab.load(vocabulary), time.perf_counter()
    batches = iter(st.DataLoader(contenders.main_job(path, vocab)))
    next(batches)
    return {"seconds": time.perf_counter() - began}


def counting(path: str, min_freq: int) -> float:
    st.read_csv(path).tokenize("text").build_vocab("text", min_freq=min_freq)
    return _peak()


def _words(distinct: int) -> Path:
    """As many 8-byte words in every case, so that only the number of distinct ones varies."""
    rows = (
        " ".join(f"w{(at + i) % distinct:07}" for i in range(20)) for at in range(0, DISTINCT, 20)
    )
    return made(
        f"words-{distinct}.csv", lambda path: pa.csv.write_csv(pa.table({"text": list(rows)}), path)
    )


def job(name: str, *args: Any) -> Callable[[], Any]:
    return partial(in_new_process, f"benchmarks.scale:{name}", *args)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--megabytes", type=int, default=5000, help="the largest input")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--only", choices=["time", "memory"])
    options = parser.parse_args()
    corpus, csv = options.corpus, plain_csv(options.corpus)
    vocabulary = corpora.vocabulary(csv)
    large, medium, small = (
        max(round(options.megabytes * share * 1e6 / csv.stat().st_size), 1)
        for share in (1, 0.1, 0.01)
    )

    if options.only != "memory":
        jobs = {
            str(n): job("first_batch", vocabulary, plain_csv(corpus, n)) for n in (small, large)
        }
        took = [each["seconds"] for each in interleaved(jobs, options.runs).values()]
        print(f"  first batch: {took[0]:.2f} s and {took[1]:.2f} s")
        report("time to the first batch at 100 times the size", took[1] / took[0], most=1.5)
    if options.only == "time":
        return

    figures = interleaved({"job": job("memory", vocabulary, csv, 1)}, options.runs)["job"]
    report("MB at the peak, beyond the imports", figures["peak"] - figures["imports"], most=500)

    few, many = _words(1000), _words(DISTINCT)
    for title, min_freq in [("counted", DISTINCT), ("kept in the Vocab", 1)]:
        extra = job("counting", many, min_freq)() - job("counting", few, min_freq)()
        report(f"build_vocab: bytes for each distinct token {title}", extra * 1e6 / DISTINCT)

    for suffix in ("csv", "jsonl.gz", "parquet"):
        paths = [corpora.in_format(corpus, suffix, copies) for copies in (medium, large)]
        base = interleaved({"job": job("memory", vocabulary, paths[0], 1)}, options.runs)["job"]
        # These two take minutes, so they run once.
        larger = job("memory", vocabulary, paths[1], 1)()
        longer = job("memory", vocabulary, paths[0], options.epochs)()
        if (larger["rows"] * medium, longer["rows"]) != (
            base["rows"] * large,
            base["rows"] * options.epochs,
        ):
            raise SystemExit(f"rows were lost: {base}, {larger}, {longer}")
        print(f"  {suffix}: {base['peak']:.0f} MB, of which the imports take {base['imports']:.0f}")
        report(
            f"{suffix}: peak memory at 10 times the size", larger["peak"] / base["peak"], most=1.15
        )
        report(f"{suffix}: over {options.epochs} epochs", longer["peak"] / base["peak"], most=1.15)


if __name__ == "__main__":
    main()
