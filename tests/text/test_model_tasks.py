"""Words, windows and offsets, against what transformers gives."""

import csv
import gzip
import json
import pickle
import random
import warnings
from functools import cache

import pyarrow as pa
import pytest
import tokenizers
import transformers

import streamtext as st
from streamtext._stages.step import Context, new_counts
from tests.support import thorough

from .test_subword import BPE, from_hub, loaded, under_version_1, word_piece

BERT, ROBERTA = "google-bert/bert-base-uncased", "FacebookAI/roberta-base"
XLMR = "FacebookAI/xlm-roberta-base"
# Each tokenizer, and how many rows of a data set to take.
CASES = [(BERT, 60), (ROBERTA, 60), *(thorough(name, None) for name in (BERT, ROBERTA, XLMR))]


@cache
def reference(name, **options):
    from_hub(name)
    return transformers.AutoTokenizer.from_pretrained(name, **options)


@cache
def ours(name):
    """Loaded once, from the name alone."""
    from_hub(name)
    return st.from_iterable([""]).tokenize("text", name)._recipe.columns["text"].codec


def small():
    return loaded(word_piece())


def columns_of(pipe):
    return pa.Table.from_pylist(list(pipe)).to_pydict()


def first_pieces(word_ids, values):
    pairs = zip([None, *word_ids], word_ids, strict=False)
    return [-100 if word in (None, before) else values[word] for before, word in pairs]


def assert_windows_match(rows, tokenizer, theirs, **options):
    """`rows` have "a", and perhaps "b" to pair with it."""
    texts = [[row[name] for row in rows] for name in "ab" if name in rows[0]]
    pair = "b" if texts[1:] else None
    expected = theirs(
        *texts,
        **{"truncation": True} | options,
        return_overflowing_tokens="stride" in options,
        return_offsets_mapping=True,
        return_token_type_ids=True,
    )
    source = st.from_iterable([{**row, "n": n} for n, row in enumerate(rows)])
    found = columns_of(source.tokenize("a", tokenizer, pair=pair, offsets=True, **options))
    assert found["a"] == expected["input_ids"]
    assert found["n"] == expected.get("overflow_to_sample_mapping", list(range(len(rows))))
    edges = zip(found["a_starts"], found["a_ends"], strict=True)
    assert [list(zip(*each, strict=True)) for each in edges] == expected["offset_mapping"]
    if pair:
        # In windows after the first, tokenizers leaves type 1 on a second text, even for XLM-R,
        # which has no such type.
        highest = max(theirs("a", "b", return_token_type_ids=True)["token_type_ids"])
        types = [[min(each, highest) for each in row] for row in expected["token_type_ids"]]
        assert found["a_type_ids"] == types
        numbers = map(expected.sequence_ids, range(len(found["a"])))
        assert found["a_sequence_ids"] == [[-100 if n is None else n for n in r] for r in numbers]
    quick = columns_of(source.tokenize("a", tokenizer, pair=pair, **options))
    assert quick == {name: found[name] for name in quick}


@pytest.mark.thorough
@pytest.mark.parametrize(("name", "count"), CASES)
def test_ag_news_pairs_are_padded_as_by_transformers(shared, name, count):
    path = shared / "data/ag_news/test.csv"
    with open(path, newline="", encoding="utf-8") as file:
        _, titles, texts = zip(*list(csv.reader(file))[:count], strict=True)
    rows = st.read_csv(path, names=["label", "title", "text"])
    pairs = rows.tokenize("title", ours(name), pair="text", max_length=64)
    batches = pairs.batch(20).pad(["title", "title_type_ids"], mask=True)
    options = {"truncation": True, "max_length": 64, "padding": True, "return_token_type_ids": True}
    for at, batch in zip(range(0, len(titles), 20), batches, strict=count is None):
        expected = reference(name)(list(titles[at : at + 20]), list(texts[at : at + 20]), **options)
        assert batch["title"].tolist() == expected["input_ids"]
        assert batch["title_mask"].tolist() == expected["attention_mask"]
        assert batch["title_type_ids"].tolist() == expected["token_type_ids"]
    assert_windows_match(
        [{"a": t} for t in texts], ours(name), reference(name), max_length=24, stride=5
    )


@pytest.mark.thorough
@pytest.mark.parametrize("max_length", [None, 16])
@pytest.mark.parametrize(("name", "count"), CASES)
def test_wnut_tags_go_to_first_pieces(shared, name, count, max_length):
    path = shared / "data/wnut17/emerging.dev.conll.gz"
    blocks = gzip.decompress(path.read_bytes()).decode().strip().split("\n\n")[:count]
    sentences = [[line.split("\t") for line in block.split("\n")] for block in blocks]
    words = [[word for word, _ in sentence] for sentence in sentences]
    rows = st.read_conll(path, names=["words", "tags"])
    tags = rows.build_vocab("tags")
    options = {"align": "tags", "word_index": True, "max_length": max_length}
    found = columns_of(rows.to_ids("tags", tags).tokenize("words", ours(name), **options))
    theirs = reference(name, add_prefix_space=True) if name == ROBERTA else reference(name)
    expected = theirs(
        words, is_split_into_words=True, truncation=bool(max_length), max_length=max_length
    )
    assert found["words"][:count] == expected["input_ids"]
    for n, sentence in enumerate(sentences):
        word_ids = expected.word_ids(n)
        assert found["tags"][n] == first_pieces(word_ids, [tags[tag] for _, tag in sentence])
        assert found["words_word_index"][n] == first_pieces(word_ids, range(len(sentence)))
    unlabelled = rows.select("words").tokenize("words", ours(name), max_length=max_length)
    assert columns_of(unlabelled) == {"words": found["words"]}


@pytest.mark.parametrize(("name", "count"), CASES)
def test_xquad_windows_and_offsets(shared, name, count):
    articles = json.loads(gzip.decompress((shared / "data/xquad/xquad.en.json.gz").read_bytes()))
    paragraphs = [each for article in articles["data"] for each in article["paragraphs"]]
    rows = [{"a": qa["question"], "b": p["context"]} for p in paragraphs for qa in p["qas"]]
    options = {"max_length": 128, "stride": 32, "truncation": "only_second"}
    assert_windows_match(rows[:count], ours(name), reference(name), **options)


@pytest.mark.thorough
@pytest.mark.parametrize("name", [BERT, ROBERTA, thorough(XLMR)])
def test_awkward_words(name):
    from_hub(name)
    theirs = transformers.AutoTokenizer.from_pretrained(name, add_prefix_space=True)
    given = transformers.AutoTokenizer.from_pretrained(name)
    for each in (theirs, given):
        each.add_tokens(["covid19"])
    parts = [
        "",
        " ",
        " a",
        "b ",
        "two words",
        "\u200b",
        "\t",
        "東京",
        "🙂",
        "naïve",
        "covid19",
        "'s",
    ]
    rng = random.Random(0)
    words = [rng.choices(parts, k=rng.randrange(1, 6)) for _ in range(300)]
    rows = st.from_iterable([{"w": each} for each in words])
    found = columns_of(rows.tokenize("w", given, word_index=True))
    expected = theirs(words, is_split_into_words=True)
    assert found["w"] == expected["input_ids"]
    assert found["w_word_index"] == [
        first_pieces(expected.word_ids(n), range(6)) for n in range(300)
    ]


@pytest.mark.sampled
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("stride", [{}, {"stride": 0}, {"stride": 2}])
@pytest.mark.parametrize("truncation", [None, "longest_first", "only_first", "only_second"])
def test_every_way_to_cut(truncation, stride, side):
    theirs = transformers.PreTrainedTokenizerFast(tokenizer_object=small(), truncation_side=side)
    rng = random.Random(0)
    sizes = [(a, b) for a in range(20) for b in range(7 if truncation != "longest_first" else 20)]
    texts = [[" ".join(rng.choices("abc", k=size)) for size in each] for each in sizes if each[1]]
    names = {None: "a", "only_second": "ba"}.get(truncation, "ab")
    rows = [dict(zip(names, each, strict=False)) for each in texts]
    options = {"truncation": truncation} if truncation else {}
    assert_windows_match(rows, theirs, theirs, max_length=12, **stride, **options)


def test_a_word_is_labelled_only_in_windows_that_hold_its_first_piece():
    rows = st.from_iterable([{"w": ["a", "bab", "c"], "t": [1, 2, 3], "f": [0.5, 1.5, 2.5]}])
    pipe = rows.tokenize("w", small(), align=["t", "f"], max_length=5, stride=1)
    assert columns_of(pickle.loads(pickle.dumps(pipe))) == {
        "w": [[2, 4, 5, 7, 3], [2, 7, 8, 6, 3]],
        "t": [[-100, 1, 2, -100, -100], [-100, -100, -100, 3, -100]],
        "f": [[-100, 0.5, 1.5, -100, -100], [-100, -100, -100, 2.5, -100]],
    }


def test_windows_are_numbered_within_each_row():
    rows = st.from_iterable(["a b c a b c a", "", "a", "a b c a"])
    pipe = rows.tokenize("text", small(), max_length=5, stride=1, window_index=True)
    assert columns_of(pipe)["text_window"] == [0, 1, 2, 0, 0, 0, 1]
    [batch] = pipe.batch(7).model_inputs("text")
    assert batch.extras["text_window"].tolist() == [0, 1, 2, 0, 0, 0, 1]
    with pytest.raises(ValueError, match="window_index needs stride"):
        rows.tokenize("text", small(), max_length=5, window_index=True)


def test_only_the_first_of_a_pair_is_aligned():
    rows = st.from_iterable([{"w": ["ab"], "other": ["c", "a"], "t": [7]}])
    [row] = rows.tokenize("w", small(), pair="other", align="t")
    assert (row["w"], row["t"]) == ([2, 4, 8, 3, 6, 4, 3], [-100, 7, *[-100] * 5])


def test_default_padding():
    rows = st.from_iterable([{"w": ["ab"], "t": ["X"]}, {"w": None, "t": []}])
    tagged = rows.to_ids("t", st.Vocab(["<pad>", "X"])).tokenize("w", small(), align="t")
    [batch] = tagged.map(lambda row: row).batch(2).pad("t")
    assert batch["t"].tolist() == [[-100, 1, -100, -100], [-100] * 4]
    texts = st.from_iterable(["a bb", ""]).tokenize("text", BPE, offsets=True)
    [batch] = texts.batch(2).pad(["text_starts", "text_ends"])
    assert batch["text_ends"][0, -1] == 4
    assert not batch["text_starts"][1].any()


def test_the_step_needs_its_texts_first_and_runs_without_labels():
    rows = st.from_iterable([{"t": [1], "w": ["a"]}])
    [step] = rows.tokenize("w", small(), align="t")._recipe.row_steps
    assert step.needs == ("w", "t")
    made = step.run(pa.record_batch({"w": [["a"]]}), Context(new_counts(), ()))
    assert made.to_pylist() == [{"w": [2, 4, 3]}]


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ([1], r'"t" has 1 values for the 2 words "a b". Give it one for each word'),
        (None, r'"t" has 0 values for the 2 words'),
        ([1, None], r'"t" holds a null'),
    ],
)
def test_bad_tags_name_the_file_and_the_column(tmp_path, tags, message):
    path = tmp_path / "tags.jsonl"
    rows = [{"w": ["a", "b"], "t": tags}, {"w": ["c"], "t": [1] if tags == [1, None] else [1, 2]}]
    path.write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(st.StageError, match=rf"tags\.jsonl: {message}"):
        list(st.read_jsonl(path).tokenize("w", small(), align="t"))


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        ("words", {"align": "tags"}, "Call to_ids"),
        ("text", {"align": "tags"}, "need lists of words"),
        ("words", {"offsets": True}, "offsets need text"),
        ("words", {"offsets": True, "word_index": True}, "offsets are for text"),
        ("text", {"stride": 1}, "stride needs max_length"),
        ("text", {"truncation": "only_first"}, "truncation needs max_length"),
        ("text", {"truncation": "last", "max_length": 4}, "must be one of"),
        ("text", {"truncation": "only_second", "max_length": 4}, "no second text"),
        ("text", {"stride": 2, "max_length": 4}, "Lower stride"),
        ("text", {"pair": "words", "truncation": "only_second", "max_length": 6}, "first text"),
    ],
)
def test_mistakes(column, options, message):
    rows = st.from_iterable([{"text": "a b c", "words": ["a"], "tags": ["X"]}])
    with pytest.raises((ValueError, st.StageError), match=message):
        list(rows.tokenize(column, small(), **options))


def test_the_key_holds_only_the_options_that_were_changed():
    rows = st.from_iterable(["a"])
    plain, same, other = (
        rows.tokenize("text", BPE, max_length=8, **options)._recipe.fingerprint[-1]
        for options in [{}, {"truncation": "longest_first", "align": []}, {"stride": 0}]
    )
    assert plain == same == other.replace(", stride=0", "") != other


@pytest.mark.thorough
@pytest.mark.slow
@pytest.mark.skipif(hasattr(tokenizers.Tokenizer, "compile"), reason="it starts version 1 itself")
def test_tokenizers_1_has_windows_but_no_offsets():
    code = (
        "import pytest, streamtext as st; rows = st.from_iterable([{'w': ['the', 'striker']}]);"
        f"print(list(rows.tokenize('w', {str(BPE)!r}, word_index=True, max_length=2, stride=1)));"
        f"print(pytest.raises(ValueError, rows.tokenize, 'w', {str(BPE)!r}, offsets=True).value)"
    )
    windows, refusal = under_version_1(code).splitlines()
    rows = st.from_iterable([{"w": ["the", "striker"]}])
    assert windows == str(list(rows.tokenize("w", BPE, word_index=True, max_length=2, stride=1)))
    assert "tokenizers 1.x gives no offsets" in refusal


CHINESE = "今天天气很好，我们一起去公园散步吧。"


@pytest.mark.parametrize("rule", ["whitespace", str.split])
@pytest.mark.parametrize(
    "use",
    [
        list,
        lambda pipe: pipe.build_vocab("text"),
        lambda pipe: list(pipe.to_ids("text", st.Vocab([CHINESE]))),
    ],
)
def test_rows_left_whole_are_warned_of_once(tmp_path, rule, use):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text(f"{CHINESE}\n" * 50, encoding="utf-8")
    with pytest.warns(st.DataWarning, match=r'tokenize\("text".*single token.*Chinese') as caught:
        use(st.read_text(tmp_path / "*.txt").tokenize("text", rule))
    assert len(caught) == 1


def test_english_rules_refuse_text_without_spaces(tmp_path):
    (tmp_path / "a.txt").write_text(f"{CHINESE}\n" * 50, encoding="utf-8")
    words = st.read_text(tmp_path / "a.txt").tokenize("text")
    for use in list, lambda pipe: pipe.build_vocab("text"):
        with pytest.raises(st.StageError, match=r"single token.*Chinese"):
            use(words)


def test_single_words_and_a_stray_address_are_not_warned_of():
    address = "https://example.org/" + "a" * 60
    with warnings.catch_warnings():
        warnings.simplefilter("error", st.DataWarning)
        for texts, rule in [
            (["word", ""], "whitespace"),
            ([address, *["A short row."] * 20], "whitespace"),
            ([CHINESE], "characters"),
        ]:
            assert len(list(st.from_iterable(texts).tokenize("text", rule))) == len(texts)


def test_the_vocabulary_of_aligned_tags_is_found():
    tags = st.Vocab(["O", "X"])
    rows = st.from_iterable([{"w": ["a", "c"], "t": ["X", "O"]}]).to_ids("t", tags)
    assert list(rows.tokenize("w", small(), align="t").vocab("t")) == ["O", "X"]
