"""The subword stage with `tokenizers`. The last test runs this file again under version 1."""

import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import tokenizers
import torch
from hypothesis import given, settings
from hypothesis import strategies as some

import streamtext as st
from streamtext._text.subword import engine_of
from tests.support import ROOT, SAMPLES, batches_of, make_rows, plain, write_csv

BPE = str(SAMPLES / "tokenizer.json")
END = 511
NEWER = hasattr(tokenizers.Tokenizer, "compile")
TEXTS = ["The striker scored.", "", " two  spaces ", "naïve 東京 🙂", "line\nbreak\x00"]


def added(tokens):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return [{"id": i, "content": t, "special": True, **flags} for i, t in enumerate(tokens)]


def config_of(specials, **parts):
    empty = ["truncation", "padding", "normalizer", "post_processor", "decoder"]
    return {"version": "1.0", **dict.fromkeys(empty), "added_tokens": added(specials), **parts}


def word_piece():
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    vocab = {token: i for i, token in enumerate([*specials, *"abc", "##a", "##b"])}
    options = {"unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    return config_of(
        specials,
        pre_tokenizer={"type": "WhitespaceSplit"},
        post_processor={"type": "BertProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]},
        model={"type": "WordPiece", "vocab": vocab, "max_input_chars_per_word": 99, **options},
    )


def unigram():
    specials = ["<pad>", "</s>", "<unk>"]
    vocab = [[token, 0.0] for token in specials] + [[piece, -3.0] for piece in "▁abs</>"]
    return config_of(
        specials,
        pre_tokenizer={"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
        model={"type": "Unigram", "unk_id": 2, "vocab": vocab},
    )


def loaded(config):
    return tokenizers.Tokenizer.from_str(json.dumps(config))


def own(tokenizer, inputs, **options):
    """The engine's own encodings."""
    if NEWER:
        return tokenizer.compile().encode_batch(inputs, **options)
    return [
        tokenizer.encode(*([each] if isinstance(each, str) else each), **options) for each in inputs
    ]


def from_hub(name):
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(name, "tokenizer.json")
    except Exception as error:
        pytest.skip(f"the model hub gave no {name}: {error}")


def ids(texts, tokenizer, **options):
    return [row["text"] for row in st.from_iterable(texts).tokenize("text", tokenizer, **options)]


def test_every_form_gives_the_engines_ids(tmp_path):
    tokenizer = tokenizers.Tokenizer.from_file(BPE)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    expected = [each.ids for each in own(tokenizer, TEXTS)]
    compiled = [tokenizer.compile()] if NEWER else []
    for form in [BPE, Path(BPE), tmp_path, str(tmp_path), tokenizer, *compiled]:
        assert ids(TEXTS, form) == expected


@pytest.fixture(scope="module")
def sample(shared, tmp_path_factory):
    """The corpus's first rows, more of its non-ASCII ones, and a file of them."""
    head = pa.input_stream(str(shared / "data" / "mixed.csv.zst")).read(1_500_000)
    options = pa.csv.ParseOptions(newlines_in_values=True, invalid_row_handler=lambda _: "skip")
    head = head[: head.rindex(b"\n1,")]
    texts = pa.csv.read_csv(pa.BufferReader(head), parse_options=options)["text"].to_pylist()
    texts = texts[:500] + [text for text in texts[500:] if not text.isascii()][:500]
    assert len(texts) == 1000
    path = tmp_path_factory.mktemp("sample") / "texts.parquet"
    pq.write_table(pa.table({"text": texts, "next": texts[1:] + texts[:1]}), path)
    return texts, path


@pytest.mark.sampled
@pytest.mark.parametrize(
    ("name", "pad_id"),
    [
        ("openai-community/gpt2", 50256),
        ("google-bert/bert-base-uncased", 0),
        ("google-t5/t5-small", 0),
        pytest.param("FacebookAI/xlm-roberta-base", 1, marks=pytest.mark.thorough),
    ],
)
def test_real_tokenizers_give_their_own_ids(sample, name, pad_id):
    reference = tokenizers.Tokenizer.from_file(from_hub(name))
    texts, path = sample
    pairs = list(pairwise(texts))[::10]
    expected = own(reference, [*texts, *pairs])
    engine = engine_of(name)  # loaded once, as XLM-R takes seconds
    rows = st.read_parquet(path)
    assert [row["text"] for row in rows.tokenize("text", engine)] == [
        e.ids for e in expected[:1000]
    ]
    paired = list(rows.tokenize("text", engine, pair="next"))[::10]
    assert paired == [{"text": e.ids, "text_type_ids": e.type_ids} for e in expected[1000:]]
    assert engine.pad_id == pad_id
    [spelt] = ids(["a <|endoftext|> [SEP] </s> <pad> b"], engine, add_special_tokens=False)
    assert not {engine.pad_id, engine.eos_id} & set(spelt)


words = some.lists(some.sampled_from(["a", "b", "cab", "x"]), max_size=9).map(" ".join)


@settings(max_examples=30)
@given(
    some.lists(some.tuples(words, words), min_size=1, max_size=20),
    some.integers(5, 16),
    some.sampled_from(["Left", "Right"]),
)
def test_pairs_and_max_length_match_the_engine(pairs, most, side):
    cut = {"max_length": most, "stride": 0, "strategy": "LongestFirst", "direction": side}
    cutting = loaded(word_piece() | {"truncation": cut})
    rows = st.from_iterable(pairs, names=["text", "second"])
    loader = st.DataLoader(rows.tokenize("text", cutting, pair="second", max_length=most))
    assert list(loader) == [
        {"text": e.ids, "text_type_ids": e.type_ids} for e in own(cutting, pairs)
    ]
    assert loader.stats.rows_truncated == sum(
        len(e) > most for e in own(loaded(word_piece()), pairs)
    )
    texts = [first for first, _ in pairs]
    assert ids(texts, cutting, max_length=most) == [e.ids for e in own(cutting, texts)]


ROBERTA = {"type": "RobertaProcessing", "sep": ["[SEP]", 3], "cls": ["[CLS]", 2]}
ROBERTA |= {"trim_offsets": True, "add_prefix_space": False}


@pytest.mark.parametrize("special", [True, False])
@pytest.mark.parametrize("processor", [None, ROBERTA, word_piece()["post_processor"]])
def test_type_ids_are_the_engines(processor, special):
    tokenizer, pairs = loaded(word_piece() | {"post_processor": processor}), [("a b", "c")]
    rows = st.from_iterable(pairs, names=["text", "second"])
    [row] = rows.tokenize("text", tokenizer, pair="second", add_special_tokens=special)
    [expected] = own(tokenizer, pairs, add_special_tokens=special)
    assert row == {"text": expected.ids, "text_type_ids": expected.type_ids}


def test_the_side_to_cut_comes_from_the_settings_beside_the_file(tmp_path):
    (tmp_path / "tokenizer.json").write_text(json.dumps(word_piece()))
    (tmp_path / "tokenizer_config.json").write_text('{"truncation_side": "left"}')
    assert ids(["a b c"], tmp_path, max_length=4) == [[2, 5, 6, 3]]


def test_pairs_pad_with_no_value_given():
    rows = st.from_iterable([("a", "b c"), ("a", None)], names=["text", "second"])
    pipe = rows.tokenize("text", loaded(word_piece()), pair="second")
    [batch] = pipe.batch(2).pad(["text", "text_type_ids"])
    assert plain(batch["text"]) == [[2, 4, 3, 5, 6, 3], [2, 4, 3, 3, 0, 0]]
    assert plain(batch["text_type_ids"]) == [[0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 0, 0]]


@pytest.mark.parametrize(
    ("config", "token", "index"),
    [
        (json.loads(Path(BPE).read_bytes()), "<|endoftext|>", END),
        (word_piece(), "[SEP]", 3),
        (unigram(), "</s>", 1),
    ],
)
def test_text_that_spells_a_special_token_is_ordinary(config, token, index):
    tokenizer, texts = loaded(config), [f"a {token} b"]
    assert index not in ids(texts, tokenizer, add_special_tokens=False)[0]
    assert index in ids(texts, tokenizer, add_special_tokens=False, parse_special_tokens=True)[0]
    pipe = st.from_iterable(["a"]).tokenize("text", tokenizer).add_tokens("text", eos=token)
    assert next(iter(pipe))["text"][-1] == index
    assert token in pipe.preview().splitlines()[-1]


def test_pipes_mix_whether_or_not_they_parse_special_tokens():
    rows, tokenizer = st.from_iterable(["[SEP]"]), loaded(word_piece())
    pipes = [rows.tokenize("text", tokenizer, parse_special_tokens=on) for on in (False, True)]
    assert [row["text"] for row in st.mix(pipes)] == [[2, 1, 3], [2, 3, 3]]
    with pytest.raises(ValueError, match="different vocabularies"):
        st.mix([pipes[0], rows.tokenize("text", BPE)])


def test_preview_shows_ids_that_the_tokenizer_lacks():
    pipe = st.from_iterable(["a"]).tokenize("text", BPE).pack("text", 2, value=-1)
    assert "64 -1" in pipe.preview()


def test_the_tokenizers_own_settings_are_neither_used_nor_changed():
    cut = {"max_length": 3, "stride": 0, "strategy": "LongestFirst", "direction": "Right"}
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 1, "pad_type_id": 0, "pad_token": "[UNK]"}
    tokenizer = loaded(word_piece() | {"truncation": cut, "padding": padding})
    before = tokenizer.to_str()
    [batch] = st.from_iterable(["a b c", "a"]).tokenize("text", tokenizer).batch(2).pad("text")
    assert plain(batch["text"]) == [[2, 4, 5, 6, 3], [2, 4, 3, 1, 1]]
    assert tokenizer.to_str() == before
    assert not getattr(tokenizer, "encode_special_tokens", False)


def test_a_changed_tokenizer_changes_the_cache_key_and_refuses_the_state(tmp_path):
    rows = st.read_csv(write_csv(tmp_path / "rows.csv", [{"text": "a b"}]))
    path, config = tmp_path / "mine.json", word_piece()

    def loader(**options):
        path.write_text(json.dumps(config))
        return st.DataLoader(rows.tokenize("text", path, **options).cache(tmp_path / "cache"))

    state = loader().state_dict()
    loader().load_state_dict(state)
    assert list(loader()) == [{"text": [2, 4, 5, 3]}]
    assert list(loader(add_special_tokens=False)) == [{"text": [4, 5]}]
    config["model"]["vocab"] |= {"a": 5, "b": 4}
    assert list(loader()) == [{"text": [2, 5, 4, 3]}]
    with pytest.raises(ValueError, match="tokenizer"):
        loader().load_state_dict(state)


def test_workers_give_the_same_batches_with_no_warning(tmp_path, capfd):
    rows = st.read_csv(write_csv(tmp_path / "rows.csv", make_rows(400)), window_size=20_000)
    pipe = rows.tokenize("text", BPE).shuffle(0).pack("text", 64).batch(8)
    expected = batches_of(st.DataLoader(pipe))
    running = iter(st.DataLoader(pipe.repeat()))
    next(running)  # its threads are at work during the forks below
    assert batches_of(st.DataLoader(pipe, num_workers=2)) == expected
    bare = torch.utils.data.DataLoader(pipe, batch_size=None, num_workers=2)
    assert sum(b["text_lengths"].sum() for b in bare) == sum(
        sum(b["text_lengths"]) for b in expected
    )
    running.close()
    assert capfd.readouterr().err == ""


def test_the_engine_starts_no_threads_of_its_own():
    """In a new interpreter, where no earlier test has started its pool."""
    code = f"""if True:
        import pickle, psutil, pyarrow as pa
        from streamtext._text.subword import engine_of
        texts, before = pa.array(["The striker scored."] * 5000), psutil.Process().num_threads()
        engine = pickle.loads(pickle.dumps(engine_of({BPE!r})))
        print(len(engine.encode_chunk(texts)[1]), psutil.Process().num_threads() - before)
    """
    environment = {k: v for k, v in os.environ.items() if k != "TOKENIZERS_PARALLELISM"}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert (done.stdout.split(), done.stderr) == ([b"5000", b"0"], b"")


@pytest.mark.parametrize(
    ("tokenizer", "options", "error", "message"),
    [
        ("basic_englsh", {}, ValueError, 'Did you mean "basic_english"'),
        ("Whitespace", {}, ValueError, 'Did you mean "whitespace"'),
        ("not a name", {}, ValueError, '"basic_english", "whitespace", "characters"'),
        ("missing.json", {}, FileNotFoundError, "no tokenizer at missing.json"),
        (SAMPLES / "topics.csv", {}, ValueError, "topics.csv cannot be used"),
        (7, {}, TypeError, "not a subword tokenizer"),
        (BPE, {"lower": True}, ValueError, "do not apply"),
        ("whitespace", {"pair": "b"}, ValueError, "pair needs a subword tokenizer"),
        (BPE, {"pair": "text"}, ValueError, "named twice"),
        (loaded(word_piece()), {"max_length": 2}, ValueError, "max_length must be at least 3"),
    ],
)
def test_mistakes_fail_as_the_chain_is_built(tokenizer, options, error, message):
    with pytest.raises(error, match=message):
        st.from_iterable(["a"]).tokenize("text", tokenizer, **options)


def test_random_tokenizers_are_refused(tmp_path):
    config = json.loads(Path(BPE).read_bytes())
    config["model"]["dropout"] = 0.1
    (tmp_path / "random.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="dropout is random"):
        ids(["a"], tmp_path / "random.json")


def under_version_1(code):
    folder = Path(sys.prefix, "tokenizers-1")
    if not (folder / "tokenizers").is_dir():
        pytest.skip("`make test` installs tokenizers 1.x, from Python 3.11 on")
    code = f"import sys, tokenizers; assert tokenizers.__version__[0] == '1'; {code}"
    environment = os.environ | {"PYTHONPATH": str(folder)}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(NEWER, reason="this is the run under version 1")
@pytest.mark.slow
@pytest.mark.thorough
def test_all_of_this_passes_under_tokenizers_1():
    arguments = [__file__, "-q", "-p", "no:cacheprovider"]
    under_version_1(f"import pytest; sys.exit(pytest.main({arguments!r}))")


def resumed_and_saved(states):
    """For each form of tokenizer: the batch that its state goes on to, and the state after it."""
    forms = [BPE, tokenizers.Tokenizer.from_file(BPE), loaded(word_piece()), loaded(unigram())]
    results = []
    for number, form in enumerate(forms):
        rows = st.from_iterable(make_rows(20)).tokenize("text", form)
        loader = st.DataLoader(rows.shuffle().batch(4))
        if states:
            loader.load_state_dict(states[number])
        results.append([plain(next(iter(loader))), loader.state_dict()])
    return [list(each) for each in zip(*results, strict=True)]


@pytest.mark.thorough
@pytest.mark.skipif(NEWER, reason="this is the run under version 1")
def test_a_state_goes_from_one_generation_to_the_other_and_back():
    _, first = resumed_and_saved(None)
    second_batches, second = resumed_and_saved(first)
    code = "import json; from tests.text.test_subword import resumed_and_saved as run;"
    batches, states = json.loads(under_version_1(f"{code} print(json.dumps(run({first!r})))"))
    assert batches == second_batches
    assert resumed_and_saved(states) == resumed_and_saved(second)
    with pytest.raises(ValueError, match="does not fit"):
        resumed_and_saved([states[0], states[2]])
