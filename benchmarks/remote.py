"""An epoch over HTTP with and without latency, and the first batch from 10,000 local shards."""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import streamtext as st
from streamtext._sources.files import list_files, stores_for

from .common import ROOT, WORK, arguments, interleaved, made, plain_csv

READERS = {
    "csv": partial(st.read_csv, types={"label": int}),
    "parquet": st.read_parquet,
    "jsonl.gz": partial(st.read_jsonl, columns=["label", "text"]),
}
LATENCY = 50  # milliseconds
SHARD_SIZE = 700_000  # so that 100 shards fill a window, as 10,000 do


def write(table: pa.Table, kind: str, path: Path) -> None:
    if kind == "csv":
        pyarrow.csv.write_csv(table, path)
    elif kind == "parquet":
        pq.write_table(table, path)
    else:
        with pa.output_stream(path, compression="gzip") as file:
            for rows in table.to_batches(10_000):
                lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows.to_pylist())
                file.write("".join(lines).encode())


def shards(name: str, table: pa.Table, kind: str, count: int) -> list[Path]:
    """A folder of `count` hard links to one file, so that it takes little time and disk."""

    def fill(folder: Path) -> None:
        folder.mkdir()
        first, *others = (folder / f"{number:05}.{kind}" for number in range(count))
        write(table, kind, first)
        for other in others:
            os.link(first, other)

    return sorted(made(f"remote/{name}-{len(table)}-x{count}-{kind}", fill).iterdir())


@contextmanager
def server() -> Iterator[str]:
    command = [sys.executable, ROOT / "benchmarks/range_server.py", WORK]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


def job(rows: st.DataPipe, vocab: st.Vocab, workers: int = 0) -> st.DataLoader:
    ids = rows.tokenize("text").to_ids("text", vocab)
    return st.DataLoader(ids.shuffle().bucket_by_length("text", 64).pad("text"), workers)


def epoch(kind: str, paths: list[str], vocab: st.Vocab, workers: int, url: str) -> dict[str, float]:
    """From building the pipe, so that the listing counts."""
    before = int(urlopen(f"{url}/sent").read())
    began = time.perf_counter()
    rows = sum(len(batch["label"]) for batch in job(READERS[kind](paths), vocab, workers))
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "rows": rows, "bytes": int(urlopen(f"{url}/sent").read()) - before}


def epochs(
    name: str, table: pa.Table, size: int, count: int, vocab: st.Vocab, runs: int, kinds: list[str]
) -> None:
    print(
        f"An epoch over {count} files, {size * count / 1e6:.0f} MB as CSV, in those MB per second"
    )
    print(f"{'':10}{'workers':>8}{'local':>8}{'0 ms':>8}{f'{LATENCY} ms':>8}  ratio, bytes fetched")
    with server() as url:
        for kind in kinds:
            files = shards(name, table, kind, count)
            stored = sum(file.stat().st_size for file in files)
            places = {"local": WORK, "near": f"{url}/0", "far": f"{url}/{LATENCY}"}
            paths = {
                place: [f"{root}/{file.relative_to(WORK)}" for file in files]
                for place, root in places.items()
            }
            next(iter(job(READERS[kind](paths["near"][:1]), vocab)))  # imports and kernels
            for workers in (0, 2):
                run = partial(epoch, kind, vocab=vocab, workers=workers, url=url)
                found = interleaved({place: partial(run, paths[place]) for place in places}, runs)
                assert {each["rows"] for each in found.values()} == {len(table) * count}
                speeds = [size * count / 1e6 / each["seconds"] for each in found.values()]
                print(
                    f"{kind:10}{workers:8}{''.join(f'{speed:8.0f}' for speed in speeds)}"
                    f"  {speeds[2] / speeds[1]:.0%} (target 70% or more),"
                    f" {found['far']['bytes'] / stored:.3f} x (target 1.1 or less)",
                    flush=True,
                )


def first_batch(kind: str, folder: Path, vocab: st.Vocab) -> dict[str, float]:
    began = time.perf_counter()
    list_files(stores_for(folder, None))
    listed = time.perf_counter()
    batches = iter(job(READERS[kind](folder), vocab))
    next(batches)
    return {"listing": listed - began, "seconds": time.perf_counter() - listed}


def many_shards(name: str, table: pa.Table, count: int, vocab: st.Vocab, runs: int) -> None:
    print(f"The first shuffled batch from local shards of {SHARD_SIZE // 1000} KB, in seconds")
    for kind in ("csv", "parquet"):
        folders = {str(n): shards(name, table, kind, n)[0].parent for n in (100, count)}
        contenders = {n: partial(first_batch, kind, path, vocab) for n, path in folders.items()}
        few, many = interleaved(contenders, runs).values()
        print(
            f"{kind:10}100 shards: {few['seconds']:.2f}; {count:,} shards: {many['seconds']:.2f},"
            f" of which listing {many['listing']:.2f}"
            f" (target {2 * few['seconds'] + many['listing']:.2f} or less)"
        )


def main() -> None:
    parser = arguments(__doc__)
    parser.set_defaults(runs=2)
    parser.add_argument("--megabytes", type=int, default=400, help="at least this much, as CSV")
    parser.add_argument("--formats", nargs="*", choices=list(READERS), default=list(READERS))
    parser.add_argument("--shards", type=int, default=10_000)
    args = parser.parse_args()
    path = plain_csv(args.corpus)
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    table, size = pyarrow.csv.read_csv(path, parse_options=options), path.stat().st_size
    vocab = READERS["csv"](path).tokenize("text").build_vocab("text", specials=["<unk>", "<pad>"])
    count = math.ceil(args.megabytes * 1e6 / size)
    epochs(path.stem, table, size, count, vocab, args.runs, args.formats)
    shard = table.take(list(range(0, len(table), max(size // SHARD_SIZE, 1))))
    many_shards(path.stem, shard, args.shards, vocab, max(args.runs, 5))


if __name__ == "__main__":
    main()
