from itertools import product

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as some

from streamtext._base.utf8 import is_utf8
from streamtext._sources.text.boundaries import as_array
from streamtext._sources.text.parsing import is_valid

# Both sides of every limit in the encoding's definition.
EDGES = bytes.fromhex("00 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ec ed ee ef f0 f1 f3 f4 f5 ff")


def decodes(data):
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def test_every_kind_of_sequence_across_a_vectors_end():
    tails = [b"", b"a", b"\x80", b"\x80a", b"\x80\xbf", b"\xbf\xc2", b"\x80\x80\x80"]
    for before, first, second, tail in product(range(60, 65), EDGES, EDGES, tails):
        data = b"a" * before + bytes([first, second]) + tail
        assert is_utf8(as_array(data)) == decodes(data), data


@given(
    some.lists(some.text(max_size=40), max_size=8), some.integers(0, 400), some.binary(max_size=1)
)
def test_text_with_one_byte_changed(texts, at, byte):
    data = "".join(texts).encode()
    data = data[:at] + byte + data[at + 1 :]
    assert is_utf8(as_array(data)) == decodes(data)


def test_a_character_may_not_span_two_strings():
    assert is_valid(pa.array(["é", ""]))
    assert not is_valid(pa.array([b"\xc3", b"\xa9"]).view(pa.string()))
