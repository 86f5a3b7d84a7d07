"""Many small files give the same records, faults and warnings together as one at a time."""

import gzip
import json
import random
import warnings
from itertools import pairwise

import pytest

import streamtext as st
from streamtext._sources.base import origin
from streamtext._sources.text import bundles
from tests.support import inside

COUNT, ROUNDS = 1100, 40


def corpus(folder, text=lambda n: f'{{"n": {n}}}\n{{"n": {-n - 1}}}', suffix="jsonl", count=COUNT):
    for n in range(count):
        (folder / f"{n:04}.{suffix}").write_text(text(n))
    return folder


def outcome(pipe, most):
    """Everything up to the first error. Also whether any files shared a block."""
    source, found, shared = pipe._recipe.branches[0].source, [], False
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            edges = source.bundles(1 << 20, most)
            for start, stop in pairwise(edges):
                for block in source.read_bundle(range(start, stop), 1 << 20):
                    rows, positions, problems = block.decode()
                    places = [origin(block.files or [(block.file, 0)], at) for at in positions]
                    found += [*zip(places, map(repr, rows.to_pylist()), strict=True)]
                    found += [(block.file, problem) for problem in problems]
                    shared |= bool(block.files)
        except st.DataError as error:
            return (found, str(error)), shared
    return (found, {str(each.message) for each in caught}), shared


TEXT = ["a b", "é", "", " ", "\ufeffx", "\udcff", "\0", "PK\x03\x04"]
JSONL = ['{"a": 1, "b": {"c": "x"}}', '{"b": {"c": "y"}, "a": 2}', '{"a": 2.5}', '{"A": 3}', ""]
JSONL += ['{"a": 1, "b.c": 4}', '{"a": null, "b": {"C": 1}}', '{"a":', "1}", "[{}]", "{}"]
CSV = ["1,x", "y,z", '2,"p, q"', '3,"p\nq"', '4,"open', 'shut",5', "a,b", "A,B", "a,7", "", ","]
CSV += ["'s','t'", "1;2,3", "1\t2,3", '6,"e\\"f"', '"u""v",8', "1,2,3", "sep=;", "<html>,x", "b,a"]
TSV = [line.replace(",", "\t") for line in CSV] + ['"a"\t"b"', 'say "hi"\t1']
CASES = {
    "text": (st.read_text, "txt", None, TEXT, {}),
    "blank lines": (st.read_text, "txt", None, TEXT, {"keep_blank": True}),
    "line ends": (st.read_text, "txt", None, TEXT, {"keep_ends": True}),
    "replaced bytes": (st.read_text, "txt", None, TEXT, {"encoding_errors": "replace"}),
    "jsonl": (st.read_jsonl, "jsonl", None, JSONL, {}),
    "fields": (st.read_jsonl, "jsonl", None, JSONL, {"columns": ["a", "b.c"]}),
    "rare field": (st.read_jsonl, "jsonl", None, JSONL, {"types": {"z": str}}),
    "csv": (st.read_csv, "csv", "a,b", CSV, {}),
    "one column": (st.read_csv, "csv", "a", ["x", "1", *CSV], {}),
    "columns": (st.read_csv, "csv", "a,b", CSV, {"columns": ["b"], "on_error": "skip"}),
    "names": (st.read_csv, "csv", None, CSV, {"names": ["a", "b"]}),
    "one name": (st.read_csv, "csv", None, ["x", "1", *CSV], {"names": ["a"]}),
    "tsv": (st.read_csv, "tsv", "a\tb", TSV, {}),
    "tabs": (st.read_csv, "txt", None, TSV, {"names": ["a", "b"], "delimiter": "\t"}),
    "quoted tabs": (st.read_csv, "csv", "a\tb", TSV, {}),
}


@pytest.mark.sampled
@pytest.mark.parametrize("case", CASES)
def test_files_read_the_same_together_as_apart(tmp_path, case):
    read, suffix, header, lines, options = CASES[case]
    rng, shared = random.Random(case), 0
    for _ in range(ROUNDS):
        for n in range(4):
            own = [rng.choice(lines[: rng.choice([2, 2, 2, 99])]) for _ in range(rng.randrange(7))]
            end = rng.choice(["\n"] * 8 + ["\r\n", "\r"])
            text = end.join([header] * bool(header and rng.random() < 0.97) + own)
            data = (text + end * rng.randrange(2)).encode(errors="surrogateescape")
            (tmp_path / f"{n}.{suffix}").write_bytes(
                gzip.compress(data) if rng.random() < 0.03 else data
            )
        together, joined = outcome(read(tmp_path, **options), 64)
        assert together == outcome(read(tmp_path, **options), 1)[0]
        shared += joined
    assert shared > ROUNDS // 20


def test_only_many_files_are_bundled(tmp_path):
    def noted(count):
        pipe = st.read_jsonl(corpus(tmp_path, count=count))
        return inside(st.DataLoader(pipe).state_dict())["sizes"][0]["bundle"]

    assert (noted(1024), noted(1025)) == (1, 64)


def test_rows_come_in_order_among_large_and_compressed_files(tmp_path):
    corpus(tmp_path, lambda n: f"{n}\n" * (5000 if n % 400 == 7 else 1), "txt")
    (tmp_path / "0500.txt.gz").write_bytes(gzip.compress(b"packed"))
    texts = [
        gzip.decompress(path.read_bytes()).decode() if path.suffix == ".gz" else path.read_text()
        for path in sorted(tmp_path.iterdir())
    ]
    assert [row["text"] for row in st.read_text(tmp_path)] == "\n".join(texts).split()
    paragraphs = st.read_text(tmp_path, by="paragraph")
    assert [row["text"] for row in paragraphs] == [text.strip() for text in texts]


@pytest.mark.thorough
def test_split_and_a_state_that_has_no_bundles(tmp_path, monkeypatch):
    corpus(tmp_path, lambda n: f"n,m\n{n},0\n{n},1\n", "csv")

    def pipe():
        return st.read_csv(tmp_path).split([0.5, 0.5], by_place=True)[0]

    with monkeypatch.context() as patch:
        patch.setattr(bundles, "_MANY_FILES", COUNT)
        rows, loader = list(pipe()), st.DataLoader(pipe().shuffle())
        steps = iter(loader)
        next(steps)
        state, rest = loader.state_dict(), list(steps)
    assert list(pipe()) == rows
    loader = st.DataLoader(pipe().shuffle())
    loader.load_state_dict(state)
    assert list(loader) == rest


def test_a_shuffled_epoch_mixes_resumes_and_is_cached(tmp_path):
    (folder := tmp_path / "rows").mkdir()
    pipe = st.read_jsonl(corpus(folder), window_size=8000).cache(tmp_path / "cache").shuffle()
    loader = st.DataLoader(pipe, lanes=3)
    steps = iter(loader)
    first = [next(steps)["n"] for _ in range(300)]
    state, rest = json.loads(json.dumps(loader.state_dict())), list(steps)
    assert sorted(first + [row["n"] for row in rest]) == list(range(-COUNT, COUNT))
    assert len({abs(n) * 10 // COUNT for n in first}) >= 10
    loader.load_state_dict(state)
    assert list(loader) == rest
    (folder / "0700.jsonl").write_text('{"n":9999}\n{"n": -701}')
    assert {"n": 9999} in list(st.read_jsonl(folder, window_size=8000).cache(tmp_path / "cache"))


@pytest.mark.parametrize("bad", ['{"t": 5}', '{"t":'])
def test_a_bad_record_is_placed_in_its_own_file(tmp_path, bad):
    corpus(tmp_path, lambda n: '{"t": "a"}\n' + (bad if n in (700, 701) else '{"t": "b"}'))
    with pytest.raises(st.DataError, match=r"0700\.jsonl, line 2"):
        list(st.read_jsonl(tmp_path).tokenize("t"))
    cached = st.read_jsonl(tmp_path, on_error="skip").tokenize("t").cache(tmp_path / ".cache")
    for _ in range(2):
        with pytest.warns(st.DataWarning) as caught:
            assert len(list(cached)) == 2 * COUNT - 2
        assert [str(each.message)[:18] for each in caught] == [
            f"070{n}.jsonl, line 2" for n in (0, 1)
        ]


def test_a_changed_file_is_named(tmp_path):
    pipe = st.read_jsonl(corpus(tmp_path))
    next(iter(pipe))
    (tmp_path / "0700.jsonl").write_text('{"n": 0}')
    with pytest.raises(st.DataError, match=r"0700\.jsonl has changed"):
        list(pipe)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failing_stage_names_one_file(tmp_path, workers):
    pipe = st.read_jsonl(corpus(tmp_path)).map(lambda row: {"n": 1 / (row["n"] - 700)})
    with pytest.raises(st.StageError, match="ZeroDivisionError") as caught:
        list(st.DataLoader(pipe, workers))
    assert caught.value.file == "0700.jsonl"
