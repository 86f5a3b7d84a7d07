"""Parquet to packed GPT-2 batches on one core, beside the bare engines, `datasets` and Zephon.

Each run is a new process, so no engine has seen the words before. Imports, loading the tokenizer
and a first pass over a few digits are set-up, and are timed apart for every contender alike.
"""

import os
import shutil
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from .common import WORK, arguments, in_new_process, interleaved, made, peer, plain_csv

OLD, NEW, GIGA = "tokenizers 0.23", "tokenizers 1.x", "gigatoken"
FAST = [NEW, GIGA]
BARE, OURS, READING = "bare engine", "streamtext", "pyarrow"
CACHED, SHUFFLED = "streamtext, cached", "streamtext, shuffled"


def parquet_folder(name, table, **options):
    """Zephon reads folders."""

    def write(folder):
        folder.mkdir()
        pq.write_table(table, folder / "texts.parquet", **options)

    return made(name, write)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", help="run those whose name holds one of these words")
    args = parser.parse_args()
    from huggingface_hub import hf_hub_download

    vocabulary = hf_hub_download("openai-community/gpt2", "tokenizer.json")
    os.environ |= {"HF_HUB_OFFLINE": "1", "TOKENIZERS_PARALLELISM": "false"}
    csv = plain_csv(args.corpus)
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    table = pyarrow.csv.read_csv(csv, parse_options=options).select(["text"])
    corpus = parquet_folder(f"{csv.stem}-{len(table)}-texts", table)
    # Zephon decodes a whole row group for every few rows that it fetches.
    grouped = parquet_folder(f"{csv.stem}-{len(table)}-grouped", table, row_group_size=1024)
    digits = parquet_folder("digits", pa.table({"text": ["1 2 3 4 5 6 7 8"] * 2000}))
    newer = peer("tokenizers-1", "--no-deps", "tokenizers==1.0.0")
    zephon = peer("zephon", "--no-compile", "zephon==0.2.0")
    cache = WORK / "subword-cache"
    shutil.rmtree(cache, ignore_errors=True)

    def run(function, engine, *more):
        paths = [newer] * (engine == NEW) + [zephon] * (function == "zephon")
        folder = grouped if function == "zephon" else corpus
        job = (function, engine, vocabulary, digits, folder, *more)
        return in_new_process("benchmarks.subword_contenders:measure", *job, cores=1, paths=paths)

    def chosen(contenders):
        words = args.only or [""]
        return {k: v for k, v in contenders.items() if any(w in " ".join(k) for w in words)}

    functions = {BARE: "bare", OURS: "streamtext", "datasets": "datasets"}
    slow = {(name, OLD): partial(run, functions[name], OLD) for name in (BARE, OURS, "datasets")}
    slow["Zephon", NEW] = partial(run, "zephon", NEW)
    fast = {
        (name, engine): partial(run, functions[name], engine)
        for engine in FAST
        for name in (BARE, OURS, "datasets")
    }
    fast[SHUFFLED, GIGA] = partial(run, "streamtext", GIGA, None, True)
    fast[READING, "reading alone"] = partial(run, "reading", None)
    fast[CACHED, OLD] = partial(run, "streamtext", OLD, cache)
    if (CACHED, OLD) in chosen(fast):
        run("streamtext", NEW, cache)  # the same file gives the same key, and this fills it sooner
    results = interleaved(chosen(fast), args.runs) | interleaved(chosen(slow), 1)
    report(results, table["text"].nbytes / 1e6, corpus)


def report(results, megabytes, corpus: Path):
    tokens = {tuple(each["tokens"]) for (name, _), each in results.items() if name != READING}
    assert len(tokens) == 1, f"the contenders gave different tokens: {results}"
    print(f"{corpus.name}: {megabytes:.1f} MB, and {min(tokens)[0]:,} tokens from each contender")
    print(f"{'':40}{'CPU s':>8}{'MB/s':>8}{'first batch, s':>16}{'set-up, s':>11}")
    for (name, engine), each in results.items():
        figures = f"{each['cpu']:8.3f}{megabytes / each['cpu']:8.1f}{each['first']:16.2f}"
        print(f"{name:22}{engine:18}{figures}{each['setup']:11.1f}")
    seconds = {key: each["cpu"] for key, each in results.items()}
    reading = seconds.get((READING, "reading alone"), 0)

    def compare(title, ours, theirs, target, form, extra=0):
        if ours in seconds and theirs in seconds:
            ratio = (seconds[theirs] + extra) / seconds[ours]
            print(f"{title:66}{ratio:8{form}}" + (f"  (target {target:{form}})" if target else ""))

    for engine in (OLD, *FAST):
        pair = (OURS, engine), (BARE, engine)
        compare(f"{engine}: share of its speed on texts in memory", *pair, 0.8, ".0%")
        compare("    and once it too must read the Parquet file", *pair, None, ".0%", reading)
    for engine in FAST:
        title = f"streamtext with gigatoken, times datasets with {engine}"
        compare(title, (OURS, GIGA), ("datasets", engine), 3, ".1f")
    compare(
        f"a cached epoch, times an uncached one with {OLD}", (CACHED, OLD), (OURS, OLD), 100, ".0f"
    )


if __name__ == "__main__":
    main()
