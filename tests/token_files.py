"""Writers and readers of token files and MDS shards, which share no code with the package."""

import gzip
import json
import random
import struct
from itertools import accumulate, chain, pairwise

import numpy as np
import zstandard

EOS = 50256
MEGATRON_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}


def documents(count, longest=60, seed=0):
    """Each starts with its number, and ends with `EOS`."""
    draw = random.Random(seed)
    return [
        [number, *(draw.randrange(50_000) for _ in range(draw.randrange(longest))), EOS]
        for number in range(count)
    ]


def flat(rows, dtype="<u2"):
    return np.array([*chain.from_iterable(rows)], dtype)


def ends(rows):
    return list(accumulate(map(len, rows)))


def ids_in(pipe):
    return [row["input_ids"] for row in pipe]


def nanogpt(folder, rows, dtype="<u2"):
    flat(rows, dtype).tofile(folder / "a.bin")
    return folder / "a.bin"


def llmc(folder, rows, dtype="<u2"):
    header = np.zeros(256, "<i4")
    header[:3] = [*{"<u2": (20240520, 1), "<u4": (20240801, 7)}[dtype], ends(rows)[-1]]
    (folder / "a.bin").write_bytes(header.tobytes() + flat(rows, dtype).tobytes())
    return folder / "a.bin"


def npy(folder, rows, dtype="<u2"):
    np.save(folder / "a.npy", flat(rows, dtype))
    return folder / "a.npy"


def dolma(folder, rows, dtype="<u2"):
    flat(rows, dtype).tofile(folder / "a.npy")
    lines = (f'{a},{b},"an id,\nquoted",x.json.gz,1\r\n' for a, b in pairwise([0, *ends(rows)]))
    (folder / "a.csv.gz").write_bytes(gzip.compress("".join(lines).encode()))
    return folder / "a.npy"


def datatrove(folder, rows, dtype="<u2"):
    flat(rows, dtype).tofile(folder / "a.ds")
    np.array(ends(rows), "<u8").tofile(folder / "a.ds.index")
    (folder / "a.ds.metadata").write_text(f"gpt2|{dtype[-1]}\n{ends(rows)[-1]}\n1 kT")
    return folder / "a.ds"


def megatron(folder, rows, dtype="<u2", sentence=25):
    """A document is sequences of up to `sentence` ids, so an empty one has none."""
    parts = [[row[at : at + sentence] for at in range(0, len(row), sentence)] for row in rows]
    lengths = [len(each) for own in parts for each in own]
    starts = [0, *accumulate(n * int(dtype[-1]) for n in lengths)][:-1]
    [code] = [code for code, name in MEGATRON_TYPES.items() if name == dtype]
    count = len(lengths)
    values = [1, code, count, len(rows) + 1, *lengths, *starts, 0, *ends(parts)]
    index = struct.pack(f"<QBQQ{count}i{count}q{len(rows) + 1}q", *values)
    (folder / "a.idx").write_bytes(b"MMIDIDX\0\0" + index)
    flat(rows, dtype).tofile(folder / "a.bin")
    return folder / "a.bin"


def read_megatron(path):
    index = path.with_suffix(".idx").read_bytes()
    code, count, firsts = struct.unpack_from("<BQQ", index, 17)
    values = struct.unpack_from(f"<{count}i{count}q{firsts}q", index, 34)
    data = path.read_bytes()
    sequences = [
        np.frombuffer(data, MEGATRON_TYPES[code], length, start).tolist()
        for length, start in zip(values[:count], values[count : 2 * count], strict=True)
    ]
    return [[*chain(*sequences[a:b])] for a, b in pairwise(values[2 * count :])]


def mds(folder, columns, samples, compression=None):
    """`columns` maps each name to its encoding and size, and a sample is each column's bytes."""
    sizes = [size for _, size in columns.values()]
    bodies = [
        b"".join(struct.pack("<I", len(v)) for v, n in zip(each, sizes, strict=True) if n is None)
        + b"".join(each)
        for each in samples
    ]
    entry = {
        "column_encodings": [encoding for encoding, _ in columns.values()],
        "column_names": list(columns),
        "column_sizes": sizes,
        "compression": compression,
        "format": "mds",
        "version": 2,
    }
    settings = json.dumps(entry).encode()
    offsets = accumulate(map(len, bodies), initial=4 * len(bodies) + 8 + len(settings))
    data = struct.pack(f"<{len(bodies) + 2}I", len(bodies), *offsets) + settings + b"".join(bodies)
    stored = {"basename": "shard.00000.mds", "bytes": len(data)}
    entry |= {"samples": len(bodies), "raw_data": stored, "zip_data": None}
    if compression:
        data = {"zstd:7": zstandard.compress, "gz": gzip.compress}[compression](data)
        stored = {"basename": f"shard.00000.mds.{compression.split(':')[0]}", "bytes": len(data)}
        entry["zip_data"] = stored
    (folder / stored["basename"]).write_bytes(data)
    (folder / "index.json").write_text(json.dumps({"shards": [entry], "version": 2}))
    return folder


def mds_samples(data):
    """Each sample's bytes."""
    [count] = struct.unpack_from("<I", data)
    return [data[a:b] for a, b in pairwise(struct.unpack_from(f"<{count + 1}I", data, 4))]
