"""Runs that keep a loader's place in another library's checkpoint, as written for release 0.2.0.

Each `save_` function stops a run in the middle of an epoch, and leaves what it stored in `folder`,
without the model's weights. Each `resume_` function gives the batches that then follow in that
epoch. Both may write in `scratch`. The libraries are slow to import, so that is done on first use.
"""

import shutil
import warnings

import torch

import streamtext as st

from . import v020
from .v020_corpus import CHAT
from .v020_stored import summaries, summary

STEPS = 4  # before the checkpoint


def _loader():
    return v020.loader_of("balanced-by-tokens")


def _advance(batches):
    for _ in range(STEPS):
        next(batches)


def save_distributed(folder, scratch):
    import torch.distributed.checkpoint as dcp

    loader = v020.loader_of("mix-named")
    _advance(iter(loader))
    dcp.save({"loader": loader}, checkpoint_id=folder, no_dist=True)


def resume_distributed(folder, scratch):
    import torch.distributed.checkpoint as dcp

    loader = v020.loader_of("mix-named")
    alone = {} if torch.__version__ < "2.5" else {"no_dist": True}
    dcp.load({"loader": loader}, checkpoint_id=folder, **alone)
    return summaries(loader)


def _stateful():
    from torchdata.stateful_dataloader import StatefulDataLoader

    return StatefulDataLoader(v020.PIPES["buckets"](), batch_size=None, num_workers=2)


def _nodes():
    from torchdata.nodes import Loader

    return Loader(v020.PIPES["buckets"]().as_node())


def _save_torchdata(loader, folder):
    _advance(iter(loader))
    torch.save(loader.state_dict(), folder / "state.pt")


def _resume_torchdata(loader, folder):
    loader.load_state_dict(torch.load(folder / "state.pt"))
    return summaries(loader)


def save_stateful(folder, scratch):
    _save_torchdata(_stateful(), folder)


def resume_stateful(folder, scratch):
    return _resume_torchdata(_stateful(), folder)


def save_nodes(folder, scratch):
    _save_torchdata(_nodes(), folder)


def resume_nodes(folder, scratch):
    return _resume_torchdata(_nodes(), folder)


def _accelerated():
    from accelerate import Accelerator

    from streamtext.integrations.accelerate import prepare

    accelerator = Accelerator(cpu=True)
    return accelerator, prepare(accelerator, v020.PIPES["balanced-by-tokens"]())


def save_accelerate(folder, scratch):
    accelerator, loader = _accelerated()
    _advance(iter(loader))
    accelerator.save_state(scratch)
    shutil.copy(scratch / "custom_checkpoint_0.pkl", folder)


def resume_accelerate(folder, scratch):
    accelerator, loader = _accelerated()
    accelerator.load_state(folder)
    return summaries(loader)


def _fit(scratch, checkpoint=None):
    import lightning

    from streamtext.integrations.lightning import IgnoreFillers

    seen = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def training_step(self, batch):
            seen.append(summary(batch))
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    saving = lightning.pytorch.callbacks.ModelCheckpoint(
        scratch, filename="{step}", every_n_train_steps=STEPS, save_top_k=-1
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=1,
        callbacks=[IgnoreFillers(), saving],
        default_root_dir=scratch,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        trainer.fit(Module(), _loader(), ckpt_path=checkpoint)
    return seen


def save_lightning(folder, scratch):
    _fit(scratch)
    checkpoint = torch.load(scratch / f"step={STEPS}.ckpt")
    del checkpoint["state_dict"]
    del checkpoint["callbacks"]  # they name the folder
    torch.save(checkpoint, folder / "without-weights.ckpt")


def resume_lightning(folder, scratch):
    checkpoint = torch.load(folder / "without-weights.ckpt")
    checkpoint["state_dict"] = {"weight": torch.zeros(1)}
    torch.save(checkpoint, scratch / "whole.ckpt")
    return _fit(scratch, scratch / "whole.ckpt")


def _model():
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=512,
        hidden_size=8,
        intermediate_size=8,
        num_attention_heads=1,
        num_hidden_layers=1,
    )
    return transformers.LlamaForCausalLM(config)


def _arguments(kind, scratch, **options):
    return kind(
        str(scratch),
        num_train_epochs=1,
        save_steps=STEPS,
        use_cpu=True,
        report_to="none",
        disable_tqdm=True,
        logging_strategy="no",
        **options,
    )


def _trainer(scratch):
    """It is given a builder's batches."""
    import transformers

    from streamtext.integrations.transformers import Trainer

    arguments = _arguments(transformers.TrainingArguments, scratch)
    return Trainer(_model(), arguments, train_dataset=v020.PIPES["chat-options"]())


def _token_rows():
    pipe = v020.rows().select("text").rename(text="input_ids")
    return pipe.tokenize("input_ids", v020.BPE).shuffle()


def _trainer_of_rows(scratch):
    """It batches and collates by itself."""
    import transformers

    from streamtext.integrations.transformers import Trainer

    arguments = _arguments(transformers.TrainingArguments, scratch, per_device_train_batch_size=24)
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT, pad_token="<|endoftext|>")
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    return Trainer(_model(), arguments, train_dataset=_token_rows(), data_collator=collator)


def _sft_trainer(scratch):
    import transformers
    import trl

    from streamtext.integrations.transformers import with_pipes

    arguments = _arguments(trl.SFTConfig, scratch, bf16=False, gradient_checkpointing=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT)
    pipe = st.chat_pipeline(v020.CORPUS / "chats.jsonl", tokenizer, max_length=64, batch_size=4)
    kind = with_pipes(trl.SFTTrainer)
    return kind(_model(), arguments, train_dataset=pipe, processing_class=tokenizer)


def _with_trainer(make):
    def save(folder, scratch):
        make(scratch).train()
        shutil.copy(scratch / f"checkpoint-{STEPS}" / "trainer_state.json", folder)

    def resume(folder, scratch):
        trainer = make(scratch)
        checkpoint = shutil.copytree(folder, scratch / "resumed")
        trainer.model.save_pretrained(checkpoint)
        step = trainer.training_step
        seen = []

        def watched(model, inputs, *others, **options):
            seen.append(summary({"input_ids": inputs["input_ids"], "labels": inputs["labels"]}))
            return step(model, inputs, *others, **options)

        trainer.training_step = watched
        trainer.train(str(checkpoint))
        return seen

    return save, resume


# For each: the library that it needs, and how it saves and resumes.
CHECKPOINTS = {
    "distributed": ("torch.distributed.checkpoint", save_distributed, resume_distributed),
    "stateful-dataloader": ("torchdata.stateful_dataloader", save_stateful, resume_stateful),
    "nodes": ("torchdata.nodes", save_nodes, resume_nodes),
    "accelerate": ("accelerate", save_accelerate, resume_accelerate),
    "lightning": ("lightning", save_lightning, resume_lightning),
    "trainer": ("transformers", *_with_trainer(_trainer)),
    "trainer-of-rows": ("transformers", *_with_trainer(_trainer_of_rows)),
    "sft-trainer": ("trl", *_with_trainer(_sft_trainer)),
}
