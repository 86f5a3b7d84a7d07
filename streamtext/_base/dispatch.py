"""When numba compiles, and for which types.

Left alone, it compiles a function again for each new mix of arguments: a read-only array, a
narrower integer, even another constant. So what a job would compile could not be known beforehand.
"""

import gc
import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

_SCALARS = {int: types.int64, bool: types.boolean, float: types.float64}


class Kernel(CPUDispatcher):
    """Is compiled for the one signature that its annotations declare."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, targetoptions=options)
        self._names = list(inspect.signature(function).parameters)
        self._accepted: set[tuple[Any, ...]] = set()

    @property
    def declared(self) -> tuple[Any, ...] | None:
        """None if an annotation leaves a type open."""
        hints = get_type_hints(self.py_func, include_extras=True)
        return _types_of([hints.get(name) for name in self._names])

    @global_compiler_lock
    def compile(self, signature: Any) -> Any:
        """Its many objects would set off full collections, each of which scans all of torch."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile(signature)
        finally:
            if collecting:
                gc.enable()

    @global_compiler_lock
    def _compile_for_args(self, *arguments: Any) -> Any:
        """numba calls this when it first meets arguments of these types."""
        if (signature := self.declared) is None:
            return super()._compile_for_args(*arguments)
        given = tuple(map(self.typeof_pyval, arguments))
        for name, kind, declared in zip(self._names, given, signature, strict=True):
            if not _fits(kind, declared):
                raise TypeError(f"kernel {self.__name__}: {name} must be {declared}, got {kind}")
        compiled = self.compile(signature)
        if given not in self.overloads and given not in self._accepted:
            self._accepted.add(given)  # numba refuses a call that two entries match
            self._insert([kind._code for kind in given], compiled, False)
        return compiled


class Helper(CPUDispatcher):
    """Takes constants and signed integers as int64. LLVM sees the constants once it has inlined."""

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        plain = map(types.unliteral, arguments)
        wide = tuple(types.int64 if kind in types.signed_domain else kind for kind in plain)
        return super().get_call_template(wide, keywords)

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"only a kernel can call {self.__name__}")


def _types_of(hints: Any) -> tuple[Any, ...] | None:
    kinds = tuple(map(_type_of, hints))
    return None if None in kinds else kinds


def _type_of(hint: Any) -> Any:
    if hasattr(hint, "__metadata__"):
        return hint.__metadata__[0]
    if hasattr(hint, "_fields"):
        fields = _types_of(get_type_hints(hint, include_extras=True).values())
        return fields and types.BaseTuple.from_types(fields, hint)
    return _SCALARS.get(hint)


def _fits(given: Any, declared: Any) -> bool:
    """Whether code compiled for `declared` reads a value of type `given` rightly."""
    if isinstance(given, types.Array):
        return given.copy(readonly=False) == declared
    if isinstance(given, types.BaseNamedTuple):
        alike = given.instance_class is getattr(declared, "instance_class", None)
        return alike and all(map(_fits, given, declared))
    return all(isinstance(kind, types.Number | types.Boolean) for kind in (given, declared))
