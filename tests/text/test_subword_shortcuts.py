"""Every shortcut gives the engine's own ids. The last tests run this file again under version 1."""

import json
import os
import pickle
import random
import string
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as some

import streamtext as st
from benchmarks.subword_styles import BYTES, META, SQUEEZE, STRIP, normalizers, part, splitters
from streamtext._text.subword import engine_of, pieces
from streamtext._text.subword.huggingface import Tokenizers
from tests.support import SAMPLES

from .test_subword import BPE, NEWER, from_hub, ids, loaded, under_version_1, unigram, word_piece

NAMED = {
    "google-bert/bert-base-uncased": "WordPiece",
    "google-bert/bert-base-cased": "WordPiece",
    "google-bert/bert-base-multilingual-cased": "WordPiece",
    "google-t5/t5-small": "Unigram",
    "FacebookAI/xlm-roberta-base": "Unigram",
    "FacebookAI/roberta-base": "BPE",
    "openai-community/gpt2": "BPE",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "BPE",
    "answerdotai/ModernBERT-base": "BPE",
    "google/flan-t5-small": "Unigram",
    "albert/albert-base-v2": "Unigram",
}
QUICK = ["google-bert/bert-base-uncased", "google-t5/t5-small"]

# What cuts, normalisers and patterns are most likely to get wrong.
AWKWARD = [
    *"     \t\n\r\v\f\x00\x1c\x7f\x85\xa0\xa8\xad\u2003\u200b\u200d\u2028\u3000\ufeff\ufffd\ufdd0",
    *"\u0301\u0308\u0345\u0600\u0d4e\u0e33\u093e\u1100\u1161\u11a8\u3131\uff9e\ufe0f\U000110bd",
    *"abestAZ019'.,-#_<>▁ĠéİıΣσßﬁ½²٣中文가각🙂🇫ｆ…“",
    *["\r\n", "'s", "'ll", "'re", "##", "the", "ing", "Striker", "----", "1000", "new word"],
    *["``", "''", "'S", "ſ", "123", "กี่", "\u0e38", "\u0e48", "क्षि", "\u093c", "\U0001f3fd"],
]


def awkward_texts(extra=(), count=1500, seed=0):
    rng, parts = random.Random(seed), [*AWKWARD, *extra, *extra]
    return ["".join(rng.choices(parts, k=rng.randrange(9))) for _ in range(count)]


def rows_of(encoder, texts):
    flat, lengths = encoder.encode_chunk(pa.array(texts, pa.string()))
    return [row.tolist() for row in np.split(flat, np.cumsum(lengths)[:-1])]


def assert_same(engine, texts):
    """Twice, as the second time the ids come from the table."""
    expected = rows_of(engine, texts)
    for _ in range(2):
        rows = zip(texts, rows_of(engine.fastest(), texts), expected, strict=True)
        assert not [ascii(row) for row in rows if row[1] != row[2]][:5]


@pytest.fixture
def table_only(monkeypatch):
    """No text goes round the table, as pieces that seldom repeat."""
    monkeypatch.setattr(pieces, "_JUDGED", sys.maxsize)


def spelt(path):
    return [token["content"] for token in json.loads(Path(path).read_bytes())["added_tokens"]][-5:]


@pytest.mark.sampled
@pytest.mark.parametrize("parse", [False, True])
@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.thorough) for n in NAMED]
)
def test_named_tokenizers_on_awkward_text(table_only, name, parse):
    engine = engine_of(name if from_hub(name) else None, parse)
    assert NAMED[name] in engine.fastest().method
    assert_same(engine, awkward_texts(spelt(from_hub(name)), 5000))


@pytest.mark.thorough
@pytest.mark.parametrize("name", NAMED)
def test_named_tokenizers_on_every_character(name, monkeypatch):
    monkeypatch.setattr(pieces, "_JUDGED", sys.maxsize)
    # Every character of the planes that have many kinds of them, and a sample of the others.
    codes = [*range(0xD800), *range(0xE000, 0x20000), *range(0x20000, 0x110000, 97)]
    texts = [f"a{c}b{c} {c}{c}'s 1{c}  {c}" for c in map(chr, codes)]
    assert_same_arrays(engine_of(from_hub(name)), pa.array(texts))


def assert_same_arrays(engine, texts):
    for start in range(0, len(texts), 5000):
        chunk = texts[start : start + 5000]
        if not all(
            map(np.array_equal, engine.fastest().encode_chunk(chunk), engine.encode_chunk(chunk))
        ):
            assert_same(engine, chunk.to_pylist())
            pytest.fail("the ids were wrong only the first time")


@pytest.mark.thorough
@pytest.mark.parametrize("name", NAMED)
def test_named_tokenizers_on_the_corpus(shared, name):
    """All of it under version 1, and a tenth under 0.2x, which is slow."""
    options = pa.csv.ParseOptions(newlines_in_values=True)
    texts = pa.csv.read_csv(shared / "data" / "mixed.csv.zst", parse_options=options)["text"]
    assert_same_arrays(
        engine_of(from_hub(name)), texts.combine_chunks()[: None if NEWER else len(texts) // 10]
    )


def trained(kind, normalizer, pre_tokenizer):
    from tokenizers import models, pre_tokenizers, trainers

    options = {"vocab_size": 600, "special_tokens": ["<unk>", "<s>"], "show_progress": False}
    model, trainer = {
        "WordPiece": (models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer(**options)),
        "Unigram": (models.Unigram(), trainers.UnigramTrainer(**options, unk_token="<unk>")),
        "BPE": (
            models.BPE(),
            trainers.BpeTrainer(**options, initial_alphabet=pre_tokenizers.ByteLevel.alphabet()),
        ),
    }[kind]
    config = json.loads(tokenizers.Tokenizer(model).to_str())
    tokenizer = loaded(config | {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer})
    tokenizer.train_from_iterator(awkward_texts(seed=1), trainer)
    return json.loads(tokenizer.to_str())


UNACCENTED = normalizers("NFD", "Lowercase", "StripAccents")
FIRST = META | {"prepend_scheme": "first"}
MERGING = part("Punctuation", behavior="MergedWithNext")
KERNEL, TABLE, ENGINE = "kernel", "a piece table", ""


@pytest.mark.sampled
@pytest.mark.skipif(NEWER, reason="version 1 cannot train")
@pytest.mark.parametrize(
    ("kind", "normalizer", "pre_tokenizer", "way"),
    [
        ("WordPiece", UNACCENTED, part("BertPreTokenizer"), KERNEL),
        ("WordPiece", normalizers("NFKC"), part("WhitespaceSplit"), KERNEL),
        ("WordPiece", normalizers("Lowercase", "NFC"), part("Whitespace"), KERNEL),
        ("Unigram", normalizers("Nmt", "NFKD"), splitters("WhitespaceSplit", META), KERNEL),
        ("Unigram", None, splitters("WhitespaceSplit", META), KERNEL),
        ("Unigram", normalizers("Nmt", "NFKC", STRIP, SQUEEZE), META, KERNEL),
        ("Unigram", None, FIRST, KERNEL),
        ("Unigram", part("NFKC"), FIRST, TABLE),
        ("WordPiece", None, splitters("Whitespace", MERGING), TABLE),
        ("Unigram", None, META | {"split": False}, ENGINE),
        ("Unigram", None, splitters("WhitespaceSplit", FIRST), ENGINE),
        ("Unigram", STRIP | {"strip_left": True}, META, ENGINE),
        ("BPE", None, BYTES, KERNEL),
        ("BPE", None, splitters(part("Digits", individual_digits=True), BYTES), KERNEL),
        ("BPE", None, splitters(part("Digits", individual_digits=False), BYTES), KERNEL),
        ("BPE", None, BYTES | {"add_prefix_space": True}, KERNEL),
        ("BPE", part("NFC"), BYTES, KERNEL),
        ("BPE", normalizers("NFKC", "Lowercase"), BYTES, KERNEL),
        ("BPE", part("Prepend", prepend="▁"), BYTES, ENGINE),
        ("BPE", None, BYTES | {"use_regex": False}, KERNEL),
    ],
)  # fmt: skip
def test_trained_tokenizers_with_added_tokens(table_only, kind, normalizer, pre_tokenizer, way):
    config = trained(kind, normalizer, pre_tokenizer)
    engine = engine_of(loaded(config))
    assert engine.fastest().method.endswith(way)
    assert bool(engine.fastest().method) == bool(way)
    assert_same(engine, awkward_texts(["<s>", "<unk>"]))
    check_with_added_tokens(config)


def check_with_added_tokens(config):
    rng = random.Random(0)
    for seed in range(6):
        tokenizer = loaded(config)
        contents = rng.sample(["<m>", "Ab", "é", "s>", "中", "a.b", "new word", "  ", "b\n"], 2)
        for content in contents:
            flags = ["single_word", "lstrip", "rstrip", "normalized", "special"]
            options = {flag: rng.random() < 0.3 for flag in flags}
            options["normalized"] &= not content.isspace()  # or the engine may panic
            tokenizer.add_tokens([tokenizers.AddedToken(content, **options)])
        texts = awkward_texts([*contents, "<s>", "ab", "e\u0301"] * 3, 300, seed)
        assert_same(engine_of(tokenizer, seed % 2 == 0), texts)


@cache
def small(name):
    bert = word_piece() | {"pre_tokenizer": part("BertPreTokenizer")}
    flags = dict.fromkeys(["clean_text", "handle_chinese_chars", "lowercase"], True)
    configs = {
        "WordPiece": bert | {"normalizer": part("BertNormalizer", strip_accents=None, **flags)},
        "Unigram": unigram() | {"pre_tokenizer": splitters("WhitespaceSplit", META)},
        "BPE": json.loads(Path(BPE).read_bytes()),
    }
    engine = Tokenizers(json.dumps(configs[name]), True)
    assert name in engine.fastest().method
    return engine


fragments = some.sampled_from([*AWKWARD, "[SEP]", "</s>", "<|endoftext|>", "ab" * 600])
texts = some.lists(fragments | some.characters(codec="utf-8"), max_size=12).map("".join)


@pytest.mark.parametrize("name", ["WordPiece", "Unigram", "BPE"])
@settings(max_examples=60)
@given(some.lists(texts, min_size=1, max_size=8))
def test_any_text_gets_the_engines_ids(name, texts):
    assert_same(small(name), texts)


def test_pairs_and_max_length_do_not_depend_on_the_choice():
    pairs = zip(awkward_texts(count=200), awkward_texts(count=200, seed=1), strict=True)
    rows, options = st.from_iterable(list(pairs), names=["a", "b"]), {"pair": "b", "max_length": 7}
    auto, reference = (
        list(rows.tokenize("a", small("WordPiece"), engine=each, **options))
        for each in ("auto", "reference")
    )
    assert auto == reference


def test_the_choice_is_shown_and_changes_no_state_or_cache(tmp_path):
    rows, tokenizer = st.read_csv(SAMPLES / "topics.csv"), loaded(word_piece())
    auto, reference = (
        rows.tokenize("text", tokenizer, engine=each).cache(tmp_path)
        for each in ("auto", "reference")
    )
    assert "by a piece table and a WordPiece kernel>" in str(auto)
    assert '>, engine="reference")' in str(reference)
    assert "piece table" not in str(reference)
    assert st.DataLoader(auto).state_dict() == st.DataLoader(reference).state_dict()
    assert list(auto) == list(reference)
    assert len([each for each in tmp_path.iterdir() if each.is_dir()]) == 1
    with pytest.raises(ValueError, match='engine must be "auto" or "reference"'):
        rows.tokenize("text", tokenizer, engine="fast")


def test_a_shortcut_that_fails_the_probe_is_dropped_with_a_warning(monkeypatch):
    right = pieces.Pieces.encode_chunk
    monkeypatch.setattr(pieces.Pieces, "encode_chunk", lambda *a: (right(*a)[0] + 1, right(*a)[1]))
    assert ids(["a b"], loaded(word_piece()), engine="reference") == [[2, 4, 5, 3]]
    with pytest.warns(RuntimeWarning, match="gave other ids by a piece table"):
        assert ids(["a b"], loaded(word_piece())) == [[2, 4, 5, 3]]


def random_texts(count, seed=0, letters=string.ascii_lowercase):
    rng = random.Random(seed)
    return [" ".join("".join(rng.choices(letters, k=9)) for _ in range(9)) for _ in range(count)]


def known(engine):
    return engine.fastest()._shared.get(os.getpid(), None).known


@pytest.mark.sampled
@pytest.mark.parametrize("cap", ["MOST_PIECES", "MOST_BYTES", "MOST_IDS"])
def test_threads_share_a_table_that_keeps_to_its_cap(table_only, monkeypatch, cap):
    monkeypatch.setattr(pieces, cap, 2000)
    engine = engine_of(BPE)
    fastest = engine.fastest()

    def check(seed):
        texts = random_texts(10, seed // 3)
        assert rows_of(fastest, texts) == rows_of(engine, texts)
        held = known(engine)
        sizes = held.table.size, held.bytes, held.ids
        return dict(zip(["MOST_PIECES", "MOST_BYTES", "MOST_IDS"], sizes, strict=True))[cap]

    with ThreadPoolExecutor(4) as pool:
        assert 500 < max(pool.map(check, range(300))) <= 2000


def test_large_chunks_are_taken_in_parts(monkeypatch):
    monkeypatch.setattr(pieces, "_SLICE", 100)
    long = ["a b " * 100, "ab" * 200 + " c", "".join(awkward_texts(count=100))]
    assert_same(small("BPE"), [*awkward_texts(count=200), *long])


def test_the_table_lasts_across_epochs_and_is_not_pickled(table_only, monkeypatch):
    # A thread that finds the table busy leaves its pieces for later, so they may be met again.
    monkeypatch.setenv("STREAMTEXT_NUM_THREADS", "1")
    engine = engine_of(BPE)
    pipe = st.from_iterable(random_texts(300, letters="абвг🙂")).tokenize("text", engine)
    size, first = len(pickle.dumps(engine)), list(pipe)
    assert len(pickle.dumps(engine)) == size
    engine.fastest()._kernels = engine.fastest()._reference = None
    assert list(pipe) == first == list(pickle.loads(pickle.dumps(pipe)))


def test_pieces_that_neither_repeat_nor_suit_a_kernel_go_to_the_engine_as_rows():
    engine = engine_of(loaded(unigram() | {"normalizer": part("NFC"), "pre_tokenizer": FIRST}))
    before = known(engine).table.size
    assert_same(engine, random_texts(200))
    assert known(engine).table.size == before
    for _ in range(pieces._REST):
        assert_same(engine, ["a bs " * 1000])
    assert known(engine).table.size > before


@pytest.mark.skipif(NEWER, reason="this is the run under version 1")
@pytest.mark.parametrize(
    "marks",
    [
        pytest.param("not thorough", marks=pytest.mark.slow),
        pytest.param("thorough", marks=pytest.mark.thorough),
    ],
)
def test_shortcuts_pass_under_tokenizers_1(marks):
    arguments = [__file__, "-q", "-p", "no:cacheprovider", "-m", marks]
    under_version_1(f"import pytest; sys.exit(pytest.main({arguments!r}))")
