"""Speed against cores: one process on n cores, beside n separate processes on a core each.

Every run is a fork of one process that has loaded the tokenizer and made a pass over a few digits.
So each meets every word for the first time, and set-up is timed for none. A run is timed by the
clock, from the call that reads the file to the last batch or the result. Each separate process
does the whole job, they start together, and their speeds are added. It needs an idle machine.

Then come the shares of the job's CPU time that more cores cannot divide. The largest bounds the
curve on a larger machine. It is only a bound, as threads also lose time in handing over the GIL.
"""

import gc
import multiprocessing
import os
import resource
import statistics
import tempfile
import threading
import time
from collections import Counter
from functools import partial

import streamtext as st
from streamtext._text.subword import engine_of

from .common import arguments, interleaved, plain_csv, report
from .subword import csv_of
from .subword_styles import ON_HUB

CORES = sorted(os.sched_getaffinity(0))
FORK = multiprocessing.get_context("fork")
SERIAL = {
    "MainThread": "calling",
    "prefetch": "batching",
    "ordering": "ordering",
}
PAUSE = 0.001  # seconds between two looks at the GIL


def rows_in(loader, column="text"):
    return sum(len(batch[column]) for batch in loader)


def batches(rows, tokenizer, workers=0):
    ids = rows.tokenize("text", tokenizer).shuffle()
    return rows_in(st.DataLoader(ids.bucket_by_length("text", 64).pad("text"), workers))


def processes(rows, tokenizer):
    cores = len(os.sched_getaffinity(0))
    return batches(rows, tokenizer, cores if cores > 1 else 0)


def unshuffled(rows, tokenizer):
    ids = rows.tokenize("text", tokenizer, max_length=512)
    return rows_in(st.DataLoader(ids.batch(64).pad("text")))


def packed(rows, tokenizer):
    ids = rows.select("text").tokenize("text", tokenizer).shuffle()
    return rows_in(st.DataLoader(ids.pack("text", 1024, labels=True, position_ids=True).batch(8)))


def vocabulary(rows, tokenizer):
    return len(rows.tokenize("text", "basic_english").build_vocab("text", progress=False))


def conversion(rows, tokenizer):
    """With small shards, so that the corpus fills several, as a large one would."""
    with tempfile.TemporaryDirectory() as folder:
        ids = rows.tokenize("text", tokenizer)
        return ids.write_parquet(folder, shard_size=4 << 20, progress=False)


JOBS = {f.__name__: f for f in (batches, processes, unshuffled, packed, vocabulary, conversion)}


def forked(measure, job, groups):
    """What `measure(job)` gives in a process on each group of cores, all at the same time."""
    results = FORK.Queue()
    start = FORK.Barrier(len(groups))

    def run(cores):
        os.sched_setaffinity(0, cores)
        start.wait()
        results.put(measure(job))

    children = [FORK.Process(target=run, args=(cores,)) for cores in groups]
    for child in children:
        child.start()
    for child in children:
        child.join()
        assert child.exitcode == 0
    return [results.get() for _ in children]


def timed(job):
    began = time.perf_counter()
    result = job()
    seconds = time.perf_counter() - began
    return seconds, result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def speed(job, groups):
    seconds, results, peaks = zip(*forked(timed, job, groups), strict=True)
    [result] = set(results)
    return {"speed": sum(1 / each for each in seconds), "result": result, "peak": max(peaks)}


def thread_shares(job):
    """Of the CPU time of the process and its children, by the name of the thread."""
    spent = Counter()
    run = threading.Thread.run

    def counted(thread):
        run(thread)
        spent[thread.name.removeprefix("streamtext-").partition("_")[0]] += time.thread_time()

    threading.Thread.run = counted
    job()
    spent["MainThread"] = time.thread_time()
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    whole = time.process_time() + children.ru_utime + children.ru_stime
    return {name: seconds / whole for name, seconds in spent.items()}


def gil_share(job):
    """The job keeps one core busy, and a thread on another finds how often the GIL is taken.

    That thread gives up its core once to sleep, and again if it then has to wait for the GIL.
    """
    taken = []
    done = threading.Event()

    def look():
        os.sched_setaffinity(0, CORES[1:2])
        while not done.is_set():
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            time.sleep(PAUSE)
            taken.append(resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before > 1)

    looking = threading.Thread(target=look)
    looking.start()
    job()
    done.set()
    looking.join()
    return statistics.mean(taken)


def curve(name, job, megabytes, runs):
    counts = sorted({1, len(CORES), *(2**n for n in range(len(CORES).bit_length()))})
    contenders = {("one", 1): partial(speed, job, [CORES[:1]])}
    for count in counts[1:]:
        contenders["separate", count] = partial(speed, job, [[core] for core in CORES[:count]])
        contenders["one", count] = partial(speed, job, [CORES[:count]])
    found = interleaved(contenders, runs)
    assert len({each["result"] for each in found.values()}) == 1, found
    print(f"\n{name:20}{'MB/s':>8}{'times 1':>9}{'separate, MB/s':>16}{'peak, MiB':>11}")
    for count in counts:
        one = found["one", count]
        apart = found.get(("separate", count), one)["speed"]
        gain = one["speed"] / found["one", 1]["speed"]
        figures = f"{megabytes * one['speed']:8.1f}{gain:9.2f}{megabytes * apart:16.1f}"
        print(f"  cores: {count:<11}{figures}{one['peak']:11.0f}")
    for count in counts[1:]:
        share = found["one", count]["speed"] / found["separate", count]["speed"]
        least = 0.85 if (name, count) == ("batches", 2) else None
        report(f"  on {count} cores, against as many separate processes", share, least)


def bounds(name, job):
    [shares] = forked(thread_shares, job, [CORES])
    for thread, title in SERIAL.items():
        if thread in shares:
            report(f"  % of CPU time on the {title} thread", 100 * shares[thread])
    reading = shares.get("reader", 0) + shares["feeding"]
    report("  % in reading, which is serial within a compressed file", 100 * reading)
    if name == "processes":
        report("  % in the parent's sending and receiving", 100 * shares["worker"])
    elif len(CORES) > 1:
        [share] = forked(gil_share, job, [CORES[:1]])
        report("  % holding the GIL", 100 * share)


def main():
    parser = arguments(__doc__)
    default = ["batches", "vocabulary", "conversion"]
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=default)
    parser.add_argument(
        "--copies",
        type=int,
        help="read the corpus unpacked, and repeated so many times, which flatters the tokenizer",
    )
    args = parser.parse_args()
    from huggingface_hub import hf_hub_download

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    tokenizer = engine_of(hf_hub_download(ON_HUB["BERT"], "tokenizer.json"))
    plain = plain_csv(args.corpus, args.copies or 1)
    digits = csv_of("digits", lambda: ["1 2 3 4 5 6 7 8"] * 2000)

    def run(name, path):
        return JOBS[name](st.read_csv(path), tokenizer)

    for name in args.jobs:
        run("batches" if name == "processes" else name, digits)
        gc.collect()
        job = partial(run, name, plain if args.copies else args.corpus)
        curve(name, job, plain.stat().st_size / 1e6, args.runs)
        bounds(name, job)


if __name__ == "__main__":
    main()
