"""Folders of predictions: going on after a kill, ranks, and what is refused."""

import json
import os
import random
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow.parquet as pq
import pytest
import torch
import torch.distributed as dist

import streamtext as st
from streamtext._sources.storage.output import Output
from tests.ranks import RankError, on_ranks
from tests.support import ROOT, SAMPLES, thorough, write_csv

from .support import ROWS, TOKENIZER, Killed, Watched, batched, expected, model, source, stored

KINDS = ["csv", "parquet", "jsonl.gz", "files"]


def killed(pipe, folder, lasts, **options):
    watched = Watched(lasts)
    with suppress(Killed):
        pipe.predict(watched, folder, **options)
    return watched.ids


def largest_window(folder):
    return max(pq.read_metadata(path).num_rows for path in folder.glob("*.parquet"))


def is_tidy(folder):
    others = {path.name for path in folder.iterdir() if path.suffix != ".parquet"}
    return others == {"_SUCCESS", "_job.json", "_shards.json"}


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_job_goes_on_with_any_number_of_ranks(tmp_path, kind, seed):
    pipe, out, rng = (
        batched(source(tmp_path, kind).shuffle()),
        tmp_path / "out",
        random.Random(seed),
    )
    ids, kills = [], 0
    for world in rng.sample([1, 2, 3], 2):
        for rank in rng.sample(range(world), world):
            ids += killed(pipe, out, rng.randrange(8, 16) // world, rank=rank, world_size=world)
            kills += 1
        with pytest.raises(st.DataError, match="writer has not finished"):
            list(st.read_parquet(out))
        assert not list(out.glob("*.parquet"))
    world = rng.choice([1, 4, 5])
    watched = Watched()
    answers = [pipe.predict(watched, out, rank=rank, world_size=world) for rank in range(world)]
    assert answers[-1] == len(ROWS)
    assert stored(out) == expected()
    assert is_tidy(out)
    assert len(watched.ids) == len(set(watched.ids))
    assert len(ids + watched.ids) - len(ROWS) <= kills * largest_window(out)


@pytest.mark.parametrize("kind", ["csv", "jsonl.gz", thorough("parquet"), thorough("files")])
def test_ranks_share_the_work_and_the_last_one_finishes(tmp_path, kind):
    pipe, ranks = batched(source(tmp_path, kind)), [Watched() for _ in range(3)]
    answers = [pipe.predict(ranks[n], tmp_path / "out", rank=n, world_size=3) for n in (2, 0, 1)]
    assert answers == [None, None, 600]
    assert sorted(id for each in ranks for id in each.ids) == list(range(600))
    assert all(50 < len(each.ids) < 350 for each in ranks)


def test_stored_windows_are_not_parsed_again(tmp_path):
    seen = []
    pipe = batched(source(tmp_path, "jsonl.gz").map(lambda row: seen.append(row["id"]) or row))
    killed(pipe, tmp_path / "out", 30)
    seen.clear()
    watched = Watched()
    pipe.predict(watched, tmp_path / "out", check_model=False)
    assert sorted(seen) == sorted(watched.ids) == list(range(min(seen), 600))
    assert min(seen) > 300


def test_a_finished_folder_needs_only_what_has_been_lost(tmp_path):
    pipe, out = batched(source(tmp_path)), tmp_path / "out"
    pipe.predict(model, out)
    again = Watched()
    assert pipe.predict(again, out) == 600
    assert (again.batches, again.fillers) == (0, 1)
    lost = sorted(out.glob("*.parquet"))[2]
    ids = pq.read_table(lost)["id"].to_pylist()
    lost.unlink()
    assert pipe.predict(again, out) == 600
    assert (sorted(again.ids), stored(out), is_tidy(out)) == (ids, expected(), True)


@pytest.mark.sampled
@pytest.mark.parametrize("calls", range(18))
def test_a_kill_at_any_write_loses_nothing(tmp_path, monkeypatch, calls):
    def dying(output, method, *args, **options):
        left[0] -= method in ("pipe_file", "mv", "rm_file")
        if left[0] < 0:
            if method == "pipe_file":
                call(output, method, args[0], args[1][:10])
            raise Killed
        return call(output, method, *args, **options)

    pipe = batched(source(tmp_path).filter(lambda row: not 100 < row["id"] < 300))
    left, call = [calls], Output._call
    with monkeypatch.context() as patch, suppress(Killed):
        patch.setattr(Output, "_call", dying)
        pipe.predict(model, tmp_path / "out")
    wanted = expected(ROWS[:101] + ROWS[300:])
    with suppress(st.DataError, FileNotFoundError):
        assert list(st.read_parquet(tmp_path / "out" / "*.parquet")) == wanted
    pipe.predict(model, tmp_path / "out")
    assert (stored(tmp_path / "out"), is_tidy(tmp_path / "out")) == (wanted, True)


@pytest.mark.parametrize("attempt", [0, *map(thorough, range(1, 5))])
def test_ranks_that_start_and_end_at_once(tmp_path, monkeypatch, attempt):
    from streamtext._runtime.passes.predicting.folder import Folder

    def together(folder, *arguments):
        barrier.wait()
        folder.__init__(folder._output, folder._job, folder._sources)  # each sees all the shards
        barrier.wait()
        return finish(folder, *arguments)

    barrier, finish = threading.Barrier(3, timeout=60), Folder.finish
    monkeypatch.setattr(Folder, "finish", together)
    pipe, out = batched(source(tmp_path)), tmp_path / "out"
    with ThreadPoolExecutor(3) as pool:
        answers = set(pool.map(lambda n: pipe.predict(model, out, rank=n, world_size=3), range(3)))
    assert answers - {None} == {600}
    assert list(st.read_parquet(out)) == expected()


def test_a_job_may_go_on_with_smaller_batches(tmp_path):
    def pipe(**sizes):
        return st.classification_pipeline(
            source(tmp_path), TOKENIZER, label=None, keep="id", **sizes
        )

    killed(pipe(batch_size=32), tmp_path / "out", 10)
    watched = Watched()
    pipe(max_tokens=200).predict(watched, tmp_path / "out")
    assert stored(tmp_path / "out") == expected()
    assert len(watched.ids) < 450


def test_a_remote_folder(tmp_path):
    pipe, url = batched(source(tmp_path)), f"memory://{tmp_path.name}/out"
    killed(pipe, url, 20)
    with pytest.raises(st.DataError, match="writer has not finished"):
        list(st.read_parquet(url))
    assert pipe.predict(model, url) == 600
    assert list(st.read_parquet(url)) == expected()


def vectors(change):
    return lambda batch: {"vector": change(model(batch)["vector"])}


@pytest.mark.parametrize("lasts", [12, thorough(None)])
def test_another_jobs_folder_is_refused_and_left_alone(tmp_path, lasts):
    rows, out = source(tmp_path), tmp_path / "out"
    pipe = batched(rows.filter(lambda row: True))
    killed(pipe, out, lasts)
    before = {path: path.read_bytes() for path in out.iterdir()}
    later = batched(rows.filter(lambda row: True))
    later.set_epoch(1)
    for other, fn, message in [
        (batched(rows), model, "another pipe: where it had filter"),
        (batched(st.mix([rows, rows], exhausted="drain")), model, "another pipe"),
        (batched(rows.filter(lambda row: row["id"] % 2)), model, "other rows"),
        (later, model, "epoch 0"),
        (pipe, vectors(lambda each: each.flip(1)), 'another model.* values in "vector"'),
        (pipe, vectors(torch.Tensor.half), 'column "vector" holds .*float.* fn gives .*halffloat'),
        (pipe, lambda batch: {"v": model(batch)["vector"]}, 'its columns are "vector", "id"'),
    ]:
        with pytest.raises(FileExistsError, match=message):
            other.predict(fn, out)
    with pytest.raises(FileExistsError, match="already holds"):
        rows.write_parquet(out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_rounding_and_sampling_are_no_other_model(tmp_path):
    def sampling(scale):
        def fn(batch):
            vector = model(batch)["vector"] * scale
            words = [[{"word": "a", "score": each}] for each in vector[:, 0].tolist()]
            return {"vector": vector, "words": words, "drawn": torch.randint(9999, [len(vector)])}

        return fn

    pipe, out = batched(source(tmp_path)), tmp_path / "out"
    assert pipe.predict(sampling(1), out) == pipe.predict(sampling(1.004), out) == 600
    with pytest.raises(FileExistsError, match="pass check_model=False"):
        pipe.predict(sampling(2), out)
    assert pipe.predict(sampling(2), out, check_model=False) == 600


@pytest.mark.parametrize(
    ("change", "message"),
    [(lambda text: text + "600,a\n", "rows.csv had"), (str.upper, "contents have changed")],
)
def test_changed_files_are_refused(tmp_path, change, message):
    killed(batched(source(tmp_path)), tmp_path / "out", 12)
    header, _, body = (tmp_path / "rows.csv").read_bytes().decode().partition("\n")
    (tmp_path / "rows.csv").write_bytes(f"{header}\n{change(body)}".encode())
    with pytest.raises(FileExistsError, match=f"other data: .*{message}"):
        batched(source(tmp_path)).predict(model, tmp_path / "out")


def test_a_folder_of_anything_else_is_refused(tmp_path):
    source(tmp_path).write_parquet(tmp_path / "out")
    with pytest.raises(FileExistsError, match="which predict did not write"):
        batched(source(tmp_path)).predict(model, tmp_path / "out")


def test_an_iterator_cannot_be_checked(tmp_path):
    assert batched(st.from_iterable(iter(ROWS))).predict(model, tmp_path) == 600
    with pytest.raises(ValueError, match="a function that returns one"):
        batched(st.from_iterable(iter(ROWS[::-1]))).predict(model, tmp_path)


def test_a_launcher_needs_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="Pass rank= and world_size="):
        batched(source(tmp_path)).predict(model, tmp_path / "out")


def topics():
    return st.read_csv(SAMPLES / "topics.csv", window_size=16384).batch(50)


def lengths(batch):
    return {"length": list(map(len, batch["text"]))}


def test_a_folder_of_version_1_goes_on(tmp_path):
    out = shutil.copytree(ROOT / "tests/fixtures/predictions-v1", tmp_path / "out")
    done = []
    topics().predict(lambda batch: done.extend(batch["text"]) or lengths(batch), out)
    texts = [text for batch in topics() for text in batch["text"]]
    assert stored(out) == [{"length": len(text)} for text in texts]
    assert len(done) < len(texts)
    record = json.loads((out / "_job.json").read_text())
    (out / "_job.json").write_text(json.dumps(record | {"version": 2}))
    with pytest.raises(st.DataError, match="version 2, which needs a newer streamtext"):
        topics().predict(lengths, out)


def sharded(watched):
    """Like a sharded model, it needs every rank at every call."""

    def fn(batch):
        dist.all_reduce(torch.ones(1))
        return watched(batch)

    return fn


@pytest.mark.thorough
@pytest.mark.parametrize("count", [600, 3])
def test_the_ranks_of_a_group_keep_step_and_all_get_the_table(tmp_path, count):
    def run():
        watched = Watched()
        return batched(source(tmp_path)).predict(sharded(watched)).to_pylist(), watched

    write_csv(tmp_path / "rows.csv", ROWS[:count])
    tables, ranks = zip(*on_ranks(3, run), strict=True)
    assert tables == (expected(ROWS[:count]),) * 3
    assert sorted(id for each in ranks for id in each.ids) == list(range(count))
    assert len({each.batches + each.fillers for each in ranks}) == 1


@pytest.mark.thorough
@pytest.mark.parametrize(("kind", "seed"), [("csv", 0), ("jsonl.gz", 1)])
def test_processes_that_are_killed_go_on_as_another_number(tmp_path, kind, seed):
    def doomed(lasts):
        watched = Watched()

        def fn(batch):
            if watched.batches == lasts[dist.get_rank()]:
                (tmp_path / f"ids-{dist.get_rank()}").write_text(json.dumps(watched.ids))
                os.kill(os.getpid(), signal.SIGKILL)
            return watched(batch)

        batched(source(tmp_path, kind)).predict(fn, out)

    def rest():
        watched = Watched()
        return batched(source(tmp_path, kind)).predict(sharded(watched), out), watched.ids

    source(tmp_path, kind)
    out, lasts = tmp_path / "out", random.Random(seed).sample(range(9, 16), 2)
    assert all(isinstance(each, RankError) for each in on_ranks(2, doomed, lasts, check=False))
    answers, ids = zip(*on_ranks(3, rest), strict=True)
    assert (answers, stored(out), is_tidy(out)) == ((600,) * 3, expected(), True)
    before = [json.loads((tmp_path / f"ids-{rank}").read_text()) for rank in range(2)]
    # Each rank had a window open, and may have been writing the one before it.
    assert sum(map(len, [*before, *ids])) - 600 <= 2 * 2 * largest_window(out)
    assert sum(map(len, ids)) < 600


@pytest.mark.thorough
def test_a_rank_that_fails_stops_the_others(tmp_path):
    def run():
        return batched(source(tmp_path)).predict(
            model if dist.get_rank() else len, tmp_path / "out"
        )

    source(tmp_path)
    first, second = on_ranks(2, run, check=False)
    assert "must return a dict" in str(first)
    assert "rank 0 failed" in str(second)
