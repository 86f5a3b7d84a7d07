"""`read_json`."""

import gzip
import json

import pytest

import streamtext as st
from tests.server import Server
from tests.support import assert_resumes

ITEMS = [{"id": n, "turns": [{"text": '],"\\\n' * n}, {"n": n / 2}]} for n in range(120)]


@pytest.fixture
def pipe_of(tmp_path):
    def pipe_of(text, *args, **options):
        (tmp_path / "a.json").write_bytes(text if isinstance(text, bytes) else text.encode())
        return st.read_json(tmp_path / "a.json", *args, **options)

    return pipe_of


def test_xquad(shared):
    path = shared / "data" / "xquad" / "xquad.en.json.gz"
    articles = json.loads(gzip.decompress(path.read_bytes()))["data"]
    assert len(articles) == 48
    assert repr(list(st.read_json(path, field="data"))) == repr(articles)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_remote_compressed_array(tmp_path, encoding):
    path = tmp_path / "a.json.gz"
    path.write_bytes(gzip.compress(json.dumps({"rows": ITEMS}, indent=1).encode(encoding)))
    with Server() as server:
        server.add(path)
        assert list(st.read_json(server.url(path.name), "rows")) == ITEMS


def test_it_resumes(pipe_of):
    pipe = pipe_of(json.dumps(ITEMS), window_size=8192).shuffle().batch(16)
    assert_resumes(lambda: st.DataLoader(pipe))


def test_other_members_may_be_of_any_size(pipe_of):
    text = json.dumps({"train": ITEMS * 40, "test": ITEMS[:2], "rest": "x" * (2 << 20)})
    assert list(pipe_of(text, "test", max_record_size=1000)) == ITEMS[:2]


def test_an_empty_array_has_no_rows(pipe_of):
    assert list(pipe_of(" [\n]\n")) == []


def test_bytes_that_do_not_decode(pipe_of):
    assert list(pipe_of(b'[{"a": "x\xff"}]', encoding_errors="replace")) == [{"a": "x\ufffd"}]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("text", "field", "told"),
    [
        ('{"a": 1}\n{"a": 2}\n', None, "read_jsonl"),
        ('{"a": [{"b": 1}]}\n{"a": []}\n', "a", "goes on after.*read_jsonl"),
        ('{"v": 1, "data": [{"a": 1}]}', None, 'field="data"'),
        ('{"v": 1, "data": []}', "rows", 'no field "rows"; the fields are "v", "data"'),
        ('{"data": {"a": 1}}', "data", "not an array"),
        ('{"data": [{"a": 1}], "data": []}', "data", "twice"),
        ('[{"a": 1}]', "data", "Leave out field="),
        ('[{"a": 1}, {"a": 2}', None, "ends before"),
        ('{"data": [{"a": 1}]', "data", "ends before"),
        ('[{"a": 1}}', None, "does not match"),
        ('[{"a": 1}][{"a": 2}]', None, "goes on after"),
        ("<html>", None, "not a JSON array"),
        ('["a", "b"]', None, "array of objects"),
    ],
)
def test_a_file_of_another_shape_is_refused(pipe_of, text, field, told, on_error):
    with pytest.raises(st.DataError, match=rf"a\.json.*{told}"):
        list(pipe_of(text, field, on_error=on_error))


@pytest.mark.parametrize(
    ("item", "told"),
    [
        ("7", "expected a JSON object"),
        ('{"a": tru}', "invalid JSON"),
        ('{"a": "two\nlines"}', "invalid JSON"),
        ('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}", "the JSON is nested.*max_depth"),
    ],
    ids=range(4),
)
def test_a_bad_item_is_named_or_skipped(pipe_of, item, told):
    text = f'[\n{{"a":\n1}},\n{item},\n{{"a": 3}}\n]'
    with pytest.raises(st.DataError, match=rf"a\.json, item 2: {told}"):
        list(pipe_of(text))
    with pytest.warns(st.DataWarning, match="item 2"):
        assert list(pipe_of(text, on_error="skip")) == [{"a": 1}, {"a": 3}]


@pytest.mark.parametrize("end", ['"}]', ""])
def test_an_item_over_the_limit_is_refused(pipe_of, end):
    text = '[{"a": "x"}, {"a": "' + "x" * (3 << 20) + end
    with pytest.raises(st.DataError, match=r"item 2: .*max_record_size"):
        list(pipe_of(text, max_record_size=1000))
