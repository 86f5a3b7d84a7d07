"""States of every version must resume with the same batches for ever.

A failure here means that users' checkpoints would break. Undo the change, or give the state a new
version and go on reading the old one. Running this module records the current version, which is
right only while that has never been released.
"""

import json

import pytest

import streamtext as st
from tests.recipes import as_ids, bucketed, coarse, read
from tests.support import ROOT, SAMPLES, batches_of

FIXTURE = ROOT / "tests" / "fixtures" / "state-v1"


def mixed():
    sources = [as_ids(read(FIXTURE, name)) for name in ("all.csv", "first.csv.gz")]
    return (
        st.mix(sources, [2, 1], exhausted="drain")
        .shuffle(5)
        .bucket_by_length("text", max_tokens=192)
        .pad("text")
    )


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
LATER = {
    "mixed": mixed,
    "packed": packed,
    "built": lambda: st.seq2seq_pipeline(
        read(FIXTURE), str(SAMPLES / "tokenizer.json"), src="text", trg=None, batch_size=9
    ),
}


@pytest.mark.parametrize(
    ("version", "name"), [(1, name) for name in PIPES] + [(3, name) for name in LATER]
)
def test_a_state_gives_the_batches_recorded_with_it(version, name):
    recorded = json.loads((FIXTURE.with_name(f"state-v{version}") / f"{name}.json").read_text())
    assert recorded["state"]["version"] == version
    loader = st.DataLoader((PIPES | LATER)[name]())
    loader.load_state_dict(recorded["state"])
    assert list(loader.state_dict()) == ["format", "version", "lanes"]
    assert batches_of(loader) == recorded["batches"]


def write_fixture():
    for name, make in LATER.items():
        loader = st.DataLoader(make(), lanes=3)
        loader.set_epoch(1)
        batches = iter(loader)
        for _ in range(15):
            next(batches)
        recorded = {"state": loader.state_dict(), "batches": batches_of(batches)}
        assert len(recorded["batches"]) > 3
        folder = FIXTURE.with_name(f"state-v{recorded['state']['version']}")
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    write_fixture()
