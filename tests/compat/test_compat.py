"""The later interface of torchtext, and the package as a whole."""

import importlib
import json
import pickle
import re
import sys
from collections import OrderedDict

import pytest
import torch
from torch.utils.data import DataLoader

import streamtext as st
import streamtext.compat as torchtext
from streamtext.compat import transforms
from streamtext.compat.data.datasets_utils import _RawTextIterableDataset
from streamtext.compat.data.functional import to_map_style_dataset
from streamtext.compat.data.utils import get_tokenizer, ngrams_iterator
from streamtext.compat.utils import unicode_csv_reader
from streamtext.compat.vocab import Vocab, build_vocab_from_iterator, vocab
from tests.recorded import VOCAB_API, assert_outcome, named, replay
from tests.support import ROOT


def built(recipe):
    return build_vocab_from_iterator(iter(recipe["input"]), **recipe["kwargs"])


@named(VOCAB_API["construction"])
def test_recorded_construction(case):
    if case["fn"] == "vocab":
        counts = OrderedDict(case["input"])
        assert_outcome(case, lambda: vocab(counts, **case["kwargs"]).get_itos(), "itos")
        assert counts == OrderedDict(case.get("input_after", case["input"]))
    else:
        assert_outcome(case, lambda: built(case).get_itos(), "itos")


@named(VOCAB_API["sequences"])
def test_recorded_methods(case):
    replay(built(case["build"]), case["steps"])


def test_recorded_odds_and_ends():
    misc = VOCAB_API["misc"]
    words = built(misc["build"])
    words.get_itos().clear()
    words.get_stoi().clear()
    calls = {
        "is_torch_module": lambda: isinstance(words, torch.nn.Module),
        "get_itos_and_get_stoi_return_copies": lambda: len(words) == len(words.get_stoi()) == 7,
        "lookup_tokens_with_tuple": lambda: words.lookup_tokens((2, 3)),
        "lookup_token_with_0d_tensor": lambda: words.lookup_token(torch.tensor(2)),
        "attribute_itos": lambda: words.itos,
        "attribute_stoi": lambda: words.stoi,
        "equal_to_identical_build": lambda: words == built(misc["build"]),
    }
    for name, call in calls.items():
        assert_outcome(misc[name] if isinstance(misc[name], dict) else {"result": misc[name]}, call)
    # A listed difference: torchtext refused these.
    accepted = {
        "call_with_tuple": words(("a",)) == [2],
        "call_with_generator": words(iter("a")) == [2],
        "lookup_tokens_with_int64_tensor": words.lookup_tokens(torch.tensor([2])) == ["a"],
        "iterate": list(words) == words.get_itos(),
    }
    assert all(accepted.values())
    assert {"build", *calls, *accepted} == set(misc)


def test_the_vocab_serves_native_pipes_and_files(tmp_path):
    words = build_vocab_from_iterator([["a"]], specials=["<unk>"])
    assert list(st.from_iterable(["a"]).tokenize("text").to_ids("text", words)) == [{"text": [1]}]
    words.save(tmp_path / "v.json")
    for copy in (Vocab.load(tmp_path / "v.json"), pickle.loads(pickle.dumps(words))):
        assert (copy(["a"]), copy.get_default_index(), copy.training) == ([1], None, True)


def test_a_counter_makes_the_earlier_vocab():
    words = Vocab(counter={"a": 1, "b": 2}, min_freq=2)
    assert words.itos == ["<unk>", "<pad>", "b"]
    assert words == torchtext.legacy.vocab.Vocab({"a": 1, "b": 2}, max_size=1)
    assert ("b" in words, "c" in words, words["c"]) == (True, False, 0)


@pytest.mark.parametrize("case", VOCAB_API["transforms"], ids=lambda case: case["class"])
def test_recorded_transforms(case):
    transform = getattr(transforms, case["class"])(**case["kwargs"])
    assert_outcome(case, lambda: transform(case["input"]))


def test_transforms_in_sequence(tmp_path):
    prepare = transforms.Sequential(
        transforms.VocabTransform(Vocab(["<pad>", "<s>", "a", "b"])),
        transforms.Truncate(2),
        transforms.AddToken(1),
        transforms.ToTensor(padding_value=0),
        transforms.PadTransform(4, 9),
    )
    assert prepare([[], ["b", "a", "b"]]).tolist() == [[1, 0, 0, 9], [1, 3, 2, 9]]
    assert pickle.loads(pickle.dumps(prepare))(["a"]).tolist() == [1, 2, 9, 9]
    assert transforms.PadTransform(1, 9)(torch.tensor([5, 6])).tolist() == [5, 6]
    with pytest.raises(TypeError, match="list"):
        transforms.Truncate(2)("text")
    (tmp_path / "labels").write_text("pos\n\nneg\n")
    assert transforms.LabelToIndex(label_path=tmp_path / "labels")("neg") == 1


def test_recorded_tokenizers(shared):
    recorded = json.loads((shared / "reference/basic_english.json").read_bytes())
    for name, key in [("basic_english", "basic_english"), (None, "none")]:
        assert [[text, get_tokenizer(name)(text)] for text, _ in recorded[key]] == recorded[key]
    for case in recorded["get_tokenizer"]:
        assert_outcome(case, lambda: get_tokenizer(*case["args"])(case["input"]))  # noqa: B023
    for case in recorded["non_string_input"]:
        with pytest.raises((AttributeError, TypeError)):
            get_tokenizer(case["tokenizer"])(case["input"])


def test_spacy():
    pytest.importorskip("spacy")
    tokenize = pickle.loads(pickle.dumps(get_tokenizer("spacy", "en")))
    assert tokenize("Don't go.") == ["Do", "n't", "go", "."]
    with pytest.raises(OSError, match="no_such_model"):
        get_tokenizer("spacy", "no_such_model")


def test_without_spacy_the_error_says_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(ImportError, match="pip install spacy"):
        get_tokenizer("spacy")


@pytest.mark.parametrize("text", ["", "a", "a b c d"])
def test_ngrams_are_those_of_the_native_stage(text):
    (row,) = st.from_iterable([text]).tokenize("text", "whitespace", ngrams=3)
    assert list(ngrams_iterator(text.split(), 3)) == row["text"]


def test_the_csv_reader_takes_long_cells():
    assert list(unicode_csv_reader(["a;" + "b" * 200_000], delimiter=";")) == [["a", "b" * 200_000]]


def raw(rows="abc", declared=3):
    return _RawTextIterableDataset("letters", declared, iter(rows))


def test_a_raw_dataset_that_is_used_up_raises():
    letters = raw()
    assert (next(letters), letters.pos(), next(iter(letters))) == ("a", 0, "b")
    assert build_vocab_from_iterator(letters).get_itos() == ["c"]
    for use in (lambda: list(DataLoader(letters)), lambda: to_map_style_dataset(letters)):
        with pytest.raises(RuntimeError, match=r"letters is used up.*building the vocabulary"):
            use()
    assert list(raw("", 0)) == []


def test_a_raw_dataset_loses_and_repeats_nothing_silently():
    with pytest.warns(st.DataWarning, match="more than the 2 rows"):
        assert list(raw(declared=2)) == ["a", "b"]
    with pytest.raises(RuntimeError, match="rows would repeat"):
        list(DataLoader(raw(), num_workers=2, multiprocessing_context="fork"))


@pytest.mark.parametrize(
    ("module", "name", "replacement"),
    [
        ("datasets", "MNLI", "read_csv"),
        ("legacy.datasets", "IWSLT", "TranslationDataset"),
        ("legacy.vocab", "CharNGram", "FastText"),
        ("legacy.data", "ReversibleField", "itos"),
        ("transforms", "CLIPTokenizer", "tokenize"),
        ("utils", "reporthook", "download_from_url"),
        ("models", "XLMR_BASE_ENCODER", "transformers"),
    ],
)
def test_what_is_left_out_imports_and_names_its_replacement(module, name, replacement):
    stand_in = getattr(importlib.import_module(f"streamtext.compat.{module}"), name)
    for use in (stand_in, lambda: stand_in.splits(root="."), lambda: stand_in["key"]):
        with pytest.raises(NotImplementedError, match=f"leaves out {name}.*{replacement}"):
            use()


def test_the_layout_is_torchtexts():
    from streamtext.compat.legacy.data.field import Field

    assert Field is torchtext.data.Field is torchtext.legacy.data.Field
    assert torchtext.data.get_tokenizer is get_tokenizer
    assert not hasattr(torchtext.datasets, "Misspelt")


def test_the_core_never_imports_it():
    for path in (ROOT / "streamtext").rglob("*.py"):
        if "compat" not in path.relative_to(ROOT).parts:
            source = path.read_text(encoding="utf-8")
            assert not re.search(r"^\s*(from|import) .*\bcompat\b", source, re.MULTILINE), path
