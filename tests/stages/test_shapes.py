"""`bucket_by_length(lengths=)`, and the side and width of `model_inputs`."""

import json
import random
from collections import Counter
from itertools import islice

import pytest
import torch
import transformers

import streamtext as st
from tests.ranks import on_ranks
from tests.support import SAMPLES, assert_resumes, batches_of, make_rows, plain, write_csv

LENGTHS = [16, 32, 64, 128, 256]
SHAPES = {(256, 16), (128, 32), (64, 64), (32, 128), (16, 256)}
BPE = SAMPLES / "tokenizer.json"
PARALLEL = {"src": SAMPLES / "parallel/train.de", "trg": SAMPLES / "parallel/train.en"}
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "##s"]


def bert(folder, **options):
    (folder / "vocab.txt").write_text("\n".join(PIECES))
    return transformers.BertTokenizerFast.from_pretrained(folder, **options)


def made(count=200, longest=16, seed=0):
    rng = random.Random(seed)
    return [
        {"id": n, "x": [n + 1] * rng.randint(1, longest), "y": [7] * rng.randint(1, longest)}
        for n in range(count)
    ]


def real_ids(batch):
    columns = batch.extras or batch
    return columns["id"][columns["row_mask"]].tolist()


def corpus_pipe(path):
    rows = st.read_csv(path, types={"id": int}).tokenize("text", BPE, max_length=256).shuffle()
    rows = rows.bucket_by_length("text", max_tokens=4096, lengths=LENGTHS, balance=True)
    return rows.model_inputs("text", labels="id")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_csv(tmp_path_factory.mktemp("shapes") / "a.csv", make_rows(1500, longest=70))


def through_a_resume(make_pipe, stop, identify):
    """The shapes and rows of two ranks that stop after some steps, and of three that go on."""

    def run(state):
        loader = st.DataLoader(make_pipe())
        if state:
            loader.load_state_dict(state)
        steps = iter(loader)
        shapes, rows = set(), []
        for batch in islice(steps, None if state else stop):
            shapes.add(tuple(batch["input_ids"].shape))
            rows += [] if batch.is_filler else identify(batch)
        return shapes, rows, loader.state_dict()

    before = on_ranks(2, run, None, timeout=300)
    results = before + on_ranks(3, run, before[0][2], timeout=300)
    shapes = set().union(*(each[0] for each in results))
    return shapes, [row for each in results for row in each[1]]


@pytest.mark.thorough
def test_five_shapes_and_every_row_once_on_several_ranks_through_a_resume(corpus):
    def identify(batch):
        return batch["labels"][batch["labels"] != -100].tolist()

    shapes, rows = through_a_resume(lambda: corpus_pipe(corpus), 5, identify)
    assert shapes == SHAPES
    assert sorted(rows) == list(range(1500))


@pytest.mark.thorough
def test_the_real_corpus_has_five_shapes(shared):
    path = shared / "data/mixed.csv.zst"
    name = "google-bert/bert-base-uncased"
    try:
        ids = st.read_csv(path).select("text").tokenize("text", name, max_length=256)
    except ValueError:
        pytest.skip("the model hub cannot be reached")

    def identify(batch):
        real = batch.extras["row_mask"]
        lengths = batch["attention_mask"].sum(1)[real].tolist()
        rows = zip(batch["input_ids"][real].tolist(), lengths, strict=True)
        return [hash(tuple(row[:length])) for row, length in rows]

    pipe = ids.shuffle().bucket_by_length("text", max_tokens=4096, lengths=LENGTHS)
    shapes, rows = through_a_resume(lambda: pipe.model_inputs("text"), 500, identify)
    assert shapes == SHAPES
    assert Counter(rows) == Counter(hash(tuple(row["text"])) for row in ids)


@pytest.mark.thorough
def test_a_model_compiles_once_for_each_length(corpus):
    graphs = []
    table = torch.nn.Embedding(512, 2)

    def counting(graph, inputs):
        graphs.append(graph)
        return graph

    @torch.compile(backend=counting, dynamic=False, fullgraph=True)
    def step(input_ids, attention_mask, labels):
        return (table(input_ids).sum(2) * attention_mask).sum(1) * (labels >= 0)

    loader = st.DataLoader(corpus_pipe(corpus))
    for batch in loader:
        step(**batch)
    assert loader.stats.steps > len(graphs) == 5


@pytest.mark.parametrize(
    ("sizes", "heights"),
    [
        ({"max_tokens": 50}, {4: 12, 8: 6, 16: 3}),
        ({"batch_size": 5}, {4: 5, 8: 5, 16: 5}),
        ({"batch_size": 5, "max_tokens": 50}, {4: 5, 8: 5, 16: 3}),
    ],
)
@pytest.mark.parametrize("options", [{}, {"balance": True}, {"longest_first": True}])
def test_all_columns_get_the_least_length_that_holds_them(sizes, heights, options):
    rows = made()
    pipe = st.from_iterable(rows).shuffle()
    pipe = pipe.bucket_by_length(["x", "y"], lengths=[8, 16, 4], **sizes, **options)
    loader = st.DataLoader(pipe.pad(["x", "y"], value=0, multiple_of=4), trace=True, sized=True)
    seen, cells = [], 0
    for batch in loader:
        width = batch["x"].shape[1]
        assert batch["x"].shape == batch["y"].shape == (heights[width], width)
        for place, number in enumerate(batch["id"].tolist()):
            x = rows[number]["x"]
            longest = max(len(x), len(rows[number]["y"]))
            assert width == min(each for each in heights if each >= longest)
            assert batch["x"][place].tolist() == x + [0] * (width - len(x))
            assert batch.origins[place][0].position == number
        if "longest_first" in options:
            assert (batch["x_lengths"].diff() <= 0).all()
        seen += real_ids(batch)
        cells += 2 * batch["x"].numel()
    assert sorted(seen) == list(range(200))
    stats = loader.stats
    tokens = sum(len(row["x"]) + len(row["y"]) for row in rows)
    assert (stats.rows, stats.tokens, stats.steps) == (200, tokens, len(loader))
    assert stats.padding_share == pytest.approx(1 - tokens / cells)


def test_a_mix_resumes_and_counts_only_real_rows():
    def loader():
        sources = [st.from_iterable(made(60, 4)), st.from_iterable(made(60, 16))]
        rows = st.mix(sources, weights=[1, 1], exhausted="drain").shuffle()
        return st.DataLoader(rows.bucket_by_length("x", 7, lengths=[4, 16]).pad("x", value=0))

    assert_resumes(loader, every=6)
    whole = loader()
    assert Counter(n for batch in whole for n in real_ids(batch)) == dict.fromkeys(range(60), 2)
    assert whole.stats.delivered == {0: 60, 1: 60}


@pytest.mark.parametrize(
    ("options", "end", "message"),
    [
        ({"max_tokens": 15}, {}, "Raise max_tokens to 16"),
        ({"batch_size": None}, {}, "give batch_size, max_tokens or both"),
        ({"lengths": []}, {}, "one or more"),
        ({"lengths": 16}, {}, "must be a list"),
        ({"lengths": [0, 16]}, {}, "at least 1"),
        ({"lengths": [16.5]}, {}, "whole number"),
        ({"drop_last": True}, {}, "Leave out drop_last"),
        ({"lengths": [8]}, {}, "has length 16, and the last of lengths is 8. Shorten it"),
        ({}, {"length": 16}, "Leave out length, or lengths"),
        ({}, {"multiple_of": 8}, "not all multiples of 8"),
        ({"columns": "y"}, {}, "Name it among the columns"),
    ],
)
@pytest.mark.parametrize("stage", ["pad", "model_inputs"])
def test_impossible_shapes_are_refused(options, end, message, stage):
    options = {"columns": "x", "batch_size": 4, "lengths": [4, 16]} | options
    end = end | ({"value": 0} if stage == "pad" else {})
    with pytest.raises((ValueError, TypeError, st.StageError), match=message):
        list(getattr(st.from_iterable(made()).bucket_by_length(**options), stage)("x", **end))


WORDS = st.from_iterable([{"tokens": ["good"] * n, "tags": ["O"] * n} for n in range(1, 12)])
TOPICS = SAMPLES / "topics.csv"
TEMPLATE = "{% for each in messages %}{{ each.content }}<|endoftext|>{% endfor %}"
BUILDERS = {
    "classification": lambda _, **given: st.classification_pipeline(TOPICS, tokenizer=BPE, **given),
    "tagging": lambda _, **given: st.tagging_pipeline(WORDS, BPE, **given),
    "masked_lm": lambda path, **given: st.masked_lm_pipeline(TOPICS, bert(path), **given),
    "seq2seq": lambda _, **given: st.seq2seq_pipeline(PARALLEL, BPE, **given),
    "chat": lambda _, **given: st.chat_pipeline(
        SAMPLES / "chats.jsonl", BPE, chat_template=TEMPLATE, **given
    ),
}
SIZES = {"lengths": [24, 512], "max_tokens": 1536}


@pytest.mark.parametrize("name", BUILDERS)
def test_builders_of_model_inputs_take_lengths(name, tmp_path):
    batches = list(BUILDERS[name](tmp_path, **SIZES))
    for batch in batches:
        assert batch["input_ids"].shape in {(64, 24), (3, 512)}
        assert batch["labels"].shape == batch["input_ids"].shape[: batch["labels"].ndim]
        assert (batch["labels"][~batch.extras["row_mask"]] == -100).all()
    masks = torch.cat([batch.extras["row_mask"] for batch in batches])
    assert len(masks) > masks.sum() == sum(len(b["labels"]) for b in BUILDERS[name](tmp_path))


def test_builders_of_words_give_repeats_no_loss():
    batches = list(st.classification_pipeline(TOPICS, **SIZES))
    assert not all(batch["row_mask"].all() for batch in batches)
    for batch in batches:
        assert batch["text"].shape in {(64, 24), (3, 512)}
        assert batch["row_mask"].equal(batch["label"] != -100)
    pipe = st.translation_pipeline(PARALLEL, lengths=[64], batch_size=7, batch_first=False)
    pad = pipe.vocab("trg")["<pad>"]
    assert {(b["src"].shape, b["trg"].shape) for b in pipe} == {((64, 7), (64, 7))}
    assert not all(batch["row_mask"].all() for batch in pipe)
    for batch in pipe:
        assert batch["row_mask"].equal((batch["trg"][1:] != pad).any(0))
        assert batch["trg_lengths"].equal((batch["trg"] != pad).sum(0))


def test_preferences_take_lengths():
    from streamtext.integrations._trainer.batches import as_arguments

    pairs = st.from_iterable([{"prompt": "a", "chosen": " b", "rejected": " c d"}])
    [batch] = st.preference_pipeline(pairs, BPE, lengths=[6], max_tokens=12)
    chosen, rejected = [0, 1, 1, 0, 0, 0], [0, 1, 1, 1, 0, 0]
    assert batch["completion_mask"].tolist() == [chosen, [0] * 6, rejected, [0] * 6]
    assert as_arguments(None, True, batch)["completion_mask"].tolist() == [chosen, rejected]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: st.classification_pipeline(TOPICS, lengths=[8], layout="flat"), "padded batches"),
        (lambda: st.tagging_pipeline(WORDS, BPE, lengths=[8], shuffle=False), "keep_order=False"),
        (lambda: BUILDERS["chat"](None, lengths=[8], pack=True), "Leave out lengths, or pack"),
    ],
)
def test_builders_refuse_lengths_where_they_cannot_apply(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {"padding": True}),
        ({"length": 12}, {"padding": "max_length", "max_length": 12}),
        ({"multiple_of": 5}, {"padding": True, "pad_to_multiple_of": 5}),
    ],
)
def test_pairs_are_padded_as_transformers_does(side, ours, theirs, tmp_path):
    own = bert(tmp_path, padding_side=side)
    own.save_pretrained(tmp_path / "saved")
    rows = [{"text": "good films", "other": "bad film"}, {"text": "bad", "other": "good"}]
    expected = dict(own([row["text"] for row in rows], [row["other"] for row in rows], **theirs))
    for tokenizer in (own, tmp_path / "saved"):
        pipe = st.from_iterable(rows).tokenize("text", tokenizer, pair="other")
        pipe = pipe.batch(2).model_inputs("text", **ours)
        assert batches_of(pipe) == [expected]
        pipe.preprocessor().save(tmp_path / "input")
        assert plain(st.Preprocessor.load(tmp_path / "input")(rows)) == expected


def test_the_side_in_a_tokenizer_json_is_no_part_of_a_state(tmp_path):
    import tokenizers

    own = tokenizers.Tokenizer.from_file(str(BPE))
    loaders = []
    for side in ("right", "left"):
        own.enable_padding(direction=side, pad_token="<|endoftext|>")
        own.save(str(tmp_path / "a.json"))
        rows = st.from_iterable(["a", "a b"] * 2).tokenize("text", tmp_path / "a.json")
        loaders.append(st.DataLoader(rows.batch(2).model_inputs("text")))
    right, left = loaders
    assert next(iter(right))["attention_mask"].tolist() == [[1, 0], [1, 1]]
    left.load_state_dict(json.loads(json.dumps(right.state_dict())))
    assert [batch["attention_mask"].tolist() for batch in left] == [[[0, 1], [1, 1]]]


@pytest.mark.parametrize("tags", [[1, 2], [0.5, 1.5]])
def test_values_for_each_token_line_up_on_the_left(tags, tmp_path):
    rows = st.from_iterable([{"text": ["films", "bad"], "tags": tags}])
    rows = rows.tokenize("text", bert(tmp_path), align="tags", word_index=True)
    [batch] = rows.batch(2, fill=True).model_inputs("text", "tags", side="left", length=6)
    assert batch["input_ids"][0].tolist() == [0, 2, 7, 8, 6, 3]
    assert batch["labels"].tolist() == [[-100, -100, tags[0], -100, tags[1], -100], [-100] * 6]
    assert batch.extras["text_word_index"][0].tolist() == [-100, -100, 0, -100, 1, -100]


def test_only_labels_that_are_one_for_each_token_go_on_the_left(tmp_path):
    def labels(pipe):
        return next(iter(pipe.batch(1).model_inputs("x", "y", side="left", length=4)))["labels"]

    first = {"x": [5, 6], "y": [1, 2]}
    assert labels(st.from_iterable([first])).tolist() == [[-100, -100, 1, 2]]
    targets = st.from_iterable([first, {"x": [5], "y": [1, 2]}]).map_window(lambda rows: rows)
    assert labels(targets).tolist() == [[1, 2, -100, -100]]
    texts = st.from_iterable([{"x": "good", "y": "bad"}])
    texts = texts.tokenize("x", bert(tmp_path)).tokenize("y", bert(tmp_path))
    assert labels(texts).tolist() == [[2, 6, 3, -100]]


def test_max_tokens_counts_the_cells_that_model_inputs_adds():
    pipe = st.from_iterable(made()).bucket_by_length(["x", "y"], max_tokens=64)
    batches = list(pipe.model_inputs("x", "y", multiple_of=10))
    assert max(each.numel() for batch in batches for each in batch.values()) == 60


@pytest.mark.parametrize("option", [{"side": "left"}, {"length": 8}, {"multiple_of": 8}])
def test_packed_rows_are_not_padded_again(option):
    packed = st.from_iterable(made()).pack("x", 8, value=0).batch(2)
    with pytest.raises(ValueError, match="give pack the length"):
        packed.model_inputs("x", **option)
