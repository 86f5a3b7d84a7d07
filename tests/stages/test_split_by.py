import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamtext as st
from streamtext._base.randomness import key
from streamtext.testing import assert_resumes
from tests.support import SAMPLES


def values_in(parts, column="key"):
    return [[row[column] for row in part] for part in parts]


def keyed(values, **options):
    return st.from_iterable([{"key": value} for value in values], **options)


def draw(text, seed):
    """The definition, in Python's own numbers."""
    x = 0xCBF29CE484222325
    for byte in [len(text.encode()), *text.encode()]:
        x = (x ^ byte) * 0x100000001B3 % 2**64
    x = (key(seed, "by", 0) + x * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return ((x ^ x >> 31) >> 11) / 2**53


@pytest.mark.parametrize("seed", [0, 7])
def test_a_value_s_part_is_fixed_and_the_shares_are_right(seed):
    texts = [f"é{n % 5000}" for n in range(10_000)]
    train, valid = values_in(keyed(texts).split([0.9, 0.1], seed, by="key"))
    assert train == [text for text in texts if draw(text, seed) < 0.9]
    assert valid == [text for text in texts if draw(text, seed) >= 0.9]
    assert len(valid) == pytest.approx(1000, abs=130)


def test_the_format_and_type_do_not_matter(tmp_path):
    numbers = range(300)
    (tmp_path / "a.csv").write_text("key\n" + "".join(f"{n}\n" for n in numbers))
    mixed = [[n, str(n), float(n)][n % 3] for n in numbers]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"key": n}) + "\n" for n in mixed))
    pq.write_table(pa.table({"key": pa.array(numbers, pa.int16())}), tmp_path / "a.parquet")
    expected = [n for n in numbers if draw(str(n), 0) < 0.5]
    for rows in st.read_csv(tmp_path / "a.csv"), st.read_parquet(tmp_path / "a.parquet"):
        assert list(map(int, values_in(rows.split([0.5, 0.5], by="key"))[0])) == expected
    first, _ = values_in(st.read_jsonl(tmp_path / "a.jsonl").split([0.5, 0.5], by="key"))
    assert repr(first) == repr([mixed[n] for n in expected])


@pytest.mark.parametrize(
    "make", [lambda n: ["a", str(n)], lambda n: [[n], [None]], lambda n: [{"role": n, "x": 0.5}]]
)
def test_a_nested_value_s_neighbours_do_not_matter(make):
    values, odd = [make(n) for n in range(100)], ["text", None]
    alone = values_in(keyed(values).split([0.5, 0.5], by="key"))
    among = values_in(keyed(odd + values).split([0.5, 0.5], by="key"))
    assert [[value for value in part if value not in odd] for part in among] == alone
    assert 30 < len(alone[0]) < 70


def test_a_part_splits_again_and_several_columns_count():
    rows = st.from_iterable([{"a": n % 40, "key": n // 40} for n in range(1600)])
    half, _ = rows.split([0.5, 0.5], by=["a", "key"])
    for quarter in half.split([0.5, 0.5], by=["a", "key"]):
        assert len(list(quarter)) == pytest.approx(400, abs=60)


@pytest.mark.thorough
def test_it_acts_where_it_stands_and_is_no_filter():
    rows = keyed([f"{letter}{n}" for n in range(200) for letter in "aA"], window_size=64)
    lowered = rows.map(lambda row: {"key": row["key"].lower()})
    train, _ = lowered.split([0.5, 0.5], by="key")
    assert set(train.count("key").values()) == {2}
    loader = st.DataLoader(train.batch(8))
    assert len(list(loader)) > 10
    assert loader.stats.rows_filtered == 0
    assert_resumes(train.shuffle().batch(32))
    with pytest.raises(ValueError, match="no such column"):
        rows.select("key").split([0.5, 0.5], by="text")


def test_cached_parts_are_kept_apart(tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"{n}\n" for n in range(100)))
    parts = st.read_text(tmp_path / "a.txt").split([0.5, 0.5], by="text")
    cached = [part.cache(tmp_path / "cache") for part in parts]
    assert values_in(cached, "text") == values_in(cached, "text") == values_in(parts, "text")


@pytest.mark.parametrize("options", [{}, {"by": "text", "by_place": True}])
def test_one_way_must_be_chosen(options):
    with pytest.raises(ValueError, match=r"either by= a column.* or by_place=True"):
        st.from_iterable(["a"]).split([0.5, 0.5], **options)


def test_a_key_that_a_random_stage_may_have_made_is_refused():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(SAMPLES / "tokenizer.json"))
    tokenizer.add_special_tokens(["<mask>"])
    rows = st.from_iterable([{"id": n, "text": "a b"} for n in range(40)])
    masked = rows.tokenize("text", tokenizer).mask_tokens("text")
    for pipe, column in [
        (rows.map(lambda row, rng: row | {"key": rng.random()}, random=True), "key"),
        (st.mix([rows, rows.flat_map(lambda row, rng: [row], random=True)]), "text"),
        (masked, "text"),
        (masked.rename(text="key"), "key"),
    ]:
        with pytest.raises(ValueError, match="Split before that stage"):
            pipe.split([0.5, 0.5], by=column)
    expected = values_in(rows.split([0.5, 0.5], by="id"), "id")
    for pipe in (masked, rows.filter(lambda row, rng: True, random=True)):
        assert values_in(pipe.split([0.5, 0.5], by="id"), "id") == expected
