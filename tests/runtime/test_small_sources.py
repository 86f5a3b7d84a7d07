"""A source of a few documents, in a mix on more lanes than it has blocks."""

import gzip
import json
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamtext as st
from tests.ranks import on_ranks
from tests.server import Server
from tests.support import assert_resumes, ids_of, inside, thorough

LARGE = 2700
FEW = [{"id": -n, "text": "b"} for n in range(1, 8)]
SMALL = {
    "list": lambda folder: st.from_iterable(FEW),
    "plain": lambda folder: st.read_jsonl(folder / "few.jsonl"),
    "gzip": lambda folder: st.read_jsonl(folder / "few.jsonl.gz"),
    "parquet": lambda folder: st.read_parquet(folder / "few.parquet"),
    "long": lambda folder: st.read_jsonl(folder / "long.jsonl"),
    # The sizes of these two do not show that they are small.
    "generator": lambda folder: st.from_iterable(lambda: iter(FEW)),
    "filtered": lambda folder: st.read_jsonl(folder / "padded.jsonl").filter(lambda row: row["id"]),
}
KINDS = [each if each in ("plain", "generator") else thorough(each) for each in SMALL]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def lines(rows):
        return "".join(json.dumps(row) + "\n" for row in rows).encode()

    folder = tmp_path_factory.mktemp("small")
    (folder / "large.jsonl").write_bytes(lines({"id": n, "text": "a"} for n in range(LARGE)))
    (folder / "few.jsonl").write_bytes(lines(FEW))
    (folder / "few.jsonl.gz").write_bytes(gzip.compress(lines(FEW)))
    (folder / "long.jsonl").write_bytes(lines(row | {"text": "b" * 9000} for row in FEW))
    (folder / "padded.jsonl").write_bytes(lines(FEW + [{"id": 0, "text": "c" * 99}] * 400))
    pq.write_table(pa.Table.from_pylist(FEW), folder / "few.parquet")
    return folder


def mixed(folder, kind, exhausted, weight=0.1):
    large = st.read_jsonl(folder / "large.jsonl", window_size=32_000)
    pipes = [large, SMALL[kind](folder)]
    return st.mix(pipes, [1 - weight, weight], exhausted=exhausted).shuffle().select("id")


def check(ids, exhausted):
    large, small = Counter(n for n in ids if n >= 0), Counter(n for n in ids if n < 0)
    assert sorted(small) == list(range(-7, 0))
    assert set(large.values()) == {1}
    if exhausted == "repeat":
        assert small.total() / len(ids) == pytest.approx(0.1, abs=0.005)
    else:
        assert set(small.values()) == {1}
    assert len(large) == (pytest.approx(63, abs=4) if exhausted == "stop" else LARGE)


@pytest.mark.sampled
@pytest.mark.parametrize("exhausted", ["drain", "stop", "repeat"])
@pytest.mark.parametrize("lanes", [thorough(2), 4, thorough(16)])
@pytest.mark.parametrize("kind", KINDS)
def test_it_comes_at_its_weight(folder, kind, lanes, exhausted):
    check(ids_of(st.DataLoader(mixed(folder, kind, exhausted).batch(50), lanes=lanes)), exhausted)


def test_its_rows_are_spread_over_the_lanes_and_repeated_evenly(folder):
    drained = st.DataLoader(mixed(folder, "plain", "drain").batch(40), lanes=4)
    assert sorted(sum(n < 0 for n in ids_of([each])) for each in list(drained)[:4]) == [1, 2, 2, 2]
    seen = Counter(ids_of(st.DataLoader(mixed(folder, "plain", "repeat").batch(50), lanes=4)))
    assert all(seen[-n] == pytest.approx(300 / 7, rel=0.15) for n in range(1, 8))


@pytest.mark.thorough
def test_it_is_not_left_out_when_less_than_a_row_is_due_in_each_window(folder):
    large = st.from_iterable([{"id": n} for n in range(20_000)], window_size=100)
    pipe = st.mix([large, st.from_iterable(FEW).select("id")], [0.997, 0.003], exhausted="repeat")
    assert 40 < sum(n < 0 for n in ids_of(st.DataLoader(pipe.batch(50), lanes=4))) < 80


def test_a_remote_one_is_not_fetched_again_for_each_pass(folder):
    with Server() as server:
        few = st.read_jsonl(server.add(folder / "few.jsonl"))
        pipe = st.mix([st.read_jsonl(folder / "large.jsonl"), few], [9, 1], exhausted="repeat")
        check(ids_of(pipe.batch(50)), "repeat")
        assert len(server.requests) < 9


@pytest.mark.thorough
@pytest.mark.parametrize("exhausted", [thorough("drain"), thorough("stop"), "repeat"])
@pytest.mark.parametrize("kind", KINDS)
def test_it_resumes(folder, kind, exhausted):
    pipe = mixed(folder, kind, exhausted).batch(8 if exhausted == "stop" else 150)
    assert_resumes(lambda: st.DataLoader(pipe, lanes=3), every=12)


@pytest.mark.thorough
def test_four_ranks_get_a_lane_each_and_read_a_quarter(folder):
    def run(kind, exhausted):
        loader = st.DataLoader(mixed(folder, kind, exhausted).batch(50))
        ids = ids_of(batch for batch in loader if not batch.is_filler)
        return ids, len(inside(loader.state_dict())["lanes"]), loader.stats.mixed[0]

    cases = [(kind, exhausted) for kind in SMALL for exhausted in ("drain", "stop", "repeat")]
    ranks = on_ranks(4, lambda: [run(*case) for case in cases])
    for (_, exhausted), runs in zip(cases, zip(*ranks, strict=True), strict=True):
        check([n for ids, _, _ in runs for n in ids], exhausted)
        assert all(lanes == 4 and read < 0.3 * LARGE for _, lanes, read in runs)
