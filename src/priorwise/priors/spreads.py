"""Priors on a positive quantity x. Each `log_density` is that of log x, so it has a factor x."""

from __future__ import annotations

import math
from dataclasses import field

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from priorwise.errors import PriorwiseError
from priorwise.numerics.arrays import Floats
from priorwise.priors import checks
from priorwise.priors.base import Spread, prior
from priorwise.priors.shapes import StudentShape


def _log_gamma(log_x: Floats, shape: float, rate: float) -> Floats:
    """The log density of log x when x ~ Gamma(shape, rate). It stays finite."""
    log_standard = log_x + math.log(rate)
    return shape * log_standard - np.exp(np.minimum(log_standard, 690)) - special.gammaln(shape)


def _log_half_student(log_z: Floats, df: float) -> Floats:
    return math.log(2) + log_z + StudentShape(df).log_density_from_log(log_z)


@prior
class Flat(Spread):
    """A constant density: no belief about a coefficient, or p(x) ∝ 1 for a spread. Improper."""

    label: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._check("label", checks.text)

    def logpdf(self, value: ArrayLike) -> Floats:
        """The log density, which is zero."""
        return np.zeros(np.shape(value))[()]

    def log_density(self, log_scale: Floats) -> Floats:
        return np.array(log_scale, float)

    @property
    def proper(self) -> bool:
        return False

    @property
    def conjugate(self) -> tuple[float, float]:
        return -1.0, 0.0


@prior
class Jeffreys(Spread):
    """p(sigma) ∝ 1/sigma; with `joint`, sigma^-(p + 1) for p coefficients. Improper."""

    joint: bool = False

    def __post_init__(self) -> None:
        self._check("joint", checks.flag)

    def log_density(self, log_scale: Floats) -> Floats:
        return np.zeros(np.shape(log_scale))

    @property
    def proper(self) -> bool:
        return False

    @property
    def conjugate(self) -> tuple[float, float]:
        return 0.0, 0.0

    def tilt(self, coefficients: int) -> float:
        return -float(coefficients) if self.joint else 0.0


@prior
class _ShapeAndScale(Spread):
    shape: float
    scale: float

    def __post_init__(self) -> None:
        self._check("shape", checks.positive)
        self._check("scale", checks.positive)


@prior
class InverseGamma(_ShapeAndScale):
    """A prior on the variance v, be it sigma², sd² or g: p(v) ∝ v^-(shape + 1) exp(-scale/v)."""

    def log_density(self, log_scale: Floats) -> Floats:
        return _log_gamma(-2 * log_scale, self.shape, self.scale) + math.log(2)

    @property
    def conjugate(self) -> tuple[float, float]:
        return 2 * self.shape, 2 * self.scale

    def on_power(self, power: float) -> Spread:
        if power < 0:
            raise PriorwiseError(
                "InverseGamma is a prior on a variance. For a penalty use Gamma(shape, rate), "
                "or Gamma(shape, rate, squared=True) for its square."
            )
        return self


@prior
class Gamma(Spread):
    """p(x) ∝ x^(shape - 1) exp(-rate x). With `squared`, that is the prior on x² instead."""

    shape: float
    rate: float
    squared: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self._check("shape", checks.positive)
        self._check("rate", checks.positive)
        self._check("squared", checks.flag)

    def log_density(self, log_scale: Floats) -> Floats:
        power = 2 if self.squared else 1
        return _log_gamma(power * log_scale, self.shape, self.rate) + math.log(power)


@prior
class Exponential(Spread):
    """p(x) = rate exp(-rate x)."""

    rate: float

    def __post_init__(self) -> None:
        self._check("rate", checks.positive)

    def log_density(self, log_scale: Floats) -> Floats:
        return _log_gamma(log_scale, 1, self.rate)


@prior
class LogNormal(Spread):
    """log x is normal, with this mean and sd. So the median of x is exp(mean)."""

    mean: float
    sd: float

    def __post_init__(self) -> None:
        checks.number(self.mean, "LogNormal's mean, which is that of the logarithm,", -230, 230)
        self._check("mean", checks.number)
        self._check("sd", checks.positive)

    def log_density(self, log_scale: Floats) -> Floats:
        z = (log_scale - self.mean) / self.sd
        return -0.5 * z * z - math.log(self.sd * math.sqrt(2 * math.pi))


@prior
class LogNormalPareto(LogNormal):
    """A LogNormal that goes on smoothly as p(x) ∝ 1/x² above exp(mean + sd²) (Scollnik 2007)."""

    def log_density(self, log_scale: Floats) -> Floats:
        joint = self.mean + self.sd**2
        mass = special.ndtr(self.sd) + np.exp(super().log_density(np.array(joint)))
        body = super().log_density(np.minimum(log_scale, joint))
        return body - np.maximum(log_scale - joint, 0) - math.log(mass)


@prior
class _Half(Spread):
    """x = scale × |z|, for a standard z."""

    scale: float

    def __post_init__(self) -> None:
        self._check("scale", checks.positive)


@prior
class HalfNormal(_Half):
    """p(x) ∝ exp(-x² / (2 scale²))."""

    def log_density(self, log_scale: Floats) -> Floats:
        return _log_gamma(2 * (log_scale - math.log(self.scale)), 0.5, 0.5) + math.log(2)


@prior
class HalfCauchy(_Half):
    """p(x) ∝ 1 / (1 + x²/scale²)."""

    def log_density(self, log_scale: Floats) -> Floats:
        return _log_half_student(log_scale - math.log(self.scale), 1)


@prior
class HalfStudent(_Half):
    """p(x) ∝ (1 + x² / (df scale²))^(-(df + 1)/2)."""

    df: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("df", checks.positive)

    def log_density(self, log_scale: Floats) -> Floats:
        return _log_half_student(log_scale - math.log(self.scale), self.df)


@prior
class Lomax(_ShapeAndScale):
    """p(x) = (shape/scale) (1 + x/scale)^-(shape + 1), which the hyper-g priors put on g."""

    def log_density(self, log_scale: Floats) -> Floats:
        log_z = log_scale - math.log(self.scale)
        return math.log(self.shape) + log_z - (self.shape + 1) * np.logaddexp(0, log_z)
