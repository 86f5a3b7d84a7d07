"""The main job against its peers, in each format and script, and on more cores."""

import gc
import os
import time
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

import streamtext as st

from . import contenders, corpora
from .common import WORK, arguments, in_new_process, interleaved, peer, plain_csv, report

SAMPLE = 200_000  # bytes: enough to load every kernel and lazy import


def epoch(contender: str, vocabulary: str, path: str, sample: str) -> dict[str, float]:
    run = getattr(contenders, contender)(vocabulary)
    return timed(lambda file: sum(1 for _ in run(file)), path, sample)


def epoch_on(core: int, *args: Any) -> dict[str, float]:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[core]])
    return epoch(*args)


def timed(job: Callable[[str], Any], path: str, sample: str) -> dict[str, float]:
    figures = {}
    for name, file in [("start-up", sample), ("seconds", path)]:
        gc.collect()  # or the objects of the imports are scanned in somebody's time
        began = time.perf_counter()
        job(file)
        figures[name] = time.perf_counter() - began
    return figures


def delivered(contender: str, vocabulary: str, path: str) -> list[int]:
    """The rows, the tokens and a checksum of each token with its place in its row."""
    totals = np.zeros(3, np.int64)
    for batch in getattr(contenders, contender)(vocabulary)(path):
        ids = np.asarray(batch["text"])
        real = ids != contenders.PAD
        totals += len(ids), real.sum(), (ids * real * np.arange(1, ids.shape[1] + 1)).sum()
    return totals.tolist()


def parsing(path: str, sample: str) -> dict[str, float]:
    return timed(lambda file: corpora.table_of(Path(file)), path, sample)


def counting(contender: str, path: str, sample: str) -> dict[str, float]:
    def ours(file: str) -> Any:
        return corpora.read(file).tokenize("text").build_vocab("text")

    def counter(file: str) -> Any:
        tokenize, counts = contenders.torchtext_tokenizer(), Counter()
        for _, text in contenders.python_rows(file):
            counts.update(tokenize(text))
        return sorted(counts.items(), key=lambda item: (-item[1], item[0]))

    return timed(ours if contender == "streamtext" else counter, path, sample)


def by_character(text: str) -> list[str]:
    """Runs of one Unicode category, found as a hand-written tokenizer would find them."""
    runs = groupby(text.lower(), lambda character: unicodedata.category(character)[0])
    return ["".join(run) for category, run in runs if category not in "ZC"]


def slow_tokenizer(name: str, vocabulary: str, path: str, sample: str, workers: int) -> Any:
    vocab = st.Vocab.load(vocabulary)
    tokenize = contenders.torchtext_tokenizer() if name == "torchtext's" else by_character

    def job(file: str) -> Any:
        return sum(1 for _ in st.DataLoader(contenders.main_job(file, vocab, tokenize), workers))

    return timed(job, path, sample)


def waiting(vocabulary: str, path: str) -> dict[str, float]:
    """A step that holds the GIL for 1 ms and sleeps for 4, timed from outside the loader."""
    batches = iter(st.DataLoader(contenders.main_job(path, st.Vocab.load(vocabulary))))
    began = time.perf_counter()
    batch = next(batches)
    first = now = time.perf_counter()
    waited = freeing = 0.0
    for following in batches:
        received = time.perf_counter()
        batch = following  # noqa: F841  (frees the one before)
        started = time.perf_counter()
        waited, freeing = waited + received - now, freeing + started - received
        while time.perf_counter() < started + 0.001:
            pass
        time.sleep(0.004)
        now = time.perf_counter()
    took = now - first
    return {"waiting": waited / took, "freeing": freeing / took, "first": first - began}


class Bench:
    def __init__(self, corpus: Path, runs: int) -> None:
        self.corpus, self.runs, self.csv = corpus, runs, plain_csv(corpus)
        self.sample, self.vocabulary = corpora.head(corpus, SAMPLE), corpora.vocabulary(self.csv)
        self.peers = [peer("torchtext", "torchtext==0.6.0", "--no-deps")]

    def job(self, name: str, *args: Any, cores: int | None = 1) -> Callable[[], Any]:
        function = f"benchmarks.speed:{name}"
        return partial(in_new_process, function, *args, cores=cores, paths=self.peers)

    def race(self, jobs: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
        results = interleaved(jobs, self.runs)
        for name, figures in results.items():
            print(f"  {name}: {figures['seconds']:.3f} s (start-up {figures['start-up']:.2f} s)")
        return {name: figures["seconds"] for name, figures in results.items()}

    def epochs(self, suffix: str, *others: str) -> dict[str, Callable[[], Any]]:
        """Timed jobs for the contenders, once they are seen to deliver the same tokens."""
        names = ["streamtext", "per_row_loop", *others]
        path, sample = (corpora.in_format(each, suffix) for each in (self.corpus, self.sample))
        checks = [self.job("delivered", name, self.vocabulary, path, cores=None) for name in names]
        with ThreadPoolExecutor(2) as pool:
            seen = dict(zip(names, pool.map(lambda check: check(), checks), strict=True))
        if any(each != seen["streamtext"] for each in seen.values()):
            raise SystemExit(f"the contenders deliver different tokens: {seen}")
        return {name: self.job("epoch", name, self.vocabulary, path, sample) for name in names}


def main_job(bench: Bench) -> None:
    bench.peers.append(peer("polars", "polars==2.2.0"))
    jobs = bench.epochs("csv", "polars", "datasets")
    longer = ("streamtext", bench.vocabulary, plain_csv(bench.corpus, 10), bench.sample)
    more = {
        "ten copies": bench.job("epoch", *longer),
        "pyarrow": bench.job("parsing", bench.csv, bench.sample),
    }
    took = bench.race(jobs | more)
    ours = took["streamtext"]
    report("CSV against the per-row loop", took["per_row_loop"] / ours, least=25)
    report("the same for each byte of ten copies", 10 * took["per_row_loop"] / took["ten copies"])
    for name in ("polars", "datasets"):
        report(f"against {name}", took[name] / ours, least=1)
    report("share of pyarrow's bare parsing speed", took["pyarrow"] / ours)
    megabytes = bench.csv.stat().st_size / 1e6
    chart({name: megabytes / took[name] for name in jobs}, bench.runs, WORK / "speed.svg")


def another_format(suffix: str, bench: Bench) -> None:
    took = bench.race(bench.epochs(suffix))
    report(
        f"{suffix} against its per-row loop", took["per_row_loop"] / took["streamtext"], least=20
    )


def cores(bench: Bench) -> None:
    args = ("streamtext", bench.vocabulary, plain_csv(bench.corpus, 10), bench.sample)

    def side_by_side() -> Any:
        with ThreadPoolExecutor(2) as pool:
            both = [pool.submit(bench.job("epoch_on", n, *args, cores=2)) for n in (0, 1)]
        return max((each.result() for each in both), key=lambda figures: figures["seconds"])

    jobs = {name: bench.job("epoch", *args, cores=n) for name, n in [("one", 1), ("two", 2)]}
    took = bench.race(jobs | {"side by side": side_by_side})
    report("two cores against one", took["one"] / took["two"], least=1.6)
    report(
        "the machine's limit: a separate job on each core", 2 * took["one"] / took["side by side"]
    )


def vocab(bench: Bench) -> None:
    files = (bench.csv, bench.sample)
    jobs = {name: bench.job("counting", name, *files) for name in ("streamtext", "Counter")}
    took = bench.race(jobs | {"all cores": bench.job("counting", "streamtext", *files, cores=None)})
    report("build_vocab against Counter, one core", took["Counter"] / took["streamtext"], least=15)
    report("build_vocab on all cores against one", took["streamtext"] / took["all cores"])


def scripts(bench: Bench) -> None:
    paths = {
        name: corpora.in_script(bench.corpus, name) for name in ("Cyrillic", "Greek", "Chinese")
    }
    paths["English"] = bench.csv
    took = bench.race(
        {
            name: bench.job("epoch", "streamtext", corpora.vocabulary(path), path, bench.sample)
            for name, path in paths.items()
        }
    )
    speeds = {name: path.stat().st_size / took[name] for name, path in paths.items()}
    for name in list(paths)[:-1]:
        report(f"{name} against English, in bytes", speeds[name] / speeds["English"], least=0.5)


def workers(bench: Bench) -> None:
    args = (bench.vocabulary, corpora.head(bench.corpus, 10_000_000), bench.sample)
    for name in ("torchtext's", "a slower"):
        took = bench.race(
            {f"{n} workers": bench.job("slow_tokenizer", name, *args, n, cores=2) for n in (0, 2)}
        )
        report(
            f"{name} Python tokenizer on 2 workers",
            took["0 workers"] / took["2 workers"],
            least=1.7,
        )


def waits(bench: Bench) -> None:
    job = bench.job("waiting", bench.vocabulary, plain_csv(bench.corpus, 2), cores=None)
    figures = interleaved({"loop": job}, bench.runs)["loop"]
    report("% of a 5 ms step's loop spent waiting", 100 * figures["waiting"], most=2)
    report("% spent freeing the last batch, which any loader's loop does", 100 * figures["freeing"])
    report("seconds to its first batch, which that leaves out", figures["first"])


def chart(speeds: Mapping[str, float], runs: int, path: Path) -> None:
    import matplotlib.pyplot as plt

    names = sorted(speeds, key=speeds.__getitem__)
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7, 2.6), layout="constrained")
    colours = ["#1f6feb" if name == "streamtext" else "#9aa4af" for name in names]
    bars = axes.barh(
        [name.replace("_", " ") for name in names], [speeds[n] for n in names], color=colours
    )
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set_xlabel("MB of CSV a second, to shuffled, bucketed, padded batches, on one core")
    axes.set_title(f"Medians of {runs} interleaved runs, without start-up", loc="left", size=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
    print(f"The chart is in {path}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (main_job, cores, vocab, scripts, workers, waits)}
    parts |= {suffix: partial(another_format, suffix) for suffix in ("parquet", "jsonl", "txt")}
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        parts[name](Bench(options.corpus, options.runs))
