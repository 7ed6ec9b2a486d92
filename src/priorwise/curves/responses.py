"""Carry-over and saturation, as in Jin et al. (2017), "Bayesian methods for media mix modeling"."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from priorwise.curves.base import Curve, Parameter
from priorwise.numerics.arrays import Floats
from priorwise.numerics.elementary import exp, log
from priorwise.priors import Beta, LogNormal, checks
from priorwise.priors.spreads import LogNormalPareto

# Of log half: within a factor of 7 of the column's median, and wider if its values range wider.
# The bend is in proportion to 1 / half, which the upper tail makes uniform down to the straight
# line, however precise the data are. A heavier tail would swamp the means of an ordinary trial.
_HALF_SD, _WIDEST_HALF_SD = 1.0, 3.0
_HILL_SD = 0.6  # of log hill: from 0.3 to 3.2


@dataclass(frozen=True)
class Adstock(Curve):
    """a[t] = (1 - decay) x[t] + decay a[t - 1], so a steady x gives a = x."""

    name = "adstock"
    carries = True

    def parameters(self, x: Floats) -> tuple[Parameter, ...]:
        return (Parameter("decay", Beta(1, 1)),)

    @staticmethod
    def kernel(count: int, x: Any, before: float, theta: Any, y: Any) -> None:
        decay = theta[0]
        for i in range(count):
            before = (1 - decay) * x[i] + decay * before
            y[i] = before


def _emax(count: int, x: Any, before: float, theta: Any, y: Any) -> None:
    half = theta[0]
    for i in range(count):
        y[i] = x[i] / (x[i] + half)


def _hill(count: int, x: Any, before: float, theta: Any, y: Any) -> None:
    log_half, hill = log(theta[0]), theta[1]
    for i in range(count):
        y[i] = 1 / (1 + exp(hill * (log_half - log(x[i]))))


@dataclass(frozen=True)
class Saturate(Curve):
    """x / (x + half); with `hill`, x^hill / (x^hill + half^hill)."""

    hill: bool = False

    name = "saturate"

    def __post_init__(self) -> None:
        checks.flag(self.hill, "hill")

    def parameters(self, x: Floats) -> tuple[Parameter, ...]:
        logs = np.log(x[x > 0])
        low, median, high = np.quantile(logs, [0.16, 0.5, 0.84])
        sd = min(math.hypot(_HALF_SD, (high - low) / 2), _WIDEST_HALF_SD)
        half = Parameter("half", LogNormalPareto(float(median), sd))
        return (half, Parameter("hill", LogNormal(0, _HILL_SD))) if self.hill else (half,)

    @property
    def kernel(self) -> Callable[..., None]:  # type: ignore[override]
        return _hill if self.hill else _emax
