"""The pipeline that `inspect` prints runs, and suits the data."""

import hashlib
import json
import random
import re
import warnings
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer

import streamtext as st
from tests.cli.test_command import _in_a_folder, jsonl, offline, run, write
from tests.sources.test_cases import CASES, FOLDER
from tests.support import SAMPLES

__all__ = ["_in_a_folder", "run"]  # fixtures

COUNT = 40
WORDS = ["the", "a", "mill", "river", "grinds", "turns", "slowly", "rye", "boat", "lock", "old"]


def say(n, length=8):
    return " ".join(random.Random(n * 100 + length).choices(WORDS, k=length))


def turns(n, who="role", what="content"):
    return [{who: "user", what: say(n, 4)}, {who: "assistant", what: say(n, 6)}]


def pasted(facts):
    names = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", st.DataWarning)
        exec(offline(facts["pipeline"]), names)
        return names | {"batches": list(names["loader"])}


def called(facts):
    """The one builder or reader, without "_pipeline"."""
    [name] = re.findall(r"^pipe = st\.(\w+)\(", facts["pipeline"], re.MULTILINE)
    assert name.startswith("read_") == ("No builder" in facts["pipeline"])
    return "reader" if name.startswith("read_") else name.removesuffix("_pipeline")


def examples_in(facts):
    batches = pasted(facts)["batches"]
    if called(facts) == "reader":
        return len(batches)
    if called(facts) == "language_model":
        end = Tokenizer.from_file(str(SAMPLES / "tokenizer.json")).token_to_id("<|endoftext|>")
        ids = [n for batch in batches for n in batch["input_ids"].flatten().tolist()]
        return sum(now == end != before for before, now in pairwise(ids))
    rows = sum(len(next(iter(batch.values()))) for batch in batches)
    return rows // 2 if called(facts) == "preference" else rows


def roles(facts, role):
    return " ".join(each["name"] for each in facts["columns"] if each["role"] == role)


def distractions(n):
    digest = hashlib.sha256(bytes([n])).hexdigest()
    return {
        "key": digest * 2,
        "page": f"https://example.com/{digest}",
        "saved": f"/home/My Files/of the year/number {n} of many/{digest}.txt",
        "when": f"Mon Apr 06 22:{n + 10}:45 PDT 2009",
    }


# A row's maker; then the kind, the texts, the labels, and what is called.
KINDS = {
    "ids, URLs and paths": (
        lambda n: distractions(n) | {"q": say(n, 2)},
        "texts",
        "q",
        "",
        "language_model",
    ),
    "content that is a URL": (
        lambda n: {"content": f"https://example.com/{n}", "body": say(n), "label": n % 2},
        *("labelled", "body", "label", "classification"),
    ),
    "a category of several words": (
        lambda n: {"section": say(n % 2, 3), "body": say(n)},
        *("labelled", "body", "section", "classification"),
    ),
    "a target that is a class": (
        lambda n: {"input": say(n), "target": "ab"[n % 2]},
        *("labelled", "input", "target", "classification"),
    ),
    "messages": (
        lambda n: {"title": say(n), "messages": turns(n)},
        "chats",
        "messages",
        "",
        "chat",
    ),
    "ShareGPT": (
        lambda n: {"id": n, "conversations": turns(n, "from", "value")},
        *("chats", "conversations", "", "chat"),
    ),
    "Alpaca": (
        lambda n: {"output": say(n), "input": "", "instruction": say(n, 3)},
        *("chats", "output input instruction", "", "chat"),
    ),
    "prompt and completion": (
        lambda n: {"prompt": say(n), "completion": "yes"},
        *("chats", "prompt completion", "", "chat"),
    ),
    "preferences": (
        lambda n: {"prompt": say(n), "chosen": turns(n)[1:], "rejected": turns(n + 1)[1:]},
        *("preferences", "prompt chosen rejected", "", "preference"),
    ),
    "rated answers": (
        lambda n: {"messages": turns(n), "label": n % 2 == 0},
        *("rated", "messages", "label", "reader"),
    ),
    "two chats in a row": (
        lambda n: {"good": turns(n), "bad": turns(n + 1)},
        *("chats", "good bad", "", "reader"),
    ),
    "a chat under another name": (lambda n: {"talk": turns(n)}, "chats", "talk", "", "chat"),
    "answers to a question": (
        lambda n: {"question": say(n), "chosen": "It is so", "rejected": "It is not"},
        *("preferences", "question chosen rejected", "", "preference"),
    ),
    "premise and hypothesis": (
        lambda n: {"premise": say(n, 20), "hypothesis": say(n, 4), "label": n % 3},
        *("pairs", "premise hypothesis", "label", "classification"),
    ),
    "triplets": (
        lambda n: {"anchor": say(n, 5), "positive": say(n, 20), "negative": say(n, 9)},
        *("retrieval", "anchor positive negative", "", "contrastive"),
    ),
    "hard negatives": (
        lambda n: {"query": say(n, 5), "pos": [say(n)], "neg": [say(n, 9), say(n, 3)][n % 2 :]},
        *("retrieval", "query pos neg", "", "contrastive"),
    ),
    "scored sentences": (
        lambda n: {
            "genre": "ab"[n % 2],
            "sentence1": say(n),
            "sentence2": say(n, 4),
            "score": n / 7,
        },
        *("pairs", "sentence1 sentence2", "score", "classification"),
    ),
    "summaries": (
        lambda n: {"article": say(n, 90), "highlights": say(n, 5)},
        *("parallel", "article highlights", "", "seq2seq"),
    ),
    "a nested translation": (
        lambda n: {"translation": {"de": say(n), "en": say(n, 5)}},
        *("nested", "translation", "", "reader"),
    ),
    "named tags": (
        lambda n: {"tokens": say(n).split(), "ner": ["O", "B-x"] * 4, "pos": list("ABCDABCD")},
        *("tagged", "tokens", "ner", "tagging"),
    ),
    "numbered tags": (
        lambda n: {"id": str(n), "tokens": say(n).split(), "ner_tags": [0, 1] * 4},
        *("tagged", "tokens", "ner_tags", "tagging"),
    ),
    "tokens and a label": (
        lambda n: {"tokens": say(n).split(), "label": "ab"[n % 2]},
        *("tokens", "tokens", "label", "reader"),
    ),
    "a list of labels": (
        lambda n: {"text": say(n), "labels": ["abc"[n % 3], "d"]},
        *("multilabel", "text", "labels", "classification"),
    ),
    "a column for each label": (
        lambda n: {"comment": say(n), "rude": n % 2, "spam": n // 2 % 2, "old": n // 4 % 2},
        *("multilabel", "comment", "rude spam old", "classification"),
    ),
}


@pytest.mark.sampled
@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet"])
@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_data(name, suffix, run):
    make, kind, texts, labels, builder = KINDS[name]
    rows, path = [make(n) for n in range(COUNT)], f"a.{suffix}"
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        write(path, jsonl(rows) if suffix == "jsonl" else json.dumps({"v": [1], "rows": rows}))
    flags = ["--field", "rows"] if suffix == "json" else []
    facts = run("inspect", path, *flags, "--json")
    assert (facts["kind"], roles(facts, "text"), roles(facts, "label")) == (kind, texts, labels)
    assert (called(facts), examples_in(facts)) == (builder, COUNT)
    counted = run("vocab", path, *flags, "--json")["tokens"]
    assert counted == sum(each["mean"] for each in facts["lengths"].values()) * COUNT


def test_the_tokenizer_asked_for_measures_and_is_printed(run):
    write("a.csv", "label,text\n" + "x,今天的天气很好\n" * 9)
    facts = run("inspect", "a.csv", "--tokenizer", "characters", "--json")
    assert facts["lengths"]["text"]["max"] == 7
    assert 'tokenizer="characters"' in facts["pipeline"]


def test_tabs_in_a_txt_file_divide_columns(run):
    write("a.txt", "".join(f"{say(n)}\t{n % 2}\n" for n in range(COUNT)))
    assert run("inspect", "a.txt", "--json")["kind"] == "labelled"
    facts = run("inspect", "a.txt", "--names", "text,label", "--json")
    assert (facts["kind"], examples_in(facts)) == ("labelled", COUNT)


def test_doubts_are_in_the_report_and_the_json(run):
    rows = [{"title": say(n, 4), "body": say(n, 30), "site": "ab"[n % 2]} for n in range(COUNT)]
    unsure = run("inspect", write("a.jsonl", jsonl(rows)), "--json")["unsure"]
    assert ["--text" in unsure[0], '"site"' in unsure[1]] == [True, True]
    report = " ".join(run("inspect", "a.jsonl")[0].split())
    assert all(doubt in report for doubt in unsure)
    assert run("inspect", SAMPLES / "topics.csv", "--json")["unsure"] == []


def test_names_reach_the_code_only_as_strings(run):
    key = "a\"']\n{1/0}\\"
    write("a.jsonl", jsonl({key: say(n), "label": n % 2} for n in range(COUNT)))
    assert examples_in(run("inspect", "a.jsonl", "--json")) == COUNT


def test_a_legacy_encoding_is_named_and_loses_no_row(run):
    lines = "ham,See you at noon\n" * 3 + "spam,Claim your £500 prize\n"
    facts = run("inspect", write("a.csv", f"label,text\n{lines * 10}".encode("cp1252")), "--json")
    assert (facts["rows"], examples_in(facts)) == (COUNT, COUNT)
    assert "£500" in pasted(facts)["pipe"].vocab("text")
    damaged = write("b.csv", f"label,text\n{lines}".encode() + b"ham,a \xff b\n")
    assert "cp1252" not in run("inspect", damaged, "--json")["pipeline"]


def test_answers_beside_a_chat_are_not_taken_for_a_chat(run):
    question, answer = turns(0, "from", "value")
    row = {"conversations": [question], "chosen": answer, "rejected": answer}
    facts = run("inspect", write("a.jsonl", jsonl([row] * COUNT)), "--json")
    assert (facts["kind"], roles(facts, "text")) == ("preferences", " ".join(row))
    assert 'rejected="rejected"' in facts["pipeline"]
    assert examples_in(facts) == COUNT


def test_a_text_that_is_once_a_number_is_still_the_text(run):
    rows = [{"text": say(n) if n != 7 else 1984, "label": [0, "1"][n % 2]} for n in range(COUNT)]
    facts = run("inspect", write("a.jsonl", jsonl(rows)), "--json")
    assert (facts["kind"], "not text" in facts["unsure"][0]) == ("labelled", True)
    assert examples_in(facts) == COUNT


def test_check_names_the_document_that_is_bad(run):
    for name in ("a/1", "a/2", "b/1", "b/2"):
        Path(name).parent.mkdir(exist_ok=True)
        write(name, b"fine\ncaf\xe9" if name == "a/2" else b"fine")
    (problem,) = run("check", ".", "--format", "documents", "--json", status=1)["problems"]
    assert (problem["file"], problem["line"]) == ("a/2", 2)


def flags_for(options):
    for name, value in options.items():
        yield f"--{name.replace('_', '-')}"
        if value is not True:
            yield ",".join(value) if isinstance(value, list) else value


@pytest.mark.sampled
@pytest.mark.parametrize(
    "case",
    [case for case in CASES if "or_error" not in case and "keep_ends" not in case["options"]],
    ids=lambda case: case["name"],
)
def test_every_awkward_file(case, run):
    format, flags = case["reader"].removeprefix("read_"), list(flags_for(case["options"]))
    flags += ["--format", format]
    facts = run("inspect", FOLDER / case["path"], *flags, "--rows", "99", "--json")
    assert (facts["format"], facts["first_rows"]) == (format, case["rows"])
    if case["name"] == "content_string_or_list":  # its image would be lost
        with pytest.raises(st.DataError, match='leaves out parts of the type "image"'):
            examples_in(facts)
    else:
        assert 0 < examples_in(facts) <= len(case["rows"])
    assert run("check", FOLDER / case["path"], *flags, "--json")["rows"] == len(case["rows"])
    assert run("vocab", FOLDER / case["path"], *flags, "--json")["tokens"] > 0


def test_what_a_reader_cannot_tell_is_asked_for(run):
    assert "--field" in run("inspect", FOLDER / "array_under_a_key.json", status=1)[1]


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("paths", "kind", "rows", "examples"),
    [
        ("ag_news/test.csv --names=label,title,body", "labelled", 7600, 7600),
        ("multi30k/val.de.gz multi30k/val.en.gz --parallel", "parallel", 1014, 1014),
        ("wnut17/emerging.dev.conll.gz --format=conll --names=tokens,tags", "tagged", 1009, 1009),
        ("xquad/xquad.en.json.gz --field=data", "nested", 48, 48),
    ],
)
def test_public_data(paths, kind, rows, examples, run, shared):
    given = [each if each[0] == "-" else Path(shared, "data", each) for each in paths.split()]
    facts = run("inspect", *given, "--json")
    assert (facts["kind"], facts["rows"]) == (kind, rows)
    assert examples_in(facts) == examples


def test_classes_from_one_are_numbered_from_zero(run):
    lines = "".join(f"{n % 4 + 1},{say(n)}\n" for n in range(COUNT))
    batches = pasted(run("inspect", write("a.csv", f"label,text\n{lines}"), "--json"))["batches"]
    assert {each for batch in batches for each in batch["label"].tolist()} == {0, 1, 2, 3}


def test_chats_in_two_columns_are_all_read(run):
    rows = [{"conversations" if n % 2 else "messages": turns(n)} for n in range(COUNT)]
    facts = run("inspect", write("a.jsonl", jsonl(rows)), "--json")
    assert examples_in(facts) == COUNT


@pytest.mark.parametrize(
    ("name", "saved", "called"),
    [
        ("a.txt", "Oslo B-LOC\nsleeps O\n\n" * 9, "tagging_pipeline"),
        ("a.tsv", "Oslo\tB-LOC\nsleeps\tO\n\n" * 9, "tagging_pipeline"),
        ("a.txt", "".join(f"{'ab'[n % 2]}\t{say(n)}\n" for n in range(40)), 'label="column_1"'),
    ],
)
def test_a_file_with_no_header_keeps_its_labels(run, name, saved, called):
    assert called in run("inspect", write(name, saved), "--json")["pipeline"]
