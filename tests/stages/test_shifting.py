"""`shift=True`, and `pack(multiple_of=)`."""

import random
from collections import Counter
from itertools import count, islice, pairwise

import pytest
import torch
from tokenizers import Tokenizer

import streamtext as st
from tests.support import SAMPLES, assert_resumes, batches_of, plain

MODES = ["concat", "next_fit", "best_fit"]


def documents(number=60, longest=30):
    """No id comes twice, so a pair of ids names a target."""
    draw, ids = random.Random(0), count(1)
    return [list(islice(ids, draw.randint(0, longest))) for _ in range(number)]


def rows_of(each, **more):
    rows = [{"x": ids, **{name: fn(ids) for name, fn in more.items()}} for ids in each]
    return st.from_iterable(rows, window_size=7)


def targets(batches):
    cells = (
        zip(batch["input_ids"].flatten().tolist(), batch["labels"].flatten().tolist(), strict=True)
        for batch in batches
    )
    return Counter(pair for each in cells for pair in each if pair[1] != -100)


def pairs(each):
    return Counter(pair for ids in each for pair in pairwise(ids))


@pytest.mark.parametrize("multiple_of", [1, 4])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_every_target_comes_once(mode, shuffle, multiple_of):
    pipe = rows_of(documents())
    pipe = pipe.shuffle() if shuffle else pipe
    pipe = pipe.pack("x", 12, mode=mode, value=0, multiple_of=multiple_of).batch(3, fill=True)
    shifted = list(pipe.model_inputs("x", shift=True))
    assert targets(shifted) == pairs(documents())
    for batch, usual in zip(shifted, pipe.model_inputs("x"), strict=True):
        assert batch["labels"][:, :-1].equal(usual["labels"][:, 1:])
        assert plain({**batch, "labels": 0}) == plain({**usual, "labels": 0})
        assert batch.extras.keys() == usual.extras.keys()


def test_a_document_that_windows_cut_resumes():
    pipe = rows_of(documents(4, 60)).pack("x", 8, value=0).batch(2).model_inputs("x", shift=True)
    assert_resumes(lambda: st.DataLoader(pipe))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("name", "packing", "labels"),
    [("labels", {}, None), ("y", {"labels": "y"}, None), ("y", {"companions": "y"}, "y")],
)
def test_masked_tokens_are_no_targets(name, packing, labels, shuffle):
    pipe = rows_of(documents(), **{name: lambda ids: [i if i % 3 else -100 for i in ids]})
    pipe = (pipe.shuffle() if shuffle else pipe).pack("x", 8, value=0, **packing).batch(2)
    expected = Counter(pair for pair in pairs(documents()) if pair[1] % 3)
    assert targets(pipe.model_inputs("x", labels, shift=True)) == expected


def test_documents_that_see_each_other_predict_each_other():
    pipe = rows_of([[1, 2], [3, 4, 5], [6]]).pack("x", 4, value=0).batch(2)
    [batch] = pipe.model_inputs("x", attention="none", shift=True)
    assert batch["labels"].tolist() == [[2, 3, 4, 5], [6, -100, -100, -100]]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("labels", [None, "x", "y"])
def test_padded_rows(side, labels):
    pipe = rows_of(documents(), y=list).batch(8, fill=True)
    assert targets(pipe.model_inputs("x", labels, side=side, shift=True)) == pairs(documents())


@pytest.mark.parametrize("label", [len, lambda ids: [1, 2]])
def test_labels_that_are_not_one_for_each_token_are_refused(label):
    with pytest.raises(st.StageError, match='a label in "y" for each token'):
        list(rows_of(documents(), y=label).batch(2).model_inputs("x", "y", shift=True))


def test_masked_language_models_are_refused():
    tokenizer = Tokenizer.from_file(str(SAMPLES / "tokenizer.json"))
    tokenizer.add_special_tokens(["<mask>"])
    pipe = st.from_iterable(["a b"]).tokenize("text", tokenizer).mask_tokens("text")
    with pytest.raises(ValueError, match="sees both ways"):
        pipe.batch(2).model_inputs("text", "text_labels", shift=True)
    with pytest.raises(ValueError, match="see the padding"):
        pipe.pack("text", 8, value=0, multiple_of=2).batch(2).model_inputs("text")


@pytest.mark.parametrize("mode", MODES)
def test_each_sequence_is_a_multiple(mode):
    options = {"document_ids": True, "position_ids": True, "cu_seqlens": True}
    pipe = rows_of(documents()).pack("x", 16, mode=mode, value=0, multiple_of=4, **options)
    loader = st.DataLoader(pipe.batch(3))
    found = []
    for batch in loader:
        assert batch["document_ids"].bool().equal(batch["x"].bool())
        for start, stop in pairwise(batch["cu_seqlens"].tolist()):
            ids = batch["x"].flatten()[start:stop].tolist()
            real = [each for each in ids if each]
            assert len(ids) % 4 == 0
            assert ids[: len(real)] == real
            assert not real or len(ids) - len(real) < 4
            assert batch["position_ids"].flatten()[start:stop].tolist() == list(range(len(ids)))
            found += real
    assert sorted(found) == [each for ids in documents() for each in ids]
    assert loader.stats.tokens == len(found)


def test_the_length_must_be_a_multiple():
    with pytest.raises(ValueError, match="multiple of multiple_of, 4, got 10"):
        rows_of([[1]]).pack("x", 10, value=0, multiple_of=4)


def built(**options):
    source, tokenizer = str(SAMPLES / "topics.csv"), str(SAMPLES / "tokenizer.json")
    return st.language_model_pipeline(source, tokenizer, **options).take(2)


def test_the_builder_pads_each_document():
    for batch in batches_of(built(length=32, multiple_of=8, attention="flash")):
        assert all(edge % 8 == 0 for edge in batch["cu_seq_lens_q"])


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{}, {"multiple_of": 8}, {"attention": "none"}])
def test_the_loss_is_that_of_the_models_own_shifting(options):
    pytest.importorskip("transformers")
    from tests.tiny_models import tiny

    model = tiny("llama")
    model.resize_token_embeddings(4096, mean_resizing=False)
    options = {"length": 256, "mode": "best_fit", "model": model, **options}
    for usual, shifted in zip(built(**options), built(shift=True, **options), strict=True):
        labels = shifted.pop("labels")
        logits = model(**shifted).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
        assert loss.item() == pytest.approx(model(**usual).loss.item(), rel=1e-6)


@pytest.mark.thorough
def test_trainers_do_not_shift_twice(tmp_path):
    transformers = pytest.importorskip("transformers", "5")
    accelerate = pytest.importorskip("accelerate")
    from streamtext.integrations.accelerate import prepare
    from streamtext.integrations.transformers import Trainer
    from tests.tiny_models import tiny

    model = tiny("llama")
    pipe = rows_of([[1, 2, 3]]).batch(1).model_inputs("x", shift=True)
    args = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to="none")
    with pytest.raises(ValueError, match="shifts its labels too"):
        Trainer(model, args, train_dataset=pipe).train()
    accelerator = accelerate.Accelerator(cpu=True)
    with pytest.raises(ValueError, match="shifts its labels too"):
        prepare(accelerator, pipe, model=model)
    assert targets(prepare(accelerator, pipe, model=model.model)) == pairs([[1, 2, 3]])
