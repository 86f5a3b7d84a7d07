"""The ids that labels get, and which labels are bad records."""

import json

import pytest

import streamtext as st
from tests.releases.v020_corpus import BERT

NAMES = ["entailment", "neutral", "contradiction"]
NAN = float("nan")


def rows_of(labels):
    return st.from_iterable([{"text": "a", "label": each} for each in labels])


def classified(source, **options):
    return st.classification_pipeline(source, shuffle=False, **options)


def ids(pipe):
    return [each for batch in pipe for each in batch["label"].tolist()]


def table(folder, cells, header="text,label"):
    lines = [header, *(f"a,{cell}" for cell in cells)]
    (folder / "rows.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder / "rows.csv"


@pytest.mark.parametrize(
    ("labels", "expected", "classes"),
    [
        ([0, 2, 2], [0, 2, 2], "0 1 2"),
        ([0.0, 2.0], [0, 2], "0 1 2"),
        (["1", "1"], [1, 1], "0 1"),
        ([True], [1], "false true"),
        ([4, 1, 2, 3], [3, 0, 1, 2], "1 2 3 4"),
        ([2024, 1999], [1, 0], "1999 2024"),
        ([1, -1], [1, 0], "-1 1"),
        ([-2, -1, 0, 2], [0, 1, 2, 3], "-2 -1 0 2"),
        ([0, 1, 2, -1], [0, 1, 2, -100], "0 1 2"),
        ([0, 1, -100], [0, 1, -100], "0 1"),
    ],
)
def test_numbers(labels, expected, classes):
    rows = rows_of(labels)
    for pipe in classified(rows), rows.to_ids("label", rows.build_vocab("label")).batch(9):
        assert ids(pipe) == expected
        assert list(pipe.vocab("label")) == classes.split()


def test_words():
    pipe = classified(rows_of(["None", "NA", "d\xe9j\xe0", " de\u0301ja\u0300", "mild"]))
    assert ids(pipe) == [1, 0, 2, 2, 3]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([-1, 0, 1], {}, "-1 may be a class"),
        (["good", "GOOD"], {}, '"GOOD" and "good"'),
        ([0.5, 1], {}, 'task="regression"'),
        ([0, NAN, 1], {}, "row 2: the row has no label.*filter"),
        (["['a', 'b']"], {}, "spells a list"),
        (["a|b"], {"task": "multi_label"}, "spells a list"),
        ([[0, 1, 1], [0, 1, 0], [1]], {"task": "multi_label"}, "row 3.*not 3 values"),
    ],
)
def test_refusals(labels, options, message):
    with pytest.raises(ValueError, match=message):
        ids(classified(rows_of(labels), **options))


def test_the_classes_settle_what_minus_one_is():
    rows = rows_of([-1, 0, 1])
    assert ids(classified(rows, labels=st.Vocab(["-1", "0", "1"]))) == [0, 1, 2]
    assert ids(classified(rows, labels=st.Vocab(["0", "1"]))) == [-100, 0, 1]
    with pytest.raises(st.StageError, match='"-1" is not in the vocabulary'):
        ids(classified(rows, labels=st.Vocab(["bad", "fair", "good"])))


@pytest.mark.parametrize("cell", ["", "NaN", "#DIV/0!", "NA", "oops"])
@pytest.mark.parametrize("options", [{}, {"task": "regression"}, {"labels": st.Vocab(["0", "1"])}])
def test_junk_is_a_bad_record(tmp_path, cell, options):
    path = table(tmp_path, [0, cell, 1, 1])
    with pytest.raises(st.DataError, match=r"rows\.csv, line 3"):
        ids(classified(path, **options))
    with pytest.warns(st.DataWarning):
        assert ids(classified(path, on_error="skip", **options)) == [0, 1, 1]


@pytest.mark.parametrize("names", [NAMES, ["1", "2", "3"]])
def test_a_class_label_gives_the_names(tmp_path, names):
    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_dict({"text": ["a"] * 3, "label": [1, 0, -1]})
    data = data.cast_column("label", datasets.ClassLabel(names=names))
    data.to_parquet(tmp_path / "a.parquet")
    data.save_to_disk(tmp_path / "saved")
    for source in data, tmp_path / "a.parquet", st.read_arrow(tmp_path / "saved"):
        pipe = classified(source)
        assert list(pipe.vocab("label")) == names
        assert ids(pipe) == [1, 0, -100]
    assert ids(classified(data, labels=st.Vocab(names[::-1]))) == [1, 2, -100]
    pipe.preprocessor().save(tmp_path / "input")
    serve = st.Preprocessor.load(tmp_path / "input")
    assert serve({"text": "a", "label": 1})["label"].tolist() == [1]
    assert "label" not in serve("a")


def test_vectors_and_columns_of_0_and_1(tmp_path):
    vectors = [[1, 0, 0], [0, 1, 1]]
    assert ids(classified(rows_of(vectors), task="multi_label")) == vectors
    assert ids(classified(rows_of([[0], [1, 2]]), task="multi_label")) == vectors
    path = table(tmp_path, ["1,0,0", "0,1.0,True"], "text,x,y,z")
    pipe = classified(path, task="multi_label", label=["x", "y", "z"])
    assert ids(pipe) == vectors
    assert list(pipe.vocab("label")) == ["x", "y", "z"]
    pipe.preprocessor().save(tmp_path / "input")
    assert "label" not in st.Preprocessor.load(tmp_path / "input")("a")


@pytest.mark.parametrize("tags", [[0, -100, 2], [0, -1, 2], ["0", "_", "2"]])
def test_a_marker_among_tags_is_no_class(tmp_path, tags):
    (tmp_path / "a.jsonl").write_text(json.dumps({"tokens": ["a"] * 3, "tags": tags}))
    pipe = st.tagging_pipeline(tmp_path / "a.jsonl", BERT)
    [batch] = pipe
    assert batch["labels"][batch.extras["tokens_word_index"] >= 0].tolist() == [0, -100, 2]
    assert len(pipe.vocab("tags")) == 3


def test_lists_in_a_csv_file_are_named(tmp_path):
    (tmp_path / "a.csv").write_text("tokens,tags\n['Ann' 'left'],[1 0]\n")
    with pytest.raises(st.DataError, match="spells a list"):
        st.tagging_pipeline(tmp_path / "a.csv", BERT)
