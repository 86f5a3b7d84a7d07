"""Two programs as they were written for torchtext, with only the package's name changed."""

import csv
import json
from collections import Counter
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader

import streamtext as st
from streamtext.compat import data, datasets
from streamtext.compat.data.datasets_utils import _RawTextIterableDataset
from streamtext.compat.data.utils import get_tokenizer
from streamtext.compat.utils import unicode_csv_reader
from streamtext.compat.vocab import build_vocab_from_iterator
from tests.recorded import numbers_hash, tokens_hash
from tests.support import SAMPLES, plain


def classification(path, count, class_of, header=False, **options):
    def rows():
        with open(path, encoding="utf-8") as file:
            for row in islice(unicode_csv_reader(file), header, None):
                yield class_of(row[0]), " ".join(row[1:])

    def dataset():
        return _RawTextIterableDataset("news", count, rows())

    tokenizer = get_tokenizer("basic_english")
    vocab = build_vocab_from_iterator((tokenizer(text) for _, text in dataset()), **options)
    vocab.set_default_index(vocab["<unk>"])

    def collate(batch):
        texts = [torch.tensor(vocab(tokenizer(text)), dtype=torch.int64) for _, text in batch]
        offsets = torch.tensor([0, *map(len, texts[:-1])]).cumsum(dim=0)
        return torch.tensor([label - 1 for label, _ in batch]), torch.cat(texts), offsets

    return vocab, DataLoader(dataset(), batch_size=8, shuffle=False, collate_fn=collate)


def test_classification_on_the_samples_equals_the_native_pipe():
    with open(SAMPLES / "topics.csv", encoding="utf-8", newline="") as file:
        labels = [row["label"] for row in csv.DictReader(file)]
    classes = st.Vocab(["none", *sorted(set(labels))])
    vocab, loader = classification(
        SAMPLES / "topics.csv", len(labels), classes.__getitem__, header=True, specials=["<unk>"]
    )
    words = st.read_csv(SAMPLES / "topics.csv").tokenize("text", "basic_english")
    native = words.build_vocab("text", specials=["<unk>"])
    pipe = words.to_ids("text", native).to_ids("label", classes).batch(8).flatten("text")
    assert vocab.get_itos() == native.get_itos()
    assert plain(list(loader)) == plain(
        [(b["label"] - 1, b["text"], b["text_offsets"]) for b in pipe]
    )


@pytest.mark.thorough
@pytest.mark.parametrize("variant", [None, 3])
def test_classification_on_ag_news(shared, variant):
    recorded = json.loads((shared / "reference/ag_news_test.json").read_bytes())
    case = recorded if variant is None else recorded["variants"][variant]
    path = shared / "data/ag_news/test.csv"
    vocab, loader = classification(path, recorded["row_count"], int, **case["kwargs"])
    batches = list(loader)
    labels, texts, _ = zip(*batches, strict=True)
    lengths = [torch.diff(starts, append=torch.tensor([len(ids)])) for _, ids, starts in batches]
    assert len(loader) == len(batches) == recorded["batch_count"]
    assert tokens_hash(vocab.get_itos()) == case["itos_sha256"]
    assert numbers_hash(texts) == case["ids_sha256"]
    assert numbers_hash(labels) == recorded["labels_sha256"]
    assert numbers_hash(lengths) == recorded["row_lengths_sha256"]
    if variant is None:
        assert plain(batches[:2]) == [list(batch.values()) for batch in recorded["first_batches"]]
        for text, expected in recorded["text_pipeline"]:
            assert vocab(get_tokenizer("basic_english")(text)) == expected
    with pytest.raises(RuntimeError, match="used up"):
        list(loader)


def translation(path, exts, batch_size):
    """The pairs that one epoch delivers, as text, and each side's share of padding."""
    SRC = data.Field(lower=True, init_token="<eos>", eos_token="<eos>")
    TRG = data.Field(lower=True, init_token="<eos>", eos_token="<eos>")
    train = datasets.TranslationDataset(path=str(path), exts=exts, fields=(SRC, TRG))
    SRC.build_vocab(train)
    TRG.build_vocab(train)
    iterator = data.BucketIterator(train, batch_size=batch_size, device=-1)
    iterator.repeat = False
    batches = list(iterator)
    assert all(batch.src.shape[1] == batch.trg.shape[1] == len(batch) for batch in batches)

    sides, padding = [], []
    for name, field in [("src", SRC), ("trg", TRG)]:
        flat = torch.cat([getattr(b, name).data.t().contiguous().view(-1) for b in batches])
        real = flat[flat != field.vocab.stoi["<pad>"]].tolist()
        sides.append(" ".join(field.vocab.itos[n] for n in real).split("<eos>")[1::2])
        padding.append(1 - len(real) / len(flat))
    return Counter(zip(*sides, strict=True)), padding


def pairs_in(path, exts):
    lines = st.read_parallel({ending: f"{path}{ending}" for ending in exts})
    return Counter(tuple(f" {' '.join(row[e].lower().split())} " for e in exts) for row in lines)


def test_translation_on_the_samples():
    corpus = SAMPLES / "parallel/train", (".de", ".en")
    assert translation(*corpus, batch_size=8)[0] == pairs_in(*corpus)


@pytest.mark.thorough
def test_translation_on_multi30k(shared):
    corpus = shared / "data/multi30k/train", (".de.gz", ".en.gz")
    pairs, padding = translation(*corpus, batch_size=128)
    assert pairs == pairs_in(*corpus)
    assert max(padding) < 0.06
