"""The translation builder and program, and bucketing by several columns."""

import importlib
import re
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as some

import streamtext as st
from tests.support import ROOT, SAMPLES, batches_of, write_csv

SIDES = ("src", "trg")
FILES = {"src": SAMPLES / "parallel/train.de", "trg": SAMPLES / "parallel/train.en"}
VALID = {"src": SAMPLES / "parallel/valid.de", "trg": SAMPLES / "parallel/valid.en"}
CHINESE = {"zh": SAMPLES / "parallel/phrases.zh", "en": SAMPLES / "parallel/phrases.en"}


def lines_of(files):
    return list(
        zip(*(path.read_text("utf-8").splitlines() for path in files.values()), strict=True)
    )


def rows_of(pipe):
    """Each pair's ids, once the padding is seen to be where the lengths say."""
    for batch in batches_of(st.DataLoader(pipe)):
        sides = [list(zip(batch[side], batch[f"{side}_lengths"], strict=True)) for side in SIDES]
        assert all(set(ids[length:]) <= {1} for side in sides for ids, length in side)
        yield from zip(*([ids[:length] for ids, length in side] for side in sides), strict=True)


def pairs_of(pipe):
    src, trg = (pipe.vocab(side).lookup_tokens for side in SIDES)
    return Counter((" ".join(src(a)), " ".join(trg(b))) for a, b in rows_of(pipe))


def wrapped(pairs):
    return Counter(tuple(f"<bos> {text} <eos>" for text in pair) for pair in pairs)


def padding(batches):
    def share(side):
        tokens = sum(int(batch[f"{side}_lengths"].sum()) for batch in batches)
        return 1 - tokens / sum(batch[side].numel() for batch in batches)

    return [share(side) for side in SIDES]


@pytest.mark.parametrize("shared_vocab", [False, True])
def test_every_pair_arrives_aligned_between_its_ends(shared_vocab):
    pipe = st.translation_pipeline(
        FILES, tokenizer="whitespace", shared_vocab=shared_vocab, batch_size=16, window_size=4096
    )
    assert pairs_of(pipe) == wrapped(lines_of(FILES))
    assert pipe.vocab("trg").get_itos()[:4] == ["<unk>", "<pad>", "<bos>", "<eos>"]
    assert ("Hund" in pipe.vocab("trg"), "dog" in pipe.vocab("src")) == (shared_vocab,) * 2


def test_each_side_may_have_its_own_tokenizer_and_name():
    pipe = st.translation_pipeline(
        CHINESE, src="zh", trg="en", tokenizer=("characters", "whitespace")
    )
    assert pairs_of(pipe) == wrapped((" ".join(zh), en) for zh, en in lines_of(CHINESE))


def test_a_table_read_in_the_other_direction_and_without_ends(tmp_path):
    path = write_csv(tmp_path / "pairs.csv", [{"id": 1, "src": "a b", "trg": "c"}])
    pipe = st.translation_pipeline(path, src="trg", trg="src", bos=None, eos=None)
    assert pairs_of(pipe) == {("c", "a b"): 1}


def test_validation_uses_the_training_vocabularies():
    train = st.translation_pipeline(FILES, tokenizer="whitespace", min_freq=2)
    vocabs = tuple(train.vocab(side) for side in SIDES)
    valid = st.translation_pipeline(VALID, tokenizer="whitespace", vocab=vocabs)

    def known(text, vocab):
        return " ".join(word if word in vocab else "<unk>" for word in text.split())

    expected = wrapped(map(known, pair, vocabs) for pair in lines_of(VALID))
    assert pairs_of(valid) == expected
    assert "<unk>" in str(expected)


def test_a_subword_tokenizer_needs_no_vocabulary():
    path, end = SAMPLES / "tokenizer.json", "<|endoftext|>"
    tokenizer = pytest.importorskip("tokenizers").Tokenizer.from_file(str(path))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    pipe = st.translation_pipeline(VALID, tokenizer=path, bos=end, eos=end, pad_id=1)
    pairs = list(rows_of(pipe))
    assert {(ids[0], ids[-1]) for pair in pairs for ids in pair} == {(511, 511)}
    decoded = [tuple(tokenizer.decode(ids[1:-1]) for ids in pair) for pair in pairs]
    assert sorted(decoded) == sorted(lines_of(VALID))


def test_long_pairs_are_dropped_and_the_budget_holds():
    pipe = st.translation_pipeline(
        FILES, "whitespace", max_length=8, overlong="drop", max_tokens=50
    )
    short = [pair for pair in lines_of(FILES) if max(len(text.split()) for text in pair) <= 6]
    assert pairs_of(pipe) == wrapped(short)
    assert 40 < max(batch[side].numel() for batch in pipe for side in SIDES) <= 50


def test_the_other_layout_is_the_transpose():
    first, second = (st.translation_pipeline(FILES, batch_first=each) for each in (True, False))
    for ours, theirs in zip(first, second, strict=True):
        assert all(ours[side].T.equal(theirs[side]) for side in SIDES)
        assert theirs["trg"].is_contiguous()


def test_three_tokenizers_are_refused():
    with pytest.raises(ValueError, match="one for both sides or a pair"):
        st.translation_pipeline(FILES, tokenizer=["whitespace"] * 3)


@pytest.mark.parametrize("ends", [{}, {"bos": None, "eos": None}])
def test_multi30k_has_under_three_percent_padding(shared, ends):
    folder = shared / "data/multi30k"
    files = {"src": folder / "train.de.gz", "trg": folder / "train.en.gz"}
    batches = list(st.DataLoader(st.translation_pipeline(files, batch_size=128, **ends)))
    assert sum(len(batch["src"]) for batch in batches) == 29_000
    assert max(padding(batches)) < 0.03


@settings(max_examples=40)
@given(
    lengths=some.lists(some.tuples(*[some.integers(0, 40)] * 3), min_size=1, max_size=50),
    columns=some.sampled_from(["ab", "abc"]),
    size=some.integers(1, 9),
    budget=some.none() | some.integers(40, 200),
)
def test_bucketing_by_several_columns_keeps_every_row(lengths, columns, size, budget):
    rows = [dict(zip("abc", ("x" * n for n in row), strict=True)) for row in lengths]
    pipe = st.from_iterable(rows).shuffle().bucket_by_length(list(columns), size, max_tokens=budget)
    found = [np.array([[len(text) for text in batch[name]] for name in "abc"]) for batch in pipe]
    assert sorted(map(tuple, np.hstack(found).T.tolist())) == sorted(lengths)
    for batch in found:
        assert batch.shape[1] <= size
        assert budget is None or batch[: len(columns)].max() * batch.shape[1] <= budget


def test_unrelated_lengths_are_both_bucketed():
    """Sorting by one column and then the other would leave the second 40% padding."""
    lengths = np.random.default_rng(0).integers(1, 400, (4000, 2)).tolist()
    rows = st.from_iterable([{"src": [2] * a, "trg": [2] * b} for a, b in lengths])
    assert max(padding(list(rows.bucket_by_length(SIDES, 16).pad(SIDES, value=0)))) < 0.1


def test_the_program_learns_and_resumes(monkeypatch, capsys, tmp_path, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # its threads spin when the machine is busy
    monkeypatch.syspath_prepend(ROOT / "pipelines")
    main = importlib.import_module("translate").main
    arguments = [*FILES.values(), "--valid", *VALID.values(), "--checkpoint", tmp_path / "last.pt"]
    options = "--width 16 --layers 1 --learning-rate 0.01 --max-length 20 --resume --epochs"

    def losses(epochs):
        main([*map(str, arguments), *options.split(), str(epochs)])
        return [float(x) for x in re.findall(r"validation loss (\S+)", capsys.readouterr().out)]

    first, second = losses(2), losses(3)
    assert (len(first), len(second), second[0]) == (3, 2, first[-1])
    assert second[-1] < first[0] - 1
