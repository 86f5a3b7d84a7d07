"""In bf16, a trainer fed by the loader ends as it does with the same batches from a list."""

import pytest
import torch

import streamtext as st

from .support import WORDS, make_rows

ROWS = st.from_iterable(make_rows(60, longest=20)).shuffle()
EPOCHS = 2

pytestmark = pytest.mark.parametrize("moved_by", ["trainer", "pipe"])


def listed(pipe):
    """torch's loader of all epochs' batches, on the CPU."""
    batches = [dict(batch) for batch in st.DataLoader(pipe.repeat(EPOCHS))]
    return torch.utils.data.DataLoader(batches, batch_size=None)


def watched(embedding, head):
    """A list that gains each step's ids, the type of their device, and the dtype of its scores."""
    steps = []

    def note_ids(module, given):
        steps.append([given[0].tolist(), given[0].device.type])

    embedding.register_forward_pre_hook(note_ids)
    head.register_forward_hook(lambda module, given, scores: steps[-1].append(scores.dtype))
    return steps


def assert_same_training(found, expected, device):
    steps, model = found
    expected_steps, expected_model = expected
    assert steps == expected_steps
    assert {(place, dtype) for _, place, dtype in steps} == {(device, torch.bfloat16)}
    torch.testing.assert_close(model.state_dict(), expected_model.state_dict(), rtol=0, atol=1e-3)


def test_the_transformers_trainer(device, moved_by, tmp_path):
    pytest.importorskip("accelerate")
    from tests.integrations.models import arguments, bert  # skips if transformers is too old

    transformers = pytest.importorskip("transformers")
    from streamtext.integrations.transformers import Trainer

    pipe = ROWS.batch(8).model_inputs("x", labels="y")

    class FromAList(transformers.Trainer):
        def get_train_dataloader(self):
            return listed(pipe)

    def train(kind, epochs, **data):
        model = bert(
            size=WORDS, num_labels=3, hidden_dropout_prob=0, attention_probs_dropout_prob=0
        )
        steps = watched(model.get_input_embeddings(), model.classifier)
        options = {"use_cpu": device == "cpu", "bf16": True, "optim": "sgd", "learning_rate": 0.5}
        args = arguments(tmp_path, num_train_epochs=epochs, **options)
        args._n_gpu = min(args.n_gpu, 1)  # or it would use DataParallel on all of them
        kind(model, args, **data).train()
        return steps, model

    given = pipe.to(device) if moved_by == "pipe" else pipe
    assert_same_training(train(Trainer, EPOCHS, train_dataset=given), train(FromAList, 1), device)


def test_lightning(device, moved_by, tmp_path):
    lightning = pytest.importorskip("lightning")
    from streamtext.integrations.lightning import IgnoreFillers

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.bag = torch.nn.EmbeddingBag(WORDS, 8)
            self.head = torch.nn.Linear(8, 3)

        def training_step(self, batch):
            scores = self.head(self.bag(batch["x"], batch["x_offsets"]))
            return torch.nn.functional.cross_entropy(scores, batch["y"])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.5)

    def train(loader, epochs, *callbacks):
        torch.manual_seed(0)
        model = Classifier()
        steps = watched(model.bag, model.head)
        trainer = lightning.Trainer(
            accelerator=device,
            devices=1,
            precision="bf16-mixed",
            max_epochs=epochs,
            callbacks=list(callbacks),
            default_root_dir=tmp_path,
            barebones=True,
        )
        trainer.fit(model, loader)
        return steps, model

    pipe = ROWS.batch(8).flatten("x")
    loader = st.DataLoader(pipe.to(device) if moved_by == "pipe" else pipe)
    assert_same_training(train(loader, EPOCHS, IgnoreFillers()), train(listed(pipe), 1), device)
