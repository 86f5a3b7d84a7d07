"""What users wrote and stored with release 0.1.0 works in every later release.

A failure here means that their programs or checkpoints would break. Undo the change, or migrate.
"""

import json
import pickle
import shutil
import sys
import unicodedata

import pytest
import torch

import streamtext as st
from tests import released
from tests.released import CACHED, CORPUS, FIXTURES, PIPES, frozen_corpus, loader_of
from tests.support import batches_of, plain, without_new_boundaries

INTERFACE = json.loads((FIXTURES / "interface.json").read_text())
CORRECTED = {"bpe-pairs": "text_type_ids"}  # other tests say what is right
RAGGED = {"nested-and-ragged": "call", "nested-and-mapped": "call"}  # the file says what is right
CORRECTED |= RAGGED


def recorded(name):
    """With the right values where the release gave wrong ones."""
    found = json.loads((FIXTURES / "states" / f"{name}.json").read_text())
    if name in RAGGED:
        rows = list(map(json.loads, (CORPUS / "ragged.jsonl").read_text().splitlines()))
        for batch in found["batches"]:
            batch[RAGGED[name]] = [rows[number][RAGGED[name]] for number in batch["id"]]
    elif name.startswith("classification"):  # the labels 0, 1 and 10 keep their numbers
        for batch in found["batches"]:
            batch["label"] = [[0, 1, 10][each] for each in batch["label"]]
    elif name in CORRECTED:
        right, column = batches_of(loader_of(PIPES[name](CORPUS))), CORRECTED[name]
        assert right != found["batches"]
        for batch, new in zip(found["batches"], right, strict=True):
            batch[column] = new[column]
    return found


@pytest.mark.sampled
@pytest.mark.parametrize("name", PIPES)
def test_a_state_goes_on_to_its_batches(name):
    pipe, (states, batches) = PIPES[name](CORPUS), recorded(name).values()
    for step, state in states.items():
        loader = st.DataLoader(pipe)
        loader.load_state_dict(state)
        loader.load_state_dict(loader.state_dict())  # which has today's version
        assert without_new_boundaries(batches_of(loader), batches) == batches[int(step) :]


@pytest.mark.parametrize("file", ["objects.pickle", "objects.pt"])
def test_pickled_objects_open(file, monkeypatch):
    # The file also holds errors, which are no stored data.
    monkeypatch.setitem(sys.modules, "streamtext._errors", st)
    with (FIXTURES / file).open("rb") as opened:
        found = torch.load(opened, weights_only=False) if ".pt" in file else pickle.load(opened)
    assert (found["vocab"].get_itos(), found["other default"](["b"])) == (["b", "a"], [0])
    for name in ("batch", "filler"):
        assert (type(found[name]), found[name].is_filler) == (st.Batch, name == "filler")
        assert plain(found[name]) == {"text": [[1, 2]], "name": ["a"]}
    assert found["later vocab"](["a", "b"]) == [1, 0]
    assert found["field"].process([["b"]]).tolist() == [[2], [4]]


@pytest.mark.parametrize("name", CACHED)
def test_a_cache_is_used_as_it_is(name, tmp_path, monkeypatch):
    monkeypatch.setattr(unicodedata, "unidata_version", released.UNICODE)
    folder, pipe = (
        shutil.copytree(FIXTURES / "cache", tmp_path / "c"),
        CACHED[name](frozen_corpus()),
    )
    before = {entry: entry.stat().st_ino for entry in folder.glob("*/*")}
    assert list(pipe.cache(folder)) == list(pipe)
    assert {entry: entry.stat().st_ino for entry in folder.glob("*/*")} == before


def test_every_call_that_could_be_written_still_can():
    now = released.signatures()
    for name, before in INTERFACE["signatures"].items():
        by_position = [each for each, kind, _ in before if "POSITIONAL" in kind]
        assert [each[0] for each in now[name]][: len(by_position)] == by_position, name
        optional = {each[0]: bool(each[2]) or "VAR_" in each[1] for each in now[name]}
        assert all(optional[each] >= bool(default) for each, _, default in before), name
        assert all(optional[each] for each in optional.keys() - {each[0] for each in before}), name


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_every_flag_is_still_there(command):
    assert set(INTERFACE["flags"][command]) <= set(released.flags(command))
