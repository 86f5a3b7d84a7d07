"""What users stored with release 0.2.0 works in every later release.

A failure here means that their checkpoints or files would break. Undo the change, or migrate.
"""

import json
import pickle
import shutil
import sys
import unicodedata
from functools import cache

import pytest
import torch

import streamtext as st
from tests.releases import v020, v020_builders, v020_stored
from tests.releases.v020_corpus import EARLIER, FIXTURES
from tests.releases.v020_stored import digest, summaries, summary
from tests.releases.v020_trainers import CHECKPOINTS
from tests.support import plain, thorough, without_new_boundaries

pytestmark = pytest.mark.usefixtures("loopback_only")

VOCABS = {
    "vocab": (["<unk>", "<pad>", "b", "a", "é"], 0),
    "vocab-without-default": (["b", "a", "é"], None),
    "vocab-with-other-default": (["a", "<unk>"], 0),
}


# `make test` takes one of each kind, and leaves the rest to `make test-thorough`.
QUICK_STATES = {
    "classification",
    "subword-classification",
    "translation",
    "seq2seq",
    "tagging",
    "masked-lm",
    "language-model",
    "chat",
    "preference",
    "classification-unshuffled",
    "one-compressed-file",
    "one-row-group",
    "compressed-tar",
    "compressed-shards-lanes",
    "word-stages",
    "functions",
    "split",
    "split-by",
    "balanced-lanes",
    "packed-in-order",
    "best-fit",
    "collated",
    "take-then-repeat",
    "mix-weights",
    "mix-tokens",
    "mix-small-source-lanes",
}
QUICK_CHANGES = {"batch-size", "sources"}
QUICK_CHECKPOINTS = {"distributed", "accelerate", "trainer"}


def cases(names, quick):
    assert quick <= set(names)
    return [name if name in quick else thorough(name) for name in names]


def recorded(file, name):
    return json.loads(_text_of(file))[name]


@cache
def _text_of(file):
    return (FIXTURES / f"{file}.json").read_text()


def opened(file, weights_only=True):
    path = FIXTURES / "objects" / file
    if path.suffix == ".json":
        return st.Vocab.load(path)
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    return torch.load(path, weights_only=weights_only)


def with_old_ids(batch):
    """The labels 0, 1 and 10 were numbered 0, 1 and 2, and now keep their numbers."""
    batch["label"] = torch.tensor([[0, 1, 10].index(each) for each in batch["label"].tolist()])
    return batch


def test_a_state_keeps_its_old_ids_if_the_classes_are_listed():
    labels = st.Vocab(["0", "1", "10"])
    pipe = v020_builders.classification(v020_builders.EARLIER / "rows.csv", labels=labels)
    loader = st.DataLoader(pipe)
    loader.load_state_dict(recorded("states", "classification-numbers"))
    assert summaries(loader) == recorded("batches", "classification-numbers")


@pytest.mark.parametrize("name", cases(v020.PIPES, QUICK_STATES))
def test_a_state_goes_on_to_its_batches(name):
    loader = v020.loader_of(name)
    loader.load_state_dict(recorded("states", name))
    found = summaries(map(with_old_ids, loader) if name == "classification-numbers" else loader)
    if name == "language-model-options":  # its batches have gained their row_mask
        assert all(batch.pop("extras").keys() == {"row_mask"} for batch in found)
    expected = recorded("batches", name)
    assert without_new_boundaries(found, expected) == expected


def test_a_builders_state_outlives_the_default_of_a_stage(monkeypatch):
    monkeypatch.setitem(st.DataPipe.pad.__kwdefaults__, "multiple_of", 8)
    test_a_state_goes_on_to_its_batches("classification")


def test_a_users_function_may_have_the_name_of_a_builders_own():
    def model_inputs(batch):
        return batch

    state = recorded("states", "classification")
    state["recipe"].append("map(model_inputs)")
    loader = st.DataLoader(v020_builders.classification().map(model_inputs))
    loader.load_state_dict(state)
    assert summaries(loader) == recorded("batches", "classification")


@pytest.mark.parametrize("name", v020_stored.BETWEEN_EPOCHS)
def test_a_state_from_between_epochs_goes_on_to_the_next(name):
    expected = recorded("between-epochs", name)
    loader = v020.loader_of(name)
    loader.load_state_dict(expected["state"])
    assert summaries(loader) == expected["batches"]


@pytest.mark.parametrize("on_change", v020_stored.ON_CHANGE)
@pytest.mark.parametrize("name", cases(v020_stored.CHANGES, QUICK_CHANGES))
def test_a_state_goes_on_in_a_changed_pipe(name, on_change):
    saved_by, _ = v020_stored.CHANGES[name]
    batches = v020_stored.go_on(name, recorded("states", saved_by), on_change)
    expected = recorded("changes", f"{name}/{on_change}")
    if name == "builder":  # a changed pipe goes on with today's defaults, which order its buckets
        batches, expected = (sorted(each, key=json.dumps) for each in (batches, expected))
    assert batches == expected


@pytest.mark.parametrize("name", cases(v020_stored.CHANGES, QUICK_CHANGES))
def test_a_changed_pipe_is_noticed(name):
    saved_by, _ = v020_stored.CHANGES[name]
    with pytest.raises(ValueError, match="on_change"):
        v020_stored.go_on(name, recorded("states", saved_by), "raise")


@pytest.mark.parametrize(
    ("name", "changed"),
    [
        ("classification", lambda: v020_builders.classification(batch_size=32)),
        ("classification-unshuffled", lambda: v020_builders.classification()),
        ("translation", lambda: v020_builders.translation(max_length=10)),
        ("seq2seq", lambda: v020_builders.seq2seq(max_length=10)),
    ],
)
def test_a_builders_changed_option_is_not_taken_for_a_changed_default(name, changed):
    with pytest.raises(ValueError, match="does not fit this pipe"):
        st.DataLoader(changed()).load_state_dict(recorded("states", name))


def test_a_state_goes_on_once_a_late_field_is_declared():
    state = json.loads((EARLIER.parent / "states" / "nested.json").read_text())
    (step, saved), _ = state["states"].items()
    rows = st.read_jsonl(EARLIER / "nested.jsonl", types={"late": object})
    loader = st.DataLoader(rows.shuffle(1).batch(8))
    loader.load_state_dict(saved)
    expected = [batch | {"late": [None] * len(batch["id"])} for batch in state["batches"]]
    assert list(map(plain, loader)) == expected[int(step) :]


@pytest.mark.parametrize("name", cases(CHECKPOINTS, QUICK_CHECKPOINTS))
def test_a_checkpoint_goes_on_to_its_batches(name, tmp_path):
    library, _, resume = CHECKPOINTS[name]
    pytest.importorskip(library)
    if "trainer" in name:
        pytest.importorskip("tests.integrations.models")  # which skips an early transformers
    assert resume(FIXTURES / "checkpoints" / name, tmp_path) == recorded("checkpoints", name)


@pytest.mark.parametrize("name", v020_stored.CACHED)
def test_a_cache_is_used_as_it_is(name, tmp_path, monkeypatch):
    def entries():
        return {entry: entry.stat().st_ino for entry in folder.glob("*/*")}

    if name == "function" and sys.version_info[:2] != (3, 11):
        pytest.skip("a function is known by its byte code, and this one's is that of Python 3.11")
    monkeypatch.setattr(unicodedata, "unidata_version", v020_stored.UNICODE)
    folder = shutil.copytree(FIXTURES / "caches" / name, tmp_path / "cache")
    before = entries()
    assert before
    stopped = recorded("caches", name)
    loader = st.DataLoader(v020_stored.CACHED[name](folder))
    loader.load_state_dict(stopped["state"])
    assert without_new_boundaries(summaries(loader), stopped["batches"]) == stopped["batches"]
    assert list(loader)  # a whole epoch, which needs every entry
    assert entries() == before


@pytest.mark.parametrize("name", v020_stored.PREPROCESSED)
def test_a_preprocessor_gives_the_same_batch(name):
    preprocessor = st.Preprocessor.load(FIXTURES / "preprocessors" / name, v020_stored.FUNCTIONS)
    batch = preprocessor(v020_stored.PREPROCESSED[name])
    assert summary(batch) == recorded("preprocessors", name)


@pytest.mark.parametrize("format", v020_stored.READ_BACK)
@pytest.mark.parametrize("name", v020_stored.WRITTEN)
def test_written_shards_give_their_rows(name, format):
    folder = FIXTURES / "shards" / f"{name}-{format}"
    expected = recorded("shards", folder.name)
    assert digest(list(v020_stored.READ_BACK[format](folder))) == expected["rows"]
    loader = v020_stored.written_loader(folder, format)
    loader.load_state_dict(expected["state"])
    assert summaries(loader) == expected["batches"]


@pytest.mark.parametrize("suffix", ["json", "pickle", "pt"])
@pytest.mark.parametrize("name", VOCABS)
def test_a_vocab_opens(name, suffix):
    vocab = opened(f"{name}.{suffix}")
    tokens, default = VOCABS[name]
    assert type(vocab) is st.Vocab
    assert vocab.get_itos() == tokens
    assert vocab.get_default_index() == default


@pytest.mark.parametrize("suffix", ["pickle", "pt"])
@pytest.mark.parametrize("name", ["batch", "filler"])
def test_a_batch_opens(name, suffix):
    batch = opened(f"{name}.{suffix}")
    assert type(batch) is st.Batch
    assert batch.is_filler == (name == "filler")
    assert batch.extras == {"name": ["a", "b"]}
    assert plain(batch) == {
        "input_ids": [[5, 0], [6, 7]],
        "attention_mask": [[1, 0], [1, 1]],
        "labels": [1, 0],
    }


@pytest.mark.parametrize("suffix", ["pickle", "pt"])
def test_the_objects_of_compat_open(suffix):
    field = opened(f"field.{suffix}", weights_only=False)
    assert field.process([field.preprocess("B")]).tolist() == [[2], [4]]
    vocab = opened(f"compat-vocab.{suffix}", weights_only=False)
    assert vocab(["a", "b"]) == [1, 0]
