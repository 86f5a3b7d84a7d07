"""Each run is a new process, on a small package that holds a copy of the compiling code."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

from .test_compiling import READ_ONLY

HELPER = """
from ._base.jit import inline

@inline
def step():
    return 1
"""
KERNEL = """
from typing import Annotated
from numba import int64
from ._base.jit import kernel
from .helper import step

@kernel
def after(values: Annotated[object, int64[::1]], at: int):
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
    for name in ("jit.py", "dispatch.py", "kernel_cache.py", "writing.py"):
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


@pytest.mark.thorough
def test_only_a_change_to_compiled_code_compiles_again(package):
    (package / "other.py").write_text("NUMBER = 1")
    assert run(package) == "6 cached"
    (package / "helper.py").write_text(HELPER.replace("1", "2"))
    assert run(package) == "7 compiled"


@pytest.mark.thorough
def test_files_cut_in_half_are_replaced(package):
    for path in package.parent.rglob("*.nb?"):
        os.truncate(path, path.stat().st_size // 2)
    assert [run(package), run(package)] == ["6 compiled", "6 cached"]


@pytest.mark.thorough
def test_a_full_disk_stops_nothing_and_leaves_nothing_stale(package):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    (package / "kernels.py").write_text(KERNEL.replace("+", "-"))
    assert [run(package, full), run(package)] == ["4 compiled", "4 compiled"]


@pytest.mark.thorough
def test_checked_kernels_are_kept_apart(package):
    assert [run(package, checked=1), run(package)] == ["out of bounds", "6 cached"]


@pytest.mark.thorough
def test_a_read_only_folder_is_read_and_stops_nothing(package):
    assert run(package, READ_ONLY) == "6 cached"
    (package / "helper.py").write_text(HELPER.replace("1", "2"))
    assert run(package, READ_ONLY) == "7 compiled"


WORKERS = """
import multiprocessing, sys
import numpy as np
from small.kernels import after

def work():
    after(np.arange(9), 5)

if __name__ == "__main__":
    workers = [multiprocessing.get_context(sys.argv[1]).Process(target=work) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
"""


@pytest.mark.thorough
@pytest.mark.parametrize("start", [pytest.param("fork", marks=pytest.mark.thorough), "spawn"])
def test_a_job_says_once_that_it_compiles(package, start):
    def said(cache):
        command = [sys.executable, "-B", "job.py", start]
        settings = os.environ | {"NUMBA_CACHE_DIR": str(cache), "NUMBA_BOUNDSCHECK": "0"}
        done = subprocess.run(command, cwd=package.parent, env=settings, capture_output=True)
        return done.stderr.decode()

    (package.parent / "job.py").write_text(WORKERS)
    # Nothing can be saved under a file, so both workers have to compile.
    assert (
        said(package / "helper.py") == "streamtext: compiling kernels, which takes some seconds.\n"
    )
    assert said(package.parent / "cache") == ""
