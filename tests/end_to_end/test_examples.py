"""Every example in the docstrings, the README and the docs runs."""

import doctest
import functools
import importlib.util
import re
import shutil

import pytest
import torch

import streamtext as st
from tests.support import ROOT, SAMPLES

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("streamtext/**/*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
SENTENCES = "streamtext.integrations.sentence_transformers"

# These use what transformers 4 lacks, or a library that the oldest set-up leaves out.
RECENT = ("builders.chat", "masked_lm", "methods.rows", "chats.md", "models.md", "trainers.md")
RECENT += ("inference.md", "embedders.md")
WITH_MODELS = ("inference.md", "embedders.md")  # they load pretrained ones


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_samples(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / "data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.thorough) if n == SENTENCES else n for n in MODULES]
)
def test_docstrings(name, request):
    if name == SENTENCES and not can_run("# Needs sentence-transformers."):
        pytest.skip("it needs sentence-transformers and the model hub")
    if name.endswith(RECENT):
        pytest.importorskip("transformers", "5")
    if name.endswith(".torchtitan"):
        pytest.skip("test_torchtitan.py runs it")
    if ".integrations." in name and not has_trainers():
        pytest.skip("the trainers are not installed")
    if name.startswith("streamtext.compat"):  # which downloads what it cannot find
        request.getfixturevalue("loopback_only")
    flags = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS
    module = importlib.import_module(name)
    failed, attempted = doctest.testmod(module, globs={"st": st}, optionflags=flags)
    assert (failed, attempted > 0) == (0, True)


def has_trainers():
    return all(map(importlib.util.find_spec, ["accelerate", "lightning", "trl"]))


@functools.cache
def hub_answers():
    from huggingface_hub import hf_hub_download

    try:
        return bool(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    except Exception:  # each of its versions has its own errors
        return False


def can_run(code):
    if code.startswith("# Needs a GPU."):
        return torch.cuda.is_available()
    if code.startswith("# Needs the trainers."):
        return has_trainers()
    if code.startswith("# Needs sentence-transformers."):
        return bool(importlib.util.find_spec("sentence_transformers")) and hub_answers()
    if code.startswith("# Needs the model hub."):
        return hub_answers()
    return not code.startswith("# Needs a cloud account.")


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=pytest.mark.thorough) if p.name in WITH_MODELS else p for p in PAGES],
    ids=lambda page: page.name,
)
def test_pages(page, request):
    if page.name.endswith(RECENT):
        pytest.importorskip("transformers", "5")
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    if "from streamtext.compat" in text:
        request.getfixturevalue("loopback_only")
    for block in re.finditer(r"^```python\n(.*?)^```$", text, re.DOTALL | re.MULTILINE):
        code = compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec")
        if can_run(block[1]):
            exec(code, names)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", text):
        assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_api_page_has_every_public_name():
    listed = re.findall(r":: streamtext\.(\w+)", (ROOT / "docs/api.md").read_text())
    assert set(st.__all__) <= set(listed)
