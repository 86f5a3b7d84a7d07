"""The programs of pipelines/trainers, on two processes. The checks are in trainer_checks.py."""

import importlib.util
import re
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.timeout(480)
@pytest.mark.thorough
def test_recipes_on_two_processes(tmp_path):
    """One launch for all, as the imports are most of the cost."""
    libraries = ["accelerate", "transformers", "lightning"]
    for library in libraries:
        if importlib.util.find_spec(library) is None:
            pytest.skip(f"{library} is not installed")
    command = [sys.executable, "-m", "tests.trainer_checks", str(tmp_path), *libraries]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-6000:]
    assert [result.stdout.count(f"checked {library}") for library in libraries] == [2, 2, 2]


def test_the_manual_quotes_the_programs():
    page = (ROOT / "docs/trainers.md").read_text()
    programs = "".join(path.read_text() for path in (ROOT / "pipelines/trainers").glob("*.py"))
    excerpts = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    assert len(excerpts) >= 2
    for excerpt in excerpts:
        for part in excerpt.split("...\n"):
            assert " ".join(part.split()) in " ".join(programs.split())
