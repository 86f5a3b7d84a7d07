"""Compiling with numba, and the few machine operations that it does not expose.

The vector operations are generic LLVM, which picks the instructions for each processor. They
read or write `WIDTH` bytes from the index given, and honour NUMBA_BOUNDSCHECK.
"""

import os
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from .dispatch import Helper, Kernel
from .kernel_cache import KernelCache

WIDTH = 64
VECTOR = WIDTH // 4  # int32s in that many bytes
CHECKS_BOUNDS = bool(numba.config.BOUNDSCHECK)
ONE = np.uint64(1)  # numba turns a mix of signed and unsigned 64-bit integers into floats

# Without `_nrt=False`, passing an array to a helper costs two atomic reference counts.
_OPTIONS = {"nopython": True, "_nrt": False, "no_cfunc_wrapper": True}

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_VECTOR = ir.VectorType(_BYTE, WIDTH)

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit the lock, held for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Callable[..., Any], *, nogil: bool = True) -> Callable[..., Any]:
    """Compile on first call, to run without the GIL. A kernel cannot allocate: pass it outputs.

    Annotate each argument as `int`, `bool`, `float`, an array such as `arrays.Bytes`, or a
    NamedTuple of those. It is compiled for those types alone.
    """
    if numba.config.DISABLE_JIT:
        return function
    compiled = Kernel(function, **_OPTIONS, nogil=nogil)
    compiled._cache = KernelCache(function)
    return compiled


def brief_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that keeps the GIL, as it takes less time than handing that over and back.

    NumPy and Arrow let go of the GIL in nearly every call, which is what limits the worker threads.
    """
    return kernel(function, nogil=False)


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a helper of kernels, to be expanded where it is called."""
    options = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return function if numba.config.DISABLE_JIT else Helper(function, targetoptions=options)


def _address(context: Any, builder: Any, array_type: Any, args: Any, kind: Any) -> Any:
    """Point at `args[0][args[1]]` as a value of LLVM type `kind`."""
    array, at = context.make_array(array_type)(context, builder, args[0]), args[1]
    if context.enable_boundscheck:
        items = context.get_abi_sizeof(kind) * 8 // array_type.dtype.bitwidth
        for index in (at, builder.add(at, _WORD(items - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), kind.as_pointer())


def _hidden(builder: Any, word: Any) -> Any:
    """The same word, through an empty instruction, so that LLVM cannot see how it was made."""
    return builder.asm(ir.FunctionType(_WORD, [_WORD]), "", "=r,0", [word], side_effect=False)


def _splat(builder: Any, byte: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), byte, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _between(builder: Any, vector: Any, low: Any, high: Any) -> Any:
    above = builder.sub(vector, _splat(builder, low))
    return builder.icmp_unsigned("<=", above, _splat(builder, builder.sub(high, low)))


@intrinsic
def between(_: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    """A mask whose bit i says that low <= data[at + i] <= high."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_address(context, builder, data, args, _VECTOR), align=1)
        # Across a branch, LLVM would keep the 64 bits apart, and then gather them one by one.
        return _hidden(builder, builder.bitcast(_between(builder, vector, *args[2:]), _WORD))

    return types.uint64(data, types.int64, types.uint8, types.uint8), generate


@inline
def equal(data: Any, at: int, byte: int) -> Any:
    """A mask whose bit i says that data[at + i] == byte."""
    return between(data, at, byte, byte)


@intrinsic
def copy_vector(_: Any, target: Any, to: Any, source: Any, at: Any, lower: Any) -> Any:
    """Copy `WIDTH` bytes, turning A-Z into a-z if `lower`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_address(context, builder, source, args[2:], _VECTOR), align=1)
        capitals = _between(builder, vector, _BYTE(ord("A")), _BYTE(ord("Z")))
        shift = _splat(builder, builder.select(args[4], _BYTE(32), _BYTE(0)))
        vector = builder.select(capitals, builder.add(vector, shift), vector)
        builder.store(vector, _address(context, builder, target, args, _VECTOR), align=1)

    return types.void(target, types.int64, source, types.int64, types.boolean), generate


@intrinsic
def load_word(_: Any, data: Any, at: Any) -> Any:
    """The eight bytes from data[at], as one little-endian number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, data, args, _WORD), align=1)

    return types.uint64(data, types.int64), generate


@intrinsic
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, data, args, _WORD), align=1)

    return types.void(data, types.int64, types.uint64), generate


@intrinsic
def least_with_lane(_: Any, numbers: Any, at: Any) -> Any:
    """The least of numbers[at + i] + i, over one vector of int32s."""
    kind = ir.VectorType(ir.IntType(32), VECTOR)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.load(_address(context, builder, numbers, args, kind), align=4)
        vector = builder.add(vector, kind(list(range(kind.count))))
        name = f"llvm.vector.reduce.smin.v{kind.count}i32"
        reduce = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind.element, [kind]), name
        )
        return builder.sext(builder.call(reduce, [vector]), _WORD)

    return types.int64(numbers, types.int64), generate


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading array[index] into the cache. It takes a `pointer` too, and any index."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = args[0]
        if isinstance(array, types.Array):
            start = context.make_array(array)(context, builder, start).data
        address = builder.bitcast(builder.gep(start, [args[1]]), _BYTE.as_pointer())
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(3), number(1)])  # read, keep, data

    return types.void(array, types.int64), generate


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """Index the memory at `address` as values of the NumPy type `like`, or of that array's."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    kind = types.CPointer(like.dtype)  # type: ignore[attr-defined]
    return kind(types.int64, like), generate


@intrinsic
def copy_memory(_: Any, target: Any, to: Any, address: Any, size: Any) -> Any:
    """Copy exactly `size` bytes from `address` to target[to:]. Bounds are never checked."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.gep(context.make_array(target)(context, builder, args[0]).data, [args[1]])
        cgutils.raw_memcpy(builder, start, builder.inttoptr(args[2], start.type), args[3], 1)

    return types.void(target, types.int64, types.int64, types.int64), generate


@intrinsic
def either(_: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """`chosen if condition else other`, which LLVM cannot turn into a branch."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = _hidden(builder, builder.sext(args[0], _WORD))
        return builder.xor(args[2], builder.and_(mask, builder.xor(args[1], args[2])))

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    """The index of the lowest set bit, or 64 if there is none."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.uint64), generate


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), generate


@inline
def find(data: Any, at: int, stop: int, a: int, b: int, c: int) -> int:
    """The first index in [at, stop) that holds byte a, b or c; else `stop`."""
    while at < stop and at + WIDTH <= len(data):
        found = equal(data, at, a) | equal(data, at, b) | equal(data, at, c)
        if found:
            return min(at + lowest_bit(found), stop)
        at += WIDTH
    while at < stop and data[at] != a and data[at] != b and data[at] != c:
        at += 1
    return min(at, stop)


@inline
def copy_bytes(target: Any, to: int, source: Any, at: int, stop: int) -> int:
    """Copy source[at:stop] and return where it ends. Up to `WIDTH` later bytes are overwritten."""
    return _copy(target, to, source, at, stop, WIDTH)


@inline
def copy_int32s(target: Any, to: int, source: Any, at: int, stop: int) -> int:
    """As `copy_bytes`. Up to `VECTOR` later numbers are overwritten."""
    return _copy(target, to, source, at, stop, VECTOR)


@inline
def _copy(target: Any, to: int, source: Any, at: int, stop: int, step: int) -> int:
    end = to + stop - at
    while at < stop and at + step <= len(source):
        copy_vector(target, to, source, at, False)
        at += step
        to += step
    for i in range(stop - at):
        target[to + i] = source[at + i]
    return end
