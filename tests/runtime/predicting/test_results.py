"""What `fn` may return, the types that it is stored in, and the errors."""

import datetime
import json
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import streamtext as st
from tests.runtime.test_progress import eager_bars, on_a_terminal

from .support import ROWS, TOKENIZER, batched, ids_of, model, source

NUMBERS = st.from_iterable([{"n": n} for n in range(12)], window_size=6).batch(4)
FLOAT, WHOLE = pa.float32(), pa.int64()


def both(pipe, fn, folder):
    """The table, once the folder is seen to hold the same."""
    table = pipe.predict(fn)
    pipe.predict(fn, folder)
    assert len({pq.read_schema(path) for path in folder.glob("*.parquet")}) == 1
    assert list(st.read_parquet(folder)) == table.to_pylist()
    return table


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("make", "kind", "of_row"),
    [
        (lambda n: n.int(), pa.int32(), int),
        (lambda n: n > 3, pa.bool_(), lambda n: n > 3),
        (lambda n: n.half()[:, None].expand(-1, 3), pa.list_(pa.float16(), 3), lambda n: [n] * 3),
        (lambda n: n.bfloat16()[:, None], pa.list_(FLOAT, 1), lambda n: [n]),
        (lambda n: n.numpy().astype("i1")[:, None], pa.list_(pa.int8(), 1), lambda n: [n]),
        (
            lambda n: (n[:, None] + torch.arange(6.0)).view(-1, 2, 3),
            pa.list_(pa.list_(FLOAT, 3), 2),
            lambda n: [[n, n + 1, n + 2], [n + 3, n + 4, n + 5]],
        ),
        (lambda n: [*map(torch.arange, n)], pa.list_(WHOLE), lambda n: list(range(n))),
        (
            lambda n: [np.ones((each, 2), "f4") for each in n.tolist()],
            pa.list_(pa.list_(FLOAT, 2)),
            lambda n: [[1, 1]] * n,
        ),
        (lambda n: list(n.float()), FLOAT, float),
        (lambda n: n.numpy().astype(str), pa.string(), str),
        (
            lambda n: [str(each) if each > 7 else None for each in n.tolist()],
            pa.string(),
            lambda n: str(n) if n > 7 else None,
        ),
        (
            lambda n: [[{"at": each}] * int(each > 8) for each in n],
            pa.list_(pa.struct({"at": WHOLE})),
            lambda n: [{"at": n}] * (n > 8),
        ),
    ],
)
def test_values_keep_their_types(tmp_path, make, kind, of_row):
    table = both(NUMBERS, lambda batch: {"x": make(batch["n"])}, tmp_path)
    assert table["x"].type == pq.read_table(tmp_path)["x"].type == kind
    assert table["x"].to_pylist() == list(map(of_row, range(12)))


@pytest.mark.parametrize("memory", [torch.zeros(4, dtype=torch.int64), np.zeros(4, np.int64)])
def test_fn_may_use_its_memory_again(memory):
    def into(batch):
        memory[: len(batch["n"])] = batch["n"]
        return {"n": memory[: len(batch["n"])]}

    assert NUMBERS.predict(into)["n"].to_pylist() == list(range(12))


def test_extras_are_as_they_were_read(tmp_path):
    columns = {
        "text": ["a b c", "a", "a b"],
        "small": pa.array([1, 2, 3], pa.int8()),
        "day": [datetime.date(2020, 1, n) for n in (1, 2, 3)],
    }
    ids = st.from_iterable(pa.table(columns)).tokenize("text", TOKENIZER, offsets=True)
    table = both(ids.bucket_by_length("text", 2, fill=True).model_inputs("text"), model, tmp_path)
    assert table.column_names == ["vector", "small", "day", "text_starts", "text_ends"]
    assert table.select(["small", "day"]) == pa.table(columns).select(["small", "day"])
    assert table["text_ends"].to_pylist() == [[1, 3, 5], [1], [1, 3]]
    assert table["vector"].to_pylist()[1] == [*ids_of("a"), 1]


def test_a_result_never_replaces_a_column_of_the_rows():
    rows = st.from_iterable([{"text": "a", "answer": "right"}])
    prompts = st.prompt_pipeline(rows, TOKENIZER, text="text", keep="answer")
    words = st.classification_pipeline(
        rows, label=None, vocab=st.Vocab(["<unk>", "<pad>"]), keep="answer"
    )
    for pipe in (prompts, words):
        with pytest.raises(st.StageError, match='"answer", which would replace'):
            pipe.predict(lambda batch: {"answer": ["wrong"]})
    passed_on = prompts.predict(lambda batch: {"answer": batch.extras["answer"]})
    assert passed_on.to_pydict() == {"answer": ["right"]}


def test_extras_whose_type_differs_between_windows(tmp_path):
    notes = [None] * 100 + ["a"] * 100 + [{"b": [1]}, 2.5] * 50
    lines = [json.dumps({"text": "a b c", "note": note}) + "\n" for note in notes]
    (tmp_path / "rows.jsonl").write_text("".join(lines))
    pipe = batched(st.read_jsonl(tmp_path / "rows.jsonl", window_size=1 << 14))
    assert both(pipe, model, tmp_path / "out")["note"].to_pylist() == notes


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda n: {"x": n[1:]}, r'column "x" has \d+ items. Give .* one item for each row'),
        (lambda n: {"x": n.sum()}, 'column "x" is a single number'),
        (lambda n: {"x": "text"}, 'column "x" is a str'),
        (lambda n: n, "fn must return a dict of one or more columns, but gave a Tensor"),
        (lambda n: {"y": n}, 'fn gave the columns "x", and now "y"'),
        (lambda n: {"x": n.float()}, 'column "x" held int64 values, and now float'),
        (lambda n: {"x": [object() for _ in n]}, 'values of column "x" do not fit one Arrow type'),
    ],
)
def test_an_error_names_the_column_and_the_place(tmp_path, wrong, message):
    firsts = []

    def fn(batch):
        firsts.append(int(batch["id"][0]))
        return wrong(batch["id"]) if firsts[-1] > 300 else {"x": batch["id"]}

    with pytest.raises(st.StageError, match=message) as caught:
        source(tmp_path).batch(10).predict(fn)
    line = 2 + sum(row["text"].count("\n") + 1 for row in ROWS[: firsts[-1]])
    assert (caught.value.file, caught.value.place) == ("rows.csv", f"line {line}")
    assert f"the first from rows.csv, line {line}: " in str(caught.value)
    assert not [each for each in threading.enumerate() if each.name.startswith("streamtext")]


def test_a_padded_result_is_told_how_to_give_rows_of_their_own_length(tmp_path):
    with pytest.raises(st.StageError, match=r'"ids" held .* give a list of tensors'):
        batched(source(tmp_path)).predict(lambda batch: {"ids": batch["input_ids"]})


def test_an_error_of_fn_comes_as_it_is():
    with pytest.raises(ZeroDivisionError):
        NUMBERS.predict(lambda batch: 1 / 0)


def test_progress(tmp_path):
    with eager_bars():
        lines = on_a_terminal(lambda: batched(source(tmp_path)).predict(model))
    shown = [line for line in lines if line.startswith("predicting")]
    assert len(shown) > 8
    assert "100%" in shown[-1]
