"""The fused kernels against the plain definitions, and against what torchtext gave."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as some

import streamtext as st
from streamtext._base.arrays import Spans, strings
from streamtext._recipe.fusing import fuse
from streamtext._text.table import TokenTable
from streamtext._text.words.tokenizers import DEFINITIONS
from tests.support import ROOT

RECORDED = json.loads((ROOT / "tests/fixtures/basic_english.json").read_text(encoding="utf-8"))

# Pieces that each exercise a rule: tags, quotes, sigmas, odd spaces, and keys of every length.
PIECES = [
    *"\"'.,()!?;:<>/ \t\n\x00\x1c\x85\xa0\u2028\u3000ΣσςİAaКȺ\u0301\u00ad中😀",
    "<br />",
    "<BR",
]
PIECES += ["br", " />", "x" * 7, "y" * 15, "Z" * 63]
texts = some.lists(some.sampled_from(PIECES) | some.text(max_size=4), max_size=30).map("".join)


def through_ids(strings, tokenizer, **options):
    """Each string's tokens by way of counting and looking up, and the vocabulary."""
    words = st.from_iterable(strings).tokenize("text", tokenizer, **options)
    vocab = words.build_vocab("text")
    ids = words.to_ids("text", vocab)
    assert len(fuse(ids._recipe.branches[0].steps)) == 1
    return [vocab.lookup_tokens(row["text"]) for row in ids], vocab


@pytest.mark.parametrize(
    ("tokenizer", "name"), [("basic_english", "basic_english"), ("whitespace", "none")]
)
def test_recorded_cases(tokenizer, name):
    strings, expected = zip(*RECORDED[name], strict=True)
    assert through_ids(strings, tokenizer)[0] == list(expected)
    assert list(map(DEFINITIONS[tokenizer], strings)) == list(expected)


@given(
    some.lists(texts, min_size=1, max_size=6),
    some.sampled_from(list(DEFINITIONS)),
    some.booleans(),
    some.integers(1, 3),
)
def test_kernels_match_the_definitions(strings, tokenizer, lower, ngrams):
    expected = []
    for string in strings:
        words = DEFINITIONS[tokenizer](string.lower() if lower else string)
        sizes = range(1, ngrams + 1)
        expected.append(
            [" ".join(words[i : i + n]) for n in sizes for i in range(len(words) - n + 1)]
        )
    options = {"lower": lower, "ngrams": ngrams}
    tokens, vocab = through_ids(strings, tokenizer, **options)
    assert tokens == expected
    counts = Counter(token for row in expected for token in row)
    assert vocab.get_itos() == sorted(counts, key=lambda token: (-counts[token], token))
    unfused = st.from_iterable(strings).tokenize("text", tokenizer, **options)
    assert [row["text"] for row in unfused] == expected


@pytest.mark.parametrize("pattern", ["a{0}B {0}", "{0}Σ a{0}Σ aΣ{0} aΣ{0}a"])
def test_every_code_point(pattern):
    codes = [*range(0xD800), *range(0xE000, 0x20100), *range(0xE0000, 0xE0300), 0x10FFFF]
    strings = [
        " ".join(pattern.format(chr(code)) for code in codes[at : at + 500])
        for at in range(0, len(codes), 500)
    ]
    rows = st.from_iterable(strings).tokenize("text")
    assert [row["text"] for row in rows] == list(map(DEFINITIONS["basic_english"], strings))


def test_tokens_that_differ_in_one_byte_keep_their_own_ids():
    tokens = ["a" * size for size in range(1, 40)]
    tokens += [
        token[:at] + other + token[at + 1 :]
        for token in tokens
        for at in range(len(token))
        for other in "b\0"
    ]
    vocab = st.Vocab(["<unk>", *tokens[::2]])
    [row] = (
        st.from_iterable([" ".join(tokens)]).tokenize("text", "whitespace").to_ids("text", vocab)
    )
    assert row["text"] == vocab(tokens)


def test_a_function_gets_the_same_options():
    rows = st.from_iterable([{"text": "A-b"}, {"text": None}])
    words = rows.tokenize("text", lambda text: text.split("-"), lower=True, ngrams=2)
    assert list(words) == [{"text": ["a", "b", "a b"]}, {"text": []}]


def test_a_function_must_give_a_list():
    with pytest.raises(st.StageError, match="must return a list, but gave a str"):
        list(st.from_iterable(["a"]).tokenize("text", str.upper))


def test_an_unknown_word_without_a_default_is_named():
    ids = st.from_iterable(["a zebra"]).tokenize("text").to_ids("text", st.Vocab(["a"]))
    with pytest.raises(st.StageError, match='"zebra" is not in the vocabulary'):
        list(ids)


def sha256(values):
    return hashlib.sha256(np.array(values, "<i8").tobytes()).hexdigest()


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_ag_news_matches_torchtext(shared, tmp_path, kind):
    recorded = json.loads((shared / "reference/ag_news_test.json").read_text())
    path, names = shared / "data/ag_news/test.csv", ["label", "title", "body"]
    rows = st.read_csv(path, names=names, types={"label": int})
    if kind == "parquet":
        table = pa.csv.read_csv(path, pa.csv.ReadOptions(column_names=names))
        pq.write_table(table, tmp_path / "news.parquet")
        rows = st.read_parquet(tmp_path / "news.parquet")
    words = rows.join_columns(["title", "body"], into="text").tokenize("text", "basic_english")
    for case in [recorded, *recorded["variants"]]:
        vocab = words.build_vocab("text", **case["kwargs"])
        assert hashlib.sha256("\n".join(vocab).encode()).hexdigest() == case["itos_sha256"]
        [batch] = st.DataLoader(words.to_ids("text", vocab).batch(10_000).flatten("text"))
        assert sha256(batch["text"].numpy()) == case["ids_sha256"]
        lengths = np.diff(batch["text_offsets"].numpy(), append=len(batch["text"]))
        assert sha256(lengths) == recorded["row_lengths_sha256"]
        assert sha256(batch["label"].numpy() - 1) == recorded["labels_sha256"]


@pytest.mark.thorough
def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    # A file where a folder should be stops even the superuser.
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(ROOT / "streamtext", tmp_path / "streamtext", ignore=ignored)
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(tmp_path / "home"))
    code = (
        "import pyarrow as pa; import streamtext._text.words.tokenizers as t; print(t.__file__);"
        "print(t.WordTokenizer('basic_english').split(pa.array(['Hi, you'])).offsets)"
    )
    command = [sys.executable, "-c", code]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | homes, text=True)
    assert output.splitlines() == [str(package / "_text/words/tokenizers.py"), "[0 3]"]


def test_a_snapshot_of_a_table_sees_nothing_that_is_added_later():
    words = Spans.of(strings(f"word {n}" * (1 + n % 3) for n in range(3000))).padded()
    table = TokenTable()
    table.add(Spans(words.data, words.starts[:500], words.ends[:500]))
    before = table.snapshot()
    table.add(words)  # which fills the slots that they share, and then outgrows them
    numbers, misses = before.look_up(words, -1)
    assert (numbers.tolist(), misses) == ([*range(500), *[-1] * 2500], 2500)
    assert table.look_up(words, -1)[0].tolist() == list(range(3000))
