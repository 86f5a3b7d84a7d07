"""`python -m tests.trainer_checks FOLDER LIBRARY...` checks programs on two gloo ranks.

The libraries take long to import, so that is done once and the ranks are forked afterwards.
What was trained on is seen from inside the model: each text starts with a word of its own, and a
step counts only if a gradient reaches its embeddings.
"""

import gc
import importlib
import logging
import multiprocessing
import os
import random
import sys
import warnings
from datetime import timedelta
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

import streamtext as st

from .integrations import gradients
from .support import SAMPLES, WORDS, write_csv

ROWS = 90
VOCAB = st.Vocab([*(f"row{n}" for n in range(ROWS)), *WORDS, "<pad>"])
LABELS = st.Vocab(["a", "b"])


class Killed(Exception):
    pass


def write_corpus(path):
    rng = random.Random(0)
    texts = [" ".join([f"row{n}", *rng.choices(WORDS, k=2 + n // 6)]) for n in range(ROWS)]
    write_csv(path, [{"label": rng.choice("ab"), "text": text} for text in texts])


def rows_of(folder):
    words = st.read_csv(folder / "corpus.csv", window_size=1200).tokenize("text")
    return words.to_ids("text", VOCAB).to_ids("label", LABELS)


def from_all_ranks(value):
    values = [None, None]
    dist.all_gather_object(values, value)
    return values


def watch(train, kill_after=None):
    """Run `train`. Give its weights, and for each step each rank's rows, or [] for no gradient."""
    steps = []

    def record(module, inputs, output):
        if isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and output.requires_grad:
            if len(steps) == kill_after:
                raise Killed
            rows = inputs[0][inputs[0] < ROWS].tolist()
            output.register_hook(lambda gradient: steps.append(rows if gradient.any() else []))

    with torch.nn.modules.module.register_module_forward_hook(record):
        try:
            weights = torch.nn.utils.parameters_to_vector(train().parameters())
        except Killed:
            weights = None
    return weights, list(zip(*from_all_ranks(steps), strict=True))


def unevenly_shuffled(rows):
    """With a seed that leaves one rank at least two batches short."""
    for seed in range(100):
        loader = st.DataLoader(rows.shuffle(seed).batch(5))
        if max(from_all_ranks(sum(batch.is_filler for batch in loader))) >= 2:
            return rows.shuffle(seed)
    raise AssertionError("the corpus divides too evenly")


def epoch_lengths(pipe):
    loader = st.DataLoader(pipe)
    return [sum(1 for _ in loader) for _ in range(2)]


def check_training(train, folder, lengths, stops):
    """`train(folder, save_every)` takes two epochs, of these lengths."""
    weights, steps = watch(partial(train, folder / "unbroken", 1000))
    assert len(steps) == sum(lengths), (len(steps), lengths)
    epochs = steps[: lengths[0]], steps[lengths[0] :]
    for epoch in epochs:
        rows = sorted(row for step in epoch for batch in step for row in batch)
        assert rows == list(range(ROWS)), f"rows trained on in an epoch: {rows}"
    assert epochs[0] != epochs[1], "the second epoch was not shuffled anew"
    assert sum(not all(step) for step in epochs[0]) >= 2, "the data is too even to need fillers"
    assert torch.equal(*from_all_ranks(weights))
    for stop, save_every in stops:
        run = partial(train, folder / f"stop-{stop}-{save_every}", save_every)
        check_resume(run, stop, (weights, steps))


def check_resume(run, stop, unbroken):
    weights, steps = unbroken
    _, before = watch(run, kill_after=stop)
    resumed, after = watch(run)
    assert len(before) == stop
    assert before + after == steps, f"other batches after stopping at {stop} of {len(steps)}"
    assert torch.equal(resumed, weights), f"other weights after stopping at {stop}"


def run_main(recipe, folder, *arguments):
    command = ["program", str(SAMPLES / "topics.csv"), "--folder", str(folder), *arguments]
    with patch("sys.argv", command):
        recipe.main()
    assert any(folder.iterdir())


def check_lightning(recipe, folder):
    rows = rows_of(folder)
    pipe, valid = unevenly_shuffled(rows).batch(5).flatten("text"), rows.batch(20).flatten("text")
    first, _ = lengths = epoch_lengths(pipe)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    options = {"accelerator": "cpu", "devices": 2, **quiet}

    def train(folder, save_every):
        return recipe.train(pipe, valid, folder, save_every, max_epochs=2, **options)

    stops = [(n, n) for n in (3, first - 1, first, first + 2)]
    check_training(train, folder, lengths, [*stops, (first, None)])

    # Told to count steps, Lightning resumes the end of an epoch in another way.
    by_steps = partial(recipe.train, pipe, valid, max_steps=first + 2, **options)
    check_resume(
        partial(by_steps, folder / "steps"), first, watch(partial(by_steps, folder / "all"))
    )

    model = train(folder / "unbroken", 1000)
    callbacks = [recipe.IgnoreFillers()] if hasattr(recipe, "IgnoreFillers") else []
    trainer = recipe.lightning.Trainer(enable_checkpointing=False, callbacks=callbacks, **options)
    (metrics,) = trainer.validate(model, st.DataLoader(valid), verbose=False)
    whole = st.DataLoader(rows.batch(1).flatten("text"), shard_ranks=False)
    expected = torch.stack([model.loss(batch) for batch in whole]).mean().item()
    assert metrics["valid_loss"] == pytest.approx(expected), (metrics, expected)

    def count(batch):
        model.log("rows", float(len(batch["label"])), reduce_fx="sum", sync_dist=True)

    if callbacks:
        model.test_step = count
        assert trainer.test(model, st.DataLoader(pipe), verbose=False) == [{"rows": ROWS}]

    run_main(recipe, folder / "main", "--epochs", "1", "--devices", "2")
    if hasattr(recipe, "IgnoreFillers"):
        gradients.check(gradients.with_lightning, 2)
        check_metric_objects(recipe, pipe, options)
        check_tensor_parallel(recipe, pipe, options)


def check_metric_objects(recipe, pipe, options):
    from torchmetrics import CatMetric, SumMetric

    model = recipe.Classifier(len(VOCAB), 2)
    model.rows = SumMetric()
    model.labels = CatMetric()

    def step(batch):
        model.rows(len(batch["label"]))
        model.labels.update(batch["label"])

    model.test_step = step
    trainer = recipe.lightning.Trainer(callbacks=[recipe.IgnoreFillers()], **options)
    trainer.test(model, st.DataLoader(pipe), verbose=False)
    assert model.rows.compute() == len(model.labels.compute()) == ROWS


def check_tensor_parallel(recipe, pipe, options):
    from lightning.pytorch.strategies import ModelParallelStrategy

    class Shared(recipe.Classifier):
        def configure_model(self):
            pass

        def train_dataloader(self):
            return st.DataLoader(pipe, group=self.device_mesh["data_parallel"])

    def fit(*loaders):
        model = Shared(len(VOCAB), 2)
        strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=2)
        more = {"max_epochs": 1, "enable_checkpointing": False, "strategy": strategy}
        trainer = recipe.lightning.Trainer(callbacks=[recipe.IgnoreFillers()], **more, **options)
        trainer.fit(model, *loaders)
        return model

    for data in (st.DataLoader(pipe), pipe):
        with pytest.raises(RuntimeError, match=r"data-parallel size of 1.*group="):
            fit(data)
    _, steps = watch(fit)
    assert all(first == second for first, second in steps)
    assert sorted(row for first, _ in steps for row in first) == list(range(ROWS))


def check_accelerate(recipe, folder):
    from accelerate import DataLoaderConfiguration, skip_first_batches

    from streamtext.integrations.accelerate import gather_for_metrics

    rows = rows_of(folder)
    pipe = unevenly_shuffled(rows).batch(5).flatten("text")
    first, _ = lengths = epoch_lengths(pipe)

    def train(folder, save_every):
        return recipe.train(recipe.Accelerator(), pipe, folder, 2, save_every)

    check_training(train, folder, lengths, [(3, 3), (first - 1, 1), (first, 1000), (first + 2, 2)])

    gradients.check(gradients.with_accelerate, 2)

    loader, ids = st.DataLoader(unevenly_shuffled(rows).batch(5).pad("text")), []
    for batch in loader:
        texts, lengths = gather_for_metrics(loader, (batch["text"], batch["text_lengths"]))
        assert ((texts != -100) & (texts != VOCAB["<pad>"])).sum(1).equal(lengths)
        ids += texts[:, 0].tolist()
    assert sorted(ids) == list(range(ROWS))

    for dispatch in (None, False):
        configuration = DataLoaderConfiguration(dispatch_batches=dispatch)
        prepare = recipe.Accelerator(dataloader_config=configuration).prepare
        for loader in (
            st.DataLoader(pipe),
            DataLoader(rows, 1),
            DataLoader(rows, 1, num_workers=1),
        ):
            with pytest.raises(RuntimeError, match=r"loses rows.*out of accelerator\.prepare"):
                list(prepare(loader))
    with pytest.raises(RuntimeError, match=r"skip_first_batches.*load_state_dict"):
        list(skip_first_batches(st.DataLoader(pipe), 2))
    with pytest.raises(RuntimeError, match="sharding_filter"):
        list(DataLoader(IterableWrapper(rows, deepcopy=False).sharding_filter(), None))
    with patch("torch.distributed.destroy_process_group"):  # later checks need the group
        run_main(recipe, folder / "main", "--epochs", "1")


def check_transformers(recipe, folder):
    from transformers.trainer_pt_utils import IterableDatasetShard

    rows = rows_of(folder).select("text")
    batches, copied = unevenly_shuffled(rows).batch(5), hasattr(recipe, "PipeTrainer")
    pipe = batches.pad("text", mask=True) if copied else batches.model_inputs("text", "text")
    first, _ = lengths = epoch_lengths(pipe)
    options = {"use_cpu": True, "disable_tqdm": True, "ddp_find_unused_parameters": False}

    def train(folder, save_every, steps=sum(lengths), **more):  # noqa: B008
        return recipe.train(pipe, folder, max_steps=steps, save_steps=save_every, **options, **more)

    options |= {"report_to": "none"} if copied else {}
    check_training(train, folder, lengths, [(n, n) for n in (first, first + 2)])

    more = {"gradient_accumulation_steps": 2, "restore_callback_states_from_checkpoint": True}
    unbroken = watch(partial(train, folder / "accumulated", 1000, 4, **more))
    check_resume(partial(train, folder / "accumulated-stop", 2, 4, **more), 4, unbroken)

    quiet = options | {"report_to": "none"}
    arguments = recipe.transformers.TrainingArguments(folder / "plain", max_steps=2, **quiet)
    plain = recipe.transformers.Trainer(
        train(folder / "small", 1000, 1), arguments, None, rows, rows
    )
    wrapped = IterableDatasetShard(st.DataLoader(rows), num_processes=2)
    for start in (plain.train, plain.evaluate, partial(list, wrapped)):
        with pytest.raises(RuntimeError, match=r"loses rows.*streamtext.integrations"):
            start()
    plain.eval_dataset = [
        {"input_ids": row["text"][:3], "labels": row["text"][:3]}
        for row in st.DataLoader(rows, shard_ranks=False)
    ]
    assert len(plain.predict(plain.eval_dataset).label_ids) == ROWS
    run_main(recipe, folder / "main", "--steps", "2")


CHECKS = {
    "lightning": check_lightning,
    "accelerate": check_accelerate,
    "transformers": check_transformers,
}


def run_rank(rank, folder, recipes):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120)
    )
    for library, recipe in recipes.items():
        CHECKS[library](recipe, folder / library)
        print(f"checked {library}", flush=True)
    dist.barrier()


def main(folder, *libraries):
    os.environ.update(
        WORLD_SIZE="2",
        LOCAL_WORLD_SIZE="2",
        MASTER_ADDR="127.0.0.1",
        GLOO_SOCKET_IFNAME="lo" if sys.platform == "linux" else "lo0",
        OMP_NUM_THREADS="1",
        ACCELERATE_USE_CPU="true",
        CUDA_VISIBLE_DEVICES="",
        HF_HUB_OFFLINE="1",
        HF_HUB_DISABLE_TELEMETRY="1",
    )
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    folder, recipes = Path(folder), {}
    for library in libraries:
        (folder / library).mkdir()
        write_corpus(folder / library / "corpus.csv")
        recipes[library] = importlib.import_module(f"pipelines.trainers.with_{library}")
    if "transformers" in recipes:
        importlib.import_module("transformers.models.llama.modeling_llama")
    importlib.import_module("torch._dynamo")  # which the first optimizer would import
    list(rows_of(folder / libraries[0]).shuffle().batch(5).pad("text"))  # loads the kernels
    gc.freeze()  # the trainers collect often, and the imports are most of what there is
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=run_rank, args=(n, folder, recipes)) for n in range(2)]
    for rank in ranks:
        rank.start()
    wait([rank.sentinel for rank in ranks])
    for rank in ranks:
        rank.join(20)  # if one has failed, the other may wait for it
        rank.kill()
    return any(rank.exitcode != 0 for rank in ranks)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
