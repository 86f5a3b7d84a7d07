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
from tests.support import batches_of, plain

INTERFACE = json.loads((FIXTURES / "interface.json").read_text())
CORRECTED = {"bpe-pairs": "text_type_ids"}  # other tests say what is right
RAGGED = {"nested-and-ragged": "call", "nested-and-mapped": "call"}  # the file says what is right
CORRECTED |= RAGGED


def recorded(name, corrected=True):
    """With the right values where the release gave wrong ones."""
    found = json.loads((FIXTURES / "states" / f"{name}.json").read_text())
    if name in RAGGED:
        rows = list(map(json.loads, (CORPUS / "ragged.jsonl").read_text().splitlines()))
        for batch in found["batches"]:
            batch[RAGGED[name]] = [rows[number][RAGGED[name]] for number in batch["id"]]
    elif corrected and name in CORRECTED:
        right, column = batches_of(loader_of(PIPES[name](CORPUS))), CORRECTED[name]
        assert right != found["batches"]
        for batch, new in zip(found["batches"], right, strict=True):
            batch[column] = new[column]
    return found


@pytest.mark.parametrize("name", PIPES)
def test_a_program_gives_the_same_batches_and_its_states_go_on_to_them(name):
    pipe, (states, batches) = PIPES[name](CORPUS), recorded(name).values()
    assert batches_of(loader_of(pipe)) == batches
    for step, state in states.items():
        loader = st.DataLoader(pipe)
        loader.load_state_dict(state)
        assert name in CORRECTED or loader.state_dict().items() >= state.items()
        assert batches_of(loader) == batches[int(step) :]


@pytest.mark.parametrize("name", PIPES)
def test_a_pickled_pipe_opens_and_takes_its_states(name):
    frozen_corpus()
    pipe = pickle.loads((FIXTURES / "pipes" / f"{name}.pickle").read_bytes())
    states, batches = recorded(name, corrected=False).values()
    step, state = states.popitem()
    loader = st.DataLoader(pickle.loads(pickle.dumps(pipe)))
    loader.load_state_dict(state)
    assert batches_of(loader) == batches[int(step) :]
    assert repr(pipe).startswith(state["recipe"][0])


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds the byte code of Python 3.11")
def test_a_pickled_loader_opens(monkeypatch):
    monkeypatch.chdir(CORPUS)
    loader = pickle.loads((FIXTURES / "loader.pickle").read_bytes())
    assert batches_of(loader) == recorded("best-fit")["batches"]


@pytest.mark.parametrize("file", ["objects.pickle", "objects.pt"])
def test_pickled_objects_open(file):
    with (FIXTURES / file).open("rb") as opened:
        found = torch.load(opened, weights_only=False) if ".pt" in file else pickle.load(opened)
    assert (found["vocab"].get_itos(), found["other default"](["b"])) == (["b", "a"], [0])
    for name in ("batch", "filler"):
        assert (type(found[name]), found[name].is_filler) == (st.Batch, name == "filler")
        assert plain(found[name]) == {"text": [[1, 2]], "name": ["a"]}
    errors = [(type(each), str(each)) for each in found["errors"]]
    assert errors == [(st.DataError, "a"), (st.StageError, "b"), (st.DataWarning, "c")]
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
        by_position = [each for each in before if "POSITIONAL" in each[1]]
        assert now[name][: len(by_position)] == by_position, name
        assert [each for each in before if each not in now[name]] == [], name
        added = [each for each in now[name] if each not in before]
        assert all(default or "VAR_" in kind for _, kind, default in added), name


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_every_flag_is_still_there(command):
    assert set(INTERFACE["flags"][command]) <= set(released.flags(command))
