"""Weibull and exponential times, as proportional hazards: H = exp(eta) × time^shape.

A learned shape is an ancillary coefficient. log H is linear in it, so the likelihood is log-concave
in all the coefficients together, and a change in the unit of time is a linear change in them.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from scipy import special

from priorwise.families.base import Family
from priorwise.families.censoring import ProportionalHazards, between, ends, log_times
from priorwise.families.hazards import ShapedHazards
from priorwise.families.roles import Role
from priorwise.numerics.arrays import Floats
from priorwise.numerics.compiler import inlined
from priorwise.numerics.elementary import exp
from priorwise.numerics.rows import Likelihood, plain
from priorwise.priors.base import Spread
from priorwise.priors.spreads import HalfCauchy

_OPEN = 1e200  # stands for an infinite log time, and gives zero when multiplied by zero
_LOW, _EVENT, _HIGH, _ENTRY, _COLUMNS = range(5)
_LEARNED, _PLAIN = range(2)  # the options


@inlined
def _right_censored(
    columns: int, count: int, eta: Floats, response: Floats, size: Floats, shape: float,
    wall: float, density: Floats, slope: Floats, by_shape: Floats,
) -> float:  # fmt: skip
    """As if each row began at zero, and had no high end. Returns Σ size × by_shape."""
    log_shape, per_shape, total = math.log(shape), 1.0 / shape, 0.0
    for i in range(count):
        low, event = response[columns * i + _LOW], response[columns * i + _EVENT]
        hazard = exp(eta[i] + shape * low)
        density[i] = event * (eta[i] + log_shape + (shape - 1.0) * low) - hazard + wall
        derivative = event * per_shape + (event - hazard) * low
        slope[i], by_shape[i] = event - hazard, derivative
        total += size[i] * derivative
    return total


@dataclass(frozen=True)
class Exponential(ProportionalHazards):
    """A constant hazard, exp(eta)."""

    name = "exponential"

    @staticmethod
    def kernel(
        count: int, eta: Floats, response: Floats, size: Floats, log_scale: float,
        options: Floats, density: Floats, slope: Floats, scale_slope: Floats,
    ) -> None:  # fmt: skip
        shape = eta[count] if options[_LEARNED] else math.exp(log_scale)
        wall, shape = (0.0, shape) if shape > 0 else (-math.inf, 1.0)
        given, out = (count, eta, response, size, shape, wall), (density, slope, scale_slope)
        if options[_PLAIN]:  # in two columns, which vectorise far better
            total = _right_censored(2, *given, *out)
        else:
            total = 0.0
            _right_censored(_COLUMNS, *given, *out)
        for i in range(0 if options[_PLAIN] else count):
            row = _COLUMNS * i
            low, high, entry = response[row + _LOW], response[row + _HIGH], response[row + _ENTRY]
            if high < _OPEN:
                before, after = -slope[i], min(exp(eta[i] + shape * high), 1e300)
                value, by_low, by_high = between(before, after)
                density[i], slope[i] = value + wall, by_low * before + by_high * after
                scale_slope[i] = by_low * before * low + by_high * after * high
            hazard = min(exp(eta[i] + shape * entry), 1e300)
            density[i], slope[i] = density[i] + hazard, slope[i] + hazard
            scale_slope[i] += hazard * entry
            total += size[i] * scale_slope[i]
        gain = 0.0 if options[_LEARNED] else shape
        for i in range(count):
            scale_slope[i] *= gain
        if options[_LEARNED]:
            slope[count] = total

    def options(self) -> Floats:
        return np.array([len(self.ancillary), 0.0])

    def likelihood(self, response: Floats, size: Floats, frequency: Floats) -> Likelihood:
        found = super().likelihood(response, size, frequency)
        if (found.response[:, _HIGH:] != [_OPEN, -_OPEN]).any():
            return found
        found.options[_PLAIN] = 1
        return found._replace(response=plain(found.response[:, :_HIGH]))

    def response_columns(self, response: Floats) -> Floats:
        low, high, entry = ends(response)
        event = low == high
        times = log_times(np.array([low, np.where(event, np.inf, high), entry]))
        low, high, entry = times.clip(-_OPEN, _OPEN)
        return np.column_stack([low, event, high, entry])

    def level_and_shape(self, eta: Floats, scale: Floats) -> tuple[Floats, Floats]:
        """The main predictor, and the shape."""
        if self.ancillary:
            return eta[..., 0, :], eta[..., 1, :]
        return eta, scale if self.scale_name else np.ones(np.shape(scale))

    def cumulative_hazard(self, value: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        level, shape = self.level_and_shape(eta, scale)
        return np.exp(np.minimum(level + shape * log_times(value), 700))

    def value_at(self, hazard: Floats, eta: Floats, size: Floats, scale: Floats) -> Floats:
        level, shape = self.level_and_shape(eta, scale)
        return np.exp(np.clip((log_times(hazard) - level) / shape, -700, 700))

    def mean_response(self, eta: Floats, scale: Floats, size: Floats | float = 1.0) -> Floats:
        return np.exp(np.minimum(self._log_mean(eta, scale), 300))  # whose square is finite

    def _log_mean(self, eta: Floats, scale: Floats) -> Floats:
        level, shape = self.level_and_shape(eta, scale)
        return special.gammaln(1 + 1 / shape) - level / shape

    def restricted_mean(self, until: float, eta: Floats, size: Floats, scale: Floats) -> Floats:
        hazard = self.cumulative_hazard(np.asarray(until), eta, size, scale)
        share = special.gammainc(1 / self.level_and_shape(eta, scale)[1], hazard)
        mean = np.exp(np.minimum(self._log_mean(eta, scale), 700))
        return np.where(share > 1e-290, share * mean, until)

    def describe(self) -> str:
        return "exponential times; the hazard is exp(linear predictor)"


@dataclass(frozen=True)
class WeibullByScale(Exponential):
    """The same law with the shape as the family's scale, so that it is known or has a formula."""

    shape: Spread | float | None = None

    name = "weibull"
    scale_name = "shape"

    def default_scale_prior(self) -> Spread | float:
        return self.shape or 1.0

    def scale_role(self) -> Role:
        return Role("log", 1.5, 1.5)

    def describe(self) -> str:
        return "Weibull times; the cumulative hazard is exp(linear predictor) × time^shape"


@dataclass(frozen=True)
class Weibull(Exponential, ShapedHazards):
    """The cumulative hazard is exp(eta) × time^shape. `shape` is a prior, or a known number."""

    shape: Spread | float = HalfCauchy(2)  # noqa: RUF009 (priors are immutable)

    name = "weibull"
    main = Exponential()

    def with_shape_as_scale(self) -> Family:
        return WeibullByScale(self.stated("shape"), last=self.last)

    def with_formulas(self, names: Collection[str]) -> Family:
        return WeibullByScale().with_formulas(names) if "shape" in names else self

    def describe(self) -> str:
        return WeibullByScale().describe()
