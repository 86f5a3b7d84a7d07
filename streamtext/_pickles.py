"""Lets `torch.load` open a `Vocab` or a `Batch` with its defaults, which refuse unknown classes.

Pickles name the two functions here, so neither may move. They import nothing slow until they are
called, and neither does this module.
"""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import Any


def vocab(state: dict[str, Any]) -> Any:
    from . import Vocab

    result = Vocab.__new__(Vocab)
    result.__setstate__(state)
    return result


def batch(columns: dict[str, Any], is_filler: bool, attributes: dict[str, Any]) -> Any:
    from . import Batch

    result = Batch(columns)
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


def register() -> None:
    if "torch" in sys.modules:
        _allow_in(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, _AfterTorch())
