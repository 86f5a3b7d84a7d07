"""The named datasets, in both forms."""

import csv
import gzip
import json
import pickle
import random
import re
from collections import Counter

import pytest
from torch.utils.data import DataLoader

import streamtext as st
import streamtext.compat as torchtext
from streamtext.compat import data, datasets
from tests.compat import tutorials
from tests.support import ROOT

RECORDED = json.loads((ROOT / "tests/fixtures/tutorials.json").read_bytes())

own_copies = pytest.mark.filterwarnings("ignore:.*checksum that torchtext recorded")


def put(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


@pytest.mark.sampled
@pytest.mark.parametrize("program", tutorials.EARLIER + tutorials.LATER, ids=lambda p: p.__name__)
def test_a_program_sees_what_it_saw_under_torchtext(program, mirror, tmp_path):
    assert program(torchtext, str(tmp_path)) == RECORDED[program.__name__]


@pytest.mark.thorough
@pytest.mark.parametrize("program", tutorials.EARLIER + tutorials.LATER, ids=lambda p: p.__name__)
def test_a_program_runs_again_on_its_local_copies(program, mirror, tmp_path):
    program(torchtext, str(tmp_path))
    mirror.requests.clear()
    assert program(torchtext, str(tmp_path)) == RECORDED[program.__name__]
    assert mirror.requests == []


@own_copies
@pytest.mark.parametrize(
    ("name", "files", "rows"),
    [
        ("AG_NEWS", {"datasets/AG_NEWS/test.csv": '"3","A","b"\n'}, [(3, "A b")]),
        ("AG_NEWS", {"AG_NEWS/test.csv": "3,A,b\r\n"}, [(3, "A b")]),
        ("AG_NEWS", {"ag_news_csv/test.csv": "3,A\n"}, [(3, "A")]),
        (
            "YelpReviewFull",
            {"yelp_review_full_csv/test.csv": r'"5","\""A\"" b\"'},
            [(5, '\\"A\\" b\\')],
        ),
        ("DBpedia", {"dbpedia_csv/test.csv": "3,A,b\n"}, [(3, "A b")]),
        (
            "IMDB",
            {"IMDB/aclImdb_v1/test/neg": "Bad.\nDull.", "IMDB/aclImdb_v1/test/pos": "Good."},
            [(1, "Bad."), (1, "Dull."), (2, "Good.")],
        ),
        (
            "IMDB",
            {"imdb/aclImdb/test/neg/0.txt": "Bad.", "imdb/aclImdb/test/pos/0.txt": "Good."},
            [(1, "Bad."), (2, "Good.")],
        ),
        ("UDPOS", {"datasets/UDPOS/test.txt": "Go\tVERB\n"}, [[["Go"], ["VERB"]]]),
        (
            "Multi30k",
            {"multi30k/test2016.de": "Ja\n", "multi30k/test2016.en": "Yes"},
            [("Ja", "Yes")],
        ),
        ("CoNLL2000Chunking", {"conll2000/test.txt.gz": gzip.compress(b"a X")}, [[["a"], ["X"]]]),
    ],
)
def test_a_copy_is_found_wherever_torchtext_left_it(name, files, rows, tmp_path):
    root = put(tmp_path / ".data [1]", files)
    assert list(getattr(datasets, name)(root, "test")) == rows


@own_copies
def test_the_default_roots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    put(tmp_path, {"torch/text/datasets/AG_NEWS/train.csv": "1,a", ".data/AG_NEWS/test.csv": "2,b"})
    assert list(map(list, datasets.AG_NEWS())) == [[(1, "a")], [(2, "b")]]


def test_the_real_files_have_their_checksums_and_rows(shared, tmp_path, recwarn):
    news = (shared / "data/ag_news/test.csv").read_bytes()
    squad = gzip.decompress((shared / "data/xquad/xquad.en.json.gz").read_bytes())
    put(tmp_path, {"AG_NEWS/test.csv": news, "SQuAD1/dev-v1.1.json": squad})
    expected = [(int(n), " ".join(texts)) for n, *texts in csv.reader(news.decode().splitlines())]
    assert list(datasets.AG_NEWS(tmp_path, "test")) == expected
    assert not [each for each in recwarn if each.category is st.DataWarning]
    rows = list(datasets.SQuAD1(tmp_path, "dev"))
    assert len(rows) == 1190
    assert all(context.startswith(texts[0], starts[0]) for context, _, texts, starts in rows)


@pytest.mark.parametrize("shuffle", [False, True])
def test_workers_share_the_rows_and_race_to_download(mirror, tmp_path, shuffle):
    rows = datasets.IMDB(tmp_path, "train")
    options = {"num_workers": 2, "multiprocessing_context": "fork", "collate_fn": tuple}
    seen = list(DataLoader(rows, batch_size=None, shuffle=shuffle, **options))
    assert Counter(seen) == Counter(rows)
    assert (seen != list(rows)) == shuffle


def test_a_datapipe_has_len_and_next_and_pickles(mirror, tmp_path):
    pipe = datasets.PennTreebank(root=tmp_path, split="valid")
    rows = list(pipe)
    assert (len(pipe), len(DataLoader(pipe, batch_size=8))) == (20, 3)
    assert [next(pipe), next(pipe)] == rows[:2]
    assert list(pickle.loads(pickle.dumps(pipe))) == rows
    batches = list(pipe.bucketbatch(3, batch_num=2, bucket_num=2, sort_key=sorted))
    assert sorted(row for batch in batches for row in batch) == sorted(rows)
    named = pipe.map(lambda line: {"text": line, "size": len(line)}).batch(20)
    assert list(named.rows2columnar(["text"])) == [{"text": rows}]


def test_the_earlier_form_takes_other_files_and_subclasses(mirror, tmp_path):
    fields = data.Field(), data.LabelField()
    train, _ = datasets.TREC.splits(*fields, tmp_path)
    put(tmp_path, {"trec/mine.label": "LOC:city Where ?\n"})
    for place in ({"root": tmp_path}, {"path": tmp_path / "trec"}):
        [mine] = datasets.TREC.splits(*fields, train=None, test="mine.label", **place)
        assert vars(mine[0]) == {"text": ["Where", "?"], "label": "LOC"}

    class Short(datasets.TREC):
        def __init__(self, path, *fields, **options):
            super().__init__(path, *fields, filter_pred=lambda e: len(e.text) < 8, **options)

    assert len(Short.splits(*fields, root=tmp_path)[0]) == sum(len(e.text) < 8 for e in train) > 0
    direct = datasets.TREC(tmp_path / "trec/train_5500.label", *fields)
    copy = pickle.loads(pickle.dumps(direct))
    assert (type(copy), list(copy.text)) == (datasets.TREC, list(train.text))


def test_chunking_holds_out_the_same_sentences_under_any_seed(mirror, tmp_path):
    found = []
    for seed in (1, 2):
        random.seed(seed)
        found.append(datasets.CoNLL2000Chunking.splits([("text", data.Field())], tmp_path))
    assert list(found[0][1].text) == list(found[1][1].text)


def test_wrong_arguments():
    with pytest.raises(TypeError, match=r'no split "valid"; its splits are "train", "test"'):
        datasets.AG_NEWS(split="valid")
    with pytest.raises(TypeError, match=r"Call SST\.splits"):
        datasets.SST(split="train")
    with pytest.raises(ValueError, match="language_pair"):
        datasets.Multi30k(language_pair=("de", "fr"))


@own_copies
@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        ("AG_NEWS", "train.csv", "Class,Title\n1,a\n", "line 1: "),
        ("AG_NEWS", "train.csv", "1,a,b\n2,c\n", "line 2: expected 3 fields, found 2. Mend"),
        ("AG_NEWS", "train.csv", "1,a\n,b\n", "line 2: .*whole number"),
        ("WikiText2", "wikitext-2/wiki.train.tokens", "", "is empty"),
        ("SST2", "SST-2/train.tsv", "sentence\tlabel\na\tgood\n", "whole number"),
        ("SQuAD1", "train-v1.1.json", '{"data": [{"title": "a"}]}', "article 1: "),
        ("UDPOS", "train.txt", "a\tX\n\nb\tX\nc\n", "line 4: expected 2 fields, found 1"),
        ("Multi30k", "train.de", "Ja\nNein\n", "line 2: train.en has ended"),
    ],
)
def test_a_bad_file_is_named_with_the_place(name, file, content, message, tmp_path):
    put(tmp_path / name, {file: content, "train.en": "Yes\n"})
    with pytest.raises(st.DataError, match=f"{re.escape(str(tmp_path / name / file))}.*{message}"):
        list(getattr(datasets, name)(tmp_path, "train"))


@pytest.mark.parametrize(
    ("name", "line"),
    [
        *[("SST", t) for t in [b"(3 (2 a)", b"(3 a))", b"(3 a) (2 b)", b"(5 a)", b"a", b"(3 (a))"]],
        *[("TREC", text) for text in [b"Where is it ?", b"LOC:city caf\xe9 ?"]],
    ],
)
def test_a_bad_line_of_the_earlier_formats(name, line, tmp_path):
    put(tmp_path, {"a.txt": b"\n" + line})
    with pytest.raises(st.DataError, match=r"a\.txt, line 2: "):
        getattr(datasets, name)(tmp_path / "a.txt", data.Field(), data.Field())


def test_tagging_keeps_every_line_and_needs_a_column_for_each_field(tmp_path):
    path = put(tmp_path, {"a.txt": "-DOCSTART- O\r\n\r\n\r\n# O\r\na O"}) / "a.txt"
    fields = [("text", data.Field()), ("tags", data.Field())]
    tagged = datasets.SequenceTaggingDataset(path, fields, separator=" ")
    assert list(tagged.text) == [["-DOCSTART-"], ["#", "a"]]
    with pytest.raises(st.DataError, match=r"line 1: expected 2 fields, found 1.*separator="):
        datasets.SequenceTaggingDataset(path, fields)
