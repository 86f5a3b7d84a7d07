"""What resuming and many ranks cost: time, bytes read, state size, bookkeeping and fillers."""

import gzip
import json
import statistics
import time
from collections import Counter
from functools import partial
from itertools import islice

import numpy as np
import psutil
import torch.distributed as dist

import streamtext as st
from streamtext._runtime.epoch import Epoch
from streamtext._runtime.plan import Plan, default_sizes
from streamtext._runtime.ranks.exchange import Exchange, Ranks
from streamtext._runtime.state import LanePosition, Position
from streamtext._runtime.work import Workers
from streamtext._sources.base import BLOCKS_PER_WINDOW
from streamtext._sources.files import WINDOW_SIZE
from streamtext._stages.step import new_counts
from tests.ranks import on_ranks

from .common import arguments, interleaved, made, plain_csv

BATCH_SIZE = 64


def words(path, **options):
    return st.read_csv(path, types={"label": int}, **options).tokenize("text")


def job(path, vocab, **options):
    ids = words(path, **options).to_ids("text", vocab)
    return ids.shuffle().bucket_by_length("text", BATCH_SIZE).pad("text")


def resume_time(path, vocab, runs):
    loader = st.DataLoader(job(path, vocab))
    states = [loader.state_dict() for step, _ in enumerate(loader) if step % 50 == 0]

    def first_batch(share):
        began = time.perf_counter()
        restored = st.DataLoader(job(path, vocab))
        restored.load_state_dict(states[int(share * len(states))])
        batches = iter(restored)
        next(batches)
        return {"seconds": time.perf_counter() - began}

    times = interleaved({share: partial(first_batch, share) for share in (0.1, 0.9)}, 2 * runs + 1)
    early, late = (times[share]["seconds"] for share in (0.1, 0.9))
    print(f"first batch after a resume: {early:.2f} s at 10%, {late:.2f} s at 90%")
    print(f"  ratio {late / early:.2f} (target: at most 1.5)")


def bytes_read(path, vocab):
    def one_rank():
        list(st.from_iterable(["load the kernels"]).tokenize("text").to_ids("text", vocab))
        loader, process = st.DataLoader(job(path, vocab)), psutil.Process()
        before = process.io_counters().read_chars  # as the operating system counts them
        for _ in loader:
            pass
        return process.io_counters().read_chars - before

    ratio = sum(on_ranks(4, one_rank, timeout=600)) / path.stat().st_size
    print(f"bytes read by 4 ranks: {ratio:.3f} times the corpus (target: at most 1.1)")


def state_size(path, vocab):
    """With small windows, so that one process can hold 64 lanes."""

    def write_shards(folder):
        folder.mkdir()
        rows = st.read_csv(path)
        lines = [json.dumps({**row, "label": int(row["label"])}) + "\n" for row in rows]
        for number in range(256):
            data = gzip.compress("".join(lines[number::256]).encode(), 1)
            (folder / f"train-{number:05}-of-00256.jsonl.gz").write_bytes(data)

    shards = st.read_jsonl(made(f"{path.stem}-shards", write_shards), window_size=1 << 18)
    compressed = shards.tokenize("text").to_ids("text", vocab).shuffle()
    for name, pipe in [
        ("one CSV file", job(path, vocab, window_size=1 << 18)),
        ("256 gzip shards", compressed.bucket_by_length("text", BATCH_SIZE).pad("text")),
    ]:
        loader = st.DataLoader(pipe, lanes=64)
        size = max(len(json.dumps(loader.state_dict())) for _ in islice(loader, 0, 1000, 50))
        print(f"state at 64 lanes, {name}: {size:,} bytes (target: under 4,000)")


class CountingStore:
    def __init__(self):
        self.store, self.calls = dist.HashStore(), Counter()

    def __getattr__(self, name):
        self.calls[name] += 1
        return getattr(self.store, name)


def bookkeeping(runs):
    """A real epoch on the last rank, whose store says that the others have a few steps more."""
    rows = [{"id": number} for number in range(16 * 2048)]
    recipe = st.from_iterable(rows, sharded=True, window_size=2048).shuffle().batch(4)._recipe

    def one_epoch(world):
        store, ranks = CountingStore(), Ranks(world - 1, world)
        store.store.add("finished", world - 1)
        store.store.set("most", str(len(rows) // 4 + 100))
        start = Position(sizes=default_sizes(recipe), lanes=(LanePosition(),) * world)
        plan, workers = Plan(recipe, start.sizes, 0, world), Workers(recipe)
        began = time.process_time()
        epoch = Epoch(plan, start, ranks, Exchange(store, ranks, 10), "fill", new_counts())
        steps = sum(1 for _ in epoch.run(workers))
        seconds = time.process_time() - began
        workers.close()
        return {"calls": store.calls.total() / steps, "seconds": seconds / steps}

    print("one rank's work for each step (target: no growth with the number of ranks)")
    contenders = {world: partial(one_epoch, world) for world in (4, 64, 1024)}
    for world, each in interleaved(contenders, runs).items():
        calls, micros = each["calls"], each["seconds"] * 1e6
        print(f"  {world:5,} ranks: {calls:.4f} calls to the store, {micros:.0f} us of CPU in all")


def filler_share(path, ranks=1024, windows=16):
    """Each lane's windows are drawn from the corpus's own blocks, as a shuffled epoch's are."""
    block_size = WINDOW_SIZE // BLOCKS_PER_WINDOW
    source = st.read_csv(path)._recipe.branches[0].source
    whole = np.flatnonzero(source.runs(block_size) == block_size).tolist()
    rows = [len(block.decode().rows) for run in whole for block in source.read(run, block_size)]
    shares = []
    for seed in range(9):
        drawn = np.random.default_rng(seed).choice(rows, (ranks, windows, BLOCKS_PER_WINDOW))
        steps = np.ceil(drawn.sum(axis=2) / BATCH_SIZE).sum(axis=1)
        shares.append(1 - steps.mean() / steps.max())
    print(
        f"rows in a block: {min(rows):,} to {max(rows):,}, {np.std(rows) / np.mean(rows):.0%} s.d."
    )
    print(
        f"fillers at {ranks:,} ranks and {windows} windows a lane:"
        f" {statistics.median(shares):.2%} of steps (target: under 2%)"
    )


def main():
    parser = arguments(__doc__)
    parser.add_argument("--megabytes", type=int, default=2000, help="size of the large file")
    parts = ["time", "bytes", "state", "bookkeeping", "fillers"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    small = plain_csv(args.corpus)
    vocab = words(small).build_vocab("text", max_tokens=50_000, specials=["<unk>", "<pad>"])
    if {"time", "bytes"} & set(args.only):
        large = plain_csv(args.corpus, -(-args.megabytes * 10**6 // small.stat().st_size))
        print(f"the large file has {large.stat().st_size / 1e6:,.0f} MB")
    run = {
        "time": lambda: resume_time(large, vocab, args.runs),
        "bytes": lambda: bytes_read(large, vocab),
        "state": lambda: state_size(small, vocab),
        "bookkeeping": lambda: bookkeeping(args.runs),
        "fillers": lambda: filler_share(small),
    }
    for part in args.only:
        run[part]()


if __name__ == "__main__":
    main()
