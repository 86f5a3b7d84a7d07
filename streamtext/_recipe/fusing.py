"""Joins a built-in tokenizer to the stage that looks up or counts its tokens.

The tokens then stay spans of one buffer, and no string is made for any of them.
"""

from collections.abc import Sequence
from dataclasses import replace

from .._stages.rows.columns import Select
from .._stages.rows.lengths import AddTokens, FilterByLength, Truncate
from .._stages.rows.words import CountTokens, ToIds, Tokenize
from .._stages.step import RowStep


def fuse(steps: Sequence[RowStep]) -> tuple[RowStep, ...]:
    fused: list[RowStep] = []
    for step in steps:
        if isinstance(step.run, ToIds) and not step.run.multi_hot:
            # Moving the look-up ahead of a cut is safe only if unknown words cannot raise.
            found = _tokenizing(fused, step.run.column, step.run.encoder.default is not None)
            if found:
                index, tokenize = found
                run = replace(step.run, tokenizer=tokenize.tokenizer)
                fused[index] = replace(step, fused=fused[index].call, run=run)
                continue
        if isinstance(step.run, CountTokens):
            columns = dict(step.run.columns)
            for name in columns:
                if found := _tokenizing(fused, name, False):
                    columns[name] = found[1].tokenizer
                    del fused[found[0]]
            step = replace(step, run=replace(step.run, columns=columns))
        fused.append(step)
    return tuple(fused)


def _tokenizing(
    steps: Sequence[RowStep], column: str, past_cuts: bool
) -> tuple[int, Tokenize] | None:
    """The built-in tokenizer of `column`, if no step after it looks at the tokens."""
    for index in reversed(range(len(steps))):
        run, reads = steps[index].run, column in steps[index].needs
        if reads and isinstance(run, Tokenize):
            return (index, run) if isinstance(run.tokenizer.rule, str) else None
        harmless = (
            isinstance(run, Select)
            or (isinstance(run, Truncate | FilterByLength) and past_cuts)
            or (isinstance(run, Tokenize | ToIds | AddTokens | Truncate) and not reads)
        )
        if not harmless:
            break
    return None
