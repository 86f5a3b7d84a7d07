"""The readers of the files that pre-training uses."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._sources.files import WINDOW_SIZE, Paths
from ..._sources.formats.mds.source import MdsSource
from ..._sources.formats.tokens.source import TokenSource
from ..pipe import DataPipe
from .start import pipe_of


def read_tokens(
    paths: Paths,
    dtype: Any = None,
    eos: int | None = None,
    length: int | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read rows of "input_ids" from the files of Megatron, nanoGPT, llm.c, OLMo or datatrove.

    A row is a document, as the index beside its file says, or else one that ends with the id `eos`.
    With `length`, it is that many ids. A NumPy file of two dimensions has rows of its own. No row
    goes on into the next file. A file that does not state its type needs `dtype`, such as "uint16".

    >>> import numpy as np
    >>> np.array([5, 6, 0, 7, 0], np.uint16).tofile("train.bin")
    >>> list(st.read_tokens("train.bin", "uint16", eos=0))
    [{'input_ids': [5, 6, 0]}, {'input_ids': [7, 0]}]
    """
    source = TokenSource(**locals())
    name = None if source.dtype is None else str(source.dtype)
    return pipe_of(source, read_tokens, dtype=name, eos=eos, length=length)


def read_mds(
    paths: Paths,
    *,
    columns: str | Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read a folder that Mosaic's `MDSWriter` wrote, or over HTTP, the URL of its index.json.

    Arrays become lists. Columns of pickles or images are refused, unless `columns` leaves them out.

    >>> list(st.read_mds("data/mds"))
    [{'text': 'The mill turns.'}, {'text': 'A boat waits at the lock.'}]
    """
    source = MdsSource(**locals())
    return pipe_of(source, read_mds, columns=source.columns)
