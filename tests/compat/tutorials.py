"""Programs in the style of torchtext's tutorials. Each takes the package, and returns what it saw.

`tests/fixtures/tutorials.json` holds their results under the real torchtext on the files of
`corpora.py`: EARLIER under 0.6.0, and LATER under 0.18.0. The models show that the batches can be
trained on. Their numbers depend on torch's version, so they are not among the results.
"""

import hashlib
import json
import random
from importlib import import_module

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

TABLES = ["AG_NEWS", "AmazonReviewFull", "AmazonReviewPolarity", "DBpedia", "SogouNews"]
TABLES += ["YahooAnswers", "YelpReviewFull", "YelpReviewPolarity"]
RUNNING_TEXT = ["WikiText2", "WikiText103", "PennTreebank"]
OTHERS = ["SST2", "Multi30k", "UDPOS", "CoNLL2000Chunking", "SQuAD1", "SQuAD2"]


def digest(value):
    text = json.dumps(value, default=torch.Tensor.tolist)
    return f"{len(value)} items, {hashlib.sha256(text.encode()).hexdigest()[:16]}"


def part(torchtext, name):
    return import_module(f"{torchtext.__name__}.{name}")


def train(model, batches, loss_of):
    torch.manual_seed(0)
    for weights in model.parameters():
        weights.data.normal_(0, 0.3)
    totals = []
    for _ in range(3):
        totals.append(0)
        for batch in batches:
            model.zero_grad()
            loss = loss_of(batch)
            loss.backward()
            for weights in model.parameters():
                weights.data -= 0.3 * weights.grad
            totals[-1] += loss.item()
    assert totals[-1] < totals[0]


def train_on_tokens(inputs, outputs, pairs):
    """Guess each token's target from the token."""
    model = nn.Sequential(nn.Embedding(len(inputs), 8), nn.Linear(8, len(outputs)))
    train(model, pairs, lambda pair: cross_entropy(model(pair[0].flatten()), pair[1].flatten()))


def train_on_bags(vocab, classes, batches):
    model = nn.EmbeddingBag(len(vocab), classes)
    train(model, batches, lambda batch: cross_entropy(model(*batch[1:]), batch[0]))


def bags(rows):
    texts = [torch.as_tensor(ids, dtype=torch.long) for _, ids in rows]
    offsets = torch.tensor([0, *map(len, texts[:-1])]).cumsum(dim=0)
    return torch.tensor([label for label, _ in rows]), torch.cat(texts), offsets


def bleu(torchtext, pairs):
    """Of translating word by word, with the word most often seen in the same place."""
    seen = {}
    for source, target in pairs:
        for word, translation in zip(source, target, strict=False):
            seen.setdefault(word, []).append(translation)
    guesses = [[max(seen.get(w, [w]), key=seen.get(w, []).count) for w in s] for s, _ in pairs]
    score = part(torchtext, "data.metrics").bleu_score(guesses, [[target] for _, target in pairs])
    assert 0 < score < 1
    return round(score, 5)


def sentiment(torchtext, root):
    data = torchtext.data
    TEXT = data.Field(tokenize="basic_english", include_lengths=True)
    LABEL = data.LabelField(dtype=torch.float)
    splits = torchtext.datasets.IMDB.splits(TEXT, LABEL, root=root)
    for each in splits:  # torchtext's order is the file system's
        each.examples.sort(key=lambda example: (example.text, example.label))
    learn, valid = splits[0].split(random_state=random.Random(1).getstate())
    TEXT.build_vocab(learn, max_size=200, vectors="glove.6B.50d", vectors_cache=f"{root}/vectors")
    LABEL.build_vocab(learn)
    batches = data.BucketIterator.splits(
        (learn, valid, splits[1]), batch_size=8, sort_within_batch=True, device="cpu"
    )
    model = nn.Sequential(nn.EmbeddingBag(len(TEXT.vocab), 50), nn.Linear(50, 2))
    train(model, batches[0], lambda b: cross_entropy(model(b.text[0].t()), b.label.long()))
    return {
        "words": digest(TEXT.vocab.itos),
        "vectors": digest(TEXT.vocab.vectors),
        "labels": LABEL.vocab.itos,
        "batches": digest([(b.text, b.label) for each in batches[1:] for b in each]),
    }


def ngrams(torchtext, root):
    sets = part(torchtext, "datasets.text_classification").DATASETS
    learn, test = sets["AG_NEWS"](root=root, ngrams=2, vocab=None)
    batches = DataLoader(learn, batch_size=16, shuffle=True, collate_fn=bags)
    train_on_bags(learn.get_vocab(), len(learn.get_labels()), batches)
    return {
        "words": digest(learn.get_vocab().itos),
        "rows": digest([*learn, *test]),
        "DBpedia": digest(list(torchtext.datasets.DBpedia(root=root, ngrams=3)[1])),
    }


def translation(torchtext, root):
    data = torchtext.data
    SRC, TRG = (data.Field(lower=True, init_token="<sos>", eos_token="<eos>") for _ in range(2))
    splits = torchtext.datasets.Multi30k.splits(exts=(".de", ".en"), fields=(SRC, TRG), root=root)
    SRC.build_vocab(splits[0], min_freq=2)
    TRG.build_vocab(splits[0], min_freq=2)
    learn, *others = data.BucketIterator.splits(splits, batch_size=16, device="cpu")
    train_on_tokens(SRC.vocab, TRG.vocab, [(b.src[:3], b.trg[:3]) for b in learn])
    return {
        "words": digest(SRC.vocab.itos + TRG.vocab.itos),
        "batches": digest([(b.src, b.trg) for each in others for b in each]),
        "bleu": bleu(torchtext, [(each.src, each.trg) for each in splits[0]]),
    }


def tagging(torchtext, root):
    data = torchtext.data
    WORD, TAG = data.Field(lower=True), data.Field(unk_token=None)
    letter = data.Field(tokenize=list, init_token="<w>", eos_token="</w>")
    CHAR = data.NestedField(letter, init_token="<s>", eos_token="</s>", include_lengths=True)
    fields = [(("text", "chars"), (WORD, CHAR)), ("tags", TAG), (None, None)]
    splits = torchtext.datasets.UDPOS.splits(fields, root=root)
    WORD.build_vocab(splits[0], vectors=torchtext.vocab.FastText("simple", cache=f"{root}/vectors"))
    CHAR.build_vocab(splits[0])
    TAG.build_vocab(splits[0])
    learn, *others = data.BucketIterator.splits(
        splits, batch_size=16, device="cpu", sort_key=lambda example: len(example.text)
    )
    train_on_tokens(WORD.vocab, TAG.vocab, [(b.text, b.tags) for b in learn])
    return {
        "words": digest(WORD.vocab.itos + CHAR.vocab.itos + TAG.vocab.itos),
        "vectors": digest(WORD.vocab.vectors),
        "batches": digest([(b.text, b.chars, b.tags) for each in others for b in each]),
    }


def language_model(torchtext, root):
    TEXT = torchtext.data.Field(tokenize=torchtext.data.get_tokenizer("basic_english"), lower=True)
    splits = torchtext.datasets.WikiText2.splits(TEXT, root=root)
    TEXT.build_vocab(splits[0])
    each = torchtext.data.BPTTIterator.splits(splits, batch_size=8, bptt_len=35, device="cpu")
    batches = [[(b.text, b.target) for b in split] for split in each]
    train_on_tokens(TEXT.vocab, TEXT.vocab, batches[0])
    return {"words": digest(TEXT.vocab.itos), "batches": digest(batches)}


def examples(torchtext, root):
    sets, raw = torchtext.datasets, torchtext.data.RawField
    columns = [("a", raw()), (None, None), ("c", raw())]
    made = {
        "SST": sets.SST.splits(raw(), raw(), root),
        "SST, all": sets.SST.splits(raw(), raw(), root, train_subtrees=True, fine_grained=True),
        "TREC": sets.TREC.splits(raw(), raw(), root=root),
        "TREC, fine": sets.TREC.splits(raw(), raw(), root=root, fine_grained=True),
        "Multi30k": sets.Multi30k.splits((".en", ".de"), (raw(), raw()), root, validation=None),
        "CoNLL2000Chunking": sets.CoNLL2000Chunking.splits(columns, root=root),
        **{n: getattr(sets, n).splits(torchtext.data.Field(), root=root) for n in RUNNING_TEXT},
    }
    found = {name: [digest(list(map(vars, s))) for s in splits] for name, splits in made.items()}
    for name in ("SST", "TREC", "PennTreebank"):
        *_, test = getattr(sets, name).iters(batch_size=4, device="cpu", root=root)
        found[f"{name}.iters"] = digest([batch.text for batch in test])
    return found


def nested(torchtext, root):
    found = []
    for inner, outer in [
        ({}, {}),
        ({"fix_length": 3, "pad_token": "<c>"}, {"fix_length": 4, "eos_token": "</s>"}),
        ({"init_token": "<w>"}, {"pad_first": True, "include_lengths": True}),
        ({"pad_first": True, "lower": True}, {"fix_length": 2, "truncate_first": True}),
        ({"sequential": False}, {"init_token": "<s>"}),
    ]:
        field = torchtext.data.NestedField(torchtext.data.Field(tokenize=list, **inner), **outer)
        rows = [field.preprocess(text) for text in ["Ab cdef g hi", "a"]]
        field.build_vocab(rows)
        found.append(digest([field.vocab.itos, field.pad(rows), field.process(rows)]))
    return found


def vocabulary(torchtext, rows, specials=("<unk>",)):
    vocab = torchtext.vocab.build_vocab_from_iterator(rows, specials=list(specials))
    vocab.set_default_index(vocab["<unk>"])
    return vocab


def later_classification(torchtext, root):
    tokenizer = part(torchtext, "data.utils").get_tokenizer("basic_english")
    learn, test = torchtext.datasets.AG_NEWS(root=root)
    vocab = vocabulary(torchtext, (tokenizer(text) for _, text in learn))

    def collate(rows):
        return bags([(label - 1, vocab(tokenizer(text))) for label, text in rows])

    train_on_bags(vocab, 4, DataLoader(learn, batch_size=8, shuffle=True, collate_fn=collate))
    kept = part(torchtext, "data.functional").to_map_style_dataset(test)
    batches = [list(DataLoader(rows, batch_size=8, collate_fn=collate)) for rows in (test, kept)]
    return {"words": digest(vocab.get_itos()), "batches": digest(batches)}


def later_transforms(torchtext, root):
    T, F = part(torchtext, "transforms"), part(torchtext, "functional")
    learn, dev = torchtext.datasets.SST2(root=root, split=("train", "dev"))
    vocab = vocabulary(torchtext, (text.split() for text, _ in learn), ["<s>", "<pad>", "<unk>"])
    split = T.RegexTokenizer([("[,.]", " ")])
    prepare = T.Sequential(split, T.VocabTransform(vocab), T.Truncate(12), T.AddToken(0))
    pipe = dev.map(lambda row: (prepare(row[0]), row[1])).batch(8).rows2columnar(["ids", "target"])
    loader = DataLoader(pipe, batch_size=None)
    return digest([(F.to_tensor(b["ids"], padding_value=1), b["target"]) for b in loader])


def later_translation(torchtext, root):
    pairs = torchtext.datasets.Multi30k(root=root, split="train", language_pair=("en", "de"))
    words = pairs.map(lambda pair: [side.lower().split() for side in pair])
    specials = ["<unk>", "<pad>", "<bos>", "<eos>"]
    vocabs = [vocabulary(torchtext, (pair[n] for pair in words), specials) for n in (0, 1)]

    def collate(rows):
        sides = ([torch.tensor([2, *v(row[n]), 3]) for row in rows] for n, v in enumerate(vocabs))
        return [pad_sequence(side, padding_value=1) for side in sides]

    batches = list(DataLoader(words, batch_size=16, collate_fn=collate))
    train_on_tokens(*vocabs, [(source[:3], target[:3]) for source, target in batches])
    return {"batches": digest(batches), "bleu": bleu(torchtext, list(words))}


def later_tagging(torchtext, root):
    sentences = torchtext.datasets.UDPOS(root=root, split="train")
    vocabs = [vocabulary(torchtext, (row[n] for row in sentences)) for n in (0, 1)]
    rows = [[torch.tensor(v(row[n])) for n, v in enumerate(vocabs)] for row in sentences]
    train_on_tokens(*vocabs, rows[:10])
    return digest(rows)


def later_language_model(torchtext, root):
    tokenizer = part(torchtext, "data.utils").get_tokenizer("basic_english")
    learn, _, test = torchtext.datasets.WikiText2(root=root)
    vocab = vocabulary(torchtext, map(tokenizer, learn))
    ids = torch.tensor([index for line in test for index in vocab(tokenizer(line))])
    columns = ids[: len(ids) // 4 * 4].view(4, -1).t()
    stretches = [columns[start : start + 36] for start in range(0, len(columns) - 1, 35)]
    train_on_tokens(vocab, vocab, [(each[:-1], each[1:]) for each in stretches])
    return {"words": digest(vocab.get_itos()), "ids": digest(columns)}


def later_rows(torchtext, root):
    sets = torchtext.datasets
    found = {
        name: [digest(list(split)) for split in getattr(sets, name)(root=root)]
        for name in [*TABLES, *RUNNING_TEXT, *OTHERS]
    }
    found["IMDB"] = [digest(sorted(split)) for split in sets.IMDB(root=root)]
    lines = sets.PennTreebank(root=root, split="test")
    found["header, flatmap"] = digest(list(lines.header(3).flatmap(str.split)))
    buckets = lines.bucketbatch(3, batch_num=2, sort_key=sorted)
    found["bucketbatch"] = digest(sorted(map(sorted, buckets)))
    return found


EARLIER = [sentiment, ngrams, translation, tagging, language_model, examples, nested]
LATER = [later_classification, later_transforms, later_translation, later_tagging]
LATER += [later_language_model, later_rows]
