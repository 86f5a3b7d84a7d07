"""A rank's memory: how far each of its readers may run ahead, and what they will hold in all."""

import warnings

from .._sources.base import Source
from .._sources.files import FileSource
from .._sources.text.streams import COMPRESSED_SUFFIXES
from .plan import Plan

# A rank reads a window ahead for each lane, up to this many. Sources share that by weight.
_MOST_WINDOWS_AHEAD = 4

# Whatever its weight, a source holds the block in use and the next, which is also there unparsed.
# So does each open run of a packed file, with its decoder's buffer, unless it is gzip.
_BLOCKS_HELD = 3
_GZIP = 0.05  # of that
_GROWTH = 1.5  # from a window's text to its ids and their order, as measured on English prose
_LARGE = 10**9  # bytes


def windows_ahead(lanes: int) -> float:
    """For each lane of a rank that reads this many."""
    return min(_MOST_WINDOWS_AHEAD / lanes, 1)


def weights(plan: Plan) -> tuple[float, ...]:
    """Each source's part of a lane. Sources that are not mixed are read one after another."""
    recipe = plan.recipe
    if recipe.mix:
        return recipe.mix.phases.at(plan.mixed or 0)
    return (1, *[0] * (len(recipe.branches) - 1))


def estimate(plan: Plan, lanes: int) -> int:
    """Roughly the bytes that a rank with this many lanes holds at once."""
    windows = windows_ahead(lanes) + (plan.recipe.grain is None)
    held = 0.0
    for branch, sizes, weight in zip(plan.recipe.branches, plan.sizes, weights(plan), strict=True):
        if weight and branch.source.unit == "B":
            files, cost = _packed_files(branch.source)
            runs = cost * min(plan.open_runs, -(-files // plan.dividing_lanes))
            wanted = (
                _GROWTH * weight * windows * sizes.window + _BLOCKS_HELD * (1 + runs) * sizes.block
            )
            held += min(wanted, _GROWTH * branch.source.unpacked_size() / plan.dividing_lanes)
    return int(held * lanes)


def _packed_files(source: Source) -> tuple[int, float]:
    """How many, and what an open one costs. It goes by the first one's name, to open nothing."""
    files = source.files if isinstance(source, FileSource) else ()
    if not (files and files[0].name.endswith((*COMPRESSED_SUFFIXES, ".parquet"))):
        return 0, 0
    return len(files), _GZIP if files[0].name.endswith((".gz", ".gzip")) else 1


def warn_if_large(plan: Plan, lanes: int) -> None:
    """One window is as large as the user asked for, but many may come as a surprise."""
    sources = len(plan.recipe.branches)
    if lanes * sources > 1 and (size := estimate(plan, lanes)) > _LARGE:
        what = f"{lanes} lanes" if sources == 1 else f"{sources} sources on {lanes} of the lanes"
        window = max(each.window for each in plan.sizes)
        warnings.warn(
            f"this process reads {what}, and will hold about {size / 1e9:.1f} GB of their rows. To"
            f" hold less, give the reader a window_size under {window:,}, or use fewer lanes for"
            " each rank. A loaded state keeps its own.",
            stacklevel=1,
        )
