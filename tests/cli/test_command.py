import csv
import functools
import gzip
import http.server
import json
import os
import re
import subprocess
import sys
import threading
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamtext as st
from streamtext._cli import main
from streamtext._sources.storage import File
from tests.support import ROOT, SAMPLES, make_rows, write_csv

ROWS = [
    {"id": row["id"], "label": "ab"[row["id"] % 2], "text": " ".join(row["text"].split())}
    for row in make_rows(200)
]
TEXTS = [row["text"] for row in ROWS]
ESCAPES = "\x1b[2J\x07\x9b31m\x7f\u202e\r"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        try:
            returned = main([str(each) for each in arguments])
        except SystemExit as exit:
            returned = exit.code
        out, err = capsys.readouterr()
        assert returned == status, out + err
        assert all(c.isprintable() or c == "\n" for c in out + err)
        return json.loads(out) if "--json" in arguments else (out, err)

    return run


def write(name, content):
    content = content.encode() if isinstance(content, str) else content
    with open(name, "wb") as file:
        file.write(gzip.compress(content) if name.endswith(".gz") else content)
    return name


def write_rows(name, rows, **options):
    with open(name, "w", newline="", encoding=options.pop("encoding", "utf-8")) as file:
        csv.writer(file, **options).writerows(rows)
    return name


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def parquet(name, table):
    pq.write_table(table, name, row_group_size=64)
    return name


def offline(code):
    """With the sample tokenizer in place of one from the hub."""
    local = f"tokenizer={str(SAMPLES / 'tokenizer.json')!r}"
    code = re.sub(r"(st\.(chat|preference)_pipeline\(\s*\S+,)", r"\1 chat_template=PLAIN,", code)
    return "from tests.chats import PLAIN\n" + re.sub(r'tokenizer="\S+/\S+"', local, code)


def pasted(report):
    """Run the pipeline as it was printed."""
    namespace = {}
    exec(offline(report.partition("\nPipeline\n")[2]), namespace)
    return list(namespace["loader"])


CORPORA = {
    "csv": lambda: [write_csv("a.csv", ROWS)],
    "headerless": lambda: [
        write_rows("a.csv", [(r["id"] % 4, r["text"]) for r in ROWS]),
        "--names=label,text",
    ],
    "utf-16": lambda: [
        write_rows("a.csv", [ROWS[0], *map(dict.values, ROWS)], delimiter=";", encoding="utf-16")
    ],
    "jsonl": lambda: [write("a.jsonl.gz", jsonl({**row, "meta": {"n": None}} for row in ROWS))],
    "parquet": lambda: [parquet("a.parquet", pa.Table.from_pylist(ROWS))],
    "text": lambda: [write("a.txt", "\n".join(TEXTS[:90])), write("b.txt", "\n".join(TEXTS[90:]))],
}


@pytest.mark.sampled
@pytest.mark.parametrize("kind", CORPORA)
def test_every_format_is_inspected_counted_and_checked(kind, run):
    paths = CORPORA[kind]()
    lengths = [len(text.split()) for text in TEXTS]
    facts = run("inspect", *paths, "--tokenizer", "whitespace", "--json")
    assert facts["format"] == {"headerless": "csv", "utf-16": "csv"}.get(kind, kind)
    assert facts["encoding"] == {"utf-16": "utf-16", "parquet": None}.get(kind, "utf-8")
    assert (facts["rows"], facts["sample"]["whole"]) == (200, True)
    assert [row["text"] for row in facts["first_rows"]] == TEXTS[:3]
    measured = facts["lengths"]["text"]
    assert (measured["min"], measured["max"]) == (min(lengths), max(lengths))
    assert sum(each["rows"] for each in measured["histogram"]) == 200
    for each in measured["histogram"]:
        assert each["rows"] == sum(each["from"] <= length <= each["to"] for length in lengths)

    batches = pasted(run("inspect", *paths, "--tokenizer", "whitespace")[0])
    if kind == "text":
        assert set(batches[0]) >= {"input_ids", "position_ids"}
    else:
        assert sorted(n for each in batches for n in each["text_lengths"].tolist()) == sorted(
            lengths
        )
        assert set(batches[0]) == {"text", "text_lengths", "label"}
        cells = sum(batch["text"].numel() for batch in batches)
        assert facts["padding"]["bucketed"] == pytest.approx(1 - sum(lengths) / cells, abs=1e-4)
    assert facts["padding"]["shuffled"] > 2 * facts["padding"]["bucketed"]

    assert run("vocab", *paths, "--tokenizer", "whitespace", "--json")["tokens"] == sum(lengths)
    assert run("check", *paths)[0].endswith(": 200 sound rows, no bad records.\n")


def test_parallel_files(run):
    paths = write("a.de.gz", "ein Hund\nzwei Hunde hier\n"), write("a.en", "a dog\ntwo dogs\n")
    report = run("inspect", "--parallel", f"de={paths[0]}", f"en={paths[1]}")[0]
    assert "UTF-8" in report
    (batch,) = pasted(report)
    assert (batch["src"].shape, batch["trg"].shape) == ((2, 5), (2, 4))
    assert run("vocab", "--parallel", *paths, "--text", "trg", "--json")["distinct"] == 4
    out, _ = run("check", "--parallel", paths[0], write("short.en", "a dog\n"), status=1)
    assert "same number of lines" in out


def test_a_headerless_file_keeps_its_first_row_and_joins_its_texts(run):
    rows = [(n % 4 + 1, f"title number {n}", f"the body of item {n}.") for n in range(40)]
    write_rows("news.csv", rows, quoting=csv.QUOTE_ALL)
    assert "--names" in run("inspect", "news.csv", status=1)[1]
    (batch,) = pasted(run("inspect", "news.csv", "--names", "label,title,body")[0])
    assert batch["text"].shape == (40, 9)
    assert sorted(batch["label"].tolist()) == sorted(row[0] - 1 for row in rows)
    facts = run("inspect", "news.csv", "--names", "y,title,body", "--text", "body", "--json")
    assert [each["role"] for each in facts["columns"]] == ["label", None, "text"]


def test_a_table_without_text(run):
    table = pa.table({"ids": [[1, 2], [3]], "score": [float("nan"), 1.0], "raw": [b"\xff", b""]})
    out, _ = run("inspect", parquet("ids.parquet", table))
    assert len(pasted(out)) == 2
    assert run("inspect", "ids.parquet", "--json")["first_rows"][0]["score"] == "nan"


@pytest.mark.parametrize("name", ["big.csv", "big.csv.gz"])
def test_a_large_corpus_is_only_sampled(name, run, monkeypatch):
    monkeypatch.setattr("streamtext._cli.inspection.SAMPLE_SIZE", 1 << 20)
    monkeypatch.setattr("streamtext._sources.text.source._EXACT_SCAN", 0)
    numbers = np.random.default_rng(0).integers(10**17, 10**18, (60_000, 10)).tolist()
    lines = (f"{i // 20_000},{' '.join(map(str, n))}\n" for i, n in enumerate(numbers))
    content = ("label,text\n" + "".join(lines)).encode()
    with open(name, "wb") as file:
        file.write(gzip.compress(content, 1) if name.endswith(".gz") else content)
    sizes, read = [], File.read
    monkeypatch.setattr(File, "read", lambda *a: sizes.append(len(data := read(*a))) or data)
    facts = run("inspect", name, "--json")
    assert facts["sample"]["rows"] < 8000
    assert sum(sizes) < os.path.getsize(name) / 2
    assert facts["sample"]["from_starts"] == name.endswith(".gz")
    assert facts["rows"] == pytest.approx(60_000, rel=0.2 if name.endswith(".gz") else 0.05)
    assert facts["columns"][0]["distinct"] == (1 if name.endswith(".gz") else 3)


def test_a_url(run, tmp_path):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *args):
            pass

    write("a.jsonl", jsonl(ROWS[:5]) + "{oops\n")
    handler = functools.partial(Quiet, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/a.jsonl"
            with pytest.warns(st.DataWarning):
                assert len(pasted(run("inspect", url)[0])[0]["text"]) == 5
            assert run("check", url, status=1)[0].startswith("a.jsonl, line 6: ")
            assert run("vocab", url, "--on-error", "skip", "--json")["size"] > 2
            assert run("inspect", url + "x", status=2)[1].count("\n") == 1
        finally:
            server.shutdown()


@pytest.mark.parametrize("sides", [1, 2])
def test_the_plot(sides, run):
    image = pytest.importorskip("matplotlib.image")
    path = write("$x^$.txt", "\n".join([*TEXTS, *["long " * 900] * 5 * (2 - sides)]))
    paths = [path] if sides == 1 else ["--parallel", path, path]
    run("inspect", *paths, "--plot", "picture.png")
    pixels = (image.imread("picture.png")[..., :3] * 255).round()
    padding = (pixels == (0xF6, 0xC9, 0xA0)).all(axis=2)
    lengths, shuffled, bucketed = (part.sum() for part in np.array_split(padding, 3, axis=1))
    assert lengths == 0 < bucketed < shuffled


def test_the_plot_names_its_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "streamtext[plot]" in run("inspect", "a.csv", "--plot", "a.png", status=2)[1]


def test_vocab_is_what_build_vocab_gives(run):
    counts = Counter(word for text in TEXTS for word in text.split())
    options = ["--tokenizer", "whitespace", "--min-freq", "3", "--max-tokens", "60"]
    facts = run("vocab", write_csv("a.csv", ROWS), *options, "--json")
    saved = st.Vocab.load("vocab.json")
    words = st.read_csv("a.csv").tokenize("text", "whitespace")
    built = words.build_vocab("text", min_freq=3, max_tokens=60, specials=["<unk>", "<pad>"])
    assert saved.get_itos() == built.get_itos()
    assert saved["never seen"] == 0
    assert facts["coverage"] == sum(counts[word] for word in saved) / counts.total() < 1
    for each in facts["by_min_freq"]:
        kept = [n for n in counts.values() if n >= each["min_freq"]]
        assert (each["size"], each["coverage"]) == (len(kept) + 2, sum(kept) / counts.total())
    assert "--output vocab.json" in run("vocab", "a.csv", status=2)[1]
    assert "100.00% of the corpus" in run("vocab", "a.csv", "-o", "vocab.json")[0]


def test_check_lists_every_bad_record_by_file_and_line(run):
    lines, expected = [b"label,text"], []
    for n in range(3000):
        bad = {7: b"1,one,too many", 400: b"x,not a number", 800: b"1,caf\xe9"}.get(n % 1000)
        expected += [len(lines) + 1] if bad else []
        lines += [bad] if bad else [b'1,"two', b'lines"']
    for name in ("a.csv", "b.csv.gz"):
        write(name, b"\r\n".join(lines))
    facts = run("check", ".", "--types", "label=int", "--json", status=1)
    found = [(each["file"], each["line"]) for each in facts["problems"]]
    assert found == [(name, line) for name in ("a.csv", "b.csv.gz") for line in expected]
    assert (facts["rows"], facts["bad_records"]) == (6000 - 18, 18)
    out = run("check", "a.csv", "--limit", "2", status=1)[0].splitlines()
    assert out[0] == f"a.csv, line {expected[0]}: expected 2 fields, found 3."
    assert "--encoding cp1252" in out[1]
    assert out[2].startswith("... and 4 more")
    assert out[3].endswith("2,994 sound rows, 6 bad records.")


@pytest.mark.parametrize("suffix", ["jsonl.gz", "parquet"])
def test_check_goes_on_after_a_damaged_file(suffix, run):
    for name in (f"a.{suffix}", f"b.{suffix}", f"c.{suffix}"):
        parquet(name, pa.Table.from_pylist(ROWS)) if suffix == "parquet" else write(
            name, jsonl(ROWS)
        )
    os.truncate(f"b.{suffix}", os.path.getsize(f"b.{suffix}") // 2)
    facts = run("check", f"*.{suffix}", "--json", status=1)
    assert [each["file"] for each in facts["unreadable"]] == [f"b.{suffix}"]
    assert facts["rows"] >= 400


def test_check_reports_a_first_file_that_is_damaged(run):
    write("a.csv.gz", "label,text\n" + "1,some words\n" * 9)
    os.truncate("a.csv.gz", 30)
    assert "cut short" in run("check", "a.csv.gz", status=1)[1]


def test_a_column_that_changes_its_type_between_files_is_reported(run):
    parquet("a.parquet", pa.table({"label": [1], "text": ["one"]}))
    parquet("b.parquet", pa.table({"label": ["x"], "text": ["two"]}))
    assert run("check", ".", status=1)[0].startswith("b.parquet: a column changes its type")
    assert "--columns" in run("inspect", ".", status=1)[1]
    run("check", ".", "--columns", "text")


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_the_pipeline_reads_labels_as_typed_as_numbers(name, run):
    rows = [{"label": label, "text": "a few words"} for label in ("3", " 3", "3.0", "1")]
    write_csv(name, rows) if name == "a.csv" else write(name, jsonl(rows))
    (batch,) = pasted(run("inspect", name)[0])
    assert sorted(batch["label"].tolist()) == [1, 3, 3, 3]


def test_control_characters_never_reach_the_terminal(run):
    name, column = f"a{ESCAPES}.jsonl", f"body{ESCAPES}\"')\nimport os#"
    write(name, jsonl([{column: f"some {ESCAPES} words", "label": 1}] * 3) + f"{ESCAPES[:-1]}\n")
    out, _ = run("inspect", name)
    assert "some \\x1b[2J\\x07" in out
    with pytest.warns(st.DataWarning):
        assert len(pasted(out)[0]["text"]) == 3
    assert run("inspect", name, "--json")["first_rows"][0][column] == f"some {ESCAPES} words"
    assert "\\x1b" in run("vocab", name, "--on-error", "skip")[0]
    assert "line 4" in run("check", name, status=1)[0]
    assert "\\x1b" in run("inspect", f"missing{ESCAPES}", status=2)[1]
    assert "\\x1b" in run("check", name, f"--{ESCAPES}", status=2)[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "COMMAND"),
        ("inspect", "PATH"),
        ("inspect missing.csv", "missing.csv"),
        ("check missing*.csv", "matches no files"),
        ("inspect empty.csv", "no rows"),
        ("inspect a.csv --text body", 'no such column "body"'),
        ("inspect a.csv --batch-size 0", "whole number from 1"),
        ("inspect a.csv --encoding klingon", "no encoding"),
        ("inspect a.csv --format parquet", "cannot be read as Parquet"),
        ("inspect a.csv --format text --names a,b", "read_text, which has no --names"),
        ("inspect a.csv --quotechar ab", "quotechar"),
        ("inspect a.csv --plot a.bmp", ".png"),
        ("inspect a.csv --storage-options anon", "JSON object"),
        ("inspect a.csv --parallel", "two or more"),
        ("inspect nowhere://a.csv", "nowhere"),
        ("check a.csv --types label", "NAME=TYPE"),
        ("vocab a.csv -o no/such/v.json", "no such folder"),
        ("vocab a.csv -o a.csv", "an input"),
        ("vocab a.csv --max-tokens 2", "2 specials"),
        ("vocab ragged.csv", "line 4: expected 2 fields, found 3. Pass --on-error skip"),
    ],
)
def test_a_mistake_gets_one_line(command, message, run):
    write_csv("a.csv", ROWS[:9])
    write("empty.csv", "")
    write("ragged.csv", "label,text\n1,a\n2,b\n3,c,d\n4,e\n5,f\n")
    in_the_data = any(each in command for each in ("empty", "ragged", "parquet"))
    out, err = run(*command.split(), status=1 if in_the_data else 2)
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("streamtext: error: ")
    assert message in err


def test_a_narrow_ascii_terminal(monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    write("a.txt", "日本語 の 文 " * 40 + "\nshort one\n")
    with open("out", "w", encoding="ascii") as file:
        monkeypatch.setattr("sys.stdout", file)
        assert main(["inspect", "a.txt"]) == 0
    with open("out", encoding="ascii") as file:
        report = file.read().partition("\nPipeline\n")[0]
    assert "####" in report
    assert "\\u65e5" in report
    assert max(map(len, report.splitlines())) <= 60


@pytest.mark.parametrize("arguments", [["--help"], ["inspect", "--help"], ["--version"]])
def test_help_imports_nothing_slow(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "streamtext", *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "streamtext" in result.stdout
    assert "argparse" in imported
    assert not imported & {"torch", "numpy", "pyarrow", "numba"}
