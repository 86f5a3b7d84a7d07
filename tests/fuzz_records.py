"""Coverage-guided fuzzing of the code that finds and parses records, against Python's readers.

    pip install atheris
    python -m tests.fuzz_records -max_total_time=600

Other arguments are libFuzzer's, so a saved failure is replayed by giving its path. The kernels
run as plain Python, where the fuzzer can see their branches and every index is checked. Their
vectors are narrowed, so that short inputs reach both the vector loops and the tails.
"""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

WIDTH = 8
SEEDS = [
    b'1,"two\nlines, ""quoted"""\r\n2, plain "stray\n\n,\n3,"a,b\n4,c\n5,d\n6,e\n"\n7,\xc3\xa9\r',
    b'{"a": "x\\n\\u00e9\\ud83d\\ude00", "b": {"c": [1, -2.5e3, null]}}\r\n{"z": [{}], "a": "y"}',
    b'{"a": [{"k": true}, {"j": NaN}], "b": {"c": 3}}\n{"a": [], "b": {"c": -Infinity}}\n',
    b"one\r\n\xef\xbb\xbftwo\n \t\nthree\xe2\x80\xa8\r|eins\nzwei\n\ndrei\n",
]


def use_plain_python(jit):
    def vector(data, at):
        assert 0 <= at <= len(data) - WIDTH
        return data[at : at + WIDTH]

    def between(data, at, low, high):
        return sum(
            1 << i for i, byte in enumerate(vector(data, at).tolist()) if low <= byte <= high
        )

    def copy_vector(target, to, source, at, lower):
        vector(target, to)[:] = vector(source, at)

    jit.WIDTH, jit.between, jit.copy_vector = WIDTH, between, copy_vector
    jit.lowest_bit = lambda mask: (mask & -mask).bit_length() - 1 if mask else WIDTH


def check(data):
    """The first three bytes choose the format, its options and the block size."""
    from streamtext._base.errors import DataError

    from . import records

    (target, flags, size), body = data[:3].ljust(3, b"\0"), data[3:]
    block_size, target = 1 + len(body) // 12 + size % 64, target % 8
    if target < 3:
        delimiter = ",;\t,"[flags % 4]
        quoting, spaced = flags & 12 != 12, flags & 16 > 0 and delimiter != "\t"
        cuts = ("exact", "inferred", "sequential")[target]
        records.check_csv(body, block_size, cuts, delimiter, quoting, spaced)
    elif target < 5:
        records.check_jsonl(body, block_size, as_text=target == 3)
    elif target == 5:
        records.check_text(body, block_size, keep_blank=flags % 2 == 0)
    elif target == 6:
        left, _, right = body.partition(b"|")
        records.check_parallel(left, right, block_size)
    else:  # whatever is made of a file's start, the block size must not change it
        results = []
        for each in (block_size, 1 << 20):
            with contextlib.suppress(DataError):
                source = records.csv_source(body, "exact", encoding=None)
                results.append(records.read_blocks(source, each))
        assert results[:1] == results[1:]


def main():
    import atheris

    os.environ["NUMBA_DISABLE_JIT"] = "1"
    with atheris.instrument_imports(include=["streamtext"]):
        from streamtext._base import jit

        use_plain_python(jit)
        from streamtext._base import utf8

        # Its masks need full-width vectors, and it has tests of its own.
        utf8.is_utf8 = lambda data: len(data) == len(bytes(data).decode(errors="ignore").encode())
        from . import records  # noqa: F401

    with tempfile.TemporaryDirectory() as corpus:
        for target in range(8):
            for number, seed in enumerate(SEEDS):
                Path(corpus, f"{target}-{number}").write_bytes(bytes([target, 0, 7]) + seed)
        replays = any(not argument.startswith("-") for argument in sys.argv[1:])
        defaults = ["-max_len=300", "-len_control=0", "-timeout=60", *([] if replays else [corpus])]
        atheris.Setup([sys.argv[0], *defaults, *sys.argv[1:]], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
