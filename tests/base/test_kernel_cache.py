"""Each run is a new process, on a small package that holds a copy of the compiling code."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

HELPER = """
from ._base.jit import inline

@inline
def step():
    return 1
"""
KERNEL = """
from ._base.jit import kernel
from .helper import step

@kernel
def after(values, at):
    return values[at] + step()
"""
PROGRAM = """
import numpy as np
from small.kernels import after

try:
    print(after(np.arange(9)[:4], 5), "cached" if after.stats.cache_hits else "compiled")
except IndexError:
    print("out of bounds")
"""


@pytest.fixture
def package(tmp_path):
    package = tmp_path / "small"
    (package / "_base").mkdir(parents=True)
    for name in ("jit.py", "kernel_cache.py"):
        shutil.copy(ROOT / "streamtext/_base" / name, package / "_base")
    (package / "helper.py").write_text(HELPER)
    (package / "kernels.py").write_text(KERNEL)
    assert run(package) == "6 compiled"
    return package


def run(package, first="", checked=0):
    settings = {"NUMBA_BOUNDSCHECK": str(checked), "NUMBA_CACHE_DIR": str(package.parent / "cache")}
    return subprocess.check_output(
        [sys.executable, "-B", "-c", first + PROGRAM],
        cwd=package.parent,
        env=os.environ | settings,
        text=True,
    ).strip()


def test_only_a_change_to_compiled_code_compiles_again(package):
    (package / "other.py").write_text("NUMBER = 1")
    assert run(package) == "6 cached"
    (package / "helper.py").write_text(HELPER.replace("1", "2"))
    assert run(package) == "7 compiled"


def test_files_cut_in_half_are_replaced(package):
    for path in package.parent.rglob("*.nb?"):
        os.truncate(path, path.stat().st_size // 2)
    assert [run(package), run(package)] == ["6 compiled", "6 cached"]


def test_a_full_disk_stops_nothing_and_leaves_nothing_stale(package):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    (package / "kernels.py").write_text(KERNEL.replace("+", "-"))
    assert [run(package, full), run(package)] == ["4 compiled", "4 compiled"]


def test_checked_kernels_are_kept_apart(package):
    assert [run(package, checked=1), run(package)] == ["out of bounds", "6 cached"]
