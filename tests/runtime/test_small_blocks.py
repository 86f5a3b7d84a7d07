"""Small blocks share a worker's task and a tokenizer's call, and nothing shows it."""

import gzip
import json

import pytest
import tokenizers

import streamtext as st
from streamtext._runtime import cores, read
from streamtext._stages.rows.subwords import Encode
from tests.support import ROOT, assert_resumes, make_rows, plain, write_csv

from .test_cores import all_that_shows

ROWS = make_rows(600)
TOKENIZER = ROOT / "data" / "tokenizer.json"


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setenv(cores.CHOICE, "2")


@pytest.fixture
def calls(monkeypatch):
    """How many rows the tokenizer was given each time."""
    sizes = []
    encode = Encode.__call__

    def noted(self, rows, context):
        sizes.append(len(rows))
        return encode(self, rows, context)

    monkeypatch.setattr(Encode, "__call__", noted)
    return sizes


def tokenized(path, **options):
    return st.read_csv(path, types={"id": int}, **options).tokenize("text", TOKENIZER, max_length=9)


def up_to_error(pipe, kind):
    rows = []
    with pytest.raises(kind) as caught:
        rows.extend(pipe)
    return rows, str(caught.value)


PIPES = {
    "streamed": lambda ids: ids.batch(7).pad("text", value=0),
    "filtered": lambda ids: ids.filter_by_length("text", min_length=5).batch(7).flatten("text"),
    "bucketed": lambda ids: ids.shuffle().bucket_by_length("text", 4).pad("text", value=0),
}


@pytest.mark.parametrize("kind", PIPES)
def test_batches_states_and_counts_are_those_of_blocks_alone(tmp_path, calls, monkeypatch, kind):
    pipe = PIPES[kind](tokenized(write_csv(tmp_path / "rows.csv", ROWS), window_size=32 << 10))
    together = all_that_shows(pipe, 0)
    fewer = len(calls)
    calls.clear()
    monkeypatch.setattr(read, "_TASK", 0)
    assert all_that_shows(pipe, 0) == together
    assert fewer < len(calls) / 2


def test_the_ids_are_the_tokenizers(tmp_path):
    path = write_csv(tmp_path / "rows.csv", ROWS)
    own = tokenizers.Tokenizer.from_file(str(TOKENIZER))
    expected = [own.encode(row["text"]).ids for row in ROWS]
    assert [row["text"] for row in st.read_csv(path).tokenize("text", TOKENIZER)] == expected


def test_a_resume_may_group_them_otherwise(tmp_path):
    pipe = PIPES["streamed"](tokenized(write_csv(tmp_path / "rows.csv", ROWS)))
    assert_resumes(lambda: st.DataLoader(pipe), every=17)


def test_blocks_whose_types_differ_keep_them(tmp_path):
    for number in range(40):
        row = {"text": "a b " * 100, "score": number if number % 3 else number + 0.5}
        (tmp_path / f"{number:02}.jsonl").write_text(json.dumps(row) + "\n")
    rows = st.read_jsonl(tmp_path)
    scores = [repr(row["score"]) for row in rows.tokenize("text", TOKENIZER)]
    assert scores == [repr(row["score"]) for row in rows]


def test_a_stages_error_comes_in_its_turn_and_names_its_line(tmp_path, monkeypatch):
    special = json.loads(TOKENIZER.read_text())["added_tokens"][-1]["content"]
    lines = ["some plain words of text"] * 3000
    lines[2500] = f"{special} twice {special}"
    (tmp_path / "rows.txt").write_text("\n".join(lines))
    pipe = st.read_text(tmp_path / "rows.txt").tokenize("text", TOKENIZER)
    rows, message = up_to_error(pipe, st.StageError)
    assert "line 2501" in message
    monkeypatch.setattr(read, "_TASK", 0)
    assert (rows, message) == up_to_error(pipe, st.StageError)


def test_the_blocks_before_a_damaged_one_are_given(tmp_path, monkeypatch):
    packed = gzip.compress(write_csv(tmp_path / "rows.csv", make_rows(3000)).read_bytes())
    (tmp_path / "rows.csv.gz").write_bytes(packed[: len(packed) * 3 // 4])
    pipe = tokenized(tmp_path / "rows.csv.gz")
    rows, message = up_to_error(pipe, st.DataError)
    assert len(rows) > 2000
    monkeypatch.setattr(read, "_TASK", 0)
    assert plain([rows, message]) == plain(up_to_error(pipe, st.DataError))


def test_pairs_keep_the_order_of_their_columns(tmp_path, monkeypatch):
    rows = [{"first": row["text"], "id": row["id"], "second": row["text"][:9]} for row in ROWS]
    pipe = st.read_csv(write_csv(tmp_path / "rows.csv", rows))
    pipe = pipe.tokenize("second", TOKENIZER, pair="first")
    together = [list(row.items()) for row in pipe]
    monkeypatch.setattr(read, "_TASK", 0)
    assert [list(row.items()) for row in pipe] == together
