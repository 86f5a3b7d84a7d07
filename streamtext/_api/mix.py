"""`mix`: several pipes as one, in fixed proportions."""

from collections.abc import Iterable, Sequence
from typing import Literal

from .._base.errors import one_of
from .._stages.windows.mix import mixed
from .pipe import DataPipe


def mix(
    pipes: Iterable[DataPipe],
    weights: Sequence[float] | None = None,
    *,
    by: Literal["rows", "tokens"] = "rows",
    column: str = "text",
    exhausted: Literal["stop", "drain", "repeat"] = "drain",
) -> DataPipe:
    """Interleave pipes of rows, weighed by rows or by the tokens of `column`.

    When one runs out, "drain" goes on with the others, so that each row comes once; "stop" ends
    the epoch; and "repeat" starts that one again, until every pipe has been through once.

    >>> pipes = [st.from_iterable(["a"] * 99), st.from_iterable(["b"] * 99)]
    >>> "".join(row["text"] for row in st.mix(pipes, weights=[2, 1]).take(9))
    'abaabaaba'
    """
    one_of(("rows", "tokens"), by=by)
    one_of(("stop", "drain", "repeat"), exhausted=exhausted)
    each = [] if isinstance(pipes, DataPipe) else list(pipes)
    if not each or not all(isinstance(pipe, DataPipe) for pipe in each):
        raise TypeError("mix takes a list of pipes, as in mix([a, b], weights=[0.7, 0.3])")
    return DataPipe(mixed([pipe._recipe for pipe in each], weights, by, column, exhausted))
