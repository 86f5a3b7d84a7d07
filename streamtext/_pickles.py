"""Keeps a pickled `Vocab` or `Batch` opening, also under the defaults of `torch.load`.

Pickles name `vocab` and `batch`, so neither may move. Nothing slow is imported until one is read.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def vocab(state: dict[str, Any]) -> Any:
    result = object.__new__(import_module("streamtext").Vocab)
    result.__setstate__(state)
    return result


def batch(columns: dict[str, Any], is_filler: bool, attributes: dict[str, Any]) -> Any:
    result = import_module("streamtext").Batch(columns)
    vars(result).update(attributes)
    if is_filler:
        result.is_filler = True
    return result


def _allow_in(torch: Any) -> None:
    torch.serialization.add_safe_globals([vocab, batch])


class _AfterTorch:
    """An import hook that acts once, for programs that import streamtext before torch."""

    _looking = False

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != "torch" or self._looking:
            return None
        self._looking = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._looking = False
        execute = spec.loader.exec_module

        def execute_and_allow(module: Any) -> None:
            del spec.loader.exec_module
            execute(module)
            _allow_in(module)

        spec.loader.exec_module = execute_and_allow
        return spec


def _only_vocab(name: str) -> Any:
    if name != "Vocab":
        raise AttributeError(name)
    return import_module("streamtext").Vocab


def register() -> None:
    earlier = ModuleType("streamtext._text.vocab")  # where some stored pickles look for `Vocab`
    vars(earlier)["__getattr__"] = _only_vocab
    sys.modules[earlier.__name__] = earlier
    if "torch" in sys.modules:
        _allow_in(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, _AfterTorch())
