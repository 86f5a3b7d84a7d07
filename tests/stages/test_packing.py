import random
from collections import Counter
from itertools import accumulate, groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some

import streamtext as st
from tests.support import assert_resumes, batches_of, plain

MODES = ["concat", "best_fit"]
EXTRAS = {"position_ids": True, "document_ids": True, "labels": True, "cu_seqlens": True}


def numbered(lengths):
    """Documents in which every token has an id of its own, from 1."""
    edges = accumulate(lengths, initial=1)
    return [list(range(start, stop)) for start, stop in pairwise(edges)]


def pipe_of(documents, **options):
    return st.from_iterable([{"x": each} for each in documents], **options)


def runs_of(row):
    """(document id, tokens) for each stretch of a packed row."""
    cells = zip(row["document_ids"], row["x"], strict=True)
    return [(key, [token for _, token in run]) for key, run in groupby(cells, lambda c: c[0])]


@given(
    lengths=some.lists(some.integers(0, 150), min_size=1, max_size=40),
    width=some.sampled_from([1, 2, 7, 63, 64, 65, 128, 200]),
    mode=some.sampled_from(MODES),
    most=some.none() | some.integers(1, 4),
    seed=some.none() | some.integers(0, 9),
    window=some.sampled_from([7, 1000]),
)
def test_packing_conserves_every_token_and_marks_real_boundaries(
    lengths, width, mode, most, seed, window
):
    documents = numbered(lengths)
    owner = {token: number for number, each in enumerate(documents) for token in each}
    rows = [{"x": each, "y": [-token for token in each], "other": "dropped"} for each in documents]
    pipe = st.from_iterable(rows, window_size=window)
    pipe = pipe if seed is None else pipe.shuffle(seed)
    options = {"mode": mode, "value": 0, "companions": {"y": 9}, "max_documents": most}
    seen, pieces = [], Counter()
    for row in pipe.pack("x", width, **options, **EXTRAS):
        runs = runs_of(row)
        real = [tokens for number, tokens in runs if number]
        padding = width - row["x_lengths"]
        assert len(row["x"]) == width
        assert "other" not in row
        assert 1 <= len(real) <= (most or width)
        assert [number for number, _ in runs] == [*range(1, len(real) + 1), *[0] * (padding > 0)]
        assert row["x"] == [token for tokens in real for token in tokens] + [0] * padding
        assert row["y"] == [-token if token else 9 for token in row["x"]]
        assert row["position_ids"] == [i for _, tokens in runs for i in range(len(tokens))]
        assert row["labels"] == [t for ts in real for t in [-100, *ts[1:]]] + [-100] * padding
        assert sorted(set(row["cu_seqlens"])) == [0, *accumulate(len(ts) for _, ts in runs)]
        for tokens in real:
            assert tokens == list(range(tokens[0], tokens[-1] + 1))
            assert owner[tokens[0]] == owner[tokens[-1]]
            pieces[owner[tokens[0]]] += 1
            seen += tokens
    assert (seen if seed is None and mode == "concat" else sorted(seen)) == list(owner)
    if mode == "best_fit":
        assert [pieces[i] for i in range(len(lengths))] == [-(-n // width) for n in lengths]


def test_concat_pads_only_the_last_row():
    rows = pipe_of(numbered([3, 0, 6, 1])).pack("x", 4, value=-1)
    assert [row["x"] for row in rows] == [[1, 2, 3, 4], [5, 6, 7, 8], [9, 10, -1, -1]]


@given(
    lengths=some.lists(some.integers(0, 60), min_size=1, max_size=30),
    width=some.integers(1, 9),
    size=some.integers(1, 4),
    window=some.sampled_from([1, 200]),
)
def test_unshuffled_concat_runs_on_from_block_to_block(lengths, width, size, window):
    rows = [{"x": each, "y": [-token for token in each]} for each in numbered(lengths)]
    pipe = st.from_iterable(rows, window_size=window).pack("x", width, value=0, companions="y")
    batches = batches_of(st.DataLoader(pipe.batch(size)))
    tokens = [*range(1, sum(lengths) + 1), *[0] * (-sum(lengths) % width)]
    packed = [tokens[at : at + width] for at in range(0, len(tokens), width)]
    assert [b["x"] for b in batches] == [packed[i : i + size] for i in range(0, len(packed), size)]
    assert [b["y"] for b in batches] == [(-np.array(b["x"])).tolist() for b in batches]


def test_unshuffled_concat_resumes_inside_a_document():
    pipe = pipe_of(numbered([31, 2, 0, 45, 7, 1, 19]), window_size=1)
    assert_resumes(lambda: st.DataLoader(pipe.pack("x", 4, value=0, **EXTRAS).batch(2)))


def test_best_fit_chooses_the_fullest_row_with_room():
    rows = pipe_of(numbered([2, 6, 3, 8, 1])).pack("x", 10, mode="best_fit", value=0, **EXTRAS)
    lengths = [[len(tokens) for _, tokens in runs_of(row)] for row in rows]
    assert lengths == [[2, 8], [6, 3, 1]]


@pytest.mark.parametrize("mode", MODES)
def test_an_end_token_or_pad_id_inside_a_document_is_no_boundary(mode):
    pipe = pipe_of([[5, 0, 6], [7]]).add_tokens("x", eos=0)
    [row] = pipe.pack("x", 8, mode=mode, value=0, **EXTRAS)
    assert row["document_ids"] == [1, 1, 1, 1, 2, 2, 0, 0]
    assert row["labels"] == [-100, 0, 6, 0, -100, 0, -100, -100]


@pytest.mark.parametrize("mode", MODES)
def test_batches_are_the_rows_stacked(mode):
    documents = numbered(random.Random(0).choices(range(40), k=900))
    packed = pipe_of(documents).shuffle(1).pack("x", 16, mode=mode, value=0, **EXTRAS)
    rows, loader = list(packed), st.DataLoader(packed.batch(3))
    for start, batch in zip(range(0, len(rows), 3), loader, strict=True):
        own = rows[start : start + 3]
        for name in ["x", "x_lengths", "labels", "position_ids", "document_ids"]:
            assert batch[name].dtype == torch.int64
            assert batch[name].tolist() == [row[name] for row in own]
        lengths = [len(tokens) for row in own for _, tokens in runs_of(row)]
        assert batch["cu_seqlens"].dtype == torch.int32
        assert batch["cu_seqlens"].tolist() == [0, *accumulate(lengths)]
        assert batch["max_seqlen"] == max(lengths)
    tokens = sum(map(len, documents))
    assert (loader.stats.rows, loader.stats.tokens) == (len(rows), tokens)
    assert loader.stats.padding_share == pytest.approx(1 - tokens / (16 * len(rows)))
    assert next(iter(st.DataLoader(packed, batch_size=3, collate_fn=list))) == rows[:3]


@pytest.mark.parametrize("mode", MODES)
def test_fill_and_max_documents_give_constant_shapes(mode):
    documents = numbered(random.Random(0).choices(range(1, 12), k=100))
    pipe = pipe_of(documents, window_size=30)
    pipe = pipe.pack("x", 16, mode=mode, value=0, max_documents=3, **EXTRAS).batch(4, fill=True)
    loader = st.DataLoader(pipe)
    batches = list(loader)
    shapes = {str({k: getattr(v, "shape", v) for k, v in batch.items()}) for batch in batches}
    assert len(shapes) == 1
    assert not all(batch["row_mask"].all() for batch in batches)
    for batch in batches:
        assert (batch["labels"][~batch["row_mask"]] == -100).all()
        assert batch["cu_seqlens"][-1] == 64
    tokens = sorted(token for b in batches for token in b["x"].flatten().tolist() if token)
    assert tokens == [token for each in documents for token in each]
    assert loader.stats.tokens == len(tokens)


def test_companions_keep_their_types():
    rows = [{"x": [1, 2], "mask": [False, True], "weight": [0.5, 2.0]}]
    pipe = st.from_iterable(rows).pack("x", 3, value=0, companions=["mask", "weight"]).batch(1)
    [batch] = pipe.transpose("mask")
    assert batch["mask"].dtype == torch.bool
    assert plain(batch["mask"]) == [[False], [True], [False]]
    assert plain(batch["weight"]) == [[0.5, 2.0, 0.0]]


def test_shuffling_scatters_the_rows_of_a_long_document():
    pipe = pipe_of(numbered([400] * 10)).shuffle(0).pack("x", 4, value=0).batch(8)
    assert all(len(((batch["x"] - 1) // 400).unique()) > 1 for batch in pipe)


@pytest.mark.parametrize("mode", MODES)
def test_it_resumes_and_ignores_the_number_of_workers(tmp_path, mode):
    documents = numbered(random.Random(0).choices(range(30), k=200))
    pq.write_table(pa.table({"x": documents}), tmp_path / "ids.parquet", row_group_size=50)
    pipe = st.read_parquet(tmp_path / "ids.parquet", window_size=8000).shuffle(3)
    pipe = pipe.pack("x", 32, mode=mode, value=0, **EXTRAS).batch(4)
    batches = assert_resumes(lambda: st.DataLoader(pipe), every=4)
    assert batches_of(st.DataLoader(pipe, num_workers=2)) == batches


@pytest.fixture(scope="module")
def long_and_short(tmp_path_factory):
    """Every token is its source's number, but a document's first is negative."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("mix")
    for source, (longest, count) in enumerate([(60, 16_000), (6, 50_000)], 1):
        offsets = np.cumsum([0, *rng.integers(longest // 3, longest + 1, count)])
        ids = np.full(offsets[-1], source)
        ids[offsets[:-1]] = -source
        pq.write_table(
            pa.table({"x": pa.ListArray.from_arrays(offsets, ids)}),
            folder / str(source),
            compression="none",
            use_dictionary=False,
        )
    return [st.read_parquet(folder / name) for name in "12"]


@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.parametrize("by", ["rows", "tokens"])
@pytest.mark.parametrize("mode", MODES)
def test_a_packed_mix_keeps_its_proportions(long_and_short, mode, by, seed):
    pipe = st.mix(long_and_short, [0.7, 0.3], by=by, column="x", exhausted="stop")
    pipe = pipe if seed is None else pipe.shuffle(seed)
    cells = np.concatenate([b["x"] for b in pipe.pack("x", 64, mode=mode, value=0).batch(512)])
    cells = -cells if by == "rows" else abs(cells)
    long, short = ((cells == source).sum(1).cumsum() for source in (1, 2))
    span = 1000
    long, short = (each[span:] - each[:-span] for each in (long, short))
    assert len(long) > 4000
    assert abs(long / (long + short) - 0.7).max() < 0.005


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda p: p.pack("x", 0, value=0), "length must be at least 1"),
        (lambda p: p.pack("x", 4, mode="best"), "mode must be one of"),
        (lambda p: p.pack("x", 4), "no pad id is known"),
        (lambda p: p.tokenize("x").pack("x", 4), "Call to_ids first"),
        (lambda p: p.pack("x", 4, value=0, companions="labels", labels=True), "two columns"),
        (lambda p: p.pack("x", 4, value=0).pack("x", 4, value=0), "Keep one of the two"),
        (lambda p: p.pack("x", 4, value=0).truncate("x", 2), "Move it before"),
        (lambda p: p.pack("x", 4, value=0).batch(2).pad("x"), "equal length already"),
        (lambda p: p.pack("x", 4, value=0).bucket_by_length("x", 2), "equal length already"),
    ],
)
def test_mistakes_fail_as_the_chain_is_built(build, message):
    with pytest.raises(ValueError, match=message):
        build(pipe_of([[1]]))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"x": [1, 2], "y": [1]}, '2 values in "x" but 1 in "y"'),
        ({"x": [1, None], "y": [1, 1]}, "null values"),
        ({"x": "text", "y": [1]}, "Tokenize it first"),
        ({"x": ["a"], "y": [1]}, "Call to_ids first"),
    ],
)
def test_bad_rows_name_their_file(tmp_path, row, message):
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "bad.parquet")
    with pytest.raises(st.StageError, match=f"bad.parquet.*{message}"):
        list(st.read_parquet(tmp_path / "bad.parquet").pack("x", 4, value=0, companions="y"))


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("dtype", [torch.bool, torch.float32])
def test_masked_attention_equals_attention_on_each_document(causal, dtype):
    attend = torch.nn.functional.scaled_dot_product_attention
    states = torch.randn(1, 2, 8, 4, generator=torch.Generator().manual_seed(0))
    ids = torch.tensor([[1, 1, 1, 2, 3, 3, 0, 0]])
    mask = st.block_diagonal_mask(ids, causal=causal, dtype=dtype)
    apart = [attend(x, x, x, is_causal=causal) for x in states.split([3, 1, 2, 2], dim=2)]
    torch.testing.assert_close(attend(states, states, states, mask), torch.cat(apart, dim=2))


@pytest.mark.parametrize("name", ["labels", "position_ids", "document_ids"])
def test_replacing_a_column_of_the_rows_is_refused(name):
    rows = st.from_iterable([{"x": [1, 2], name: [7, 8]}])
    for each in (rows, rows.select("x", name), rows.map_window(lambda table: table)):
        with pytest.raises((ValueError, st.StageError), match=f'own "{name}".*select'):
            list(each.pack("x", 2, value=0, **{name: True}))
    assert next(iter(rows.pack("x", 2, value=0, companions={name: -100})))[name] == [7, 8]


@pytest.mark.parametrize("name", ["labels", "x_labels"])
def test_the_masks_of_the_rows_own_labels_are_kept(name):
    rows = st.from_iterable([{"x": [1, 2, 3], name: [-100, -100, 3]}, {"x": [4, 5], name: [4, 5]}])
    expected = [-100, -100, 3, -100, 5, -100]
    for each in (rows, rows.map_window(lambda table: table)):
        assert next(iter(each.pack("x", 6, value=0, labels=True)))["labels"] == expected
        [batch] = each.pack("x", 6, value=0).batch(1).model_inputs("x")
        assert batch["labels"].tolist() == [expected]


def test_a_class_named_labels_is_dropped_as_any_column_is():
    [row] = st.from_iterable([{"x": [1, 2], "labels": 7}]).pack("x", 2, value=0, labels=True)
    assert row["labels"] == [-100, 2]


@pytest.mark.parametrize("name", ["y", "labels"])
@pytest.mark.parametrize("mode", ["concat", "best_fit"])
def test_the_users_labels_are_packed(name, mode, recwarn):
    rows = st.from_iterable([{"x": [1, 2, 3], name: [7, -100, 9]}, {"x": [4, 5], name: [8, 6]}])
    packed = rows.pack("x", 6, mode=mode, value=0, labels=name)
    expected = [-100, -100, 9, -100, 6, -100]
    assert list(packed) == [{"x": [1, 2, 3, 4, 5, 0], "labels": expected, "x_lengths": 5}]
    for labels in (None, name, "labels"):
        [batch] = packed.batch(1).model_inputs("x", labels)
        assert batch["labels"].tolist() == [expected]
    assert not recwarn


def test_labels_need_one_value_for_each_token():
    rows = st.from_iterable([{"x": [1, 2, 3], "y": [7]}])
    with pytest.raises(st.StageError, match='3 values in "x" but 1 in "y"'):
        list(rows.pack("x", 6, value=0, labels="y"))


def test_next_fit_keeps_documents_whole_and_in_order():
    lengths = [3, 2, 1, 9, 0, 3, 4, 2]
    rows = st.from_iterable([{"x": [n + 1] * length} for n, length in enumerate(lengths)])
    assert [row["x"] for row in rows.pack("x", 4, mode="next_fit", value=0)] == [
        [1, 1, 1, 0],
        [2, 2, 3, 0],
        [4, 4, 4, 4],
        [4, 4, 4, 4],
        [4, 6, 6, 6],
        [7, 7, 7, 7],
        [8, 8, 0, 0],
    ]
