"""A preprocessor gives what training saw, here and after it has been saved."""

import csv
import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import streamtext as st
from tests import released
from tests.support import ROOT, SAMPLES, plain

TOPICS, BPE = SAMPLES / "topics.csv", str(SAMPLES / "tokenizer.json")
FIXTURE = ROOT / "tests" / "fixtures" / "preprocessor-v1"
with TOPICS.open(newline="", encoding="utf-8") as file:
    ROWS = list(csv.DictReader(file))[:6]
TEXTS = [row["text"] for row in ROWS]


def shout(row):
    return {**row, "text": row["text"].upper()}


def never(*_):
    raise AssertionError("a preprocessor must leave this out")


def words(rows):
    tokens = rows.map(shout).tokenize("text", "whitespace", ngrams=2).truncate("text", 9)
    vocab = tokens.build_vocab("text", min_freq=2, specials=["<unk>", "<pad>", "<s>"])
    ids = tokens.to_ids("text", vocab).add_tokens("text", bos="<s>")
    return ids.to_ids("label", rows.build_vocab("label")).select("text", "label")


def finished(pipe):
    return pipe.batch(6).rename(text="ids").pad("ids", value=0, mask=True).transpose("ids")


CHAINS = {
    "words": words,
    "tokenizers": lambda rows: rows.tokenize("text", BPE, max_length=7),
    "word piece": lambda rows: rows.tokenize("text", released.CORPUS / "word-piece.json"),
    "unigram": lambda rows: rows.tokenize("text", released.CORPUS / "unigram.json"),
    "sentencepiece": lambda rows: rows.tokenize("text", released.sentencepiece()),
    "tiktoken": lambda rows: rows.tokenize("text", released.tiktoken()),
    "own": lambda rows: rows.tokenize("text", tokenizer=released.Bytes()),
}


@pytest.mark.parametrize("name", CHAINS)
def test_it_gives_the_pipes_own_batch_before_and_after_saving(name, tmp_path):
    pipe = finished(CHAINS[name](st.read_csv(TOPICS)))
    expected, prepare = plain(next(iter(pipe))), pipe.preprocessor()
    prepare.save(tmp_path / "new" / "input")
    loaded = st.Preprocessor.load(
        tmp_path / "new" / "input", {"shout": shout, "tokenizer": released.Bytes()}
    )
    for each in (prepare, loaded, pickle.loads(pickle.dumps(loaded))):
        assert type(each(ROWS)) is st.Batch
        assert plain(each(ROWS)) == expected
        assert plain(each(TEXTS)) == {k: v for k, v in expected.items() if k != "label"}
    assert {each.suffix for each in (tmp_path / "new" / "input").iterdir()} <= {".json", ".model"}


def test_what_only_training_does_is_left_out():
    rows = (
        st.read_csv(TOPICS)
        .filter(never)
        .split([0.5, 0.5], by_place=True)[0]
        .map(never, random=True)
    )
    pipe = rows.tokenize("text", BPE).filter_by_length("text", 99).shuffle().map_window(never)
    pipe = pipe.bucket_by_length("text", 2).pad("text").map(never, random=True).to("cpu").take(1)
    [expected] = st.from_iterable(TEXTS).tokenize("text", BPE).batch(6).pad("text")
    assert plain(pipe.preprocessor()(TEXTS)) == plain(expected)


def test_a_string_stands_for_the_text_under_its_first_name():
    rows = st.from_iterable(
        [{"stars": "1.0", "review": "Good film"}, {"stars": "2", "review": "a"}]
    )
    pipe = st.classification_pipeline(rows, text="review", label="stars")
    prepare, ids = pipe.preprocessor(), pipe.vocab("text")(["good", "film"])
    assert plain(prepare("Good film")) == {"text": [ids], "text_lengths": [2]}
    assert plain(prepare({"review": "Good film", "stars": " 2"}))["label"] == [1]


def test_it_keeps_its_arguments_as_they_stood():
    vocab, names = st.Vocab(["a", "b"]), ["text"]
    pipe = st.from_iterable(["b"]).select(names).tokenize("text").to_ids("text", vocab)
    vocab.insert_token("new", 0)
    names.clear()
    assert plain(pipe.preprocessor()("b")) == {"text": [[1]]}


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ([], TypeError, "one or more strings or dicts"),
        ([7], TypeError, "one or more strings or dicts"),
        ({"txt": "a"}, ValueError, 'a column such as "text", "second".* gives "txt"'),
        ("a", st.StageError, 'no such column "second"'),
        ({"text": 7, "second": "b"}, st.StageError, "not text"),
    ],
)
def test_wrong_input_is_named(given, error, message):
    prepare = st.from_iterable([]).tokenize("text", BPE, pair="second").preprocessor()
    with pytest.raises(error, match=message):
        prepare(given)


def test_threads_share_one():
    prepare = finished(st.read_csv(TOPICS).map(shout).tokenize("text", BPE)).preprocessor()
    texts = [f"{text} {number}x" for number in range(40) for text in TEXTS]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(prepare, texts))
    assert plain(together) == plain(list(map(prepare, texts)))


def test_functions_go_by_name(tmp_path):
    rows = st.from_iterable(TEXTS)
    with pytest.raises(ValueError, match="Define each with def"):
        rows.map(lambda row: row).preprocessor().save(tmp_path)
    rows.map(shout).preprocessor().save(tmp_path)
    with pytest.raises(st.DataError, match=r'needs your "shout"\. Pass it to load'):
        st.Preprocessor.load(tmp_path)
    assert st.Preprocessor.load(tmp_path, [shout])("a") == {"text": ["A"]}


@pytest.mark.parametrize("version", [1, 2])
def test_a_folder_of_each_version_opens(version):
    prepare = st.Preprocessor.load(FIXTURE.with_name(f"preprocessor-v{version}"), [shout])
    assert plain(prepare([{"text": "a b", "label": "y"}, {"text": "c", "label": "x"}])) == {
        "text": [[2, 1, 1, 3], [2, 1, 3, 0]],
        "text_lengths": [4, 3],
        "label": [1, 0],
    }


def edited(**changes):
    def edit(folder):
        index = json.loads((folder / "preprocessor.json").read_text())
        (folder / "preprocessor.json").write_text(json.dumps(index | changes))

    return edit


def stage(name, *arguments):
    return edited(stages=[{"stage": name, "arguments": arguments, "options": {}, "on_batches": 0}])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edited(version=3), r"preprocessor\.json has version 3.*Upgrade"),
        (edited(stages=[{}]), r"preprocessor\.json is damaged.*Copy the folder again"),
        (lambda folder: (folder / "preprocessor.json").write_text("{"), "is damaged"),
        (lambda folder: (folder / "preprocessor.json").unlink(), "is missing. Pass the folder"),
        (lambda folder: next(folder.glob("vocab*")).unlink(), r"vocabulary-\w+\.json is missing"),
        (lambda folder: next(folder.glob("token*")).write_text("{}"), "has been changed"),
        (stage("cache", "somewhere"), '"cache" is not a stage that this release repeats'),
        (stage("map", "print"), "expected a function"),
        (stage("tokenize", "text", "some/model"), "outside the folder"),
        (stage("to_ids", "text", {"vocabulary": "../a.json"}), "not a file of the folder"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(tmp_path, damage, message):
    folder = shutil.copytree(FIXTURE, tmp_path / "input")
    damage(folder)
    with pytest.raises(st.DataError, match=message):
        st.Preprocessor.load(folder, [shout])
