"""Which reader a builder takes for a path."""

import json
import tarfile
import zipfile

import pytest

import streamtext as st
from streamtext._api.readers.choosing import read_any
from tests.sources.test_cases import CASES, FOLDER
from tests.support import SAMPLES

NEED_NO_NAMES = [c for c in CASES if "or_error" not in c and c["reader"] != "read_conll"]


@pytest.mark.parametrize(
    "case", [case for case in NEED_NO_NAMES if case["path"] != "reviews"], ids=lambda c: c["name"]
)
def test_the_reader_of_each_awkward_file_is_found(case):
    assert list(read_any(FOLDER / case["path"], **case["options"])) == case["rows"]


@pytest.mark.parametrize(
    "lines",
    [
        ["Wait.\tWarte.", "Come in!\tKomm herein!"],
        ["The\tO", "mill\tO", "", "It\tO", "turns\tO"],
        ["[1] A footnote", "[2] Another"],
        ['[{"a": 1}]', '[{"a": 2}]'],
        ["__label__a starts each line of fastText,", "and a text follows it."],
    ],
)
def test_text_stays_plain_unless_it_is_certainly_something_else(lines, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(lines))
    assert [row["text"] for row in read_any(tmp_path, columns="text")] == [*filter(None, lines)]


def test_class_folders_are_documents_only_if_more_than_text_is_asked_for():
    assert len(list(read_any(FOLDER / "reviews", columns="text"))) == 5
    pipe = st.classification_pipeline(FOLDER / "reviews", label="folder")
    assert pipe.vocab("label").get_itos() == ["neg", "pos"]
    assert sorted(next(iter(pipe))["label"].tolist()) == [0, 0, 0, 1]
    with pytest.raises(ValueError, match='"folder"'):
        st.classification_pipeline(FOLDER / "reviews")


def test_tables_in_folders_stay_tables(tmp_path):
    for name in ("a/1", "a/2", "b/1", "b/2"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("folder,text\ninbox,some words\n")
    assert {row["folder"] for row in read_any(tmp_path, columns=["folder", "text"])} == {"inbox"}


def test_one_line_of_json_is_a_row_if_it_has_the_columns(tmp_path):
    path = tmp_path / "a.json"
    path.write_text(json.dumps({"text": "outer", "data": [{"text": "inner", "label": 1}]}))
    assert list(read_any(path, columns="text")) == [{"text": "outer"}]
    assert list(read_any(path, columns="text", field="data")) == [{"text": "inner"}]
    with pytest.raises(st.DataError, match="field="):
        list(read_any(path, columns="label"))


def test_an_archive_of_tables_is_not_taken_for_documents(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(SAMPLES / "topics.csv", "topics.csv")
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(SAMPLES / "topics.csv", "topics.csv")
    for name in ("a.zip", "a.tgz"):
        with pytest.raises(st.DataError, match="Unpack it"):
            read_any(tmp_path / name, columns="text")


def test_fasttext_with_one_label_to_a_row_is_classified(tmp_path):
    (tmp_path / "a").write_text("__label__b Too dry\n__label__a Just right\n")
    (batch,) = st.classification_pipeline(tmp_path / "a", shuffle=False)
    assert (batch["label"].tolist(), batch["text"].shape) == ([1, 0], (2, 2))
    with pytest.raises(st.StageError, match="2 labels"):
        st.classification_pipeline(FOLDER / "labelled.txt")
