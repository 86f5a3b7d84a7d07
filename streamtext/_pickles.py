"""Keeps pickles opening: those of earlier releases, and under the defaults of `torch.load`.

Pickles name `vocab` and `batch`, so neither may move. Nothing slow is imported until one is read.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# The modules of release 0.1.0 that pickles name, and those that hold the same names today.
_MOVED = {
    "_adapters": "_api.nodes",
    "_builders.language_model": "_api.builders.language_model",
    "_columns": "_stages.columns",
    "_errors": "_base.errors",
    "_loader": "_api.loader",
    "_loading.bare": "_runtime.direct",
    "_loading.board": "_runtime.ranks.exchange",
    "_loading.driver": "_runtime.driver",
    "_loading.plan": "_runtime.plan",
    "_loading.position": "_runtime.state",
    "_loading.preview": "_api.preview",
    "_loading.stats": "_runtime.reporting.stats",
    "_loading.workers": "_runtime.work",
    "_pipe": "_api.pipe",
    "_recipe": "_stages.released _stages.recipe",
    "_sources.csv.source": "_sources.formats.csv.source",
    "_sources.csv.table": "_sources.formats.csv.table",
    "_sources.jsonl.source": "_sources.formats.jsonl.source",
    "_sources.lines": "_sources.formats.lines",
    "_sources.parallel": "_sources.formats.parallel",
    "_sources.parquet": "_sources.formats.parquet",
    "_stages.batches": "_stages.batches.batch _stages.batches.functions",
    "_stages.batching": "_stages.windows.batch _stages.windows.bucket",
    "_stages.layouts": "_stages.batches.pad",
    "_stages.packing.masks": "_stages.windows.pack.masks",
    "_stages.packing.rows": "_stages.windows.pack.rows",
    "_stages.rows": "_stages.rows.functions _stages.rows.columns _stages.rows.lengths",
    "_stages.subwords": "_stages.rows.subwords",
    "_stages.tokens": "_stages.rows.words _stages.rows.lengths",
    "_text.tokenizers": "_text.words.tokenizers",
    "_text.vocab": "_api.vocab",
    "_util.threads": "_base.threads",
}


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


class _OldModules:
    """An import hook that stands in for the modules in `_MOVED`, and for their packages."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name.startswith("streamtext._") and any(
            f"streamtext.{old}.".startswith(f"{name}.") for old in _MOVED
        ):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: moved(module.__name__, name)


def moved(module: str, name: str) -> Any:
    """What a pickle means by this name. A package that took a module's place calls this itself."""
    homes = "" if name.startswith("__") else _MOVED.get(module.removeprefix("streamtext."), "")
    for home in homes.split():
        if name in (names := vars(import_module(f"streamtext.{home}"))):
            return names[name]
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def register() -> None:
    sys.meta_path.append(_OldModules())
    if "torch" in sys.modules:
        _allow_in(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, _AfterTorch())
