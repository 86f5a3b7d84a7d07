"""Choosing, from a tokenizer.json, a quicker way to the ids that its engine gives."""

import json
import warnings
from collections.abc import Callable

import numpy as np

from ..._base.arrays import strings
from .config import Config, in_first_format
from .cuts import Cuts
from .engine import PROBE, Engine, SubwordEncoder
from .models import Kernels, model_of
from .pieces import Pieces
from .spy import Encode, Spy
from .steps import Steps
from .words import Edge, Unsupported

_PROBES = [
    PROBE,
    "",
    "  Two  spaces,\ta tab\r\n\r\nand lines \n\n  12 of 3.5% ",
    "It's WE'LL they've 'd don't: (unaffable) well-known a_b #1 ##s ---- www.example.org/?q=1",
    "Élan İstanbul ΟΔΟΣ straße ﬁn ½ ² “quoted” — Москва 한국어 ｆｕｌｌ ▁low",
    "e\u0301 \u0301x a\u00a0 b\u3000c \u200b d\x00e \x1f f\x85 \ufffd 🙂 👩\u200d🔬 हिन्दी ไทย",
    "z" * 101 + " " + "9" * 20,
]
_PROBED_TOKENS = 8


def shortcut_for(
    engine: Engine, text: str, parse_special: bool, build: Callable[[str], Encode]
) -> SubwordEncoder:
    """A piece table, if it can be proved and agrees on the probes. Or else the engine itself."""
    config = in_first_format(json.loads(text))
    if config is None:
        return engine
    tokens = config["added_tokens"] = config.get("added_tokens") or []
    active = (token["content"] for token in tokens if parse_special or not token["special"])
    try:
        steps = Steps.of(config, {token: engine.find(token) for token in active}, Spy(build))
        model = model_of(config)
        cuts = Cuts(steps, model.cross if model else Edge.join)
    except Unsupported:
        return engine
    kernels = Kernels(steps.each, model) if model and steps.complete else None
    shortcut = Pieces(cuts, kernels, engine.encode_chunk)

    probes = strings(_probes(tokens))
    if all(map(np.array_equal, shortcut.encode_chunk(probes), engine.encode_chunk(probes))):
        return shortcut
    warnings.warn(
        f"{engine} gave other ids by {shortcut.method} than by its own engine, so a slower"
        ' way is used. Pass engine="reference" to skip this check.',
        RuntimeWarning,
        stacklevel=1,
    )
    return engine


def _probes(tokens: list[Config]) -> list[str]:
    # The kinds of token are few, and each is probed.
    kinds = {str({**token, "id": 0, "content": ""}): token for token in tokens}.values()
    probed = (token["content"] for token in [*kinds, *tokens[:_PROBED_TOKENS]])
    return [*_PROBES, *(f"{t} a{t}b  {t}\n c {t}{t}" for t in probed)]
