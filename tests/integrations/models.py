"""Tiny random models, and data in which each row starts with an id of its own."""

import os
import random
from functools import partial
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
import transformers

import streamtext as st
from streamtext.integrations._versions import LOWEST
from tests.ranks import on_ranks

pytest.importorskip("transformers", LOWEST["transformers"])

ROWS, SIZE = 23, 64  # the ids from ROWS on are words
_SIZES = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_attention_heads": 1,
    "num_hidden_layers": 1,
}
QUIET = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "logging_strategy": "no"}


def language_model(dropout=0.0, size=SIZE):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=size, attention_dropout=dropout, **_SIZES)
    return transformers.LlamaForCausalLM(config)


def bert(kind=transformers.BertForSequenceClassification, size=SIZE, **options):
    torch.manual_seed(0)
    return kind(transformers.BertConfig(vocab_size=size, **_SIZES, **options))


def arguments(folder, kind=transformers.TrainingArguments, **options):
    return kind(str(folder), **QUIET | {"save_strategy": "no", "learning_rate": 0.01} | options)


def examples(count=ROWS):
    """Only the last two tokens are trained on."""
    rng = random.Random(0)
    ids = [[n, *rng.choices(range(ROWS, SIZE), k=rng.randint(2, 9))] for n in range(count)]
    return [{"input_ids": each, "labels": [-100] * (len(each) - 2) + each[-2:]} for each in ids]


def by_tokens(rows=None):
    """Its batches differ in size, and its epochs in length."""
    rows = st.from_iterable(examples()) if rows is None else rows
    return rows.shuffle().bucket_by_length("input_ids", max_tokens=24)


def inputs(pipe):
    return pipe.model_inputs("input_ids", labels="labels")


def weights(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def watched(model):
    """A list that gains the rows of each batch from which a gradient reaches the model."""
    seen = []

    def note(module, given, output):
        if output.requires_grad:
            rows = given[0][:, 0].tolist()
            output.register_hook(lambda gradient: seen.append(rows) if gradient.any() else None)

    model.get_input_embeddings().register_forward_hook(note)
    return seen


def launched(function, *given, **named):
    """As torchrun would, in a process that other tests use afterwards."""
    from accelerate.state import AcceleratorState

    rank = str(dist.get_rank())
    names = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    names |= {"MASTER_ADDR": "127.0.0.1", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    names |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with patch.dict(os.environ, names):
        try:
            return function(*given, **named)
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)


on_two = partial(on_ranks, 2, launched, timeout=280)


class Killed(Exception):
    pass


class KillAfter(transformers.TrainerCallback):
    """Raises in the middle of the next step."""

    def __init__(self, step):
        self.step = step

    def on_pre_optimizer_step(self, args, state, control, **others):
        if state.global_step == self.step:
            raise Killed
