"""A corpus, a model whose results can be worked out for one row, and a way to watch it."""

import gzip
import json
from functools import cache
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from tokenizers import Tokenizer

import streamtext as st
from tests.support import SAMPLES, make_rows, write_csv

TOKENIZER = str(SAMPLES / "tokenizer.json")
ROWS = make_rows(600)
WINDOW = 1 << 16  # bytes, with which one rank has about four windows of eight blocks


class Killed(BaseException):
    pass


def source(folder, kind="csv", rows=ROWS):
    """Written on first use."""
    path = folder / f"rows.{kind}"
    if kind == "csv":
        path.exists() or write_csv(path, rows)
        return st.read_csv(path, types={"id": int}, window_size=WINDOW)
    if kind == "parquet":
        path.exists() or pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=170)
        return st.read_parquet(path, window_size=WINDOW)
    if kind == "jsonl.gz":
        text = "".join(json.dumps(row) + "\n" for row in rows)
        path.exists() or path.write_bytes(gzip.compress(text.encode()))
        return st.read_jsonl(path, window_size=WINDOW)
    assert kind == "files"  # some empty, some tiny and one large
    if not path.exists():
        path.mkdir()
        edges = [0, 0, 3, 4, 400, 400, *range(410, len(rows), 10), len(rows), len(rows)]
        for number, (start, stop) in enumerate(pairwise(edges)):
            text = "".join(json.dumps(row) + "\n" for row in rows[start:stop])
            (path / f"{number:03}.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    return st.read_jsonl(path, window_size=WINDOW)


def batched(rows, size=16):
    return rows.tokenize("text", TOKENIZER).bucket_by_length("text", size).model_inputs("text")


def model(batch):
    ids, mask = batch["input_ids"], batch["attention_mask"]
    return {"vector": torch.stack([(ids * mask).sum(1), mask.sum(1)], 1).float()}


@cache
def ids_of(text):
    return _tokenizer().encode(text).ids


@cache
def _tokenizer():
    return Tokenizer.from_file(TOKENIZER)


def expected(rows=ROWS):
    vectors = ([sum(ids), len(ids)] for ids in (ids_of(row["text"]) for row in rows))
    return [{"vector": vector, "id": row["id"]} for vector, row in zip(vectors, rows, strict=True)]


def stored(folder):
    """As another program reads the shards, in the order of their names."""
    tables = [pq.read_table(path) for path in sorted(folder.glob("*.parquet"))]
    return pa.concat_tables(tables).to_pylist()


class Watched:
    """`model`, noting the rows that it is given. It is killed once it has had `lasts` batches."""

    def __init__(self, lasts=None):
        self.lasts = lasts
        self.ids = []
        self.batches = self.fillers = 0

    def __call__(self, batch):
        if batch.is_filler:
            self.fillers += 1
            return model(batch)
        if self.batches == self.lasts:
            raise Killed
        self.batches += 1
        self.ids += batch.extras["id"].tolist()
        return model(batch)
