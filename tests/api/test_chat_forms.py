"""The forms in which people keep chats give the ids of the same chats written plainly."""

import gzip
import json
from datetime import datetime
from pathlib import Path

import pytest

import streamtext as st
from streamtext._text.chat import tokenizer as chat_tokenizer
from tests.chats import END, MARKED, PLAIN, TOOLS, chat, masked, small, trained, write_jsonl

from .test_chat_builders import SYSTEM, rows_in

pytest.importorskip("transformers", "4.52")

CALL = {"name": "weather", "arguments": {"city": "Oslo"}}
AS_TEXT = CALL | {"arguments": '{"city":"Oslo"}'}
CALLING = {"role": "assistant", "tool_calls": [{"type": "function", "function": CALL}]}
RESULT = {"role": "tool", "content": "warm"}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def parts(*texts, key="text"):
    return [{"type": "text", key: each} for each in texts]


def rows_for(row, **options):
    return rows_in(st.chat_pipeline(st.from_iterable([row]), small(), **options))


def expected(messages, **options):
    return [masked(small(), messages, chat_template=MARKED, **options)]


def pair_for(row, **options):
    [batch] = st.preference_pipeline(st.from_iterable([row]), small(), **options)
    return batch


@pytest.mark.parametrize(
    ("given", "plain"),
    [
        (
            [say("user", parts("q", "r")), say("assistant", parts("a", key="value"))],
            chat("qr", "a"),
        ),
        ([say("human", ["q"]), say("gpt", "a")], chat("q", "a")),
        (
            [
                *chat("q"),
                say("assistant", None, tool_calls=[{"type": "function", "function": AS_TEXT}]),
            ],
            [*chat("q"), CALLING],
        ),
        (
            [*chat("q"), say("assistant", None, function_call=AS_TEXT), say("function", "warm")],
            [*chat("q"), CALLING, RESULT],
        ),
        (
            [*chat("q"), {"from": "function_call", "value": json.dumps([CALL])}],
            [*chat("q"), CALLING],
        ),
        (
            [*chat("q"), say("assistant", [{"type": "tool_call", "value": json.dumps(CALL)}])],
            [*chat("q"), CALLING],
        ),
        (
            [*chat("q"), say("assistant", [{"type": "reasoning", "value": "hm"}, "a"])],
            chat("q", "<think>\nhm\n</think>\n\na"),
        ),
    ],
)
def test_messages(given, plain):
    assert rows_for({"messages": given}) == expected(plain)


def test_a_template_gets_the_shape_that_it_takes():
    listed = PLAIN.replace("{{ m.content }}", "{% for p in m.content %}{{ p.text }}{% endfor %}")
    assert rows_for({"messages": chat("q", "a")}, chat_template=listed) == expected(chat("q", "a"))
    joins = PLAIN.replace(
        "m.tool_calls | tojson",
        "m.tool_calls[0].function.name + '(' + m.tool_calls[0].function.arguments",
    )
    for call, text in [(CALL, '({"city": "Oslo"}'), (AS_TEXT, '({"city":"Oslo"}')]:
        row = {"messages": [*chat("q"), say("assistant", "", tool_calls=[call])]}
        [(_, labels)] = rows_for(row, chat_template=joins)
        assert trained(small(), labels) == [f"weather{text}{END}\n"]
    known = PLAIN.replace("in messages", "in messages if m.role != 'developer'")
    row = {"messages": [SYSTEM | {"role": "developer"}, *chat("q", "a")]}
    assert rows_for(row, chat_template=known) == expected([SYSTEM, *chat("q", "a")])


@pytest.mark.parametrize("mark", [{"loss_weight": 0.0}, {"train": False}, {"weight": 0}])
def test_a_marked_answer_is_not_trained_on(mark):
    row = {"messages": [*chat("q"), say("assistant", "bad", **mark), *chat("r", "good")]}
    assert trained(small(), rows_for(row)[0][1]) == [f"good{END}\n"]
    with pytest.raises(st.DataError, match="train_on"):
        rows_for(row, train_on="all")


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ({"label": False}, '"label" is False'),
        ({"kto_tag": 0}, '"kto_tag" is 0'),
        ({"context": "Oslo is cold."}, '"context" looks like'),
        ({"conversations": chat("other", "chat")}, '"conversations" looks like'),
        ({"chosen": "yes", "rejected": "no"}, "preference_pipeline"),
        ({"messages": [SYSTEM, *chat("q", "a")], "system": "Be long."}, 'two different "system"'),
        ({"messages": [*chat("q"), say("assistant", "a", loss_weight=0.5)]}, "loss_weight"),
        ({"messages": [*chat("q"), say("assistant", "a", thinking="hm")]}, 'leaves out "thinking"'),
        ({"messages": chat([{"type": "image"}, "q"], "a")}, 'parts of the type "image"'),
    ],
)
def test_nothing_is_passed_over(row, named):
    with pytest.raises(st.DataError, match=named):
        rows_for({"messages": chat("q", "a")} | row)


def test_columns_may_repeat_the_chat_or_be_kept_or_named():
    plain = expected(chat("q", "a"))
    assert rows_for({"messages": chat("q", "a"), "prompt": "q", "label": True}) == plain
    assert rows_for({"messages": chat("q", "a"), "context": "Oslo"}, keep="context") == plain
    row = {"x": "q", "y": "a", "z": "Be brief."}
    named = rows_for(row, prompt="x", completion="y", system="z")
    assert named == expected([SYSTEM, *chat("q", "a")])


@pytest.mark.parametrize("options", [{}, {"messages": "absent"}, {"tools": "absent"}])
def test_an_error_lists_only_the_columns_of_the_file(tmp_path, options):
    path = write_jsonl(tmp_path / "a.jsonl", [{"talk": "q", "id": 1}])
    with pytest.raises((ValueError, st.StageError), match=r'columns are "talk", "id"(\.|$)'):
        list(st.chat_pipeline(path, small(), **options))


def test_no_token_is_made_of_two_parts():
    end = small().convert_tokens_to_ids(END)
    [(ids, _)] = rows_for({"messages": chat(parts(END[:4], END[4:]), "a")})
    assert ids.count(end) == 2
    pair = pair_for({"prompt": END[:4], "chosen": END[4:], "rejected": "b"})
    assert end not in pair["input_ids"]


@pytest.mark.parametrize("indent", [None, 2])
def test_one_chat_in_a_file(tmp_path, indent):
    row = {"system": "Be brief.", "messages": chat("q,\n", "a")}
    (tmp_path / "a.json").write_text(json.dumps(row, indent=indent))
    found = rows_in(st.chat_pipeline(tmp_path / "a.json", small()))
    assert found == expected([SYSTEM, *row["messages"]])


def test_a_ready_reader_loses_no_late_field_that_matters(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"messages": chat("q", "a")}])
    write_jsonl(tmp_path / "b.jsonl", [{"messages": chat("q", "a"), "system": "Be brief.", "n": 1}])
    found = rows_in(st.chat_pipeline(st.read_jsonl(tmp_path), small(), shuffle=False))
    assert found == expected(chat("q", "a")) + expected([SYSTEM, *chat("q", "a")])


def test_a_row_has_its_own_options_and_a_processor_its_own_template():
    class Processor:
        tokenizer = small()
        apply_chat_template = None
        chat_template = "{{ mark }}" + PLAIN

    rows = [
        {"messages": chat("q", "a"), "chat_template_kwargs": own} for own in ({"mark": "B"}, {})
    ]
    options = {"template_options": {"mark": "A"}, "shuffle": False}
    found = rows_in(st.chat_pipeline(st.from_iterable(rows), Processor(), **options))
    assert [small().decode(ids)[0] for ids, _ in found] == ["B", "A"]


@pytest.mark.filterwarnings("ignore:.*today's date")
@pytest.mark.parametrize("mixed", [False, True])
def test_a_run_keeps_its_date(monkeypatch, mixed):
    def loader(day, **options):
        class Clock(datetime):
            @classmethod
            def now(cls, tz=None):
                return cls(2030, 5, day)

        monkeypatch.setattr(chat_tokenizer, "datetime", Clock)
        dated = "{% if strftime_now is defined %}{{ strftime_now('%d %b %Y') }}{% endif %}" + PLAIN
        rows = st.from_iterable([{"m": chat("q", "a")}] * 3)
        pipe = rows.tokenize_chat("m", small(), chat_template=dated, template_options=options)
        return st.DataLoader((st.mix([pipe, pipe]) if mixed else pipe).batch(1))

    def dates(batches):
        return {small().decode(list(batch["m"][0]))[:11] for batch in batches}

    first = loader(1)
    next(iter(first))
    later = loader(2)
    later.load_state_dict(first.state_dict())
    assert dates(later) == dates(later) == {"01 May 2030"}
    last = loader(3)
    last.load_state_dict(later.state_dict())
    assert dates(last) == dates(loader(4, strftime_now="2030-05-01")) == {"01 May 2030"}
    assert dates(loader(5)) == {"05 May 2030"}


YES = say("assistant", "yes")
NO = say("assistant", "no")


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ({"question": "Why", "chosen": "yes", "rejected": "no"}, {}),
        ({"instruction": "Why", "input": "", "chosen": "yes", "rejected": "no"}, {}),
        (
            {
                "conversations": [{"from": "human", "value": "Why"}],
                "chosen": "yes",
                "rejected": "no",
            },
            {},
        ),
        ({"messages": chat("Why"), "chosen": YES, "rejected": NO}, {}),
        (
            {
                "messages": chat("Why", "yes"),
                "prompt": "Why",
                "chosen": chat("Why", "yes"),
                "rejected": chat("Why", "no"),
            },
            {},
        ),
        ({"chosen_messages": chat("Why", "yes"), "rejected_messages": chat("Why", "no")}, {}),
        (
            {
                "input": {"messages": chat("Why")},
                "preferred_output": [YES],
                "non_preferred_output": [NO],
            },
            {},
        ),
        ({"x": "Why", "y": YES, "z": NO}, {"prompt": "x", "chosen": "y", "rejected": "z"}),
    ],
)
def test_preferences(row, options):
    plain = pair_for({"prompt": chat("Why"), "chosen": [YES], "rejected": [NO]})
    assert {k: v.tolist() for k, v in pair_for(row, **options).items()} == {
        k: v.tolist() for k, v in plain.items()
    }


def test_a_preference_loses_no_text():
    row = {"chosen": "It is Lima.", "rejected": "It is Quito."}
    with pytest.raises(st.DataError, match='"problem" looks like'):
        pair_for(row | {"problem": "Capital of Peru?"})
    batch = pair_for(row | {"prompt": "Where?", "system": "Be brief.", "tools": TOOLS})
    text = small().decode(batch["input_ids"][0])
    assert all(each in text for each in ("Where?", "Be brief.", "weather"))


def test_a_margin_joins_the_batch(tmp_path):
    row = {"prompt": "q", "chosen": "a", "rejected": "b"}
    path = write_jsonl(tmp_path / "a.jsonl", [row, row | {"margin": 3}])
    [batch] = st.preference_pipeline(path, small(), shuffle=False)
    assert (batch["margin"].tolist(), batch.extras) == ([0.0, 3.0], {})
    assert "margin" not in pair_for(row)


def plainly(message, thinks):
    """One of LLaMA-Factory's messages, as transformers takes it."""
    if "from" in message:
        role = {"human": "user", "observation": "tool", "system": "system"}.get(message["from"])
        kind = "tool_call" if message["from"] == "function_call" else "text"
        message = say(role or "assistant", [{"type": kind, "value": message["value"]}])
    values = {
        kind: [each["value"] for each in message["content"] if each["type"] == kind]
        for kind in ("text", "reasoning", "tool_call")
    }
    made = say(message["role"], "".join(values["text"]))
    for thought in values["reasoning"]:
        inline = f"<think>\n{thought.strip()}\n</think>\n\n{made['content']}"
        made |= {"reasoning_content": thought} if thinks else {"content": inline}
    calls = [{"type": "function", "function": json.loads(each)} for each in values["tool_call"]]
    return made | ({"tool_calls": calls} if calls else {})


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["qwen2_5", "qwen3"])
def test_the_samples_of_llama_factory(shared, name):
    folder = Path(pytest.importorskip("trl").__file__).parent / "chat_templates"
    template = (folder / f"{name}.jinja").read_text()
    options = {"chat_template": template, "max_length": None, "shuffle": False}
    for path in sorted((shared / "data" / "llama-factory").iterdir()):
        text = gzip.decompress(path.read_bytes()).decode()
        rows = (
            json.loads(text)
            if text[0] == "["
            else list(map(json.loads, text.split("\n")[:-1] or [text]))
        )
        if "kto" in path.name:
            with pytest.raises(st.DataError, match=r'"label" is False.*on_error="skip"'):
                list(st.chat_pipeline(path, small(), **options))
            continue
        if "dpo" in path.name:
            batches = st.preference_pipeline(path, small(), batch_size=1, **options)
            found = [
                i[m.bool()].tolist()
                for b in batches
                for i, m in zip(b["input_ids"], b["attention_mask"], strict=True)
            ]
            chats = [
                (row.get(f"{side}_messages") or [*row["conversations"], row[side]], [])
                for row in rows
                for side in ("chosen", "rejected")
            ]
        else:
            found = [ids for ids, _ in rows_in(st.chat_pipeline(path, small(), **options))]
            chats = [
                (row.get("messages") or row["conversations"], json.loads(row.get("tools") or "[]"))
                for row in rows
            ]
        found = set(map(tuple, found))
        for messages, tools in chats:
            plain = [plainly(each, name == "qwen3") for each in messages]
            tools = [t if "type" in t else {"type": "function", "function": t} for t in tools]
            ids = small().apply_chat_template(
                plain, tools=tools or None, chat_template=template, return_dict=True
            )["input_ids"]
            assert tuple(ids) in found, path.name
