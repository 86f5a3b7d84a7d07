"""`mask_tokens`: hiding tokens for a masked language model to guess."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..._base.arrays import Array, Lists, to_arrow, to_numpy, with_column
from ..._base.errors import listed, quoted
from ..._base.randomness import key, uniform
from ..._text.subword import Engine
from ..._text.subword.vocabulary import MASK_NAMES
from ..call import Call
from ..recipe import Recipe
from ..step import Context, Step
from .aligning import IGNORED, Labels

_MASKED, _REPLACED = 0.8, 0.1  # shares of the chosen tokens. The rest stay as they are


def add_mask_tokens(
    recipe: Recipe, call: Call, column: str, probability: float, whole_words: bool, seed: int
) -> Recipe:
    if not 0 <= probability <= 1:
        raise ValueError(f"probability must be from 0 to 1, got {probability}")
    known = recipe.require(call, [column], "ids", hint="Give tokenize a subword tokenizer first.")
    engine = known[column].codec
    if not isinstance(engine, Engine) or (vocabulary := engine.vocabulary()) is None:
        raise ValueError(
            f"{call}: {quoted(column)} must hold the ids of a tokenizer from tokenizers or"
            " transformers. Give tokenize one first."
        )
    if vocabulary.mask_id is None:
        raise ValueError(
            f"{call}: the tokenizer has no mask token. Set its mask_token, or add one of"
            f" {listed(MASK_NAMES)} to its special tokens."
        )
    ordinary = vocabulary.ordinary()
    opens = vocabulary.opens_word(engine.encode_text("a b")) if whole_words else None
    pool = np.flatnonzero(ordinary).astype(np.int32)
    run = MaskTokens(column, probability, seed, vocabulary.mask_id, ordinary, pool, opens)
    known = known.updated({run.label_column: known[column].beside(Labels(engine))})
    if engine.mask_token not in (None, *MASK_NAMES) or set(MASK_NAMES) <= set(engine.specials):
        call = replace(call, traits=frozenset({"own mask token"}))
    return recipe.with_row_step(Step(call, run, (column,), random=True), known)


@dataclass(frozen=True, eq=False)
class MaskTokens:
    column: str
    probability: float
    seed: int
    mask_id: int
    ordinary: Array  # by id, whether it may be chosen. The last is for any id beyond
    pool: Array  # those ids
    opens: Array | None  # by id, whether it starts a word. None chooses tokens one by one

    @property
    def label_column(self) -> str:
        return f"{self.column}_labels"

    def __call__(self, rows: pa.RecordBatch, context: Context) -> pa.RecordBatch:
        def draws(purpose: str, places: Array) -> Array:
            return uniform(key(purpose, self.seed, *context.place), places)

        values, offsets = Lists.of(rows[self.column])
        ids = to_numpy(values.cast(pa.int32())).copy()
        ordinary = self.ordinary.take(ids, mode="clip")
        units = np.arange(len(ids))
        if self.opens is not None:  # all of a word's tokens share the draw of its first
            firsts = self.opens.take(ids, mode="clip")
            firsts[1:] |= ~ordinary[:-1]
            firsts[offsets[offsets < len(ids)]] = True
            units = np.maximum.accumulate(units * firsts)
        chosen = np.flatnonzero(ordinary & (draws("choose", units) < self.probability))
        labels = np.full_like(ids, IGNORED)
        labels[chosen] = ids[chosen]
        fates = draws("hide", chosen)
        ids[chosen[fates < _MASKED]] = self.mask_id
        replaced = chosen[fates >= 1 - _REPLACED]
        ids[replaced] = self.pool[(draws("replace", replaced) * len(self.pool)).astype(np.int64)]
        rows = with_column(rows, self.column, Lists(to_arrow(ids), offsets).to_arrow())
        return with_column(rows, self.label_column, Lists(to_arrow(labels), offsets).to_arrow())
