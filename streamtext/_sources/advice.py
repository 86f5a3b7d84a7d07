"""What to say of a file's first bad record. To skip helps only if most of the others are sound."""

from contextlib import closing, suppress
from typing import NamedTuple

from .._base.errors import DataError, DataWarning
from .base import Problem, Source
from .files import FileSource

SKIP = 'Pass on_error="skip" to drop such rows.'
_DROP = "Correct such rows, or pass a pipe that drops them with filter."  # with no `on_error`

_ENOUGH_RECORDS = 100
_MOST_BYTES = 8 << 20
_CHECK = "check its format and the reader's options."


class _Census(NamedTuple):
    """Of the records at the start of a file."""

    sound: int = 0
    bad: int = 0
    whole: bool = False


def refusal(source: Source, file: str, problem: Problem, block_size: int) -> DataError:
    remedy = problem.remedy
    if problem.or_skip or not remedy:
        sound, bad, _ = _census(source, file, block_size)
        if bad > sound + 1 or (bad and not sound):
            remedy = remedy or f"The file starts with more bad records than sound ones, so {_CHECK}"
        else:
            remedy = f"{remedy} {SKIP if isinstance(source, FileSource) else _DROP}".strip()
    where, place = source.place(file, problem.position)
    return DataError._at(where, place, problem.cause, remedy)


def skipping(
    source: Source, file: str, problem: Problem, block_size: int, gave_rows: bool
) -> DataWarning:
    sound, bad, whole = _Census() if gave_rows else _census(source, file, block_size)
    remedy = problem.remedy
    if sound or not bad:
        effect = "Bad records in this file are being skipped; loader.stats counts them."
    else:
        which = "Every record of this file" if whole else f"Every record of the first {bad:,}"
        effect = f"{which} is bad and is being skipped" + ("." if remedy else f", so {_CHECK}")
    where, place = source.place(file, problem.position, quick=True)
    return DataWarning._at(where, place, problem.cause, f"{remedy} {effect}".strip())


def _census(source: Source, name: str, block_size: int) -> _Census:
    """Read the file again, as its other blocks may go to other workers or ranks."""
    if not isinstance(source, FileSource) or source.function:  # a user's may not be thread-safe
        return _Census()
    sound = bad = size = 0
    with suppress(DataError, OSError):  # the reading itself will come to it
        for file in (each for each in source.files if each.name == name):
            for part in range(len(source._divide(file, block_size))):
                with closing(source._read(file, part, block_size)) as blocks:
                    for block in blocks:
                        if size > _MOST_BYTES or (sound and sound + bad >= _ENOUGH_RECORDS):
                            return _Census(sound, bad)
                        rows, _, problems = block.decode()
                        sound, bad, size = sound + len(rows), bad + len(problems), size + block.size
        return _Census(sound, bad, whole=True)
    return _Census(sound, bad)
