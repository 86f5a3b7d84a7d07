import csv
import importlib
import re
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import tokenizers
import torch

import streamtext as st
from tests.support import ROOT, SAMPLES, batches_of
from tests.text.test_subword import from_hub, loaded, word_piece

BPE, TOPICS, END = str(SAMPLES / "tokenizer.json"), str(SAMPLES / "topics.csv"), 511


@pytest.fixture(scope="module")
def texts():
    with open(TOPICS, newline="", encoding="utf-8") as file:
        return [row["text"] for row in csv.DictReader(file)]


@pytest.fixture(autouse=True)
def _one_thread():
    """torch's idle threads spin, which costs seconds on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def program(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "pipelines")
    return importlib.import_module("language_model")


def tiny_model(family, implementation="sdpa"):
    import transformers

    torch.manual_seed(0)
    # Large weights, so that attending to another document would show in the loss.
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    shape |= {"vocab_size": 512, "initializer_range": 0.5, "intermediate_size": 32}
    config = transformers.AutoConfig.for_model(family, bos_token_id=END, eos_token_id=END, **shape)
    models = transformers.AutoModelForCausalLM
    return models.from_config(config, attn_implementation=implementation).eval()


@torch.no_grad()
def loss_one_at_a_time(model, documents):
    total = sum(
        torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="sum")
        for ids in map(torch.tensor, documents)
    )
    return float(total) / sum(len(each) - 1 for each in documents)


@pytest.mark.parametrize("mode", ["concat", "best_fit"])
@pytest.mark.parametrize(
    ("family", "implementation", "attention"),
    [
        ("gpt2", "sdpa", "positions"),
        ("gpt2", "eager", "mask"),
        ("llama", "eager", "positions"),
        ("llama", "sdpa", "mask"),
        ("llama", "sdpa", "flash"),
    ],
)
def test_the_packed_loss_is_that_of_the_documents(texts, family, implementation, attention, mode):
    if (family, attention) != ("llama", "mask"):
        pytest.importorskip("transformers", "5")
    model, reference = tiny_model(family, implementation), tokenizers.Tokenizer.from_file(BPE)
    documents = [[*reference.encode(text).ids, END] for text in texts[:8]]
    if mode == "concat":
        ids = [token for each in documents for token in each]
        cuts = sorted({*np.cumsum([len(each) for each in documents]), *range(0, len(ids), 96)})
        documents = [ids[start:stop] for start, stop in pairwise(cuts)]
    options = {"mode": mode, "attention": attention, "shuffle": False, "fill": True}
    [batch] = st.language_model_pipeline(st.from_iterable(texts[:8]), BPE, length=96, **options)
    expected = pytest.approx(loss_one_at_a_time(model, documents), rel=1e-5)
    assert batch["input_ids"].shape == (8, 96)
    assert model(**batch).loss.item() == expected
    assert model(batch["input_ids"], labels=batch["labels"]).loss.item() != expected


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
def test_a_mask_keeps_a_models_sliding_window_and_dtype(texts, dtype, error):
    from transformers import MistralConfig, MistralForCausalLM

    torch.manual_seed(0)
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "num_hidden_layers": 1}
    config = MistralConfig(vocab_size=512, hidden_size=16, intermediate_size=16, **heads)
    config.sliding_window, config.initializer_range = 4, 0.5
    model = MistralForCausalLM(config).to(dtype).eval()
    options = {"attention": "mask", "sliding_window": 4, "mask_dtype": dtype, "shuffle": False}
    [batch] = st.language_model_pipeline(st.from_iterable(texts[:2]), BPE, length=128, **options)
    start, end = (batch["position_ids"][0] == 0).nonzero()[1:3, 0].tolist()
    alone = model(batch["input_ids"][:, start:end]).logits
    assert batch["attention_mask"].dtype == dtype
    assert (model(**batch).logits[:, start:end] - alone).abs().mean() < error * alone.abs().max()
    with pytest.raises(ValueError, match='need attention="mask"'):
        st.language_model_pipeline(TOPICS, BPE, sliding_window=4)


@pytest.mark.thorough
def test_so_it_is_with_a_trained_model(texts):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    pytest.importorskip("transformers", "5")
    from_hub("distilbert/distilgpt2")
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    rows = st.from_iterable(texts[:4])
    [batch] = st.language_model_pipeline(rows, tokenizer, length=48, mode="best_fit")
    documents = [[*tokenizer.encode(text), tokenizer.eos_token_id] for text in texts[:4]]
    assert len(batch["input_ids"]) < 4
    with torch.no_grad():
        loss = model(**batch).loss.item()
    assert loss == pytest.approx(loss_one_at_a_time(model, documents), rel=1e-5)


@pytest.mark.thorough
def test_best_fit_wastes_under_one_percent_of_the_corpus(shared):
    import gigatoken

    tokenizer = gigatoken.Tokenizer(from_hub("openai-community/gpt2"))
    corpus = shared / "data" / "mixed.csv.zst"
    loader = st.DataLoader(st.language_model_pipeline(corpus, tokenizer, mode="best_fit"))
    cells = sum(batch["input_ids"].numel() for batch in loader)
    assert loader.stats.tokens == 12_998_950
    assert 1 - loader.stats.tokens / cells == pytest.approx(loader.stats.padding_share)
    assert loader.stats.padding_share < 0.01


def test_each_document_gets_one_end_token():
    def row(tokenizer, **options):
        rows = st.from_iterable([{"body": "a"}, {"body": "b"}])
        pipe = st.language_model_pipeline(
            rows, tokenizer, text="body", length=8, shuffle=False, **options
        )
        return next(iter(pipe))["labels"].tolist()[0]

    assert row(BPE)[:5] == [-100, END, -100, END, -100]
    assert row(loaded(word_piece())) == [-100, 4, 3, -100, 5, 3, -100, -100]
    assert row(loaded(word_piece()), eos="c") == [-100, 4, 3, 6, -100, 5, 3, 6]
    with pytest.raises(ValueError, match="has no token '<end>'"):
        row(BPE, eos="<end>")
    with pytest.raises(TypeError, match="needs a subword tokenizer"):
        row("whitespace")


def test_the_cache_changes_no_batch(tmp_path):
    plain, cached = (
        st.language_model_pipeline(TOPICS, BPE, length=32, cache=cache)
        for cache in (None, tmp_path)
    )
    assert batches_of(plain) == batches_of(cached) == batches_of(cached)
    assert list(tmp_path.glob("*/*.arrow"))


@pytest.mark.parametrize("filler", [True, False])
def test_a_batch_with_nothing_to_predict_gives_zeros_and_no_nan(program, texts, filler):
    pytest.importorskip("transformers", "5")
    model, rows = tiny_model("gpt2"), st.from_iterable(texts[:4] if filler else ["", ""])
    batch = next(iter(st.language_model_pipeline(rows, BPE, length=32)))
    batch.is_filler = filler
    loss, tokens = program.share_of_loss(model, batch)
    loss.backward()
    assert (loss.item(), tokens.item()) == (0, 0)
    assert not any(each.grad.any() for each in model.parameters())


@pytest.mark.thorough
def test_two_ranks_under_torchrun_train_as_one_and_resume_on_one(program, tmp_path, capsys):
    pytest.importorskip("transformers", "5")
    common = [TOPICS, "--tokenizer", BPE, "--length", "32", "--width", "16", "--layers", "1"]
    checkpoint = ["--checkpoint", str(tmp_path / "last.pt"), "--resume"]
    # The second rank ends with a filler, as the rows make an odd number of batches.
    rows = len(list(st.language_model_pipeline(TOPICS, BPE, length=32, batch_size=1)))
    size = next(n for n in range(16, 64) if -(-rows // n) % 2)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    options = [*common, *checkpoint, "--batch-size", str(size), "--epochs"]
    command = [*torchrun, ROOT / "pipelines/language_model.py", *options, "1"]
    two = subprocess.run(command, capture_output=True, text=True)
    assert two.returncode == 0, two.stderr
    program.main([*common, "--batch-size", str(2 * size), "--epochs", "1"])
    assert two.stdout == capsys.readouterr().out
    program.main([*options, "2"])
    resumed = capsys.readouterr().out
    assert "epoch 1" not in resumed
    first, second = map(float, re.findall(r"loss (\S+)", two.stdout + resumed))
    assert second < first
