import itertools
import pickle
from collections import namedtuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info
from torch.utils.data.datapipes.iter import IterableWrapper

import streamtext as st
from tests.ranks import on_ranks
from tests.support import assert_resumes, ids_of, make_rows

ROWS = make_rows(300)
IDS = list(range(300))


def in_workers(pipe, count=2):
    return DataLoader(pipe, batch_size=None, num_workers=count)


def real_ids(loader):
    return ids_of(item for item in loader if not loader.is_filler)


class Indexed(Dataset):
    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        return ROWS[index]


class NeverOutOfRange(Indexed):
    def __getitem__(self, index):
        return ROWS[index % len(ROWS)]


class SelfDividing(IterableDataset):
    def __iter__(self):
        rank, world = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        worker = get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        own = ROWS if world == 1 else (ROWS[:100], ROWS[100:])[rank]
        return iter(own[number::workers])


def reusing_one_dict():
    row = {}
    for each in ROWS:
        row.update(each)
        yield row


@pytest.mark.sampled
@pytest.mark.parametrize(
    "items",
    [
        ROWS,
        tuple(ROWS),
        Indexed(),
        NeverOutOfRange(),
        SelfDividing,
        IterableWrapper(ROWS).map(dict),
        reusing_one_dict,
        pa.Table.from_batches(pa.Table.from_pylist(ROWS).to_batches(7)),
    ],
    ids=lambda items: getattr(items, "__name__", type(items).__name__),
)
def test_a_reiterable_gives_its_rows_in_every_epoch(items):
    loader = st.DataLoader(st.from_iterable(items, window_size=128))
    assert list(itertools.islice(loader, 301)) == ROWS
    assert list(itertools.islice(loader, 301)) == ROWS


def test_strings_tuples_and_tensors_become_rows():
    pair = namedtuple("pair", "label text")
    assert list(st.from_iterable(["a"])) == [{"text": "a"}]
    assert list(st.from_iterable([pair(1, "a")])) == [{"label": 1, "text": "a"}]
    assert list(st.from_iterable([(1, "a")], names=["y", "x"])) == [{"y": 1, "x": "a"}]
    assert list(st.from_iterable([{"x": torch.tensor([1, 2])}])) == [{"x": [1, 2]}]
    assert list(st.from_iterable([])) == []


def test_a_data_frame_gives_rows_not_column_names():
    pandas = pytest.importorskip("pandas")
    assert list(st.from_iterable(pandas.DataFrame(ROWS))) == ROWS


def test_a_frame_s_dicts_stay_as_they_were_written():
    rows = [{"x": {"a": 1}}, {"x": {"a": 0.5, "b": [{"c": None}]}}, {}]
    frame = pytest.importorskip("pandas").DataFrame(rows, index=[7, 8, 2])
    assert repr([row["x"] for row in st.from_iterable(frame)]) == repr([r.get("x") for r in rows])


@pytest.mark.parametrize(
    ("items", "message"),
    [("a.csv", "got a str"), (3, "got a int"), ({"train": []}, '"train"'), ({"a"}, "Sort it")],
)
def test_what_is_not_a_sequence_of_rows_is_refused(items, message):
    with pytest.raises(TypeError, match=message):
        st.from_iterable(items)


def test_a_bad_row_is_named():
    with pytest.raises(st.DataError, match=r"row 2: got a tuple of 2 values.*names="):
        list(st.from_iterable(["a", (1, "b"), "c"]))
    with pytest.raises(st.DataError, match=r"row 1 onwards.*'x'"):
        list(st.from_iterable(lambda: [{"x": 1}, {"x": b"a"}]))


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: lambda: it], ids=["bare", "function"])
@pytest.mark.parametrize("taken", [1, 300])
def test_a_used_iterator_is_refused(wrap, taken):
    loader = st.DataLoader(st.from_iterable(wrap(row for row in ROWS), window_size=4))
    assert list(itertools.islice(loader, taken)) == ROWS[:taken]
    with pytest.raises(st.DataError, match=r"used up.*a function that returns a new iterator"):
        list(loader)


def test_an_iterator_spent_elsewhere_is_refused():
    with pytest.raises(st.DataError, match="used up"):
        list(st.from_iterable(iter([])))
    words = st.from_iterable(iter(["a b"])).tokenize("text")
    vocab = words.build_vocab("text")
    with pytest.raises(st.DataError, match="used up"):
        list(words.to_ids("text", vocab))


def test_an_endless_iterable_is_read_lazily():
    pipe = st.from_iterable(lambda: ({"id": n} for n in itertools.count()), window_size=64)
    assert ids_of(pipe.batch(8).take(3)) == IDS[:24]


@pytest.mark.parametrize("items", [ROWS, reusing_one_dict], ids=["sized", "unsized"])
def test_resume_replays(items):
    pipe = st.from_iterable(items, window_size=64).shuffle(1).batch(16)
    assert sorted(ids_of(assert_resumes(lambda: st.DataLoader(pipe), every=3))) == IDS


def test_resuming_other_rows_is_refused():
    loader = st.DataLoader(st.from_iterable(ROWS).shuffle().batch(16))
    next(iter(loader))
    other = st.DataLoader(st.from_iterable(ROWS[::-1]).shuffle().batch(16))
    with pytest.raises(ValueError, match="does not fit"):
        other.load_state_dict(loader.state_dict())


def test_plain_workers_share_the_rows():
    assert sorted(ids_of(in_workers(st.from_iterable(ROWS)))) == IDS
    assert sorted(ids_of(in_workers(st.from_iterable(SelfDividing(), sharded=True)))) == IDS
    assert ids_of(st.DataLoader(st.from_iterable(SelfDividing()), num_workers=2)) == IDS


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (SelfDividing, "sharded=True"),
        (lambda: iter(ROWS), "one-shot"),
        (lambda: SelfDividing, "sharded=True"),
    ],
    ids=["dataset", "iterator", "function"],
)
def test_plain_workers_refuse_what_they_might_divide_twice(make, message):
    with pytest.raises(st.DataError, match=message):
        list(in_workers(st.from_iterable(make())))


def test_ranks_get_each_row_once():
    def run():
        torch.manual_seed(dist.get_rank())
        pipes = [
            st.from_iterable(ROWS, window_size=64),
            st.from_iterable(SelfDividing(), sharded=True),
            st.from_iterable(IterableWrapper(ROWS).shuffle().sharding_filter(), window_size=64),
        ]
        return [real_ids(st.DataLoader(pipe.batch(8))) for pipe in pipes]

    for first, second in zip(*on_ranks(2, run), strict=True):
        assert sorted(first + second) == IDS
        assert min(len(first), len(second)) >= 100


def test_ranks_refuse_rows_that_were_divided_already():
    def run():
        inner = st.from_iterable(ROWS)
        with pytest.raises(RuntimeError, match="disagree"):
            list(st.DataLoader(st.from_iterable(ROWS[dist.get_rank() :: 2])))
        with pytest.raises(RuntimeError, match="sharded=True"):
            list(st.from_iterable(lambda: (row for row in inner)))
        return real_ids(st.DataLoader(st.from_iterable(inner, sharded=True)))

    first, second = on_ranks(2, run)
    assert sorted(first + second) == IDS


@pytest.fixture(scope="module")
def datasets():
    return pytest.importorskip("datasets")


@pytest.fixture(params=["map", "selected", "transformed", "stream", "mapped", "parquet"])
def dataset(request, datasets, tmp_path):
    stored = datasets.Dataset.from_list(ROWS)
    if request.param == "parquet":
        files = [str(tmp_path / f"{n}.parquet") for n in range(3)]
        for n, file in enumerate(files):
            pq.write_table(pa.Table.from_pylist(ROWS[n * 100 : n * 100 + 100]), file)
        # Unlike load_dataset, this does not report to the hub.
        return datasets.IterableDataset.from_parquet(files, cache_dir=str(tmp_path))
    return {
        "map": lambda: stored.with_format("torch"),
        "selected": lambda: datasets.Dataset.from_list(ROWS[::-1]).select(IDS[::-1]),
        "transformed": lambda: datasets.Dataset.from_dict({"n": IDS}).with_transform(
            lambda batch: {"id": batch["n"], "text": [ROWS[n]["text"] for n in batch["n"]]}
        ),
        "stream": lambda: stored.to_iterable_dataset(num_shards=4),
        "mapped": lambda: stored.to_iterable_dataset(num_shards=4).map(lambda row: dict(row)),
    }[request.param]()


@pytest.mark.sampled
def test_a_hugging_face_dataset_is_divided_once(dataset):
    pipe = st.from_iterable(dataset, window_size=1024)
    assert list(pipe) == ROWS
    assert sorted(ids_of(in_workers(pipe.batch(32)))) == IDS
    assert sorted(ids_of(in_workers(st.from_iterable(dataset, sharded=True).batch(32)))) == IDS


def test_stored_rows_never_become_python_objects(datasets, monkeypatch):
    monkeypatch.setattr("streamtext._sources.iterable.from_rows", None)
    stored = datasets.Dataset.from_list(ROWS)
    for dataset in (stored, stored.to_iterable_dataset(num_shards=2)):
        pipe = st.from_iterable(dataset)
        assert list(pipe) == ROWS
        block = next(pipe._recipe.branches[0].source.read(0, 4))
        assert len(pickle.dumps(block)) < stored.data.nbytes / 5


def test_a_dataset_keeps_its_columns_labels_and_epoch(datasets):
    stored = datasets.Dataset.from_dict({"label": ["b", "a"], "text": ["x", "y"]})
    assert list(st.from_iterable(stored.with_format("numpy", ["text"]))) == [
        {"text": "x"},
        {"text": "y"},
    ]
    assert [row["label"] for row in st.from_iterable(stored.class_encode_column("label"))] == [1, 0]
    stream = datasets.Dataset.from_list(ROWS).to_iterable_dataset(4).shuffle(0, buffer_size=50)
    stream.set_epoch(3)
    assert list(st.from_iterable(stream)) == list(stream)


def test_a_streaming_dataset_resumes(datasets):
    stream = datasets.Dataset.from_list(ROWS).to_iterable_dataset(num_shards=3)
    pipe = st.from_iterable(stream, window_size=128).shuffle().batch(32)
    assert sorted(ids_of(assert_resumes(lambda: st.DataLoader(pipe), every=4))) == IDS


def test_a_dataset_split_by_node_must_say_so(datasets):
    from datasets.distributed import split_dataset_by_node

    stream = datasets.Dataset.from_list(ROWS).to_iterable_dataset(num_shards=2)
    share = split_dataset_by_node(stream, rank=1, world_size=2)
    with pytest.raises(ValueError, match=r"split_dataset_by_node.*sharded=True"):
        st.from_iterable(share)
    assert ids_of(st.from_iterable(share, sharded=True)) == IDS[150:]
    with pytest.raises(TypeError, match=r'"train".*one of its values'):
        st.from_iterable(datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS)))
