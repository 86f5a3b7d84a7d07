"""`streamtext compile`: every kernel, ahead of any job."""

from argparse import Namespace
from importlib import import_module
from pathlib import Path
from typing import Any

from .._base.dispatch import Kernel
from .._base.kernel_cache import folders, kernel_sources
from .terminal import counted, show

_PACKAGE = Path(__file__).parent.parent


def kernels() -> dict[str, Any]:
    """All of the package's, by their full names."""
    paths = [path.relative_to(_PACKAGE.parent).with_suffix("") for path in kernel_sources()]
    modules = [import_module(".".join(path.parts).removesuffix(".__init__")) for path in paths]
    found = [each for module in modules for each in vars(module).values()]
    return {f"{k.__module__}.{k.__name__}": k for k in found if isinstance(k, Kernel)}


def run(arguments: Namespace) -> int:
    every = kernels()
    if undeclared := [name for name, kernel in every.items() if kernel.declared is None]:
        raise RuntimeError(f"the annotations of {', '.join(undeclared)} leave a type open")
    for name, kernel in every.items():
        kernel.compile(kernel.declared)
        if kernel._cache.folder is None:
            raise OSError(
                f"{name} cannot be saved in {' or '.join(map(str, folders()))}."
                " Set NUMBA_CACHE_DIR to a folder that can be written."
            )
    used = sorted({str(kernel._cache.folder) for kernel in every.values()})
    show([f"Compiled {counted(len(every), 'kernel')} into {' and '.join(used)}"])
    return 0
