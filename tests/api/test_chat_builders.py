import json
import runpy

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers

import streamtext as st
from tests.chats import (
    END,
    MARKED,
    TOOLS,
    call,
    chat,
    masked,
    random_chats,
    small,
    trained,
    write_jsonl,
)
from tests.support import ROOT, SAMPLES

pytest.importorskip("transformers", "4.52")

SYSTEM = {"role": "system", "content": "Be brief."}
SHARED = [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]


def rows_in(pipe):
    return [
        (ids[real].tolist(), labels[real].tolist())
        for batch in pipe
        for ids, labels, real in zip(
            batch["input_ids"], batch["labels"], batch["attention_mask"].bool(), strict=True
        )
    ]


def test_every_form(tmp_path):
    forms = [
        ({"messages": chat("q", "a")}, chat("q", "a")),
        ({"conversations": SHARED, "system": "Be brief."}, [SYSTEM, *chat("q", "a")]),
        ({"prompt": "q", "completion": "a"}, chat("q", "a")),
        ({"prompt": chat("q"), "completion": chat("q", "a")[1:]}, chat("q", "a")),
        ({"instruction": "q", "input": "", "output": "a"}, chat("q", "a")),
        ({"instruction": "q", "input": "x", "output": 12}, chat("q\n\nx", "12")),
        ({"instruction": "r", "output": "b", "history": [["q", "a"]]}, chat(*"qarb")),
    ]
    path = write_jsonl(tmp_path / "a.jsonl", [row for row, _ in forms])
    expected = [masked(small(), messages, chat_template=MARKED) for _, messages in forms]
    assert rows_in(st.chat_pipeline(path, small(), shuffle=False)) == expected
    (tmp_path / "a.csv").write_text("Instruction,input,Output,id\nq,,a,7\n")
    pipe = st.chat_pipeline(tmp_path / "a.csv", small(), keep="id")
    assert (rows_in(pipe), next(iter(pipe)).extras) == (expected[:1], {"id": ["7"]})


def test_a_form_or_tools_may_come_late(tmp_path, recwarn):
    write_jsonl(tmp_path / "a.jsonl", [{"messages": chat("q", "a")}])
    write_jsonl(tmp_path / "b.jsonl", [{"conversations": SHARED, "tools": TOOLS}])
    expected = [masked(small(), chat(*"qa"), tools=t, chat_template=MARKED) for t in (None, TOOLS)]
    assert rows_in(st.chat_pipeline(tmp_path, small(), shuffle=False)) == expected
    assert not recwarn


def test_a_prompt_is_not_trained_on_and_tools_are_found():
    row = {"prompt": chat(*"qar"), "completion": "b", "tools": TOOLS}
    [(ids, labels)] = rows_in(st.chat_pipeline(st.from_iterable([row]), small()))
    assert ids == masked(small(), chat(*"qarb"), tools=TOOLS, chat_template=MARKED)[0]
    assert trained(small(), labels) == [f"b{END}\n"]


@pytest.mark.parametrize("kind", ["parquet", "frame"])
def test_a_call_does_not_take_the_arguments_of_its_neighbours(kind, tmp_path):
    chats = [
        [*chat("q"), {"role": "assistant", "content": "", "tool_calls": call(**arguments)}]
        for arguments in ({"city": "Oslo"}, {"days": 2}, {})
    ]
    tools = [[{"name": "f", "parameters": {name: {"type": "string"}}}] for name in "abc"]
    columns, source = {"messages": chats, "tools": tools}, tmp_path / "a.parquet"
    pq.write_table(pa.table(columns), source)
    source = source if kind == "parquet" else pytest.importorskip("pandas").DataFrame(columns)
    assert rows_in(st.chat_pipeline(source, small(), shuffle=False)) == [
        masked(small(), messages, tools=own, chat_template=MARKED)
        for messages, own in zip(chats, tools, strict=True)
    ]


@pytest.mark.parametrize(
    ("builder", "row", "remedy"),
    [
        (st.chat_pipeline, {"question": "q", "output": "a"}, '"instruction"'),
        (st.preference_pipeline, {"asked": "q", "chosen": "a", "rejected": "b"}, '"prompt"'),
    ],
)
def test_an_answer_is_not_trained_on_without_its_question(builder, row, remedy):
    with pytest.raises(ValueError, match=f"row 1: .*{remedy}"):
        list(builder(st.from_iterable([row]), small()))


@pytest.mark.parametrize(("prompt", "start"), [(1, 1), (2, 0), (2, 2)])
def test_a_preference_has_its_prompt_once(prompt, start):
    sides = {"chosen": [SYSTEM, *chat("q", "a")], "rejected": [SYSTEM, *chat("q", "b")]}
    row = {"prompt": sides["chosen"][:prompt]} | {k: v[start:] for k, v in sides.items()}
    [batch] = st.preference_pipeline(st.from_iterable([row]), small())
    expected = [masked(small(), each, chat_template=MARKED)[0] for each in sides.values()]
    assert batch["input_ids"].tolist() == expected


def test_rows_without_a_chat(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"talk": chat("q", "a")}])
    assert len(rows_in(st.chat_pipeline(path, small(), messages="talk"))) == 1
    with pytest.raises(ValueError, match="messages="):
        list(st.chat_pipeline(path, small()))
    with pytest.raises(ValueError, match="row 1: the record has no chat"):
        list(st.chat_pipeline(st.from_iterable(iter([{"talk": "a"}])), small()))


def test_max_tokens_bounds_a_batch():
    rows = st.from_iterable([{"messages": each} for each in random_chats(60)])
    for pack in (False, True):
        pipe = st.chat_pipeline(rows, small(), max_length=200, max_tokens=700, pack=pack)
        assert 500 < max(batch["input_ids"].numel() for batch in pipe) <= 700


@torch.no_grad()
def test_a_packed_batch_has_the_loss_of_its_chats():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(small()), num_hidden_layers=2, initializer_range=0.3, **sizes
    )
    model, chats = transformers.LlamaForCausalLM(config), random_chats(12)
    rows = st.from_iterable([{"messages": each} for each in chats])
    [batch] = st.chat_pipeline(rows, small(), max_length=512, batch_size=12, pack=True)
    assert len(batch["input_ids"]) < len(chats) / 2
    total = count = 0
    for messages in chats:
        ids, labels = torch.tensor(masked(small(), messages, chat_template=MARKED))[:, None]
        own = int((labels != -100).sum())
        total, count = total + model(ids, labels=labels).loss.item() * own, count + own
    assert model(**batch).loss.item() == pytest.approx(total / count, rel=1e-5)


PREFERENCES = {
    "text": {"prompt": "the team", "chosen": " won today", "rejected": " lost<|endoftext|>"},
    "text with the prompt in it": {"chosen": "the team won", "rejected": "the team lost again"},
    "messages": {
        "prompt": chat("one", "two", "three"),
        "chosen": chat("", "yes")[1:],
        "rejected": chat("", "not at all")[1:],
    },
    "whole chats": {"chosen": chat("one", "yes"), "rejected": chat("one", "not at all")},
}


@pytest.mark.parametrize("form", PREFERENCES)
def test_preferences_are_what_trl_makes(form, tmp_path):
    trl, datasets = pytest.importorskip("trl"), pytest.importorskip("datasets")
    longer = {
        k: v + v[-1:] if k == "chosen" and type(v) is str else v
        for k, v in PREFERENCES[form].items()
    }
    rows = [PREFERENCES[form], longer]
    config = transformers.LlamaConfig(
        vocab_size=len(small()), hidden_size=8, num_attention_heads=1, num_hidden_layers=1
    )
    theirs = trl.DPOTrainer(
        *(transformers.LlamaForCausalLM(config) for _ in range(2)),
        args=trl.DPOConfig(str(tmp_path), report_to="none", use_cpu=True, bf16=False),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=small(),
    )
    expected = theirs.data_collator(list(theirs.train_dataset))
    [batch] = st.preference_pipeline(st.from_iterable(rows), small(), shuffle=False)
    assert {k: v.tolist() for k, v in batch.items()} == {k: v.tolist() for k, v in expected.items()}


def test_a_preference_is_dropped_whole():
    rows = [
        {"prompt": "q", "chosen": chat("q", "a"), "rejected": chat("q", "b " * n), "n": n}
        for n in (1, 50)
    ]
    options = {"max_length": 30, "overlong": "drop", "keep": "n"}
    loader = st.DataLoader(st.preference_pipeline(st.from_iterable(rows), small(), **options))
    [batch] = loader
    assert (len(batch["input_ids"]), batch.extras["n"].tolist()) == (2, [1])
    assert loader.stats.rows_dropped == 1


@pytest.mark.thorough
def test_the_program_trains_and_resumes(tmp_path):
    config = transformers.LlamaConfig(
        vocab_size=len(small()), hidden_size=8, num_attention_heads=1, num_hidden_layers=1
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "tiny")
    small().save_pretrained(tmp_path / "tiny")
    main, steps = runpy.run_path(str(ROOT / "pipelines/chat.py"))["main"], []
    for epochs in ("1", "2"):
        paths = map(str, [SAMPLES / "chats.jsonl", tmp_path / "run", "--model", tmp_path / "tiny"])
        main([*paths, "--epochs", epochs])
        [state] = (tmp_path / "run").glob("checkpoint-*/trainer_state.json")
        steps.append([each["step"] for each in json.loads(state.read_text())["log_history"]])
    assert steps[1] == list(range(1, 2 * len(steps[0]) + 1))
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "run").chat_template
