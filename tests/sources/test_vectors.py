import gzip
import struct

import numpy as np
import pytest
import torch

import streamtext as st
from streamtext._sources.text import streams as whole
from streamtext.compat import data
from streamtext.compat.vocab import Vectors

GLOVE = "the 0.5 -1\ncat 2e-1 3\n. . . 4 5\n7 6 7\nnb\u00a0sp\u0085 8 9\n"
TOKENS = ["<unk>", "cat", ". . .", "7", "nb\u00a0sp\u0085", "the"]
MATRIX = torch.tensor([[0, 0], [0.2, 3], [4, 5], [6, 7], [8, 9], [0.5, -1]])


@pytest.fixture
def glove(tmp_path):
    (tmp_path / "glove.txt").write_bytes(GLOVE.encode())
    return tmp_path / "glove.txt"


@pytest.mark.parametrize(
    "content",
    [
        GLOVE.encode(),
        GLOVE.rstrip().encode("utf-8-sig"),
        GLOVE.encode("utf-16"),
        gzip.compress(GLOVE.encode(), mtime=0),
        ("5 2\n" + GLOVE).replace("\n", " \r\n").encode(),
        b"7 2\ncut\xc3 1 1\ncat 1 1\n" + GLOVE.encode() + b"\n",
    ],
    ids=["glove", "marked", "utf-16", "gzip", "word2vec", "broken and repeated tokens"],
)
def test_each_form_of_file(tmp_path, content):
    (tmp_path / "vectors").write_bytes(content)
    assert torch.equal(st.Vocab(TOKENS).load_vectors(tmp_path / "vectors"), MATRIX)
    assert torch.equal(Vectors(tmp_path / "vectors").get_vecs_by_tokens(TOKENS), MATRIX)


def test_a_file_of_many_reads_agrees_with_numpy(tmp_path, monkeypatch):
    monkeypatch.setattr(whole, "_READ_SIZE", 7)
    numbers = np.random.default_rng(0).normal(size=(400, 10)).astype(np.float32)
    lines = [f"w{n} {' '.join(map(str, row))}\r\n" for n, row in enumerate(numbers)]
    (tmp_path / "v.txt").write_bytes("".join(lines).encode())
    assert list(whole.text_lines(whole.one_file(tmp_path / "v.txt"))) == lines
    vocab = st.Vocab(f"w{n}" for n in range(399, 0, -3))
    assert np.array_equal(vocab.load_vectors(tmp_path / "v.txt"), numbers[399:0:-3])


def test_unk_init_fills_only_the_missing_rows(glove):
    vectors = st.Vocab(TOKENS).load_vectors(glove, unk_init=torch.nn.init.ones_)
    assert torch.equal(vectors, torch.cat([torch.ones(1, 2), MATRIX[1:]]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"cat 1 2\ndog 1", "line 2: expected 2 numbers, found 1"),
        (b"cat 1 2\ndog 1 2 3\n", "line 2: expected 2 numbers, found 3"),
        (b"dog 1 2\ncat 1 x\n", 'line 2: "cat" has a non-number'),
        (b"3 2\ncat 1 2\n", "promises 3 vectors, but there are 1"),
        (b"1 2\ncat " + struct.pack("2f", 1, 2), "line 2: .* not a binary one"),
        (b"cat\t1\t2\n", "line 1: expected a token and then numbers"),
        (b"", "holds no vectors"),
        (b"CAT 1 2\n", "for none of the vocabulary's 1 tokens"),
    ],
)
def test_bad_files(tmp_path, content, message):
    (tmp_path / "v.txt").write_bytes(content)
    with pytest.raises(st.DataError, match=rf"v\.txt.*{message}"):
        st.Vocab(["cat"]).load_vectors(tmp_path / "v.txt")


def test_vectors_object(glove):
    vectors = Vectors("glove.txt", cache=glove.parent, max_vectors=2, unk_init=torch.ones_like)
    assert (vectors.itos, vectors.dim, len(vectors)) == (["the", "cat"], 2, 2)
    assert vectors["The"].tolist() == [1, 1]
    assert vectors.get_vecs_by_tokens("The", lower_case_backup=True).tolist() == [0.5, -1]


def test_a_field_takes_vectors_side_by_side(glove):
    field = data.Field(pad_token=None)
    field.build_vocab([["the"]], vectors=[Vectors(glove, unk_init=torch.ones_like), str(glove)])
    assert field.vocab.vectors.tolist() == [[1, 1, 0, 0], [0.5, -1, 0.5, -1]]
    field.build_vocab([["the"]], vectors=Vectors(glove), unk_init=torch.ones_like)
    assert field.vocab.vectors.tolist() == [[1, 1], [0.5, -1]]
    field.vocab.set_vectors({"the": 0}, np.array([[7.0]]), 1)
    assert field.vocab.vectors.tolist() == [[0], [7]]


def test_a_name_that_is_no_file_says_what_to_do(loopback_only):
    with pytest.raises(FileNotFoundError, match=r'glove.7B: no such file.*"glove.6B.100d"'):
        data.Field().build_vocab([["a"]], vectors="glove.7B")
