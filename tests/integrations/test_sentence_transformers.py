"""The trainers of sentence-transformers on pipes, against the same trainers on datasets."""

import importlib.util
import json
import runpy
import sys

import pytest
import torch

import streamtext as st
from tests.integrations.models import QUIET, KillAfter, Killed, bert, on_two, weights
from tests.support import ROOT

# It is imported by each test, as that takes seconds which the quick tests would pay too.
pytestmark = [
    pytest.mark.thorough,
    pytest.mark.skipif(
        not importlib.util.find_spec("sentence_transformers"), reason="not installed"
    ),
]

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "ask", "tell", ":"]
WORDS += [f"w{n}" for n in range(90)]
ROWS = [
    {"query": f"w{n} w{n + 1}", "answer": f"w{n + 30} " + "w1 " * n, "score": n % 3 / 2}
    for n in range(18)
]
PAIRS = [{"query": row["query"], "answer": row["answer"]} for row in ROWS]
TRIPLETS = [
    {"anchor": f"w{n}", "positive": f"w{n + 9}", "negative": f"w{n + 18}"} for n in range(60, 69)
]
PROMPTS = {"query": "ask : ", "answer": "tell tell : "}


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    """A model's card would look its folder's name up on the hub."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Of a tiny random encoder, with no dropout."""
    import transformers

    folder = tmp_path_factory.mktemp("encoder")
    dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    bert(transformers.BertModel, len(WORDS), **dropout).save_pretrained(folder)
    transformers.BertTokenizer({word: n for n, word in enumerate(WORDS)}).save_pretrained(folder)
    return str(folder)


def embedder(home):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(home, device="cpu", local_files_only=True)
    model.max_seq_length = 12
    model.set_pooling_include_prompt(False)
    return model


def reranker(home):
    from sentence_transformers import CrossEncoder

    torch.manual_seed(0)
    return CrossEncoder(home, device="cpu", max_length=12, local_files_only=True)


def loss_named(name):
    from sentence_transformers.sentence_transformer import losses

    return getattr(losses, f"{name}Loss")


def trainer_of(model, data, folder, loss=None, callbacks=None, held_out=None, **options):
    """Ours for a pipe. For rows, the library's own, with the batches in order."""
    import sentence_transformers as library
    from datasets import Dataset
    from torch.utils.data import BatchSampler

    from streamtext.integrations import sentence_transformers as ours

    kind = type(model).__name__
    usual = {"save_strategy": "no", "learning_rate": 0.1, "optim": "sgd", "num_train_epochs": 1}
    usual |= {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4}
    if plain := isinstance(data, list):
        data, held_out = Dataset.from_list(data), held_out and Dataset.from_list(held_out)
        usual["batch_sampler"] = lambda rows, **_: BatchSampler(range(len(rows)), 4, False)
    args = getattr(library, f"{kind}TrainingArguments")(str(folder), **QUIET | usual | options)
    make = getattr(library if plain else ours, f"{kind}Trainer")
    return make(model, args, data, held_out, loss=loss, callbacks=callbacks)


def trained(model, *given, **options):
    before = weights(model)
    trainer_of(model, *given, **options).train()
    assert not torch.allclose(weights(model), before, atol=1e-4)
    return weights(model)


def test_an_embedder_learns_as_from_a_dataset_with_its_limit_and_prompts_left_out(home, tmp_path):
    loss = loss_named("MultipleNegativesRanking")
    expected = trained(embedder(home), PAIRS, tmp_path, loss, prompts=PROMPTS)
    rows = st.from_iterable(PAIRS)
    for tokenizer in (home, embedder(home)):
        pipe = st.contrastive_pipeline(
            rows, tokenizer, prompts=PROMPTS, batch_size=4, shuffle=False
        )
        torch.testing.assert_close(trained(embedder(home), pipe, tmp_path, loss), expected)
    of_rows = trained(embedder(home), rows, tmp_path, loss, prompts=PROMPTS)
    torch.testing.assert_close(of_rows, expected)


def test_a_kept_score_reaches_the_loss_in_training_and_evaluation(home, tmp_path):
    loss = loss_named("CosineSimilarity")
    as_text = st.from_iterable([row | {"score": str(row["score"])} for row in ROWS[:16]])
    options = {"columns": ["query", "answer"], "keep": "score", "batch_size": 4, "shuffle": False}
    pipe = st.contrastive_pipeline(as_text, home, **options)
    results = []
    for data in (ROWS[:16], pipe):
        trainer = trainer_of(embedder(home), data, tmp_path, loss, held_out=data)
        trainer.train()
        results.append((weights(trainer.model), trainer.evaluate()["eval_loss"]))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)
    assert trainer.evaluate({"more": pipe})["eval_more_loss"] == results[1][1]


@pytest.mark.parametrize("task", ["regression", "single_label"])
def test_a_reranker_learns_as_from_a_dataset(home, tmp_path, task):
    rows = ROWS if task == "regression" else [row | {"score": int(row["score"])} for row in ROWS]
    options = {"gradient_accumulation_steps": 2}
    expected = trained(reranker(home), rows, tmp_path, **options)
    columns = {"text": "query", "pair": "answer", "label": "score", "task": task}
    source = st.from_iterable(rows)
    for tokenizer in (home, reranker(home)):
        pipe = st.classification_pipeline(source, tokenizer, batch_size=4, shuffle=False, **columns)
        torch.testing.assert_close(trained(reranker(home), pipe, tmp_path, **options), expected)
    torch.testing.assert_close(trained(reranker(home), source, tmp_path, **options), expected)


def two_sources(home, triplets=TRIPLETS, **options):
    sources = {"pairs": st.from_iterable(PAIRS), "triplets": st.from_iterable(triplets)}
    return st.contrastive_pipeline(sources, home, batch_size=4, **options)


def test_it_resumes_exactly_with_a_loss_for_each_source(home, tmp_path):
    def trainer(**more):
        losses = {
            "pairs": loss_named("MultipleNegativesRanking"),
            "triplets": loss_named("Triplet"),
        }
        options = {"num_train_epochs": 2, "save_strategy": "steps", "save_steps": 11} | more
        return trainer_of(embedder(home), two_sources(home), tmp_path, losses, **options)

    whole = trainer(save_strategy="no")
    assert whole.train().global_step == 16
    with pytest.raises(Killed):
        trainer(callbacks=[KillAfter(12)]).train()
    resumed = trainer()
    resumed.train(resume_from_checkpoint=True)
    assert torch.equal(weights(resumed.model), weights(whole.model))
    assert resumed.loader.stats.steps == 5


def test_what_would_have_no_effect_or_a_wrong_one_is_refused(home, tmp_path):
    from sentence_transformers.cross_encoder.losses import MultipleNegativesRankingLoss

    rows = st.from_iterable(PAIRS)
    pipe = st.contrastive_pipeline(rows, home)
    scored = st.classification_pipeline(
        st.from_iterable(ROWS), home, text="query", pair="answer", label="score", task="regression"
    )
    loss = loss_named("MultipleNegativesRanking")
    for data, options, message in [
        (pipe, {"prompts": PROMPTS}, "prompts has no effect"),
        (rows, {"batch_sampler": "no_duplicates"}, "batch_sampler has no effect"),
        (st.contrastive_pipeline(rows, home, max_length=13), {}, "cuts texts at 12 tokens"),
        (st.contrastive_pipeline(rows, ROOT / "data/tokenizer.json"), {}, "different ids"),
        (scored, {}, "Use contrastive_pipeline"),
        ({"a": pipe}, {}, "must be one pipe"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            trainer_of(embedder(home), data, tmp_path, loss, **options).train()
    with pytest.raises(ValueError, match="makes new pairs"):
        trainer_of(reranker(home), scored, tmp_path, MultipleNegativesRankingLoss).train()


def test_with_pipes_knows_these_trainers():
    from sentence_transformers import SparseEncoderTrainer

    from streamtext.integrations._trainer.sentences import EmbedderTakesPipes
    from streamtext.integrations.transformers import with_pipes

    assert issubclass(with_pipes(SparseEncoderTrainer), EmbedderTakesPipes)


def on_a_rank(home, folder):
    kind = loss_named("MultipleNegativesRanking")
    options = {"ddp_find_unused_parameters": True, "ddp_backend": "gloo"}
    found = [trained(embedder(home), two_sources(home, TRIPLETS[:1]), folder, kind, **options)]
    model = embedder(home)
    gathering = kind(model, gather_across_devices=True)
    with pytest.raises(ValueError, match="Pass drop_last=True"):
        trainer_of(model, two_sources(home), folder, gathering, **options).train()
    even = two_sources(home, drop_last=True)
    model = embedder(home)
    gathering = kind(model, gather_across_devices=True)
    trainer = trainer_of(model, even, folder, gathering, held_out=even, **options)
    trainer.train()
    found += [weights(model), trainer.evaluate()["eval_loss"]]
    columns = {"text": "query", "pair": "answer", "label": "score", "task": "regression"}
    scored = st.classification_pipeline(st.from_iterable(ROWS), home, batch_size=4, **columns)
    return [*found, trained(reranker(home), scored, folder, **options)]


def test_two_ranks_learn_what_one_does_from_both_their_batches(home, tmp_path):
    first, second = on_two(on_a_rank, home, tmp_path)
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    model = embedder(home)
    loss = loss_named("MultipleNegativesRanking")(model)
    trainer = trainer_of(model, two_sources(home, TRIPLETS[:1], max_length=12), tmp_path, loss)
    batches = list(st.DataLoader(trainer.train_dataset, lanes=2))
    assert sum(batch.is_filler for batch in batches) == 1
    steps = list(zip(batches[::2], batches[1::2], strict=True))
    for number, step in enumerate(steps):
        losses = [loss(*trainer.collect_features(batch)) for batch in step if not batch.is_filler]
        torch.stack(losses).mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        torch.optim.SGD(model.parameters(), 0.1 * (1 - number / len(steps))).step()
        model.zero_grad()
    torch.testing.assert_close(first[0], weights(model), atol=1e-4, rtol=1e-3)


def test_the_program(home, tmp_path, monkeypatch, capsys):
    path = tmp_path / "pairs.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in PAIRS))
    options = ["--columns", "query", "answer", "--epochs", "30", "--learning-rate", "0.02"]
    given = [path, tmp_path / "out", "--held-out", path, "--model", home, *options]
    monkeypatch.setattr(sys, "argv", ["program", *map(str, given)])
    runpy.run_path(str(ROOT / "pipelines/fine_tune_embedder.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    before, after = (float(line.split()[2].rstrip(",")) for line in lines if "nDCG" in line)
    assert after > before
    assert (tmp_path / "out/modules.json").exists()
