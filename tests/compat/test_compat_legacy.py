"""The earlier interface, beyond what was recorded."""

import gc
import json
import pickle
import random
from collections import Counter
from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as some

from streamtext import DataError
from streamtext.compat.legacy import data, datasets
from tests.support import SAMPLES, make_rows


def numbered(count=200, **options):
    fields = [
        ("id", data.RawField()),
        ("text", data.Field(**options)),
        ("label", data.LabelField()),
    ]
    rows = [[row["id"], row["text"], "abbb"[row["id"] % 4]] for row in make_rows(count)]
    dataset = data.Dataset([data.Example.fromlist(row, fields) for row in rows], fields)
    for _, field in fields[1:]:
        field.build_vocab(dataset)
    return dataset


def ids(batches):
    return [batch.id for batch in batches]


def by_length(example):
    return len(example.text)


def cells(new, count, so_far):
    return max(so_far // max(count - 1, 1), len(new.text)) * count


@pytest.mark.parametrize("kind", [data.Iterator, data.BucketIterator])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sort_key": by_length},
        {"sort_key": by_length, "sort_within_batch": True},
        {"batch_size_fn": cells},
        {"batch_size_fn": cells, "sort_key": by_length},
    ],
)
def test_each_epoch_has_every_example_once_in_a_new_order(kind, options):
    random.seed(1)
    iterator = kind(numbered(), 16, **options)
    first, second = ids(iterator), ids(iterator)
    assert first != second
    for epoch in (first, second):
        assert sorted(n for group in epoch for n in group) == list(range(200))
    random.seed(1)
    assert ids(kind(numbered(), 16, **options)) == first


@pytest.mark.parametrize("options", [{}, {"sort": False}, {"sort_key": by_length}])
def test_buckets_by_default(options):
    texts = [batch.text for batch in data.BucketIterator(numbered(), 8, **options)]
    assert sum((text == 1).sum() for text in texts) < 0.06 * sum(text.numel() for text in texts)
    assert [len(text) for text in texts] != sorted(map(len, texts))


def test_unshuffled_buckets_keep_the_order_of_the_file():
    assert ids(data.BucketIterator(numbered(5), 3, shuffle=False)) == [[0, 1, 2], [3, 4]]


def test_sorted_batches_suit_pack_padded_sequence():
    options = {"sort_key": by_length, "sort_within_batch": True, "batch_size": 8}
    train, valid = data.BucketIterator.splits(numbered(include_lengths=True).split(), **options)
    assert (train.train, valid.train, len(train), len(valid)) == (True, False, 18, 8)
    for batch in [*train, *valid]:
        (_, (text, lengths)), label = batch
        assert lengths.tolist() == sorted((text != 1).sum(0).tolist(), reverse=True)
        assert label is batch.label


def test_a_subclass_may_make_the_batches():
    class ByCells(data.Iterator):
        def create_batches(self):
            groups = data.batch(sorted(self.data(), key=by_length), 15, self.batch_size_fn)
            self.batches = self.random_shuffler(list(groups))

    batches = list(ByCells(numbered(), 15, batch_size_fn=cells))
    assert sum(map(len, batches)) == 200
    assert all(batch.text.numel() <= 15 or len(batch) == 1 for batch in batches)


def test_repeat_can_be_set():
    iterator = data.BucketIterator(numbered(10), 4)
    iterator.repeat = True
    seen = Counter(n for group in ids(islice(iterator, 9)) for n in group)
    assert (seen, iterator.epoch) == (dict.fromkeys(range(10), 3), 3)
    iterator.repeat = False
    assert len(list(iterator)) == 3
    assert list(data.BucketIterator(numbered(0), 4, repeat=True)) == []


@pytest.mark.parametrize("options", [{}, {"sort_key": by_length}])
@pytest.mark.parametrize("steps", [0, 2, 5, 7])
def test_a_state_gives_the_rest(options, steps):
    iterator = data.BucketIterator(numbered(10), 2, repeat=True, **options)
    batches = iter(iterator)
    ids(islice(batches, steps))
    state = json.dumps(iterator.state_dict())
    random.seed(steps)
    restored = data.BucketIterator(numbered(10), 2, repeat=True, **options)
    restored.load_state_dict(json.loads(state))
    assert ids(islice(restored, 8)) == ids(islice(batches, 8))


def assert_equals_process(iterator):
    """An iterator looks ids up once, and `Batch` alone does so anew through `Field.process`."""
    dataset = iterator.dataset
    by_id = {example.id: example for example in dataset}
    for batch in iterator:
        expected = data.Batch([by_id[n] for n in batch.id], dataset).text
        torch.testing.assert_close(batch.text, expected, rtol=0, atol=0)


@given(
    some.fixed_dictionaries(
        {},
        optional={
            "init_token": some.just("<s>"),
            "eos_token": some.sampled_from(["<s>", "<pad>"]),
            "pad_token": some.sampled_from([None, "w1"]),
            "unk_token": some.just(None),
            "fix_length": some.just(4),
            "dtype": some.just(torch.float32),
            "tokenize": some.just(lambda text: text.split()[12:]),  # many rows are empty
            **dict.fromkeys(["pad_first", "batch_first", "include_lengths"], some.just(True)),
        },
    ).filter(lambda options: options.get("pad_token", 1) or options.get("unk_token", 1))
)
def test_iterators_agree_with_process(options):
    assert_equals_process(data.BucketIterator(numbered(10, **options), 3))


def test_edits_between_epochs_reach_the_batches():
    dataset = numbered(6)
    iterator, field = data.Iterator(dataset, 2), dataset.fields["text"]
    edits = [
        dataset[0].text.reverse,
        lambda: dataset[1].text.insert(0, dataset[0].text.pop()),
        lambda: dataset[1].text.append("new"),
        lambda: field.vocab.stoi.update(new=77),
        lambda: setattr(field, "eos_token", "new"),
        lambda: field.build_vocab(dataset, max_size=3),
        lambda: dataset.examples.append(numbered(7)[6]),
        lambda: setattr(field, "pad", lambda rows: [row[:1] for row in rows]),
    ]
    for edit in edits:
        assert_equals_process(iterator)
        edit()
    assert_equals_process(iterator)


def test_a_copy_of_a_used_iterator_works():
    iterator = data.Iterator(numbered(6), 2, shuffle=False)
    list(iterator)
    assert_equals_process(pickle.loads(pickle.dumps(iterator)))


@pytest.mark.parametrize("device", [None, -1, "cpu", torch.device("cpu"), "meta"])
def test_devices(device):
    batch = next(iter(data.Iterator(numbered(2, include_lengths=True), 2, device=device)))
    found = {tensor.device.type for tensor in (*batch.text, batch.label)}
    assert found == {"meta" if device == "meta" else "cpu"}


@pytest.mark.cuda
def test_a_number_is_a_gpu():
    assert next(iter(data.Iterator(numbered(2), 2, device=0))).text.device == torch.device("cuda:0")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a CUDA device")
def test_a_gpu_that_is_absent():
    with pytest.raises(RuntimeError, match=r"cuda:0.*device=-1"):
        data.Iterator(numbered(2), 2, device=0)


def test_iterating_before_build_vocab_says_to_call_it():
    dataset = numbered(2)
    dataset.fields["text"] = data.Field()
    assert not hasattr(dataset.fields["text"], "vocab")
    with pytest.raises(AttributeError, match="Call build_vocab"):
        list(data.BucketIterator(dataset, 2))
    with pytest.warns(UserWarning, match="no column"):
        data.Field().build_vocab(dataset)


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize(
    "postprocessing",
    [
        lambda rows, vocab, flag: [[flag] for _ in rows],
        lambda rows, vocab, train=None: [[train] for _ in rows],
        data.Pipeline(lambda row, vocab, flag: [flag]),
    ],
)
def test_postprocessing_with_the_train_flag(postprocessing, train):
    dataset = numbered(1, postprocessing=postprocessing, tensor_type=torch.FloatTensor)
    (batch,) = data.Iterator(dataset, 1, train=train)
    assert (batch.text.tolist(), batch.text.dtype) == ([[train]], torch.float32)


def test_a_subclass_of_field_may_replace_its_steps():
    class Backwards(data.Field):
        def pad(self, minibatch):
            return super().pad(row[::-1] for row in minibatch)

        def numericalize(self, arr, device=None):
            return -super().numericalize(arr, device)

    field = Backwards(batch_first=True)
    field.build_vocab([["a", "b"]])
    assert field.process([["a", "b"]]).tolist() == [[-3, -2]]
    with pytest.raises(ValueError, match="differ in length"):
        field.numericalize([["a"], ["a", "b", "a"]])


def test_any_unk_token_catches_unknown_words():
    field = data.Field(unk_token="[UNK]")
    field.build_vocab([["a"]], specials_first=False)
    assert field.vocab.itos[field.vocab.stoi["b"]] == "[UNK]"


def test_datasets_pickle_with_their_fields():
    dataset = numbered(3, lower=True, tokenize="basic_english")
    copy = pickle.loads(pickle.dumps(dataset))
    assert torch.equal(data.Batch(copy[:], copy).text, data.Batch(dataset[:], dataset).text)
    assert copy.fields["text"].vocab.stoi["unseen"] == 0
    with pytest.raises(AttributeError, match='fields are "id", "text"'):
        _ = copy.txt


def test_split():
    dataset = numbered()
    state = random.Random(3).getstate()
    parts = dataset.split([7, 2, 1], stratified=True, random_state=state)
    assert [Counter(part.label) for part in parts] == [{"a": n, "b": 3 * n} for n in (35, 5, 10)]
    assert sorted(n for part in parts for n in part.id) == list(range(200))
    assert parts[0].examples == dataset.split([7, 2, 1], True, random_state=state)[0].examples
    for ratio in (1.0, 1, [1], [1, -1]):
        with pytest.raises(ValueError, match="split_ratio"):
            dataset.split(ratio)


def test_splits_read_a_folder():
    fields = [("de", data.Field()), ("en", data.Field())]
    options = {"validation": "valid", "test": None, "filter_pred": lambda pair: len(pair.en) > 5}
    parts = datasets.TranslationDataset.splits(
        (".de", ".en"), fields, SAMPLES / "parallel", **options
    )
    for part, name in zip(parts, ("train", "valid"), strict=True):
        lines = (SAMPLES / f"parallel/{name}.en").read_text(encoding="utf-8").splitlines()
        assert list(part.en) == [words for words in map(str.split, lines) if len(words) > 5]
        for _, field in fields:
            field.build_vocab(part)
        assert sum(map(len, data.BucketIterator(part, 4))) == len(part)
    with pytest.raises(NotImplementedError, match="path="):
        data.TabularDataset.splits(train="train.csv")


def test_one_column_into_two_fields_and_nested_keys(tmp_path):
    words, letters = data.Field(), data.Field(tokenize=list)
    (tmp_path / "a").write_bytes(b"\xef\xbb\xbfa b,unused\r\n\r\n")
    (row,) = data.TabularDataset(tmp_path / "a", "CSV", [(("w", "l"), (words, letters))])
    assert vars(row) == {"w": ["a", "b"], "l": ["a", " ", "b"]}
    (tmp_path / "a").write_text('{"x": {"y": "a b"}}\n\n')
    (same,) = data.TabularDataset(tmp_path / "a", "json", {"x.y": [("w", words), ("l", letters)]})
    assert vars(same) == vars(row)


@pytest.mark.parametrize(
    ("format", "content", "message"),
    [
        ("csv", b'a,b\n"two\nlines",1\n\nshort\n', "line 5: expected 2 cells, found 1"),
        ("tsv", b'a\tb\n1\t"open\n2\tswallowed\n', "line 2: a quote is never closed"),
        ("csv", b"a,b\n1,\xff\n", "line 2: byte 0xFF"),
        ("json", b'{"a": "", "b": ""}\n{"a": ""}\n', 'line 2: no such column "b"'),
        ("json", b'[{"a": "", "b": ""}]\n', "line 1: expected an object"),
        ("json", b'{"a": \n', "line 1: .*one JSON object"),
    ],
)
def test_bad_rows_are_named(tmp_path, format, content, message):
    (tmp_path / "table").write_bytes(content)
    thresholds = gc.get_threshold()
    with pytest.raises(DataError, match=f"table, {message}"):
        data.TabularDataset(tmp_path / "table", format, {k: (k, data.Field()) for k in "ab"})
    assert gc.get_threshold() == thresholds


def test_bptt_refuses_to_drop_all_but_the_first_example():
    with pytest.raises(ValueError, match="the dataset has 2"):
        list(data.BPTTIterator(numbered(2), 2, 5))
