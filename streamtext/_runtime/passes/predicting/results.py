"""From what `fn` returns for a batch to Arrow columns, and from those to a window's table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import torch

from ...._base.arrays import Array, Lists, offsets_of, to_arrow
from ...._base.errors import StageError, listed, quoted
from ...._sources.json_columns import joined
from ...._stages.batches.batch import map_tensors
from .batches import Step

_FLOATS = (torch.float16, torch.float32, torch.float64)  # that Parquet has
_NUMBERS = frozenset(map(np.dtype, "?bhilqBHILQefd"))  # the same of NumPy, with its whole numbers

# Numbers stay in NumPy until their window ends, as Arrow costs more than a quick model's batch.
Column: TypeAlias = Array | pa.Array
Columns = dict[str, Column]
Due = Callable[[], Column]  # once its copy has reached the host


class CopyBack:
    """Copies tensors to the host. From CUDA that is on a side stream, beside the next batch."""

    def __init__(self) -> None:
        self._streams: dict[torch.device, Any] = {}

    def start(self, tensor: torch.Tensor) -> Callable[[], Array]:
        """A function may use the same memory for its next batch, as a CUDA graph does."""
        narrow = tensor.is_floating_point() and tensor.dtype not in _FLOATS
        kind = torch.float32 if narrow else tensor.dtype
        if tensor.is_cpu and not narrow:
            values = tensor.numpy(force=True).copy()  # several times quicker than torch's, if small
            return lambda: values
        own = tensor.detach().to(kind, copy=True, memory_format=torch.contiguous_format)
        if not own.is_cuda:
            return own.cpu().numpy
        if own.device not in self._streams:
            self._streams[own.device] = torch.cuda.Stream(own.device)
        stream = self._streams[own.device]
        stream.wait_stream(torch.cuda.current_stream(own.device))
        with torch.cuda.stream(stream):
            pinned = own.to("cpu", non_blocking=True)
        own.record_stream(stream)
        return partial(_arrived, pinned, stream.record_event())

    @property
    def overlaps(self) -> bool:
        """Whether a copy may be under way when `start` returns."""
        return bool(self._streams)


def _arrived(pinned: torch.Tensor, event: Any) -> Array:
    event.synchronize()
    return pinned.numpy().copy()  # pinned memory is scarce, and a window's results wait long


class Result:
    """What `fn` gave for one batch. It is checked and copied at once, and waited for later."""

    def __init__(self, step: Step, given: Any, extras: Mapping[str, Any], back: CopyBack) -> None:
        """`extras` are those that a function in the pipe has made."""
        self.step = step
        if not isinstance(given, Mapping) or not given:
            raise step.failure(
                f"fn must return a dict of one or more columns, but gave {_kind_of(given)}."
                ' Return one such as {"vector": vectors}.'
            )
        self._columns: dict[str, Due] = {}
        for name, values in {**extras, **given}.items():
            self._check(name, values)
            try:
                self._columns[name] = _column(values, back)
            except (pa.ArrowException, OverflowError, TypeError) as error:
                raise step.failure(
                    f"the values of column {quoted(name)} do not fit one Arrow type ({error})."
                    " Give numbers, text, or lists or dicts of those."
                ) from None

    def _check(self, name: Any, values: Any) -> None:
        if not isinstance(name, str):
            raise self.step.failure(f"a column's name must be text, but fn gave {name!r:.60}.")
        sized = isinstance(values, list | tuple | pa.Array) or (
            isinstance(values, torch.Tensor | np.ndarray) and values.ndim
        )
        if not sized or len(values) != self.step.rows:
            holds = f"has {len(values):,} items" if sized else f"is {_kind_of(values)}"
            raise self.step.failure(
                f"column {quoted(name)} {holds}. Give a tensor, an array or a list with one item"
                " for each row."
            )

    def columns(self) -> Columns:
        return {name: due() for name, due in self._columns.items()}


def as_rows(columns: Columns) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(map(_as_arrow, columns.values())), list(columns))


def _kind_of(value: Any) -> str:
    if isinstance(value, Mapping) and not value:
        return "an empty one"
    return "a single number" if getattr(value, "ndim", 1) == 0 else f"a {type(value).__name__}"


def _column(values: Any, back: CopyBack) -> Due:
    if isinstance(values, np.ndarray) and values.dtype in _NUMBERS:
        own = values.copy()
        return lambda: own
    if isinstance(values, torch.Tensor):
        if values.is_complex() or values.layout != torch.strided:
            raise TypeError("the tensor is complex or sparse")
        return back.start(values)
    if not isinstance(values, pa.Array):
        if alike := _stackable(values):
            return _ragged(values, alike, back)
        values = pa.array(map_tensors(torch.Tensor.tolist, [*map(_plain, values)]))
    return lambda: values


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value


def _stackable(items: Sequence[Any]) -> Any:
    """torch or NumPy, if the items are its numbers, and alike but for their first dimension."""
    for library, kind in ((torch, torch.Tensor), (np, np.ndarray)):
        if all(isinstance(item, kind) for item in items):
            forms = {(item.dtype, item.ndim, item.shape[1:]) for item in items}
            numbers = library is torch or items[0].dtype in _NUMBERS
            return library if numbers and len(forms) == 1 else None
    return None


def _ragged(items: Sequence[Any], library: Any, back: CopyBack) -> Due:
    """A list for each item, however long, made with one copy."""
    if items[0].ndim == 0:
        return _column(library.stack(items), back)
    offsets = offsets_of(np.array([len(item) for item in items]))
    flat = _column(library.concatenate(items), back)
    return lambda: Lists(_as_arrow(flat()), offsets).to_arrow()


def _as_arrow(values: Column) -> pa.Array:
    """Each dimension after the first becomes lists of a fixed size."""
    if isinstance(values, pa.Array):
        return values
    array = to_arrow(values.reshape(-1))
    for depth in range(values.ndim - 1, 0, -1):
        kind = pa.list_(array.type, values.shape[depth])
        array = pa.Array.from_buffers(kind, prod(values.shape[:depth]), [None], children=[array])
    return array


class Types:
    """Holds `fn` to the columns and types that it gave first. None and [] fit any."""

    def __init__(self) -> None:
        self._seen: pa.Schema | None = None
        self._latest: list[Any] = []  # the forms of the batch before

    def check(self, columns: Columns, step: Step) -> None:
        forms = [(name, _form(column)) for name, column in columns.items()]
        if forms == self._latest:
            return
        self._latest = forms
        schema = as_rows(columns).schema
        seen = self._seen or schema
        if set(schema.names) != set(seen.names):
            raise step.failure(
                f"fn gave the columns {listed(seen.names)}, and now {listed(schema.names)}. Give"
                " the same ones each time, with None for a missing value."
            )
        for field in schema:
            was = seen.field(field.name).type
            if not fit_together(was, field.type):
                raise step.failure(
                    f"column {quoted(field.name)} held {was} values, and now {field.type}."
                    f" {_remedy(was, field.type)}"
                )
        self._seen = pa.unify_schemas([seen, schema])


def _form(column: Column) -> Any:
    return (column.dtype, column.shape[1:]) if isinstance(column, np.ndarray) else [column.type]


def fit_together(one: pa.DataType, other: pa.DataType) -> bool:
    """Whether they differ only where one has no values, as in a null or an object's absent key."""
    if one == other or pa.null() in (one, other):
        return True
    if pa.types.is_list(one) and pa.types.is_list(other):
        return fit_together(one.value_type, other.value_type)
    if pa.types.is_struct(one) and pa.types.is_struct(other):
        shared = set(one.names) & set(other.names)
        return all(fit_together(one.field(name).type, other.field(name).type) for name in shared)
    return False


def _remedy(was: pa.DataType, now: pa.DataType) -> str:
    if all(map(pa.types.is_fixed_size_list, (was, now))) and was.list_size != now.list_size:
        return "If rows differ in length, give a list of tensors, each cut to its row's own."
    return "Give it one type in every batch."


def table_of(step: Step, batches: list[Columns]) -> pa.Table:
    """A window's results and extras, in the source's order. `batches` is used up."""
    order = step.unit.order
    table = {name: _ordered([each.pop(name) for each in batches], order) for name in [*batches[0]]}
    extras = [name for name in step.untouched if name not in table]
    return pa.table(table | step.unit.columns(extras))


def _ordered(parts: list[Column], order: Array) -> pa.Array:
    if all(isinstance(part, np.ndarray) for part in parts):
        whole = np.concatenate(parts)
        parts.clear()  # before the next copy is made
        return _as_arrow(whole.take(order, axis=0))
    tables = [pa.table({"": _as_arrow(part)}) for part in parts]
    return pa.concat_tables(tables, promote_options="default").column(0).take(to_arrow(order))


def end_to_end(tables: Iterable[pa.Table]) -> pa.Table:
    """Of windows, whose extras may have types that differ, as JSON's do."""
    if not (filled := list(tables)):
        return pa.table({})
    for table in filled:
        if set(table.column_names) != set(filled[0].column_names):
            raise StageError(
                f"predict: some rows have the columns {listed(filled[0].column_names)}, and others"
                f" {listed(table.column_names)}. Make them agree with select or map."
            )
    try:
        return joined(filled)
    except pa.ArrowException as error:
        raise StageError(
            f"predict: the windows' columns do not fit together ({error}). Give each one type."
        ) from None
