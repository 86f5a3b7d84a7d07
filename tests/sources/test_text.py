import gzip

import pytest
import torch.utils.data

import streamtext as st
from tests.support import assert_resumes


def test_only_real_line_ends_split(tmp_path):
    lines = ["a\u2028b\u2029c", "d\x85e", "f\x0b\x0c\x1cg", ' "h", \t']
    (tmp_path / "a.txt").write_bytes("{}\n{}\r\n\n{}\r \n{}".format(*lines).encode())
    assert [row["text"] for row in st.read_text(tmp_path)] == lines
    with_blank = [*lines[:2], "", lines[2], " ", lines[3]]
    assert [row["text"] for row in st.read_text(tmp_path, keep_blank=True)] == with_blank


def test_text_has_one_column(tmp_path):
    with pytest.raises(ValueError, match='no such column "body"'):
        st.read_text(tmp_path, columns="body")


@pytest.fixture
def sides(tmp_path):
    """Three pairs of files. The sides differ in line length, line end and compression."""
    for shard in range(3):
        numbers = range(shard * 400, shard * 400 + 400)
        left = "".join(f"{n} {'x' * (n % 60)}\r\n" for n in numbers)
        (tmp_path / f"{shard}.de").write_bytes(left.encode("utf-16"))
        right = "\n".join(map(str, numbers)).encode()
        (tmp_path / f"{shard}.en").write_bytes(gzip.compress(right))
    return {"src": tmp_path / "*.de", "trg": tmp_path / "*.en"}


def numbers_in(batches):
    pairs = [pair for batch in batches for pair in zip(batch["src"], batch["trg"], strict=True)]
    assert all(src.split()[0] == trg for src, trg in pairs)
    return [int(trg) for _, trg in pairs]


@pytest.mark.parametrize(("lanes", "workers"), [(1, 0), (2, 2), (5, 0)])
def test_parallel_files_stay_aligned(sides, lanes, workers):
    pipe = st.read_parallel(sides, window_size=16_000).shuffle(seed=1).batch(50)
    numbers = numbers_in(st.DataLoader(pipe, workers, lanes))
    assert sorted(numbers) == list(range(1200)) != numbers


def test_parallel_files_under_a_plain_loader(sides):
    pipe = st.read_parallel(sides, window_size=64_000).batch(50)
    loader = torch.utils.data.DataLoader(pipe, batch_size=None, num_workers=2)
    assert sorted(numbers_in(loader)) == list(range(1200))


def test_parallel_files_resume_split_and_cache(sides, tmp_path):
    pipe = st.read_parallel(sides, window_size=32_000)
    assert_resumes(lambda: st.DataLoader(pipe.shuffle().batch(100), lanes=2), every=5)
    parts = [numbers_in(part.batch(100)) for part in pipe.split([0.5, 0.5], by_place=True)]
    assert sorted(parts[0] + parts[1]) == list(range(1200))
    assert len(list(pipe.cache(tmp_path / "cache"))) == 1200
    (tmp_path / "2.en").write_text("new\n" * 400)
    assert list(st.read_parallel(sides, window_size=32_000).cache(tmp_path / "cache"))[-1] == {
        "src": f"1199 {'x' * 59}",
        "trg": "new",
    }


def pairs_of(tmp_path, left, right, **options):
    (tmp_path / "a.de").write_bytes(left)
    (tmp_path / "a.en").write_bytes(right)
    pipe = st.read_parallel({"src": tmp_path / "a.de", "trg": tmp_path / "a.en"}, **options)
    return [tuple(row.values()) for row in pipe]


@pytest.mark.parametrize(("left", "right"), [(500, 499), (499, 500), (0, 3), (3, 0)])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_unequal_lengths_are_an_error(tmp_path, left, right, on_error):
    with pytest.raises(st.DataError, match=rf"a\.de .* has {left} and a\.en .* has {right}\."):
        pairs_of(tmp_path, b"x\n" * left, b"y\n" * right, on_error=on_error)


def test_unequal_numbers_of_files_are_an_error(sides, tmp_path):
    (tmp_path / "1.en").unlink()
    with pytest.raises(st.DataError, match='3 for "src" and 2 for "trg"'):
        list(st.read_parallel(sides))


def test_blank_lines_and_stray_crs_do_not_shift_a_side(tmp_path):
    found = pairs_of(tmp_path, b"a\rb\n\n\nc\n\n\n", b"\xef\xbb\xbfA\rB\r\rC")
    assert found == [("a\rb", "A"), ("", "B"), ("c", "C")]


def test_a_bad_line_drops_its_partner_too(tmp_path):
    sides = b"a\nb\nc\n", b"A\n\xe9\nC\n"
    with pytest.raises(st.DataError, match=r'a\.en, line 2: in column "trg", byte 0xE9'):
        pairs_of(tmp_path, *sides)
    with pytest.warns(st.DataWarning):
        assert pairs_of(tmp_path, *sides, on_error="skip") == [("a", "A"), ("c", "C")]
    assert pairs_of(tmp_path, *sides, columns="trg", encoding="cp1252")[1] == ("é",)
    with pytest.raises(st.DataError, match=r"a\.en, line 2: .*max_record_size"):
        pairs_of(tmp_path, b"a\nb\n", b"A\n" + b"B" * 101, max_record_size=100)


def test_multi30k(shared):
    paths = {side: shared / "data" / "multi30k" / f"val.{side}.gz" for side in ("de", "en")}
    lines = [gzip.decompress(path.read_bytes()).decode().splitlines() for path in paths.values()]
    assert [tuple(row.values()) for row in st.read_parallel(paths)] == [*zip(*lines, strict=True)]


def test_globs_that_sort_differently_do_not_mismatch_files(tmp_path):
    for name in ("a.de", "a.dev.de", "a.en", "a.dev.en"):
        (tmp_path / name).write_text(name)
    with pytest.raises(st.DataError, match=r"match a\.de with a\.dev\.en.*list of files"):
        list(st.read_parallel({"src": tmp_path / "*.de", "trg": tmp_path / "*.en"}))
    both = [tmp_path / "a.de", tmp_path / "a.en"]
    pairs = st.read_parallel({"src": both, "trg": both[::-1]})
    assert [tuple(row.values()) for row in pairs] == [("a.de", "a.en"), ("a.en", "a.de")]
