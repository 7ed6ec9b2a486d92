"""exp and log for a family's kernel. A loop that calls the C library's cannot be vectorised.

Both reduce their argument by a power of two and sum a series. Subnormal numbers count as zero.
"""

from __future__ import annotations

import math

import numpy as np

from priorwise.numerics.compiler import inlined

_LOG_TWO = math.log(2)
_LARGEST = 708.0  # argument whose exponential, and its inverse, are normal numbers
_SMALLEST = float(np.finfo(float).tiny)
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
SMALL = 0.01
_LOG_SERIES = tuple((-1) ** (power + 1) / power for power in range(8, 0, -1))
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(1 / power for power in range(19, 0, -2))


@inlined
def exp(x: float) -> float:
    """To a relative 1e-16 × (2 + |x|)."""
    twos = np.rint((x if abs(x) < _LARGEST else 0.0) * (1 / _LOG_TWO))
    rest, total = x - twos * _LOG_TWO, 0.0
    for power in range(len(_EXP_SERIES)):
        total = total * rest + _EXP_SERIES[power]
    total *= np.int64((np.int64(np.int32(twos)) + 1023) << 52).view(np.float64)
    total = 0.0 if x <= -_LARGEST else total
    return math.inf if x >= _LARGEST else total


@inlined
def log(x: float) -> float:
    """To a relative 1e-15, as 2 atanh((m - 1) / (m + 1)) for the mantissa m."""
    bits = np.float64(x).view(np.int64)
    twos = (bits - _ROOT_HALF) >> 52
    mantissa = np.int64(bits - (twos << 52)).view(np.float64)
    ratio, total = (mantissa - 1.0) / (mantissa + 1.0), 0.0
    for power in range(len(_ATANH_SERIES)):
        total = total * (ratio * ratio) + _ATANH_SERIES[power]
    total = 2.0 * ratio * total + float(np.int32(twos)) * _LOG_TWO
    total = -math.inf if x < _SMALLEST else total
    total = math.nan if x < 0 else total
    return total if x < math.inf else x


@inlined
def log1p_small(x: float) -> float:
    """log(1 + x) in full digits, for |x| below SMALL."""
    total = 0.0
    for power in range(len(_LOG_SERIES)):
        total = total * x + _LOG_SERIES[power]
    return total * x
