"""Marginals as finite mixtures over quadrature points (Rue, Martino and Chopin 2009):

    F(x) = Σ weight_k G((x - location_k) / width_k),

where G is Student's t for a coefficient, and the log of an inverse chi for sigma.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from priorwise.numerics.arrays import Floats
from priorwise.priors.base import NormalShape
from priorwise.priors.spreads import InverseGamma

_TOLERANCE = 1e-6  # of the last Newton step, in widths; the error is about its square
_MOST_STEPS = 100


@dataclass(frozen=True)
class StandardT:
    """Student's t, which is the normal at an infinite df."""

    df: Floats | float  # one number, except for `log_density`

    def cdf(self, z: Floats) -> Floats:
        return special.ndtr(z) if np.isinf(self.df) else special.stdtr(self.df, z)

    def log_density(self, z: Floats) -> Floats:
        if np.isinf(self.df).all():
            return NormalShape().log_density(z)
        constant = special.betaln(self.df / 2, 0.5) + 0.5 * np.log(self.df)
        return -constant - (self.df + 1) / 2 * np.log1p(z**2 / self.df)

    def ppf(self, probability: float) -> float:
        if np.isinf(self.df) or probability in (0, 1):
            return float(special.ndtri(probability))
        return float(special.stdtrit(self.df, probability))


@dataclass(frozen=True)
class LogInverseChi:
    """The law of log(sigma / s), where df s² / sigma² is chi-squared."""

    df: float

    def cdf(self, z: Floats) -> Floats:
        return special.chdtrc(self.df, self.df * np.exp(-2 * z))

    def log_density(self, z: Floats) -> Floats:
        return InverseGamma(self.df / 2, self.df / 2).log_density(z)

    def ppf(self, probability: float) -> float:
        return float(-0.5 * np.log(special.chdtri(self.df, probability) / self.df))

    def log_moment(self, power: float) -> float:
        """log E[(sigma / s) ** power]. At an infinite df, sigma is s."""
        if np.isinf(self.df):
            return 0.0
        if power >= self.df:
            return np.inf
        ratio = special.poch((self.df - power) / 2, power / 2)
        return float(power / 2 * np.log(self.df / 2) - np.log(ratio))


@dataclass(frozen=True, eq=False)
class FiniteMixture:
    """For each quantity, a mixture of shifted and stretched copies of one law."""

    law: StandardT | LogInverseChi
    weights: Floats  # (components,)
    location: Floats  # (quantities, components)
    width: Floats  # the same; zero for a point mass

    def cdf(self, value: Floats) -> Floats:
        with np.errstate(all="ignore"):
            z = (np.asarray(value)[..., None] - self.location) / self.width
            return self.law.cdf(np.where(np.isnan(z) & (self.width == 0), np.inf, z)) @ self.weights

    def ppf(self, probability: float) -> Floats:
        """Newton's method, inside a bracket that the components' own quantiles start."""
        own = self.location + self.width * self.law.ppf(probability)
        low, high, value = own.min(axis=1), own.max(axis=1), own @ self.weights
        tolerance = _TOLERANCE * np.exp(np.log(self.width + 1e-300) @ self.weights)
        open_ = np.flatnonzero(high > low)
        for _ in range(_MOST_STEPS):
            if not len(open_):
                break
            at, width = value[open_], np.maximum(self.width[open_], 1e-300)
            with np.errstate(all="ignore"):
                z = (at[:, None] - self.location[open_]) / width
                excess = self.law.cdf(z) @ self.weights - probability
                step = excess / ((np.exp(self.law.log_density(z)) / width) @ self.weights)
            low[open_] = below = np.where(excess < 0, at, low[open_])
            high[open_] = above = np.where(excess < 0, high[open_], at)
            inside = (at - step >= below) & (at - step <= above)
            value[open_] = np.where(inside, at - step, (below + above) / 2)
            open_ = open_[np.abs(value[open_] - at) > tolerance[open_]]
        return value


@dataclass(frozen=True, eq=False)
class ScaleMarginal:
    """The marginal of scale ** power, from the law of the scale's logarithm."""

    log_cdf: Callable[[Floats], Floats]
    log_ppf: Callable[[float], Floats]
    log_moment: Callable[[float], float]
    power: float

    @cached_property
    def mean(self) -> Floats:
        return np.exp([self.log_moment(self.power)])

    @cached_property
    def sd(self) -> Floats:
        second = self.log_moment(2 * self.power)
        if np.isinf(second):
            return np.array([np.inf])
        return self.mean * np.sqrt(np.maximum(np.expm1(second - 2 * np.log(self.mean)), 0))

    def cdf(self, value: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            below = self.log_cdf(np.log(np.maximum(np.atleast_1d(value), 0)) / self.power)
        return below if self.power > 0 else 1 - below

    def ppf(self, probability: float) -> Floats:
        return np.exp(self.power * self.log_ppf(probability if self.power > 0 else 1 - probability))
