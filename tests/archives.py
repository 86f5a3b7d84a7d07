"""A compressor for each codec that the readers know."""

import bz2
import gzip
import lzma
from functools import partial

import zstandard

CODECS = {
    "gzip": partial(gzip.compress, compresslevel=1, mtime=0),
    "zstd": zstandard.compress,
    "bz2": partial(bz2.compress, compresslevel=1),
    "xz": partial(lzma.compress, preset=0),
}
