"""Keeping compiled kernels on disk.

numba's own files go stale when a helper or a constant changes in another module, do not record
whether bounds were checked, raise if they are damaged or cannot be written, and are not even read
from a folder that is read-only. To load one, it imports all that it needs to compile, which adds
about half a second to every start.
"""

import functools
import hashlib
import multiprocessing
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys
from numba.misc.appdirs import user_cache_dir

from .writing import write_whole

_HERE = Path(__file__).parent
_DIGEST_SIZE = 32


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _short(value: object) -> str:
    return _digest(repr(value).encode()).hex()[:16]


def kernel_sources() -> dict[Path, bytes]:
    """`jit`, `dispatch` and the modules that import from `jit`, which hold all that is compiled."""
    texts = {path: path.read_bytes() for path in sorted(_HERE.parent.rglob("[!.]*.py"))}
    own = _HERE / "jit.py", _HERE / "dispatch.py"
    return {path: text for path, text in texts.items() if path in own or b"jit import" in text}


# Taken at import, as the files may be replaced before a kernel is first called.
_STAMP = _digest(b"".join([*kernel_sources().values(), numba.__version__.encode()]))


def folders() -> list[Path]:
    """Kernels are read from any of these, and saved in the first that can be written."""
    own = f"streamtext-{_short(_HERE)}"  # or two installations would replace each other's files
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, own)]
    return [_HERE / "__pycache__", Path(user_cache_dir("numba", False), own)]


class KernelCache(caching.NullCache):
    """A file for each signature. It starts with a digest of its contents and of their sources."""

    folder: Path | None = None  # where the kernel was found or saved

    def __init__(self, function: Callable[..., Any]) -> None:
        self._stem = f"{function.__module__}.{function.__name__}"

    def _name(self, signature: Any, context: Any) -> str:
        machine = sys.implementation.cache_tag, context.codegen().magic_tuple()
        return f"{self._stem}.{_short((signature, machine, bool(numba.config.BOUNDSCHECK)))}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        for folder in folders():
            try:
                stored = (folder / self._name(signature, context)).read_bytes()
            except OSError:
                continue
            digest, data = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
            if digest == _digest(_STAMP + data):
                self.folder = folder
                # Not `context.refresh()`, which imports all that numba needs only to compile.
                rtsys.initialize(context)
                return compiler.CompileResult._rebuild(context, *pickle.loads(data))
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses, which hold only in this process
            return
        data = serialize.dumps(compiled._reduce())
        for folder in folders():
            with suppress(OSError):
                path = folder / self._name(signature, compiled.target_context)
                write_whole(path, [_digest(_STAMP + data), data])
                self.folder = folder
                return


@functools.cache
def _announce() -> None:
    """Explain the wait, once for a job. Its workers, however started, inherit its `authkey`."""
    if os.environ.get("LOCAL_RANK", "0") != "0":
        return
    job = _short(bytes(multiprocessing.current_process().authkey))
    try:
        Path(tempfile.gettempdir(), f"streamtext-compiling-{job}").touch(exist_ok=False)
    except FileExistsError:
        return
    except OSError:
        pass  # each worker will then speak
    with suppress(OSError, ValueError):  # standard error may be closed
        print("streamtext: compiling kernels, which takes some seconds.", file=sys.stderr)
