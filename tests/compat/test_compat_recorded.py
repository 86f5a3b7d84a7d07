"""Every case of legacy_field.json. Those that differ on purpose are in docs/migrating.md too."""

import gzip
import json
import random
from contextlib import nullcontext

import pytest
import torch

from streamtext import DataError
from streamtext.compat import data, datasets
from tests.recorded import numbers_hash, raises, tokens_hash
from tests.support import plain

NAMED = {
    "reverse_tokens": lambda tokens: tokens[::-1],
    "pipeline_upper": data.Pipeline(str.upper),
    "tokens_to_int": lambda tokens: [int(token) for token in tokens],
    "add_100": lambda rows, vocab: [[n + 100 for n in row] for row in rows],
    "add_vocab_size": lambda rows, vocab: [[n + len(vocab) for n in row] for row in rows],
    "double_scalars": lambda numbers, vocab: [2 * n for n in numbers],
    "three_arguments": lambda rows, vocab, train: rows,
    "characters": list,
    "src_length": lambda example: len(example.src),
    "float32": torch.float32,
    "int32": torch.int32,
}

# torchtext raised on these, and we give the tensor's first row.
WORKS_HERE = {
    "fix_length_2_with_both_ends_truncate_first": [2, 2, 2, 2, 2],
    "postprocessing_three_arguments": [2, 2, 2, 2, 2],
    "custom_unk_unknown_word": [10, 2, 6, 1, 2],
    "tensor_type_argument": [10, 2, 6, 1, 2],
}


@pytest.fixture(scope="module")
def recorded(shared):
    return json.loads((shared / "reference/legacy_field.json").read_bytes())


def resolved(options):
    return {k: NAMED.get(v, v) if isinstance(v, str) else v for k, v in options.items()}


def described(result):
    tensor, lengths = result if isinstance(result, tuple) else (result, None)
    assert tensor.is_contiguous()
    found = {"shape": list(tensor.shape), "dtype": str(tensor.dtype)[6:], "data": tensor.tolist()}
    if lengths is not None:
        found |= {"lengths": lengths.tolist(), "lengths_dtype": str(lengths.dtype)[6:]}
    return found


def built(case, texts):
    field = getattr(data, case.get("class", "Field"))(**resolved(case["field"]))
    if field.use_vocab:
        field.build_vocab(map(field.preprocess, texts), **case.get("build_vocab", {}))
    return field


def assert_vocab(vocab, case):
    assert (len(vocab), tokens_hash(vocab.itos)) == (case["vocab_size"], case["itos_sha256"])


def test_grid(recorded):
    grid = recorded["grid"]
    for case in grid["cases"]:
        field = built(case, grid["texts"])
        assert field.vocab.itos == case["itos"], case
        assert described(field.process(map(field.preprocess, grid["batch"]))) == case["tensor"]


def test_cases(recorded):
    for case in recorded["cases"]:
        name = case["name"]
        if case.get("stage") == "construct" and name not in WORKS_HERE:
            with raises(case):
                built(case, [])
            continue
        field = built(case, case["texts"])
        rows = [field.preprocess(text) for text in case["batch"]]
        assert rows == case.get("preprocessed", rows), name
        assert "itos" not in case or field.vocab.itos == case["itos"], name
        if name in WORKS_HERE:
            assert described(field.process(rows))["data"][0] == WORKS_HERE[name], name
            continue
        if name != "fix_length_1_with_both_ends":  # we raise here, and torchtext a step later
            assert plain(field.pad(rows)) == case["padded"], name
        with raises(case) if "error" in case else nullcontext():
            assert described(field.process(rows)) == case["tensor"], name


def test_vocab(recorded):
    case = recorded["legacy_vocab"]
    vocab = built({"field": {}}, case["rows"]).vocab
    assert (vocab.itos, vocab.freqs) == (case["itos"], case["freqs"])
    assert (vocab["new"], vocab.stoi["new"]) == (case["getitem_unknown"], case["stoi_unknown"])
    # torchtext added the unknown word to `stoi`.
    assert (len(vocab.stoi), len(vocab)) == (case["stoi_size_before"], case["len_after"])


def test_multi30k_fields(shared, recorded):
    for case in recorded["multi30k_val_fields"]:
        with gzip.open(shared / f"data/multi30k/val.{case['language']}.gz") as file:
            lines = [line.decode().strip() for line in file]
        field = built(case, lines)
        assert_vocab(field.vocab, case)
        rows = [field.preprocess(line) for line in lines]
        assert described(field.process(rows[:4])) == case["tensor"]
        everything = described(field.process(rows))
        assert everything["shape"] == case["all_rows"]["shape"]
        assert numbers_hash([everything["data"]]) == case["all_rows"]["sha256"]


def pairs_of(stem, exts, case):
    fields = data.Field(**case["field"]), data.Field(**case["field"])
    pairs = datasets.TranslationDataset(stem, exts, fields)
    for field in fields:
        field.build_vocab(pairs)
    return pairs


def multi30k(shared, name, case):
    pairs = pairs_of(shared / "data/multi30k" / name, (".de.gz", ".en.gz"), case)
    assert len(pairs) == case["example_count"]
    for side in ("src", "trg"):
        assert_vocab(pairs.fields[side].vocab, case[f"{side}_vocab"])
    return pairs


def assert_runs(pairs, runs):
    for position, example in enumerate(pairs):
        example.position = position
    pairs.fields["position"] = data.RawField()
    for run in runs:
        iterator = getattr(data, run["class"])(pairs, **run["kwargs"])
        batches = list(iterator)
        assert len(iterator) == run["len"]
        assert [batch.position for batch in batches] == run["order"], run["kwargs"]
        for side in ("src", "trg"):
            tensors = [getattr(batch, side) for batch in batches]
            assert [list(tensor.shape) for tensor in tensors] == run[f"{side}_shapes"]
            assert numbers_hash(tensors) == run[f"{side}_sha256"]


def test_one_field_on_two_columns(shared, recorded):
    case = recorded["multi30k_val_shared_vocab"]
    field = data.Field(**case["field"])
    stem = shared / "data/multi30k/val"
    pairs = datasets.TranslationDataset(stem, (".de.gz", ".en.gz"), (field, field))
    field.build_vocab(pairs)
    assert_vocab(field.vocab, case)
    batch = data.Batch(pairs[:4], pairs)
    assert (described(batch.src), described(batch.trg)) == (case["src"], case["trg"])


def test_multi30k_iterators(shared, recorded):
    case = recorded["multi30k_val_iterators"]
    assert_runs(multi30k(shared, "val", case), case["runs"])


def test_small_translation(recorded, tmp_path):
    case = recorded["small_translation"]
    for side in ("src", "trg"):
        (tmp_path / f"a.{side}").write_bytes("\n".join(case[f"{side}_lines"]).encode())
    pairs = pairs_of(tmp_path / "a", (".src", ".trg"), case)
    assert [[pair.src, pair.trg] for pair in pairs] == case["examples"]
    assert [f.vocab.itos for f in pairs.fields.values()] == [case["src_itos"], case["trg_itos"]]
    assert [pairs.sort_key(pair) for pair in pairs] == case["sort_keys"]
    assert_runs(pairs, case["runs"])
    batch = next(iter(data.Iterator(pairs, 2, device=-1)))
    assert str(batch.src.device) == case["device_minus_1"]["result"]

    unbuilt = datasets.TranslationDataset(tmp_path / "a", (".src", ".trg"), [data.Field()] * 2)
    with raises(case["iterate_without_build_vocab"]):
        list(data.Iterator(unbuilt, 2))

    # torchtext stopped at the end of the shorter file.
    (tmp_path / "a.src").write_text("a\nb\nc\n")
    (tmp_path / "a.trg").write_text("a\nb\n")
    with pytest.raises(DataError, match=r"a\.src, line 3: .*a\.trg has ended"):
        pairs_of(tmp_path / "a", (".src", ".trg"), case)


@pytest.mark.thorough
def test_multi30k_padding(shared, recorded):
    case = recorded["multi30k_train_padding"]
    pairs = multi30k(shared, "train", case)
    for config in case["configs"]:
        random.seed(0)
        iterator = getattr(data, config["class"])(pairs, **resolved(config["kwargs"]))
        iterator.init_epoch()
        groups = list(iterator.batches)
        assert len(groups) == config["mean"]["batch_count"]
        for side in ("src", "trg"):
            lengths = [[len(getattr(pair, side)) + 2 for pair in group] for group in groups]
            padding = 1 - sum(map(sum, lengths)) / sum(max(n) * len(n) for n in lengths)
            theirs = config["mean"][f"{side}_pad_overall"]
            if config["class"] == "BucketIterator" and "sort_key" not in config["kwargs"]:
                assert padding < min(theirs, 0.06)
            else:
                assert padding == pytest.approx(theirs, abs=0.015)


def test_bptt(recorded, tmp_path):
    (tmp_path / "text").write_text(recorded["bptt"]["text"])
    for case in recorded["bptt"]["cases"]:
        field = data.Field(**case["field"])
        corpus = datasets.LanguageModelingDataset(tmp_path / "text", field, case["newline_eos"])
        field.build_vocab(corpus)
        assert (corpus[0].text, field.vocab.itos) == (case["tokens"], case["itos"])
        iterator = data.BPTTIterator(corpus, case["batch_size"], case["bptt_len"])
        assert len(iterator) == case["len"]
        assert plain([{"text": b.text, "target": b.target} for b in iterator]) == case["batches"]
        assert all(b.text.is_contiguous() and b.target.is_contiguous() for b in iterator)
        assert field.eos_token == case["field"].get("eos_token")  # torchtext cleared it


def test_tabular(recorded, tmp_path):
    for case in recorded["tabular"]:
        (tmp_path / "table").write_text(case["content"])
        known = {"text": data.Field(lower=True), "label": data.LabelField(), None: None}
        if isinstance(case["fields"], dict):
            fields = {key: (name, known[kind]) for key, (name, kind) in case["fields"].items()}
        else:
            fields = [(name, known[kind]) for name, kind in case["fields"]]
        with raises(case) if "error" in case else nullcontext():
            rows = data.TabularDataset(tmp_path / "table", case["format"], fields, **case["kwargs"])
        if "error" in case:
            continue
        assert [vars(row) for row in rows] == case["examples"]
        for name in ("text", "label"):
            known[name].build_vocab(rows)
            assert known[name].vocab.itos == case[f"{name}_itos"]
        batch = data.Batch(rows.examples, rows)
        assert (described(batch.text), described(batch.label)) == (case["text"], case["label"])
        with raises(case["eval_iterator_without_sort_key"]):
            list(data.Iterator(rows, 2, train=False))
