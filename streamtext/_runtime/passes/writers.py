"""Writing a pipe's rows to a folder of shards. Each rank writes one lane."""

import base64
import json
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..._base.arrays import Array, from_rows, to_arrow
from ..._base.errors import StageError, at_least, listed, quoted
from ..._base.json_values import JSON, is_json, parts_of
from ..._base.threads import side_by_side
from ..._sources.json_columns import joined, portable, rewrapped
from ..._sources.storage.output import Output
from ..._stages.batches.collate import StoredRows
from ..._stages.recipe import Recipe
from ..._stages.windows.window import Grouping, Rows
from ..cores import own_cores
from ..plan import Part, Plan, default_sizes
from ..ranks.exchange import Ranks
from ..ranks.team import Team
from ..spill.choice import with_spills
from ..spill.store import open_spills
from ..window import Lane
from ..work import Workers
from .one_lane import from_one_lane

_SLICES_PER_SHARD = 64
_MOST_HELD = 1 << 30  # bytes, in the shards that are being gathered or encoded
_ROW_GROUP_SIZE = 4 << 20  # readers shuffle row groups, and divide them among ranks
_NOT_IN_JSON = (
    pa.types.is_binary,
    pa.types.is_fixed_size_binary,
    pa.types.is_temporal,
    pa.types.is_decimal,
)
_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Format(NamedTuple):
    name: str
    prepare: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]  # as a shard holds them
    files: Mapping[str, Callable[[pa.Table], bytes]]  # what makes each of a shard's, by extension


@dataclass(frozen=True)
class Writing:
    format: Format
    shard_size: int
    processes: int
    progress: bool
    ranks: Ranks
    rank_timeout: float


def write(recipe: Recipe, epoch: int, output: Output, writing: Writing) -> int:
    """Return how many rows all the ranks wrote. No rank returns before the folder is whole."""
    label, (rank, world, _) = f"write_{writing.format.name}", writing.ranks
    at_least(1, shard_size=writing.shard_size)
    at_least(0, num_workers=writing.processes)
    if recipe.batching:
        raise ValueError(f"{label} writes rows, not batches. Call it before {recipe.batching}.")
    if recipe.limits.repeated:
        raise ValueError(f"{label} writes one epoch. Leave repeat out.")
    alone = "For one rank to write alone, pass shard_ranks=False"
    with Team(writing.ranks, writing.rank_timeout, alone) as team:
        files = [branch.source.identity() for branch in recipe.branches]
        facts = {"recipe": recipe.fingerprint, "files": files, "epoch": epoch}
        team.agree(lambda: facts | {"folder": str(output), "format": label})
        prefix = team.from_rank(0, "prefix", output.begin)
        sizes = with_spills(recipe, default_sizes(recipe, world))
        spills = open_spills(recipe, sizes, progress=writing.progress)
        plan = Plan(recipe, sizes, epoch, lanes=1, part=Part(rank, world), spills=spills)
        schemas: dict[str, pa.Schema] = {}  # of this rank's shards, by name
        rows = 0
        workers = partial(Workers, recipe, writing.processes, epoch=epoch)
        take = partial(_rows, plan, writing.shard_size)
        slices = from_one_lane(plan, take, workers, "writing", writing.progress)
        with closing(slices), closing(_encoded_shards(slices, writing)) as shards:
            for shard in shards:
                name = f"{prefix}-{rank}-{len(schemas)}"
                for extension in writing.format.files:
                    output.put(f"{name}.{extension}", shard.files.pop(extension))
                schemas[name] = shard.schema
                rows += shard.rows
                team.note()
        _share_one_schema(schemas, output, team, world)
        names = list(schemas)
        shares = [team.from_rank(each, "share", lambda: [names, rows]) for each in range(world)]
        every = [name for theirs, _ in shares for name in theirs]
        team.from_rank(0, "end", lambda: output.finish(every, [*writing.format.files], team.note))
    return sum(theirs for _, theirs in shares)


class _Shard(NamedTuple):
    files: dict[str, bytes]  # by extension
    schema: pa.Schema
    rows: int


def _encoded_shards(
    slices: Iterable[pa.RecordBatch], writing: Writing
) -> Generator[_Shard, None, None]:
    """Encoding is most of a conversion's work, so each core has a shard, while memory allows."""

    def encoded(parts: list[pa.RecordBatch]) -> _Shard:
        table = _joined([pa.table(each) for each in parts])
        files = {extension: encode(table) for extension, encode in writing.format.files.items()}
        return _Shard(files, table.schema, len(table))

    shards = _shards(writing.format.prepare(slices), writing.shard_size)
    most = min(own_cores(), max(_MOST_HELD // writing.shard_size, 1))
    return side_by_side(encoded, shards, most)


def _share_one_schema(
    schemas: dict[str, pa.Schema], output: Output, team: Team, world: int
) -> None:
    """Write again the Parquet shards whose types another one widened, such as a column of nulls."""
    own = {base64.b64encode(each.serialize()).decode(): None for each in schemas.values()}
    texts = [team.from_rank(rank, "schemas", lambda: list(own)) for rank in range(world)]
    distinct = dict.fromkeys(text for theirs in texts for text in theirs)
    if len(distinct) < 2:
        return
    found = [pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))) for text in distinct]
    empty = _joined(list(_with_same_columns(map(_empty, found))))
    for name, schema in schemas.items():
        if schema != empty.schema:
            file = f"{name}.parquet"
            with _as_parquet():
                stored = pq.ParquetFile(pa.BufferReader(output.get(file))).read()
                table = pa.table(list(map(_restored, stored.columns, schema.types)), schema.names)
                table = joined([empty, table]).cast(empty.schema)
            output.put(file, _parquet(table))
            team.note()


def _empty(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)


def _restored(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """As it was before Parquet held it."""
    return rewrapped(column, JSON) if is_json(kind) else column.cast(kind)


def _rows(plan: Plan, shard_size: int, lane: Lane) -> Iterator[pa.RecordBatch]:
    """The lane's rows in the pipe's order, in slices far smaller than a shard."""
    left = plan.recipe.limits.per_epoch
    windows = lane.windows()
    while left != 0 and (made := next(windows, None)):
        if made.size:
            window = made.window
            size = sum(column.nbytes for column in window.rows.columns.values())
            step = made.size * shard_size // (_SLICES_PER_SHARD * size + 1) + 1
            order = window.order[:left]
            left = left and left - len(order)
            for start in range(0, len(order), step):
                yield _taken(window.rows, order[start : start + step])


def _taken(rows: Rows, order: Array) -> pa.RecordBatch:
    if isinstance(rows, StoredRows):
        return rows.taken(order)
    packed = rows.collate(Grouping(order, np.array([0, len(order)])), {}).values
    if "cu_seqlens" in packed:  # it belongs to a batch, so each row must be one
        return from_rows(list(rows.dicts(order)))
    return pa.record_batch({name: _column(each.numpy()) for name, [each] in packed.items()})


def _column(values: Array) -> pa.Array:
    flat = to_arrow(values.ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def _shards(slices: Iterable[pa.RecordBatch], most: int) -> Iterator[list[pa.RecordBatch]]:
    """A slice that is too large for any shard is halved, down to a single row."""
    shard, size = list[pa.RecordBatch](), 0
    for whole in slices:
        waiting = [whole]
        while waiting:
            rows = waiting.pop()
            if rows.nbytes > most and len(rows) > 1:
                waiting += [rows[len(rows) // 2 :], rows[: len(rows) // 2]]
                continue
            if shard and size + rows.nbytes > most:
                yield shard
                shard, size = [], 0
            shard.append(rows)
            size += rows.nbytes
    if shard:
        yield shard


def _with_same_columns(slices: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    first: list[str] = []
    for rows in slices:
        first = first or rows.schema.names
        if set(rows.schema.names) != set(first):
            raise StageError(
                f"write_parquet: some rows have the columns {listed(first)}, and others"
                f" {listed(rows.schema.names)}. Make them agree with select or map."
            )
        yield rows.select(first)


@contextmanager
def _as_parquet() -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise StageError(
            f"write_parquet: the rows do not fit in a Parquet file ({error}). Give each column one"
            " plain type with map."
        ) from None


def _joined(tables: Sequence[pa.Table]) -> pa.Table:
    with _as_parquet():
        return joined(tables)


def rows_in_a_group(table: pa.Table) -> int:
    return int(len(table) * _ROW_GROUP_SIZE // max(table.nbytes, 1) + 1)


def _parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with _as_parquet():
        table = portable(table)
        group = rows_in_a_group(table)
        pq.write_table(table, sink, group, compression="zstd", write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def _as_lines(slices: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for rows in slices:
        for column in rows.schema:
            if any(test(part) for part in parts_of(column.type) for test in _NOT_IN_JSON):
                raise StageError(
                    f"write_jsonl: column {quoted(column.name)} holds {column.type} values, which"
                    " JSON cannot. Convert them with map, or use write_parquet."
                )
        # Half of a surrogate pair has no UTF-8, and becomes the escape that it was read from.
        lines = [f"{_line(row)}\n".encode(errors="backslashreplace") for row in rows.to_pylist()]
        yield pa.record_batch({"line": pa.array(lines, pa.binary())})


def _line(row: dict[str, Any]) -> str:
    try:
        return _to_json(row)
    except ValueError:
        name = next(name for name in row if not _is_finite(row[name]))
    raise StageError(
        f"write_jsonl: column {quoted(name)} holds NaN or an infinity, which JSON cannot. Replace"
        " them with map, for example by None, or use write_parquet."
    )


def _is_finite(value: Any) -> bool:
    try:
        _to_json(value)
    except ValueError:
        return False
    return True


def _jsonl(table: pa.Table) -> bytes:
    return b"".join(table["line"].to_pylist())


PARQUET = Format("parquet", _with_same_columns, {"parquet": _parquet})
JSONL = Format("jsonl", _as_lines, {"jsonl": _jsonl})
