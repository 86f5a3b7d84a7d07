"""Stand-ins for the parts of torchtext that are left out.

A stand-in imports, as old programs often import names that they never use. Using one raises an
error that names the replacement.
"""

import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NoReturn

SUBWORDS = "Pass a subword tokenizer to the tokenize stage of a st.DataPipe"


class _StandIn(type):
    _message: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(cls._message)

    def __getitem__(cls, key: Any) -> NoReturn:
        raise NotImplementedError(cls._message)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls  # so that `IMDB.splits(...)` raises as `IMDB(...)` does


def _stand_in(module: str, name: str, advice: str | None) -> Any:
    if advice is None or name.startswith("_"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return _StandIn(name, (), {"_message": f"{module} leaves out {name}. {advice}."})


def left_out(module: str, advice: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`. Each key of `advice` is some names, with spaces between."""
    by_name = {name: text for names, text in advice.items() for name in names.split()}
    return lambda name: _stand_in(module, name, by_name.get(name))


def absent_module(name: str, advice: str) -> ModuleType:
    """An importable module in which every name is a stand-in."""
    module = sys.modules[name] = ModuleType(name)
    vars(module)["__getattr__"] = lambda attribute: _stand_in(name, attribute, advice)
    return module
