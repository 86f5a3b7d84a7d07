"""A loader in `torch.distributed.checkpoint`, which loads into the keys of a new loader's state."""

import json
from itertools import islice

import pytest
import torch.distributed.checkpoint as dcp

import streamtext as st
from tests.recipes import ROWS, read, through_json, write_corpus
from tests.released import CORPUS, FIXTURES, PIPES, loader_of
from tests.support import batches_of, ids_of

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is (disabled|unavailable)")


def reloaded(state, loader, folder):
    dcp.save({"loader": state}, checkpoint_id=folder)
    dcp.load({"loader": loader}, checkpoint_id=folder)
    return loader


def test_a_state_loses_nothing_that_a_new_loader_s_lacks(tmp_path):
    folder = write_corpus(tmp_path)
    pipes = {name: read(folder, f"{name}.csv") for name in ("first", "second")}
    pipes["tiny"] = st.from_iterable(ROWS[:3])

    def loader(names, **options):
        return st.DataLoader(st.mix({n: pipes[n] for n in names}).shuffle().batch(4), **options)

    before, changed = loader(pipes, lanes=4), loader(reversed(pipes))
    list(islice(before, 20))
    with pytest.warns(UserWarning, match="rows"):
        changed.load_state_dict(before.state_dict(), on_change="skip")
    batches = iter(changed)
    next(batches)
    state = through_json(changed.state_dict())
    restored = reloaded(state, loader(reversed(pipes)), tmp_path / "checkpoint")
    assert restored.state_dict() == state
    assert batches_of(restored) == batches_of(batches)


def test_on_change_works_on_a_state_that_went_through_it(tmp_path):
    rows = st.from_iterable(ROWS, window_size=64).select("id").shuffle()
    before, after = st.DataLoader(rows.batch(8)), st.DataLoader(rows.batch(5))
    seen = ids_of(islice(before, 11))
    dcp.save({"loader": before}, checkpoint_id=tmp_path)
    with pytest.raises(ValueError, match="on_change"):
        dcp.load({"loader": after}, checkpoint_id=tmp_path)
    loaded = {"loader": after.state_dict()}
    dcp.load(loaded, checkpoint_id=tmp_path)
    with pytest.warns(st.DataWarning, match="about 24 rows"):
        after.load_state_dict(loaded["loader"], on_change="repeat")
    seen += ids_of(after)
    assert (len(set(seen)), len(seen)) == (len(ROWS), len(ROWS) + 24)


def test_an_earlier_state_is_found_inside_an_object_of_the_users(tmp_path):
    class App:
        def state_dict(self):
            return {"data": loader.state_dict()}

        def load_state_dict(self, state):
            loader.load_state_dict(state["data"])

    recorded = json.loads((FIXTURES / "states" / "split.json").read_text())
    (step, state), (_, other) = recorded["states"].items()
    dcp.save({"app": {"data": state, "other": other}}, checkpoint_id=tmp_path)
    loader = loader_of(PIPES["split"](CORPUS))
    dcp.load({"app": App()}, checkpoint_id=tmp_path)
    assert batches_of(loader) == recorded["batches"][int(step) :]
    part = {"app": App().state_dict()}
    dcp.load(part, checkpoint_id=tmp_path)
    with pytest.raises(ValueError, match="Give the loader itself"):
        App().load_state_dict(part["app"])


@pytest.mark.parametrize("name", ["bpe-pairs", "word-piece", "mixed-and-packed"])
def test_a_checkpoint_of_the_last_release_opens(tmp_path, name):
    states = json.loads((FIXTURES / "states" / f"{name}.json").read_text())["states"]
    state = states[sorted(states, key=int)[1]]
    direct = loader_of(PIPES[name](CORPUS))
    direct.load_state_dict(state)
    restored = reloaded(state, loader_of(PIPES[name](CORPUS)), tmp_path)
    assert batches_of(restored) == batches_of(direct)
