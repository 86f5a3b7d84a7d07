"""The main job, as each library does it: a file to shuffled, bucketed, padded batches of ids.

Each contender takes the vocabulary's file and returns a function from a path to one epoch.
"""

import csv
import importlib.util
import json
import os
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.nn.utils.rnn import pad_sequence

import streamtext as st

from .corpora import read

BATCH_SIZE, UNK, PAD = 64, 0, 1
POOL = 100 * BATCH_SIZE  # the peers sort pools of this many rows, as torchtext did

Epoch = Callable[[str], Iterable[Any]]


def main_job(path: str, vocab: st.Vocab, tokenizer: Any = "basic_english") -> st.DataPipe:
    ids = read(path).tokenize("text", tokenizer).to_ids("text", vocab)
    return ids.shuffle().bucket_by_length("text", BATCH_SIZE).pad("text")


def streamtext(vocabulary: str) -> Epoch:
    vocab = st.Vocab.load(vocabulary)
    return lambda path: st.DataLoader(main_job(path, vocab))


def torchtext_tokenizer() -> Callable[[str], list[str]]:
    """From its one module, as the package's other imports need more than it does."""
    package = importlib.util.find_spec("torchtext").submodule_search_locations[0]
    spec = importlib.util.spec_from_file_location("utils", Path(package, "data", "utils.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.get_tokenizer("basic_english")


def python_rows(path: str) -> Iterator[tuple[int, str]]:
    if path.endswith(".parquet"):
        for rows in pq.ParquetFile(path).iter_batches():
            yield from zip(rows["label"].to_pylist(), rows["text"].to_pylist(), strict=True)
        return
    with open(path, newline="", encoding="utf-8") as file:
        if path.endswith(".csv"):
            csv.field_size_limit(sys.maxsize)
            yield from ((int(label), text) for label, text in islice(csv.reader(file), 1, None))
        elif path.endswith(".jsonl"):
            yield from ((row["label"], row["text"]) for row in map(json.loads, file))
        else:
            yield from ((0, line.removeprefix("\ufeff")) for line in file)  # as read_text does


def _encoder(vocabulary: str) -> Callable[[str], list[int]]:
    tokenize, find = torchtext_tokenizer(), st.Vocab.load(vocabulary).get_stoi().get
    return lambda text: [find(token, UNK) for token in tokenize(text)]


def _pooled(rows: Iterator[tuple[int, list[int]]]) -> Iterator[dict[str, torch.Tensor]]:
    while pool := list(islice(rows, POOL)):
        random.shuffle(pool)
        pool.sort(key=lambda row: len(row[1]))
        batches = [pool[at : at + BATCH_SIZE] for at in range(0, len(pool), BATCH_SIZE)]
        random.shuffle(batches)
        for batch in batches:
            ids = [torch.tensor(row, dtype=torch.int64) for _, row in batch]
            labels = torch.tensor([label for label, _ in batch])
            yield {"label": labels, "text": pad_sequence(ids, True, PAD)}


def per_row_loop(vocabulary: str) -> Epoch:
    encode = _encoder(vocabulary)
    return lambda path: _pooled((label, encode(text)) for label, text in python_rows(path))


def _bucketed(labels: np.ndarray, lists: pa.Array) -> Iterator[dict[str, torch.Tensor]]:
    """Bucket and pad an Arrow column of ids with NumPy, without a loop over rows."""
    ids, offsets = lists.values.to_numpy().astype(np.int64), lists.offsets.to_numpy()
    lengths, rng = np.diff(offsets), np.random.default_rng(0)
    order = rng.permutation(len(lengths))
    order = order[np.argsort(lengths[order], kind="stable")]
    for at in rng.permutation(np.arange(0, len(order), BATCH_SIZE)):
        rows = order[at : at + BATCH_SIZE]
        places = np.arange(lengths[rows[-1]])
        cells = ids.take(offsets[rows, None] + places, mode="clip")
        cells[places >= lengths[rows, None]] = PAD
        yield {"label": torch.from_numpy(labels[rows]), "text": torch.from_numpy(cells)}


def _polars_ids(vocabulary: str) -> Any:
    """An expression from text to ids, exact on any Unicode."""
    import polars as pl

    text = pl.col("text").fill_null("").str.to_lowercase()
    text = text.str.replace_all('"', "", literal=True).str.replace_all("<br />", " ", literal=True)
    tokens = text.str.extract_all(r"[^\s\x1c-\x1f'.,()!?;:]+|['.,()!?]")
    known = pl.List(pl.Enum(st.Vocab.load(vocabulary).get_itos()))
    return tokens.cast(known, strict=False).to_physical().list.eval(pl.element().fill_null(UNK))


def polars(vocabulary: str) -> Epoch:
    import polars as pl

    ids = _polars_ids(vocabulary)

    def epoch(path: str) -> Iterator[Any]:
        rows = pl.read_csv(path, schema={"label": pl.Int64, "text": pl.String}).with_columns(ids)
        return _bucketed(rows["label"].to_numpy(), rows["text"].rechunk().to_arrow())

    return epoch


def datasets(vocabulary: str) -> Epoch:
    """Its fastest documented way: a batched `map` in the Polars format, read out as Arrow."""
    os.environ["HF_HUB_OFFLINE"] = "1"  # or it reports each load to its hub
    from datasets import Features, Value, load_dataset

    ids = _polars_ids(vocabulary)
    features = Features({"label": Value("int64"), "text": Value("string")})

    def epoch(path: str) -> Iterator[Any]:
        options = {"features": features, "na_filter": False, "chunksize": 8 * POOL}
        rows = load_dataset("csv", data_files=path, split="train", streaming=True, **options)
        rows = rows.with_format("polars")
        rows = rows.map(lambda frame: frame.with_columns(ids), batched=True, batch_size=8 * POOL)
        for table in rows.with_format("arrow").iter(8 * POOL):
            yield from _bucketed(table["label"].to_numpy(), table["text"].combine_chunks())

    return epoch
