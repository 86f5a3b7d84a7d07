"""Pipes that start from the user's functions, objects or other pipes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, BinaryIO, Literal

from ..._base.errors import DataError, one_of
from ..._recipe.compile import compiled
from ..._sources.blocks import Item
from ..._sources.decoded import UserFileSource
from ..._sources.files import WINDOW_SIZE, OnError, Paths
from ..._sources.iterable import WINDOW_ROWS, IterableSource
from ..._sources.shards import ShardSource
from ..._stages.call import Call
from ..._stages.windows.mix import schedule_for, weights_for
from ..pipe import DataPipe
from .start import pipe_of


def read_files(
    paths: Paths,
    decode: Callable[[BinaryIO, str], Iterable[Item | DataError]],
    *,
    columns: str | Iterable[str] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    on_error: OnError = "raise",
    window_size: int = WINDOW_SIZE,
) -> DataPipe:
    """Read any format: `decode(file, name)` yields a file's rows, as dicts or Arrow record batches.

    `file` is binary, fetched with retries and unpacked. It can seek unless it was compressed.
    Yield a `DataError` in place of a bad record, and `on_error` applies to it.

    >>> def words(file, name):
    ...     for word in file.read().decode().split():
    ...         yield {"word": word, "file": name}
    >>> _ = open("a.txt", "w").write("One fish")
    >>> list(st.read_files("a.txt", words))
    [{'word': 'One', 'file': 'a.txt'}, {'word': 'fish', 'file': 'a.txt'}]
    """
    source = UserFileSource(**locals())
    return pipe_of(source, read_files, decode=decode, columns=source.columns)


def from_shards(
    shards: Iterable[Any],
    read: Callable[[Any], Iterable[Item]],
    sizes: Iterable[int] | None = None,
    *,
    window_size: int = WINDOW_ROWS,
) -> DataPipe:
    """Read any source: `read(shard)` yields a shard's rows, as dicts or Arrow record batches.

    A shard is any JSON value, and must give the same rows each time. Ranks divide the shards, and
    a resume passes over those that are finished. `sizes` are their rough numbers of rows, which
    even out the ranks' shares. `window_size` counts rows.

    >>> list(st.from_shards([[0, 2], [2, 3]], lambda keys: ({"id": n} for n in range(*keys))))
    [{'id': 0}, {'id': 1}, {'id': 2}]
    """
    source = ShardSource(**locals())
    return pipe_of(source, from_shards, read=read)


def from_iterable(
    iterable: Iterable[Any] | Callable[[], Iterable[Any]],
    *,
    names: Iterable[str] | None = None,
    sharded: bool | None = None,
    window_size: int = WINDOW_ROWS,
) -> DataPipe:
    """Read dicts, strings (as column "text") or tuples (with `names`) from Python.

    Give something that can be iterated again in the same order, such as a list, a data frame or a
    Hugging Face dataset, or a function that returns an iterator. `sharded` says that it divides
    itself among ranks and workers. `window_size` counts rows.

    >>> list(st.from_iterable([(1, "good")], names=["label", "text"]))
    [{'label': 1, 'text': 'good'}]
    """
    source = IterableSource(iterable, names, sharded, window_size)
    return pipe_of(source, from_iterable, names=source.peek_columns(), sharded=sharded or None)


def mix(
    pipes: Iterable[DataPipe] | Mapping[str, DataPipe],
    weights: Sequence[float] | Mapping[str, float] | None = None,
    *,
    schedule: Iterable[tuple[float, Sequence[float] | Mapping[str, float]]] | None = None,
    by: Literal["rows", "tokens"] = "rows",
    column: str = "text",
    exhausted: Literal["stop", "drain", "repeat"] | None = None,
    dither: bool = True,
) -> DataPipe:
    """Interleave pipes of rows, weighed by rows or by the tokens of `column`.

    `weights` need `exhausted`, which says what happens when a pipe runs out. "stop" ends the epoch,
    and "repeat" starts that one again until every pipe has been through once. "drain" gives the
    weights up and goes on with the others, so that each row comes once, as it does with no weights.
    Pipes and weights may be dicts by name. A pipe of weight 0 gives nothing, but keeps its place
    in a saved state. `dither` rounds each pipe's share of a window at random, so that a pipe whose
    share is less than one of its rows still comes at its weight.

    `schedule`, in place of `weights`, pairs amounts of rows or tokens with the weights that hold
    from there on. They count from 0, over all ranks and epochs. Each lane changes once it has given
    its even share of the amount. A state fits any schedule that agrees on all that has been read.

    >>> pipes = [st.from_iterable(["a"] * 99), st.from_iterable(["b"] * 99)]
    >>> "".join(row["text"] for row in st.mix(pipes, [2, 1], exhausted="stop").take(9))
    'abaabaaba'
    >>> mixed = st.mix(dict(zip("ab", pipes)), {"a": 1, "b": 0}, exhausted="drain")
    >>> loader = st.DataLoader(mixed.batch(8))
    >>> _ = next(iter(loader))
    >>> loader.stats.delivered
    {'a': 8, 'b': 0}
    >>> mixed = st.mix(pipes, schedule=[(0, [1, 0]), (4, [1, 1])], exhausted="stop")
    >>> "".join(row["text"] for row in mixed.take(10))
    'aaaaababab'
    """
    one_of(("rows", "tokens"), by=by)
    one_of(("stop", "drain", "repeat"), exhausted=exhausted or "drain")
    names = tuple(pipes) if isinstance(pipes, Mapping) else ()
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"mix: the names of sources must be strings, got {list(names)}")
    given = pipes.values() if isinstance(pipes, Mapping) else pipes
    each = [] if isinstance(given, DataPipe) else list(given)
    if not each or not all(isinstance(pipe, DataPipe) for pipe in each):
        raise TypeError(
            "mix takes a list of pipes or a dict, as in mix([a, b], weights=[0.7, 0.3])"
        )
    if weights is not None and schedule is not None:
        raise ValueError("mix: pass weights or schedule, not both. A schedule starts (0, weights).")
    options = {
        "pipes": [pipe._recipe.calls for pipe in each],
        "weights": weights_for(weights, names, len(each)) if schedule is None else None,
        "schedule": None if schedule is None else schedule_for(schedule, names, len(each)),
        "exhausted": exhausted or "drain",
        "dither": bool(dither),
    }
    if (weights is not None or schedule is not None) and exhausted is None:
        raise ValueError(
            'mix: the weights hold only until a pipe runs out. Pass exhausted="stop" to end the'
            ' epoch there, "repeat" to start that pipe again, or "drain" to go on without it.'
        )
    known = {name for pipe in each for name in pipe._recipe.columns.known}
    if column == "text" and "text" not in known and "input_ids" in known:  # as of token files
        column = "input_ids"
    call = Call.of(mix, options, tokens_of=column if by == "tokens" else None, names=names)
    return DataPipe(compiled([call]))
