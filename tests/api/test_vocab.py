import json
import pickle
from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as some

import streamtext as st
from tests.recorded import FIXTURES, VOCAB_API, assert_outcome, named, replay
from tests.support import make_rows, write_csv

BUILDS = [c for c in VOCAB_API["construction"] if c["fn"] == "build_vocab_from_iterator"]

# Where `build_vocab` is stricter than torchtext, with the error that it raises instead.
STRICTER = {"specials_as_string": "TypeError"}
AS_LABELS = {"int_tokens": ["1", "2"], "none_token": ["a"]}  # lists that were not tokenized


def tokens_pipe(rows):
    return st.from_iterable([{"text": row} for row in rows])


@named(BUILDS)
def test_recorded_builds(case):
    pipe = tokens_pipe(case["input"])
    if case["name"] == "rows_are_strings":  # to a pipe, a plain string is one label
        pipe = pipe.tokenize("text", "characters")
    if case.get("error") == "AssertionError":
        case = case | {"error": "ValueError"}
    if case["name"] in STRICTER:
        case = case | {"error": STRICTER[case["name"]]}
    if case["name"] in AS_LABELS:
        case = {"kwargs": {}, "itos": AS_LABELS[case["name"]]}
    assert_outcome(case, lambda: pipe.build_vocab("text", **case["kwargs"]).get_itos(), "itos")


@named(VOCAB_API["sequences"])
def test_recorded_methods(case):
    vocab = tokens_pipe(case["build"]["input"]).build_vocab("text", **case["build"]["kwargs"])
    assert vocab.get_default_index() == vocab["<unk>"]  # torchtext starts with none
    vocab.set_default_index(None)
    replay(vocab, [step for step in case["steps"] if step["method"] != "is_jitable"])


def expected_tokens(counts, min_freq=1, max_tokens=None, specials=(), special_first=True):
    order = sorted(counts, key=lambda token: (-counts[token], token))
    order = order[: max_tokens and max_tokens - len(specials)]
    words = [token for token in order if counts[token] >= min_freq and token not in specials]
    return [*specials, *words] if special_first else [*words, *specials]


TOKEN = some.text("abé～😀\0 ", max_size=2) | some.sampled_from(["<unk>", "x" * 16, "x" * 17])
ROW = some.lists(TOKEN, min_size=1, max_size=8)


@settings(max_examples=60)
@given(
    rows=some.lists(some.fixed_dictionaries({"a": ROW, "b": ROW, "c": ROW}), min_size=1),
    options=some.fixed_dictionaries(
        {},
        optional={
            "min_freq": some.integers(0, 3),
            "max_tokens": some.integers(3, 12),
            "specials": some.lists(TOKEN, unique=True, max_size=2),
            "special_first": some.booleans(),
        },
    ),
)
def test_several_columns_agree_with_counter(rows, options):
    counts = Counter(token for row in rows for token in row["a"] + row["b"])
    vocab = st.from_iterable(rows).build_vocab(["a", "b"], **options)
    assert vocab.get_itos() == expected_tokens(counts, **options)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_counts_add_up_over_blocks_and_workers(tmp_path, num_workers):
    # More distinct tokens than the counter has room for at first.
    rows = [
        {"text": row["text"] + " ".join(f"r{(row['id'] * 9 + n) % 20011}" for n in range(9))}
        for row in make_rows(3000)
    ]
    pipe = st.read_csv(write_csv(tmp_path / "rows.csv", rows), window_size=1 << 16)
    vocab = pipe.tokenize("text", "whitespace").build_vocab("text", num_workers=num_workers)
    counts = Counter(token for row in rows for token in row["text"].split())
    assert vocab.get_itos() == expected_tokens(counts)


def test_plain_strings_are_labels():
    vocab = st.from_iterable(["no way", "yes", "yes"]).build_vocab("text")
    assert vocab.get_itos() == ["yes", "no way"]


def test_unknown_tokens():
    assert st.Vocab(["a", "<unk>"])(["b", "a"]) == [1, 0]
    with pytest.raises(RuntimeError, match=r'"b" is not in the vocabulary.*set_default_index'):
        st.Vocab(["a"])(["a", "b"])


def test_takes_more_kinds_of_sequence_than_torchtext():
    vocab = st.Vocab(iter("abc"))
    assert list(vocab) == ["a", "b", "c"]
    assert vocab(("c", "a")) == vocab(token for token in "ca") == [2, 0]
    assert vocab.lookup_tokens(torch.tensor([2, 0])) == ["c", "a"]
    for wrong in ([1], [["a"]]):
        with pytest.raises(TypeError):
            vocab(wrong)


def test_a_set_is_refused_as_its_order_varies():
    with pytest.raises(TypeError, match="sorted"):
        st.Vocab({"a", "b"})


def test_a_pipe_keeps_the_vocabulary_as_it_stood():
    vocab, words = st.Vocab(["<unk>", "a"]), tokens_pipe([["a", "b"]])
    before = words.to_ids("text", vocab)
    vocab.insert_token("b", 1)
    assert list(before) == [{"text": [1, 0]}]
    assert list(words.to_ids("text", vocab)) == [{"text": [2, 1]}]


def test_a_default_index_that_would_wrap_is_refused():
    vocab = st.Vocab(["a"])
    vocab.set_default_index(2**32)
    with pytest.raises(ValueError, match="32 bits"):
        tokens_pipe([["b"]]).to_ids("text", vocab)


@pytest.mark.parametrize("default", [None, 0, -1])
def test_pickles_and_saves(tmp_path, default):
    vocab = st.Vocab(["a\0", "\n", "", "<unk>", "猫"])
    vocab.set_default_index(default)
    list(tokens_pipe([["猫"]]).to_ids("text", vocab))  # the kernel's table must not be carried
    copies = [pickle.loads(pickle.dumps(vocab))]
    for path in (tmp_path / "new folder" / "v[1]*.json", f"memory://{tmp_path.name}/v.json"):
        vocab.save(path)
        copies.append(st.Vocab.load(path))
    for copy in copies:
        assert (copy.get_stoi(), copy.get_default_index()) == (vocab.get_stoi(), default)


def test_version_1_still_loads_and_is_what_save_writes(tmp_path):
    vocab = st.Vocab.load(FIXTURES / "vocab-v1.json")
    assert list(vocab) == ["<pad>", "<unk>", "the", "über", "a b", '"', "\n", "", "猫"]
    assert vocab["unseen"] == 1
    vocab.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (FIXTURES / "vocab-v1.json").read_bytes()


def test_a_failed_save_leaves_the_old_file(tmp_path):
    st.Vocab(["a"]).save(tmp_path / "v.json")
    with pytest.raises(UnicodeError):
        st.Vocab(["\ud800"]).save(tmp_path / "v.json")
    assert list(st.Vocab.load(tmp_path / "v.json")) == ["a"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": "other"}, '"format"'),
        ({"version": 2}, "version 2, which needs a newer"),
        ({"tokens": {"a": 1}}, 'list of "tokens"'),
        ({"tokens": ["a", "a"]}, "twice"),
        ({"tokens": [1]}, "must be a string"),
        ({"default_index": "a"}, "integer"),
        (None, "line"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, change, cause):
    text = (FIXTURES / "vocab-v1.json").read_text(encoding="utf-8")
    (tmp_path / "v.json").write_text(json.dumps(json.loads(text) | change) if change else text[:60])
    with pytest.raises(st.DataError, match=rf"v\.json cannot be loaded.*{cause}"):
        st.Vocab.load(tmp_path / "v.json")


def test_a_built_vocabulary_can_be_changed_before_anything_reads_it():
    def built():
        return st.from_iterable(["b a b"]).tokenize("text").build_vocab("text", specials=["<unk>"])

    moved, grown = built(), built()
    moved.set_default_index(2)
    grown.insert_token("c", 1)
    rows = st.from_iterable(["a b c"]).tokenize("text")
    assert list(rows.to_ids("text", moved)) == [{"text": [2, 1, 2]}]
    assert list(rows.to_ids("text", grown)) == [{"text": [3, 2, 1]}]
    assert pickle.loads(pickle.dumps(built())).get_itos() == ["<unk>", "b", "a"]
