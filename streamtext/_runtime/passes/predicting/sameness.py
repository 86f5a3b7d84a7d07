"""Whether a folder holds this job's results: of the same pipe, files and model."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ...._base.arrays import Array, is_list, to_arrow, to_numpy
from ...._base.errors import DataError, listed, quoted
from ...._recipe.compile import compiled
from ...._recipe.matching import Difference, as_saved, with_saved_dates
from ...._sources.storage.output import Output
from ...._stages.call import Call, chains_of
from ...._stages.recipe import Recipe
from ...._stored import predictions
from ...._stored.caches import hashed
from ...._stored.predictions import RECORD, Cut, Job
from ...state import source_change
from .batches import Step
from .folder import record_in
from .results import fit_together

# These only group a window's rows, so a job that ran out of memory may go on with smaller batches.
_GROUPING = ("batch", "bucket_by_length", "batch_by_budget")

# Another device or batch rounds differently, which may also tip a few labels or generated texts.
_ROUNDING = 0.05  # of the size of a column's floats
_TIPPED = 0.5  # of the rows


def new_job(recipe: Recipe, epoch: int, cuts: Sequence[Cut]) -> Job:
    sources = [branch.source for branch in recipe.branches]
    identities = [source.identity() for source in sources]
    probed = [source.probed() for source in sources]
    name = hashed([recipe.fingerprint, epoch, identities, probed, cuts])[:12]
    return Job(name, recipe.calls, epoch, identities, probed, cuts)


def job_in(output: Output, recipe: Recipe, own: Job) -> tuple[Job, Recipe]:
    """The folder's job, and the recipe with any defaults as they were when that began."""
    record = record_in(output, predictions.packed(own))
    try:
        job = predictions.unpacked(record, recipe.calls)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"cannot be read ({error})."
        raise DataError._about(f"{output}/{RECORD}", cause, "Use a new folder.") from None
    try:
        calls = _as_begun(job.calls, recipe)
    except Difference as difference:
        raise _refusal(output, f"another pipe: {difference}") from None
    if job.epoch != own.epoch:
        raise _refusal(output, f"epoch {job.epoch}, and the pipe is at epoch {own.epoch}")
    for was, probed, branch in zip(job.sources, job.probed, recipe.branches, strict=True):
        if change := source_change(was, branch.source.identity()):
            raise _refusal(output, f"other data: {change}")
        if probed and branch.source.probed(probed[0]) not in (probed, None):
            raise _refusal(output, "other data: the files' contents have changed")
    if calls != recipe.without_delivery().calls:
        recipe = compiled(calls).delivered_as(recipe)
    return job, recipe


def _as_begun(saved: Sequence[Call], recipe: Recipe) -> tuple[Call, ...]:
    today = recipe.batching
    if today and today.name in _GROUPING:
        saved = [
            replace(today, builder=call.builder) if call.name in _GROUPING else call
            for call in saved
        ]
    if len(chains_of(saved)) != len(recipe.branches):
        raise Difference(f"{len(chains_of(saved))} sources", len(recipe.branches))
    return as_saved(saved, with_saved_dates(saved, recipe.calls))


def _refusal(output: Output, what: str) -> FileExistsError:
    return FileExistsError(
        f"{output} holds the predictions of {what}. Use a new folder, or delete this one."
    )


def other_rows(output: Output) -> FileExistsError:
    return _refusal(output, "other rows than the pipe gives now")


def check_model(
    output: Output, stored: pa.Table, step: Step, run: Callable[[], pa.RecordBatch]
) -> None:
    """Nothing tells one model from another but its results, so a stored batch is `run` again.

    It is the first of the window whose shard is `stored`.
    """
    order = step.unit.order
    if len(order) != len(stored):
        raise other_rows(output)
    places = np.flatnonzero(order < step.rows)
    stored = stored.take(to_arrow(places))
    rows = to_arrow(order[places])
    now = run().take(rows)
    extras = step.unit.columns(step.untouched)
    names = dict.fromkeys([*now.schema.names, *extras])
    if set(names) != set(stored.column_names):
        columns = f"{listed(stored.column_names)}, where this job gives {listed(names)}"
        raise _refusal(output, f"another job: its columns are {columns}")
    for field in now.schema:
        if not fit_together(was := stored.field(field.name).type, field.type):
            types = f"holds {was} values, where fn gives {field.type}"
            raise _refusal(output, f"another job: its column {quoted(field.name)} {types}")
    if changed := [n for n in now.schema.names if not _alike(stored[n].combine_chunks(), now[n])]:
        again = run().take(rows)  # a model that samples differs from itself, and proves nothing
        for name in (name for name in changed if _alike(again[name], now[name])):
            raise FileExistsError(
                f"{output} holds the predictions of another model: for a batch that is stored"
                f" there, fn now gives other values in {quoted(name)}. Use a new folder, or if"
                " such values may differ, pass check_model=False."
            )


def _alike(one: pa.Array, other: pa.Array) -> bool:
    floats = _floats(one), _floats(other)
    if floats[0] is not None and floats[1] is not None and len(floats[0]) == len(floats[1]):
        return bool(np.linalg.norm(floats[0] - floats[1]) <= _ROUNDING * np.linalg.norm(floats[0]))
    pairs = zip(one.to_pylist(), other.to_pylist(), strict=True)
    return sum(_without_floats(a) != _without_floats(b) for a, b in pairs) <= _TIPPED * len(one)


def _floats(column: pa.Array) -> Array | None:
    """All those of a column of floats or lists of floats, with 0 for any that is not finite."""
    while is_list(column.type):
        column = column.flatten()
    if not pa.types.is_floating(column.type):
        return None
    values = to_numpy(column.cast(pa.float64()).fill_null(0))
    return np.nan_to_num(values, posinf=0, neginf=0)


def _without_floats(value: Any) -> Any:
    """Those among other values are passed over, as they never come out quite the same."""
    if isinstance(value, dict):
        return {name: _without_floats(each) for name, each in value.items() if each is not None}
    if isinstance(value, list):
        return list(map(_without_floats, value))
    return float if isinstance(value, float) else value
