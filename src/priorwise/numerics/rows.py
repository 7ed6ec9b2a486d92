"""Calling a family's compiled kernel, from other kernels and from Python."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numba import types

from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import callback, kernel
from priorwise.numerics.foreign import call

_POINTER = types.CPointer(types.float64)
_SIGNATURE = types.void(types.int64, *[_POINTER] * 3, types.float64, *[_POINTER] * 4)


def address_of(row_kernel: Callable[..., None]) -> int:
    """Where the compiled form of a family's kernel lives in this process."""
    return int(callback(row_kernel, _SIGNATURE).address)


@kernel
def _evaluate(
    address: int,
    eta: Floats,
    response: Floats,
    size: Floats,
    log_scale: Floats,
    options: Floats,
    out: Floats,
) -> None:
    for draw in range(len(eta)):
        given = (len(response), eta[draw], response, size, log_scale[draw], options)
        call(address, (*given, out[0, draw], out[1, draw], out[2, draw]))


def evaluate_rows(
    row_kernel: Callable[..., None],
    options: Floats,
    eta: Floats,
    response: Floats,
    size: Floats,
    log_scale: Floats,
) -> Floats:
    """The kernel's outputs, (3, draws, rows), for eta (draws, rows) and log_scale (draws,)."""
    given = [np.require(x, float, ["C", "W"]) for x in (eta, response, size, log_scale, options)]
    out = np.empty((3, *eta.shape))
    _evaluate(address_of(row_kernel), given[0], given[1], given[2], given[3], given[4], out)
    return out
