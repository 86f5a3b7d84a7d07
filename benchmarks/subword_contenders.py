"""What `benchmarks.subword` runs, each in a process of its own.

A contender is given an engine, and returns a function that prepares an epoch over a folder. The
epoch yields arrays of ids, which may be padded with the end token.
"""

import gc
import time
from itertools import chain
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .subword import GIGA, NEW, OLD

END, LENGTH, BATCH = 50256, 1024, 8
# Texts in each call. gigatoken's calls cost much, and `tokenizers` gains by staying in cache.
CHUNKS = {GIGA: 16384, NEW: 2048, OLD: 2048, None: 2048}


def measure(function, engine, vocabulary, digits, corpus, *more):
    began = time.perf_counter()
    prepare = globals()[function](engine, vocabulary, *more)
    for _ in prepare(Path(digits)):
        pass
    epoch = prepare(Path(corpus))
    gc.collect()
    first, count, total, checking = None, 0, 0, 0.0
    ready, cpu = time.perf_counter(), time.process_time()
    for batch in epoch:
        first, paused = first or time.perf_counter() - ready, time.thread_time()
        ids = np.asarray(batch)
        ends = int(np.count_nonzero(ids == END))
        count, total = count + ids.size - ends, total + int(ids.sum(dtype=np.int64)) - ends * END
        checking += time.thread_time() - paused
    cpu = time.process_time() - cpu - checking
    return {"cpu": cpu, "first": first, "setup": ready - began, "tokens": [count, total]}


def encoder(engine, vocabulary):
    """A function from Arrow strings to the engine's input, and one from that to rows of ids."""
    if engine == GIGA:
        import awkward as ak
        import gigatoken

        tokenizer = gigatoken.Tokenizer(vocabulary)
        return (
            lambda texts: ak.from_arrow(texts.cast(pa.large_string())),
            lambda texts: tokenizer.encode_batch(texts, parallel=False),
        )
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(vocabulary)
    assert hasattr(tokenizer, "compile") == (engine == NEW)
    if engine == NEW:
        encode, ids = tokenizer.compile().encode_batch, attrgetter("ids_dlpack")
        return pa.Array.to_pylist, lambda texts: list(map(np.from_dlpack, map(ids, encode(texts))))
    return pa.Array.to_pylist, lambda texts: [e.ids for e in tokenizer.encode_batch_fast(texts)]


def flat(rows):
    if not isinstance(rows, list):
        return rows.layout.content.data
    if isinstance(rows[0], list):
        return np.fromiter(chain.from_iterable(rows), np.int32)
    return np.concatenate(rows)


def chunks(folder, engine):
    file = pq.ParquetFile(folder / "texts.parquet")
    for rows in file.iter_batches(CHUNKS[engine], use_threads=False):
        yield rows["text"]


def reading(engine, vocabulary):
    return lambda folder: ([] for _ in chunks(folder, engine))


def bare(engine, vocabulary):
    """From texts in memory, already in the form that the engine takes, to flat ids."""
    convert, encode = encoder(engine, vocabulary)
    return lambda folder: (
        flat(encode(texts)) for texts in list(map(convert, chunks(folder, engine)))
    )


def streamtext(engine, vocabulary, cache=None, shuffle=False):
    import streamtext as st

    tokenizer = vocabulary
    if engine == GIGA:
        import gigatoken

        tokenizer = gigatoken.Tokenizer(vocabulary)

    def prepare(folder):
        pipe = st.read_parquet(folder).tokenize("text", tokenizer).add_tokens("text", eos=END)
        pipe = pipe.cache(cache) if cache else pipe
        pipe = pipe.shuffle() if shuffle else pipe
        loader = st.DataLoader(pipe.pack("text", LENGTH).batch(BATCH))
        return (batch["text"] for batch in loader)

    return prepare


def datasets(engine, vocabulary):
    """Streaming in Arrow format, with a batched map that tokenizes and packs in NumPy."""
    import torch
    from datasets import IterableDataset

    convert, encode = encoder(engine, vocabulary)

    def pack(table):
        rows = encode(convert(table["text"].combine_chunks()))
        ends = np.cumsum(list(map(len, rows))) if engine != GIGA else rows.layout.offsets.data[1:]
        ids = np.insert(flat(rows), ends, END).astype(np.int64, copy=False)
        ids = np.pad(ids, (0, -len(ids) % LENGTH), constant_values=END)
        return pa.table({"ids": pa.FixedSizeListArray.from_arrays(ids, LENGTH)})

    def batches(packed):
        # Slicing tensors is several times faster than asking for each batch.
        for table in packed.iter(BATCH * 16):
            ids = table["ids"].combine_chunks().flatten().to_numpy()
            yield from torch.tensor(ids).view(-1, LENGTH).split(BATCH)

    def prepare(folder):
        size = CHUNKS[engine]
        rows = IterableDataset.from_parquet(str(folder / "texts.parquet"), batch_size=size)
        rows = rows.with_format("arrow")
        return batches(rows.map(pack, batched=True, batch_size=size, remove_columns="text"))

    return prepare


def zephon(engine, vocabulary):
    """Its own stages, with the engine dressed as the transformers tokenizer that they expect."""
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    _, encode = encoder(engine, vocabulary)

    class Tokenizer:
        name_or_path, pad_token, eos_token = "gpt2", "<|endoftext|>", "<|endoftext|>"
        bos_token_id = eos_token_id = pad_token_id = END

        def __call__(self, texts, **options):
            return {"input_ids": [row.tolist() for row in encode(texts)]}

    def batches(folder):
        dataset = Dataset.from_path("texts", str(folder))
        pipeline = (
            Pipeline(
                StaticMixtureWorkSource([dataset], {"texts": 1.0}, exhausted_policy="redistribute")
            )
            .tokenize(Tokenizer(), field="text", add_attention_mask=False, special_tokens="eos")
            # Without a cap on the sequences, it drops the last row.
            .pack_flat(
                LENGTH,
                algorithm="wrap",
                max_sequences_per_bin=LENGTH,
                pad_token_id=END,
                emit_positions=False,
            )
            .batch(BATCH, drop_last=False)
            .options(runner="inline", auto_validation="off")
        )
        for batch in pipeline:
            yield batch.to_training()["input_ids"]

    return batches
