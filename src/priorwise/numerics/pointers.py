"""Bare pointers for a family's kernel, which can neither slice an array nor allocate one."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK = 256  # numbers in a scratch array


@intrinsic
def ahead(_: Any, pointer: Any, places: Any) -> Any:
    """pointer + places."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.gep(values[0], values[1:])

    return pointer(pointer, places), generate


@intrinsic
def start_of(_: Any, values: Any) -> Any:
    """A pointer to an array's first item. A pointer stays as it is."""

    def generate(context: Any, builder: Any, _: Any, given: Any) -> Any:
        bare = isinstance(values, types.CPointer)
        return given[0] if bare else context.make_array(values)(context, builder, given[0]).data

    return types.CPointer(values.dtype)(values), generate


def _pointer_to(kind: Any) -> Any:
    """A function from an address, as a whole number, to a pointer."""
    pointer = types.CPointer(kind)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(pointer))

    def typed(_: Any, address: Any) -> Any:
        return pointer(types.int64), generate

    return intrinsic(typed)


numbers_at, integers_at = _pointer_to(types.float64), _pointer_to(types.int64)


@intrinsic
def address_of(_: Any, pointer: Any) -> Any:
    """The inverse of those."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.ptrtoint(values[0], ir.IntType(64))

    return types.int64(pointer), generate


def scratch_of(size: int) -> Any:
    """A function that gives room for so many numbers on the stack, until its caller returns."""

    def generate(_: Any, builder: Any, *__: Any) -> Any:
        return cgutils.alloca_once(builder, ir.DoubleType(), size)

    return intrinsic(lambda _: (types.CPointer(types.float64)(), generate))


scratch = scratch_of(BLOCK)
