"""What `benchmarks.subword` runs.

A contender is given a tokenizer.json, and returns a function that prepares an epoch over a CSV
file. The epoch yields ids, either flat or as a padded matrix, with each row's length.
"""

import gc
import json
import time
from functools import cache, partial
from itertools import chain
from operator import attrgetter
from pathlib import Path

import numpy as np

from .subword import read_texts

BATCH = 64
CHUNK = 2048  # texts in each call. `tokenizers` gains by staying in the cache
POOL = 100 * BATCH  # rows that `datasets` sorts by length at a time


texts_in = cache(read_texts)


def measure_all(jobs, digits):
    return [measure(*job, digits) for job in jobs]


def measure(contender, tokenizer, corpus, digits):
    began = time.perf_counter()
    prepare = CONTENDERS[contender](tokenizer)
    if prepare is None:
        return None
    for _ in prepare(digits)():
        pass
    setup = time.perf_counter() - began
    epoch = prepare(corpus)
    gc.collect()
    cpu, ids = timed(epoch)
    result = {"cpu": cpu, "ids": ids, "setup": setup}
    if contender == "streamtext":
        result["again"], again = timed(epoch)
        assert again == ids
    return result | {"megabytes": megabytes_in(corpus)}


@cache
def megabytes_in(corpus):
    return sum(len(text.encode()) for text in texts_in(corpus)) / 1e6


def timed(epoch):
    """CPU seconds, and a checksum that goes by each id's place in its row, in any order of rows."""
    count = total = checking = 0
    cpu = time.process_time()
    for batch in epoch():
        paused = time.thread_time()
        ids, lengths = map(np.asarray, batch)
        if ids.ndim == 2:
            ids = ids[np.arange(ids.shape[1]) < lengths[:, None]]
        places = np.arange(len(ids)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        count, total = count + len(ids), total + int(ids.astype(np.int64) @ (places + 1))
        checking += time.thread_time() - paused
    return time.process_time() - cpu - checking, [count, total]


def encoder(path):
    """A function from a list of texts to rows of ids, in each version's quickest form."""
    import tokenizers

    config = json.loads(Path(path).read_bytes()) | {"padding": None, "truncation": None}
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(config))
    if hasattr(tokenizer, "compile"):
        compiled, ids = tokenizer.compile(), attrgetter("ids_dlpack")
        encode = partial(compiled.encode_batch, encode_special_tokens=True)
        return lambda texts: list(map(np.from_dlpack, map(ids, encode(texts))))
    tokenizer.encode_special_tokens = True
    return lambda texts: [each.ids for each in tokenizer.encode_batch_fast(texts)]


def flat(rows):
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    if isinstance(rows[0], list):
        return np.fromiter(chain.from_iterable(rows), np.int32), lengths
    return np.concatenate(rows), lengths


def bare(tokenizer):
    encode = encoder(tokenizer)

    def prepare(path):
        texts = texts_in(path)
        return lambda: (flat(encode(texts[at : at + CHUNK])) for at in range(0, len(texts), CHUNK))

    return prepare


def gigatoken(tokenizer):
    """Its ids are not checked. It adds no special tokens, and passes over some pre-tokenizers."""
    import awkward as ak
    from gigatoken import Tokenizer

    try:
        engine = Tokenizer(tokenizer)
    except Exception:  # it names no class for what it cannot load
        return None

    def encode(texts):
        rows = engine.encode_batch(texts, parallel=False).layout
        return rows.content.data, np.diff(rows.offsets.data)

    def prepare(path):
        texts = texts_in(path)
        chunks = [ak.Array(texts[at : at + CHUNK]) for at in range(0, len(texts), CHUNK)]
        return lambda: map(encode, chunks)

    return prepare


def streamtext(tokenizer, engine="auto"):
    import streamtext as st
    from streamtext._text.subword import engine_of

    loaded = engine_of(tokenizer)  # once, for both the digits and the corpus

    def prepare(path):
        pipe = st.read_csv(path).tokenize("text", loaded, engine=engine).shuffle()
        loader = st.DataLoader(pipe.bucket_by_length("text", BATCH).pad("text"))
        return lambda: ((batch["text"], batch["text_lengths"]) for batch in loader)

    return prepare


def datasets(tokenizer):
    """Streaming in Arrow format, shuffled by its buffer, then sorted and padded in NumPy."""
    import torch
    from datasets import IterableDataset

    encode, rng = encoder(tokenizer), np.random.default_rng(0)

    def batches(rows):
        for table in rows.iter(POOL):
            ids, lengths = flat(encode(table["text"].to_pylist()))
            starts, order = np.cumsum(lengths) - lengths, np.argsort(lengths)
            for at in rng.permutation(range(0, len(order), BATCH)):
                chosen = order[at : at + BATCH]
                places = np.arange(lengths[chosen].max())
                cells = ids.take(starts[chosen, None] + places, mode="clip")
                padded = np.where(places < lengths[chosen, None], cells, np.int64(0))
                yield torch.from_numpy(padded), lengths[chosen]

    def prepare(path):
        rows = IterableDataset.from_csv(path, keep_default_na=False)
        return partial(batches, rows.with_format("arrow").shuffle(0, buffer_size=10_000))

    return prepare


CONTENDERS = {
    "streamtext": streamtext,  # and a second epoch
    "once": streamtext,
    "reference": partial(streamtext, engine="reference"),
    "bare": bare,
    "gigatoken": gigatoken,
    "datasets": datasets,
}
