"""The transformers Trainer on one process."""

import json
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch

import streamtext as st
from tests.support import ROOT, SAMPLES, inside, thorough

pytest.importorskip("accelerate")
import transformers

from streamtext.integrations.transformers import Trainer, with_pipes

from .models import (
    ROWS,
    KillAfter,
    Killed,
    arguments,
    bert,
    by_tokens,
    examples,
    inputs,
    language_model,
    watched,
    weights,
)

TOKENIZER = str(SAMPLES / "tokenizer.json")


def padding(rows):
    def padded(name, value):
        tensors = [torch.tensor(row[name]) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=value)

    ids = padded("input_ids", -1)
    return {
        "input_ids": ids.relu(),
        "attention_mask": (ids >= 0) * 1,
        "labels": padded("labels", -100),
    }


def thinned(count=ROWS):
    """Each epoch keeps other rows, and so has another length."""
    rows = st.from_iterable(examples(count))
    return inputs(by_tokens(rows.filter(lambda row, rng: rng.random() < 0.6, random=True)))


def first_ids(loader):
    return [batch["input_ids"][:, 0].tolist() for batch in loader]


@pytest.mark.parametrize(
    "shape", ["rows", thorough("batches"), thorough("inputs"), "inputs and collator"]
)
def test_it_trains_as_a_plain_trainer_does_on_the_same_batches(tmp_path, shape):
    args = arguments(
        tmp_path,
        num_train_epochs=2,
        per_device_train_batch_size=5,
        gradient_accumulation_steps=2,
        train_sampling_strategy="sequential",
    )
    plain = transformers.Trainer(language_model(), args, padding, examples())
    expected = plain.train()
    given = []

    def collator(rows):
        given.extend({name: row[name] for name in ("input_ids", "labels")} for row in rows)
        assert not any("note" in row for row in rows)
        return padding(rows)

    rows = st.from_iterable([{**row, "note": "unused"} for row in examples()])
    pipe = {"rows": rows, "batches": rows.batch(5).pin_memory()}.get(shape) or inputs(rows.batch(5))
    trainer = Trainer(language_model(), args, None if shape == "inputs" else collator, pipe)
    result = trainer.train()
    assert given == ([] if shape == "inputs" else examples() * 2)
    assert (result.global_step, trainer.state.epoch) == (expected.global_step, 2)
    assert result.training_loss == pytest.approx(expected.training_loss)
    torch.testing.assert_close(weights(trainer.model), weights(plain.model))


def test_epochs_of_unequal_length_are_counted_and_a_second_run_starts_afresh(tmp_path):
    loader = st.DataLoader(thinned())
    epochs = [first_ids(loader) for _ in range(3)]
    assert len({len(each) for each in epochs}) > 1
    steps = np.cumsum([-(-len(each) // 2) for each in epochs]).tolist()
    args = arguments(
        tmp_path, num_train_epochs=3, gradient_accumulation_steps=2, eval_strategy="epoch"
    )
    trainer = Trainer(language_model(), args, train_dataset=thinned(), eval_dataset=thinned(4))
    seen = watched(trainer.model)
    for _ in range(2):
        seen.clear()
        trainer.train()
        assert seen == [batch for epoch in epochs for batch in epoch]
        logged = [
            (log["epoch"], log["step"]) for log in trainer.state.log_history if "eval_loss" in log
        ]
        assert logged == list(zip([1, 2, 3], steps, strict=True))
        assert trainer.state.max_steps == steps[-1]


@pytest.mark.thorough
def test_max_steps_and_part_of_an_epoch(tmp_path):
    pipe = inputs(st.from_iterable(examples(8)).shuffle().batch(2))
    expected = first_ids(st.DataLoader(pipe.repeat().take(6)))
    for data, options in [
        (pipe, {"max_steps": 6}),
        (pipe.repeat(), {"max_steps": 6}),
        (pipe, {"num_train_epochs": 1.5}),
    ]:
        trainer = Trainer(language_model(), arguments(tmp_path, **options), train_dataset=data)
        seen = watched(trainer.model)
        trainer.train()
        assert seen == expected


@pytest.mark.thorough
@pytest.mark.parametrize(
    "options",
    [
        {"num_train_epochs": 2},
        {"num_train_epochs": 2.5, "restore_callback_states_from_checkpoint": True},
        {"num_train_epochs": 3, "save_strategy": "epoch"},
        {"max_steps": 7, "ignore_data_skip": True},
        {"max_steps": 7, "gradient_accumulation_steps": 1},
    ],
)
def test_every_checkpoint_goes_on_to_the_same_weights(tmp_path, options):
    options = {
        "save_strategy": "steps",
        "save_steps": 1,
        "gradient_accumulation_steps": 2,
    } | options

    def run(folder, checkpoint=None):
        trainer = Trainer(
            language_model(0.3), arguments(tmp_path / folder, **options), None, thinned()
        )
        trainer.train(checkpoint)
        return trainer.state.global_step, weights(trainer.model).tolist()

    unbroken = run("unbroken")
    checkpoints = list((tmp_path / "unbroken").glob("checkpoint-*"))
    assert len(checkpoints) >= 3
    for checkpoint in checkpoints:
        assert run("resumed", str(checkpoint)) == unbroken, checkpoint.name


@pytest.mark.thorough
def test_a_checkpoint_without_a_fitting_place(tmp_path):
    saving = {"save_strategy": "steps", "save_steps": 1}
    pipe = inputs(st.from_iterable(examples()).batch(5))
    args = arguments(tmp_path / "plain", max_steps=1, **saving)
    transformers.Trainer(language_model(), args, padding, examples()).train()
    args = arguments(tmp_path / "other", max_steps=3, **saving)
    with pytest.raises(Killed):
        Trainer(language_model(), args, train_dataset=thinned(), callbacks=[KillAfter(1)]).train()
    state = json.loads((tmp_path / "other/checkpoint-1/trainer_state.json").read_text())
    assert inside(state["stateful_callbacks"]["KeepPlace"]["place"])["step"] == 1
    for folder, cause in [("plain", "had no pipe"), ("other", "does not fit")]:
        args = arguments(tmp_path / folder, max_steps=3)
        trainer = Trainer(language_model(), args, train_dataset=pipe)
        with pytest.raises(ValueError, match=f"checkpoint-1 .*ignore_data_skip=True.*{cause}"):
            trainer.train(resume_from_checkpoint=True)
        trainer.args.ignore_data_skip, seen = True, watched(trainer.model)
        trainer.train(resume_from_checkpoint=True)
        assert seen == first_ids(pipe.take(2))


@pytest.mark.parametrize("fill", [thorough(False), True])
def test_evaluation_and_prediction_count_each_row_once(tmp_path, fill):
    model, rows = language_model(), st.from_iterable(examples())
    whole = padding(examples())
    metrics = {"compute_metrics": lambda result: {"rows": len(result.predictions)}}
    pipes = {"fixed": inputs(rows.batch(5, fill=fill)), "sorted": inputs(by_tokens())}
    trainer = Trainer(model, arguments(tmp_path), eval_dataset=pipes, **metrics)
    found, expected = trainer.evaluate(), model(**whole)
    for name in pipes:
        assert found[f"eval_{name}_rows"] == ROWS
        assert found[f"eval_{name}_loss"] == pytest.approx(expected.loss.item())
    result, real = trainer.predict(pipes["fixed"]), whole["attention_mask"].bool()
    assert result.label_ids.tolist() == whole["labels"].tolist()
    torch.testing.assert_close(torch.tensor(result.predictions)[real], expected.logits[real])
    with pytest.raises(ValueError, match=r"may reorder.*keep_order=True"):
        trainer.predict(pipes["sorted"])


def test_predictions_line_up_under_a_budget_of_tokens(tmp_path):
    labels = [index * 7 % 3 for index in range(20)]
    rows = [{"text": "the " * (index * 5 % 9 + 1), "label": y} for index, y in enumerate(labels)]
    pipe = st.classification_pipeline(
        st.from_iterable(rows), tokenizer=TOKENIZER, max_tokens=24, keep_order=True
    )
    model = bert(size=5000, num_labels=3)
    assert Trainer(model, arguments(tmp_path)).predict(pipe).label_ids.tolist() == labels


def test_repeats_that_complete_a_batch_are_not_trained_on(tmp_path):
    rows = st.from_iterable([{"input_ids": row["input_ids"], "labels": 0.5} for row in examples(7)])
    trainer = Trainer(bert(num_labels=1), arguments(tmp_path, num_train_epochs=1))
    trainer.train_dataset, seen = inputs(rows.batch(5, fill=True)), watched(trainer.model)
    trainer.train()
    assert seen == [[0, 1, 2, 3, 4], [5, 6]]


def test_packed_documents_stay_apart_through_a_collator(tmp_path):
    rows = st.from_iterable(examples()).pack("input_ids", 16, value=0, companions={"labels": -100})
    pipe, model = inputs(rows.batch(2)), language_model()
    alone = Trainer(model, arguments(tmp_path)).predict(pipe)
    through = Trainer(model, arguments(tmp_path), padding).predict(pipe)
    assert np.array_equal(alone.predictions, through.predictions)


class Words(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scores = torch.nn.EmbeddingBag(5000, 8)

    def forward(self, text, label):
        scores = self.scores(text)
        return {"loss": torch.nn.functional.cross_entropy(scores, label), "logits": scores}


def _t5():
    sizes = {"d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}
    config = transformers.T5Config(vocab_size=5000, decoder_start_token_id=0, **sizes)
    return transformers.T5ForConditionalGeneration(config)


def _texts():
    return st.from_iterable(list(st.read_csv(SAMPLES / "topics.csv"))[::20])


def _with_mask_token():
    return transformers.PreTrainedTokenizerFast(tokenizer_file=TOKENIZER, mask_token="<mask>")


def _tagged():
    return st.from_iterable(
        [{"tokens": ["a", "cat"] * n, "tags": ["O", "N"] * n} for n in (1, 2, 3)]
    )


BUILDERS = {
    "words": lambda **more: (Words(), st.classification_pipeline(_texts(), batch_size=6, **more)),
    "classification": lambda **more: (
        bert(size=5000, num_labels=8),
        st.classification_pipeline(_texts(), tokenizer=TOKENIZER, batch_size=6, **more),
    ),
    "tagging": lambda **more: (
        bert(transformers.BertForTokenClassification, 5000),
        st.tagging_pipeline(_tagged(), TOKENIZER, batch_size=2, **more),
    ),
    "masked": lambda **more: (
        bert(transformers.BertForMaskedLM, 5000),
        st.masked_lm_pipeline(_texts(), _with_mask_token(), batch_size=6, **more),
    ),
    "seq2seq": lambda **more: (
        _t5(),
        st.seq2seq_pipeline(_texts(), TOKENIZER, src="text", trg="label", batch_size=6, **more),
    ),
    "language model": lambda **more: (
        language_model(size=5000),
        st.language_model_pipeline(
            _texts(), TOKENIZER, length=32, batch_size=4, attention="flash", **more
        ),
    ),
}


@pytest.mark.thorough
@pytest.mark.parametrize("builder", BUILDERS)
def test_a_builders_pipe_serves_everywhere(tmp_path, builder):
    model, pipe = BUILDERS[builder]()
    trainer = Trainer(model, arguments(tmp_path, num_train_epochs=3), None, pipe, pipe)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before
    _, pipe = BUILDERS[builder](keep_order=True)
    result = trainer.predict(pipe)
    assert result.metrics["test_loss"] == trainer.evaluate(pipe)["eval_loss"]
    assert len(result.label_ids) == sum(len(b.get("labels", b.get("label"))) for b in pipe)


@pytest.mark.thorough
def test_other_datasets_work_as_before(tmp_path):
    args = arguments(tmp_path, num_train_epochs=1)
    results = []
    for kind in (Trainer, transformers.Trainer):
        trainer = kind(language_model(), args, padding, examples(), examples())
        results.append((trainer.train().training_loss, trainer.evaluate()["eval_loss"]))
    assert results[0] == results[1]


def test_with_pipes():
    assert with_pipes(transformers.Trainer) is with_pipes(Trainer) is Trainer
    assert with_pipes(transformers.Seq2SeqTrainer) is with_pipes(transformers.Seq2SeqTrainer)
    with pytest.raises(TypeError, match="subclass"):
        with_pipes(dict)


@pytest.mark.parametrize(
    ("chain", "collator", "message"),
    [
        (lambda rows: inputs(rows.batch(2)).repeat(), None, "set max_steps"),
        (lambda rows: inputs(rows.filter(lambda row: False).batch(2)), None, "no batches"),
        (lambda rows: rows.take(4), padding, "Call batch"),
        (lambda rows: rows.batch(2).collate(padding), padding, "Keep one"),
        (lambda rows: rows.batch(2).pad("input_ids", value=0, mask=True), None, "model_inputs"),
    ],
)
def test_mistakes_are_explained(tmp_path, chain, collator, message):
    pipe = chain(st.from_iterable(examples()))
    with pytest.raises(ValueError, match=message):
        Trainer(language_model(), arguments(tmp_path), collator, pipe).train()


@pytest.mark.thorough
def test_importing_streamtext_imports_no_trainer():
    code = "import sys, streamtext.integrations; from streamtext import *; print(*sys.modules)"
    found = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "streamtext._api.loader" in found
    assert not {"transformers", "trl", "accelerate", "lightning", "datasets"} & set(found)


@pytest.mark.thorough
def test_a_change_of_batch_size(tmp_path):
    rows = st.from_iterable(examples(12), window_size=4)
    args = arguments(tmp_path, num_train_epochs=1, save_strategy="steps", save_steps=1)
    with pytest.raises(Killed):
        Trainer(
            language_model(), args, train_dataset=inputs(rows.batch(2)), callbacks=[KillAfter(2)]
        ).train()
    options = {"train_dataset": inputs(rows.batch(4))}
    with pytest.raises(ValueError, match="on_change in loader_options"):
        Trainer(language_model(), args, **options).train(resume_from_checkpoint=True)
    trainer = Trainer(language_model(), args, **options, loader_options={"on_change": "skip"})
    seen = watched(trainer.model)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", st.DataWarning)
        trainer.train(resume_from_checkpoint=True)
    assert seen == first_ids(options["train_dataset"])[-len(seen) :]
    assert trainer.loader.stats.rows == 8
