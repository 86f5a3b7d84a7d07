"""`language_model_pipeline` with no tokenizer, and the command, on files of ids."""

from collections import Counter
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamtext as st
from tests import token_files as files
from tests.cli.test_command import _in_a_folder, run
from tests.cli.test_inspection import pasted
from tests.support import SAMPLES
from tests.token_files import EOS, documents

__all__ = ["_in_a_folder", "run"]  # fixtures

DOCUMENTS = documents(40)
IDS = [*chain(*DOCUMENTS)]
FORMATS = {
    files.nanogpt: {"dtype": "uint16", "eos": EOS},
    files.llmc: {"eos": EOS},
    files.npy: {"eos": EOS},
    files.dolma: {"dtype": "uint16"},
    files.datatrove: {},
    files.megatron: {},
}


def one_row(source, **options):
    [batch] = st.language_model_pipeline(source, length=len(IDS), shuffle=False, **options)
    return {name: batch[name][0].tolist() for name in ("input_ids", "labels", "position_ids")}


@pytest.mark.parametrize("write", FORMATS)
def test_nothing_is_added_and_documents_are_kept_apart(write, tmp_path):
    write(tmp_path, DOCUMENTS)
    (tmp_path / "LICENSE").write_text("Terms " * 9000)
    assert one_row(tmp_path, **FORMATS[write]) == {
        "input_ids": IDS,
        "labels": [each for row in DOCUMENTS for each in (-100, *row[1:])],
        "position_ids": [place for row in DOCUMENTS for place in range(len(row))],
    }


def test_files_with_no_documents_give_whole_rows(tmp_path):
    pipe = st.language_model_pipeline(files.llmc(tmp_path, DOCUMENTS), length=50)
    rows = [row for batch in pipe for row in batch["input_ids"].tolist()]
    assert len(IDS) % 50
    padded = IDS + [0] * (-len(IDS) % 50)
    assert sorted(rows) == sorted(padded[at : at + 50] for at in range(0, len(IDS), 50))


def test_megatron_s_prefix_names_its_files(tmp_path):
    assert one_row(files.megatron(tmp_path, DOCUMENTS).with_suffix(""))["input_ids"] == IDS


def test_a_mix_of_formats_and_types_gives_every_id_once(tmp_path):
    wide = [[100_000 + number] * 9 for number in range(40)]
    first = st.read_tokens(files.megatron(tmp_path, DOCUMENTS))
    second = st.read_tokens(files.datatrove(tmp_path, wide, "<u4"))
    mixed = st.mix([first, second], [3, 1], by="tokens", exhausted="drain")
    found = Counter()
    for batch in st.language_model_pipeline(mixed, length=32, eos=60_000):
        found.update(batch["input_ids"].flatten().tolist())
    del found[60_000]  # the padding
    assert found == Counter(chain(IDS, *wide))


@pytest.mark.parametrize("name", ["input_ids", "tokens", "text", "mine"])
def test_ids_in_a_table(name, tmp_path):
    pq.write_table(pa.table({"id": range(40), name: DOCUMENTS}), tmp_path / "a.parquet")
    options = {"text": name} if name == "mine" else {}
    assert one_row(tmp_path / "a.parquet", **options)["input_ids"] == IDS


def test_the_rows_own_labels_are_kept():
    rows = st.from_iterable([{"input_ids": [1, 2, 3], "labels": [-100, -100, 3]}])
    [batch] = st.language_model_pipeline(rows, length=3)
    assert batch["labels"].tolist() == [[-100, -100, 3]]


def test_text_and_ids_are_not_taken_for_each_other(tmp_path):
    with pytest.raises(TypeError, match=r'"text" holds string values.*Pass a tokenizer'):
        st.language_model_pipeline(SAMPLES / "topics.csv")
    with pytest.raises(TypeError, match="Pass a tokenizer"):
        st.language_model_pipeline(st.from_iterable(["a text"]))
    files.megatron(tmp_path, DOCUMENTS)
    with pytest.raises(ValueError, match="hold token ids, not text"):
        st.language_model_pipeline(tmp_path, str(SAMPLES / "tokenizer.json"))
    with pytest.raises(TypeError, match="eos must be an id"):
        st.language_model_pipeline(tmp_path, eos="</s>")


@pytest.mark.sampled
@pytest.mark.parametrize("write", FORMATS)
def test_inspect_prints_a_call_that_runs(write, tmp_path, run):
    write(tmp_path, DOCUMENTS)
    flags = [f"--{name}={value}" for name, value in FORMATS[write].items()]
    facts = run("inspect", tmp_path, "--json", *flags)
    assert (facts["format"], facts["kind"], facts["rows"]) == ("tokens", "ids", 40)
    assert facts["lengths"]["input_ids"]["max"] == max(map(len, DOCUMENTS))
    [batch] = pasted(facts)["batches"]
    assert not Counter(IDS) - Counter(batch["input_ids"].flatten().tolist())
