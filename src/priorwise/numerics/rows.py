"""The one caller of a family's compiled kernel, for other kernels and for Python."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import types

from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import callback, kernel, routine
from priorwise.numerics.foreign import call

_POINTER = types.CPointer(types.float64)
_SIGNATURE = types.void(types.int64, *[_POINTER] * 3, types.float64, *[_POINTER] * 4)


class Likelihood(NamedTuple):
    """A family and its rows, as compiled code sees them."""

    kernel: int  # its address
    predictors: int
    ancillary: int  # coefficients that follow the predictors, once for all rows
    options: Floats
    response: Floats  # (rows, the columns that the kernel reads)
    size: Floats
    frequency: Floats

    @property
    def length(self) -> int:
        """Of eta for all the rows, as the kernel reads it."""
        return self.predictors * len(self.size) + self.ancillary

    def pack(self, eta: Floats) -> Floats:
        """eta (..., predictors + ancillary, rows) as the kernel reads it."""
        flat = eta[..., : self.predictors, :].reshape(*eta.shape[:-2], -1)
        return np.append(flat, eta[..., self.predictors :, 0], axis=-1) if self.ancillary else flat


@cache  # hashing the signature would cost more than a small pass
def address_of(row_kernel: Callable[..., None]) -> int:
    """Where the compiled form of a family's kernel lives in this process."""
    return int(callback(row_kernel, _SIGNATURE).address)


def plain(values: Floats) -> Floats:
    """An array of the one type for which kernels are compiled."""
    values = np.ascontiguousarray(values, float)
    return values if values.flags.writeable else values.copy()


@routine
def log_rows(
    likelihood: Likelihood, start: int, count: int, eta: Floats, log_scale: float,
    density: Floats, slope: Floats, scale_slope: Floats,
) -> tuple[float, float]:  # fmt: skip
    """Σ frequency × kernel over `count` rows from `start`, and its derivative by the log scale.

    `eta` holds `count` values for each predictor in turn, then the ancillary coefficients, and so
    will `slope`. That and `density` are left multiplied by the frequencies.
    """
    frequency = likelihood.frequency[start:]
    given = (count, eta, likelihood.response[start:], likelihood.size[start:], log_scale)
    call(likelihood.kernel, (*given, likelihood.options, density, slope, scale_slope))
    value = by_scale = 0.0
    for i in range(count):
        density[i] *= frequency[i]
        slope[i] *= frequency[i]
        value += density[i]
        by_scale += frequency[i] * scale_slope[i]
    for k in range(1, likelihood.predictors):
        for i in range(count):
            slope[k * count + i] *= frequency[i]
    return value, by_scale


@routine
def log_rows_along(
    likelihood: Likelihood, predictor: int, others: Floats, eta: Floats, log_scale: float,
    density: Floats, slope: Floats, scale_slope: Floats,
) -> float:  # fmt: skip
    """The same sum over all rows, by one predictor. others[0] holds all; others[1] is spare."""
    count, alone = len(likelihood.size), likelihood.predictors + likelihood.ancillary == 1
    own, slopes = others[0, predictor * count :], others[1, predictor * count :]
    for i in range(0 if alone else count):
        own[i] = eta[i]
    given = (eta if alone else others[0], log_scale, density, slope if alone else others[1])
    value = log_rows(likelihood, 0, count, *given, scale_slope)[0]
    for i in range(0 if alone else count):
        slope[i] = slopes[i]
    return value


@kernel
def _evaluate(likelihood: Likelihood, eta: Floats, log_scale: Floats, out: Floats) -> None:
    for draw in range(len(eta)):
        given = (0, len(likelihood.size), eta[draw], log_scale[draw])
        log_rows(likelihood, *given, out[0, draw], out[1, draw], out[2, draw])


def evaluate_rows(
    likelihood: Likelihood, eta: Floats, log_scale: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each row's kernel, and its derivatives by eta and by the log scale, for several draws.

    `eta` is (draws, rows) or (draws, predictors + ancillary, rows). Its derivatives are so too,
    but for the ancillary coefficients, whose totals `evaluate_packed` gives.
    """
    count, shape = len(likelihood.size), eta[:, : likelihood.predictors].shape
    out = evaluate_packed(likelihood, likelihood.pack(eta) if eta.ndim > 2 else eta, log_scale)
    slope = out[1, :, : likelihood.predictors * count]
    return out[0, :, :count], slope.reshape(shape) if eta.ndim > 2 else slope, out[2, :, :count]


def evaluate_packed(likelihood: Likelihood, eta: Floats, log_scale: Floats) -> Floats:
    """The kernel's three outputs as it writes them, for each row of a packed eta."""
    out = np.empty((3, len(eta), likelihood.length))
    _evaluate(likelihood, plain(eta), plain(log_scale), out)
    return out
