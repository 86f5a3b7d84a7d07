import gzip
import struct
from itertools import chain

import fsspec
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some

import streamtext as st
from streamtext._sources import numbers
from streamtext._sources.formats.tokens import rows as dividing
from streamtext._sources.storage import store_for
from streamtext.testing import assert_resumes
from tests import token_files as files
from tests.server import Server
from tests.token_files import EOS, documents, ids_in

DOCUMENTS = documents(150)
FORMATS = {
    files.nanogpt: lambda dtype: {"dtype": dtype, "eos": EOS},
    files.llmc: lambda dtype: {"eos": EOS},
    files.npy: lambda dtype: {"eos": EOS},
    files.dolma: lambda dtype: {"dtype": dtype},
    files.datatrove: lambda dtype: {},
    files.megatron: lambda dtype: {},
}
every_format = pytest.mark.parametrize("write", FORMATS)


def written(write, folder, rows=DOCUMENTS, dtype="<u2", **options):
    return st.read_tokens(write(folder, rows, dtype), **FORMATS[write](dtype), **options)


@every_format
@pytest.mark.parametrize(("size", "window_size"), [(2, 64 * 37), (4, 1 << 20)])
def test_documents_are_read_whole_at_any_block_size(
    write, tmp_path, size, window_size, monkeypatch
):
    monkeypatch.setattr(numbers, "_PAGE", 8)
    monkeypatch.setattr(dividing, "_SLACK", 2)
    dtype = "<i4" if (write, size) == (files.megatron, 4) else f"<u{size}"
    rows = DOCUMENTS[:40] if size == 2 else [*DOCUMENTS, [200_000] * 2000 + [EOS]]
    assert ids_in(written(write, tmp_path, rows, dtype, window_size=window_size)) == rows


@every_format
def test_length_cuts_any_format_and_loses_no_id(write, tmp_path):
    ids = files.flat(DOCUMENTS).tolist()
    pipe = st.read_tokens(write(tmp_path, DOCUMENTS), np.uint16, length=700)
    assert ids_in(pipe) == [ids[at : at + 700] for at in range(0, len(ids), 700)]


@pytest.mark.parametrize("write", [files.megatron, files.datatrove, files.dolma])
@pytest.mark.parametrize("window_size", [64, 1 << 20])
def test_an_index_may_have_empty_documents(write, tmp_path, window_size):
    rows = [[], [], [1, 2], [], [3], [], []]
    assert ids_in(written(write, tmp_path, rows, window_size=window_size)) == rows


def test_no_row_crosses_files_and_the_last_needs_no_end(tmp_path):
    np.array([9, 1, 2, 9, 3], "<u2").tofile(tmp_path / "0.bin")
    np.array([4, 9, 9], "<u2").tofile(tmp_path / "1.bin")
    (tmp_path / "2.bin").touch()
    (tmp_path / "prepare.py").write_text("import numpy")
    pipe = st.read_tokens(tmp_path, torch.uint16, eos=9, window_size=64)
    assert ids_in(pipe) == [[9], [1, 2, 9], [3], [4, 9], [9]]


def test_a_matrix_has_rows_which_eos_divides(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[1, 9, 2], [3, 4, 9], [1 << 40, 6, 7]], ">i8"))
    assert ids_in(st.read_tokens(tmp_path)) == [[1, 9, 2], [3, 4, 9], [1 << 40, 6, 7]]
    assert ids_in(st.read_tokens(tmp_path, eos=9)) == [[1, 9], [2], [3, 4, 9], [1 << 40, 6, 7]]


def test_a_stated_type_is_not_doubted(tmp_path):
    rows = [[(1 << 32) - 1, 0] * 50]
    assert ids_in(written(files.datatrove, tmp_path, rows, "<u4")) == rows


def test_dolma_with_eos_is_entered_anywhere(tmp_path):
    pipe = st.read_tokens(files.dolma(tmp_path, DOCUMENTS), "uint16", EOS)
    assert ids_in(pipe) == DOCUMENTS
    assert len(pipe._recipe.branches[0].source.runs(1000)) > 5


@pytest.mark.parametrize("names", ["", "a", "a.bin", "a.idx", "*.bin", "a.*", "a.idx a.bin"])
def test_the_index_is_found_however_the_files_are_named(tmp_path, names):
    files.megatron(tmp_path, DOCUMENTS[:5])
    assert ids_in(st.read_tokens([tmp_path / each for each in names.split(" ")])) == DOCUMENTS[:5]


def test_a_stage_may_add_an_id_that_the_file_could_not_hold(tmp_path):
    pipe = written(files.megatron, tmp_path, [[1, 65535]]).add_tokens("input_ids", eos=70_000)
    assert ids_in(pipe) == [[1, 65535, 70_000]]


@given(some.lists(some.integers(0, 50) | some.integers(0, 10**9)), some.integers(0, 10**9))
def test_a_search_of_a_file_equals_numpy(values, other):
    values = np.sort(np.array(values, "<i8"))
    fsspec.filesystem("memory").pipe("/searched", values.tobytes())
    [file] = store_for("memory://searched", {}).list()
    wanted = (0, other, *values.tolist())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numbers, "_PAGE", 2)
        found = numbers.Numbers(file, values.dtype, 0, len(values)).ranks(wanted, 10**9)
    assert found == values.searchsorted(wanted).tolist()


@every_format
def test_lanes_share_the_documents_and_splits_do_not_overlap(write, tmp_path):
    pipe = written(write, tmp_path, window_size=64 * 200)
    shuffled = ids_in(st.DataLoader(pipe.shuffle(), lanes=3))
    assert shuffled != DOCUMENTS
    assert sorted(shuffled) == DOCUMENTS
    first, second = pipe.split([0.5, 0.5], by_place=True)
    assert sorted(ids_in(first) + ids_in(second)) == DOCUMENTS


@pytest.mark.thorough
@every_format
def test_packed_batches_resume(write, tmp_path):
    pipe = written(write, tmp_path, documents(400), window_size=12_000)
    assert_resumes(st.language_model_pipeline(pipe, length=128), every=5)


def test_a_state_and_a_cache_notice_a_new_index(tmp_path):
    state = st.DataLoader(written(files.datatrove, tmp_path, [[1, 2], [3]])).state_dict()
    path = tmp_path / "a.ds"
    assert ids_in(st.read_tokens(path).cache(tmp_path / ".cache")) == [[1, 2], [3]]
    np.array([1, 3], "<u8").tofile(tmp_path / "a.ds.index")
    assert ids_in(st.read_tokens(path).cache(tmp_path / ".cache")) == [[1], [2, 3]]
    with pytest.raises(ValueError, match="contents"):
        st.DataLoader(st.read_tokens(path)).load_state_dict(state)


@pytest.mark.parametrize("write", [files.megatron, files.llmc, files.datatrove])
def test_remote_files_and_indexes_are_read_by_ranges(write, tmp_path):
    rows = [[number, 7, EOS] for number in range(40_000)]
    path = write(tmp_path, rows)
    with Server() as server:
        for each in tmp_path.iterdir():
            server.add(each)
        pipe = st.read_tokens(f"{server.url(path.name)}?sig=1", **FORMATS[write]("<u2"))
        [block] = pipe._recipe.branches[0].source.read(300, 600)
        found = ids_in(block.decode().rows.to_pylist())
        assert len(found) == 100
        assert found == rows[found[0][0] :][:100]
        assert server.sent < sum(map(len, server.files.values())) / 2
        assert {request.query for request in server.requests} == {"sig=1"}


@every_format
def test_a_filesystem_of_fsspec(write, tmp_path):
    path = write(tmp_path, DOCUMENTS)
    folder = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(tmp_path), folder, recursive=True)
    assert ids_in(st.read_tokens(f"{folder}/*{path.suffix}", **FORMATS[write]("<u2"))) == DOCUMENTS


@pytest.mark.parametrize(
    ("write", "name", "cut", "message"),
    [
        (files.nanogpt, "a.bin", 1, "a.bin has .* no whole number of uint16"),
        (files.llmc, "a.bin", 2, "a.bin cannot be read as llm.c.* need .* bytes"),
        (files.npy, "a.npy", 2, "a.npy cannot be read as NumPy.* need .* bytes"),
        (files.dolma, "a.npy", 2, "a.csv.gz does not agree with a.npy"),
        (files.dolma, "a.csv.gz", 9, "a.csv.gz.* cut short"),
        (files.datatrove, "a.ds", 2, "a.ds.index does not agree with a.ds"),
        (files.datatrove, "a.ds.index", 8, "a.ds.index does not agree with a.ds"),
        (files.megatron, "a.bin", 2, "a.idx does not agree with a.bin"),
        (files.megatron, "a.bin", 10**6, "a.idx does not agree with a.bin"),
        (files.megatron, "a.idx", 8, "a.idx cannot be read .* calls for"),
    ],
)
def test_a_cut_file_is_named(write, name, cut, message, tmp_path):
    pipe = written(write, tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-cut])
    with pytest.raises(st.DataError, match=message):
        list(pipe)


@pytest.mark.parametrize("value", [-1, 3, 1 << 30])
@pytest.mark.parametrize("part", ["lengths", "starts", "firsts", "ends"])
def test_damage_inside_an_index_is_named(part, value, tmp_path):
    pipe = written(files.datatrove if part == "ends" else files.megatron, tmp_path)
    index = tmp_path / ("a.ds.index" if part == "ends" else "a.idx")
    data = bytearray(index.read_bytes())
    [count] = struct.unpack_from("<Q", data, 18)
    start = {"lengths": 34, "starts": 34 + 4 * count, "firsts": 34 + 12 * count, "ends": 0}[part]
    struct.pack_into("<i" if part == "lengths" else "<q", data, start + 8 * 70, value)
    index.write_bytes(data)
    with pytest.raises(st.DataError, match=f"{index.name} does not agree"):
        list(pipe)


@pytest.mark.parametrize(
    ("write", "stored", "options", "message"),
    [
        (files.nanogpt, "<u2", {"eos": EOS}, "a.bin does not state the type.*dtype="),
        (files.nanogpt, "<u2", {"dtype": "uint16"}, "a.bin has no index.*eos=.*length="),
        (files.nanogpt, "<u2", {"dtype": "uint32", "length": 8}, "not seem to hold uint32"),
        (files.nanogpt, "<u2", {"dtype": "int16", "length": 8}, "one would be -"),
        (files.nanogpt, "<u4", {"dtype": "uint16", "length": 8}, "every second one"),
        (files.nanogpt, "<u2", {"dtype": "uint16", "eos": 100_257}, "100257 is not among"),
        (files.megatron, "<u2", {"dtype": "int32"}, "a.bin holds uint16 ids, not int32"),
        (files.npy, "<f4", {"length": 8}, "a.npy holds float32"),
        (files.npy, "O", {"length": 8}, "a.npy holds object"),
    ],
)
def test_options_that_do_not_fit_the_file(write, stored, options, message, tmp_path):
    with pytest.raises(st.DataError, match=message):
        list(st.read_tokens(write(tmp_path, DOCUMENTS * 2, stored), **options))


@pytest.mark.parametrize("write", [files.nanogpt, files.megatron])
def test_a_row_past_the_limit_is_refused(write, tmp_path, monkeypatch):
    monkeypatch.setattr(dividing, "LONGEST", 100)
    monkeypatch.setattr(dividing, "_SLACK", 2)
    with pytest.raises(st.DataError, match=r"a\.bin.* 100 ids.*length="):
        list(written(write, tmp_path, [[5, EOS], [600] * 5000 + [EOS]]))


def test_files_that_would_be_lost_or_repeated_are_refused(tmp_path):
    path = files.megatron(tmp_path, DOCUMENTS)
    with pytest.raises(ValueError, match="listed twice"):
        list(st.read_tokens([path, tmp_path]))
    (tmp_path / "b.bin.gz").write_bytes(gzip.compress(b"12"))
    with pytest.raises(st.DataError, match=r"b\.bin\.gz is compressed"):
        list(st.read_tokens(tmp_path))
    path.unlink()
    with pytest.raises(st.DataError, match=r"a\.idx is an index, but its \.bin file is missing"):
        list(st.read_tokens(tmp_path))
    with pytest.raises(ValueError, match="one of the two"):
        st.read_tokens(path, eos=1, length=2)
    with pytest.raises(ValueError, match="whole numbers"):
        st.read_tokens(path, "float32")


def test_real_files_equal_an_independent_reading(shared):
    folder = shared / "data" / "tokens"
    expected = [files.read_megatron(each) for each in sorted(folder.glob("megatron/*.bin"))]
    assert list(map(len, expected)) == [100, 1000]
    assert ids_in(st.read_tokens(folder / "megatron")) == [*chain(*expected)]
    for name in "nanogpt/val.bin", "olmo/sample-tokens.npy":
        ids = np.fromfile(folder / name, "<u2").tolist()
        rows = ids_in(st.read_tokens(folder / name, "uint16", length=256))
        assert rows == [ids[at : at + 256] for at in range(0, len(ids), 256)]
        assert [*chain(*ids_in(st.read_tokens(folder / name, "uint16", eos=0)))] == ids
        with pytest.raises(st.DataError, match="does not seem to hold uint32"):
            list(st.read_tokens(folder / name, "uint32", length=256))
    matrix = folder / "olmo" / "minimal_data.npy"
    assert ids_in(st.read_tokens(matrix)) == np.load(matrix).tolist()
