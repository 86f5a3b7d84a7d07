"""The builders that give model inputs, and the programs that fine-tune with them."""

import csv
import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest
import torch
import transformers

import streamtext as st
from tests.support import ROOT, SAMPLES, batches_of, plain, write_csv

TOPICS, BPE = SAMPLES / "topics.csv", SAMPLES / "tokenizer.json"
PARALLEL = {"src": SAMPLES / "parallel/train.de", "trg": SAMPLES / "parallel/train.en"}
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "oslo", "##s"]
ROWS = [
    {"id": 0, "text": "a good good film", "other": "films", "label": "yes"},
    {"id": 1, "text": "bad", "other": "bad films in Oslo", "label": "no"},
    {"id": 2, "text": "good films", "other": "good", "label": "yes"},
]


def tokenizer_of(kind):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "vocab.txt").write_text("\n".join(PIECES))
        return getattr(transformers, f"{kind}TokenizerFast").from_pretrained(folder)


@pytest.fixture(scope="module")
def bert():
    return tokenizer_of("Bert")


def column(name):
    return [row[name] for row in ROWS]


def classified(tokenizer, rows=ROWS, **options):
    rows = st.from_iterable(rows) if isinstance(rows, list) else rows
    return st.classification_pipeline(rows, tokenizer=tokenizer, shuffle=False, **options)


class TestClassification:
    @pytest.mark.parametrize("kind", ["Bert", "DistilBert"])
    def test_pairs_are_as_transformers_gives_them(self, kind, tmp_path):
        own = tokenizer_of(kind)
        own.save_pretrained(tmp_path)
        expected = own(column("text"), column("other"), padding=True, truncation=True, max_length=8)
        assert ("token_type_ids" in expected) == (kind == "Bert")
        for tokenizer in (own, tmp_path):
            pipe = classified(tokenizer, pair="other", max_length=8)
            assert batches_of(pipe) == [{**expected, "labels": [1, 0, 1]}]
            pipe.preprocessor().save(tmp_path / "input")
            unlabelled = [{"text": row["text"], "other": row["other"]} for row in ROWS]
            assert plain(st.Preprocessor.load(tmp_path / "input")(unlabelled)) == dict(expected)

    @pytest.mark.thorough
    @pytest.mark.parametrize(
        "name",
        [
            "google-bert/bert-base-uncased",
            "distilbert/distilbert-base-uncased",
            "FacebookAI/roberta-base",
            "FacebookAI/xlm-roberta-base",
            "google-t5/t5-small",
        ],
    )
    def test_pairs_by_a_name_on_the_hub(self, name):
        try:
            own = transformers.AutoTokenizer.from_pretrained(name)
        except OSError:
            pytest.skip("the model hub does not answer")
        expected = own(column("text"), column("other"), padding=True)
        if "distilbert" in name:  # transformers 5 gives it BERT's tokenizer, but the model has none
            expected.pop("token_type_ids", None)
        assert batches_of(classified(name, pair="other", label=None)) == [dict(expected)]

    @pytest.mark.parametrize(
        "scores", [["1", " 2.5", "-3"], [1, 2.5, -3], [1, 2, -3], [[1, 2]] * 3]
    )
    def test_regression(self, bert, scores):
        rows = [row | {"score": score} for row, score in zip(ROWS, scores, strict=True)]
        pipe = classified(bert, rows, label="score", task="regression")
        [batch] = pipe
        expected = [float(each) if isinstance(each, str) else each for each in scores]
        assert (batch["labels"].dtype, batch["labels"].tolist()) == (torch.float32, expected)
        assert list(pipe.preprocessor()("good")) == ["input_ids", "attention_mask"]

    def test_several_labels(self, bert):
        rows = [{"text": "a", "label": each} for each in (["y", "x"], [], ["y"])]
        pipe = classified(bert, rows, task="multi_label")
        [batch] = pipe
        assert batch["labels"].tolist() == [[1, 1], [0, 0], [0, 1]]
        assert (batch["labels"].dtype, list(pipe.vocab("label"))) == (torch.float32, ["x", "y"])

    @pytest.mark.parametrize(("label", "task"), [(0.5, "regression"), (["x"], "multi_label")])
    def test_labels_that_are_no_classes_name_their_task(self, bert, label, task):
        with pytest.raises(ValueError, match=f'task="{task}"'):
            classified(bert, [{"text": "a", "label": label}])

    @pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "datasets"])
    def test_frames_tables_and_datasets(self, bert, library):
        module = pytest.importorskip(library)
        kinds = {"pyarrow": "table", "datasets": "Dataset"}
        make = getattr(module, kinds.get(library, "DataFrame"))
        source = make(pa.Table.from_pylist(ROWS) if library in kinds else ROWS)
        assert batches_of(classified(bert, source)) == batches_of(classified(bert))

    def test_kept_columns_are_extras(self, bert):
        [batch] = classified(bert, keep=["id", "text"])
        assert plain(batch.extras) == {"text": column("text"), "id": [0, 1, 2]}
        with pytest.raises(ValueError, match='keep cannot name "label"'):
            classified(bert, keep="label")

    def test_a_fasttext_file_s_preprocessor_needs_no_function(self, bert, tmp_path):
        (tmp_path / "a.txt").write_text("__label__a good\n__label__b bad\n")
        classified(bert, tmp_path / "a.txt").preprocessor().save(tmp_path / "input")
        assert st.Preprocessor.load(tmp_path / "input")("bad")["input_ids"].tolist() == [[2, 6, 3]]


def test_tags_sit_on_each_word_s_first_token(bert):
    rows = pa.table({"tokens": [["films", "Oslo"], ["bad"]], "tags": [["O", "LOC"], ["O"]]})
    pipe = st.tagging_pipeline(rows, bert, shuffle=False)
    [batch], [unlabelled] = pipe, st.tagging_pipeline(rows, bert, label=None)
    assert list(pipe.vocab("tags")) == ["LOC", "O"]
    assert batch.pop("labels").tolist() == [[-100, 1, -100, 0, -100], [-100, 1, -100, -100, -100]]
    assert batch["input_ids"].tolist() == [[2, 7, 9, 8, 3], [2, 6, 3, 0, 0]]
    served = pipe.preprocessor()(rows.select(["tokens"]).to_pylist())
    assert plain(batch) == plain(unlabelled) == plain(served)
    places = [[-100, 0, -100, 1, -100], [-100, 0, -100, -100, -100]]
    assert plain(served.extras) == plain(unlabelled.extras) == {"tokens_word_index": places}


@pytest.mark.parametrize("name", ["a.conll", "train.txt", "a.tsv"])
def test_tagging_reads_plain_text_as_conll(bert, tmp_path, name):
    (tmp_path / name).write_text("Oslo\tLOC\nfilm\tO\n\nbad\tO\n")
    [batch] = st.tagging_pipeline(tmp_path / name, bert, names=["tokens", "tags"], shuffle=False)
    assert batch["labels"].tolist() == [[-100, 0, 1, -100], [-100, 1, -100, -100]]


def test_targets_get_their_own_language_s_code():
    pytest.importorskip("transformers", "5")  # whose tokenizers need no file
    both = transformers.NllbTokenizer(src_lang="eng_Latn", tgt_lang="deu_Latn")
    rows = st.from_iterable([{"src": "a", "trg": "a"}])
    [batch] = st.seq2seq_pipeline(rows, both)
    assert plain(batch) == dict(both(["a"], text_target=["a"]))
    [batch] = st.seq2seq_pipeline(rows, (both, transformers.NllbTokenizer(src_lang="deu_Latn")))
    assert plain(batch) == dict(both(["a"], text_target=["a"]))


def test_seq2seq_is_as_transformers_collates_it(bert):
    options = {"src": "text", "trg": "other", "max_target_length": 5, "shuffle": False}
    pipe = st.seq2seq_pipeline(pa.Table.from_pylist(ROWS), bert, **options)
    rows = [
        {**bert(row["text"], return_token_type_ids=False)}
        | {"labels": bert(row["other"], truncation=True, max_length=5)["input_ids"]}
        for row in ROWS
    ]
    assert batches_of(pipe) == [plain(transformers.DataCollatorForSeq2Seq(bert)(rows))]
    assert plain(pipe.preprocessor()("bad")) == {
        "input_ids": [[2, 6, 3]],
        "attention_mask": [[1] * 3],
    }


def test_masked_labels_restore_the_text(bert):
    pipe = st.masked_lm_pipeline(pa.Table.from_pylist(ROWS), bert, probability=0.9, shuffle=False)
    [batch], ids = pipe, bert(column("text"), padding=True)["input_ids"]
    assert (batch["input_ids"] == bert.mask_token_id).any()
    assert batch["labels"].where(batch["labels"] != -100, batch["input_ids"]).tolist() == ids
    assert pipe.preprocessor()(column("text"))["input_ids"].tolist() == ids


def test_a_language_model_can_parse_special_tokens(bert):
    def ids(**options):
        rows = pa.table({"text": ["[MASK]"]})
        [batch] = st.language_model_pipeline(rows, bert, length=8, **options)
        return batch["input_ids"]

    assert bert.mask_token_id in ids(parse_special_tokens=True)
    assert bert.mask_token_id not in ids()


class TestOrder:
    @pytest.mark.sampled
    @pytest.mark.parametrize(
        ("build", "options"),
        [
            (st.classification_pipeline, {"keep_order": True}),
            (st.classification_pipeline, {"label": None}),
            (st.classification_pipeline, {"layout": "flat", "keep_order": True}),
            (st.classification_pipeline, {"tokenizer": BPE, "shuffle": False}),
            (st.translation_pipeline, {"src": "text", "trg": "label", "keep_order": True}),
            (st.translation_pipeline, {"src": "text", "trg": None}),
            (st.seq2seq_pipeline, {"tokenizer": BPE, "src": "text", "trg": None}),
            (st.tagging_pipeline, {"tokenizer": BPE, "shuffle": False}),
        ],
    )
    @pytest.mark.filterwarnings("error")
    def test_rows_come_as_in_the_file(self, build, options, tmp_path):
        with TOPICS.open(newline="", encoding="utf-8") as file:
            rows = [row | {"id": n} for n, row in enumerate(csv.DictReader(file))]
        with (tmp_path / "a.jsonl").open("w") as file:
            for row in rows:
                words = row["text"].split()
                print(json.dumps(row | {"tokens": words, "tags": ["O"] * len(words)}), file=file)
        pipe = build(tmp_path / "a.jsonl", keep="id", batch_size=8, window_size=8192, **options)
        ids = [(batch.extras or batch)["id"] for batch in st.DataLoader(pipe)]
        assert torch.cat(ids).tolist() == list(range(len(rows)))

    def test_whole_documents_are_packed_in_it(self):
        def ids(mode):
            pipe = st.language_model_pipeline(TOPICS, BPE, length=64, mode=mode, shuffle=False)
            every = torch.cat([batch["input_ids"].flatten() for batch in pipe])
            return every[every != 511].tolist()  # the end token also pads

        assert ids("best_fit") == ids("concat")

    def test_fixed_shapes_cannot_keep_it(self):
        with pytest.raises(ValueError, match="keep_order=False"):
            st.seq2seq_pipeline(PARALLEL, BPE, max_tokens=512, lengths=[64], shuffle=False)


@pytest.fixture
def fine_tune(bert, tmp_path, monkeypatch):
    """Train a tiny model here, take its tokenizer away, and predict in a new process."""
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(PIECES), num_hidden_layers=1, **sizes)
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(tmp_path / "tiny")
    bert.save_pretrained(tmp_path / "tiny")
    monkeypatch.syspath_prepend(ROOT / "pipelines")
    monkeypatch.chdir(tmp_path)

    def run(name, *predicting):
        program = ROOT / "pipelines" / name
        main = runpy.run_path(program)["main"]
        options = ["--model", "./tiny", "--learning-rate", "0.01", "--epochs", "15"]
        main(["train", "train", "model", *options])
        (tmp_path / "tiny").rename(tmp_path / "gone")
        command = [sys.executable, program, "predict", "new", "model", "--batch-size", "2"]
        environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
        subprocess.run([*command, *predicting], env=environment, check=True)
        predictions = (tmp_path / "predictions.txt").read_text()
        main(["predict", "train", "model"])
        return predictions

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield run
    torch.set_num_threads(threads)


@pytest.mark.thorough
def test_the_classifier_s_predictions_line_up_with_the_file(fine_tune, tmp_path, capsys):
    def rows(kinds):
        return [{"label": kind, "text": f"{kind} " * (5 - n % 5)} for n, kind in enumerate(kinds)]

    write_csv(tmp_path / "train", rows(["good", "bad"] * 50))
    kinds = ["bad", "good", "good", "bad", "bad", "bad", "good"]
    write_csv(tmp_path / "new", [{"n": 1, "text": row["text"]} for row in rows(kinds)])
    assert fine_tune("fine_tune_classifier.py").split() == kinds
    assert "(100 of 100 rows)" in capsys.readouterr().out


@pytest.mark.thorough
def test_the_tagger_s_predictions_line_up_with_the_file(fine_tune, tmp_path, capsys):
    tags = {"Oslo": "B-place", "films": "O", "good": "O", "\u200b": "_"}

    def conll(sentences, line):
        return "".join(
            "".join(line.format(w, tags[w]) for w in s.split()) + "\n" for s in sentences
        )

    train = ["Oslo films", "good films Oslo", "films good Oslo good", "Oslo"] * 25
    new = ["films Oslo good films", "Oslo", "good \u200b Oslo"]
    (tmp_path / "train").write_text(conll(train, "{}\t{}\n"))
    (tmp_path / "new").write_text(conll(new, "{}\n"), encoding="utf-8")
    assert fine_tune("fine_tune_tagger.py", "--names", "tokens") == conll(new, "{}\t{}\n")
    assert "F1 100.0% (100 right" in capsys.readouterr().out
