"""What families with a dispersion share: Stirling's series, so that no gamma functions cancel."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.families.base import Family
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import routine
from priorwise.numerics.elementary import log
from priorwise.numerics.tables import look_up, tabulate
from priorwise.priors import checks
from priorwise.priors.base import Spread
from priorwise.priors.spreads import HalfStudent

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def stirling_error(x: Floats) -> Floats:
    """δ(x) = log Γ(x) - (x - 1/2) log x + x - log √(2π), without cancellation at large x."""
    small, inverse = np.minimum(x, 30), 1 / np.maximum(x, 30)
    direct = special.gammaln(small) - (small - 0.5) * np.log(small) + small - HALF_LOG_TWO_PI
    series = inverse * np.polyval([-1 / 1680, 1 / 1260, -1 / 360, 1 / 12], inverse * inverse)
    return np.where(x < 30, direct, series)


@functools.cache
def stirling_table() -> Floats:
    """-δ(x), by log x."""
    return tabulate(lambda log_x: -stirling_error(np.exp(log_x)), octaves=9)


@routine
def by_precision(
    count: int, log_scale: Floats, size: Floats, sign: float, table: Floats,
    value: Floats, slope: Floats,
) -> None:  # fmt: skip
    """log √a - sign × δ(a) for each a = size/scale², and its derivative by the log scale."""
    for i in range(count):
        value[i] = log(size[i]) - 2.0 * log_scale[i]
    for i in range(count):
        error, by_error = look_up(table, 0, value[i])
        value[i], slope[i] = 0.5 * value[i] + sign * error, -1.0 - 2.0 * sign * by_error


@dataclass(frozen=True)
class Dispersed(Family):
    """A family whose scale is 1/√precision: for a gamma variable, its coefficient of variation."""

    dispersion: Spread | float = HalfStudent(1, 4)  # noqa: RUF009 (priors are immutable)

    scale_name = "dispersion"

    def __post_init__(self) -> None:
        if not isinstance(self.dispersion, Spread):
            object.__setattr__(self, "dispersion", checks.positive(self.dispersion, "dispersion"))

    def default_scale_prior(self) -> Spread | float:
        return self.dispersion

    def options(self) -> Floats:
        return stirling_table()
