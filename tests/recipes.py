"""Pipes that stress resuming and ranks in different ways, all over the same rows."""

import gzip
import json
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamtext as st

from .support import WORDS, make_rows, plain, write_csv

COUNT = 240
ROWS = make_rows(COUNT)  # about 12 KB as CSV
VOCAB = st.Vocab(["<unk>", "<pad>", *WORDS])


def write_corpus(folder, rows=ROWS):
    half = len(rows) // 2
    write_csv(folder / "all.csv", rows)
    for name, part in [("first", rows[:half]), ("second", rows[half:])]:
        text = write_csv(folder / f"{name}.csv", part).read_bytes()
        (folder / f"{name}.csv.gz").write_bytes(gzip.compress(text, mtime=0))
    for number in range(12):
        lines = "".join(json.dumps(row) + "\n" for row in rows[number::12])
        (folder / f"shard-{number:02}.jsonl.gz").write_bytes(gzip.compress(lines.encode(), mtime=0))
    pq.write_table(pa.Table.from_pylist(rows), folder / "one-group.parquet")
    return folder


def coarse(pipe):
    """Four blocks to a window. With the usual 64, these tiny windows would be slow to read."""
    pipe._recipe.branches[0].source.block_size = lambda window_size: window_size // 4
    return pipe


def read(folder, name="all.csv", window_size=1536):
    """Eight windows, so two on each of four lanes."""
    return coarse(st.read_csv(folder / name, types={"id": int}, window_size=window_size))


def as_ids(pipe):
    return pipe.tokenize("text", "whitespace").to_ids("text", VOCAB)


def bucketed(pipe):
    return as_ids(pipe).shuffle(3).bucket_by_length("text", 12).pad("text")


def packed(pipe, mode, shuffle=True):
    """A row becomes its id, followed by a -1 for each word."""
    documents = pipe.map(lambda row: {"id": [row["id"]] + [-1] * len(row["text"].split())})
    documents = documents.shuffle(1) if shuffle else documents
    return documents.pack("id", 24, mode=mode, value=-1).batch(6)


def augmented(pipe):
    """Randomness on rows and on batches, and a filter."""
    rows = pipe.map(lambda row, rng: {**row, "noise": rng.random()}, random=True)
    batches = rows.filter(lambda row: row["id"] % 7).shuffle().batch(12)
    return batches.map(lambda batch, rng: {**batch, "draw": rng.random()}, random=True)


def mixed(folder, **options):
    pipes = [as_ids(read(folder, "first.csv")), as_ids(read(folder, "second.csv.gz"))]
    return st.mix(pipes, [3, 1], **{"exhausted": "drain"} | options).shuffle().batch(12).pad("text")


def own_functions(pipe):
    rows = pipe.flat_map(lambda row: [{"id": row["id"]}] * bool(row["id"] % 7)).shuffle()
    windows = rows.map_window(lambda table: table.sort_by("id"))
    return windows.batch_by(
        lambda t, rng: np.array_split(rng.permutation(len(t)), min(3, len(t))), True
    )


RECIPES = {
    "own functions": lambda folder: own_functions(read(folder)),
    "batch": lambda folder: read(folder).batch(11),
    "bucket": lambda folder: bucketed(read(folder)),
    "token budget": lambda folder: (
        as_ids(read(folder)).shuffle().bucket_by_length("text", max_tokens=192).pad("text")
    ),
    "augmented": lambda folder: augmented(read(folder)),
    "pack": lambda folder: packed(read(folder), "concat"),
    "pack in order": lambda folder: packed(read(folder), "concat", shuffle=False),
    "best fit": lambda folder: packed(read(folder), "best_fit"),
    "mix": mixed,
    "mix by tokens": lambda folder: mixed(folder, by="tokens"),
    "cache": lambda folder: as_ids(read(folder, "*.csv.gz")).cache(folder / "cache").batch(12),
    "two gzip files": lambda folder: bucketed(read(folder, "*.csv.gz")),
    "gzip shards": lambda folder: bucketed(
        coarse(st.read_jsonl(folder / "shard-*", window_size=2048))
    ),
    "one row group": lambda folder: bucketed(
        coarse(st.read_parquet(folder / "one-group.parquet", window_size=2048))
    ),
    "iterable": lambda folder: bucketed(coarse(st.from_iterable(ROWS, window_size=32))),
}


def expected_ids(recipe):
    return [
        each for each in range(COUNT) if recipe not in ("augmented", "own functions") or each % 7
    ]


def rows_in(batches):
    """The sorted ids of all the rows, with repeats kept."""
    ids = chain.from_iterable(np.ravel(plain(batch["id"])).tolist() for batch in batches)
    return sorted(each for each in ids if each >= 0)


def through_json(state):
    return json.loads(json.dumps(state))
