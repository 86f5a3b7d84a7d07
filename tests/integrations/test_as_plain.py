"""With a pipe, a trainer trains on what it would with a dataset, or refuses."""

import re
from unittest.mock import patch

import pytest
import torch

import streamtext as st
from streamtext.integrations._versions import LOWEST, require
from tests.support import ROOT, SAMPLES, thorough

pytest.importorskip("accelerate")
trl = pytest.importorskip("trl")
import datasets  # noqa: E402
import transformers  # noqa: E402

from streamtext.integrations.transformers import Trainer, with_pipes  # noqa: E402

from .models import arguments, examples, inputs, language_model, watched, weights  # noqa: E402


def tokenizer():
    path = str(SAMPLES / "tokenizer.json")
    return transformers.PreTrainedTokenizerFast(tokenizer_file=path, eos_token="<|endoftext|>")


SENTENCES = "sentence-transformers"


@pytest.mark.parametrize("library", [*sorted(LOWEST.keys() - {SENTENCES}), thorough(SENTENCES)])
def test_an_early_version_is_refused_and_not_installed(library):
    module = pytest.importorskip(library.replace("-", "_"))
    with patch.object(module, "__version__", "0.9"), pytest.raises(ImportError, match="Upgrade it"):
        require(library)
    extras = (ROOT / "pyproject.toml").read_text()
    assert f'"{library}>={LOWEST[library]}"' in extras


def seq2seq(family):
    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "d_model": 8, "decoder_start_token_id": 2, "dropout": 0.0}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 1, f"{side}_ffn_dim": 8}
    config = transformers.AutoConfig.for_model(family, **sizes)
    return transformers.AutoModelForSeq2SeqLM.from_config(config)


def test_label_smoothing_keeps_the_decoders_input(tmp_path):
    rows = [{"input_ids": [5, 6, 7], "labels": [8 + n, 9, 2]} for n in range(2)]
    pipe = inputs(st.from_iterable(rows).batch(2))
    options = {"label_smoothing_factor": 0.1, "train_sampling_strategy": "sequential"}
    args = arguments(tmp_path, max_steps=2, optim="sgd", **options)
    model = seq2seq("bart")
    words = tokenizer()
    words.pad_token = words.eos_token
    transformers.Trainer(
        model, args, transformers.DataCollatorForSeq2Seq(words, model), rows
    ).train()
    trainer = Trainer(seq2seq("bart"), args, None, pipe)
    trainer.train()
    torch.testing.assert_close(weights(trainer.model), weights(model))
    with pytest.raises(ValueError, match=r"label_smoothing_factor.*decoder_input_ids"):
        Trainer(seq2seq("m2m_100"), args, None, pipe).train()


def test_a_run_from_a_plain_checkpoint_saves_its_own(tmp_path):
    rows = [{"input_ids": [n, 2, 3], "labels": [n, 2, 3]} for n in range(8)]
    pipe = inputs(st.from_iterable(rows).batch(2))
    saving = {"save_strategy": "steps", "save_steps": 1}
    args = arguments(tmp_path, max_steps=1, **saving)
    transformers.Trainer(language_model(), args, None, rows).train()
    args = arguments(tmp_path, max_steps=2, ignore_data_skip=True, **saving)
    Trainer(language_model(), args, None, pipe).train(True)
    trainer = Trainer(language_model(), arguments(tmp_path, max_steps=3), None, pipe)
    seen = watched(trainer.model)
    trainer.train(True)
    assert seen == [[2, 3]]


def test_a_trial_sets_the_batch_size(tmp_path, monkeypatch):
    """As `hyperparameter_search` runs one, with a backend whose trials are dicts."""
    rows = st.from_iterable([{"input_ids": [n, 2], "labels": [n, 2]} for n in range(6)])
    monkeypatch.setattr("transformers.integrations.hp_params", dict)
    seen = []

    def build():
        model = language_model()
        seen.append(watched(model))
        return model

    args = arguments(tmp_path, num_train_epochs=1)
    trainer = Trainer(None, args, None, rows, model_init=build)
    trainer.hp_search_backend = transformers.trainer_utils.HPSearchBackend.WANDB
    trainer._get_output_dir = lambda trial: str(tmp_path)
    for size, expected in [(3, [[0, 1, 2], [3, 4, 5]]), (4, [[0, 1, 2, 3], [4, 5]])]:
        trainer.model = trainer.model_wrapped = None
        trainer.train(trial={"per_device_train_batch_size": size})
        assert seen[-1] == expected
    trainer.train_dataset = inputs(rows.batch(2))
    with pytest.raises(ValueError, match="a trial's per_device_train_batch_size"):
        trainer.train(trial={"per_device_train_batch_size": 5})


def first_batch(kind, data, folder, **options):
    args = arguments(folder, trl.SFTConfig, bf16=False, **options)
    trainer = kind(language_model(), args, train_dataset=data, processing_class=tokenizer())
    return next(iter(trainer.get_train_dataloader()))


MASKS = {"completion_mask": [0, 1, 1, 1], "assistant_masks": [1, 1, 0, 1]}


@pytest.mark.parametrize(
    ("columns", "only_completions"),
    [
        (MASKS, True),
        (MASKS, False),
        (MASKS, None),
        (MASKS | {"prompt": "a", "completion": "b"}, None),
        (MASKS | {"labels": [-100, 6, 7, -100]}, True),
    ],
)
def test_masks_become_trls_labels(tmp_path, columns, only_completions):
    rows = [{"input_ids": [5, 6, 7, 8], **columns}]
    options = {"folder": tmp_path, "completion_only_loss": only_completions}
    expected = first_batch(trl.SFTTrainer, datasets.Dataset.from_list(rows), **options)
    found = first_batch(with_pipes(trl.SFTTrainer), st.from_iterable(rows), **options)
    assert found["labels"].tolist() == expected["labels"].tolist()


def test_what_trl_would_have_changed_is_refused(tmp_path):
    kind = with_pipes(trl.SFTTrainer)
    pipe = inputs(st.from_iterable(examples()).batch(23))
    longest = max(len(row["input_ids"]) for row in examples())
    for name, value in [
        ("chat_template_path", "new.jinja"),
        ("eos_token", "#"),
        ("eval_packing", True),
        ("max_length", longest - 1),
    ]:
        with pytest.raises(ValueError, match=re.escape(f"{name}={value!r}") + ".* a pipe"):
            first_batch(kind, pipe, tmp_path, **{name: value})
    batch = first_batch(kind, pipe, tmp_path, max_length=longest, eos_token="<|endoftext|>")
    assert batch["input_ids"].shape == (23, longest)
    masked = st.from_iterable([{"input_ids": [5, 6, 7, 8], **MASKS}]).batch(1)
    with pytest.raises(ValueError, match='do not follow its column "assistant_masks"'):
        first_batch(kind, masked.model_inputs("input_ids", "input_ids"), tmp_path)
    with pytest.raises(TypeError, match="KTOTrainer arranges its own batches"):
        with_pipes(trl.KTOTrainer)(language_model(), train_dataset=pipe)
