import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import streamtext as st
from streamtext._cli import main

UNCLOSED = "a quote is never closed.", "If quotes are ordinary text, pass quoting=False."


def fields_of(error):
    return error.file, error.place, error.cause, error.remedy


def read_all(path):
    return list(st.read_csv(path))


@pytest.fixture
def unclosed(tmp_path):
    (tmp_path / "a.csv").write_text('\nlabel,"text\n1,fine\n')
    return tmp_path / "a.csv"


@pytest.mark.parametrize("workers", [0, 1])
def test_the_message_is_made_of_the_fields(unclosed, workers):
    with pytest.raises(st.DataError) as caught:
        list(st.DataLoader(st.read_csv(unclosed), num_workers=workers))
    assert fields_of(caught.value) == ("a.csv", "line 2", *UNCLOSED)
    assert str(caught.value) == "a.csv, line 2: " + " ".join(UNCLOSED)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_the_fields_come_back_from_another_process(unclosed):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
        error = worker.submit(read_all, unclosed).exception()
    assert fields_of(error) == ("a.csv", "line 2", *UNCLOSED)


def test_a_fault_of_the_whole_file_has_no_place(tmp_path):
    (tmp_path / "a.jsonl").write_text('[{"text": "a"}]')
    with pytest.raises(st.DataError) as caught:
        list(st.read_jsonl(tmp_path))
    file, place, cause, remedy = fields_of(caught.value)
    assert (file, place) == ("a.jsonl", None)
    assert cause.startswith("starts with a JSON array")
    assert str(caught.value) == f"a.jsonl {cause} {remedy}"


def test_check_names_a_file_whose_name_is_a_word_of_another_files_fault(tmp_path, capsys):
    (tmp_path / "a").write_text('label,"text\n1,fine\n')
    (tmp_path / "quote").write_text("label,text\n1,fine\n")
    assert main(["check", str(tmp_path), "--format", "csv", "--json"]) == 1
    causes = [each["cause"] for each in json.loads(capsys.readouterr().out)["unreadable"]]
    fault = "a, line 1: " + " ".join(UNCLOSED)
    assert causes == [fault, f"quote: {fault}"]
