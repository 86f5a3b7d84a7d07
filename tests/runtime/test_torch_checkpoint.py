"""A loader in `torch.distributed.checkpoint`, which loads into the keys of a new loader's state."""

import json
from itertools import islice

import pytest
import torch.distributed.checkpoint as dcp

import streamtext as st
from tests.recipes import ROWS, read, through_json, write_corpus
from tests.released import CORPUS, FIXTURES, PIPES, loader_of
from tests.support import batches_of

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


@pytest.mark.parametrize("name", ["bpe-pairs", "word-piece", "mixed-and-packed"])
def test_a_checkpoint_of_the_last_release_opens(tmp_path, name):
    states = json.loads((FIXTURES / "states" / f"{name}.json").read_text())["states"]
    state = states[sorted(states, key=int)[1]]
    direct = loader_of(PIPES[name](CORPUS))
    direct.load_state_dict(state)
    restored = reloaded(state, loader_of(PIPES[name](CORPUS)), tmp_path)
    assert batches_of(restored) == batches_of(direct)
