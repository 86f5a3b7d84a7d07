"""`classification_pipeline`, and the program that trains on it."""

import csv
import os
import re
import runpy
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import streamtext as st
from tests.ranks import torchrun
from tests.support import ROOT, SAMPLES, batches_of, inside, write_csv

TOPICS = SAMPLES / "topics.csv"
PROGRAM = ROOT / "pipelines" / "classify.py"


@pytest.fixture(scope="module")
def topics():
    with TOPICS.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def decoded(pipe):
    """Each row's label and tokens, sorted."""
    vocab, labels, rows = pipe.vocab("text"), pipe.vocab("label"), []
    for batch in batches_of(st.DataLoader(pipe)):
        if "text_offsets" in batch:
            starts = batch["text_offsets"]
            texts = [batch["text"][a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
        else:
            texts = [ids[:n] for ids, n in zip(batch["text"], batch["text_lengths"], strict=True)]
        names = labels.lookup_tokens(batch["label"])
        rows += zip(names, map(vocab.lookup_tokens, texts), strict=True)
    return sorted(rows)


class TestBuilder:
    @pytest.mark.parametrize("layout", ["padded", "flat"])
    def test_batches_hold_each_row_s_label_and_tokens(self, topics, layout):
        pipe = st.classification_pipeline(TOPICS, tokenizer="whitespace", layout=layout)
        assert decoded(pipe) == sorted((row["label"], row["text"].split()) for row in topics)
        assert pipe.vocab("label").get_itos() == ["computing", "cooking", "space", "sport"]

    def test_a_headerless_file_with_two_text_columns(self, tmp_path):
        (tmp_path / "news.csv").write_text("2,A b,unused,c d\n1,E,unused,f\n")
        pipe = st.classification_pipeline(
            tmp_path / "news.csv",
            names=["topic", "title", "other", "body"],
            label="topic",
            text=["title", "body"],
            max_length=3,
        )
        assert decoded(pipe) == [("1", ["e", "f"]), ("2", ["a", "b", "c"])]

    def test_numbered_labels_keep_their_numbers(self, tmp_path):
        numbers = [*range(12), 11, 11, 7]
        pq.write_table(pa.table({"label": numbers, "text": ["a"] * 15}), tmp_path / "a.parquet")
        pipe = st.classification_pipeline(tmp_path / "a.parquet", layout="flat", shuffle=False)
        assert next(iter(pipe))["label"].tolist() == numbers

    def test_evaluation_reuses_the_vocabularies(self):
        rows = st.from_iterable([{"label": "b", "text": "x y y"}, {"label": "a", "text": "y"}])
        train = st.classification_pipeline(rows, min_freq=2)
        known = {"vocab": train.vocab("text"), "labels": train.vocab("label")}
        valid = st.classification_pipeline(
            st.from_iterable([{"label": "b", "text": "x y"}]), **known
        )
        assert decoded(valid) == [("b", ["<unk>", "y"])]
        unseen = st.from_iterable([{"label": "c", "text": "y"}])
        with pytest.raises(st.StageError, match='"c"'):
            list(st.classification_pipeline(unseen, **known))

    @pytest.mark.parametrize("missing", ["", None])
    def test_a_missing_label_is_refused(self, missing):
        rows = st.from_iterable([{"label": "a", "text": "x"}, {"label": missing, "text": "y"}])
        with pytest.raises(ValueError, match="no label"):
            st.classification_pipeline(rows)

    def test_labels_as_people_type_them_are_one_class(self, tmp_path):
        (tmp_path / "a.csv").write_text("label,text\n3,a\n 3,a\n3.0,a\n1 ,a\n")
        pipe = st.classification_pipeline(tmp_path / "a.csv", shuffle=False)
        assert pipe.vocab("label").lookup_tokens(next(iter(pipe))["label"]) == [*"3331"]

    def test_the_label_cannot_be_part_of_the_text(self):
        with pytest.raises(ValueError, match="neither the label column"):
            st.classification_pipeline(TOPICS, text=["label", "text"])


@pytest.fixture
def classify(monkeypatch, capsys):
    """Run the program in this process, and give what it prints."""
    monkeypatch.syspath_prepend(PROGRAM.parent)
    main, threads = runpy.run_path(PROGRAM)["main"], torch.get_num_threads()

    def run(*arguments):
        main([str(each) for each in arguments])
        return capsys.readouterr().out

    torch.set_num_threads(1)
    yield run
    torch.set_num_threads(threads)


def score(output):
    return tuple(map(int, re.search(r"\((\d+) of (\d+) rows\)", output).groups()))


class TestProgram:
    def test_the_demo_learns(self, classify):
        correct, rows = score(classify(TOPICS))
        assert rows > 40
        assert correct / rows > 0.65

    @pytest.mark.thorough
    def test_ag_news(self, classify, shared, tmp_path):
        lines = (shared / "data" / "ag_news" / "test.csv").read_bytes().splitlines(keepends=True)
        (tmp_path / "train.csv").write_bytes(b"".join(lines[:6000]))
        (tmp_path / "rest.csv").write_bytes(b"".join(lines[6000:]))
        columns = ["--names", "label", "title", "body", "--text", "title", "body"]
        output = classify(tmp_path / "train.csv", "--valid", tmp_path / "rest.csv", *columns)
        correct, rows = score(output)
        assert rows == 1600
        assert correct / rows >= 0.84
        assert max(map(float, re.findall(r"padding ([\d.]+)%", output))) < 3

    def test_parquet_with_empty_texts_and_a_finished_run_resumed(self, classify, tmp_path):
        table = pa.table({"stars": [1, 5, 3] * 8, "review": ["bad", "good", ""] * 8})
        pq.write_table(table, data := tmp_path / "reviews.parquet")
        arguments = [data, "--valid", data, "--label", "stars", "--text", "review", "--resume"]
        arguments += ["--batch-size", 4, "--checkpoint", tmp_path / "run" / "last.pt"]
        first, second = classify(*arguments), classify(*arguments)
        assert score(first) == score(second)
        assert score(first)[1] == 24
        assert ("epoch" in first, "resumed" in first) == (True, False)
        assert ("epoch" in second, "resumed" in second) == (False, True)
        assert "good" in st.Vocab.load(tmp_path / "run" / "last.tokens.json")


# One job runs the program unbroken and then again, to be killed, as starting a job is slow.
UNBROKEN_THEN_KILLED = """
import itertools, os, signal, sys
from torch.optim.optimizer import register_optimizer_step_post_hook
import classify, training

def kill_at_step_8(*_, steps=itertools.count(1)):
    if next(steps) == 8:
        os.kill(os.getpid(), signal.SIGKILL)

with training.job():
    classify.main([*sys.argv[1:], "--checkpoint", "unbroken.pt"])
    register_optimizer_step_post_hook(kill_at_step_8)
    classify.main(sys.argv[1:])
"""


def two_nodes(folder, *command):
    path = os.pathsep.join([str(PROGRAM.parent), str(ROOT)])
    environment = {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    return torchrun(2, folder, *command, **environment)


@pytest.mark.timeout(600)
@pytest.mark.thorough
def test_a_killed_two_node_job_resumes_to_the_same_weights(tmp_path, topics):
    # With the short rows first, one rank has far more to evaluate, and the other needs fillers.
    data = write_csv(tmp_path / "rows.csv", sorted(topics, key=lambda row: len(row["text"])))
    (tmp_path / "twice.py").write_text(UNBROKEN_THEN_KILLED)
    arguments = [data, "--valid", data, "--epochs", 2, "--batch-size", 8, "--window-size", 8192]
    arguments += ["--checkpoint", "last.pt", "--checkpoint-every", 5, "--resume"]

    codes, unbroken = two_nodes(tmp_path, "twice.py", *arguments)
    assert all(codes), unbroken
    assert "SIGKILL" in unbroken, unbroken
    saved = torch.load(tmp_path / "last.pt")["loader"]
    saved = inside(saved)
    assert (saved["epoch"], saved["step"], len(saved["lanes"])) == (0, 5, 2)

    codes, resumed = two_nodes(tmp_path, PROGRAM, *arguments)
    assert codes == [0, 0], resumed
    assert "resumed from" in resumed
    assert score(resumed) == score(unbroken)
    assert score(resumed)[1] == len(topics)
    weights = [torch.load(tmp_path / name)["model"] for name in ("unbroken.pt", "last.pt")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.thorough
def test_the_builders_start_without_importing_pandas():
    code = (
        "import sys, streamtext as st;"
        "list(st.classification_pipeline('data/topics.csv', max_length=9));"
        "list(st.language_model_pipeline('data/topics.csv', 'data/tokenizer.json'));"
        "sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0
