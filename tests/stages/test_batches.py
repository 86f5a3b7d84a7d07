"""Shuffling, batching and the layouts, against plain Python."""

import statistics

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some
from torch.nn.utils.rnn import pack_padded_sequence

import streamtext as st
from tests.support import batches_of, ids_of, make_rows, write_csv

lengths = some.lists(some.integers(0, 12), min_size=1, max_size=40)


def rows_of(sizes):
    return [
        {"id": number, "x": [number * 100 + i + 1 for i in range(size)]}
        for number, size in enumerate(sizes)
    ]


@given(
    lengths,
    some.integers(1, 7),
    some.sampled_from(["left", "right"]),
    some.none() | some.integers(12, 15),
    some.integers(1, 8),
)
def test_pad(sizes, batch_size, side, length, multiple_of):
    rows = rows_of(sizes)
    options = {"side": side, "length": length, "multiple_of": multiple_of}
    pipe = st.from_iterable(rows).batch(batch_size).pad("x", value=-1, mask=True, **options)
    batches = list(pipe)
    assert ids_of(batches) == list(range(len(rows)))
    for batch in batches:
        own = [rows[number]["x"] for number in batch["id"]]
        width = length or max(map(len, own))
        width += -width % multiple_of
        pads = [[-1] * (width - len(row)) for row in own]
        expected = [
            p + row if side == "left" else row + p for p, row in zip(pads, own, strict=True)
        ]
        assert batch["x"].tolist() == expected
        assert batch["x"].dtype == batch["x_lengths"].dtype == torch.int64
        assert batch["x_lengths"].tolist() == list(map(len, own))
        assert torch.equal(batch["x_mask"], batch["x"] != -1)


@pytest.mark.parametrize("length", [None, 8192], ids=["groups grow", "groups shrink"])
def test_a_window_of_many_groups_gives_each_batch_once(length):
    rows = rows_of([number % 7 for number in range(2000)])
    pipe = st.from_iterable(rows).bucket_by_length("x", 2).pad("x", value=0, length=length)
    found = [
        {"id": number, "x": ids[ids > 0].tolist()}
        for batch in pipe
        for number, ids in zip(batch["id"].tolist(), batch["x"], strict=True)
    ]
    assert found == sorted(rows, key=lambda row: len(row["x"]))


def test_ids_are_not_padded_with_a_fraction():
    with pytest.raises(st.StageError, match="holds whole numbers"):
        list(st.from_iterable(rows_of([1])).batch(1).pad("x", value=0.5))


def test_pad_never_cuts_a_row():
    with pytest.raises(st.StageError, match=r"a row has 5 tokens\. Truncate it first"):
        list(st.from_iterable(rows_of([5])).batch(1).pad("x", value=0, length=4))


@given(lengths, some.integers(1, 7))
def test_flatten_suits_embedding_bag(sizes, batch_size):
    rows, weights = rows_of(sizes), torch.arange(4100.0)[:, None]
    for batch in st.from_iterable(rows).shuffle().batch(batch_size).flatten("x"):
        sums = torch.nn.functional.embedding_bag(
            batch["x"], weights, batch["x_offsets"], mode="sum"
        )
        assert sums.flatten().tolist() == [sum(rows[number]["x"]) for number in batch["id"]]


@pytest.mark.parametrize("sizes", [[3, 2], [4], [1, 1]])
def test_transpose_is_contiguous(sizes):
    padded = st.from_iterable(rows_of(sizes)).batch(2).pad("x", value=0)
    [before], [after] = padded, padded.transpose("x")
    assert after["x"].view(-1).tolist() == before["x"].t().flatten().tolist()
    assert after["x"].stride() == (len(sizes), 1)


@given(lengths, some.integers(16, 60), some.integers(1, 8), some.none() | some.integers(1, 5))
def test_max_tokens_caps_the_padded_cells(sizes, budget, multiple_of, batch_size):
    rows = [{**row, "y": [1] * (12 - len(row["x"]))} for row in rows_of(sizes)]
    pipe = st.from_iterable(rows).shuffle()
    pipe = pipe.bucket_by_length(["x", "y"], batch_size, max_tokens=budget)
    batches = list(pipe.pad(["x", "y"], value=0, multiple_of=multiple_of))
    assert sorted(ids_of(batches)) == list(range(len(rows)))
    assert max(batch[name].numel() for batch in batches for name in "xy") <= budget
    assert max(len(batch["id"]) for batch in batches) <= (batch_size or budget)


def test_a_row_over_the_budget_is_an_error():
    with pytest.raises(st.StageError, match="takes 9 cells, more than max_tokens"):
        list(st.from_iterable(rows_of([9])).bucket_by_length("x", max_tokens=8))


def test_buckets_are_tight_and_come_in_a_shuffled_order():
    rows = st.from_iterable(rows_of([n * 7 % 20 + 1 for n in range(400)]))

    def widths(pipe):
        batches = list(pipe.bucket_by_length("x", 10).pad("x", value=0))
        assert all(batch["x"].all() for batch in batches)
        return [batch["x"].shape[1] for batch in batches]

    assert widths(rows) == sorted(widths(rows.shuffle())) != widths(rows.shuffle())


@pytest.mark.parametrize("longest", [9, 2**16, 2**16 + 1])
def test_rows_of_one_length_keep_their_order_in_buckets(longest):
    sizes = [3, longest, 0, 3, 1, longest, 0, 3]
    rows = [{"id": n, "text": "a" * size} for n, size in enumerate(sizes)]
    batches = st.from_iterable(rows).bucket_by_length("text", 3)
    assert ids_of(batches) == sorted(range(len(sizes)), key=sizes.__getitem__)


def test_longest_first_suits_pack_padded_sequence():
    pipe = st.from_iterable(rows_of([n % 11 + 1 for n in range(50)])).shuffle()
    for batch in (
        pipe.bucket_by_length("x", 16, longest_first=True).pad("x", value=0).transpose("x")
    ):
        packed = pack_padded_sequence(batch["x"], batch["x_lengths"])
        assert sorted(packed.data.tolist()) == sorted(batch["x"][batch["x"] > 0].tolist())


BATCHINGS = [
    lambda pipe, **options: pipe.batch(8, **options),
    lambda pipe, **options: pipe.shuffle().batch(8, **options),
    lambda pipe, **options: pipe.shuffle().bucket_by_length("text", 8, **options),
]


@pytest.mark.sampled
@pytest.mark.parametrize("batching", BATCHINGS)
def test_short_batches_are_kept_dropped_or_filled(tmp_path, batching):
    path = write_csv(tmp_path / "rows.csv", make_rows(301))
    rows = st.read_csv(path, types={"id": int}, window_size=4096)
    kept = list(batching(rows))
    assert sorted(ids_of(kept)) == list(range(301))
    assert 1 <= sum(len(batch["id"]) < 8 for batch in kept) <= path.stat().st_size // 4096 + 1

    loader = st.DataLoader(batching(rows, drop_last=True))
    assert {len(batch["id"]) for batch in loader} == {8}
    assert loader.stats.rows_dropped == sum(len(batch["id"]) % 8 for batch in kept)
    assert loader.stats.rows + loader.stats.rows_dropped == 301

    filled = list(batching(rows, fill=True))
    assert {len(batch["id"]) for batch in filled} == {8}
    assert [b["id"][b["row_mask"]].tolist() for b in filled] == [b["id"].tolist() for b in kept]


def test_columns_become_tensors_or_lists():
    row = {"n": 1, "f": 0.5, "b": True, "s": "a", "ids": [1, 2], "words": ["a"]}
    [batch] = st.from_iterable([row]).batch(1)
    assert isinstance(batch, st.Batch)
    assert batches_of([batch]) == [{name: [value] for name, value in row.items()}]
    assert (batch["n"].dtype, batch["b"].dtype) == (torch.int64, torch.bool)
    assert batch["ids"][0].dtype == torch.int64


def test_a_null_number_is_an_error():
    with pytest.raises(st.StageError, match=r'column "n" .* null values'):
        list(st.from_iterable([{"n": 1}, {"n": None}]).batch(2))


def test_map_after_batching_takes_batches():
    pipe = st.from_iterable(rows_of([1, 2, 3])).batch(2).pad("x", value=0)
    assert list(pipe.map(lambda batch: tuple(batch["x"].shape))) == [(2, 2), (1, 3)]


def test_changing_a_batch_in_place_leaves_the_others_alone():
    pipe = st.from_iterable(rows_of([2] * 8)).batch(2).pad("x", value=0)
    seen = []
    for batch in st.DataLoader(pipe.repeat(2)):
        seen += batches_of([batch])
        for tensor in batch.values():
            tensor.zero_()
    assert seen == batches_of(pipe) * 2


def test_a_file_sorted_by_label_is_mixed(tmp_path):
    rows = [{"label": n * 14 // 70_000, "id": n, "text": "word " * 8} for n in range(70_000)]
    path = write_csv(tmp_path / "sorted.csv", rows)
    types, window_size = {"label": int, "id": int}, path.stat().st_size // 10
    loader = st.DataLoader(
        st.read_csv(path, types=types, window_size=window_size).shuffle().batch(256)
    )
    first, second = list(loader), list(loader)
    for epoch in (first, second):
        assert statistics.median(len(batch["label"].unique()) for batch in epoch) >= 12
        assert sorted(ids_of(epoch)) == list(range(70_000))
    assert len(set(ids_of(first[:20])) & set(ids_of(second[:20]))) < 2000


def test_ag_news_needs_little_padding(shared):
    rows = st.read_csv(shared / "data/ag_news/test.csv", names=["label", "title", "body"])
    words = rows.join_columns(["title", "body"]).tokenize("text")
    ids = words.to_ids("text", words.build_vocab("text", specials=["<pad>"]))
    batches = [batch["text"] for batch in ids.shuffle().bucket_by_length("text", 64).pad("text")]
    assert sum((each == 0).sum() for each in batches) / sum(map(torch.numel, batches)) < 0.03


def test_drop_last_warns_when_small_windows_lose_much(recwarn):
    def batches(window):
        rows = st.from_iterable(["a"] * 990, window_size=window)
        return list(rows.shuffle().batch(100, drop_last=True))

    assert len(batches(1000)) == 9
    assert not recwarn
    with pytest.warns(st.DataWarning, match="dropped 990 rows and kept 0"):
        assert batches(64) == []
