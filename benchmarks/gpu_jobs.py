"""What `benchmarks.gpu` trains. Models are made from their configurations, with random weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate

import streamtext as st

from . import corpora
from .common import made

Columns = Mapping[str, Any]
TRAINED_ON = 10_000_000  # bytes of the corpus, for a tokenizer
MINILM = {
    "vocab_size": 30_522,
    "hidden_size": 384,
    "intermediate_size": 1536,
    "num_hidden_layers": 6,
    "num_attention_heads": 12,
}
SMOLLM2 = {
    "vocab_size": 49_152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}


@dataclass
class Job:
    pipe: st.DataPipe
    model: nn.Module
    loss: Callable[[Columns], torch.Tensor]
    optimizer: Callable[[Any], torch.optim.Optimizer]
    # For torch's loader: a batch as unpadded rows, and the way back.
    rows: Callable[[Columns], list[Any]]
    collate: Callable[[list[Any]], Columns]
    steps: int
    bf16: bool = True


def embedding_bag(corpus: Path, tokenizer: None, batch_size: int = 64, length: int = 256) -> Job:
    pipe = st.classification_pipeline(
        corpus, layout="flat", batch_size=batch_size, max_length=length
    )
    bag = nn.EmbeddingBag(len(pipe.vocab("text")), 64, sparse=True)
    head = nn.Linear(64, len(pipe.vocab("label")))

    def loss(batch: Columns) -> torch.Tensor:
        scores = head(bag(batch["text"], batch["text_offsets"]))
        return nn.functional.cross_entropy(scores, batch["label"])

    model = nn.ModuleList([bag, head])
    return Job(pipe, model, loss, torch.optim.SGD, _flat_rows, _flat, steps=10_000, bf16=False)


def minilm(corpus: Path, tokenizer: str | None, batch_size: int = 64, length: int = 256) -> Job:
    import transformers

    tokenizer = tokenizer or _trained(corpus, "wordpiece", _wordpiece)
    pipe = st.classification_pipeline(
        corpus, tokenizer=tokenizer, batch_size=batch_size, max_length=length
    )
    config = transformers.BertConfig(**MINILM, num_labels=len(pipe.vocab("label")))
    model = transformers.BertForSequenceClassification(config)
    return Job(pipe, model, _loss_of(model), _adam, _unpadded_rows, _padded, steps=1000)


def causal(corpus: Path, tokenizer: str | None, batch_size: int = 8, length: int = 1024) -> Job:
    import transformers

    tokenizer = tokenizer or _trained(corpus, "bpe", _bpe)
    pipe = st.language_model_pipeline(corpus, tokenizer, batch_size=batch_size, length=length)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMOLLM2))
    return Job(pipe, model, _loss_of(model), _adam, _packed_rows, _stacked, steps=100)


def _loss_of(model: nn.Module) -> Callable[[Columns], torch.Tensor]:
    return lambda batch: model(**batch).loss


def _adam(parameters: Any) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, lr=5e-5, fused=True)


def _flat_rows(batch: Columns) -> list[Any]:
    texts = batch["text"].tensor_split(batch["text_offsets"][1:])
    return list(zip(texts, batch["label"].tolist(), strict=True))


def _flat(rows: list[Any]) -> Columns:
    texts, labels = zip(*rows, strict=True)
    offsets = torch.tensor([0, *map(len, texts[:-1])]).cumsum(0)
    return {"label": torch.tensor(labels), "text": torch.cat(texts), "text_offsets": offsets}


def _unpadded_rows(batch: Columns) -> list[Any]:
    real = batch["attention_mask"].bool()
    texts = batch["input_ids"][real].split(real.sum(1).tolist())
    return list(zip(texts, batch["labels"].tolist(), strict=True))


def _padded(rows: list[Any]) -> Columns:
    texts, labels = zip(*rows, strict=True)
    ids = pad_sequence(list(texts), batch_first=True)
    mask = torch.arange(ids.shape[1]) < torch.tensor([len(text) for text in texts])[:, None]
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": torch.tensor(labels)}


def _packed_rows(batch: Columns) -> list[Any]:
    names = ("input_ids", "labels", "position_ids")
    return [{name: batch[name][n] for name in names} for n in range(len(batch["labels"]))]


def _stacked(rows: list[Any]) -> Columns:
    return default_collate(rows) | {"use_cache": False}


def _trained(corpus: Path, kind: str, train: Callable[[list[str]], Any]) -> str:
    def write(path: Path) -> None:
        texts = corpora.table_of(corpora.head(corpus, TRAINED_ON))["text"].to_pylist()
        train(texts).save(str(path))

    return str(made(f"{corpus.stem}-{kind}.json", write))


def _wordpiece(texts: list[str]) -> Any:
    import tokenizers

    tokenizer = tokenizers.BertWordPieceTokenizer()
    tokenizer.train_from_iterator(texts, MINILM["vocab_size"], show_progress=False)
    ends = [(token, tokenizer.token_to_id(token)) for token in ("[SEP]", "[CLS]")]
    tokenizer.post_processor = tokenizers.processors.BertProcessing(*ends)
    return tokenizer


def _bpe(texts: list[str]) -> Any:
    import tokenizers

    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        texts, SMOLLM2["vocab_size"], show_progress=False, special_tokens=["<|endoftext|>"]
    )
    return tokenizer
