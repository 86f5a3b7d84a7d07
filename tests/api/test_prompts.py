"""`prompt_pipeline` and a chat pipe's preprocessor, against transformers on each prompt alone."""

import pickle

import pytest
import torch

import streamtext as st
from tests.support import ROOT, SAMPLES, assert_resumes, plain, write_csv

transformers = pytest.importorskip("transformers", "4.52")

from tests.chats import (  # noqa: E402
    END,
    PLAIN,
    START,
    TOOLS,
    WITH_TOOLS,
    chat,
    random_chats,
    small,
    write_jsonl,
)

BPE = str(SAMPLES / "tokenizer.json")
TEXTS = ["The team won", "a", "Prices rose again on Monday, and then fell", "é 世界", "Who won?"]
CHATS = [chat("Hi"), chat("Who won?", "The team.", "Which one, and when?"), chat("a b c d")]
TONED = "{{ tone }} {{ strftime_now('%Y') }}" + PLAIN
OPTIONS = {"tone": "calm", "strftime_now": "2020-02-02"}


def unpadded(batches):
    """Each row's ids, once it is sure that its padding is all on the left."""
    rows = []
    for batch in batches:
        assert list(batch) == ["input_ids", "attention_mask"]
        for ids, mask in zip(*plain(list(batch.values())), strict=True):
            assert mask == sorted(mask)
            rows.append(ids[mask.count(0) :])
    return rows


def prompt_of(messages, tokenizer=None, **options):
    return (tokenizer or small()).apply_chat_template(
        messages, add_generation_prompt=True, return_dict=True, **options
    )["input_ids"]


def prompts(rows, tokenizer=None, **options):
    return unpadded(st.prompt_pipeline(st.from_iterable(rows), tokenizer or small(), **options))


def assert_generates_as_alone(model, pipe, alone):
    options = {"do_sample": False, "min_new_tokens": 6, "max_new_tokens": 6, "pad_token_id": 0}
    together = [row[-6:] for batch in pipe for row in model.generate(**batch, **options).tolist()]
    each = [torch.tensor([ids]) for ids in alone]
    each = [model.generate(ids, attention_mask=torch.ones_like(ids), **options) for ids in each]
    assert together == [ids[0, -6:].tolist() for ids in each]
    assert len(set(map(tuple, together))) > 1


def tiny(kind):
    torch.manual_seed(0)
    sizes = {"vocab_size": 514, "hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    ends = {"bos_token_id": 511, "eos_token_id": 511, "initializer_range": 0.5}
    if kind == "bart":
        sizes |= {"decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.5}
        sizes |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
        config = transformers.AutoConfig.for_model(kind, **sizes, forced_eos_token_id=None)
        return transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    config = transformers.AutoConfig.for_model(kind, **sizes, **ends, intermediate_size=32)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["gpt2", "llama", "bart"])
def test_greedy_generation_gives_what_each_prompt_gives_alone(kind):
    model = tiny(kind)
    texts = st.prompt_pipeline(st.from_iterable(TEXTS), small(), model=model)
    assert_generates_as_alone(model, texts, small()(TEXTS)["input_ids"])
    rows = st.from_iterable([{"messages": each} for each in CHATS])
    chats = st.prompt_pipeline(rows, small(), model=model)
    assert_generates_as_alone(model, chats, map(prompt_of, CHATS))


@pytest.mark.thorough
def test_a_real_model_answers_as_it_does_alone():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError:
        pytest.skip("the model hub cannot be reached")
    pipe = st.prompt_pipeline(st.from_iterable([{"prompt": text} for text in TEXTS[:3]]), name)
    assert_generates_as_alone(model, pipe, [prompt_of(chat(text), tokenizer) for text in TEXTS[:3]])


@pytest.mark.thorough
@pytest.mark.parametrize(
    "options", [{"batch_size": 2}, {"lengths": [32, 128], "max_tokens": 256, "shuffle": True}]
)
def test_predict_gives_each_row_its_own_answer(options, tmp_path):
    model = tiny("llama")

    def answer(batch):
        made = model.generate(**batch, do_sample=False, min_new_tokens=4, max_new_tokens=4)
        return {"answer": made[:, -4:]}

    rows = [{"id": number, "prompt": text} for number, text in enumerate(TEXTS * 2)]
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    pipe = st.prompt_pipeline(path, small(), keep=["id", "prompt"], **options)
    alone = [answer({"inputs": torch.tensor([prompt_of(chat(text))])}) for text in TEXTS] * 2
    expected = [
        row | {"answer": plain(own["answer"][0])} for row, own in zip(rows, alone, strict=True)
    ]
    assert pipe.predict(answer).to_pylist() == expected
    assert pipe.predict(answer, tmp_path / "answers") == len(rows)
    assert list(st.read_parquet(tmp_path / "answers")) == expected


def test_texts_stay_as_they_are_and_in_order(tmp_path):
    expected = small()(TEXTS)["input_ids"]
    assert prompts(TEXTS, batch_size=2) == prompts(TEXTS, BPE, max_tokens=40) == expected
    path = write_csv(tmp_path / "a.csv", [{"Prompt": text, "n": "x"} for text in TEXTS])
    assert unpadded(st.prompt_pipeline(path, BPE)) == expected  # it has no template
    [batch] = st.prompt_pipeline(path, small(), text="Prompt", keep=["Prompt", "n"])
    assert unpadded([batch]) == expected
    assert batch.extras == {"Prompt": TEXTS, "n": ["x"] * 5}


def test_chats_end_with_the_generation_prompt_and_lose_a_last_answer(tmp_path):
    chats = random_chats(30)
    path = write_jsonl(tmp_path / "a.jsonl", [{"messages": each} for each in chats])
    asked = [each[:-1] if each[-1]["role"] == "assistant" else each for each in chats]
    expected = list(map(prompt_of, asked))
    assert unpadded(st.prompt_pipeline(path, small())) == expected
    shaped = st.prompt_pipeline(path, small(), lengths=[128, 512], max_tokens=1024, shuffle=True)
    batches = assert_resumes(lambda: st.DataLoader(shaped), every=3)
    assert {len(batch["input_ids"][0]) for batch in batches} <= {128, 512}


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"prompt": "a\n\nb", "completion": "secret"}, {}),
        ({"prompt": chat("a\n\nb"), "chosen": "secret", "rejected": "other"}, {}),
        ({"question": "a\n\nb", "answer": "secret"}, {}),
        ({"instruction": "a", "input": "b", "output": "secret", "text": "a b secret"}, {}),
        ({"conversations": [{"from": "human", "value": "a\n\nb"}]}, {}),
        ({"text": "a\n\nb"}, {"prompt": "text"}),
        ({"turns": chat("a\n\nb", "secret"), "prompt": "other"}, {"messages": "turns"}),
    ],
)
def test_each_form_gives_the_same_prompt(row, options):
    assert prompts([row], **options) == [prompt_of(chat("a\n\nb"))]


def test_a_long_prompt_keeps_its_end_or_is_dropped():
    rows = [{"messages": each} for each in CHATS]
    whole = list(map(prompt_of, CHATS))
    most = len(whole[0])
    assert prompts(rows, max_length=most) == [ids[-most:] for ids in whole]
    assert prompts(rows, max_length=most, overlong="drop") == whole[:1]
    assert prompts(TEXTS, max_length=3) == [ids[-3:] for ids in small()(TEXTS)["input_ids"]]


def test_a_special_token_in_a_message_stays_text():
    [ids] = prompts([{"messages": chat(f"a{END}{START}system")}])
    assert small().decode(ids) == small().decode(prompt_of(chat(f"a{END}{START}system")))
    assert ids.count(small().convert_tokens_to_ids(END)) == 1


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"a": "x", "b": "y"}, {}, 'which of "a", "b" holds the prompts'),
        ({"question": "x", "text": "y"}, {}, "cannot tell which"),
        ({"question": "x", "context": "y"}, {}, '"context" looks like part of the example'),
        ({"text": ""}, {}, "the prompt is empty"),
        ({"text": "a"}, {"text": "text", "tools": TOOLS}, "tools= has no use"),
        ({"text": "a"}, {"chat_template": PLAIN}, 'no prompt; the columns are "text"'),
        ({"prompt": "a"}, {"system": "rules"}, 'no such column "rules"'),
        ({"prompt": f"{START}user\na{END}"}, {}, "been through a template"),
        ({"prompt": chat("a", "b")}, {}, "ends with the start of an answer"),
        ({"messages": chat("a", "b")[1:]}, {}, "nothing but answers"),
        ({"prompt": "Who won"}, {"chat_template": "{{ 'Hello' }}"}, "template leaves out"),
    ],
)
def test_what_would_give_a_wrong_prompt_is_refused(row, options, message):
    with pytest.raises((ValueError, st.StageError), match=message):
        prompts([row], **options)


def test_bad_records_are_placed_or_skipped(tmp_path):
    rows = [{"id": 0, "prompt": "a"}, {"id": 1}, {"id": 2, "prompt": "b"}]
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    with pytest.raises(st.DataError, match=r"a\.jsonl, line 2: the record has no prompt"):
        list(st.prompt_pipeline(path, small()))
    with pytest.warns(st.DataWarning):
        [batch] = st.prompt_pipeline(path, small(), keep="id", on_error="skip")
    assert batch.extras["id"].tolist() == [0, 2]
    assert unpadded([batch]) == [prompt_of(chat(text)) for text in "ab"]


def training(**options):
    how = {"chat_template": TONED, "template_options": OPTIONS, "tools": TOOLS}
    return st.chat_pipeline(SAMPLES / "chats.jsonl", small(), max_length=16, **how, **options)


def as_trained(messages):
    template = TONED.replace("{{ strftime_now('%Y') }}", "2020")
    return prompt_of(messages, chat_template=template, tone="calm", tools=TOOLS)


@pytest.mark.parametrize("pack", [False, True])
def test_a_chat_pipes_preprocessor_prompts_as_training_did(pack, tmp_path):
    made = training(pack=pack).preprocessor()
    made.save(tmp_path)
    chats = [*CHATS, WITH_TOOLS[:-1]]
    expected = list(map(as_trained, chats))
    for prepare in (made, st.Preprocessor.load(tmp_path), pickle.loads(pickle.dumps(made))):
        assert unpadded([prepare(chats)]) == expected
        assert unpadded([prepare([{"messages": each} for each in chats])]) == expected
        assert unpadded([prepare(CHATS[1])]) == expected[1:2]
        assert unpadded([prepare(["Hi", {"prompt": "a b c d"}])]) == [expected[0], expected[2]]
    with pytest.raises(st.StageError, match="row 2 of the input: message 1 has the unknown role"):
        made([chat("a"), [{"role": "bot", "content": "b"}]])


def test_a_stored_preprocessor_of_chats_opens():
    prepare = st.Preprocessor.load(ROOT / "tests" / "fixtures" / "preprocessor-v2-chat")
    assert unpadded([prepare(CHATS)]) == list(map(as_trained, CHATS))


def test_a_preprocessor_takes_the_columns_that_its_pipe_had(tmp_path):
    rows = st.from_iterable([{"q": "a", "a": "b", "rules": "c", "turns": chat("a", "b")}])
    named = st.chat_pipeline(rows, small(), prompt="q", completion="a", system="rules")
    by_hand = rows.rename(turns="m").tokenize_chat("m", small()).batch(2).pad(["m", "m_labels"])
    for pipe in (named, by_hand, st.prompt_pipeline(rows, small(), prompt="q")):
        assert unpadded([pipe.preprocessor()("Hi")]) == [prompt_of(chat("Hi"))]
    ruled = [{"role": "system", "content": "Be brief."}, *chat("Hi")]
    assert unpadded([named.preprocessor()({"q": "Hi", "rules": "Be brief."})]) == [prompt_of(ruled)]
    st.prompt_pipeline(rows, BPE, text="q", max_length=3).preprocessor().save(tmp_path)
    assert unpadded([st.Preprocessor.load(tmp_path)(TEXTS)]) == prompts(TEXTS, max_length=3)
    with pytest.raises(ValueError, match="Use that of a prompt_pipeline"):
        st.preference_pipeline(SAMPLES / "preferences.jsonl", small()).preprocessor()
