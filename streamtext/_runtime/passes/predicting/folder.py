"""A job's folder. Each window's shard appears whole under a hidden name, until all are there.

Ranks need not talk: whichever finds the last shard in place gives them their public names. Several
may do that at once, or one may be killed at it, so each of its steps can be taken again.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from ...._base.errors import StageError, listed
from ...._base.json_values import JSON
from ...._base.writing import PARTIAL
from ...._sources.json_columns import portable, rewrapped
from ...._sources.storage.base import UNFINISHED
from ...._sources.storage.output import SUCCESS, Output, public_names
from ...._stored import predictions
from ...._stored.caches import hashed
from ...._stored.predictions import ORDER, RECORD, Key, Shard
from ..writers import rows_in_a_group
from .batches import Unit
from .results import end_to_end
from .sections import Sections

_FLOATS = ("FLOAT", "DOUBLE", "FIXED_LEN_BYTE_ARRAY")  # the last holds float16


def record_in(output: Output, own: bytes) -> bytes:
    """The folder's record of its job, which becomes `own` if the folder is new or empty."""
    names = [name for name in output.names() if not name.endswith(PARTIAL)]
    try:
        return output.get(RECORD)  # another rank may have put it there since the listing
    except FileNotFoundError:
        if others := [name for name in names if not name.startswith(".")]:
            raise FileExistsError(
                f"{output} already holds {listed(others, 3)}, which predict did not write. Use a"
                " new or empty folder."
            ) from None
    output.create()
    output.put_whole(RECORD, own)
    return own


class Folder:
    """What it held when it was listed. Only `add` may be called from another thread."""

    def __init__(self, output: Output, job: str, sources: Sequence[Sections]) -> None:
        self._output = output
        self._job = job
        self._sources = sources
        self._names = set(output.names())
        self.shards: dict[Key, Shard] = {}
        self._files: dict[Key, str] = {}  # the name that each has now
        if ORDER in self._names:
            ordered = predictions.unpacked_order(output.get(ORDER))
            self._note((shard, "") for shard in ordered if not shard.rows)
            self._note(each for each in _with_public_names(ordered) if each[1] in self._names)
        self._note((shard, name) for name in sorted(self._names) if (shard := Shard.named(name)))

    def _note(self, files: Iterable[tuple[Shard, str]]) -> None:
        for shard, name in files:
            if shard.job != self._job:
                raise FileExistsError(
                    f"{self._output} holds shards of two jobs, which were started at once. Give"
                    " each a new folder, and give every rank of one the same pipe and world_size."
                )
            self.shards[shard.key] = shard
            self._files[shard.key] = name

    def sections_left(self) -> list[list[int]]:
        """Of each source, those that lack a window."""
        found: dict[tuple[int, int], list[Shard]] = defaultdict(list)
        for key in sorted(self.shards):
            found[key[:2]].append(self.shards[key])
        whole = {
            section
            for section, shards in found.items()
            if shards[-1].last and shards[-1].key.number + 1 == len(shards)
        }
        return [
            [number for number in range(len(each)) if (each.source, number) not in whole]
            for each in self._sources
        ]

    def begin(self) -> None:
        if any(self.sections_left()):
            self._output.mark_unfinished()
            if SUCCESS in self._names:  # a shard has been lost since
                self._output.remove(SUCCESS)

    def add(self, unit: Unit, table: pa.Table | None) -> None:
        """A window with no rows leaves an empty file."""
        rows = 0 if table is None else len(table)
        types = "0" if table is None else hashed(str(table.schema))[:8]
        shard = Shard(self._job, unit.key, unit.last, rows, unit.stored, types)
        self._output.put_whole(shard.hidden, b"" if table is None else _encoded(table))

    def read(self, key: Key) -> pa.Table:
        return _decoded(self._output.get(self._files[key]))

    def finish(self, note: Callable[[], None]) -> int | None:
        """If no window is missing, publish the shards, and return the number of rows."""
        if any(self.sections_left()):
            return None
        ordered = [self.shards[key] for key in sorted(self.shards)]
        moves = {self._files[shard.key]: name for shard, name in _with_public_names(ordered)}
        moves = {old: new for old, new in moves.items() if old != new}
        if moves or SUCCESS not in self._names:
            self._share_one_schema([shard for shard in ordered if shard.rows], note)
            self._output.put_whole(ORDER, predictions.packed_order(ordered))
            for old, new in moves.items():
                self._output.move(old, new)
                note()
            self._output.put(SUCCESS, b"")
        # The mark, empty windows' files, and what a killed writer left.
        for name in sorted(self._names - moves.keys()):
            if name.startswith(UNFINISHED):
                self._output.remove(name)
        return sum(shard.rows for shard in ordered)

    def _share_one_schema(self, shards: Sequence[Shard], note: Callable[[], None]) -> None:
        """Write again those whose types another one widened, such as a column of nulls."""
        samples = {shard.types: shard.key for shard in shards}
        if len(samples) < 2:
            return
        empty = end_to_end(self.read(key).schema.empty_table() for key in samples.values())
        for shard in shards:
            table = self.read(shard.key)
            if table.schema != empty.schema:
                table = end_to_end([empty, table]).cast(empty.schema)
                self._output.put_whole(self._files[shard.key], _encoded(table))
            note()


def _with_public_names(ordered: Sequence[Shard]) -> list[tuple[Shard, str]]:
    filled = [shard for shard in ordered if shard.rows]
    names = [f"{name}.parquet" for name in public_names(len(filled))]
    return list(zip(filled, names, strict=True))


def _encoded(table: pa.Table) -> bytes:
    """Floats hardly compress or repeat, and trying would take most of the time."""
    table = portable(table)
    sink = pa.BufferOutputStream()
    try:
        leaves = _leaves(table.schema)
        others = [each.path for each in leaves if each.physical_type not in _FLOATS]
        pq.write_table(
            table,
            sink,
            rows_in_a_group(table),
            compression=dict.fromkeys(others, "zstd"),
            use_dictionary=False,
            write_statistics=others,
            write_page_checksum=True,
        )
    except pa.ArrowException as error:
        raise StageError(
            f"predict: the results do not fit in a Parquet file ({error}). Give each column one"
            " plain type."
        ) from None
    return sink.getvalue().to_pybytes()


def _leaves(schema: pa.Schema) -> list[pq.ColumnSchema]:
    """Its columns as Parquet has them, by whose paths the options go."""
    sink = pa.BufferOutputStream()
    pq.write_metadata(schema, sink)
    return list(pq.read_metadata(pa.BufferReader(sink.getvalue())).schema)


def _decoded(data: bytes) -> pa.Table:
    table = pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read()
    columns = [rewrapped(c, JSON) if isinstance(c.type, pa.JsonType) else c for c in table.columns]
    return pa.table(columns, table.column_names)
