"""Keeping compiled kernels on disk, in the folder that numba chooses.

numba's own files go stale when a helper or a constant changes in another module, do not record
whether bounds were checked, and raise if they are damaged or cannot be written.
"""

import hashlib
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

_DIGEST_SIZE = 32


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def _kernel_sources() -> bytes:
    """A digest of `jit` and of the modules that import from it, which hold all that is compiled."""
    here = Path(__file__)
    texts = {path: path.read_bytes() for path in sorted(here.parent.parent.rglob("[!.]*.py"))}
    jit = here.with_name("jit.py")
    return _digest(b"".join(t for path, t in texts.items() if path == jit or b"jit import" in t))


# Taken at import, as the files may be replaced before a kernel is first called.
_SOURCES = _kernel_sources()


class KernelCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        own = repr((numba.__version__, self._impl.locator.get_source_stamp())).encode()
        self._cache_file = _Files(Path(self.cache_path, self._impl.filename_base), _SOURCES + own)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _Files:
    """A file for each signature. It starts with a digest of its contents and of their sources."""

    def __init__(self, stem: Path, stamp: bytes) -> None:
        self._stem, self._stamp = stem, stamp

    def _path(self, key: Any) -> Path:
        name = _digest(repr((key, bool(numba.config.BOUNDSCHECK))).encode()).hex()[:16]
        return Path(f"{self._stem}.{name}.nbc")

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self._path(key).read_bytes()
            digest, data = stored[:_DIGEST_SIZE], stored[_DIGEST_SIZE:]
            if digest == _digest(self._stamp + data):
                return pickle.loads(data)
        return None

    def save(self, key: Any, compiled: Any) -> None:
        data, partial = serialize.dumps(compiled), Path(f"{self._stem}.{uuid.uuid4().hex[:16]}")
        try:
            partial.write_bytes(_digest(self._stamp + data) + data)
            partial.replace(self._path(key))
        finally:
            partial.unlink(missing_ok=True)
