"""Choosing, from a tokenizer.json, a quicker way to the ids that its engine gives."""

import json
import warnings
from collections.abc import Callable

import numpy as np

from ..._base.arrays import strings
from .borrowed import SMALLEST, Borrowed
from .config import Config, in_first_format
from .cuts import Cuts
from .engine import PROBE, Engine, SubwordEncoder
from .models import Model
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
) -> SubwordEncoder:
    """The quickest that agrees with the engine on the probes, or else the engine itself."""
    config = in_first_format(json.loads(text))
    if config is None:
        return engine
    tokens = config.get("added_tokens") or []
    active = [token for token in tokens if parse_special or not token["special"]]
    # The kinds of token are few, and each is probed.
    kinds = {str({**token, "id": 0, "content": ""}): token for token in tokens}.values()
    probed = (token["content"] for token in [*kinds, *tokens[:_PROBED_TOKENS]])
    texts = [*_PROBES, *(f"{t} a{t}b  {t}\n c {t}{t}" for t in probed)]
    probes = strings(texts * (1 + SMALLEST // len("".join(texts))))
    expected = engine.encode_chunk(probes)

    def checked(shortcut: SubwordEncoder | None) -> SubwordEncoder | None:
        if shortcut is None or all(map(np.array_equal, shortcut.encode_chunk(probes), expected)):
            return shortcut
        warnings.warn(
            f"{engine} gave other ids by {shortcut.method} than by its own engine, so a slower"
            ' way is used. Pass engine="reference" to skip this check.',
            RuntimeWarning,
            stacklevel=1,
        )
        return None

    own = checked(_pieces(config, active, engine, build)) or engine
    return checked(Borrowed.of(config, active, own)) or own


def _pieces(
    config: Config, active: list[Config], engine: Engine, build: Callable[[str], Encode]
) -> SubwordEncoder | None:
    spy = Spy(config, build)
    # A special token that is not parsed still hides any other that overlaps it.
    cuts = Cuts.proved(config, config["added_tokens"] if active else [], spy.normalised)
    if cuts is None:
        return None
    model = Model.of(config, [token["content"] for token in active], spy)
    return Pieces(cuts, model, engine.encode_chunk)
