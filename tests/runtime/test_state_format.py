"""States of version 1 must resume with the same batches for ever.

A failure here means that users' checkpoints would break. Undo the change, or give the state a new
version and go on reading the old one. Running this module writes the fixture again,
which is right only for a version that has never been released.
"""

import json
import tempfile
from pathlib import Path

import pytest

import streamtext as st
from tests.recipes import as_ids, bucketed, coarse, read, write_corpus
from tests.support import ROOT, batches_of

FIXTURE = ROOT / "tests" / "fixtures" / "state-v1"
FILES = ["all.csv", "first.csv.gz", "second.csv.gz", "one-group.parquet"]


def mixed():
    sources = [as_ids(read(FIXTURE, name)) for name in ("all.csv", "first.csv.gz")]
    return st.mix(sources, [2, 1]).shuffle(5).bucket_by_length("text", max_tokens=192).pad("text")


def packed():
    rows = coarse(st.read_parquet(FIXTURE / "one-group.parquet", window_size=1024))
    return as_ids(rows).shuffle(2).pack("text", 32).batch(4)


PIPES = {
    "unshuffled": lambda: read(FIXTURE).select("id").batch(11),
    "bucketed": lambda: bucketed(read(FIXTURE)),
    "compressed": lambda: bucketed(read(FIXTURE, "*.csv.gz")),
    "mixed": mixed,
    "packed": packed,
    "packed-in-order": lambda: as_ids(read(FIXTURE)).pack("text", 16).batch(4),
}


@pytest.mark.parametrize("name", PIPES)
def test_a_state_of_version_1_gives_the_batches_recorded_with_it(name):
    recorded = json.loads((FIXTURE / f"{name}.json").read_text())
    assert recorded["state"]["version"] == 1
    loader = st.DataLoader(PIPES[name]())
    loader.load_state_dict(recorded["state"])
    assert loader.state_dict() == recorded["state"]
    assert batches_of(loader) == recorded["batches"]


def write_fixture():
    FIXTURE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(Path(folder))
        for name in FILES:
            (FIXTURE / name).write_bytes(Path(folder, name).read_bytes())
    for name, make in PIPES.items():
        loader = st.DataLoader(make(), lanes=3)
        loader.set_epoch(1)
        batches = iter(loader)
        for _ in range(15):
            next(batches)
        recorded = {"state": loader.state_dict(), "batches": batches_of(batches)}
        assert len(recorded["batches"]) > 3
        assert any(lane.split()[1] != "0" for lane in recorded["state"]["lanes"])  # has cursors
        (FIXTURE / f"{name}.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    write_fixture()
