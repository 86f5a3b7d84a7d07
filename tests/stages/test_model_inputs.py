import copy
import pickle

import pytest
import torch

import streamtext as st
from tests.support import plain

ROWS = [{"x": [5], "id": "a", "n": 1}, {"x": [6, 7], "id": "b", "n": 2}]


def labelled(*labels):
    return st.from_iterable([row | {"y": y} for row, y in zip(ROWS, labels, strict=True)])


@pytest.mark.parametrize(
    ("given", "expected", "dtype"),
    [
        ([1, 0], [1, 0], torch.int64),
        ([True, False], [1, 0], torch.int64),
        ([0.5, 2.0], [0.5, 2.0], torch.float32),
        ([[0.0, 1.0], [1.0, 1.0]], [[0, 1], [1, 1]], torch.float32),
        ([[3], [4, 5]], [[3, -100], [4, 5]], torch.int64),
    ],
)
def test_each_kind_of_label(given, expected, dtype):
    [batch] = labelled(*given).batch(2).model_inputs("x", labels="y")
    assert plain(batch) == {
        "input_ids": [[5, 0], [6, 7]],
        "attention_mask": [[1, 0], [1, 1]],
        "labels": expected,
    }
    assert [each.dtype for each in batch.values()] == [torch.int64, torch.int64, dtype]
    assert plain(batch.extras) == {"id": ["a", "b"], "n": [1, 2]}


def test_a_column_may_be_its_own_labels():
    [batch] = st.from_iterable(ROWS).batch(3, fill=True).model_inputs("x", labels="x")
    assert batch["labels"].tolist() == [[5, -100], [6, 7], [-100, -100]]
    assert batch["input_ids"].tolist() == [[5, 0], [6, 7], [6, 7]]


def test_rows_that_complete_a_batch_have_no_label():
    [batch] = labelled(1, 0).batch(3, fill=True).model_inputs("x", labels="y")
    assert batch["labels"].tolist() == [1, 0, -100]
    assert batch.extras["row_mask"].tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("given", "name", "message"),
    [
        (["a", "b"], "y", "Call to_ids first"),
        ([[0.5], [0.5, 1.0]], "y", "from 1 to 2 numbers"),
        ([1, None], "y", "null"),
        ([1, 0], "z", '"z"'),
    ],
)
def test_unusable_labels_are_refused(given, name, message):
    with pytest.raises((st.StageError, ValueError), match=message):
        list(labelled(*given).batch(2).model_inputs("x", labels=name))


def test_extras_go_wherever_the_batch_goes():
    pipe = st.from_iterable(ROWS).batch(2).model_inputs("x")
    [batch] = pipe
    later = [
        *pipe.map(lambda batch: {"ids": batch["input_ids"]}).rename(ids="x").pin_memory().to("cpu"),
        *st.DataLoader(pipe, num_workers=1),
        *torch.utils.data.DataLoader(pipe, batch_size=None),
        pickle.loads(pickle.dumps(batch)),
        copy.deepcopy(batch),
    ]
    assert [plain(each.extras) for each in later] == [{"id": ["a", "b"], "n": [1, 2]}] * 5
    assert batch.to("meta").extras["n"].is_meta
    assert not batch.extras["n"].is_meta


@pytest.mark.sampled
@pytest.mark.parametrize("attention", [None, "positions", "flash", "mask", "none"])
def test_packed_rows_give_what_the_builder_does(attention):
    options = {"length": 32, "batch_size": 4, "eos": 0, "shuffle": False, "attention": attention}
    built = st.language_model_pipeline("data/topics.csv", "data/tokenizer.json", **options)
    ids = st.read_csv("data/topics.csv").tokenize("text", "data/tokenizer.json")
    packed = ids.add_tokens("text", eos=0).pack("text", 32, value=0).batch(4)
    inputs = packed.model_inputs("text", attention=attention)
    assert list(map(plain, inputs)) == list(map(plain, built))


def test_packed_labels_spare_padding_and_first_tokens():
    packed = labelled([1], [2, 3]).pack("x", 5, value=0, companions="y").batch(1)
    [batch] = packed.model_inputs("x", labels="y")
    assert batch["labels"].tolist() == [[-100, -100, 3, -100, -100]]


def test_pad_takes_a_value_for_each_column():
    pipe = labelled([1], [2, 3]).batch(2)
    [batch] = pipe.pad(["x", "y"], value={"x": 9, "y": -100})
    assert (batch["x"].tolist(), batch["y"].tolist()) == ([[5, 9], [6, 7]], [[1, -100], [2, 3]])
    with pytest.raises(ValueError, match='"z" has a value'):
        pipe.pad("x", value={"x": 9, "z": 0})
