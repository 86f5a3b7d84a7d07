"""Choosing, from a tokenizer.json, a quicker way to the ids that its engine gives."""

import json
import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

from ..._base.arrays import strings
from .cuts import Config, Cuts
from .engine import PROBE, Encoder, Engine
from .models import Model
from .others import GigatokenShortcut
from .pieces import Pieces
from .spelling import Encode, Spy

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
) -> Encoder:
    """The first that agrees with the engine on the probes, or else the engine itself."""
    config = json.loads(text)
    tokens = config.get("added_tokens") or []
    active = [token for token in tokens if parse_special or not token["special"]]
    # The kinds of token are few, and each is probed.
    kinds = {str({**token, "id": 0, "content": ""}): token for token in tokens}.values()
    probed = (token["content"] for token in [*kinds, *tokens[:_PROBED_TOKENS]])
    probes = strings([*_PROBES, *(f"{t} a{t}b  {t}\n c {t}{t}" for t in probed)])
    expected = engine.encode_chunk(probes)
    for make in (
        partial(_gigatoken, config, active),
        partial(_pieces, config, active, engine, build),
    ):
        if shortcut := make():
            if all(map(np.array_equal, shortcut.encode_chunk(probes), expected)):
                return shortcut
            warnings.warn(
                f"{engine} gave other ids by {shortcut.method} than by its own engine, so that is"
                ' not used, and it may be slower. Pass engine="reference" to skip this check.',
                RuntimeWarning,
                stacklevel=2,
            )
    return engine


def _gigatoken(config: Config, active: list[Config]) -> Encoder | None:
    if "merges" not in config["model"] or find_spec("gigatoken") is None:
        return None
    try:
        return GigatokenShortcut(json.dumps(config | {"added_tokens": active}))
    except Exception:  # it names no class for what it cannot load
        return None


def _pieces(
    config: Config, active: list[Config], engine: Engine, build: Callable[[str], Encode]
) -> Encoder | None:
    spy = Spy(config, build)
    # A special token that is not parsed still hides any other that overlaps it.
    cuts = Cuts.proved(config, config["added_tokens"] if active else [], spy.normalised)
    if cuts is None:
        return None
    model = Model.of(config, [token["content"] for token in active], spy)
    return Pieces(cuts, model, engine.encode_chunk)
