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


def scratch_of(size: int) -> Any:
    """A function that gives room for so many numbers on the stack, until its caller returns."""

    def generate(_: Any, builder: Any, *__: Any) -> Any:
        return cgutils.alloca_once(builder, ir.DoubleType(), size)

    return intrinsic(lambda _: (types.CPointer(types.float64)(), generate))


scratch = scratch_of(BLOCK)
