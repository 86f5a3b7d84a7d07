"""What decides a cache entry's name, and whether one from an earlier release may be used."""

import hashlib
import json
import os
import unicodedata
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from .._base.json_values import has_json, has_json_text, parts_of
from .._sources.base import Source
from .._sources.files import FileSource
from .._sources.formats.jsonl.source import JsonlSource
from .._sources.storage import File
from .._sources.text.boundaries import as_array
from .._sources.text.source import MAX_RECORD_SIZE
from .._stages.recipe import Branch, Cache
from .._stages.rows.split import KeepPart
from .._stages.step import RowStep
from .corrections import corrections
from .spelling import text_of
from .tables import may_be_misread

VERSION = 1
REVISION = 1  # of an entry's notes. Those of releases up to 0.2.0 have none

NO_POSITIONS = "a cache that an earlier release wrote"


def folder_of(branch: Branch, cache: Cache) -> str:
    steps = list(map(_key, branch.steps[: cache.steps]))
    # Python's own Unicode version decides what lower-casing does.
    stages = [VERSION, unicodedata.unidata_version, text_of(branch.call), branch.splits, steps]
    return os.path.join(cache.directory, hashed([*stages, cache.key, *cache.marks]))


def _key(step: RowStep) -> str:
    nested = isinstance(step.run, KeepPart) and step.run.depth
    depth = [f"at depth {nested}"] if nested else []
    return " ".join([text_of(step.call), *depth, *corrections(step.call)])


def hashed(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def setting_of(source: FileSource, run: int, block_size: int) -> tuple[dict[str, Any], bool]:
    """The run's setting, and whether an entry of release 0.1.0, which records none, must fit it.

    Both are part of a bundle's name.
    """
    file, first = source.locate(run, block_size)[0], source.files[0]
    facts = source.setting(file)
    if facts.get("limit", MAX_RECORD_SIZE) < MAX_RECORD_SIZE:
        return facts, False
    if "names" not in facts and "types" not in facts:
        return facts, True
    named = source._memo.get("named", lambda: bool(source._names_in(first)))
    return facts, named and (not source.columns or file is first)


def is_altered(
    rows: pa.RecordBatch, notes: dict[str, Any], source: Source, run: int, block_size: int
) -> bool:
    """Whether the entry may hold a misread table, or JSON that 0.1.0 forced into one type."""
    if not notes.get("revision") and isinstance(source, FileSource):
        file = source.locate(run, block_size)[0]
        if may_be_misread(source, file, bool(notes["problems"])):
            return True
    if "met_json" in notes:
        return False
    parts = [part for kind in rows.schema.types for part in parts_of(kind)]
    if any(pa.types.is_struct(part) or has_json_text(part) for part in parts):
        return True
    if not isinstance(source, JsonlSource):
        return False
    file = source.locate(run, block_size)[0]
    look = partial(_starts_with_json, source, file)
    return bool(notes["problems"] or source._memo.get(("starts with JSON", file.name), look))


def _starts_with_json(source: JsonlSource, file: File) -> bool:
    """Whether the file's first records have values that only a column of JSON holds exactly."""
    layout, start = source.sample(file)
    parser = layout.names and replace(source._parser(file, layout), chosen=True)
    return bool(parser and has_json(parser(as_array(start)).rows))
