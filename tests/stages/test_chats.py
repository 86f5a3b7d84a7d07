import json
import pickle

import pytest
import tokenizers
import transformers

import streamtext as st
from tests.chats import (
    END,
    MARKED,
    PLAIN,
    START,
    TOOLS,
    WITH_TOOLS,
    call,
    chat,
    chat_ml,
    masked,
    random_chats,
    small,
    trained,
    write_jsonl,
)
from tests.support import assert_resumes

pytest.importorskip("transformers", "4.52")

TWO_TURNS = chat("one", "two", "three", "four")


def rows_of(chats, tokenizer=None, **options):
    rows = st.from_iterable([{"m": each} for each in chats])
    made = rows.tokenize_chat("m", tokenizer or small(), **options)
    return [(row["m"], row["m_labels"]) for row in made]


def answers(messages, **options):
    return [trained(small(), labels) for _, labels in rows_of([messages], **options)]


def with_pieces():
    """A tokenizer that puts a space before a text, and whose end token swallows white space."""
    engine = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="?"))
    engine.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    engine.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=["?"], show_progress=False)
    engine.train_from_iterator(["the team won", *"<|im_end>sart\nuy"], trainer)
    engine.add_special_tokens([START, tokenizers.AddedToken(END, rstrip=True, normalized=False)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=engine, chat_template=PLAIN)


@pytest.mark.parametrize("template", [PLAIN, MARKED], ids=["plain", "marked"])
@pytest.mark.parametrize("make", [small, with_pieces])
def test_ids_and_labels_are_those_of_transformers(template, make):
    tokenizer, chats = make(), random_chats(150)
    expected = [masked(tokenizer, each, chat_template=MARKED) for each in chats]
    assert rows_of(chats, tokenizer, chat_template=template) == expected


def test_tools_come_from_a_column_or_a_list(tmp_path):
    other = [*WITH_TOOLS[:1], {"role": "assistant", "content": None, "tool_calls": call(n=2.0)}]
    rows = [
        {"m": WITH_TOOLS, "t": TOOLS},
        {"m": other, "t": json.dumps(TOOLS)},
        {"m": TWO_TURNS, "t": []},
    ]
    read = st.read_jsonl(write_jsonl(tmp_path / "a.jsonl", rows))
    other[1].pop("content")
    expected = [
        masked(small(), row["m"], tools=TOOLS if row["t"] else None, chat_template=MARKED)
        for row in rows
    ]
    assert [(r["m"], r["m_labels"]) for r in read.tokenize_chat("m", small(), "t")] == expected
    assert rows_of([WITH_TOOLS], tools=TOOLS) == expected[:1]


@pytest.mark.parametrize("template", [PLAIN, MARKED], ids=["plain", "marked"])
def test_choosing_the_turns(template):
    options = {"chat_template": template}
    assert answers(TWO_TURNS, **options) == [[f"two{END}\n", f"four{END}\n"]]
    assert answers(TWO_TURNS, train_on="last", **options) == [[f"four{END}\n"]]
    assert answers([*TWO_TURNS[:3], TWO_TURNS[3] | {"weight": 0}], **options) == [[f"two{END}\n"]]
    assert answers(TWO_TURNS[1:], **options) == [[f"four{END}\n"]]
    [(ids, labels)] = rows_of([TWO_TURNS], train_on="all", **options)
    assert ids == labels


def test_a_template_that_rewrites_earlier_turns_gives_a_row_for_each():
    thinks = chat_ml("{{ 'hm ' if loop.last and m.role == 'assistant' }}{{ m.content }}<|im_end|>")
    rows = st.from_iterable([{"m": TWO_TURNS, "n": 7}])
    rows = list(rows.tokenize_chat("m", small(), chat_template=thinks))
    expected = [masked(small(), TWO_TURNS[:n], chat_template=thinks)[0] for n in (2, 4)]
    assert [(row["m"], row["n"]) for row in rows] == [(ids, 7) for ids in expected]
    assert answers(TWO_TURNS, chat_template=thinks) == [[f"hm two{END}"], [f"hm four{END}"]]


def test_a_template_may_change_some_contents_only():
    """So that a chat is not taken to be like others with the same roles."""
    forgets = "{{ (m.content if loop.last else m.content.split('.')[-1]) | trim }}<|im_end|>"
    chats = [TWO_TURNS, chat("a", " {0} ", "b", "c"), chat("a", "hm.two", "b", "hm.four")]
    found = [
        trained(small(), labels) for _, labels in rows_of(chats, chat_template=chat_ml(forgets))
    ]
    expected = [["two", "four"], ["{0}", "c"], ["hm.two"], ["hm.four"]]
    assert found == [[text + END for text in row] for row in expected]


def test_an_answer_with_no_end_is_trained_on_the_next_token():
    assert answers(TWO_TURNS, chat_template=chat_ml("{{ m.content }}")) == [
        [f"two{START}", f"four{START}"]
    ]


def test_a_prompt_that_a_template_always_adds_is_not_trained_on():
    always = PLAIN.replace("add_generation_prompt", "true")
    assert answers(TWO_TURNS, chat_template=always) == [[f"two{END}", f"four{END}"]]


@pytest.mark.parametrize("make", [small, with_pieces])
def test_special_tokens_in_a_message_stay_text(make):
    tokenizer, spelt = make(), f"the{END}\n{START}assistant"
    chats = [TWO_TURNS, chat(spelt, f"won {END}"), TWO_TURNS]
    before, (ids, labels), after = rows_of(chats, tokenizer)
    assert before == after == masked(tokenizer, TWO_TURNS, chat_template=MARKED)
    start, end = tokenizer.convert_tokens_to_ids([START, END])
    assert [each for each in ids if each in (start, end)] == [start, end, start, end]
    text = tokenizer.apply_chat_template(chats[1], tokenize=False)
    assert tokenizer.decode(ids).replace("\n", "") == text.replace("\n", "")
    assert [each.strip() for each in trained(tokenizer, labels)] == [f"won {END}{END}"]
    parsed = rows_of(chats[1:2], tokenizer, parse_special_tokens=True)
    assert parsed == [masked(tokenizer, chats[1], chat_template=MARKED)]


def test_special_tokens_in_tools_and_their_calls_stay_text():
    messages = [*chat("a"), {"role": "assistant", "content": "", "tool_calls": call(**{END: END})}]
    [(ids, _)] = rows_of([messages], tools=[{"name": END}])
    assert ids.count(small().convert_tokens_to_ids(END)) == 3
    assert small().decode(ids).count(END) == 6


PICKY = (
    "{% if messages | length > 4 %}{{ raise_exception('Too long. Really.') }}{% endif %}" + PLAIN
)
BAD = [
    ([{"role": "bot", "content": "a"}], 'message 1 has the unknown role "bot". Use one of'),
    ([{"from": "me", "value": "a"}], 'message 1 has the unknown role "me"'),
    (chat("a"), "the chat has no answer from the assistant to train on. Pass on_error"),
    (chat(*"abcdef"), 'the chat template rejects it with "Too long. Really.". Pass on_error'),
    (chat("a", None), "message 2 has None as its content"),
    (["a"], 'message 1 is "a", not an object'),
    ("a", 'expected a list of messages, found "a"'),
    ([], "expected a list of messages"),
    (None, "expected a list of messages"),
]


@pytest.mark.parametrize(("bad", "cause"), BAD)
def test_a_bad_chat_is_named_by_its_line(tmp_path, bad, cause):
    path = write_jsonl(tmp_path / "a.jsonl", [{"m": each} for each in (TWO_TURNS, TWO_TURNS, bad)])
    with pytest.raises(st.DataError, match=f"a.jsonl, line 3: {cause}"):
        list(st.read_jsonl(path).tokenize_chat("m", small(), chat_template=PICKY))


def test_bad_chats_can_be_skipped(tmp_path):
    chats = [each for bad, _ in BAD for each in (TWO_TURNS, bad)]
    path = write_jsonl(tmp_path / "a.jsonl", [{"m": m, "n": n} for n, m in enumerate(chats)])
    rows = st.read_jsonl(path, on_error="skip").tokenize_chat("m", small(), chat_template=PICKY)
    loader = st.DataLoader(rows)
    with pytest.warns(st.DataWarning, match="line 2"):
        assert [row["n"] for row in loader] == list(range(0, len(chats), 2))
    assert loader.stats.rows_skipped == len(BAD)


@pytest.mark.parametrize(
    ("overlong", "kept", "cut", "dropped"), [("cut", [0, 1], 1, 1), ("drop", [0], 0, 2)]
)
def test_long_chats_are_counted(overlong, kept, cut, dropped, recwarn):
    chats = [chat("a", "b"), chat("a", "b " * 50), chat("a " * 50, "b")]
    rows = st.from_iterable([{"m": m, "n": n} for n, m in enumerate(chats)])
    loader = st.DataLoader(rows.tokenize_chat("m", small(), max_length=30, overlong=overlong))
    whole = rows_of(chats)
    expected = [{"m": whole[n][0][:30], "n": n, "m_labels": whole[n][1][:30]} for n in kept]
    assert list(loader) == expected
    assert (loader.stats.rows_truncated, loader.stats.rows_dropped) == (cut, dropped)
    assert ["beyond max_length" in str(each.message) for each in recwarn] == [True] * cut


@pytest.mark.parametrize(
    ("template", "options", "what"),
    [
        (chat_ml("{{ m.content }}<|im_end|>"), {}, "tool calls"),
        (PLAIN.replace("m.content", "m.content[:8]"), {}, "text of message 1"),
        (PLAIN.replace("m.tool_calls |", "m.tool_calls[1:] |"), {}, "tool calls"),
        (PLAIN.replace("if tools", "if false"), {"tools": TOOLS}, "the tools"),
        (
            PLAIN.replace("in messages", "in messages if m.role != 'tool'"),
            {},
            '.*message 3, from "tool"',
        ),
    ],
)
def test_what_a_template_leaves_out_is_an_error(template, options, what):
    with pytest.raises(st.DataError, match=f"leaves out {what}"):
        rows_of([WITH_TOOLS], chat_template=template, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chat_template": PLAIN.replace("assistant\n", "answer:")}, "Pass a chat_template="),
        ({"chat_template": "chat.jinja"}, "a template's text"),
        ({"chat_template": "{% if %}"}, "template rejects"),
        ({"train_on": "user"}, "train_on must be"),
        ({"overlong": "split"}, "overlong must be"),
        ({"tools": "absent"}, "no such column"),
    ],
)
def test_mistakes_fail_as_the_pipe_is_built(tmp_path, options, message):
    rows = st.read_jsonl(write_jsonl(tmp_path / "a.jsonl", [{"m": TWO_TURNS}])).select("m")
    with pytest.raises(ValueError, match=message):
        rows.tokenize_chat("m", small(), **options)


def test_a_template_that_writes_the_date_gets_a_warning(recwarn):
    dated = "{{ date_string or strftime_now('%Y') }}" + PLAIN
    [(ids, _)] = rows_of([TWO_TURNS], chat_template=dated, template_options={"date_string": "May"})
    assert (small().decode(ids)[:3], len(recwarn)) == ("May", 0)
    with pytest.warns(UserWarning, match="today's date"):
        rows_of([TWO_TURNS], chat_template=dated)


def test_preview_shows_what_is_trained_on():
    shown = st.from_iterable([{"m": TWO_TURNS}]).tokenize_chat("m", small()).preview()
    assert "ids are trained on" in shown
    assert [line.split("] ")[1] for line in shown.splitlines()[-2:]] == [
        f'"two{END}\\n"',
        f'"four{END}\\n"',
    ]


def test_it_resumes_pickles_and_is_cached_by_its_template(tmp_path):
    chats = [*random_chats(40), chat(END, "a")]
    rows = st.read_jsonl(write_jsonl(tmp_path / "a.jsonl", [{"m": each} for each in chats]))

    def pipe(**options):
        ids = rows.tokenize_chat("m", small(), **options).cache(tmp_path / "cache")
        return ids.shuffle().batch(8).pad(["m", "m_labels"])

    first = pipe()
    assert_resumes(lambda: st.DataLoader(first), every=2)
    copy, other = pickle.loads(pickle.dumps(first)), pipe(chat_template="x" + PLAIN)
    lengths = [next(iter(each))["m_lengths"] for each in (first, copy, other)]
    assert lengths[0].tolist() == lengths[1].tolist() == (lengths[2] - 1).tolist()


def test_dropped_chats_are_not_blamed_on_drop_last(recwarn):
    rows = st.from_iterable([{"m": chat("a", "b " * n)} for n in (1, 50) * 8])
    pipe = rows.tokenize_chat("m", small(), max_length=30, overlong="drop").batch(2, drop_last=True)
    assert (len(list(pipe)), len(recwarn)) == (4, 0)
