"""The datapipe methods that torchdata once added to those of torch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from torch.utils.data import IterDataPipe


def register() -> None:
    """On every datapipe, as torchdata did, since `map` and `batch` return torch's own classes."""
    for method in (bucketbatch, flatmap, header, rows2columnar):
        IterDataPipe.functions.setdefault(method.__name__, method)


def rows2columnar(pipe: Any, column_names: Sequence[str] | None = None) -> Any:
    """Each batch of rows as a dict of lists."""
    return pipe.map(partial(_columns, column_names))


def _columns(names: Sequence[str] | None, rows: Sequence[Any]) -> dict[str, list[Any]]:
    if isinstance(rows[0], Mapping):
        return {name: [row[name] for row in rows] for name in names or rows[0]}
    width = len(rows[0])
    if len(names or ()) < width:
        raise ValueError(f"rows2columnar needs {width} column_names, got {names!r}")
    return dict(zip(names or (), map(list, zip(*rows, strict=True)), strict=False))


def flatmap(pipe: Any, fn: Callable[..., Iterable[Any]] = list) -> Any:
    return pipe.map(fn).map(list).unbatch()


def bucketbatch(
    pipe: Any,
    batch_size: int,
    drop_last: bool = False,
    batch_num: int = 100,
    bucket_num: int = 1,
    sort_key: Callable[[list[Any]], Iterable[Any]] | None = None,
    use_in_batch_shuffle: bool = True,
) -> Any:
    """Shuffled batches from buckets of `batch_num` batches. `sort_key` sorts a whole bucket."""
    if bucket_num > 1:
        pipe = pipe.shuffle(buffer_size=batch_size * batch_num * bucket_num)
    if sort_key is None:
        return pipe.batch(batch_size, drop_last)
    rows = flatmap(pipe.batch(batch_size * batch_num), sort_key)
    return rows.batch(batch_size, drop_last).shuffle(buffer_size=batch_num)


def header(pipe: Any, limit: int | None = 10) -> Any:
    return _Header(pipe, limit)


class _Header(IterDataPipe[Any]):
    def __init__(self, pipe: Any, limit: int | None) -> None:
        self.pipe, self.limit = pipe, limit

    def __iter__(self) -> Iterator[Any]:
        yield from islice(self.pipe, self.limit)
