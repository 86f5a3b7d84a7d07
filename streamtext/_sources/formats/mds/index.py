"""The shards that a folder's index.json lists."""

import json
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ...._base.errors import DataError, quoted
from ...files import for_each
from ...storage import File, Store
from ...storage.siblings import siblings
from ...unpacking import damage_named
from .columns import Column

INDEX = "index.json"
_CODECS = ("zstd", "gz", "bz2")


class Shard(NamedTuple):
    file: File
    samples: int
    columns: tuple[Column, ...]
    is_compressed: bool


def is_index(file: File) -> bool:
    return posixpath.basename(file.name) == INDEX


def shards_in(store: Store, options: Mapping[str, Any]) -> list[Shard]:
    """An index speaks for all the folders below it, whose own it has merged."""
    files = {file.name: file for file in store.list()}
    folders = {name.removesuffix(INDEX) for name, file in files.items() if is_index(file)}
    if not folders:
        remedy = f"Pass the folder that holds it and its {INDEX}."
        raise DataError._about(next(iter(files)), f"was given with no {INDEX}.", remedy)
    shards = []
    above: list[str] = []
    for folder in sorted(folders):
        if not (above and folder.startswith(above[-1])):
            above.append(folder)
            shards += _listed_in(files[folder + INDEX], files, store, options)
    return shards


def _listed_in(
    index: File, files: Mapping[str, File], store: Store, options: Mapping[str, Any]
) -> list[Shard]:
    def find(name: str) -> File | None:
        listed = files.get(index.name.removesuffix(INDEX) + name)
        if listed or len(files) > 1 or ".." in name:
            return listed
        return next(iter(siblings(store, INDEX, name, options)), None)  # only the index was named

    def shard(entry: Any) -> Shard:
        if (entry["format"], entry["version"]) != ("mds", 2):
            raise ValueError(f"a shard is {quoted(entry['format'])}, version {entry['version']}")
        described = (entry[f"column_{each}"] for each in ("names", "encodings", "sizes"))
        columns = tuple(Column(*each) for each in zip(*described, strict=True))
        for stored in filter(None, [entry["raw_data"], entry["zip_data"]]):
            if file := find(stored["basename"]):
                codec = entry["compression"] if stored is entry["zip_data"] else None
                _check(file, stored["bytes"], codec)
                return Shard(file, int(entry["samples"]), columns, bool(codec))
        missing = quoted(stored["basename"])
        raise DataError._about(index.name, f"lists {missing}, which is missing.", "Copy it again.")

    with damage_named(index, "an index of MDS shards", (ValueError, LookupError, TypeError)):
        entries: Sequence[Any] = json.loads(index.read(0, index.size))["shards"]
        return for_each(shard, entries, waits=not store.local and len(files) == 1)


def _check(file: File, size: int, codec: str | None) -> None:
    if file.size != size:
        cause = f"has {file.size:,} bytes, but {INDEX} says {size:,}."
        raise DataError._about(file.name, cause, "Copy it again.")
    if codec and codec.partition(":")[0] not in _CODECS:
        remedy = "Unpack it, or write it with zstd."
        raise DataError._about(file.name, f"is compressed with {quoted(codec)}.", remedy)
