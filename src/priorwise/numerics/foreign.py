"""Calls from kernels to C functions by address, which keeps kernels small and cacheable."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic
from scipy.linalg import cython_blas, cython_lapack

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import inlined, shared
from priorwise.numerics.pointers import start_of


def blas_address(name: str) -> int:
    """The address of one of SciPy's BLAS or LAPACK routines, which must take 32-bit integers."""
    module = cython_blas if name in cython_blas.__pyx_capi__ else cython_lapack
    declaration = repr(module.__pyx_capi__[name])  # a capsule is named by its C signature
    if not re.search(r"[( ]int \*", declaration):
        raise PriorwiseError(
            "This SciPy's BLAS takes 64-bit integers (ILP64), and priorwise calls it with 32-bit "
            "ones. Install a standard build of SciPy, from PyPI or conda-forge."
        )
    return int(get_cython_function_address(module.__name__, name))


GEMV = blas_address("dgemv")
PROJECT, COMBINE = ord("T"), ord("N")  # BLAS sees a row-major matrix transposed
_FEW_ENTRIES = 200  # of a matrix, whose product takes less time than a call of BLAS does


def _invoke(
    context: Any, builder: Any, result: Any, address: Any, kinds: Any, arguments: Any
) -> Any:
    passed = []
    for position, kind in enumerate(kinds):
        value = builder.extract_value(arguments, position)
        if isinstance(kind, types.Array):
            value = context.make_array(kind)(context, builder, value).data
        elif isinstance(kind, types.BaseTuple):
            value = cgutils.alloca_once_value(builder, builder.extract_value(value, 0))
        passed.append(value)
    function = ir.FunctionType(result, [value.type for value in passed])
    return builder.call(builder.inttoptr(address, function.as_pointer()), passed)


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Call a C procedure. An array goes as a pointer to its start, and `(x,)` as a pointer to x."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        _invoke(context, builder, ir.VoidType(), values[0], arguments, values[1])
        return context.get_dummy_value()

    return types.void(address, arguments), generate


@intrinsic
def call_for_float(_: Any, address: Any, arguments: Any) -> Any:
    """Like `call`, for a function that returns a double."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _invoke(context, builder, ir.DoubleType(), values[0], arguments, values[1])

    return types.float64(address, arguments), generate


@inlined
def multiply(
    gemv: int,
    form: int,
    matrix: Floats,
    rows: int,
    columns: int,
    stride: int,
    vector: Floats,
    keep: float,
    out: Floats,
) -> None:
    """out = keep × out + M @ vector (PROJECT) or vector @ M (COMBINE).

    M is the row-major block of this shape that starts at the first item of `matrix`.
    """
    block = start_of(matrix), np.int64(rows), np.int64(columns), np.int64(stride)
    _multiply(gemv, form, *block, start_of(vector), keep, start_of(out))


@shared
def _multiply(
    gemv: int, form: int, matrix: Any, rows: Any, columns: Any, stride: Any, vector: Any,
    keep: float, out: Any,
) -> None:  # fmt: skip
    if not 0 < rows * columns <= _FEW_ENTRIES:
        one = (np.int32(1),)
        shape = ((np.uint8(form),), (np.int32(columns),), (np.int32(rows),))
        call(gemv, (*shape, (1.0,), matrix, (np.int32(stride),), vector, one, (keep,), out, one))
    elif form == PROJECT:
        for i in range(rows):
            total = keep * out[i] if keep else 0.0
            for j in range(columns):
                total += matrix[i * stride + j] * vector[j]
            out[i] = total
    else:
        for j in range(columns if keep != 1 else 0):
            out[j] = keep * out[j] if keep else 0.0
        for i in range(0, rows, 2):  # two rows at a time, which halves the writes
            last = i + (i + 1 < rows)
            upper, lower = vector[i], vector[last] if last > i else 0.0
            for j in range(columns):
                out[j] += upper * matrix[i * stride + j] + lower * matrix[last * stride + j]
