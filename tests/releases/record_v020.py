"""Writes tests/fixtures/release-0.2.0. It has been run once, and later releases must pass as it is.

Unpack commit 64724ea into a folder, and from the root of this repository run:

    python -m tests.releases.record_v020 FOLDER
"""

import contextlib
import json
import os
import pickle
import shutil
import sys
import tempfile
import unicodedata
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])  # before anything imports streamtext
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    os.environ["HF_HUB_OFFLINE"] = "1"

import torch

import streamtext as st

from . import v020, v020_stored, v020_trainers
from .v020_corpus import FIXTURES, write_corpus
from .v020_stored import digest, summaries, summary


def record(release):
    assert Path(st.__file__).parent.parent.samefile(release)
    assert not Path(release).samefile(Path(__file__).parents[2])
    assert st.__version__ == "0.2.0"
    assert unicodedata.unidata_version == v020_stored.UNICODE
    shutil.rmtree(FIXTURES, ignore_errors=True)
    FIXTURES.mkdir()
    (FIXTURES / ".gitattributes").write_text("* -text\n")
    write_corpus()
    states = _record_states()
    _record_between_epochs()
    _record_changes(states)
    _record_caches()
    _record_preprocessors()
    _record_shards()
    _record_objects()
    _record_checkpoints()


def _write(name, entries):
    """One entry to a line."""
    lines = [
        f"{json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}"
        for key, value in entries.items()
    ]
    (FIXTURES / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _stopped(loader):
    """A state from inside an unbroken epoch, and the batches that followed it."""
    batches = []
    states = []
    for batch in loader:
        batches.append(summary(batch))
        states.append(json.dumps(loader.state_dict()))
    assert len(batches) > 1
    steps = max(len(batches) * 2 // 5, 1)
    return {"state": json.loads(states[steps - 1]), "batches": batches[steps:]}


def _record_states():
    stopped = {}
    for number, name in enumerate(v020.PIPES):
        loader = v020.loader_of(name)
        loader.set_epoch(number % 2)  # so that first and later epochs are both seen
        stopped[name] = _stopped(loader)
    states = {name: each["state"] for name, each in stopped.items()}
    _write("states.json", states)
    _write("batches.json", {name: each["batches"] for name, each in stopped.items()})
    return states


def _record_between_epochs():
    results = {}
    for name in v020_stored.BETWEEN_EPOCHS:
        loader = v020.loader_of(name)
        list(loader)
        state = loader.state_dict()
        results[name] = {"state": state, "batches": summaries(loader)}
    _write("between-epochs.json", results)


def _record_changes(states):
    results = {
        f"{name}/{on_change}": v020_stored.go_on(name, states[saved_by], on_change)
        for name, (saved_by, _) in v020_stored.CHANGES.items()
        for on_change in v020_stored.ON_CHANGE
    }
    _write("changes.json", results)


def _record_caches():
    results = {}
    for name, make in v020_stored.CACHED.items():
        folder = FIXTURES / "caches" / name
        results[name] = _stopped(st.DataLoader(make(folder)))
    _write("caches.json", results)


def _record_preprocessors():
    results = {}
    for name, inputs in v020_stored.PREPROCESSED.items():
        preprocessor = v020_stored.preprocessor_of(name)
        preprocessor.save(FIXTURES / "preprocessors" / name)
        results[name] = summary(preprocessor(inputs))
    _write("preprocessors.json", results)


def _record_shards():
    results = {}
    for name, make in v020_stored.WRITTEN.items():
        for format in v020_stored.READ_BACK:
            folder = FIXTURES / "shards" / f"{name}-{format}"
            write = getattr(make(), f"write_{format}")
            write(folder, shard_size=1024, progress=False)
            stopped = _stopped(v020_stored.written_loader(folder, format))
            results[folder.name] = {"rows": digest(list(make())), **stopped}
    _write("shards.json", results)


def _record_objects():
    folder = FIXTURES / "objects"
    folder.mkdir()
    for name, value in v020_stored.objects().items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
        torch.save(value, folder / f"{name}.pt")
        if name.startswith("vocab"):
            value.save(folder / f"{name}.json")


@contextlib.contextmanager
def _inside(folder):
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def _record_checkpoints():
    results = {}
    for name, (_, save, resume) in v020_trainers.CHECKPOINTS.items():
        folder = FIXTURES / "checkpoints" / name
        folder.mkdir(parents=True)
        # A checkpoint may note the path that it was given, so that is a relative one.
        with tempfile.TemporaryDirectory() as scratch, _inside(folder.parent):
            save(Path(name), Path(scratch))
        with tempfile.TemporaryDirectory() as scratch:
            results[name] = resume(folder, Path(scratch))
        assert results[name]
    _write("checkpoints.json", results)


if __name__ == "__main__":
    record(sys.argv[1])
