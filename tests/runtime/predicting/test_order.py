"""`predict` gives what a plain loop over the rows would, however the pipe batches them."""

import pyarrow.compute as pc
import pytest
import torch

import streamtext as st
from tests.support import thorough, write_csv

from .support import ROWS, TOKENIZER, Watched, batched, expected, ids_of, model, source, stored

BATCHINGS = {
    "in order": lambda ids: ids.batch(7),
    "buckets": lambda ids: ids.shuffle().bucket_by_length("text", 16, longest_first=True),
    "budget": lambda ids: ids.bucket_by_length("text", max_tokens=400),
    "fixed shapes": lambda ids: ids.bucket_by_length("text", max_tokens=512, lengths=[32, 128]),
    "filled": lambda ids: ids.shuffle(3).batch(50, fill=True),
    "drop_last": lambda ids: ids.batch(50, drop_last=True),
    "batch_by": lambda ids: ids.batch_by(lambda rows: [range(len(rows))[::-1]]),
    "sorted": lambda ids: ids.map_window(lambda rows: rows.sort_by([("id", "descending")])).batch(
        9
    ),
}


@pytest.mark.sampled
@pytest.mark.parametrize("batching", BATCHINGS)
@pytest.mark.parametrize("kind", ["csv", "parquet", "jsonl.gz", "files"])
def test_results_come_in_the_sources_order(tmp_path, kind, batching):
    ids = source(tmp_path, kind).tokenize("text", TOKENIZER)
    pipe = BATCHINGS[batching](ids).model_inputs("text")
    assert pipe.predict(model).to_pylist() == expected()
    assert pipe.predict(model, tmp_path / "out") == len(ROWS)
    assert stored(tmp_path / "out") == list(st.read_parquet(tmp_path / "out")) == expected()


@pytest.mark.parametrize("kind", ["csv", thorough("parquet"), thorough("jsonl.gz")])
def test_windows_of_long_texts_follow_each_other(tmp_path, kind):
    options = {"max_length": 16, "stride": 4, "window_index": True}
    ids = source(tmp_path, kind).tokenize("text", TOKENIZER, **options)
    pipe = ids.shuffle().bucket_by_length("text", max_tokens=128).model_inputs("text")
    wanted = []
    for row in ROWS:
        whole = ids_of(row["text"])
        parts = [whole[start : start + 16] for start in range(0, max(len(whole) - 4, 1), 12)]
        for number, part in enumerate(parts):
            wanted.append(
                {"vector": [sum(part), len(part)], "id": row["id"], "text_window": number}
            )
    assert pipe.predict(model).to_pylist() == wanted


def test_rows_that_are_dropped_or_multiplied(tmp_path):
    def kept(row):
        return row["id"] % 3 and not 100 < row["id"] < 400  # so whole windows are left empty

    def copies(row):
        return [{"id": row["id"], "text": row["text"] + " a" * n} for n in (5, 0, 9)]

    pipe = batched(source(tmp_path).filter(kept).flat_map(copies).shuffle())
    wanted = expected([each for row in ROWS if kept(row) for each in copies(row)])
    assert pipe.to("cpu").predict(model).to_pylist() == wanted
    pipe.predict(model, tmp_path / "out")
    assert stored(tmp_path / "out") == wanted


def test_window_functions_are_followed(tmp_path):
    rows = source(tmp_path).map_window(lambda rows: rows.sort_by("text"))
    rows = rows.map_window(lambda rows: rows.filter(pc.field("id") > 50))
    rows = rows.map_window(lambda rows: rows.append_column("twice", pc.multiply(rows["id"], 2)))
    table = rows.batch(8).predict(lambda batch: {"twice": batch["twice"]})
    assert table["twice"].to_pylist() == list(range(102, 1200, 2))
    counted = source(tmp_path).map_window(lambda rows: rows.group_by([]).aggregate([("id", "max")]))
    with pytest.raises(st.StageError, match="cannot tell where the function's rows came from"):
        counted.batch(8).predict(dict)


def test_random_stages_draw_as_in_a_loop(tmp_path):
    rows = source(tmp_path).map(lambda row, rng: {**row, "draw": rng.random()}, random=True)
    pipe = rows.shuffle().batch(32)
    pipe.set_epoch(2)
    drawn = sorted(
        pair for b in pipe for pair in zip(b["id"].tolist(), b["draw"].tolist(), strict=True)
    )
    assert pipe.predict(dict)["draw"].to_pylist() == [draw for _, draw in drawn]


def test_a_mix_gives_one_source_after_another(tmp_path):
    later = [{"id": row["id"] + 1000, "text": row["text"]} for row in ROWS[:100]]
    sources = [source(tmp_path), st.from_iterable(ROWS), st.from_iterable(later, window_size=200)]
    pipe = batched(st.mix(sources, [1, 0, 5], exhausted="drain").shuffle())
    assert pipe.predict(model, tmp_path / "out") == 700
    assert stored(tmp_path / "out") == expected(ROWS + later)


@pytest.mark.parametrize(
    "rows",
    [
        lambda: st.from_iterable(iter(ROWS), window_size=400),
        lambda: st.from_shards(range(6), lambda n: ROWS[n * 100 : n * 100 + 100], window_size=400),
    ],
)
def test_rows_from_python(rows):
    assert batched(rows()).predict(model).to_pylist() == expected()


def test_no_rows(tmp_path):
    pipe = batched(source(tmp_path).filter(lambda row: False))
    assert len(pipe.predict(model)) == pipe.predict(model, tmp_path / "out") == 0


def test_take_tries_a_few_batches(tmp_path):
    pipe = source(tmp_path).tokenize("text", TOKENIZER).batch(5).model_inputs("text")
    assert pipe.take(3).predict(model).to_pylist() == expected()[:15]


@pytest.mark.thorough
def test_batches_reach_their_device(tmp_path):
    def devices(batch):
        return {"device": [batch["input_ids"].device.type] * len(batch["input_ids"])}

    rows = source(tmp_path).filter(lambda row: not 100 <= row["id"] < 400)
    table = batched(rows).to("meta").predict(devices)
    assert table["device"].to_pylist() == ["meta"] * 300
    assert table["id"].to_pylist() == [*range(100), *range(400, 600)]


@pytest.mark.thorough
def test_worker_processes(tmp_path):
    assert batched(source(tmp_path)).predict(model, num_workers=2).to_pylist() == expected()


def test_a_cache_changes_nothing(tmp_path):
    ids = source(tmp_path, "jsonl.gz").tokenize("text", TOKENIZER).cache(tmp_path / "cache")
    pipe = ids.batch(16).model_inputs("text")
    assert pipe.predict(model).to_pylist() == pipe.predict(model).to_pylist() == expected()


@pytest.mark.parametrize("sizes", [{"batch_size": 8}, {"max_tokens": 400}])
def test_a_builder_with_no_labels_pads_little_and_keeps_the_order(tmp_path, sizes):
    def cells(**options):
        options |= {"label": None, "keep": "id", **sizes}
        pipe, counts = st.classification_pipeline(source(tmp_path), TOKENIZER, **options), []
        table = pipe.predict(lambda b: counts.append(b["input_ids"].numel()) or model(b))
        assert table.to_pylist() == expected()
        return sum(counts)

    assert cells() < 0.8 * cells(keep_order=True)


def test_prompts_are_answered_in_their_order(tmp_path):
    pipe = st.prompt_pipeline(source(tmp_path), TOKENIZER, keep="id")
    table = pipe.predict(lambda batch: {"last": batch["input_ids"][:, -1]})
    assert table.to_pylist() == [{"last": ids_of(row["text"])[-1], "id": row["id"]} for row in ROWS]


def test_a_builder_of_words_gives_the_columns_that_it_keeps(tmp_path):
    rows = [{**row, "label": "ab"[row["id"] % 2]} for row in ROWS]
    path = write_csv(tmp_path / "labelled.csv", rows)
    for label in ("label", None):
        pipe = st.classification_pipeline(path, "whitespace", label=label, keep="id")
        table = pipe.predict(lambda batch: {"words": batch["text_lengths"]})
        assert table.to_pylist() == [
            {"words": len(row["text"].split()), "id": str(row["id"])} for row in rows
        ]


def test_there_are_no_gradients_and_no_fillers(tmp_path):
    weight, watched = torch.ones(1, requires_grad=True), Watched()

    def scaled(batch):
        assert not torch.is_grad_enabled()
        return {"vector": watched(batch)["vector"] * weight}

    assert batched(source(tmp_path)).predict(scaled).to_pylist() == expected()
    assert (sorted(watched.ids), watched.fillers) == (list(range(600)), 0)
    assert torch.is_grad_enabled()


def test_a_function_on_batches_must_leave_the_rows_in_place(tmp_path):
    def tagged(batch):
        batch.extras["id"] = batch.extras["id"] + 1
        return {**batch, "position_ids": batch["attention_mask"].cumsum(1)}

    pipe = batched(source(tmp_path))
    assert pipe.map(tagged).predict(model)["id"].to_pylist() == list(range(1, 601))
    flipped = pipe.map(lambda batch: {name: batch[name].flip(0) for name in batch})
    with pytest.raises(st.StageError, match=r"map.* rows.csv, line \d+: predict cannot tell"):
        flipped.predict(model)


IDS = st.from_iterable(ROWS).tokenize("text", TOKENIZER)


@pytest.mark.parametrize(
    ("pipe", "options", "remedy"),
    [
        (IDS, {}, "Call batch or bucket_by_length"),
        (IDS.select("text").pack("text", 32).batch(2), {}, "Use bucket_by_length in its place"),
        (IDS.batch(2).repeat(), {}, "Leave repeat out"),
        (st.mix([IDS, IDS], exhausted="repeat").batch(2), {}, 'Pass "drain"'),
        (IDS.batch(2).collate(list), {}, "call its function inside fn"),
        (IDS.batch(2).take(2), {"folder": "out"}, "Leave take out"),
        (IDS.batch(2), {"rank": 0, "world_size": 2}, "Give predict a folder"),
        (IDS.batch(2), {"rank": 0}, "Pass both"),
        (
            st.from_iterable(ROWS, sharded=True).batch(2),
            {"folder": "out", "rank": 0, "world_size": 2},
            "Pass the whole of it",
        ),
    ],
)
def test_a_pipe_that_has_no_result_for_each_row(tmp_path, monkeypatch, pipe, options, remedy):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=remedy):
        pipe.predict(model, **options)
    assert not list(tmp_path.iterdir())
