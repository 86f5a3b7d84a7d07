"""Train a classifier with Ray Train. A worker's death restarts the job from its last checkpoint.

python pipelines/trainers/with_ray.py data/topics.csv --workers 2

On a cluster, every node must be able to read the corpus and to write to --folder.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import ray.train
import ray.train.torch
import torch
from torch import nn

import streamtext as st


def train(config: dict[str, Any]) -> None:
    """Each worker runs this, inside the process group that Ray has made."""
    pipe = config["pipe"].to(ray.train.torch.get_device())
    # Not prepare_data_loader: it fetches a batch ahead of the state, and drops `is_filler`.
    loader = st.DataLoader(pipe)
    torch.manual_seed(0)
    scores = nn.EmbeddingBag(len(pipe.vocab("text")), len(pipe.vocab("label")))
    model = ray.train.torch.prepare_model(scores)
    optimizer = torch.optim.Adam(scores.parameters(), lr=0.1)
    parts = {"model": scores, "optimizer": optimizer, "loader": loader}
    restore(parts)
    while loader.epoch < config["epochs"]:
        for step, batch in enumerate(loader, 1):
            predicted = model(batch["text"], batch["text_offsets"])
            loss = nn.functional.cross_entropy(predicted, batch["label"])
            torch.autograd.backward(loss * (not batch.is_filler))
            optimizer.step()
            optimizer.zero_grad()
            if step % config["save_every"] == 0:
                save(parts)
        save(parts)


def save(parts: dict[str, Any]) -> None:
    """Every worker reports, but only the first writes: its loader's state covers them all."""
    metrics = {"epoch": parts["loader"].epoch}
    if ray.train.get_context().get_world_rank() > 0:
        ray.train.report(metrics)
        return
    with tempfile.TemporaryDirectory() as folder:
        states = {name: part.state_dict() for name, part in parts.items()}
        torch.save(states, Path(folder, "states.pt"))
        ray.train.report(metrics, ray.train.Checkpoint.from_directory(folder))


def restore(parts: dict[str, Any]) -> None:
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            states = torch.load(Path(folder, "states.pt"), map_location="cpu", weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(states[name])


def fit(pipe: st.DataPipe, arguments: argparse.Namespace) -> ray.train.Result:
    """A run goes on from the checkpoints of an earlier one with the same folder and name."""
    config = {"pipe": pipe, "epochs": arguments.epochs, "save_every": arguments.save_every}
    trainer = ray.train.torch.TorchTrainer(
        train,
        train_loop_config=config,
        scaling_config=ray.train.ScalingConfig(
            num_workers=arguments.workers, use_gpu=arguments.gpu
        ),
        run_config=ray.train.RunConfig(
            name=arguments.name,
            storage_path=absolute(arguments.folder),
            failure_config=ray.train.FailureConfig(max_failures=3),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
        ),
    )
    return trainer.fit()


def absolute(place: str) -> str:
    """Ray's workers have a working directory of their own."""
    return place if "://" in place else str(Path(place).absolute())


def parse(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help='a corpus with the columns "label" and "text"')
    parser.add_argument("--folder", default="runs", help="a path or URL for the checkpoints")
    parser.add_argument("--name", default="ray", help="use it again to resume")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--gpu", action="store_true", help="give each worker one")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--save-every", type=int, default=100, help="steps between checkpoints")
    return parser.parse_args(argv)


def main() -> None:
    arguments = parse()
    pipe = st.classification_pipeline(absolute(arguments.path), batch_size=16, layout="flat")
    result = fit(pipe, arguments)
    print(f"finished {arguments.epochs} epochs; the checkpoint is in {result.checkpoint.path}")


if __name__ == "__main__":
    main()
