"""What release 0.2.0 stored beside plain states, and the forms in which results are compared."""

import hashlib
import json
import warnings
from collections.abc import Mapping

import torch

import streamtext as st
from tests.released import frozen_corpus
from tests.support import plain

from . import v020, v020_builders
from . import v020_functions as own
from .v020 import PIPES, ids, rows, shuffled
from .v020_corpus import BERT, BPE

UNICODE = "14.0.0"  # is part of a cache's key
LONGEST = 100  # characters of a column that is recorded in full


def digest(value):
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def summary(batch):
    """A batch or row, column by column. Long ones give their type, their shape and a digest."""
    result = {name: _column(value) for name, value in batch.items()}
    if extras := getattr(batch, "extras", None):
        result["extras"] = summary(extras)
    return result


def summaries(batches):
    return [summary(batch) for batch in batches]


def _column(value):
    values = plain(value)
    if len(json.dumps(values, separators=(",", ":"))) <= LONGEST:
        return values
    if isinstance(value, torch.Tensor):
        kind = str(value.dtype).removeprefix("torch.")
        shape = "x".join(map(str, value.shape))
        return f"{kind} {shape} {digest(values)}"
    kind = "dict" if isinstance(value, Mapping) else type(value).__name__
    return f"{kind} {len(value)} {digest(values)}"


# The pipes that also saved once a loop had ended. The release wrote most of these as version 1.
BETWEEN_EPOCHS = ("classification", "chat", "split", "mix-named", "compressed-shards-lanes")

# The pipe that saved a state, and the changed one that goes on from it.
CHANGES = {
    "batch-size": ("csv", lambda: shuffled(rows(), 32)),
    "batch-size-unshuffled": ("csv-unshuffled", lambda: rows().batch(32)),
    "batch-size-on-lanes": ("csv-lanes", lambda: shuffled(rows(), 32)),
    "new-stage": ("csv", lambda: shuffled(rows().filter(own.is_even))),
    "pack-length": ("packed-in-order", lambda: ids(rows()).pack("text", 48, labels=True).batch(4)),
    "weights": ("mix-weights", lambda: shuffled(v020.mixed([1, 1]), 32)),
    "sources": ("mix-named", lambda: v020.named({"few": 1, "shards": 2})),
    "builder": (
        "classification-windows",
        lambda: v020_builders.classification(batch_size=24, **v020.WINDOW),
    ),
}
ON_CHANGE = ("repeat", "skip")


def go_on(name, state, on_change):
    """The rest of the epoch in the changed pipe."""
    loader = st.DataLoader(CHANGES[name][1]())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", st.DataWarning)
        loader.load_state_dict(state, on_change=on_change)
        return summaries(loader)


def _frozen(name):
    """A cache's key holds its files' addresses and versions, which here are the same anywhere."""
    return f"{frozen_corpus()}/{name}"


def _cached_csv(folder):
    pipe = st.read_csv(_frozen("rows.csv"), columns=["id", "text"], types={"id": int})
    return ids(pipe).cache(folder)


def _cached_function(folder):
    pipe = st.read_jsonl(_frozen("shard-1.jsonl.gz")).map(own.shout)
    return pipe.cache(folder, key="first", max_size=1 << 20)


def _cached_split(folder):
    pipe = st.read_parquet(_frozen("rows.parquet")).split([0.2, 0.8], by_place=True)[0]
    return pipe.cache(folder)


def _cached_subwords(folder):
    pipe = st.read_jsonl(_frozen("shard-2.jsonl.gz")).split([0.8, 0.2], by="id")[0]
    return pipe.tokenize("text", BERT, max_length=9).cache(folder)


CACHED = {
    "csv": lambda folder: shuffled(_cached_csv(folder)).pad("text"),
    "function": lambda folder: shuffled(_cached_function(folder), 8),
    "split": lambda folder: shuffled(_cached_split(folder), 8),
    "subwords": lambda folder: shuffled(_cached_subwords(folder), 8).pad("text"),
    "json-values": lambda folder: shuffled(st.read_jsonl(_frozen("ragged.jsonl")).cache(folder)),
    "language-model": lambda folder: st.language_model_pipeline(
        _frozen("shard-3.jsonl.gz"), BPE, length=16, cache=folder
    ),
}

_TEXTS = ["w1 w22 w3", "W4 unknown"]
_PAIRS = [
    {"id": 0, "text": "w1 w22 w3 w4", "other": "w5", "label": "art", "score": 0.5},
    {"id": 1, "text": "w6 w7", "other": "w8 w9", "label": "law", "score": 2.0},
]
_WORDS = [{"tokens": ["w1", "w33"], "tags": ["O", "B-LOC"]}, {"tokens": ["w2"], "tags": ["O"]}]
_SIDES = [{"src": "w1 w2", "trg": "w3"}, {"src": "w4", "trg": "w5 w6 w7"}]

# The pipes whose preprocessors were saved, and what each is given.
PREPROCESSED = {
    "classification": _PAIRS,
    "classification-options": _PAIRS,
    "classification-flat": _TEXTS,
    "subword-classification": _TEXTS,
    "subword-classification-pairs": _PAIRS,
    "regression": _TEXTS,
    "multi-label": [{"text": "w1", "label": ["art", "law"]}],
    "translation": _SIDES,
    "translation-options": _TEXTS,
    "seq2seq": _SIDES,
    "tagging": _WORDS,
    "masked-lm": _TEXTS,
    "language-model": _TEXTS,
    "word-stages": _PAIRS,
    "functions": _PAIRS,
    "strided": _PAIRS,
    "aligned": _WORDS,
    "subword-options": _TEXTS,
    "unigram": _TEXTS,
}
FUNCTIONS = [own.add_size, own.shout, own.twice, own.letters, own.add_count]


def preprocessor_of(name):
    return PIPES[name]().preprocessor()


def _ragged():
    return st.read_jsonl(v020.EARLIER / "ragged.jsonl").filter(lambda row: row["id"] < 30)


def _some_ids():
    return ids(rows().filter(lambda row: row["id"] < 60))


# The pipes that were written in each format.
WRITTEN = {
    "ids": lambda: _some_ids().shuffle(1),
    "packed": lambda: _some_ids().pack("text", 32, labels=True),
    "json-values": _ragged,
}
READ_BACK = {"parquet": st.read_parquet, "jsonl": st.read_jsonl}


def written_loader(folder, format):
    return st.DataLoader(shuffled(READ_BACK[format](folder), 4))


def objects():
    """Of every public class that holds data."""
    from streamtext import compat

    words = st.from_iterable(["b a b é"]).tokenize("text", "whitespace")
    other_default = st.Vocab(["a", "<unk>"])
    other_default.set_default_index(0)
    records = [{"x": [5], "y": 1, "name": "a"}, {"x": [6, 7], "y": 0, "name": "b"}]
    pipe = st.from_iterable(records).batch(2).model_inputs("x", labels="y")
    filler = next(iter(pipe))
    filler.is_filler = True
    field = compat.data.Field(lower=True, init_token="<s>")
    field.build_vocab([["a", "b", "a"]])
    return {
        "vocab": words.build_vocab("text", specials=["<unk>", "<pad>"]),
        "vocab-without-default": words.build_vocab("text"),
        "vocab-with-other-default": other_default,
        "batch": next(iter(pipe)),
        "filler": filler,
        "field": field,
        "compat-vocab": compat.vocab.build_vocab_from_iterator([["b", "a", "b"]]),
    }
