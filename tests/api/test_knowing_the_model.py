import copy
import gc
import pickle
import random
import shutil
import weakref
from collections import defaultdict

import numpy as np
import pytest
import torch

import streamtext as st
from streamtext._api.models import configuration
from streamtext.integrations._packing import suited_to
from tests.support import SAMPLES, batches_of, plain
from tests.tiny_models import gives_each_its_own, logits_alone, packed, tiny

transformers = pytest.importorskip("transformers")

BPE = str(SAMPLES / "tokenizer.json")
TOPICS = str(SAMPLES / "topics.csv")

# In transformers 4 many families take no form of boundaries, and are refused.
on_version_5 = pytest.mark.skipif(configuration.transformers_major() < 5, reason="transformers 4")


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_by_default_a_batch_has_every_harmless_boundary(monkeypatch):
    monkeypatch.setattr(configuration, "transformers_major", lambda: 5)
    rows = st.from_iterable([{"x": each} for each in ([1, 2, 3], [4, 5], [6, 7], [8, 9])])
    first, second = rows.pack("x", 4, mode="next_fit", value=0).batch(2).model_inputs("x")
    assert plain(first) == {
        "input_ids": [[1, 2, 3, 0], [4, 5, 6, 7]],
        "labels": [[-100, 2, 3, -100], [-100, 5, -100, 7]],
        "position_ids": [[0, 1, 2, 0], [0, 1, 0, 1]],
        "cu_seq_lens_q": [0, 3, 4, 6, 8],
        "cu_seq_lens_k": [0, 3, 4, 6, 8],
        "max_length_q": 3,
        "max_length_k": 3,
        "seq_idx": [[0, 0, 0, 1], [2, 2, 3, 3]],
        "use_cache": False,
    }
    assert first["seq_idx"].dtype == first["cu_seq_lens_q"].dtype == torch.int32
    assert (second["seq_idx"].tolist(), second["max_length_q"]) == ([[0, 0, 1, 1]], 2)
    assert not first.extras


def test_on_transformers_4_it_has_a_mask(monkeypatch):
    monkeypatch.setattr(configuration, "transformers_major", lambda: 4)
    assert batches_of(packed()) == batches_of(packed(attention="mask"))
    assert next(iter(packed()))["attention_mask"].shape == (2, 1, 20, 20)


def test_llama_gets_its_own_logits_on_any_version():
    model = tiny("llama")
    assert gives_each_its_own(model, *packed(model=model))


def test_with_no_boundaries_a_document_is_predicted_from_the_last():
    rows = st.from_iterable([{"x": [1, 2]}, {"x": [3, 4]}])
    [batch] = rows.pack("x", 5, value=0).batch(1).model_inputs("x", attention="none")
    labels = [[-100, 2, 3, 4, -100]]
    assert plain(batch) == {"input_ids": [[1, 2, 3, 4, 0]], "labels": labels, "use_cache": False}


@pytest.mark.parametrize(
    ("kind", "masked"),
    [("llama", False), ("gpt2", False), ("mpt", False), ("bert", True), ("roberta", True)],
)
@on_version_5
def test_each_document_gets_its_own_logits(kind, masked):
    model = tiny(kind, masked)
    [batch] = packed(model=model)
    assert gives_each_its_own(model, batch)
    assert not gives_each_its_own(model, next(iter(packed(attention="none"))))
    assert batch["labels"][0, 3] == (20 if masked else -100)  # an encoder shifts no labels


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@on_version_5
def test_a_model_that_mixes_documents_is_refused(dtype):
    assert "attention_mask" not in next(iter(packed(model=tiny("llama").to(dtype))))
    model = tiny("bloom").to(dtype)
    with pytest.raises(ValueError, match=r'BloomForCausalLM does not give.*attention="none"'):
        packed(model=model)
    assert model(**next(iter(packed(model=model, attention="none")))).loss > 0


@on_version_5
def test_asking_leaves_all_as_it_was():
    model = tiny("gpt2").train()
    model.transformer.h[0].eval()

    @model.register_forward_hook
    def draw(*_):
        torch.rand(1)
        random.random()
        np.random.rand()

    def everything():
        generators = [torch.get_rng_state(), random.getstate(), np.random.get_state()[1:3]]
        modes = [each.training for each in model.modules()]
        return pickle.dumps(
            [plain(model.state_dict()), modes, plain(generators[0]), generators[1:]]
        )

    before = everything()
    packed(model=model)
    assert everything() == before


@on_version_5
def test_a_pipe_does_not_hold_the_model_and_a_state_does_not_hold_the_form():
    model = tiny("mpt", vocab_size=512)
    asked = st.language_model_pipeline(TOPICS, BPE, length=32, model=model)
    held = weakref.ref(model)
    del model
    gc.collect()
    assert held() is None
    states = []
    others = [
        st.language_model_pipeline(TOPICS, BPE, length=32, attention=a) for a in (None, "none")
    ]
    for pipe in (pickle.loads(pickle.dumps(asked)), *others):
        loader = st.DataLoader(pipe)
        next(iter(loader))
        states.append(loader.state_dict())
    assert states[0] == states[1] == states[2]


@on_version_5
def test_a_loader_takes_the_form_and_keeps_its_place():
    model = tiny("mpt", vocab_size=512)
    loader = st.DataLoader(st.language_model_pipeline(TOPICS, BPE, length=32))
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    expected = batches_of(st.language_model_pipeline(TOPICS, BPE, length=32, model=model))
    assert batches_of(suited_to(torch.nn.Sequential(model), copy.copy(loader))) == expected[1:]


def _folder(path, kind, **options):
    shutil.copy(BPE, path)
    transformers.AutoConfig.for_model(kind, **options).save_pretrained(path)
    return path


@pytest.mark.parametrize(("kind", "fault"), [("mamba", "recurrent"), ("bloom", "no position_ids")])
@on_version_5
def test_the_configuration_beside_the_tokenizer_is_read(tmp_path, kind, fault):
    folder = _folder(tmp_path, kind)
    as_object = transformers.PreTrainedTokenizerFast.from_pretrained(
        folder, eos_token="<|endoftext|>"
    )
    for tokenizer in (folder, folder / "tokenizer.json", as_object):
        with pytest.raises(ValueError, match=f"beside the tokenizer.*{fault}.*model="):
            st.language_model_pipeline(TOPICS, tokenizer)
    for remedy in ({"attention": "none"}, {"model": tiny("llama")}):
        assert next(iter(st.language_model_pipeline(TOPICS, folder, length=8, **remedy)))


@on_version_5
def test_an_encoder_needs_only_its_configuration(tmp_path):
    names = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *"abcdef"]
    transformers.BertTokenizer({name: n for n, name in enumerate(names)}).save_pretrained(tmp_path)
    model = tiny("roberta", masked=True)
    model.config.save_pretrained(tmp_path)
    rows = st.from_iterable(["a b c", "d e f a"]).tokenize("text", tmp_path).mask_tokens("text")
    [batch] = rows.pack("text", 12, labels="text_labels").batch(1).model_inputs("text")
    alone = model(batch["input_ids"][:, 5:11]).logits
    torch.testing.assert_close(model(**batch).logits[:, 5:11], alone, atol=1e-4, rtol=0)
    plain_ids = st.from_iterable(["a b c"]).tokenize("text", tmp_path).pack("text", 12).batch(1)
    with pytest.raises(ValueError, match=r"an encoder, roberta.*model="):
        plain_ids.model_inputs("text")
    [batch] = st.language_model_pipeline(st.from_iterable(["a b c"]), tmp_path, length=12)
    assert batch["position_ids"][0, 0] == 0  # a decoder has only borrowed the tokenizer
    transformers.AutoConfig.for_model("convbert").save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="convolution"):
        rows.pack("text", 12, labels="text_labels").batch(1).model_inputs("text")


def test_accelerate_asks_the_model_that_it_has_prepared():
    accelerate = pytest.importorskip("accelerate")
    from streamtext.integrations.accelerate import prepare

    accelerator = accelerate.Accelerator(cpu=True)
    model = accelerator.prepare(tiny("mpt"))
    assert gives_each_its_own(model, next(iter(prepare(accelerator, packed()))))
    with pytest.raises(ValueError, match="Bloom"):
        prepare(accelerator, packed(), model=tiny("bloom"))


def test_the_trainer_asks_its_model(tmp_path):
    pytest.importorskip("transformers", "5")
    from streamtext.integrations.transformers import Trainer

    model = tiny("mpt")
    args = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to="none")
    expected = model(**next(iter(packed(model=model)))).loss.item()
    assert Trainer(model, args).evaluate(packed())["eval_loss"] == pytest.approx(expected)
    with pytest.raises(ValueError, match="Bloom"):
        Trainer(tiny("bloom"), args).evaluate(packed())


@pytest.mark.filterwarnings("ignore")
def test_lightning_asks_the_model_in_its_module():
    lightning = pytest.importorskip("lightning")
    from streamtext.integrations.lightning import IgnoreFillers

    right = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = tiny("mpt")

        def training_step(self, batch):
            right.append(gives_each_its_own(self.model, batch))
            return self.model(**batch).loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=2, callbacks=[IgnoreFillers()], **quiet
    )
    trainer.fit(Module(), st.DataLoader(packed()))
    assert right == [True, True]


def _buildable(kind, masked):
    for keep in ((), ("head_dim",), ("num_hidden_layers", "num_layers")):
        try:
            model = tiny(kind, masked, keep)
            if all(each.isfinite().all() for each in logits_alone(model)):
                return model
        except Exception:  # each family has its own objections to these sizes
            continue
    return None


def _form_of(batch):
    mask = batch.get("attention_mask")
    if mask is not None:
        return "a mask for each type of layer" if isinstance(mask, dict) else "a mask"
    return "positions and lengths" if "seq_idx" in batch else "positions"


@pytest.mark.thorough
@pytest.mark.timeout(1800)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("masked", [True, False])
def test_every_family_is_right_or_refused(masked):
    from transformers.models.auto import modeling_auto as auto

    kinds = (
        auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES if masked else auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    )
    found = defaultdict(list)
    for kind in kinds:
        if (model := _buildable(kind, masked)) is None:
            found["not buildable"].append(kind)
            continue
        weights = copy.deepcopy(model.state_dict())
        try:
            [batch] = packed(model=model)
        except ValueError:
            batch = None
        if not all(map(torch.equal, weights.values(), model.state_dict().values())):
            found["wrong"].append(kind)
        elif batch is None:
            found["refused"].append(kind)
        else:
            found[_form_of(batch) if gives_each_its_own(model, batch) else "wrong"].append(kind)
    for result, names in found.items():
        print(f"{result}: {len(names)}: {' '.join(names)}")
    usual = (
        {"bert", "roberta"} if masked else {"llama", "mistral", "qwen2", "qwen3", "gemma", "gpt2"}
    )
    assert not found["wrong"]
    assert usual <= set(kinds) - {*found["refused"], *found["not buildable"]}
