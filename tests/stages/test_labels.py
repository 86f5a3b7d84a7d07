from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import streamtext as st


def labelled(values):
    return st.from_iterable([{"label": value} for value in values])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["0", "1", "1"], ["0", "1"]),
        (["10", "10", "9", "-2"], ["-2", "9", "10"]),
        ([10, 10, 9, -2], ["-2", "9", "10"]),
        ([True, True, False], ["false", "true"]),
        (["b", "b", "10", "9"], ["10", "9", "b"]),
        ([["O", "O"], [], ["B-x", "O"]], ["B-x", "O"]),
        ([[3, 1], [3]], ["0", "1", "2", "3"]),
    ],
)
def test_natural_order_sorts_labels(values, expected):
    rows = labelled(values)
    vocab = rows.build_vocab("label", order="natural")
    assert vocab.get_itos() == expected

    def ids(value):
        if isinstance(value, list):
            return list(map(ids, value))
        return expected.index(str(value).lower() if isinstance(value, bool) else str(value))

    assert [row["label"] for row in rows.to_ids("label", vocab)] == ids(values)


def test_natural_order_keeps_the_commonest_and_the_specials():
    rows = labelled(["10", "10", "10", "2", "2", "1"])
    vocab = rows.build_vocab("label", order="natural", max_tokens=3, specials=["none"])
    assert vocab.get_itos() == ["none", "2", "10"]
    with pytest.raises(ValueError, match="order must be one of"):
        rows.build_vocab("label", order="sorted")


def test_count_equals_a_counter_of_the_rows(tmp_path):
    labels = [None if n % 11 == 0 else n % 7 for n in range(5000)]
    texts = [f"a w{n % 13} A" for n in range(5000)]
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"label": labels, "text": texts}), path, row_group_size=500)
    rows = st.read_parquet(path).shuffle()
    assert rows.count("label") == Counter(labels)
    assert rows.count("text") == Counter(texts)
    assert rows.tokenize("text").count("text") == Counter(" ".join(texts).lower().split())
    with pytest.raises(ValueError, match=r'count\("lable"\): no such column'):
        rows.count("lable")


@pytest.mark.parametrize("values", [[["c", "a", "c"], [], ["b"]], [[2, 0], [], [1]]])
def test_multi_hot_batches_as_one_float_tensor(values):
    rows = labelled(values)
    vocab = rows.build_vocab("label", order="natural")
    pipe = rows.to_ids("label", vocab, multi_hot=True)
    [batch] = pipe.batch(3)
    assert batch["label"].dtype == torch.float32
    assert batch["label"].tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]
    assert pipe.vocab("label").get_itos() == vocab.get_itos()


def test_multi_hot_marks_only_the_tokens_that_a_cut_leaves():
    words = st.from_iterable(["a b"]).tokenize("text").truncate("text", 1)
    pipe = words.to_ids("text", st.Vocab(["<unk>", "a", "b"]), multi_hot=True)
    assert list(pipe) == [{"text": [0, 1, 0]}]


def test_multi_hot_refuses_what_it_cannot_mark():
    vocab = st.Vocab(["a"])
    with pytest.raises(st.DataError, match="row 2: the row has no label"):
        list(labelled([["a"], None]).to_ids("label", vocab, multi_hot=True))
    vocab.set_default_index(-1)
    with pytest.raises(ValueError, match="default index"):
        labelled([["b"]]).to_ids("label", vocab, multi_hot=True)


def test_ids_are_not_looked_up_again_as_unknown_words():
    with pytest.raises(st.StageError, match="not text"):
        list(labelled([[4, 5]]).to_ids("label", st.Vocab(["<unk>", "a"])))


@pytest.mark.parametrize(("good", "bad"), [('"a"', '"x"'), ('["a"]', '["a", "x"]')])
@pytest.mark.parametrize("workers", [0, 1])
def test_an_unknown_label_gets_its_line_and_a_remedy(tmp_path, good, bad, workers):
    path = tmp_path / "a.jsonl"
    path.write_text(f'{{"label": {good}}}\n' * 500 + f'{{"label": {bad}}}\n')
    with pytest.raises(st.StageError, match=r'a\.jsonl, line 501: .*"x" is not in .*any split'):
        list(st.DataLoader(st.read_jsonl(path).to_ids("label", st.Vocab(["a", "b"])), workers))
