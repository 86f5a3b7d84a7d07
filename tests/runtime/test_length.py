"""`len`, `count_batches` and `estimate_batches`."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamtext as st
from tests.recipes import RECIPES, ROWS, as_ids, read, write_corpus
from tests.support import batches_of, make_rows, write_csv


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Short rows and then long ones, so that the start of a file is no guide to the rest."""
    folder = tmp_path_factory.mktemp("large")
    rows = make_rows(9000, longest=4) + make_rows(3000, longest=60)
    write_csv(folder / "all.csv", rows)
    pq.write_table(pa.Table.from_pylist(rows), folder / "groups.parquet", row_group_size=25)
    even = make_rows(12000)
    text = write_csv(folder / "even.csv", even).read_bytes()
    (folder / "even.csv.gz").write_bytes(gzip.compress(text))
    pq.write_table(pa.Table.from_pylist(even), folder / "even.parquet")
    return folder


def test_len_is_exact_or_raises(folder):
    pipe = read(folder).batch(100)
    endless = st.DataLoader(pipe.repeat().take(7))
    assert len(endless) == sum(1 for _ in endless) == 7
    for unknown in (pipe, pipe.take(7), pipe.repeat(), pipe.repeat(2).take(7)):
        loader = st.DataLoader(unknown)
        with pytest.raises(TypeError, match="count_batches"):
            len(loader)
        assert loader


@pytest.mark.sampled
@pytest.mark.parametrize("recipe", ["token budget", "augmented", "best fit", "mix", "iterable"])
def test_the_count_is_the_coming_epoch_s_and_leaves_the_loader_as_it_was(folder, recipe):
    loader, untouched = (st.DataLoader(RECIPES[recipe](folder), lanes=2) for _ in range(2))
    for _ in range(2):
        count, batches = loader.count_batches(), batches_of(untouched)
        assert count == len(batches)
        assert batches_of(loader) == batches


def test_one_epoch_is_counted_under_take_and_repeat(folder):
    pipe = read(folder).batch(100)
    for limited, steps in [(pipe.repeat(), 3), (pipe.take(2).repeat(), 2), (pipe.take(9), 3)]:
        loader = st.DataLoader(limited)
        assert loader.count_batches() == steps
    assert st.DataLoader(pipe.take(2)).estimate_batches() == 2


@pytest.mark.sampled
@pytest.mark.parametrize(
    "name", ["all.csv", "groups.parquet", "even.csv.gz", "even.parquet", "list", "drain", "stop"]
)
def test_the_estimate_is_near_the_count(large, name):
    def rows(name):
        if name.endswith("parquet"):
            return st.read_parquet(large / name, window_size=1 << 18)
        return st.read_csv(large / name, types={"id": int}, window_size=1 << 18)

    if name == "list":
        pipe = st.from_iterable(ROWS * 40, window_size=4096)
    elif name in ("drain", "stop"):
        pipe = st.mix([rows("all.csv"), rows("even.csv")], [1, 3], exhausted=name)
    else:
        pipe = rows(name)
    loader = st.DataLoader(as_ids(pipe).shuffle().bucket_by_length("text", max_tokens=512))
    assert loader.estimate_batches() == pytest.approx(loader.count_batches(), rel=0.15)


@pytest.mark.filterwarnings("ignore::streamtext.DataWarning")
@pytest.mark.parametrize(
    "build",
    [
        lambda rows: rows.batch(1500),
        lambda rows: rows.shuffle().batch(1500, drop_last=True),
        lambda rows: st.mix([rows, st.from_iterable(["a"] * 9)]).batch(32),
    ],
    ids=["large batches", "larger than the sample", "a tiny source"],
)
def test_the_estimate_needs_no_typical_window(large, build):
    rows = st.read_csv(large / "even.csv", columns="text", window_size=1 << 18)
    loader = st.DataLoader(build(rows))
    assert loader.estimate_batches() == pytest.approx(loader.count_batches(), rel=0.15, abs=1)


def test_small_data_is_estimated_exactly(folder):
    assert st.DataLoader(st.read_csv(folder / "all.csv").batch(7)).estimate_batches() == 35


def test_an_iterable_of_unknown_length_cannot_be_estimated():
    with pytest.raises(TypeError, match="count_batches"):
        st.DataLoader(st.from_iterable(lambda: iter(ROWS))).estimate_batches()
