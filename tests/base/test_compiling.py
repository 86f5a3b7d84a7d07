"""Each kernel has one signature, so `streamtext compile` leaves nothing for a job to compile."""

import ast
import os
import subprocess
import sys

import numpy as np
import pytest

from streamtext._base import arrays, utf8
from streamtext._base.ranges import Ranges
from streamtext._cli import main
from streamtext._cli.compiling import kernels
from tests.support import ROOT

# Permissions would not stop root.
READ_ONLY = """
import os, sys, tempfile

def refuse_writing(event, arguments):
    writes = event == "os.mkdir" or event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes and not str(arguments[0]).startswith("/dev/"):
        raise PermissionError(30, "Read-only file system")

tempfile.gettempdir()  # which torch asks for, and Python finds by writing
sys.addaudithook(refuse_writing)
"""
JOBS = """
from numba.core import event
import streamtext as st

with event.install_recorder("numba:compile") as compilations:
    rows = st.read_csv("data/topics.csv").split([0.5, 0.5], by_place=True)[0]
    pipe = st.classification_pipeline(rows, ngrams=2, max_length=9)
    ids = st.read_text("data/parallel/train.en").tokenize("text", "characters")
    ids = ids.to_ids("text", pipe.vocab("text"))
    jobs = [pipe, ids.bucket_by_length("text", max_tokens=999).pad("text")]
    jobs += [ids.pack("text", 8, mode=mode, position_ids=True) for mode in ("concat", "best_fit")]
    jobs += [st.read_jsonl(sys.argv[1]).batch(1).pad("n", value=0)]
    jobs += [st.read_csv("data/topics.csv").tokenize("text", "data/tokenizer.json")]
    print(all([list(job) for job in jobs]), len(compilations.buffer))
"""


def test_every_kernel_in_the_source_is_found_and_declares_its_types():
    written = [
        ".".join([*path.relative_to(ROOT).with_suffix("").parts, node.name])
        for path in (ROOT / "streamtext").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if any("kernel" in ast.unparse(each) for each in getattr(node, "decorator_list", ()))
    ]
    assert sorted(written) == sorted(kernels())
    assert [name for name, kernel in kernels().items() if kernel.declared is None] == []


@pytest.mark.thorough
def test_after_the_command_no_job_compiles_though_nothing_can_be_written(tmp_path, capsys):
    assert main(["compile"]) == 0
    assert capsys.readouterr().out.startswith(f"Compiled {len(kernels())} kernels into ")
    (tmp_path / "a.jsonl").write_text('{"n": [1.5], "text": "a"}')
    command = [sys.executable, "-B", "-c", READ_ONLY + JOBS, tmp_path / "a.jsonl"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("True 0\n", "")
    assert {len(kernel.signatures) for kernel in kernels().values()} == {1}


@pytest.mark.thorough
def test_the_command_fails_if_it_cannot_save():
    command = [sys.executable, "-m", "streamtext", "compile"]
    settings = os.environ | {"NUMBA_CACHE_DIR": __file__}
    done = subprocess.run(command, cwd=ROOT, env=settings, capture_output=True, text=True)
    assert done.returncode == 2
    assert "Set NUMBA_CACHE_DIR to a folder that can be written" in done.stderr


def test_one_signature_serves_any_number_and_a_read_only_array():
    data = np.full(65, 0xFF, np.uint8)
    for array in (data, arrays.frozen(data)) * 2:
        assert [utf8._check(array, stop, 0) for stop in (64, np.int32(64), False)] == [-1, -1, 0]
    assert len(utf8._check.signatures) == 1


@pytest.mark.parametrize("wrong", [np.zeros(8, np.int8), np.zeros(8, np.uint8)[::2], 8])
def test_an_array_of_another_type_is_refused(wrong):
    with pytest.raises(TypeError, match="_checksum: data must be"):
        arrays._checksum(wrong)


def test_python_cannot_call_a_helper():
    with pytest.raises(TypeError, match="only a kernel can call decode"):
        utf8.decode(np.zeros(4, np.uint8), 0)


@pytest.mark.parametrize("kind", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "f4", "f8", "?"])
def test_two_kernels_copy_numbers_of_every_type(kind):
    values = np.random.default_rng(0).integers(-(2**40), 2**40, 300).astype(kind)
    ranges = Ranges.within(values, np.array([200, 5, 9]), np.array([100, 0, 3]))
    placed = ranges.placed(np.array([0, 100, 101]), 104, 0)
    assert placed.tolist() == [*values[200:].tolist(), 0, *values[9:12].tolist()]
