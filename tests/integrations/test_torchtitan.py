"""The loader against torchtitan's own classes. Its trainer needs a GPU, and is not run."""

import copy
import csv
import doctest
import importlib
import importlib.util
import json
import shutil
from collections import Counter
from dataclasses import replace
from itertools import islice, pairwise
from unittest.mock import patch

import pytest
import torch
import torch.distributed.checkpoint as dcp

import streamtext as st
from tests.support import SAMPLES, plain

pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(not importlib.util.find_spec("torchtitan"), reason="it is not installed"),
]

LENGTH, ROWS = 16, 4
# torchtitan imports these from torch 2.15, and nothing here calls them.
LATER_NAMES = ("PipelineStageInfo", "analyze_pipeline_activation_liveness")


@pytest.fixture(scope="module")
def titan():
    names = vars(importlib.import_module("torch.distributed.pipelining"))
    with patch.dict(names, {name: names.get(name, object) for name in LATER_NAMES}):
        return importlib.import_module("streamtext.integrations.torchtitan")


@pytest.fixture(scope="module")
def tokenizer(titan, tmp_path_factory):
    from torchtitan.components.tokenizer import HuggingFaceTokenizer

    folder = tmp_path_factory.mktemp("assets")
    shutil.copy(SAMPLES / "tokenizer.json", folder)
    tokens = {"bos_token": "<s>", "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokens))
    return HuggingFaceTokenizer.Config().build(tokenizer_path=str(folder))


@pytest.fixture
def config(titan):
    pipe = st.read_csv(SAMPLES / "topics.csv", window_size=4096)
    return titan.PipeDataLoader.Config(pipe=pipe, text="text")


def built(config, tokenizer, rank=0, world=1, tokens=LENGTH * ROWS):
    """As the trainer calls it."""
    return copy.deepcopy(config).build(
        dp_world_size=world,
        dp_rank=rank,
        tokenizer=tokenizer,
        max_context_length=LENGTH,
        num_tokens_per_microbatch=tokens,
    )


def taken(loader, steps):
    return [plain(batch.as_input_dict()) for batch in islice(loader, steps)]


def test_the_docstring(titan):
    assert doctest.testmod(titan, globs={"st": st}) == (0, 5)


@pytest.mark.parametrize(("shuffle", "most"), [(False, None), (True, None), (True, 8)])
def test_every_target_of_torchtitans_tokenizer_comes_once(config, tokenizer, shuffle, most):
    from torchtitan.models.common.attention.attention import create_varlen_metadata_for_document

    with open(SAMPLES / "topics.csv", newline="", encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    documents = [tokenizer.encode(text, add_bos=True, add_eos=True) for text in texts]
    config = replace(config, repeat=False, shuffle=shuffle, max_num_documents=most)
    pairs, real = Counter(), 0
    for batch in built(config, tokenizer):
        assert batch.input.shape == (LENGTH * ROWS,)
        trained = batch.labels != -100
        assert batch.loss_token_counts == trained.sum()
        pairs.update(
            zip(batch.input[trained].tolist(), batch.labels[trained].tolist(), strict=True)
        )
        real += batch.routing_token_counts.item()
        edges = create_varlen_metadata_for_document(
            batch.positions,
            padding_mask=batch.padding_mask,
            max_num_documents=most,
            max_context_length=LENGTH,
        ).cu_seq_q
        assert edges.diff().max() <= LENGTH
        assert set((batch.input == tokenizer.bos_id).nonzero()[:, 0].tolist()) <= {*edges.tolist()}
    assert pairs == Counter(pair for ids in documents for pair in pairwise(ids))
    assert real == sum(map(len, documents))


def test_ranks_divide_the_documents(titan):
    rows = [{"input_ids": [n] * LENGTH} for n in range(40)]
    pipe = st.mix([st.from_iterable(rows[:20]), st.from_iterable(rows[20:])], exhausted="drain")
    config = titan.PipeDataLoader.Config(pipe=pipe.shuffle())
    batches = [batch for rank in range(2) for batch in taken(built(config, None, rank, 2), 5)]
    assert sorted(n for batch in batches for n in batch["input"][::LENGTH]) == list(range(40))


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_each_rank_resumes_from_one_distributed_checkpoint(config, tokenizer, tmp_path):
    loaders = [built(config, tokenizer, rank, 2) for rank in range(2)]
    for loader in loaders:
        taken(loader, 100)
        assert loader._loader.epoch > 0
    states = loaders[0].state_dict() | loaders[1].state_dict()
    dcp.save({"dataloader": states}, checkpoint_id=tmp_path)
    for rank, loader in enumerate(loaders):
        resumed = built(config, tokenizer, rank, 2)
        dcp.load({"dataloader": resumed}, checkpoint_id=tmp_path)
        assert taken(resumed, 70) == taken(loader, 70)
        resumed.close()
        assert taken(resumed, 1) == []
    with pytest.raises(ValueError, match="keep the number of ranks"):
        dcp.load({"dataloader": built(config, tokenizer)}, checkpoint_id=tmp_path)


def test_counts_for_predicting_several_tokens(config, tokenizer):
    batch = next(iter(built(replace(config, num_mtp_layers=1), tokenizer)))
    first, second = batch.loss_token_counts
    assert first == torch.sum(batch.labels != -100) > second > 0


def test_what_cannot_be_served(config, tokenizer):
    with pytest.raises(ValueError, match="multiple of max_context_length"):
        built(config, tokenizer, tokens=LENGTH + 1)
    with pytest.raises(ValueError, match="max_num_documents must be at least 4"):
        built(replace(config, max_num_documents=3), tokenizer)
    with pytest.raises(ValueError, match="repeat=False"):
        built(replace(config, repeat=False), tokenizer, world=2)
    with patch.object(tokenizer, "eos_id", None), pytest.raises(ValueError, match="eos_token"):
        built(config, tokenizer)
    with pytest.raises(ValueError, match="input_ids"):
        built(replace(config, text=None), tokenizer)


def test_another_release_is_refused(titan):
    with patch("torchtitan.__version__", "0.3.0"), pytest.raises(ImportError, match=r"0\.4\.0"):
        importlib.reload(titan)
