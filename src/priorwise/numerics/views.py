"""Arrays over bare pointers. Numba's `carray` needs reference counts, which kernels go without."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def as_array(_: Any, pointer: Any, shape: Any) -> Any:
    """The row-major array of this shape, a tuple, that starts at the pointer."""
    kind = types.Array(pointer.dtype, len(shape), "C")

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        sizes = cgutils.unpack_tuple(builder, values[1])
        strides = [context.get_constant(types.intp, pointer.dtype.bitwidth // 8)]
        for size in sizes[:0:-1]:
            strides.insert(0, builder.mul(strides[0], size))
        array = context.make_array(kind)(context, builder)
        layout = {"shape": sizes, "strides": strides, "itemsize": strides[-1]}
        context.populate_array(array, data=values[0], meminfo=None, **layout)
        return array._getvalue()

    return kind(pointer, shape), generate
