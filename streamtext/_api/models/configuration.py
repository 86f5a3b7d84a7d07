"""What a model's configuration says of packing, for when the model itself cannot be asked."""

import copy
import inspect
import json
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from ..._stages.windows.pack.boundaries import Mask

_FILE = "config.json"
_RECURRENT = ("linear", "mamba", "conv", "recurrent", "hybrid")  # words in `layer_types`

REMEDY = (
    'Pass attention="none" to let documents see each other, or pad the rows in place of packing.'
)


def transformers_major() -> int | None:
    """None if it is not installed. This does not import it, which takes seconds."""
    with suppress(metadata.PackageNotFoundError):
        loaded = getattr(sys.modules.get("transformers"), "__version__", None)
        return int((loaded or metadata.version("transformers")).partition(".")[0])
    return None


def beside(home: str | None) -> Any:
    """The configuration in a tokenizer's folder or repository, if transformers knows its kind."""
    if not home or not transformers_major():
        return None
    with suppress(Exception):  # it need not be there, or be a model's, and errors share no class
        settings = json.loads(_path_in(home).read_bytes())
        kind = settings.pop("model_type")
        from transformers import AutoConfig

        return AutoConfig.for_model(kind, **settings)
    return None


def _path_in(home: str) -> Path:
    if Path(home).is_dir():
        return Path(home, _FILE)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(home, _FILE)
    return Path(cached if isinstance(cached, str) else hf_hub_download(home, _FILE))


def text_part(config: Any) -> Any:
    return config.get_text_config() if hasattr(config, "get_text_config") else config


def class_of(config: Any, causal: bool) -> Any:
    """None if no model of that kind has this configuration."""
    from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, MODEL_FOR_MASKED_LM_MAPPING

    classes = MODEL_FOR_CAUSAL_LM_MAPPING if causal else MODEL_FOR_MASKED_LM_MAPPING
    return classes.get(type(text_part(config)), None) or classes.get(type(config), None)


def is_recurrent(kind: Any, config: Any) -> bool:
    layers = getattr(text_part(config), "layer_types", None) or ()
    by_layers = any(word in layer for layer in layers for word in _RECURRENT)
    return by_layers or getattr(kind, "_is_stateful", False)


def is_encoder(config: Any) -> bool:
    decodes = getattr(config, "is_decoder", False)
    return config is not None and not decodes and class_of(config, causal=False) is not None


def outline(kind: Any, config: Any) -> Any:
    """The model, with no weights."""
    with torch.random.fork_rng([]), torch.device("meta"):
        return kind(copy.deepcopy(config))


def convolves(model: torch.nn.Module) -> bool:
    layers = (
        each for each in model.modules() if isinstance(each, torch.nn.Conv1d | torch.nn.Conv2d)
    )
    return any(max(each.kernel_size) > 1 for each in layers)


def takes(kind: Any, argument: str) -> bool:
    return argument in inspect.signature(kind.forward).parameters


def first_position_of(model: torch.nn.Module) -> int:
    """A table of positions that has a row for padding starts after it, as RoBERTa's does."""
    for name, module in model.named_modules():
        padding = getattr(module, "padding_idx", None)
        if name.endswith("position_embeddings") and padding is not None:
            return int(padding) + 1
    return 0


def mask_for(config: Any, dtype: torch.dtype, causal: bool, length: int) -> Mask:
    """With the window that the model would have applied to a mask of its own."""
    config = text_part(config)
    window = getattr(config, "sliding_window", None)
    layers = set(getattr(config, "layer_types", None) or ["sliding_attention"])
    slides = "sliding_attention" in layers and getattr(config, "use_sliding_window", True)
    if not (slides and isinstance(window, int) and 0 < window < length):
        return Mask(dtype)
    # An encoder's window is how far it sees to each side.
    return Mask(dtype, window if causal else window + 1, by_layer_type=len(layers) > 1)
