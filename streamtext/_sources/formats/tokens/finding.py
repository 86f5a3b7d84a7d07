"""Which of the listed files hold ids, what lies beside each, and so which format it has."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import permutations
from typing import Any

from ...._base.errors import DataError
from ...files import for_each, refuse_repeats
from ...numbers import DType
from ...storage import File, Store
from ...storage.siblings import siblings
from ...text.streams import COMPRESSED_SUFFIXES
from . import datatrove, dolma, megatron
from .bare import bare_ids
from .llmc import is_llmc, open_llmc
from .npy import is_npy, open_npy
from .rows import TokenFile

Beside = Mapping[str, File]  # a file's companions, by their suffixes

# The suffixes of files of ids, and of those that may lie beside them.
_COMPANIONS = {
    ".bin": (megatron.INDEX,),
    ".npy": (dolma.INDEX,),
    ".ds": (datatrove.INDEX, datatrove.METADATA),
}
SUFFIXES = tuple(_COMPANIONS)
INDEXES = {megatron.INDEX: ".bin", datatrove.INDEX: ".ds"}  # that could be nothing else
_COMPRESSED = tuple(own + packed for own in SUFFIXES for packed in COMPRESSED_SUFFIXES)


def token_files(stores: Sequence[Store], options: Mapping[str, Any]) -> list[tuple[File, Beside]]:
    """Each file of ids, under its full name. Notes and scripts in a folder are passed over."""
    waits = not all(store.local for store in stores)
    listings = for_each(partial(_listing, options=options), stores, waits)
    refuse_repeats([file for asked, _ in listings for file in asked])
    by_name = {file.name: file for asked, others in listings for file in (*asked, *others)}
    for name in by_name:
        _check_name(name, by_name)
    chosen: dict[str, File] = {}
    for asked, others in listings:
        named = [file for file in (*asked, *others) if file.name.endswith(SUFFIXES)]
        for file in named or asked:
            chosen.setdefault(file.path, file)  # a list may name both the data and its index
    found = [(file, _beside(file, by_name)) for file in chosen.values()]
    companions = {each.path for _, beside in found for each in beside.values()}
    return [(file, beside) for file, beside in found if file.path not in companions]


def _listing(store: Store, options: Mapping[str, Any]) -> tuple[Sequence[File], Sequence[File]]:
    """The files that were asked for, and those that belong with them.

    A path may name the data, its index, or as in Megatron, what both their names start with.
    """
    try:
        asked = store.list()
    except FileNotFoundError:
        if not (asked := siblings(store, "", ".bin", options)):
            raise
        return asked, siblings(store, "", megatron.INDEX, options)
    others: list[File] = []
    for suffix, companions in _COMPANIONS.items():
        family = (suffix, *companions)
        for own, other in permutations(family, 2):
            others += siblings(store, own, other, options)
    return asked, others


def _check_name(name: str, listed: Mapping[str, File]) -> None:
    if name.endswith(_COMPRESSED) and name.rpartition(".")[0] not in listed:
        cause = "is compressed, so it cannot be read by ranges."
        raise DataError._about(name, cause, "Unpack it.")
    for index, suffix in INDEXES.items():
        if name.endswith(index) and name.removesuffix(index) + suffix not in listed:
            cause = f"is an index, but its {suffix} file is missing."
            raise DataError._about(name, cause, "Copy that too.")


def _beside(file: File, by_name: Mapping[str, File]) -> Beside:
    stem, dot, suffix = file.name.rpartition(".")
    companions = _COMPANIONS.get(dot + suffix, ())
    return {each: by_name[stem + each] for each in companions if stem + each in by_name}


def opened(file: File, beside: Beside, dtype: DType | None) -> TokenFile:
    """`dtype` is for a file that does not state its own."""
    if megatron.INDEX in beside:
        return megatron.open_megatron(file, beside[megatron.INDEX])
    if file.name.endswith(".ds"):
        index = beside.get(datatrove.INDEX)
        return datatrove.open_datatrove(file, index, beside.get(datatrove.METADATA), dtype)
    start = file.read(0, 8)
    if is_llmc(start):
        return open_llmc(file)
    found = open_npy(file) if is_npy(start) else TokenFile("bare ids", bare_ids(file, dtype))
    if dolma.INDEX in beside:
        return TokenFile("Dolma", found.ids, dolma.DolmaIndex(found.ids, beside[dolma.INDEX]))
    return found
