"""A folder of predictions as it is stored: the record of its job, and the names of its shards.

The version covers these, and the way that a `Cut` divides a source into windows.
"""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._sources.storage.base import UNFINISHED
from .._stages.call import Call
from . import states

FORMAT = "streamtext.predictions"
VERSION = 1

RECORD = "_job.json"
ORDER = "_shards.json"  # every shard's hidden name, in order, once all have been written

_HIDDEN = re.compile(
    rf"{UNFINISHED}-([0-9a-f]+)-(\d+)-(\d+)-(\d+)-(last|more)-(\d+)-(\d+)-([0-9a-f]+)"
)


class Cut(NamedTuple):
    """The sizes that divide one source. The number of ranks that go on from it has no say."""

    block: int
    bundle: int
    window: int  # in the blocks' own sizes
    section: int  # in listed sizes


class Job(NamedTuple):
    name: str  # in each shard's hidden name, so that two jobs that start at once cannot mingle
    calls: Sequence[Call]
    epoch: int
    sources: Sequence[dict[str, Any]]  # what each says of its contents
    probed: Sequence[tuple[int, int] | None]
    cuts: Sequence[Cut]


class Key(NamedTuple):
    """Of a window. Keys sort in the source's order."""

    source: int
    section: int
    number: int


class Shard(NamedTuple):
    """One window's results. Its hidden name says all this, so a listing shows what is left."""

    job: str
    key: Key
    last: bool  # of its section
    rows: int
    stored: int  # how much of the source's listed size it accounts for
    types: str  # a digest of its schema

    @classmethod
    def named(cls, name: str) -> "Shard | None":
        if not (found := _HIDDEN.fullmatch(name)):
            return None
        job, *key, end, rows, stored, types = found.groups()
        return cls(job, Key(*map(int, key)), end == "last", int(rows), int(stored), types)

    @property
    def hidden(self) -> str:
        end = "last" if self.last else "more"
        parts = (UNFINISHED, self.job, *self.key, end, self.rows, self.stored, self.types)
        return "-".join(map(str, parts))


def packed(job: Job) -> bytes:
    """The calls are held as a state holds them, so they are upgraded as a state's are."""
    pipe = states.packed(states.describing(job.calls, {}), {})
    fields = {"format": FORMAT, "version": VERSION} | job._asdict() | {"calls": pipe}
    return json.dumps(fields, indent=1).encode() + b"\n"


def unpacked(data: bytes, calls: Sequence[Call]) -> Job:
    """`calls` are those of the pipe that is to go on with it."""
    fields = json.loads(data)
    if fields.pop("format") != FORMAT:
        raise ValueError(f'its "format" is not "{FORMAT}"')
    if (version := fields.pop("version")) != VERSION:
        raise ValueError(f"it has version {version!r}, which needs a newer streamtext")
    fields["calls"] = states.unpacked(fields["calls"], calls)["calls"]
    fields["probed"] = [each and tuple(each) for each in fields["probed"]]
    fields["cuts"] = [Cut(*each) for each in fields["cuts"]]
    return Job(**fields)


def packed_order(shards: Sequence[Shard]) -> bytes:
    return json.dumps([shard.hidden for shard in shards], indent=0).encode() + b"\n"


def unpacked_order(data: bytes) -> list[Shard]:
    return [shard for name in json.loads(data) if (shard := Shard.named(name))]
