"""Paragraphs, CoNLL and fastText, against plain Python readers at any block size."""

import gzip
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as some

import streamtext as st
from tests.support import assert_resumes

ENDS = some.sampled_from(["\n", "\r\n", "\r"])
WINDOWS = some.sampled_from([64, 64 * 3, 64 * 17, 64 * 100, 1 << 26])  # 64 blocks each
WORDS = some.sampled_from(
    ["a", "#", "#tag", '"', "3-1", "é", "-", "_", "x\u2028y", "\xa0", "\U0001f600"]
)
NAMES = ["tokens", "tags"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("texts") / "a.txt"

    def save(text, packed=False):
        data = text if isinstance(text, bytes) else text.encode()
        path.write_bytes(gzip.compress(data) if packed else data)
        return path

    return save


def lines_of(text):
    return [line.decode() for line in text.encode().splitlines(keepends=True)]


@given(some.text("ab é\t\r\n\n", max_size=80), WINDOWS, some.booleans(), some.booleans())
def test_lines_and_paragraphs(saved, text, window, keep_ends, packed):
    path, options = saved(text, packed), {"keep_ends": keep_ends, "window_size": window}
    lines = [line if keep_ends else line.rstrip("\r\n") for line in lines_of(text)]
    groups = groupby(lines, lambda line: bool(line.strip()))
    paragraphs = [("" if keep_ends else "\n").join(each) for filled, each in groups if filled]
    assert [row["text"] for row in st.read_text(path, keep_blank=True, **options)] == lines
    assert [row["text"] for row in st.read_text(path, by="paragraph", **options)] == paragraphs


@given(
    some.lists(some.lists(some.tuples(WORDS, WORDS), min_size=1, max_size=5), max_size=12),
    some.sampled_from(["\t", " ", "   "]),
    some.sampled_from(["\n", "\n\n", "\t\n", "\n-DOCSTART- -X- O\n\n", "\n# sent_id = 4\n"]),
    ENDS,
    WINDOWS,
    some.booleans(),
)
def test_conll(saved, sentences, gap, between, end, window, packed):
    text = between.join("".join(f"{a}{gap}{b}\n" for a, b in each) for each in sentences)
    rows = st.read_conll(saved(text.replace("\n", end), packed), names=NAMES, window_size=window)
    assert list(rows) == [
        {"tokens": [a for a, _ in each], "tags": [b for _, b in each]} for each in sentences
    ]


LABELS = some.sampled_from(["__label__a", "__label__é-1", "x__label__y", "__label", "__label__"])


@given(some.lists(some.lists(WORDS | LABELS, max_size=5), max_size=12), ENDS, WINDOWS)
def test_fasttext(saved, lines, end, window):
    rows = st.read_fasttext(saved(end.join(map(" ".join, lines))), window_size=window)
    assert list(rows) == [
        {
            "labels": [word[9:] for word in words if word.startswith("__label__")],
            "text": " ".join(word for word in words if not word.startswith("__label__")),
        }
        for words in lines
        if words
    ]


def test_fasttext_keeps_inner_spaces_and_takes_a_prefix(saved):
    rows = st.read_fasttext(saved("\ufeff@a\tone  two\t@b\n"), label_prefix="@")
    assert list(rows) == [{"labels": ["a", "b"], "text": "one  two"}]


def test_wnut(shared):
    path = shared / "data" / "wnut17" / "emerging.dev.conll.gz"
    rows = list(st.read_conll(path, names=NAMES))
    assert len(rows) == 1009
    lines = [line for line in gzip.decompress(path.read_bytes()).decode().split("\n") if line]
    assert [f"{a}\t{b}" for row in rows for a, b in zip(*row.values(), strict=True)] == lines


def test_conllu_needs_no_names(saved):
    rest = "\t_" * 8
    text = f"#newdoc\n# text = a\tb\n1-2\tab{rest}\n1\ta{rest}\n1.1\te{rest}\n2\t#{rest}\n"
    assert list(st.read_conll(saved(text), columns="FORM")) == [{"FORM": ["a", "#"]}]


@pytest.mark.parametrize("window", [64, 1 << 26])
@pytest.mark.parametrize(
    ("line", "cause"), [(b"c d\n", "expected 2 fields, found 1"), (b"\xe9\tO\n", "byte 0xE9")]
)
def test_a_bad_line_costs_its_sentence(saved, line, cause, window):
    path = saved(b"a\tO\n\nb\tO\n" + line + b"\ne\tO\n")
    with pytest.raises(st.DataError, match=f"a.txt, line 4: {cause}"):
        list(st.read_conll(path, names=NAMES, window_size=window))
    with pytest.warns(st.DataWarning, match="line 4"):
        rows = list(st.read_conll(path, names=NAMES, on_error="skip", window_size=window))
    assert [row["tokens"] for row in rows] == [["a"], ["e"]]


@pytest.mark.parametrize(
    "text",
    [
        "Kiel\tB-LOC\nruht\tO\n",
        "B-LOC\tKiel\nO\truht\n",
        "Kiel N B-LOC\nruht V O\n",
        "-DOCSTART- -X- -X- O\n\nKiel NNP B-NP B-LOC\nruht VBZ B-VP O\n",
        "#\tnews.example\t[2020]\n1\tKiel\tB-LOC\tO\n2\truht\tO\tO\n",
        "#\tnews.example\t[2020]\n1\tKiel\tB-LOC\n2\truht\tO\n",
        "# text = Kiel ruht\n1\tKiel\t_\tB-LOC{0}\n2\truht\t_\tO{0}\n".format("\t_" * 6),
    ],
)
def test_the_usual_layouts_need_no_names(saved, text):
    rows = st.read_conll(saved(f"{text}\n{text}"), columns=NAMES)
    assert list(rows) == [{"tokens": ["Kiel", "ruht"], "tags": ["B-LOC", "O"]}] * 2


@pytest.mark.parametrize("text", ["a b c d e\n", "a B-LOC x\nb O y\n", "word\ttag\na\tO\n"])
def test_other_layouts_ask_for_names(saved, text):
    with pytest.raises(st.DataError, match="names="):
        list(st.read_conll(saved(text)))


def test_the_wrong_number_of_names_is_no_bad_record(saved):
    with pytest.raises(st.DataError, match=r"3 fields.*names="):
        list(st.read_conll(saved("a b c\nd e f\n"), names=NAMES, on_error="skip"))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("lines", [30, 30_000])
def test_a_long_paragraph_is_refused(saved, lines, packed):
    path = saved("short\n\n" + "a line\n" * lines, packed)
    with pytest.raises(st.DataError, match=r"line 3: the record is longer than 100 bytes"):
        list(st.read_text(path, by="paragraph", max_record_size=100, on_error="skip"))


def test_encoding_errors(saved):
    path, replace = saved(b"caf\xe9 O\n"), {"encoding_errors": "replace"}
    assert list(st.read_text(path, by="paragraph", **replace)) == [{"text": "caf\ufffd O"}]
    assert list(st.read_parallel({"a": path}, **replace)) == [{"a": "caf\ufffd O"}]
    assert list(st.read_fasttext(path, columns="text", **replace)) == [{"text": "caf\ufffd O"}]
    assert next(iter(st.read_conll(path, names=NAMES, **replace)))["tokens"] == ["caf\ufffd"]


def test_sentences_resume_and_split_alike_at_any_block_size(saved):
    path = saved("".join(f"w{n} O\n. O\n\n" for n in range(200)))
    small, large = (st.read_conll(path, names=NAMES, window_size=n) for n in (1024, 1 << 26))
    assert list(small.split([0.5, 0.5], by_place=True)[0]) == list(
        large.split([0.5, 0.5], by_place=True)[0]
    )
    assert len(assert_resumes(lambda: st.DataLoader(small.shuffle()), every=67)) == 200
