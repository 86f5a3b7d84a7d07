"""The transformers Trainer, and TRL's, on two processes."""

import json
import os
import random
import signal
from functools import partial

import pytest
import torch

import streamtext as st
from tests.ranks import RankError
from tests.support import SAMPLES

pytest.importorskip("accelerate")
trl = pytest.importorskip("trl")
import transformers  # noqa: E402

from streamtext.integrations.transformers import Trainer, with_pipes  # noqa: E402

from . import models  # noqa: E402
from .models import ROWS, arguments, examples, inputs, language_model, on_two, weights  # noqa: E402

pytestmark = [pytest.mark.thorough, pytest.mark.timeout(600)]

TEMPLATE = (
    "{% for each in messages %}{{ each.role }}:{{ each.content }}<|endoftext|>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
VOCABULARY = 512


def tokenizer():
    special = dict.fromkeys(["eos_token", "pad_token"], "<|endoftext|>") | {"mask_token": "#"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(SAMPLES / "tokenizer.json"), chat_template=TEMPLATE, **special
    )


def write_chats(folder, count=41):
    rng = random.Random(0)

    def turn(role):
        words = rng.choices(["the", "team", "won", "a", "new", "market"], k=rng.randint(1, 9))
        return [{"role": role, "content": " ".join(words)}]

    rows = [{"prompt": turn("user"), "chosen": turn("assistant")} for _ in range(count)]
    rows = [
        row | {"rejected": turn("assistant"), "messages": row["prompt"] + row["chosen"]}
        for row in rows
    ]
    (folder / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "chats.jsonl"


def build(kind, path, folder, dropout=0.2, lanes=2, **options):
    """Each with batches of unequal sizes."""
    words, model = tokenizer(), language_model(dropout, VOCABULARY)
    chats = partial(st.chat_pipeline, path, words, messages="messages", window_size=4000)
    plain = {"bf16": False, "gradient_checkpointing": False} | options
    more = {"loader_options": {"lanes": lanes}}
    if kind == "Trainer":
        pipe = chats(max_length=40, max_tokens=100)
        return Trainer(model, arguments(folder, **options), None, pipe, pipe, **more)
    if kind == "SFTTrainer":
        pipe, args = chats(max_length=48, batch_size=2, pack=True), trl.SFTConfig
        args = arguments(folder, args, **plain)
        return with_pipes(trl.SFTTrainer)(model, args, None, pipe, pipe, words, **more)
    if kind == "DPOTrainer":
        pipe = st.preference_pipeline(path, words, batch_size=3, window_size=4000)
        named = {"train_dataset": pipe, "eval_dataset": pipe, "processing_class": words}
        args, reference = arguments(folder, trl.DPOConfig, **plain), language_model(0, VOCABULARY)
        return with_pipes(trl.DPOTrainer)(model, reference, args, **named, **more)
    rows = st.read_jsonl(path, window_size=4000).map(lambda row: {"text": str(row["chosen"])})
    rows = rows.tokenize("text", words).rename({"text": "input_ids"})
    collator = transformers.DataCollatorForLanguageModeling(words, mlm_probability=0.4)
    pipe = rows.shuffle().batch(3).collate(collator)
    model = models.bert(transformers.BertForMaskedLM, VOCABULARY)
    return Trainer(model, arguments(folder, **options), None, pipe, pipe, **more)


class Die(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, **others):
        if state.global_step == 5:
            os.kill(os.getpid(), signal.SIGKILL)


def train(kind, path, folder, die=False, checkpoint=None):
    options = {"save_strategy": "steps", "save_steps": 2, "eval_strategy": "epoch"}
    trainer = build(
        kind, path, folder, num_train_epochs=3, gradient_accumulation_steps=2, **options
    )
    if die:
        trainer.add_callback(Die)
    start = weights(trainer.model)
    trainer.train(checkpoint)
    assert (weights(trainer.model) - start).abs().max() > 0.01
    return trainer.state.global_step, trainer.state.epoch, weights(trainer.model).tolist()


KINDS = ["Trainer", "SFTTrainer", "DPOTrainer", "DataCollatorForLanguageModeling"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_run_ends_with_the_same_weights(tmp_path, kind):
    run = partial(on_two, train, kind, write_chats(tmp_path))
    unbroken = run(tmp_path / "unbroken")
    assert unbroken[0] == unbroken[1]
    assert unbroken[0][0] > 6
    assert unbroken[0][1] == 3
    with pytest.raises(RankError, match="died"):
        run(tmp_path / "killed", die=True)
    assert {each.name for each in tmp_path.glob("killed/check*")} == {
        "checkpoint-2",
        "checkpoint-4",
    }
    assert run(tmp_path / "killed", checkpoint=True) == unbroken


def one_step(kind, path, folder, accumulation):
    """All five batches make one step. On two ranks the sixth is a filler."""
    options = {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "max_steps": 1}
    options |= {"gradient_accumulation_steps": accumulation, "logging_strategy": "epoch"}
    trainer = build(kind, path, folder, dropout=0, lanes=1, **options)
    pipe = trainer.train_dataset
    count = st.DataLoader(pipe, lanes=1, shard_ranks=False).count_batches()
    trainer.train()
    return (
        count,
        trainer.state.log_history[0]["loss"],
        trainer.evaluate()["eval_loss"],
        weights(trainer.model),
    )


@pytest.mark.parametrize("kind", KINDS[:3])
def test_fillers_weigh_nothing(tmp_path, kind):
    for rows in range(10, 40):
        path = write_chats(tmp_path, rows)
        pipe = build(kind, path, tmp_path).train_dataset
        if st.DataLoader(pipe, lanes=1).count_batches() == 5:
            break
    alone = one_step(kind, path, tmp_path, 6)
    assert alone[0] == 5
    for result in on_two(one_step, kind, path, tmp_path, 3):
        assert result[:3] == pytest.approx(alone[:3], rel=1e-5)
        torch.testing.assert_close(result[3], alone[3])


class OwnLoss(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        return (outputs.loss, outputs) if return_outputs else outputs.loss

    loss_is_scaled_for_ga = False


def logged_step(kind, folder, accumulation, **options):
    options |= {"optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0, "max_steps": 1}
    options |= {"gradient_accumulation_steps": accumulation, "logging_strategy": "epoch"}
    pipe = inputs(st.from_iterable(examples(1 if accumulation == 1 else ROWS)).batch(5))
    args = arguments(folder, **options)
    trainer = kind(language_model(), args, None, pipe, loader_options={"lanes": 1})
    trainer.train()
    return trainer.state.log_history[0]["loss"], weights(trainer.model)


@pytest.mark.parametrize(
    ("kind", "accumulations", "options"),
    [
        (Trainer, (6, 3), {}),
        (OwnLoss, (6, 3), {}),
        (Trainer, (1, 1), {"average_tokens_across_devices": False}),
    ],
)
def test_the_logged_loss_and_the_step_are_those_of_one_process(
    tmp_path, kind, accumulations, options
):
    alone = logged_step(kind, tmp_path, accumulations[0], **options)
    for loss, found in on_two(logged_step, kind, tmp_path, accumulations[1], **options):
        assert loss == pytest.approx(alone[0], rel=1e-5)
        torch.testing.assert_close(found, alone[1])


def evaluated(folder, by_batch):
    given = []

    def metrics(result, compute_result=True):
        given.extend(zip(result.label_ids.tolist(), result.losses.tolist(), strict=True))
        return {"rows": len(given)} if compute_result else None

    rows = [{"input_ids": row["input_ids"], "labels": n} for n, row in enumerate(examples())]
    pipe = inputs(st.from_iterable(rows).batch(5))
    args = arguments(folder, include_for_metrics=["inputs", "loss"], batch_eval_metrics=by_batch)
    trainer = Trainer(models.bert(num_labels=ROWS), args, None, None, pipe, compute_metrics=metrics)
    found = trainer.evaluate()
    return found["eval_rows"], found["eval_loss"], list(given), trainer.predict(pipe).predictions


@pytest.mark.parametrize("by_batch", [False, True])
def test_metrics_count_each_row_once_and_in_order(tmp_path, by_batch):
    model = models.bert(num_labels=ROWS).eval()
    logits = torch.cat([model(torch.tensor([row["input_ids"]])).logits for row in examples()])
    expected = torch.nn.functional.cross_entropy(logits, torch.arange(ROWS)).item()
    for rows, loss, given, predictions in on_two(evaluated, tmp_path, by_batch):
        assert (rows, [row for row, _ in given]) == (ROWS, list(range(ROWS)))
        assert loss == pytest.approx(expected)
        assert sum(loss for _, loss in given) / ROWS == pytest.approx(expected)
        torch.testing.assert_close(torch.tensor(predictions), logits)


def test_evaluating_first_changes_nothing(tmp_path):
    def run(evaluate):
        pipe = inputs(st.from_iterable(examples()).batch(2))
        trainer = Trainer(language_model(), arguments(tmp_path, max_steps=2), None, pipe, pipe)
        for _ in range(2):
            if evaluate:
                trainer.evaluate()
            trainer.train()
        return weights(trainer.model).tolist()

    expected, _ = on_two(run, False)
    assert on_two(run, True) == [expected, expected]


def test_a_run_of_two_ranks_finishes_its_epochs_on_one(tmp_path):
    def run(checkpoint=None):
        pipe = inputs(st.from_iterable(examples()).shuffle().batch(2))
        args = arguments(tmp_path, num_train_epochs=2, save_strategy="steps", save_steps=2)
        trainer = Trainer(language_model(), args, None, pipe)
        seen = models.watched(trainer.model)
        trainer.train(checkpoint)
        return seen

    before = [batch for seen in on_two(run) for batch in seen[:2]]
    after = run(str(tmp_path / "checkpoint-2"))
    assert sorted(row for batch in before + after for row in batch) == sorted([*range(ROWS)] * 2)


@pytest.mark.parametrize("kind", KINDS[1:3])
def test_trl_evaluates_any_pipe_that_it_is_given(tmp_path, kind):
    trainer = build(kind, write_chats(tmp_path, 8), tmp_path)
    pipe = trainer.eval_dataset
    losses = trainer.evaluate({"a": pipe, "b": pipe.take(1)})
    assert losses["eval_a_loss"] == trainer.evaluate(pipe)["eval_loss"]
    builder = st.chat_pipeline if kind == "SFTTrainer" else st.preference_pipeline
    named = {"messages": "messages"} if kind == "SFTTrainer" else {}
    pipe = builder(tmp_path / "chats.jsonl", tokenizer(), keep_order=True, **named)
    assert trainer.predict(pipe).metrics["test_loss"] == trainer.evaluate(pipe)["eval_loss"]


@pytest.mark.parametrize(
    ("kind", "option"),
    [
        ("SFTTrainer", "packing"),
        ("SFTTrainer", "assistant_only_loss"),
        ("DPOTrainer", "precompute_ref_log_probs"),
    ],
)
def test_options_that_would_change_the_data_are_refused(tmp_path, kind, option):
    with pytest.raises(ValueError, match=f"{option}=True has no effect on a pipe"):
        build(kind, write_chats(tmp_path, 4), tmp_path, **{option: True})
