"""Blocks and windows of files whose size says little about what they hold."""

import gzip

import numpy as np
import pyarrow as pa
import pytest

import streamtext as st
from streamtext._runtime.plan import Plan, default_lanes, default_sizes
from tests.support import edited, inside

ROWS = 3 << 19


def tiny_rows(path, format, count, window_size):
    start, row = {"csv": (b"text\n", b"a\n"), "jsonl": (b'{"text": "a"}\n', b"{}\n")}.get(
        format, (b"", b"a\n")
    )
    path.write_bytes(start + row * (count - (format == "jsonl")))
    paths = {"src": path, "trg": path} if format == "parallel" else path
    rows = getattr(st, f"read_{format}")(paths, window_size=window_size)
    return rows.map(lambda rows: pa.record_batch({"n": np.zeros(len(rows), "i1")}), batched=True)


def window_sizes(pipe):
    return [len(batch["n"]) for batch in pipe.batch(10 * ROWS)]


@pytest.mark.parametrize("format", ["text", "csv", "jsonl", "parallel"])
def test_a_window_holds_a_limited_number_of_tiny_rows(tmp_path, format):
    sizes = window_sizes(tiny_rows(tmp_path / "rows", format, ROWS, 8 << 20).shuffle())
    assert sum(sizes) == ROWS
    assert 1 << 20 <= max(sizes) < 1.1 * (1 << 20)


def test_so_does_a_window_of_a_mix(tmp_path):
    pipes = [tiny_rows(tmp_path / name, "text", ROWS // 2, 8 << 20) for name in "ab"]
    sizes = window_sizes(st.mix(pipes, exhausted="drain"))
    assert sum(sizes) == ROWS
    assert max(sizes) < 1.1 * (1 << 20)


def test_small_windows_of_tiny_rows_go_by_bytes(tmp_path):
    sizes = window_sizes(tiny_rows(tmp_path / "rows", "text", 4096, 2048).shuffle())
    assert sizes == [1024] * 4


def test_highly_compressed_text_is_planned_by_its_unpacked_size(tmp_path):
    path = tmp_path / "rows.txt.gz"
    path.write_bytes(gzip.compress((b"word " * 199 + b"last\n") * 20_000))
    recipe = st.read_text(path, window_size=8 << 20)._recipe
    sizes = default_sizes(recipe)
    assert sizes[0].block == (8 << 20) // 64
    assert default_lanes(recipe, sizes, 2) == 2
    blocks = range(sum(1 for _ in recipe.branches[0].source.read(0, sizes[0].block)))
    shares = [Plan(recipe, sizes, 0, 2).share(0, lane, 0) for lane in range(2)]
    kept = [[block for block in blocks if share.keeps(0, block)] for share in shares]
    assert sorted(kept[0] + kept[1]) == list(blocks)
    assert abs(len(kept[0]) - len(kept[1])) <= 4


def test_other_compressed_text_is_planned_by_its_stored_size(tmp_path):
    path = tmp_path / "rows.txt.gz"
    path.write_bytes(gzip.compress("\n".join(map(str, range(200_000))).encode(), 1))
    assert default_sizes(st.read_text(path)._recipe)[0].block == path.stat().st_size // 32


def test_a_state_from_a_window_with_no_cap_on_its_rows_goes_on_in_that_window(
    tmp_path, monkeypatch
):
    (tmp_path / "tiny.txt").write_text("".join(f"{n}\n" for n in range(4000)))
    pipe = st.read_text(tmp_path / "tiny.txt", window_size=8192).shuffle().batch(100)
    loader = st.DataLoader(pipe)
    batches = iter(loader)
    first, state, rest = next(batches), loader.state_dict(), list(batches)
    monkeypatch.setattr("streamtext._runtime.read._FEWEST_ROWS", 1)
    assert next(iter(pipe)) != first
    loader.load_state_dict(
        edited(state, sizes=[inside(state)["sizes"][0] | {"limits_rows": False}])
    )
    resumed = list(loader)
    assert resumed == rest
    assert sorted(int(n) for each in [first, *resumed] for n in each["text"]) == list(range(4000))
